"""Keeping learned state up to date with the log: start from a snapshot, read the tail, and rebuild to unlearn."""

from __future__ import annotations

import os
import threading
from collections import deque
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from functools import partial

from whonext.core.records import Entry, Episode, Feedback, JudgeCall, Shadow
from whonext.core.store import LogRecord, Store
from whonext.learning.feedback import PAGE, EpisodeWithFeedback, load_episodes
from whonext.learning.learned import LearnedState
from whonext.learning.snapshots import SnapshotCache
from whonext.learning.updates import UpdateQueue
from whonext.policies.base import BasePolicy
from whonext.runtime.problems import Problems

SNAPSHOT_EVERY = 2000  # entries
REREADS_PER_ENTRY = 4
MAX_CREDIT = 20_000
LONG_REBUILD = 20_000  # log positions; a longer one runs on a thread, while the old learned state goes on serving


def page_after(store: Store, scope: str, position: int) -> list[tuple[LogRecord, EpisodeWithFeedback | None]]:
    """The next entries, each with the record of the episode that it scores or continues."""
    page = store.read(scope, position, PAGE)
    wanted = [_refers_to(entry) for _, entry in page]
    records = load_episodes(store, list(filter(None, wanted)))
    return [(logged, records.get(id or "")) for logged, id in zip(page, wanted, strict=True)]


def _refers_to(entry: Entry) -> str | None:
    if isinstance(entry, Episode):
        return None if entry.before is None else entry.after
    if isinstance(entry, JudgeCall):
        return entry.id if entry.cost else None
    return entry.id if isinstance(entry, Feedback | Shadow) else None


class LogTailer:
    """It takes `lock` only to change the learned state. Unless its caller holds that, decisions go on meanwhile."""

    def __init__(self, store: Store, scope: str, blank: BasePolicy, problems: Problems, *, saves: bool = True) -> None:
        self.lock = threading.RLock()
        self._store, self._scope, self._problems = store, scope, problems
        self._snapshots = SnapshotCache(store, scope, blank, problems)
        self._saves = saves
        self._unsaved: deque[tuple[int, int, bytes]] = deque()  # snapshots
        self._rebuilding: Future[LearnedState] | None = None
        self._process = os.getpid()
        self._saved_up, self._saved_at = MAX_CREDIT, 0
        self.long_rebuild = LONG_REBUILD
        self.learned = self._built_on(self._snapshots.restore())
        self.updates = UpdateQueue(problems)
        self.learned.update_on(self.updates)

    @property
    def rebuilding(self) -> bool:
        return self._rebuilding is not None

    def settle(self) -> None:
        """Catch up, however long a rebuild takes."""
        self.catch_up(eager=True)
        while (rebuilding := self._rebuilding) is not None:
            rebuilding.exception()
            self.catch_up(eager=True)

    def catch_up(self, *, eager: bool) -> None:
        """`eager` unlearns replaced scores now, even if that has been taking more than its share of the time."""
        self._adopt()
        self._read_on(self.learned, serving=True)
        with self.lock:
            due = eager or self.learned.overruled or self._credit() > 0
            if not (self.learned.outdated and self._rebuilding is None and due):
                return
            self._rebuilding = Future()
        if self._rebuild(may_lag=not eager) and self._adopt():
            self._read_on(self.learned, serving=True)

    def take(self, logged: LogRecord, record: EpisodeWithFeedback | None = None) -> bool:
        """Apply what this process has just logged without reading it back, if nothing came in between.

        Needs the lock. Call `save` once that is let go.
        """
        if logged.position != self.learned.position + 1:
            return False
        self._apply(self.learned, logged, record)
        return not self.learned.outdated

    def save(self) -> None:
        """Store the snapshots that have come due."""
        while self._unsaved:
            with suppress(IndexError):  # another thread took it
                due = self._unsaved.popleft()
                try:
                    self._snapshots.save(*due)
                    self._problems.clear("saving")
                except Exception as error:
                    self._not_saved(error)

    def _credit(self) -> int:
        """How many entries rebuilds may read again. So a stream of replacements is unlearned in batches."""
        return min(MAX_CREDIT, self._saved_up + REREADS_PER_ENTRY * (self.learned.entries - self._saved_at))

    def _adopt(self) -> bool:
        with self.lock:
            if self._process != os.getpid():  # a fork has the future of a rebuild, but not its thread
                self._process, self._rebuilding = os.getpid(), None
            if self._rebuilding is None or not self._rebuilding.done():
                return False
            finished, self._rebuilding = self._rebuilding, None
            self.learned = finished.result()
            self.learned.update_on(self.updates)
            return True

    def _rebuild(self, *, may_lag: bool) -> bool:
        """Whether it is over already. It must not wait for the lock, whose holder may be waiting for it."""
        rebuilding, old = self._rebuilding, self.learned
        assert rebuilding is not None

        def restore() -> LearnedState:
            start = self._snapshots.restore()
            self._saved_up = max(0, self._credit()) - max(0, old.entries - start.entries)
            self._saved_at = old.entries
            return start

        def work(start: LearnedState | None) -> None:
            try:
                rebuilding.set_result(self._built_on(start or restore()))
            except BaseException as error:
                rebuilding.set_exception(error)

        # Even a short one refits, so it runs on a thread as refits are.
        lags = may_lag and self.updates.lock is not None and old.serving.large and not old.overruled
        try:
            start = None if lags else restore()
        except BaseException as error:
            rebuilding.set_exception(error)
            return True
        if start is not None and old.position - start.position <= self.long_rebuild:
            work(start)
            return True
        threading.Thread(target=work, args=(start,), name="whonext-rebuild", daemon=True).start()
        return False

    def _built_on(self, learned: LearnedState) -> LearnedState:
        while not self._read_on(learned, serving=False):
            learned = self._snapshots.restore()
        return learned

    def _read_on(self, learned: LearnedState, *, serving: bool) -> bool:
        """False if entries that it has yet to read were pruned, so that it must start again from their fold."""
        head = self._store.head()
        while (start := learned.position) < head:
            page = page_after(self._store, self._scope, start)
            # Read after the page, since the horizon moves before anything is removed.
            horizon = self._store.horizon(self._scope)
            with self.lock if serving else nullcontext():
                if horizon is not None and start < horizon.position:
                    learned.outdated = learned.overruled = True
                    return False
                for logged, record in page:
                    if logged.position > learned.position:  # or another thread has applied it meanwhile
                        self._apply(learned, logged, record)
                learned.note_horizon(horizon)
                if len(page) < PAGE:
                    learned.position = max(learned.position, head)  # other scopes' entries need no second look
            self.save()
        return True

    def _apply(self, learned: LearnedState, logged: LogRecord, record: EpisodeWithFeedback | None) -> None:
        try:
            learned.apply(logged, record)
        except Exception as error:
            self._problems.report("learning", f"nothing was learned from entry {logged.position} of the log: {error!r}")
        if learned.entries % SNAPSHOT_EVERY == 0 and self._saves and not learned.outdated:
            try:
                serial = learned.entries // SNAPSHOT_EVERY
                learned.save().add_done_callback(partial(self._keep, serial, learned.position))
            except Exception as error:
                self._not_saved(error)

    def _keep(self, serial: int, position: int, body: Future[bytes]) -> None:
        try:
            self._unsaved.append((serial, position, body.result()))
        except Exception as error:
            self._not_saved(error)

    def _not_saved(self, error: Exception) -> None:
        self._problems.report("saving", f"a snapshot could not be saved, so start-up will be slower: {error}")
