"""Turning situations into the network's inputs, in the same way for serving and training."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from whonext.core.errors import InputError
from whonext.core.policy import Situation
from whonext.core.records import STOP, Profile, Step
from whonext.policies.neural.network import SIGNALS, TRAITS, Actions, Array, Inputs
from whonext.policies.neural.weights import Weights


class Encoder:
    """For the actions that the weights were trained on, as they were described then, and any others."""

    def __init__(self, weights: Weights, others: Iterable[Profile] = ()) -> None:
        self._sizes, trained = weights.about.sizes, weights.about.profiles
        self._types = {name: row for row, name in enumerate(weights.about.types, 1)}
        known = {profile.name for profile in trained}
        profiles = [Profile(STOP), *trained, *(profile for profile in others if profile.name not in known)]
        self.rows = {profile.name: row for row, profile in enumerate(profiles)}
        prices = [math.log(profile.typical_cost) for profile in trained if profile.typical_cost]
        usual = sum(prices) / len(prices) if prices else None
        self.actions = Actions(
            np.stack([self._unit(profile.embedding) for profile in profiles]),
            np.array([_traits(profile, usual) for profile in profiles], np.float32).reshape(-1, TRAITS),
            np.array([row + 1 if row <= len(trained) else 0 for row in range(len(profiles))], np.int32),
        )

    def inputs(self, situations: Sequence[Situation]) -> Inputs:
        """With no more slots for steps than the longest history needs."""
        count, window = len(situations), self._sizes.window
        slots = max(1, min(window, max(len(situation.steps) for situation in situations)))
        inputs = Inputs(
            text=np.zeros((count, self._sizes.embedding_size), np.float32),
            task_type=np.zeros(count, np.int32),
            taken=np.zeros(count, np.int32),
            actions=np.zeros((count, slots), np.int32),
            signals=np.zeros((count, slots, SIGNALS), np.float32),
            offered=np.zeros((count, len(self.rows)), np.bool_),
        )
        for row, situation in enumerate(situations):
            # Each number then has a spread of about 1, whatever the embedding's size.
            inputs.text[row] = self._unit(situation.context.embedding) * math.sqrt(self._sizes.embedding_size)
            inputs.task_type[row] = self._types.get(situation.context.task_type or "", 0)
            inputs.offered[row, [self.rows[name] for name in situation.offered]] = True
            if taken := min(window, len(situation.steps)):
                inputs.taken[row] = taken
                inputs.actions[row, :taken] = [self.rows[step.action] for step in situation.steps[::-1][:taken]]
                inputs.signals[row, :taken] = _signals(situation.steps)[::-1][:taken]
        return inputs

    def _unit(self, embedding: bytes | None) -> Array:
        size = self._sizes.embedding_size
        if embedding is None:
            return np.zeros(size, np.float32)
        if len(embedding) != size:
            raise InputError(
                f"this network reads embeddings of {size} numbers, not {len(embedding)}; train it on these"
            )
        vector = np.frombuffer(embedding, np.int8).astype(np.float32)
        return vector / (math.sqrt(vector @ vector) or 1.0)


def _traits(profile: Profile, usual_log_price: float | None) -> tuple[float, ...]:
    dearness = 0.0
    if profile.typical_cost is not None and usual_log_price is not None:
        dearness = math.tanh((math.log(profile.typical_cost) - usual_log_price) / 3) if profile.typical_cost else -1.0
    return dearness, profile.typical_cost is not None, profile.sees_history, profile.side_effects


def _signals(steps: Sequence[Step]) -> list[tuple[float, ...]]:
    votes = Counter(step.answer_id for step in steps if step.failure is None and step.answer_id is not None)
    compared = votes.total()
    rows: list[tuple[float, ...]] = []
    for position, step in enumerate(steps):
        same = votes[step.answer_id] if step.failure is None and step.answer_id is not None else 0
        rows.append(
            (
                step.failure is not None,
                math.log1p(position),
                same > 0,
                2.0 * (same > 1),
                2.0 * (same == 1 < compared),  # it stands alone against others
                (same - 1) / (compared - 1) if same > 1 else 0.0,
                step.check is not None,
                0.0 if step.check is None else 4 * step.check - 2,
            )
        )
    return rows
