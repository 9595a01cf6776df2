"""One member's pen on the log: it writes, and keeps knowledge in step with what anyone has written."""

from __future__ import annotations

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic

from whonext.core.errors import StoreError
from whonext.core.policy import Policy
from whonext.core.records import Entry
from whonext.core.store import Logged, Store
from whonext.learning.feedback import Story, add_feedback
from whonext.learning.follower import Follower
from whonext.learning.knowledge import Knowledge
from whonext.learning.problems import Problems

POLL_SECONDS = 0.25  # how stale other processes' entries may be
MAX_UNSAVED = 10_000


class _Writes:
    """Counts this process's writes to any store, so that its other journals know to look without asking the store."""

    counter = itertools.count(1)
    latest = 0


def note_write() -> int:
    write = _Writes.latest = next(_Writes.counter)
    return write


class Journal:
    def __init__(
        self, store: Store, member: str, blank: Policy, clock: Callable[[], float], *, saves: bool = True
    ) -> None:
        self.store, self.member, self.clock = store, member, clock
        self.lock = threading.RLock()  # hold it while using the knowledge
        self.problems = Problems()
        self._unsaved: deque[Entry] = deque(maxlen=MAX_UNSAVED)
        self._seen_write, self._looked = _Writes.latest, monotonic()
        self.follower = Follower(store, member, blank, self.problems, saves=saves)

    def knowledge(self, *, fresh: bool = False) -> Knowledge:
        """Up to date with this process's writes, and with others' of a moment ago. Needs the lock."""
        if fresh or self._seen_write != _Writes.latest or monotonic() - self._looked > POLL_SECONDS:
            self._seen_write, self._looked = _Writes.latest, monotonic()
            try:
                self.follower.catch_up()
                self.problems.clear("reading")
            except StoreError as error:
                self.problems.report("reading", f"{error}; serving from what was learned so far")
        return self.follower.knowledge

    def write(self, entry: Entry) -> None:
        """Log what has been paid for. If the store is failing, it waits in memory, and the caller still has a reply."""
        with self.lock:
            self._unsaved.append(entry)
            try:
                self._flush()
            except StoreError as error:
                waiting = f"{len(self._unsaved):,} entries wait in memory, where the last {MAX_UNSAVED:,} are kept"
                self.problems.report("writing", f"{error}; {waiting}")

    def rate(self, ratings: Sequence[tuple[str, object, str]]) -> int:
        """Log (id, score, source) triples, all or none, and return how many were new. Raises unless they are stored."""
        with self.lock:
            with self.writing() as store:
                added = [add_feedback(store, id, score, source, self.clock()) for id, score, source in ratings]
            for logged, story in filter(None, added):
                self._wrote(logged, story)
            return len(added) - added.count(None)

    @contextmanager
    def writing(self) -> Iterator[Store]:
        """A transaction on a store that has all of this journal's entries."""
        with self.lock:
            self._flush()
            with self.store.transaction():
                yield self.store

    def close(self) -> None:
        """Raises, and stays open, if entries still wait for a failing store."""
        with self.lock:
            self._flush()
            self.store.close()

    def _flush(self) -> None:
        while self._unsaved:
            position = self.store.append(self._unsaved[0])
            self._wrote(Logged(position, self._unsaved.popleft()), None)
        self.problems.clear("writing")

    def _wrote(self, logged: Logged, story: Story | None) -> None:
        write = note_write()
        taken = logged.entry.member == self.member and self.follower.take(logged, story)
        if taken and self._seen_write == write - 1:
            self._seen_write = write
