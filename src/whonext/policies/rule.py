"""What the policies that learn nothing have in common."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from whonext.core.policy import Estimate, Situation
from whonext.core.records import Borrowed, Context, Episode, Profile


def last_reply(situation: Situation) -> int:
    return max(index for index, step in enumerate(situation.steps) if step.failure is None)


class Rule:
    """A policy with no state, less its `name` and `distribution`."""

    def settings(self) -> dict[str, Any]:
        return {}

    def meet(self, profiles: Sequence[Profile]) -> None:
        pass

    def best_reply(self, situation: Situation) -> int:
        return last_reply(situation)

    def observe(self, episode: Episode) -> None:
        pass

    def learn(self, episode: Episode, score: float) -> None:
        pass

    def borrow(self, source: str, values: Sequence[Borrowed]) -> None:
        pass

    def estimates(self, context: Context | None, actions: Sequence[str]) -> Mapping[str, Estimate]:
        return {}

    def save(self) -> dict[str, Any]:
        return {}

    def load(self, state: Mapping[str, Any]) -> None:
        if state != {}:
            raise ValueError("this policy has no state to load")
