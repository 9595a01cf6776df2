"""Which scores have been set aside."""

from __future__ import annotations

import sys
from collections.abc import Mapping

from whonext.core.records import Feedback, SetAside
from whonext.core.store import Store

Asides = Mapping[int, SetAside]  # by log position


def asides_of(store: Store, member: str) -> Asides:
    logged = store.read(member, 0, sys.maxsize, "set_aside")
    return {position: entry for position, entry in logged if isinstance(entry, SetAside)}


def standing(given: Mapping[int, Feedback], asides: Asides) -> dict[int, Feedback]:
    """An episode's feedback, less what is void."""
    return {
        position: feedback
        for position, feedback in given.items()
        if not any(
            position < made and aside.source == feedback.source and aside.start <= feedback.time <= aside.end
            for made, aside in asides.items()
        )
    }


def rolled_back(position: int, asides: Asides) -> bool:
    """Whether the entry lies in a stretch of the log that a rollback has unlearned."""
    return any(aside.after is not None and aside.after < position < made for made, aside in asides.items())
