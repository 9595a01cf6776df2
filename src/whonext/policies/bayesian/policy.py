"""Thompson sampling on each agent's mean score, pooled across task types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from whonext.core.goals import DEFAULT_COST_SHARE
from whonext.core.policy import Estimate, Situation
from whonext.core.records import STOP, Context, Episode, Profile
from whonext.policies.rule import Rule


class Bayesian(Rule):
    name = "default"

    def __init__(self, seed: int | None = None) -> None:
        self._noise = np.random.default_rng(seed or 0).standard_normal((256, 128))
        self._scores: dict[str, dict[str, list[float]]] = {}
        self._costs: dict[str, float] = {}

    def meet(self, profiles: Sequence[Profile]) -> None:
        self._costs.update({profile.name: profile.typical_cost or 0.0 for profile in profiles})

    def distribution(self, situation: Situation) -> Mapping[str, float]:
        offered = situation.offered
        if STOP in offered:
            return {STOP: 1.0}
        beliefs = np.array([self._belief(situation.context, action) for action in offered])
        costs = np.array([self._costs.get(action, 0.0) for action in offered])
        draws = beliefs[:, 0] + situation.explore * beliefs[:, 1] * self._noise[:, : len(offered)]
        price = situation.tradeoff.per_dollar
        prices = DEFAULT_COST_SHARE / (costs[draws.argmax(1), None] + 1e-12) if price is None else price
        wins = np.bincount((draws - prices * costs * bool(self._scores)).argmax(1))
        return {action: float(n) / len(draws) for action, n in zip(offered, wins, strict=False) if n}

    def observe(self, episode: Episode) -> None:
        for step in episode.steps:
            self._costs[step.action] = 0.9 * self._costs.get(step.action, step.cost) + 0.1 * step.cost

    def learn(self, episode: Episode, score: float) -> None:
        for kind in {"", episode.context.task_type or ""}:
            tally = self._scores.setdefault(kind, {}).setdefault(episode.agent or "", [0.0, 0.0])
            tally[0] += score
            tally[1] += 1

    def estimates(self, context: Context | None, actions: Sequence[str]) -> Mapping[str, Estimate]:
        beliefs = {action: self._belief(context or Context(), action) for action in actions}
        return {
            action: Estimate(mean, max(0, mean - 2 * sd), min(1, mean + 2 * sd), self._costs.get(action, 0.0))
            for action, (mean, sd) in beliefs.items()
        }

    def save(self) -> dict[str, Any]:
        return {"scores": self._scores, "costs": self._costs}

    def load(self, state: Mapping[str, Any]) -> None:
        self._scores, self._costs = state["scores"], state["costs"]

    def _belief(self, context: Context, action: str) -> tuple[float, float]:
        mean, count = 0.6, 0.0
        for kind in ("", context.task_type or ""):
            total, count = self._scores.get(kind, {}).get(action, (0.0, 0.0))
            mean = (total + 2 * mean) / (count + 2)
        return mean, (mean * (1 - mean) / (count + 2)) ** 0.5
