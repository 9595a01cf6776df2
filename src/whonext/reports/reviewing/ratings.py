"""Saving a person's rating, unless it would replace one that they have not seen."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple

from whonext.core.errors import InputError
from whonext.core.records import Feedback
from whonext.core.scores import PERSON
from whonext.core.store import Store
from whonext.learning.feedback import FeedbackInput, add_feedback
from whonext.learning.replica import note_write


class Overtaken(InputError):
    """Someone else has acted since the screen was drawn."""


class Saved(NamedTuple):
    new: bool
    head: int


def save(store: Store, ratings: Sequence[FeedbackInput], seen: int | None) -> Saved:
    """All or none. `seen` is the head of the log when the item was read; with None, any rating is replaced."""
    with store.transaction():
        added = add_feedback(store, ratings, time.time())
        for (position, new), record in added:
            assert isinstance(new, Feedback)
            unseen = (each for at, each in record.feedback.items() if seen is not None and seen < at < position)
            if any((each.source, each.step) == (PERSON, new.step) for each in unseen):
                raise Overtaken("someone else has just rated this differently, so your rating was not saved")
        head = store.head()
    note_write()
    return Saved(bool(added), head)
