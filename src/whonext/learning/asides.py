"""What reaches back over the log: scores that were set aside, and the weights of named scores."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import NamedTuple

from whonext.core.records import Feedback, SetAside
from whonext.core.store import Store

Asides = Mapping[int, SetAside]  # by log position


class Hindsight(NamedTuple):
    head: int  # the log position up to which this is complete
    asides: Asides
    weights: dict[str, dict[str, float]]  # by member


def hindsight_of(store: Store, scope: str) -> Hindsight:
    head = store.head()
    return Hindsight(head, asides_of(store, scope), {each.member: each.weights for each in store.lineups(scope)})


def asides_of(store: Store, scope: str) -> Asides:
    logged = store.read(scope, 0, sys.maxsize, "set_aside")
    return {position: entry for position, entry in logged if isinstance(entry, SetAside)}


def standing(given: Mapping[int, Feedback], asides: Asides) -> dict[int, Feedback]:
    """An episode's feedback, less what is void."""
    return {
        position: feedback
        for position, feedback in given.items()
        if not any(position < made and _voids(aside, feedback) for made, aside in asides.items())
    }


def _voids(aside: SetAside, feedback: Feedback) -> bool:
    whose = (aside.member, aside.source) == (feedback.member, feedback.source)
    return whose and aside.start <= feedback.time <= aside.end


def rolled_back(member: str, position: int, asides: Asides) -> bool:
    """Whether a member's entry lies in a stretch of the log that a rollback has unlearned."""
    stretches = ((aside.after, made) for made, aside in asides.items() if aside.member == member)
    return any(after is not None and after < position < made for after, made in stretches)
