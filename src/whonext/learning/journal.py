"""Ordered appends to one scope of the log. What a failing store can't take waits in memory, and is tried again."""

from __future__ import annotations

import math
import os
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from time import monotonic, sleep
from typing import TypeVar

from msgspec.structs import replace

from whonext.core.errors import ConfigError, InputError, StoreError
from whonext.core.records import (
    Benchmarked,
    Configuration,
    Drawn,
    Dropped,
    Episode,
    JudgeCall,
    Pause,
    Relayed,
    Shadow,
    Started,
)
from whonext.core.store import LogRecord, Store
from whonext.learning.erasing import append_shadow
from whonext.learning.feedback import (
    EpisodeWithFeedback,
    FeedbackInput,
    add_feedback,
    add_first_feedback,
    load_episode,
    load_unrated,
)
from whonext.learning.learned import LearnedState
from whonext.learning.replica import Replica, note_write
from whonext.policies.base import BasePolicy
from whonext.runtime import forking
from whonext.runtime.problems import Problems
from whonext.runtime.waiting import BLOCKING, ExecutionMode

T = TypeVar("T")
Costing = Episode | Shadow | JudgeCall | Relayed
Paid = Costing | FeedbackInput  # work that is kept through an outage

MAX_UNSAVED = 30_000  # room for 10,000 tasks, each with a verdict and its score
MAX_UNRATED = 64
RETRY_SECONDS = 0.25  # between tries at a failing store, while anything waits for it


def declare(store: Store, config: Configuration, *, opening: bool = False) -> None:
    """Log the configuration, unless the member's last one is the same.

    A process that is only `opening` a member with a rollout may be a notebook, so it changes nothing yet.
    """
    with store.transaction():
        last = store.latest(config.scope, "lineup", 1, config.member)
        for _, entry in last:
            if isinstance(entry, Configuration) and entry.kind != config.kind:
                raise ConfigError(
                    f"{config.member!r} is a {entry.kind} in this store; give this {config.kind} a new name"
                )
        if any(replace(entry, time=config.time) == config for _, entry in last):
            return
        if opening and any(isinstance(entry, Configuration) and entry.baseline for _, entry in last):
            return
        store.append(config)


class Journal:
    def __init__(
        self, store: Store, scope: str, blank: BasePolicy, clock: Callable[[], float], *, saves: bool = True
    ) -> None:
        self.store, self.scope, self.blank, self.clock = store, scope, blank, clock
        self.problems = Problems()
        self._users = 1
        self._write_lock = (
            threading.RLock()
        )  # taken before the replica's locks, so that decisions go on while a write waits
        self._unsaved: deque[Paid] = deque()
        self._sending: dict[tuple[int, int], Paid] = {}  # by process and thread
        self._dropped: dict[str, Dropped] = {}  # by member, until the store takes the count
        self._afterwards: deque[Callable[[], None]] = deque()
        self._retry: threading.Thread | None = None
        self._unrated: OrderedDict[str, EpisodeWithFeedback] = OrderedDict()  # the latest, since most scores come soon
        self._changing = False
        self._in_doubt: set[int] = set()  # by `id()`: unsaved entries whose write was cut short, and may be stored
        self.replica = Replica(store, scope, blank, self.problems, saves=saves)
        forking.journals.add(self)

    def write(self, entry: Paid) -> None:
        """Log what has been paid for. If the store is failing, it waits in memory, and the caller still has a reply."""
        with self._write_lock:
            if len(self._unsaved) >= MAX_UNSAVED:
                self._flush_or_retry()
            if len(self._unsaved) >= MAX_UNSAVED:
                self._drop(None if isinstance(entry, FeedbackInput) else entry)
                return
            if self._unsaved or not self.store.remote:
                self._unsaved.append(entry)
                self._flush_or_retry()
                return
            sender = os.getpid(), threading.get_ident()
            self._sending[sender] = entry
        try:
            self._send(entry)  # without the lock, so that the store can commit many threads' entries together
        except BaseException as error:
            with self._write_lock:
                self._in_doubt.add(id(entry))
                self._unsaved.append(entry)
                self._retry_after(error)
            if not isinstance(error, StoreError):
                raise
        else:
            if self._dropped:
                with self._write_lock:
                    self._flush_or_retry()
        finally:
            del self._sending[sender]

    def write_now(self, entry: Started | Pause | Drawn | Benchmarked) -> None:
        """Raises unless it is stored."""
        with self._write_lock:
            self._flush()
            self.replica.take([(LogRecord(self.store.append(entry), entry), None)])

    def drop(self) -> None:
        """Count a piece of work that was given up on."""
        with self._write_lock:
            self._drop()
            self._flush_or_retry()

    def drain(self, timeout: float | None) -> bool:
        """Wait until nothing waits for the store. False if the time ran out."""
        deadline = monotonic() + (math.inf if timeout is None else timeout)
        while self._waiting() and (left := deadline - monotonic()) > 0:
            sleep(min(left, RETRY_SECONDS / 5))
        return not self._waiting()

    def after_writes(self, work: Callable[[], None]) -> None:
        """Change the store once it has every entry written so far. The work must be safe to do twice."""
        with self._write_lock:
            if len(self._unsaved) < MAX_UNSAVED:  # or the entry that it follows may have been dropped
                self._afterwards.append(work)
            if not self._unsaved:
                self._flush_or_retry()

    async def run_write(self, mode: ExecutionMode, work: Callable[[], T]) -> T:
        """Do brief work on the store without stalling an event loop. A thread costs more than a quick write."""
        if mode is not BLOCKING and self._write_lock.acquire(blocking=False):
            try:
                if self.store.is_free():
                    return work()
            finally:
                self._write_lock.release()
        return await mode.stored(work)

    @property
    def unsaved(self) -> int:
        """How many entries wait for a failing store."""
        return len(self._unsaved) if self._retry is not None else 0

    def knows(self, *ids: str) -> bool:
        """Whether a task was logged, or at least started, under one of these ids."""
        return not {entry.id for entry in self._waiting()}.isdisjoint(ids) or bool(self.store.about(*ids))

    def has(self, id: str) -> bool:
        """Whether the task was logged."""
        waiting = any(entry.id == id for entry in self._waiting())
        return waiting or any(not isinstance(entry, Started) for _, entry in self.store.about(id))

    def interrupted(self, id: str) -> str | None:
        """The agent with side effects that started on a task which was never logged."""
        started = [entry.agent for _, entry in self.store.about(id) if isinstance(entry, Started)]
        return started[-1] if started and not self.has(id) else None

    def load(self, id: str) -> EpisodeWithFeedback:
        with self._write_lock:
            self._flush()
        return load_episode(self.store, id)

    def join(self, config: Configuration) -> bool:
        """Take on another member of the scope, unless the last has closed."""
        with self.paused():
            if self._users:
                declare(self.store, config, opening=True)
                self.replica.catch_up()
                self._users += 1
            return bool(self._users)

    def find(self, handle: str, *, prefix: bool = False) -> Episode | None:
        """As the store's. A failing store has none."""
        waiting = (entry for entry in reversed(self._waiting()) if isinstance(entry, Episode))
        found = (
            each for each in waiting if each.handle == handle or (prefix and (each.handle or "").startswith(handle))
        )
        try:
            return next(found, None) or self.store.find(self.scope, handle, prefix=prefix)
        except StoreError:
            return None

    def add_feedback(self, ratings: Sequence[FeedbackInput]) -> int:
        """Log the scores, all or none, and return how many were new. Raises unless they are stored."""
        with self._write_lock:
            self._flush()
            if not self.store.remote:
                return self._rate(ratings)
        return self._rate(ratings)  # without the lock, as in `write`

    @contextmanager
    def writing(self) -> Iterator[Store]:
        """A transaction on a store that has all of this journal's entries."""
        with self._write_lock:
            self._flush()
            with self.store.transaction():
                yield self.store

    @contextmanager
    def transaction(self, then: Callable[[], None] | None = None) -> Iterator[LearnedState]:
        """Gives what was learned from the whole log before it. `then` runs after the commit, ahead of the next one."""
        with self.paused():
            if self._changing:
                yield self.replica.peek()
                return
            self._flush()
            self.replica.catch_up(whole=True)  # the bulk of it, before other processes have to wait
            try:
                self._changing = True
                with self.store.transaction():
                    yield self.replica.catch_up()
            finally:
                self._changing = False
                note_write()
            if then is not None:
                then()

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._write_lock, self.replica.paused():
            yield

    def close(self) -> None:
        """Raises, and stays open, if entries still wait for a failing store."""
        while self._on_their_way():  # not under the lock, which a write that fails needs
            sleep(RETRY_SECONDS / 50)
        with self.paused():
            self._flush()
            self.replica.drain()
            self._users -= 1
            if not self._users:
                self.store.close()

    def _on_their_way(self) -> list[Paid]:
        """To a remote store. A fork also has its parent's, which it leaves out."""
        return [entry for (process, _), entry in self._sending.copy().items() if process == os.getpid()]

    def _waiting(self) -> list[Paid]:
        sending = self._on_their_way()  # read first, since one that fails moves to the unsaved
        return [*self._unsaved.copy(), *sending]

    def _rate(self, ratings: Sequence[FeedbackInput]) -> int:
        record = self._unrated.pop(str(ratings[0].id), None) if len(ratings) == 1 else None
        if record is None and len(ratings) == 1 and self.store.remote:  # read before other workers have to wait
            record = load_unrated(self.store, ratings[0])
        if record is None or not (added := add_first_feedback(self.store, record, ratings[0], self.clock())):
            with self._write_lock, self.store.transaction():
                added = add_feedback(self.store, ratings, self.clock())
        if len(added) < len(ratings):
            note_write()  # a repeat is acknowledged too, and its first sending may not have been read yet
        self.replica.take(added)
        return len(added)

    def _drop(self, entry: Costing | None = None) -> None:
        """Only a team scores by itself, and a team's scope is its name."""
        member, fleet, cost = (entry.member, entry.fleet, entry.cost) if entry else (self.scope, None, 0.0)
        with self._write_lock:
            so_far = self._dropped.get(member) or Dropped(member=member, fleet=fleet, time=0.0, count=0)
            self._dropped[member] = replace(so_far, time=self.clock(), count=so_far.count + 1, cost=so_far.cost + cost)

    def _flush_or_retry(self) -> None:
        try:
            self._flush()
        except StoreError as error:
            self._retry_after(error)

    def _retry_after(self, error: BaseException) -> None:
        waiting = f"{len(self._unsaved):,} entries wait in memory, where at most {MAX_UNSAVED:,} are kept"
        self.problems.report("writing", f"{str(error) or 'a write was interrupted'}; {waiting}")
        # A worker may get no further request, while the others are sent scores for what it alone holds.
        if self._retry is None or not self._retry.is_alive():  # no thread survives a fork
            self._retry = threading.Thread(target=self._keep_trying, name="whonext-retry", daemon=True)
            self._retry.start()

    def _keep_trying(self) -> None:
        while self._users:
            sleep(RETRY_SECONDS)
            with self._write_lock, suppress(StoreError):
                self._flush()
                self._retry = None
                return

    def _flush(self) -> None:
        while self._unsaved:
            entry = self._unsaved[0]
            # A score that is sent twice counts once.
            if id(entry) in self._in_doubt and not isinstance(entry, FeedbackInput) and self._went_through(entry):
                note_write()
            else:
                self._in_doubt.add(id(entry))
                self._send(entry)
            self._unsaved.popleft()
            self._in_doubt.discard(id(entry))
        for member, dropped in [*self._dropped.items()] if self._dropped else ():
            position = self.store.append(dropped)
            del self._dropped[member]
            self.replica.take([(LogRecord(position, dropped), None)])
        while self._afterwards:
            self._afterwards[0]()
            self._afterwards.popleft()
        self.problems.clear("writing")

    def _send(self, entry: Paid) -> None:
        if isinstance(entry, FeedbackInput):
            try:
                self._rate([entry])
            except InputError:  # its episode was dropped
                self._drop()
            return
        try:
            position = append_shadow(self.store, entry) if isinstance(entry, Shadow) else self.store.append(entry)
        except (TypeError, ValueError, OverflowError) as error:  # it can't be encoded, and would block the rest
            self.problems.report("encoding", f"{entry.id} could not be logged: {error}")
            self._drop(replace(entry, steps=(), overhead=0.0) if isinstance(entry, Episode) else None)
            return
        if isinstance(entry, Episode):
            self._unrated[entry.id] = EpisodeWithFeedback(entry, {}, position, None)
            if len(self._unrated) > MAX_UNRATED:
                self._unrated.popitem(last=False)
        is_paid_verdict = isinstance(entry, JudgeCall) and bool(entry.cost)
        record = self._unrated.get(entry.id) if is_paid_verdict else None
        if isinstance(entry, Shadow) or (is_paid_verdict and record is None):
            note_write()  # it is read back, with its episode
        else:
            self.replica.take([(LogRecord(position, entry), record)])

    def _went_through(self, entry: Costing) -> bool:
        with self.store.transaction():  # which waits for a commit that is still on its way
            # An entry need not come back equal: a NaN doesn't.
            mark = type(entry), entry.id, entry.time, entry.cost
            found = (each for _, each in self.store.about(entry.id) if isinstance(each, Costing))
            return any((type(each), each.id, each.time, each.cost) == mark for each in found)


def add_feedback_to(store: Store, ratings: Sequence[FeedbackInput]) -> int:
    """All or none. Returns how many were new."""
    with store.transaction():
        new = len(add_feedback(store, ratings, time.time()))
    note_write()
    return new
