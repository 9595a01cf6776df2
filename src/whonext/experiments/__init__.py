"""Replacing a supervisor: record it, imitate it, improve on it, and compare. See docs/supervisor.md."""

from whonext.experiments.experiment import Experiment
from whonext.experiments.graph import GraphSupervisor
from whonext.experiments.prompt import PromptSupervisor
from whonext.experiments.supervising import Decision

__all__ = ["Decision", "Experiment", "GraphSupervisor", "PromptSupervisor"]
