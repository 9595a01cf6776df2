"""Work done off the caller's path."""

from __future__ import annotations

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextvars import copy_context
from functools import partial

from whonext.runtime.caller_loop import blocking_this_loop
from whonext.runtime.threads import threads

WORKERS = 8
MAX_WAITING = 10_000

Job = Callable[[], object]


class BackgroundQueue:
    """A program that ends waits for it, so a short script ends with its work done."""

    def __init__(
        self, on_error: Callable[[BaseException], None], workers: int = WORKERS, room: int = MAX_WAITING
    ) -> None:
        self._on_error, self._most_workers, self._room = on_error, workers, room
        self._reset()
        _queues.add(self)

    def add(self, job: Job) -> bool:
        """False if too much is waiting already."""
        job = partial(copy_context().run, job)  # a worker takes many callers' jobs, and each is in its own trace
        if self._process != os.getpid():  # after a fork, the parent's work is the parent's
            self._reset()
        with self._changed:
            if len(self._waiting) >= self._room:
                return False
            if self._workers < self._most_workers:
                threads.submit(self._work, job)  # starting a thread would make the caller wait for it
                self._workers += 1
            else:
                self._waiting.append(job)
            return True

    def drain(self, timeout: float | None = None) -> bool:
        if self._process != os.getpid():
            return True
        with blocking_this_loop(), self._changed:
            return self._changed.wait_for(lambda: not self._workers, timeout)

    def _reset(self) -> None:
        self._process = os.getpid()
        self._changed = threading.Condition()
        self._waiting: deque[Job] = deque()
        self._workers = 0

    def _work(self, job: Job) -> None:
        while True:
            try:
                job()
            except BaseException as error:  # a judge that calls sys.exit must not strand the rest
                self._on_error(error)
            with self._changed:
                if not self._waiting:
                    self._workers -= 1
                    self._changed.notify_all()
                    return
                job = self._waiting.popleft()


_queues: weakref.WeakSet[BackgroundQueue] = weakref.WeakSet()


def _drain_all() -> None:
    while busy := [queue for queue in _queues if not queue.drain(0)]:  # one's job may give another work
        busy[0].drain()


# As concurrent.futures does. Unlike atexit, it runs while threads can still start, and in multiprocessing's children.
threading._register_atexit(_drain_all)  # type: ignore[attr-defined]
