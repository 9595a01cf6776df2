"""Working through jobs, a few at once, so that whatever was paid for is kept however the batch ends.

After an error or a signal no job starts, and those in flight run to their end. A second Ctrl-C cancels them.
"""

from __future__ import annotations

import asyncio
import os
import signal
import tempfile
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Generic, TypeVar

from filelock import FileLock, Timeout

from whonext.core.episode import content_key
from whonext.core.errors import InputError
from whonext.providers.connections import close_connections
from whonext.runtime.threads import threads

T = TypeVar("T")
Progress = Callable[[str, int], AbstractContextManager[Callable[[], None]]]
"""Given a title and the number of jobs, it yields what to call after each."""

STORE_PATIENCE = 20.0  # seconds that a batch pauses for a failing store, before it stops

_HANGUP = getattr(signal, "SIGHUP", None)  # Windows has none
_STOPPING = "Stopping once the calls in flight have ended. Press Ctrl-C again to cancel them."


def no_progress(title: str, total: int) -> AbstractContextManager[Callable[[], None]]:
    return nullcontext(lambda: None)


class Batch(Generic[T]):
    def __init__(self, jobs: Iterable[T], concurrency: int, on_note: Callable[[str], object]) -> None:
        self.interrupts, self.stopped = 0, False
        self._jobs, self._on_note = deque(jobs), on_note
        self._workers = range(min(concurrency, len(self._jobs)))
        self._errors: list[BaseException] = []

    def stop(self) -> None:
        """Start no more jobs."""
        self.stopped = True

    def run(self, work: Callable[[T], object]) -> None:
        """On threads, or for one job at a time on this one. Raises KeyboardInterrupt if a signal stopped it."""

        def worker() -> None:
            with self._keeping_errors():
                for job in self._remaining():
                    work(job)

        def interrupted() -> None:
            if self.interrupts > 1:
                raise KeyboardInterrupt
            self._announce()

        with self._handling_signals(interrupted):
            if len(self._workers) > 1:
                wait([threads.submit(worker) for _ in self._workers])
            else:
                worker()
        if self.interrupts:
            raise KeyboardInterrupt

    def run_async(self, work: Callable[[T], Awaitable[object]]) -> None:
        """On an event loop of its own. `interrupts` says whether a signal stopped it."""
        running: list[asyncio.Task[None]] = []

        async def worker() -> None:
            with self._keeping_errors():
                for job in self._remaining():
                    await work(job)
                    await asyncio.sleep(0)  # an agent that never waits would otherwise starve the other workers

        async def work_all() -> None:
            running.extend(asyncio.create_task(worker()) for _ in self._workers)
            await asyncio.gather(*running, return_exceptions=True)
            await close_connections()

        def interrupted() -> None:
            loop = runner.get_loop()
            if self.interrupts == 1:
                loop.call_soon_threadsafe(self._announce)
            elif self.interrupts == 2:
                for task in running:
                    loop.call_soon_threadsafe(task.cancel)

        with asyncio.Runner() as runner, self._handling_signals(interrupted):
            runner.run(work_all())

    def _remaining(self) -> Iterator[T]:
        with suppress(IndexError):
            while not self.stopped:
                yield self._jobs.popleft()

    def _announce(self) -> None:
        with suppress(OSError, RuntimeError):  # nobody may be reading, or the signal came in the middle of a write
            self._on_note(_STOPPING)

    @contextmanager
    def _keeping_errors(self) -> Iterator[None]:
        try:
            yield
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            self._errors.append(error)
            self.stop()

    @contextmanager
    def _handling_signals(self, interrupted: Callable[[], None]) -> Iterator[None]:
        """Raises the first job's error on leaving. A program's own handlers stay, and so does nohup."""
        terminals = [descriptor for descriptor in (1, 2) if os.isatty(descriptor)]

        def handle(number: int, _frame: object) -> None:
            if number == _HANGUP:
                with Path(os.devnull).open("wb") as nowhere:
                    for descriptor in terminals:  # printing to a closed terminal would fail the calls in flight
                        os.dup2(nowhere.fileno(), descriptor)
                if self.interrupts:  # the shell and the kernel each send one
                    return
            self.interrupts += 1
            self.stop()
            interrupted()

        with ExitStack() as restoring:
            restoring.callback(self.stop)
            if threading.current_thread() is threading.main_thread():
                for number in filter(None, (signal.SIGINT, signal.SIGTERM, _HANGUP)):
                    before = signal.getsignal(number)
                    ignored = before == signal.SIG_IGN and number != _HANGUP
                    if ignored or before in (signal.SIG_DFL, signal.default_int_handler):
                        restoring.callback(signal.signal, number, signal.signal(number, handle))
            yield
        if self._errors:
            raise self._errors[0]


@contextmanager
def exclusively(lock: FileLock, what: str | Path) -> Iterator[None]:
    """Two runs of one batch at the same time would both pay for each job."""
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"{what} is in use by another run; wait for that one to end") from None
    with held:
        yield


def alone(store: str, team: str, file_name: str) -> AbstractContextManager[None]:
    key = content_key([store if "://" in store else os.path.realpath(store), team, file_name])
    return exclusively(FileLock(Path(tempfile.gettempdir(), f"whonext-{key}.lock")), file_name)
