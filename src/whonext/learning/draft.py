"""An episode while it is being played."""

from __future__ import annotations

import secrets
from dataclasses import dataclass, field
from typing import NamedTuple

from whonext.core.policy import Situation
from whonext.core.records import Context, Step, Tradeoff

CALLER = "caller"
LEARNED = "learned"


class Choice(NamedTuple):
    action: str
    probability: float
    offered: tuple[str, ...]
    rivals: tuple[tuple[str, float], ...] = ()

    @classmethod
    def only(cls, action: str) -> Choice:
        return cls(action, 1.0, (action,))


@dataclass(slots=True)
class Draft:
    id: str
    context: Context
    text: str | None
    tradeoff: Tradeoff
    explore: bool
    learn: bool
    release: str = LEARNED
    steps: list[Step] = field(default_factory=list)
    stop: Choice | None = None  # set where the policy chose to stop

    def situation(self, offered: tuple[str, ...], steps_left: int) -> Situation:
        return Situation(self.context, offered, tuple(self.steps), steps_left, self.tradeoff, self.explore)


def new_id(time: float) -> str:
    """Unguessable, and sorted by time so that the store's index grows at one end."""
    return f"{int(time * 1000):011x}{secrets.token_hex(8)}"
