"""What a team brings to every task."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from whonext.agents.client import AgentClient
from whonext.decisions.service import DecisionService
from whonext.execution.baseline import Baseline
from whonext.execution.caching import Caching
from whonext.execution.sites import SiteTermsBook
from whonext.scoring.answers import Answers
from whonext.scoring.checks import LOGPROBS, Checks


@dataclass(frozen=True, slots=True)
class Resources:
    decisions: DecisionService
    clients: Mapping[str, AgentClient]
    max_steps: int
    answers: Answers
    check: Checks | None
    baseline: Baseline | None
    sites: SiteTermsBook
    caching: Caching

    @property
    def wants_logprobs(self) -> Literal["chosen"] | None:
        """For an attempt whose reply may be checked."""
        return "chosen" if self.check is not None and LOGPROBS in self.check.built_in else None
