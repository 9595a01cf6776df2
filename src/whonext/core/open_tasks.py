"""A task of `/v1/tasks` as it is stored between a client's calls.

Each is a snapshot, in a scope that no member can have. Its position is the time at which it expires.
"""

from __future__ import annotations

from typing import Any

import msgspec

IDLE_SECONDS = 3600
OPEN, FINISHED = "open tasks", "finished tasks"  # in the place of a snapshot's learner


class OpenTask(msgspec.Struct):
    id: str
    owner: str | None = None
    progress: dict[str, Any] | None = None
    result: dict[str, Any] | None = None  # in place of the progress, once it is finished
    requests: list[str] = []  # digests of the one that began it and of each report, by which a repeat is known
    call_seconds: float = 0.0  # that its call in flight may take
    leased_until: float = 0.0
    expires: int = 0
    version: int = 0

    @property
    def last_used(self) -> float:
        return self.expires - self.call_seconds - IDLE_SECONDS


def tasks_scope(member: str) -> str:
    return f"\n\n{member}"
