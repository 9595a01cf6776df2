"""What an experiment keeps: its tasks, and what came of each time that one was run."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from whonext.core.episode import content_key
from whonext.core.records import Episode
from whonext.execution.executor import RunOptions
from whonext.scoring.wrapping import plain


class Case(Struct, frozen=True, omit_defaults=True):
    """A task."""

    key: str  # of all that it holds
    twin: str  # shared by tasks whose text is the same but for case, spacing and a final full stop
    text: str
    task_type: str | None = None
    expected: Any = None
    match: Any = None
    metadata: dict[str, Any] = {}

    @classmethod
    def of(
        cls, text: str, task_type: str | None, expected: Any, match: Any, metadata: dict[str, Any], twin: str = ""
    ) -> Case:
        key = digest(text, task_type, expected, match, metadata)
        return cls(key, twin or digest(plain(text)), text, task_type, expected, match, metadata)

    @property
    def options(self) -> RunOptions:
        return {"expected": self.expected, "match": self.match, "metadata": self.metadata}

    def held_out(self, share: float) -> bool:
        """By the text alone, so that no edit, reordering or duplicate moves a task to the other side."""
        return int(self.twin, 16) / (1 << 4 * len(self.twin)) < share


class Run(Struct, frozen=True, omit_defaults=True):
    """The figures are those of what really happened, which an episode can't always hold."""

    case: Case
    cost: float  # dollars, a supervisor's own calls included
    seconds: float | None = None
    score: float | None = None
    calls: tuple[str, ...] = ()  # the agents asked, in order, with any repeats
    overhead: float = 0.0
    episode: Episode | None = None  # None where a team could not have done the same
    error: str | None = None  # why there was no reply
    cut_short: str | None = None  # why the supervisor was not allowed its last choice
    over_budget: bool = False
    tag: str = ""  # who played it, and on what terms
    unscored: tuple[str, Any] | None = None  # the text and answer of a reply that has yet to get a score

    @property
    def key(self) -> str:
        return self.case.key

    @property
    def repeats(self) -> bool:
        return len(set(self.calls)) < len(self.calls)


def digest(*parts: object) -> str:
    return content_key(parts, sort_keys=True)
