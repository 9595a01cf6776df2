"""Reading and writing a store's scores, with no journal at hand."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence

from whonext.core.records import Feedback
from whonext.core.store import Store
from whonext.learning.feedback import Rating, add_feedback
from whonext.learning.follower import PAGE
from whonext.learning.journal import note_write


def rate(store: Store, ratings: Sequence[Rating]) -> int:
    """All or none. Returns how many were new."""
    with store.transaction():
        new = len(add_feedback(store, ratings, time.time()))
    note_write()
    return new


def feedback_pages(store: Store, scope: str, after: int = 0) -> Iterator[dict[int, Feedback]]:
    """By log position: the first scores past a position, and then the revisions."""
    for kind in ("feedback", "revision"):
        position = after
        while page := store.read(scope, position, PAGE, kind):
            yield {at: entry for at, entry in page if isinstance(entry, Feedback)}
            position = page[-1].position
