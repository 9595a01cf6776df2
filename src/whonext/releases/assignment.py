"""Where a user or a conversation falls in a trial."""

from __future__ import annotations

import hashlib


def point_of(trial: int, unit: str) -> float:
    """Uniform from 0 to 1. A unit gets the candidate if this is below its share, so it keeps it as the share grows."""
    return int.from_bytes(hashlib.blake2b(f"{trial}/{unit}".encode(), digest_size=6).digest()) / 2**48
