"""Stored embeddings, which are int8 bytes, as vectors."""

from __future__ import annotations

import math

import numpy as np

from whonext.policies.arrays import Array


def unit(embedding: bytes | None, size: int) -> Array:
    """Zeros for no embedding, or one of another model."""
    if embedding is None or len(embedding) != size:
        return np.zeros(size, np.float32)
    vector = np.frombuffer(embedding, np.int8).astype(np.float32)
    return vector / (math.sqrt(vector @ vector) or 1.0)


def cosine(one: bytes | None, other: bytes | None) -> float:
    """0 unless both are of one model."""
    size = len(one or b"")
    return float(unit(one, size) @ unit(other, size))
