"""Tabular Q-learning (Watkins, 1989) over the steps of one task."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from whonext.core.goals import DEFAULT_COST_SHARE
from whonext.core.policy import Estimate, Situation
from whonext.core.records import STOP, Context, Episode, Profile, Step, Tradeoff
from whonext.policies.rule import last_reply
from whonext.policies.settings import number

MAX_STATES = 20_000  # past this, the state that was updated longest ago is forgotten


class State(NamedTuple):
    task_type: str | None
    previous: str | None = None  # the agent that replied last
    agrees: bool | None = None  # its answer with an earlier one; None where there is nothing to compare
    passed: bool | None = None  # its check


class Value(NamedTuple):
    """What follows an action until the task ends. The three are kept apart so that any goal can weigh them."""

    score: float = 0.0
    cost: float = 0.0
    latency: float = 0.0
    visits: int = 0

    def moved(self, target: Value, step: float) -> Value:
        # A plain mean at first, or the starting value would linger for dozens of visits.
        rate = max(step, 1 / (self.visits + 1))
        return Value(
            self.score + rate * (target.score - self.score),
            self.cost + rate * (target.cost - self.cost),
            self.latency + rate * (target.latency - self.latency),
            self.visits + 1,
        )


class _Saved(msgspec.Struct):
    rated: int
    profiles: list[Profile]
    table: list[tuple[State, dict[str, Value]]]
    handoffs: list[tuple[str | None, dict[str, Value]]]


def state_after(context: Context, steps: Sequence[Step]) -> State:
    replies = [step for step in steps if step.failure is None]
    if not replies:
        return State(context.task_type)
    *earlier, last = replies
    answers = [step.answer_id for step in earlier if step.answer_id is not None]
    agrees = last.answer_id in answers if answers and last.answer_id is not None else None
    return State(context.task_type, last.action, agrees, None if last.check is None else last.check >= 0.5)


class QLearning:
    """Epsilon-greedy on a table of values. Epsilon shrinks by `epsilon_decay` with each score, to `epsilon_min`."""

    name = "q-learning"

    def __init__(
        self,
        step: float = 0.15,
        discount: float = 1.0,
        epsilon: float = 1.0,
        epsilon_decay: float = 0.97,
        epsilon_min: float = 0.05,
    ) -> None:
        self.step = number(self.name, "step", step, 0, 1)
        self.discount = number(self.name, "discount", discount, 0, 1)
        self.epsilon = number(self.name, "epsilon", epsilon, 0, 1)
        self.epsilon_decay = number(self.name, "epsilon_decay", epsilon_decay, 0, 1)
        self.epsilon_min = number(self.name, "epsilon_min", epsilon_min, 0, 1)
        self.table: dict[State, dict[str, Value]] = {}
        # By previous agent (None for the first step) over all types. It stands in where a state has no value yet.
        self.handoffs: dict[str | None, dict[str, Value]] = {}
        self._profiles: dict[str, Profile] = {}
        self._rated = 0

    def settings(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("step", "discount", "epsilon", "epsilon_decay", "epsilon_min")}

    def meet(self, profiles: Sequence[Profile]) -> None:
        for profile in profiles:
            known = self._profiles.get(profile.name)
            if known and known.version != profile.version:
                for row in (*self.table.values(), *self.handoffs.values()):
                    row.pop(profile.name, None)
            self._profiles[profile.name] = profile

    def distribution(self, situation: Situation) -> Mapping[str, float]:
        offered = situation.offered
        best = self._greedy(state_after(situation.context, situation.steps), offered, situation.tradeoff)
        epsilon = max(min(self.epsilon, self.epsilon_min), self.epsilon * self.epsilon_decay**self._rated)
        if not situation.explore or epsilon == 0:
            return {best: 1.0}
        shares = dict.fromkeys(offered, epsilon / len(offered))
        shares[best] += 1 - epsilon
        return shares

    def best_reply(self, situation: Situation) -> int:
        return last_reply(situation)

    def observe(self, episode: Episode) -> None:
        pass

    def learn(self, episode: Episode, score: float) -> None:
        steps = episode.steps
        if episode.returned is None or any(self._outdated(step) for step in steps):
            return
        self._rated += 1
        ahead = Value(score)
        if episode.ended == "policy":
            state = state_after(episode.context, steps)
            self._update(state, STOP, ahead)
            if len(episode.stop_offered) > 1:
                ahead = self._best_value(state, episode.stop_offered, episode.tradeoff)
        # Backwards, so that one score reaches the first step at once.
        for index in reversed(range(len(steps))):
            step, state = steps[index], state_after(episode.context, steps[:index])
            if step.failure is None:
                self._update(
                    state, step.action, Value(ahead.score, step.cost + ahead.cost, step.latency + ahead.latency)
                )
                ahead = self._best_value(state, step.offered or (step.action,), episode.tradeoff)

    def estimates(self, context: Context | None, actions: Sequence[str]) -> Mapping[str, Estimate]:
        found = {}
        for action in actions:
            value = self.handoffs.get(None, {}).get(action)
            if context is not None:
                value = self._value(State(context.task_type), action)
            if value is None:
                profile = self._profiles.get(action)
                found[action] = Estimate(0.5, 0.0, 1.0, (profile and profile.typical_cost) or 0.0)
                continue
            # A constant step remembers about 2 / step scores, and a score's deviation is at most a half.
            margin = 0.98 / math.sqrt(min(value.visits, 2 / self.step - 1) if self.step else value.visits)
            found[action] = Estimate(
                value.score, max(0.0, value.score - margin), min(1.0, value.score + margin), value.cost
            )
        return found

    def save(self) -> dict[str, Any]:
        saved = _Saved(self._rated, [*self._profiles.values()], [*self.table.items()], [*self.handoffs.items()])
        state: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(saved))
        return state

    def load(self, state: Mapping[str, Any]) -> None:
        saved = msgspec.convert(state, _Saved)
        self._rated, self.table, self.handoffs = saved.rated, dict(saved.table), dict(saved.handoffs)
        self._profiles = {profile.name: profile for profile in saved.profiles}

    def _outdated(self, step: Step) -> bool:
        profile = self._profiles.get(step.action)
        return profile is not None and profile.version != step.version

    def _value(self, state: State, action: str) -> Value | None:
        return self.table.get(state, {}).get(action) or self.handoffs.get(state.previous, {}).get(action)

    def _greedy(self, state: State, offered: Sequence[str], tradeoff: Tradeoff) -> str:
        per_dollar = tradeoff.per_dollar
        if per_dollar is None:
            cost = max(self.handoffs.get(None, {}).values(), default=Value()).cost
            per_dollar = DEFAULT_COST_SHARE / cost if cost else 0.0
        # STOP goes first, to win a tie.
        ordered = [STOP, *offered[:-1]] if offered[-1] == STOP else offered
        utilities = {
            action: value.score - per_dollar * value.cost - tradeoff.per_second * value.latency
            for action in ordered
            if (value := self._value(state, action))
        }
        return max(utilities, key=utilities.__getitem__, default=ordered[0])

    def _best_value(self, state: State, offered: Sequence[str], tradeoff: Tradeoff) -> Value:
        """The bootstrap target."""
        value = self._value(state, self._greedy(state, offered, tradeoff)) or Value()
        return Value(self.discount * value.score, self.discount * value.cost, self.discount * value.latency)

    def _update(self, state: State, action: str, target: Value) -> None:
        self.table[state] = self.table.pop(state, {})
        if len(self.table) > MAX_STATES:
            del self.table[next(iter(self.table))]
        for row in (self.table[state], self.handoffs.setdefault(state.previous, {})):
            row[action] = row.get(action, Value()).moved(target, self.step)
