"""The default policy for choosers: Thompson sampling on a model that pools members, groups and states."""

from __future__ import annotations

import base64
import heapq
import math
import operator
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import msgspec
import numpy as np

from whonext.core.policy import Estimate, Situation
from whonext.core.records import STOP, Context, Episode, ExternalStats, Profile
from whonext.policies.arrays import Array, pack, unpack
from whonext.policies.base import BasePolicy
from whonext.policies.pooled.evidence import Next, Site
from whonext.policies.pooled.family import SMALL, ActionSetModel, ActionSetState
from whonext.policies.pooled.features import site_of
from whonext.policies.settings import number
from whonext.stats.intervals import Z

DRAWS = 256
FLOOR = 0.01  # spread evenly, so that every action can be evaluated from the log
LARGEST = 1e100  # beyond this, sums of squares would overflow
REPORTED_SITES = 64
REPORT_REFITS = 4  # each takes the bonus for exploring out of one or more further steps of a chain


class _PooledState(msgspec.Struct):
    seed: int
    families: list[ActionSetState]
    borrowed: dict[str, list[ExternalStats]]


class Pooled(BasePolicy):
    """One object serves a whole fleet. The package's docstring outlines the model."""

    name = "pooled"

    def __init__(self, exploration: float = 0.55, discount: float = 0.95, seed: int | None = None) -> None:
        self._exploration = number(self.name, "exploration", exploration, 0, 10)
        self._discount = number(self.name, "discount", discount, 0, 1)
        # Unseeded workers must still agree on the probabilities. The loop's own sampling keeps their choices apart.
        self._seed = (seed or 0) % 2**63
        self._families: dict[str, ActionSetModel] = {}  # by action
        self._borrowed: dict[str, list[ExternalStats]] = {}
        self._optimistic = True
        self._latest: Pooled | None = None  # for reports, until anything more is learned

    @property
    def large(self) -> bool:
        return any(family.memory.cells > SMALL for family in [*self._families.values()])

    def settings(self) -> dict[str, Any]:
        return {"exploration": self._exploration, "discount": self._discount}

    def meet(self, profiles: Sequence[Profile]) -> None:
        if profiles:
            self._join([profile.name for profile in profiles])

    def distribution(self, situation: Situation) -> Mapping[str, float]:
        offered = situation.offered
        if STOP in offered:
            return {STOP: 1.0}
        posterior = self._posterior(site_of(situation.context), offered, optimistic=situation.explore)
        if not situation.explore or len(offered) == 1:
            return {offered[max(range(len(offered)), key=lambda index: posterior[index][0])]: 1.0}
        means, spreads = np.array(posterior).T
        noise = _noise(self._seed, self._family(offered[0]).memory.fitted, len(offered))
        wins = np.bincount((noise * (self._exploration * spreads) + means).argmax(1), minlength=len(offered))
        each, floor = (1 - FLOOR) / len(noise), FLOOR / len(offered)
        return {action: won * each + floor for action, won in zip(offered, wins.tolist(), strict=True)}

    def observe(self, episode: Episode) -> None:
        if not episode.steps:
            return
        step, link = episode.steps[0], episode.before
        offered = step.offered or (step.action,)
        self._join(offered)
        if link is not None:
            self._add(link.context, link.action, link.reward, (*site_of(episode.context), offered))

    def learn(self, episode: Episode, score: float) -> None:
        if (action := episode.agent) is not None:
            self._add(episode.context, action, score, None)

    def borrow(self, source: str, values: Sequence[ExternalStats]) -> None:
        """Replace all earlier evidence from that source, which counts as one more member of each group it names."""
        usable = [value for value in values if 0 < value.count < LARGEST and abs(value.mean) < LARGEST]
        earlier = self._borrowed.get(source, [])
        if usable == earlier:
            return
        if usable:
            self._borrowed[source] = usable
        else:
            del self._borrowed[source]
        touched = (self._families.get(value.action) for value in (*earlier, *usable))
        for family in dict.fromkeys(filter(None, touched)):
            self._refit(family)

    def estimates(self, context: Context | None, actions: Sequence[str]) -> Mapping[str, Estimate]:
        """With no state, the mean over the commonest states of that member, or of all."""
        found = {}
        usual: dict[ActionSetModel, list[tuple[float, Site]]] = {}
        for action in actions:
            family = self._family(action)
            if family not in usual:
                usual[family] = _usual_sites(family.memory, context)
            weights = np.array([weight for weight, _ in usual[family]])
            posterior = np.array([family.posterior(site, [action])[0] for _, site in usual[family]])
            mean, spread = weights @ posterior / weights.sum()
            figures = np.array([mean, mean - Z * spread, mean + Z * spread])
            lent = [value.mean for values in self._borrowed.values() for value in values if value.action == action]
            if family.memory.scores and all(0 <= each <= 1 for each in lent):
                figures = figures.clip(0, 1)
            score, low, high = figures.tolist()
            found[action] = Estimate(score, low, high, 0.0, scored=action in family.tried or bool(lent))
        return found

    def latest_estimates(self, context: Context | None, actions: Sequence[str]) -> Mapping[str, Estimate]:
        """For reports. Chains are revalued on a copy, without the bonus that makes a little-tried step look good."""
        if not any(self._family(action).memory.chained for action in actions):
            return self.estimates(context, actions)
        if (latest := self._latest) is None:
            latest = Pooled(self._exploration, self._discount)
            latest.load(self.save())
            latest._optimistic = False
            for family in [
                each for each in dict.fromkeys(latest._families.values()) if each.memory.chained
            ] * REPORT_REFITS:
                latest._refit(family)
            self._latest = latest
        return latest.estimates(context, actions)

    def save(self) -> dict[str, Any]:
        memories = {family.memory.actions[0]: family.memory for family in self._families.values()}
        saved = _PooledState(self._seed, [memories[first] for first in sorted(memories)], self._borrowed)
        return {"state": base64.b64encode(pack(saved)).decode()}

    def load(self, state: Mapping[str, Any]) -> None:
        saved = unpack(base64.b64decode(state["state"], validate=True), _PooledState)
        self._seed, self._borrowed, self._latest = saved.seed, saved.borrowed, None
        self._families = {
            action: family for family in map(ActionSetModel, saved.families) for action in family.memory.actions
        }

    def _family(self, action: str) -> ActionSetModel:
        return self._families.get(action) or _UNKNOWN

    def _posterior(self, site: Site, offered: Sequence[str], *, optimistic: bool) -> list[tuple[float, float]]:
        families = set(map(self._families.get, offered))
        if len(families) == 1:
            return self._family(offered[0]).posterior(site, offered, optimistic=optimistic)
        # An action that is new here is judged on the scale of those beside it.
        beside = next(filter(None, map(self._families.get, offered)))
        return [
            self._families.get(action, beside).posterior(site, [action], optimistic=optimistic)[0] for action in offered
        ]

    def _join(self, actions: Sequence[str]) -> ActionSetModel:
        """Make these actions one family."""
        found = dict.fromkeys(map(self._families.get, actions))
        family, *others = [each for each in found if each] or [ActionSetModel(ActionSetState())]
        if others or None in found:
            self._latest = None
            for other in others:
                family.absorb(other)
            family.memory.actions += [action for action in dict.fromkeys(actions) if action not in self._families]
            self._families.update(dict.fromkeys(family.memory.actions, family))
            if others or self._borrowed:
                self._refit(family)
        return family

    def _add(self, context: Context, action: str, reward: float, following: Next | None) -> None:
        if math.isnan(reward):
            return
        family = self._families.get(action) or self._join([action])
        memory, worth = family.memory, 0.0
        if not 0 <= reward <= 1:
            reward, memory.scores = max(-LARGEST, min(LARGEST, reward)), False
        memory.lowest, memory.highest = min(memory.lowest, reward), max(memory.highest, reward)
        if following:
            worth, memory.chained = self._worth(following), True
            memory.scores &= reward == 0 and self._family(following[2][0]).memory.scores
        family.add(site_of(context), action, reward + worth, following, worth)
        self._latest = None
        if memory.turn >= memory.due:
            (self.later if memory.cells > SMALL else operator.call)(partial(self._refit, family))

    def _worth(self, following: Next) -> float:
        who, state, offered = following
        posterior = self._posterior((who, state), offered, optimistic=self._optimistic)
        best = max(mean for mean, _ in posterior)
        # Round a loop, hope would feed on itself. Nothing is worth more than the best reward at every step.
        ceiling = self._family(offered[0]).memory.highest / max(1 - self._discount, 1e-3)
        return self._discount * min(best, ceiling)

    def _refit(self, family: ActionSetModel) -> None:
        family.refit(sorted(self._borrowed.items()), self._worth)
        self._latest = None


_UNKNOWN = ActionSetModel(ActionSetState())  # only ever asked


@lru_cache(maxsize=256)
def _noise(seed: int, refit: int, actions: int) -> Array:
    """By [draw, action]. Each draw comes in every rotation, so actions that are believed alike get equal shares."""
    draws = np.random.default_rng([seed, refit]).standard_normal((-(-DRAWS // actions), actions))
    return np.concatenate([np.roll(draws, shift, 1) for shift in range(actions)])


def _usual_sites(memory: ActionSetState, context: Context | None) -> list[tuple[float, Site]]:
    who, state = site_of(context or Context())
    if state:
        return [(1.0, (who, state))]
    visited = [
        (sum(cell.count for cell in cells.values()), site)
        for site, cells in memory.table.items()
        if context is None or site[0][-1] == who[-1]
    ]
    return heapq.nlargest(REPORTED_SITES, visited, key=lambda each: each[0]) or [(1.0, (who, state))]
