"""Working through jobs concurrently. One Ctrl-C lets the calls in flight finish, and a second cancels them."""

from __future__ import annotations

import asyncio
import signal
from collections.abc import Awaitable, Callable, Iterable
from typing import Generic, TypeVar

from whonext.agents.providers import close_connections
from whonext.cli.terminal import note

T = TypeVar("T")


class Workers(Generic[T]):
    def __init__(self, jobs: Iterable[T], work: Callable[[T], Awaitable[None]]) -> None:
        self.interrupts = 0
        self._stopped = False
        self._jobs, self._work = iter(jobs), work
        self._error: Exception | None = None
        self._running: list[asyncio.Task[None]] = []

    def run(self, concurrency: int) -> None:
        """An error in one job is raised once the others in flight, which are being paid for, have ended."""
        asyncio.run(self._run(concurrency))
        if self._error is not None:
            raise self._error

    def stop(self) -> None:
        """Start no more jobs."""
        self._stopped = True

    async def _run(self, concurrency: int) -> None:
        loop = asyncio.get_running_loop()
        self._running = [asyncio.create_task(self._worker()) for _ in range(concurrency)]
        handlers = {
            number: signal.signal(number, lambda *_: loop.call_soon_threadsafe(self._interrupt))
            for number in (signal.SIGINT, signal.SIGTERM)
        }
        try:
            await asyncio.gather(*self._running, return_exceptions=True)
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
            await close_connections()

    async def _worker(self) -> None:
        for job in self._jobs:
            if self.interrupts or self._error or self._stopped:
                return
            try:
                await self._work(job)
            except Exception as error:
                self._error = self._error or error
            await asyncio.sleep(0)  # an agent that never waits would otherwise keep Ctrl-C from being seen

    def _interrupt(self) -> None:
        self.interrupts += 1
        if self.interrupts == 1:
            note("Stopping once the calls in flight have ended. Press Ctrl-C again to cancel them.")
        elif self.interrupts == 2:
            for task in self._running:
                task.cancel()
