"""The default policy for choosers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from whonext.core.policy import Estimate, Situation
from whonext.core.records import STOP, Context, Episode, Profile


class Pooled:
    name = "pooled"

    def __init__(self, seed: int | None = None) -> None:
        self._sums: dict[str, list[float]] = {}

    def settings(self) -> dict[str, Any]:
        return {}

    def meet(self, profiles: Sequence[Profile]) -> None:
        pass

    def distribution(self, situation: Situation) -> Mapping[str, float]:
        offered = situation.offered
        if STOP in offered:
            return {STOP: 1.0}
        sums = {action: self._sums.get(repr((situation.context.state, action)), [0, 0]) for action in offered}
        best = max(offered, key=lambda action: (sums[action][1] + 1) / (sums[action][0] + 1))
        if not situation.explore:
            return {best: 1.0}
        return {action: 0.1 / len(offered) + 0.9 * (action == best) for action in offered}

    def best_reply(self, situation: Situation) -> int:
        return max(index for index, step in enumerate(situation.steps) if step.failure is None)

    def observe(self, episode: Episode) -> None:
        pass

    def learn(self, episode: Episode, score: float) -> None:
        sums = self._sums.setdefault(repr((episode.context.state, episode.agent)), [0.0, 0.0])
        sums[0] += 1
        sums[1] += score

    def borrow(self, source: str, values: Sequence[Any]) -> None:
        pass

    def estimates(self, context: Context | None, actions: Sequence[str]) -> Mapping[str, Estimate]:
        return {}

    def save(self) -> dict[str, Any]:
        return {"sums": {key: list(sums) for key, sums in self._sums.items()}}

    def load(self, state: Mapping[str, Any]) -> None:
        self._sums = {key: list(sums) for key, sums in dict(state["sums"]).items()}
