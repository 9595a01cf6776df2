"""Keeps a policy's slow work off the request path, without changing the order in which anything is done.

Slow work runs on a thread, with no lock, while decisions go on from the last fit. Whatever the policy is taught
meanwhile waits in line behind it. So the policy passes through the same states as if nothing had been put off.
"""

from __future__ import annotations

import operator
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import Context
from functools import partial

from whonext.runtime import forking
from whonext.runtime.problems import Problems
from whonext.runtime.threads import threads

MAX_WAITING = 20_000  # past this the thread is not keeping up, and the next caller must wait for it

Work = Callable[[], object]


class UpdateQueue:
    """Until `start_background`, all work is done at once. After it, every method needs that lock."""

    def __init__(self, problems: Problems) -> None:
        self.busy = False  # some work is waiting or running
        self.lock: threading.RLock | None = None
        self._problems = problems
        self._waiting: deque[tuple[Work, bool]] = deque()  # and whether it is slow
        self._running = threading.Lock()  # held through slow work on the thread, and taken after `lock`
        self._worker: Future[None] | None = None
        self._process = 0  # the worker's, since no thread survives a fork

    def start_background(self, lock: threading.RLock) -> None:
        """`lock` is the one that decisions are made under."""
        self.lock = lock
        forking.updates.add(self)

    def submit(self, work: Callable[..., object], *arguments: object) -> None:
        if self.busy:
            self._add(self._waiting.append, partial(work, *arguments), slow=False)
        else:
            work(*arguments)

    def submit_slow(self, work: Work) -> None:
        self._add(self._waiting.append, work, slow=True)

    def __call__(self, refit: Work) -> None:
        """For the policy: the slow end of the call that it is in, which comes before all that waits."""
        self._add(self._waiting.appendleft, refit, slow=True)

    def settle(self) -> None:
        """Finish all of it now. The thread can't, since the caller holds the lock."""
        if self.busy:
            with self._running:
                while self._waiting:
                    self._do(self._waiting.popleft()[0])
            self.busy = False

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._running:
            yield

    def __deepcopy__(self, _: object) -> Callable[[Work], object]:
        """A copy of a policy refits at once."""
        return operator.call

    def _add(self, place: Callable[[tuple[Work, bool]], None], work: Work, *, slow: bool) -> None:
        if self.lock is None:
            work()
            return
        place((work, slow))
        self.busy = True
        if self._worker is None or self._process != os.getpid() or self._worker.done():
            # In a context of its own, since the work is no part of the caller's task.
            self._worker, self._process = threads.submit(Context().run, self._work, self.lock), os.getpid()
        if not slow and len(self._waiting) > MAX_WAITING:
            self.settle()

    def _work(self, lock: threading.RLock) -> None:
        while True:
            with lock:
                if not self._waiting:
                    self.busy, self._worker = False, None
                    return
                work, slow = self._waiting.popleft()
                if not slow:
                    self._do(work)
                    continue
                self._running.acquire()
            try:
                self._do(work)
            finally:
                self._running.release()

    def _do(self, work: Work) -> None:
        try:
            work()
        except Exception as error:
            self._problems.report("learning", f"nothing was learned from an entry of the log: {error!r}")
