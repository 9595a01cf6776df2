"""A client's connection, on which all that a response has ready goes out in one write."""

from __future__ import annotations

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HELD = 16 << 10  # bytes. Only what has been written can show that a client is slow, and make its stream wait


class _BatchingTransport:
    """A write waits for others, but only for this turn of the event loop. Each costs a system call and a packet."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._loop = transport, asyncio.get_running_loop()
        self._held: list[bytes] = []
        self._size = 0
        self.is_closing = transport.is_closing  # which every request asks

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._held:
            self._loop.call_soon(self.flush)
        self._held.append(data)
        self._size += len(data)
        if self._size >= MAX_HELD:
            self.flush()

    def flush(self) -> None:
        held, self._held, self._size = self._held, [], 0
        if held and not self.is_closing():
            self._transport.write(b"".join(held))

    def close(self) -> None:
        self.flush()
        self._transport.close()


class Connection(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._batching = _BatchingTransport(transport)
        super().connection_made(cast("asyncio.Transport", self._batching))

    def on_response_complete(self) -> None:
        self._batching.flush()
        super().on_response_complete()
