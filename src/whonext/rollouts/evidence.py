"""What a rollout asks of its evidence, so that nothing else needs to know whether that is paired or split."""

from __future__ import annotations

from typing import Any, Protocol

from whonext.core.records import Episode, Release
from whonext.core.scores import ScoreKind
from whonext.rollouts.live.arms import Arms
from whonext.rollouts.live.watch import Signs
from whonext.rollouts.states import Cause, Change


class Evidence(Protocol):
    """Each method is given the release in force. `Arms` is the live traffic, which both kinds have."""

    def follow(self, before: Release, release: Release) -> None:
        """A change was logged, by the evidence or by a person."""

    def add_task(self, release: Release, episode: Episode) -> None:
        """Of any process that follows the rollout, whether or not the candidate could have served it."""

    def worth(self, arms: Arms, episode: Episode, score: float, kind: ScoreKind, candidate: bool) -> float | None:
        """A live score as it is watched for a drop, or None to leave it out."""

    def weigh(self, release: Release, arms: Arms, signs: Signs) -> Change | None:
        """The change that the latest look at live scores calls for."""

    def due(self, release: Release) -> Change | None:
        """The change that the rest of the evidence calls for."""

    @property
    def is_quiet(self) -> bool:
        """It is known that `due` gives nothing. This alone may be read without the replica's lock."""

    def to_rate(self, release: Release, arms: Arms) -> dict[str, tuple[int, ...]]:
        """What it wants people to rate, first things first: the steps, by episode id."""

    def cause(self, release: Release, arms: Arms) -> Cause:
        """Why it stays where it is."""

    def report(self, release: Release, arms: Arms, cause: Cause) -> dict[str, Any]:
        """Its part of the report, which replaces what the arms have under the same keys."""
