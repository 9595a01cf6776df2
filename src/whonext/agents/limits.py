"""When an agent may be called: its rate and concurrency limits, and its circuit breaker."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future

from whonext.core.errors import CallFailed
from whonext.core.records import Failure
from whonext.runtime.waiting import ExecutionMode

DEFAULT_COOLDOWN = 1.0  # seconds, for a rate limit that names no time
FAILURES_TO_TRIP = 3
PASSING_FAILURES = 64  # in a row; fewer rate limits or long prompts are the traffic's doing
MAX_TASKS_SKIPPED = 32
LONGEST_SKIP = 60.0  # seconds

_SIGNS_OF_OUTAGE = ("outage", "timeout", "denied", "error")
_NO_FAULT = ("budget", "cancelled")


class SteadyClock:
    """It never runs backwards, or a clock that was set back would stretch every wait."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock, self._read_at, self._set_back = clock, 0.0, 0.0

    def __call__(self) -> float:
        last, now = self._read_at, self._clock()
        self._read_at = now
        if now < last - 1:  # less may be another thread's reading
            self._set_back += last - now
        return now + self._set_back


class RateLimiter:
    def __init__(self, concurrency: int | None, per_minute: float | None, clock: Callable[[], float]) -> None:
        self.running = 0
        self._concurrency, self._clock = concurrency, clock
        self._interval = 60 / per_minute if per_minute else 0.0
        self._lock = threading.Lock()
        self._queue: deque[Future[None]] = deque()
        self._next_start = self._cool_at = 0.0

    @property
    def cooldown(self) -> float:
        """Seconds left of the time that the provider asked for."""
        return max(0.0, self._cool_at - self._clock()) if self._cool_at else 0.0

    @property
    def has_room_to_spare(self) -> bool:
        """Whether a call that can do without would keep none waiting that can't."""
        crowded = self._concurrency is not None and self.running >= max(1, self._concurrency - 1)
        return not (crowded or self.cooldown or (self._interval and self._clock() < self._next_start))

    def admits(self, patience: float | None) -> bool:
        if self._cool_at and self.cooldown:
            return False
        return not (self._interval and patience and self._next_start - self._clock() > patience)

    async def enter(self, mode: ExecutionMode, timeout: float | None) -> None:
        """Wait for a turn. Unless this raises, `leave` must follow."""
        with self._lock:
            turn: Future[None] | None = None
            if self._concurrency is None or self.running < self._concurrency:
                self.running += 1
            else:
                self._queue.append(turn := Future())
                # Every call ahead ends within the time limit, unless it is a function that hangs.
                timeout = timeout and timeout * (len(self._queue) // self._concurrency + 2)
        try:
            if turn is not None:
                await mode.future(turn, timeout)
            if self._interval:
                await mode.sleep(self._book_start())
            while 0 < (rest := self.cooldown) <= (timeout or LONGEST_SKIP):  # a limit was hit while this call queued
                await mode.sleep(rest)
            if rest:
                raise CallFailed("rate_limit", f"it asked to rest for {rest:.0f} s more", retry_after=rest)
        except BaseException as error:
            if turn is None or not turn.cancel():
                self.leave()
            if isinstance(error, TimeoutError):
                raise CallFailed("rate_limit", "its max_concurrency is taken up by calls that don't end") from None
            raise

    def leave(self) -> None:
        with self._lock:
            while self._queue:
                turn = self._queue.popleft()
                if turn.set_running_or_notify_cancel():
                    break
            else:
                self.running -= 1
                return
        turn.set_result(None)

    def record(self, failed: CallFailed | None) -> None:
        if failed is None or failed.failure == "unfit":  # a wait that is asked of one request is not asked of others
            return
        if failed.retry_after is not None or failed.failure == "rate_limit":
            rest = DEFAULT_COOLDOWN if failed.retry_after is None else failed.retry_after
            with self._lock:
                self._cool_at = max(self._cool_at, self._clock() + rest)

    def _book_start(self) -> float:
        with self._lock:
            now = self._clock()
            start = max(now, self._next_start)
            self._next_start = start + self._interval
            return start - now


class CircuitBreaker:
    """While it is open, the agent sits out a growing number of tasks, and then gets one as a probe."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.is_open = False
        self.failing = 0  # its latest calls that failed in any way, with no reply between
        self._faults = self._skips = 0  # those of them that were its own fault; tasks left to sit out
        self._clock, self._skip_until, self._lock = clock, 0.0, threading.Lock()

    def probe_is_due(self) -> bool:
        """Ask once for each task."""
        with self._lock:
            self._skips -= 1
            return self._skips < 0 or self._clock() > self._skip_until

    def record(self, failed: CallFailed | None) -> None:
        with self._lock:
            if failed is None or failed.failure == "refusal":
                self._faults, self.failing, self.is_open = 0, 0, False
            elif failed.failure not in _NO_FAULT:
                self.failing += 1
                if failed.failure in _SIGNS_OF_OUTAGE:
                    self._count_fault()

    def blame(self, failure: Failure) -> None:
        """Another agent could do the task, so a failure that might have been the request's fault was this agent's."""
        passing = failure in ("rate_limit", "unfit") and self.failing < PASSING_FAILURES
        if failure not in (*_SIGNS_OF_OUTAGE, *_NO_FAULT, "refusal") and not passing:
            with self._lock:
                self._count_fault()

    def _count_fault(self) -> None:
        self._faults += 1
        self.is_open = self._faults >= FAILURES_TO_TRIP
        self._skips = min(MAX_TASKS_SKIPPED, 2 ** max(0, min(self._faults - FAILURES_TO_TRIP, 30)))
        self._skip_until = self._clock() + LONGEST_SKIP
