"""One comparison of a candidate with a control, as a fold of the log."""

from __future__ import annotations

from typing import Any, NamedTuple

from msgspec import Struct

from whonext.core.records import Assignment, Episode, Judging, Reason, Release


class Proposal(NamedTuple):
    reason: Reason
    share: float
    stage: int
    why: str  # one plain sentence


class Trial(Struct):
    """Bounded in size, and saved in snapshots as JSON."""

    release: Release  # the latest of this trial

    def change(self, release: Release) -> None:
        """A later release of this trial was logged, by the evidence or by a person."""
        self.release = release

    def add_episode(self, episode: Episode, assignment: Assignment) -> None: ...

    def add_score(self, episode: Episode, assignment: Assignment, score: float, time: float) -> None:
        """Once for each episode at most. `time` is when the score was given."""

    def add_judging(self, judging: Judging) -> None: ...

    def proposal(self) -> Proposal | None:
        """The change of release that the evidence calls for. Asked before every task, so it only looks it up."""
        return None

    def report(self) -> dict[str, Any]:
        """JSON data for people, and the evidence that is logged with a change."""
        return {}
