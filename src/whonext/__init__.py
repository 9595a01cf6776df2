"""whonext learns from outcomes which agent, model or tool should go next, and when to stop."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from whonext.agents.agent import Agent
    from whonext.chooser import Choice, Chooser
    from whonext.config import load_team
    from whonext.core.errors import (
        BudgetExceeded,
        CallFailed,
        ConfigError,
        InputError,
        StoreError,
        TaskFailed,
        UnknownEpisode,
        WhonextError,
    )
    from whonext.core.records import Step
    from whonext.core.task import Reply, Result, Task, ToolCall
    from whonext.learning.forgetting import forget
    from whonext.learning.retention import prune
    from whonext.reports.reader import Log
    from whonext.runtime.trace_export import export_traces
    from whonext.scoring.grader import Verdict
    from whonext.scoring.judge import Judge
    from whonext.store.copy import copy_store
    from whonext.team import Team
    from whonext.tools import Ranking, ToolRanker

__all__ = [
    "Agent",
    "BudgetExceeded",
    "CallFailed",
    "Choice",
    "Chooser",
    "ConfigError",
    "InputError",
    "Judge",
    "Log",
    "Ranking",
    "Reply",
    "Result",
    "Step",
    "StoreError",
    "Task",
    "TaskFailed",
    "Team",
    "ToolCall",
    "ToolRanker",
    "UnknownEpisode",
    "Verdict",
    "WhonextError",
    "copy_store",
    "export_traces",
    "forget",
    "load_team",
    "prune",
]

# Searched in this order, lightest first, so that `whonext --help` doesn't wait for numpy.
_HOMES = (
    "core.errors",
    "core.task",
    "runtime.trace_export",
    "agents.agent",
    "scoring.grader",
    "team",
    "chooser",
    "tools",
    "reports.reader",
    "config",
    "learning.retention",
    "learning.forgetting",
    "store.copy",
)


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'whonext' has no attribute {name!r}")
    modules = (import_module(f"whonext.{home}") for home in _HOMES)
    globals()[name] = next(getattr(module, name) for module in modules if hasattr(module, name))
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
