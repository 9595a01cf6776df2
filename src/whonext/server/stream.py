"""Responses that are sent bit by bit, and are never silent for long."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Mapping
from time import monotonic
from typing import TypeVar

from starlette.types import Send

from whonext.core.task import Result
from whonext.server.http import ApiError, header_lines
from whonext.server.protocols.base import StreamEncoder
from whonext.wire import sse
from whonext.wire.chat import Json
from whonext.wire.chat_stream import PULSE

T = TypeVar("T")

_HEADERS = {"content-type": "text/event-stream; charset=utf-8", "cache-control": "no-cache"}


class LiveResponse(ABC):
    def __init__(self, send: Send) -> None:
        self.started = self._ended = False
        self._send, self._sent_at = send, monotonic()
        self._turn = asyncio.Lock()  # a send waits for a slow client, and a keep-alive must not overtake it

    async def start(self, status: int, headers: Mapping[str, str]) -> None:
        self.started = True
        lines = header_lines({**headers, "x-accel-buffering": "no"})
        async with self._turn:
            await self._send({"type": "http.response.start", "status": status, "headers": lines})

    async def write(self, data: bytes) -> None:
        if data:
            self._sent_at = monotonic()
            async with self._turn:
                await self._send({"type": "http.response.body", "body": data, "more_body": True})

    async def end(self, data: bytes = b"") -> None:
        self._ended = True
        async with self._turn:
            await self._send({"type": "http.response.body", "body": data})

    async def alive_during(self, work: Awaitable[T]) -> T:
        watcher = asyncio.create_task(self._watch())
        try:
            return await work
        finally:
            watcher.cancel()

    @abstractmethod
    async def _keep_alive(self) -> None: ...

    async def _watch(self) -> None:
        while not self._ended:
            if (wait := self._sent_at + sse.LONGEST_SILENCE - monotonic()) > 0:
                await asyncio.sleep(wait)
            else:
                self._sent_at = monotonic()
                await self._keep_alive()


class EventStream(LiveResponse):
    """One reply. Nothing is sent before its first chunk or keep-alive, so a quick failure still gets its own status."""

    def __init__(self, send: Send, encoder: StreamEncoder) -> None:
        super().__init__(send)
        self._encoder = encoder
        self._names: dict[str, str] = {}  # headers, as far as they are known
        self._latest: Json = {}  # chunk

    def begin(self, id: str, site: str) -> None:
        self._names = {"x-whonext-episode": id, "x-whonext-site": site}

    async def take(self, agent: str, chunk: Json) -> None:
        if not self.started:
            await self._start(agent)
        self._latest = chunk
        await self.write(self._encoder.events(chunk))

    async def finish(self, result: Result, chunks: list[Json]) -> None:
        if not self.started:
            await self._start(result.agent)
        await self.end(self._encoder.ending(result, chunks))

    async def fail(self, refusal: ApiError) -> None:
        """A stream that has had only comments is opened first, under the id of the episode that failed."""
        opening = b"" if self._latest else self._pulse({"id": self._names.get("x-whonext-episode", "")})
        await self.end(opening + self._encoder.failure(refusal))

    async def _start(self, agent: str) -> None:
        await self.start(200, _HEADERS | self._names | {"x-whonext-agent": agent})

    async def _keep_alive(self) -> None:
        """An event where there can be one, since some clients time the gaps between events and not between bytes."""
        if not self.started:
            await self.start(200, _HEADERS | self._names)
        if not self._ended:
            await self.write(self._pulse(self._latest) if self._latest else sse.KEEP_ALIVE)

    def _pulse(self, like: Json) -> bytes:
        head = {"id": like["id"], "created": like.get("created") or 0, "model": like.get("model") or ""}
        return self._encoder.events(head | {"object": "chat.completion.chunk", "choices": PULSE})
