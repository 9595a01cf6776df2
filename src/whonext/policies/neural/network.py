"""The network, defined once. `xp` is numpy when serving and jax.numpy when training."""

from __future__ import annotations

import math
from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from whonext.core.errors import ConfigError
from whonext.core.records import Record
from whonext.core.settings import check_number

Array = Any  # numpy's or jax's
Arrays = Mapping[str, Array]

TRAITS = 4  # numbers that describe an action beside its embedding
SIGNALS = 8  # numbers that describe how a step went
ARGUMENTS = 64  # numbers in the embedding of a call's arguments
UNUSED, WORKED, FAILED = range(3)  # how a tool's latest call in a chain went
MEMORIES = ("attention", "flat")
RECENCY = 4.0  # logits a step, for the head that most prefers recent ones
MASKED = -1e9  # finite, so that 0 × log 0 is 0 and not NaN


class Sizes(Record, frozen=True, omit_defaults=False):
    width: int = 64
    heads: int = 4
    window: int = 10  # the latest steps that it attends to
    embedding_size: int = 64
    memory: str = "attention"

    def __post_init__(self) -> None:
        for name in ("width", "heads", "window", "embedding_size"):
            check_number(f"policy neural: {name}", getattr(self, name) or 0, whole=True, most=4096)
        if self.memory not in MEMORIES:
            raise ConfigError(f"policy neural: memory must be {' or '.join(MEMORIES)}, not {self.memory!r:.60}")
        if self.width % self.heads:
            raise ConfigError(f"policy neural: width, {self.width}, must be a multiple of heads, {self.heads}")


class Actions(NamedTuple):
    """A row for each action. STOP is the first."""

    embedding: Array
    traits: Array
    own: Array  # its row of "action.own"; 0 for an action that training never saw


class Inputs(NamedTuple):
    """A row for each decision. Steps, which for a chain of tools are its calls, are listed latest first."""

    text: Array
    task_type: Array  # its row of "task.type"; 0 for none, or one that training never saw
    taken: Array  # how many steps the window holds
    actions: Array  # decision × step: rows of Actions
    signals: Array  # decision × step × SIGNALS
    arguments: Array  # decision × step × ARGUMENTS
    offered: Array  # decision × action
    used: Array  # decision × action: UNUSED, WORKED or FAILED, over the whole chain


class Outputs(NamedTuple):
    log_odds: Array  # decision × action: log probabilities
    value: Array  # the utility expected from here on
    attention: Array  # decision × head × step


def layout(sizes: Sizes, actions: int, types: int) -> dict[str, tuple[tuple[int, ...], float]]:
    """Each array's shape, and the spread of its first values."""
    width, unit = sizes.width, 1 / math.sqrt(sizes.width)
    square = (width, width)
    if sizes.memory == "attention":
        memory = {f"attention.{part}": (square, unit) for part in ("query", "key", "value")}
    else:
        units = max(1, round(3 * width / (sizes.window + 1)))  # as many parameters as attention has
        memory = {"flat.in": ((sizes.window * width, units), unit), "flat.out": ((units, width), 1 / math.sqrt(units))}
    return {
        "action.text": ((sizes.embedding_size, width), 0.5),
        "action.traits": ((TRAITS, width), 0.3),
        "action.own": ((actions + 2, width), 0.7),
        # These two start at zero, so that the task matters only as far as the data say.
        "task.text": ((sizes.embedding_size, width), 0.0),
        "task.type": ((types + 1, width), 0.0),
        "task.taken": ((sizes.window + 1, width), 0.5),
        "step.action": (square, 0.5 * unit),
        "step.signals": ((SIGNALS, width), 0.5),
        "step.recency": ((sizes.window, width), 0.3),
        **memory,
        "trunk.in": (square, unit),
        "trunk.bias": ((width,), 0.0),
        "trunk.out": (square, unit),
        # With heads of zero, an untrained network gives every action the same chance, whatever its seed.
        "policy.query": (square, 0.0),
        "policy.match": ((1,), 0.0),
        "value.out": ((width,), 0.0),
        "value.bias": ((1,), 0.0),
        "step.arguments": ((ARGUMENTS, width), 0.0),
        "policy.again": ((width, 2), 0.0),
    }


def initial(sizes: Sizes, actions: int, types: int, seed: int) -> dict[str, Array]:
    rng = np.random.default_rng(abs(seed))
    shapes = layout(sizes, actions, types)
    arrays = {name: rng.normal(0, spread, shape).astype(np.float32) for name, (shape, spread) in shapes.items()}
    arrays["action.own"][0] = 0
    return arrays


def action_vectors(arrays: Arrays, actions: Actions) -> Array:
    described = actions.embedding @ arrays["action.text"] + actions.traits @ arrays["action.traits"]
    return described + arrays["action.own"][actions.own]


def forward(xp: ModuleType, arrays: Arrays, heads: int, actions: Actions, vectors: Array, inputs: Inputs) -> Outputs:
    """`vectors` is `action_vectors` of these actions, which serving works out once."""
    slots, width = inputs.actions.shape[1], vectors.shape[1]
    task = inputs.text @ arrays["task.text"] + arrays["task.type"][inputs.task_type]
    task = task + arrays["task.taken"][inputs.taken]
    steps = vectors[inputs.actions] @ arrays["step.action"] + inputs.signals @ arrays["step.signals"]
    steps = xp.tanh(steps + inputs.arguments @ arrays["step.arguments"] + arrays["step.recency"][:slots])
    present = (xp.arange(slots) < inputs.taken[:, None])[:, None]
    if "flat.in" in arrays:
        history, attention = _flat(xp, arrays, steps, present)
    else:
        history, attention = _attended(xp, arrays, heads, task, steps, present)

    state = task + history * (1 + xp.tanh(task))  # so that one history can mean different things for different tasks
    state = xp.tanh(state + xp.maximum(state @ arrays["trunk.in"] + arrays["trunk.bias"], 0) @ arrays["trunk.out"])
    logits = state @ arrays["policy.query"] @ vectors.T / math.sqrt(width)
    # How well a description fits the task carries over to actions that training never saw.
    logits = logits + arrays["policy.match"] * (inputs.text @ actions.embedding.T)
    # Whether to repeat a call, or retry one that failed, is learned once for all tools.
    again = state @ arrays["policy.again"]
    logits = logits + again[:, :1] * (inputs.used == WORKED) + again[:, 1:] * (inputs.used == FAILED)
    value = state @ arrays["value.out"] / math.sqrt(width) + arrays["value.bias"]
    return Outputs(_log_softmax(xp, logits, inputs.offered), value, attention)


def _attended(
    xp: ModuleType, arrays: Arrays, heads: int, task: Array, steps: Array, present: Array
) -> tuple[Array, Array]:
    """Scaled dot-product attention (Vaswani et al. 2017), in which the task and the latest step ask, and all answer."""
    rows, slots, width = steps.shape
    latest = steps[:, 0] * present[:, :, 0]
    query = ((task + latest) @ arrays["attention.query"]).reshape(rows, 1, heads, -1)
    keys = (steps @ arrays["attention.key"]).reshape(rows, slots, heads, -1)
    values = (steps @ arrays["attention.value"]).reshape(rows, slots, heads, -1)
    affinity = (query * keys).sum(-1).transpose(0, 2, 1) / math.sqrt(width // heads)
    # Some heads start out looking at recent steps, and the first at all alike (Press et al. 2022).
    slopes = RECENCY * np.linspace(0, 1, heads, dtype=np.float32) ** 2
    affinity = affinity - np.outer(slopes, np.arange(slots, dtype=np.float32))
    attention = xp.exp(_log_softmax(xp, affinity, present)) * present
    return latest + (attention.transpose(0, 2, 1)[..., None] * values).sum(1).reshape(rows, width), attention


def _flat(xp: ModuleType, arrays: Arrays, steps: Array, present: Array) -> tuple[Array, Array]:
    """The steps side by side, through a dense layer. It singles none out, so each is reported with the same weight."""
    joined = (steps * present.transpose(0, 2, 1)).reshape(len(steps), -1)
    history = xp.tanh(joined @ arrays["flat.in"][: joined.shape[1]]) @ arrays["flat.out"]
    return history, present / xp.maximum(present.sum(-1, keepdims=True), 1)


def _log_softmax(xp: ModuleType, logits: Array, allowed: Array) -> Array:
    logits = xp.where(allowed, logits, MASKED)
    logits = logits - logits.max(-1, keepdims=True)
    return logits - xp.log(xp.exp(logits).sum(-1, keepdims=True))
