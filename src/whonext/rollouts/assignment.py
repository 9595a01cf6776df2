"""Where a user or a conversation falls in a trial."""

from __future__ import annotations

import hashlib
import zlib

from whonext.stats.sequential import GROUPS


def point_of(trial: int, unit: str) -> float:
    """Uniform from 0 to 1. A unit gets the candidate if this is below its share, so it keeps it as the share grows."""
    return int.from_bytes(hashlib.blake2b(f"{trial}/{unit}".encode(), digest_size=6).digest()) / 2**48


def group_of(unit: str | None) -> int | None:
    return None if (digest := digest_of(unit)) is None else digest % GROUPS


def digest_of(unit: str | None) -> int | None:
    """A number by which a unit's tasks are grouped. It has no bearing on the unit's arm."""
    return None if unit is None else zlib.crc32(unit.encode())
