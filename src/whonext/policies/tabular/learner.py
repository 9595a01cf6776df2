"""Q-learning (Watkins, 1989) and SARSA (Rummery and Niranjan, 1994). They differ only in what they expect next."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from whonext.core.errors import InputError
from whonext.core.policy import Estimate, Situation
from whonext.core.records import Context, Episode, ExternalStats, Profile, Step, Tradeoff
from whonext.policies.base import BasePolicy
from whonext.policies.tabular import document
from whonext.policies.tabular.borrowed import MAX_SOURCES, best_supported, borrowed_rows
from whonext.policies.tabular.choice import epsilon_greedy, greedy, priced
from whonext.policies.tabular.exploring import Exploring, Progress
from whonext.policies.tabular.moves import Experience, NextState, closing_moves, held, move_into
from whonext.policies.tabular.printing import printed
from whonext.policies.tabular.replay import ReplayBuffer, ReplayBuffers, SavedBuffer
from whonext.policies.tabular.settings import Role, checked_replay, checked_role, checked_roles, checked_weights, whole
from whonext.policies.tabular.states import StateKey, handoff_key, key_of
from whonext.policies.tabular.table import OVERALL, UNKNOWN, Row, Table, Value
from whonext.stats.intervals import Z


class _TabularState(msgspec.Struct):
    profiles: list[Profile]
    rows: list[document.Line]
    members: list[Progress]
    earned: list[tuple[str, float]]
    pools: list[SavedBuffer]
    borrowed: list[tuple[str, tuple[ExternalStats, ...]]]
    span: tuple[float, float]
    now: float


class Tabular(BasePolicy, ABC):
    """Epsilon-greedy on a table of values. docs/policies.md describes each setting."""

    def __init__(
        self,
        step: float = 0.15,
        discount: float = 1.0,
        epsilon: float = 1.0,
        epsilon_decay: float = 0.97,
        epsilon_min: float = 0.05,
        schedule: str = "episode",
        bonus: float = 0.0,
        roles: Mapping[str, Mapping[str, Any]] | None = None,
        weights: Sequence[float] = (1.0, 0.7, 0.5),
        replay: bool | Mapping[str, Any] = False,
        digits: int = 2,
        max_rows: int = 50_000,
    ) -> None:
        name, usual = self.name, Role(step, discount, epsilon, epsilon_decay, epsilon_min, schedule, bonus)
        self._usual = checked_role(name, asdict(usual))
        self._roles = checked_roles(name, self._usual, roles)
        self._replay = checked_replay(name, replay)
        self._digits = whole(name, "digits", digits, 1, 15)
        self.table = Table(checked_weights(name, weights), whole(name, "max_rows", max_rows, 10, 10_000_000))
        self._exploring = Exploring()
        self._pools = ReplayBuffers(self._replay) if self._replay else None
        self._profiles: dict[str, Profile] = {}
        self._borrowed: dict[str, tuple[ExternalStats, ...]] = {}
        self._span = 0.0, 1.0  # of the targets so far
        self._now = 0.0  # the latest time of any episode

    def __str__(self) -> str:
        return printed(self.name, self.table.rows)

    def settings(self) -> dict[str, Any]:
        return {
            **asdict(self._usual),
            "roles": {group: asdict(role) for group, role in self._roles.items()},
            "weights": list(self.table.weights),
            "replay": asdict(self._replay) if self._replay else False,
            "digits": self._digits,
            "max_rows": self.table.max_rows,
        }

    def meet(self, profiles: Sequence[Profile]) -> None:
        for profile in profiles:
            known = self._profiles.get(profile.name)
            if known and known.version != profile.version:
                self.table.forget(profile.name)
                self._pools = self._pools and self._pools.without(profile.name)
            self._profiles[profile.name] = profile
        self._index_borrowed()

    def distribution(self, situation: Situation) -> Mapping[str, float]:
        spot = key_of(situation.context, situation.steps, self._digits)
        return self._shares(spot, self.table.values(spot), situation.offered, situation.tradeoff, situation.explore)

    def observe(self, episode: Episode) -> None:
        self._now = max(self._now, float(episode.time))
        if move := move_into(episode, self._digits):
            self._exploring.carry_on(episode, move.reward.score)
            self._take_in(move)

    def learn(self, episode: Episode, score: float) -> None:
        if episode.returned is None or any(self._outdated(step) for step in episode.steps):
            return
        self._exploring.finish(episode, score)
        for move in closing_moves(episode, score, self._digits):
            self._take_in(move)

    def borrow(self, source: str, values: Sequence[ExternalStats]) -> None:
        """Take in what another store has seen, in place of all that came from it before."""
        self._borrowed.pop(source, None)
        if kept := best_supported(values, self.table.max_rows):
            self._borrowed[source] = kept
        if len(self._borrowed) > MAX_SOURCES:
            del self._borrowed[next(iter(self._borrowed))]
        self._index_borrowed()

    def estimates(self, context: Context | None, actions: Sequence[str]) -> Mapping[str, Estimate]:
        values, step = (
            {**self.table.rows.get(OVERALL, {}), **self.table.rows.get(handoff_key(()), {})},
            self._usual.step,
        )
        if context is not None:
            spot = key_of(context, (), self._digits)
            values |= self.table.values_anywhere(spot) | self.table.values(spot)
            step = self._role(spot).step
        found = {}
        for action in actions:
            if (value := values.get(action)) is None:
                profile = self._profiles.get(action)
                found[action] = Estimate(0.5, *self._span, (profile and profile.typical_cost) or 0.0, scored=False)
                continue
            least, most = min(self._span[0], value.score), max(self._span[1], value.score)
            # A constant step remembers about 2 / step targets, and their deviation is at most half their span.
            margin = Z * (most - least) / 2 / math.sqrt(min(value.visits, 2 / step - 1) if step else value.visits)
            found[action] = Estimate(
                value.score, max(least, value.score - margin), min(most, value.score + margin), value.cost
            )
        return found

    def export_table(self) -> dict[str, Any]:
        """The values and each member's progress, as JSON data that people can read."""
        return {
            "whonext_table": document.FORMAT,
            "policy": {"name": self.name, **self.settings()},
            "members": [asdict(each) for each in self._exploring.members.values()],
            "rows": document.written(self.table.rows.items()),
        }

    def import_table(self, data: object) -> None:
        """Replace the table, whole or not at all. The steps kept for replay go too, or they would undo it."""
        try:
            read = document.read_document(data)
            self.table.rows = document.read_rows(read.rows, self._digits, self.table.max_rows)
        except InputError as error:
            raise InputError(f"that table can't be used, and nothing was imported: {error}") from None
        self._exploring = Exploring(read.members)
        self._pools = ReplayBuffers(self._replay) if self._replay else None

    def save(self) -> dict[str, Any]:
        rest = {
            "profiles": [self._profiles[name] for name in sorted(self._profiles)],
            "members": [*self._exploring.members.values()],
            "earned": [*self._exploring.earned.items()],
            "pools": self._pools.saved() if self._pools else [],
            "borrowed": [*self._borrowed.items()],
            "span": self._span,
            "now": self._now,
        }
        return {"rows": document.written(self.table.rows.items()), **msgspec.json.decode(msgspec.json.encode(rest))}

    def load(self, state: Mapping[str, Any]) -> None:
        saved = msgspec.convert(state, _TabularState)
        rows = document.read_rows(saved.rows, self._digits, self.table.max_rows)
        self._pools = ReplayBuffers(self._replay, saved.pools) if self._replay else None
        self.table.rows = rows
        self._exploring, self._span, self._now = Exploring(saved.members, saved.earned), saved.span, saved.now
        self._profiles, self._borrowed = {profile.name: profile for profile in saved.profiles}, dict(saved.borrowed)
        self._index_borrowed()

    @abstractmethod
    def _expected_next(
        self, then: NextState, values: Row, tradeoff: Tradeoff, *, replayed: bool
    ) -> Mapping[str, float]:
        """The actions that the target bootstraps from, with their shares."""

    def _take_in(self, move: Experience) -> None:
        target = self._target(move, replayed=False)
        self._span = min(self._span[0], target.score), max(self._span[1], target.score)
        if self._pools is None:
            return self.table.visit(move.spot, move.action, target, self._role(move.spot).step)
        error = target.score - self.table.values(move.spot).get(move.action, UNKNOWN).score
        self.table.visit(move.spot, move.action, target, self._role(move.spot).step)
        return self._replay_for(move.spot, self._pools.add(move, self._now, error))

    def _replay_for(self, learner: StateKey, pool: ReplayBuffer) -> None:
        """The member that has just acted learns from a batch, as if each step in it were its own."""
        step = self._role(learner).step
        for slot, move, weight in pool.batch():
            own = move.spot.member == learner.member
            if not own:
                then = move.then and replace(move.then, spot=replace(learner, state=move.then.spot.state))
                move = replace(move, spot=replace(learner, state=move.spot.state), then=then)
            believed = self.table.values(move.spot).get(move.action, UNKNOWN)
            target, rate = self._target(move, replayed=True), step * weight
            if own:
                self.table.revisit(move.spot, move.action, target, rate)
            else:
                self.table.overhear(move.spot, move.action, believed, target, rate)
            pool.reprioritise(slot, target.score - believed.score)

    def _target(self, move: Experience, *, replayed: bool) -> Value:
        if move.then is None:
            return move.reward
        score, cost, latency, _, _ = move.reward
        values, discount = self.table.values(move.then.spot), self._role(move.spot).discount
        for action, share in self._expected_next(move.then, values, move.tradeoff, replayed=replayed).items():
            ahead, weight = values.get(action, UNKNOWN), discount * share
            score += weight * ahead.score
            cost += weight * ahead.cost
            latency += weight * ahead.latency
        return Value(held(score), cost, latency)

    def _shares(
        self, spot: StateKey, values: Row, offered: Sequence[str], tradeoff: Tradeoff, explore: bool = True
    ) -> dict[str, float]:
        role, chooser = self._role(spot), spot.member is not None
        if chooser and values.keys().isdisjoint(offered):  # nobody has been in this state
            values = self.table.values_anywhere(spot)
        bonus, epsilon = (role.bonus, self._exploring.epsilon(spot.member, role)) if explore else (0.0, 0.0)
        untried = explore and (chooser or bonus > 0)
        best = greedy(values, offered, priced(tradeoff, self.table), untried=untried, bonus=bonus)
        return epsilon_greedy(best, offered, epsilon)

    def _role(self, spot: StateKey) -> Role:
        return self._usual if spot.group is None else self._roles.get(spot.group, self._usual)

    def _outdated(self, step: Step) -> bool:
        profile = self._profiles.get(step.action)
        return profile is not None and profile.version != step.version

    def _index_borrowed(self) -> None:
        self.table.borrowed = borrowed_rows(self._borrowed, self._profiles, self._digits)


class QLearning(Tabular):
    """Learns the values of always taking the best action from then on."""

    name = "q-learning"

    def _expected_next(
        self, then: NextState, values: Row, tradeoff: Tradeoff, *, replayed: bool
    ) -> Mapping[str, float]:
        chooser = then.spot.member is not None
        return {greedy(values, then.offered, priced(tradeoff, self.table), untried=chooser): 1.0}


class Sarsa(Tabular):
    """Learns the values of acting as the member really does, exploring included."""

    name = "sarsa"

    def _expected_next(
        self, then: NextState, values: Row, tradeoff: Tradeoff, *, replayed: bool
    ) -> Mapping[str, float]:
        # A replayed step's next action came from another member's policy, or an older one. The mean over the
        # learner's present policy takes its place (Expected SARSA; van Seijen et al., 2009).
        return self._shares(then.spot, values, then.offered, tradeoff) if replayed else {then.action: 1.0}
