"""Where a user or a conversation falls in a trial."""

from __future__ import annotations

import hashlib
import re
import zlib

from whonext.stats.sequential import GROUPS

# Where a prompt cache matters, the tasks that a candidate doesn't get come in one burst in each cycle of so many, so
# that only a burst's first finds the cache cold. It is a prime, which no app's own rhythm is likely to share.
CYCLE = 157
_PLACED = re.compile(r"(\d{1,3})\n")  # no id holds a line break


def point_of(trial: int, unit: str) -> float:
    """Uniform from 0 to 1. A unit gets the candidate if this is below its share, so it keeps it as the share grows."""
    if place := _PLACED.match(unit):
        return point_in_cycle(trial, int(place[1]))
    return int.from_bytes(hashlib.blake2b(f"{trial}/{unit}".encode(), digest_size=6).digest()) / 2**48


def point_in_cycle(trial: int, place: int) -> float:
    """Systematic sampling: the trial settles where the cycle starts, so each task's point is still uniform."""
    return (point_of(trial, "") + place / CYCLE) % 1


def burst_of(trial: int, unit: str | None, place: int | None) -> int | None:
    """For a task that is held back: a number that its whole burst shares. None if it was drawn by itself."""
    if place is None or not (unit is None or _PLACED.match(unit)):
        return None
    return int(point_of(trial, "") + place / CYCLE)


def placed(unit: str, place: int) -> str:
    """For a conversation that begins at this place in the cycle, so that its later turns have the same point."""
    return f"{place % CYCLE}\n{unit}"


def group_of(unit: str | None, burst: int | None = None) -> int | None:
    return None if (digest := digest_of(unit, burst)) is None else digest % GROUPS


def digest_of(unit: str | None, burst: int | None) -> int | None:
    """A number by which a unit's tasks, or a burst's, are grouped. It has no bearing on their arm."""
    return burst if unit is None or burst is not None else zlib.crc32(unit.encode())
