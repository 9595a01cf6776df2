"""The learners' array type, and how state that holds arrays becomes bytes."""

from __future__ import annotations

from typing import Any, TypeAlias, TypeVar

import msgspec
import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]
State = TypeVar("State")


def sigmoid(logit: Array) -> Array:
    chance: Array = 1 / (1 + np.exp(-logit))
    return chance


def logit(chance: Array) -> Array:
    chance = np.clip(chance, 1e-3, 1 - 1e-3)
    odds: Array = np.log(chance / (1 - chance))
    return odds


def grown(table: Array, kinds: int, agents: int) -> Array:
    """The table, with zeros added to its last two axes."""
    larger = np.zeros((*table.shape[:-2], kinds, agents))
    larger[..., : table.shape[-2], : table.shape[-1]] = table
    return larger


def pack(state: object) -> bytes:
    return msgspec.msgpack.encode(state, enc_hook=lambda array: (array.shape, array.tobytes(), array.dtype.str))


def unpack(data: bytes, kind: type[State]) -> State:
    return msgspec.msgpack.decode(
        data, type=kind, dec_hook=lambda _, saved: np.frombuffer(saved[1], saved[2]).reshape(saved[0]).copy()
    )
