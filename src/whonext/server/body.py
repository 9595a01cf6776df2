"""Reading a request's JSON. The content type is ignored, so that `curl -d` and urllib work as they are."""

from __future__ import annotations

import asyncio
import codecs
from collections.abc import Awaitable
from typing import Any, TypeVar

import msgspec
from starlette.types import Receive

from whonext.server.http import ApiError, invalid
from whonext.wire.nesting import MAX_DEPTH, deeper_than

T = TypeVar("T")

MAX_MARKS = 1_000_000  # commas and opening brackets: they bound the objects that decoding builds, before it starts
HUNG_UP = 499  # nginx's status for a client that left; it is counted and never seen


async def read_json(receive: Receive) -> Any:
    return decode_json(await read_body(receive))


async def read_body(receive: Receive) -> bytes:
    parts = []
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ApiError(HUNG_UP, "hung_up", "the client left")
        parts.append(message.get("body", b""))
        if not message.get("more_body"):
            return b"".join(parts)


async def unless_hung_up(work: Awaitable[T], receive: Receive) -> T:
    """The server doesn't cancel a handler whose client has gone, and the model would go on writing at our expense."""
    handler = asyncio.current_task()
    assert handler is not None

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        handler.cancel()

    watcher = asyncio.create_task(watch())
    try:
        return await work
    except asyncio.CancelledError:
        if watcher.done() and handler.uncancel() == 0:
            raise ApiError(HUNG_UP, "hung_up", "the client left") from None
        raise
    finally:
        watcher.cancel()


def decode_json(body: bytes) -> Any:
    body = body.removeprefix(codecs.BOM_UTF8)
    if len(body) > MAX_MARKS and sum(map(body.count, (b"[", b"{", b","))) > MAX_MARKS:
        raise ApiError(413, "request_too_large", f"the body has more than {MAX_MARKS:,} commas and brackets")
    try:
        content = msgspec.json.decode(body)
    except RecursionError:
        raise _too_deep() from None
    except (msgspec.DecodeError, ValueError) as error:
        raise ApiError(400, "invalid_json", f"the body must be JSON in UTF-8: {error}") from None
    if deeper_than(MAX_DEPTH, content):
        raise _too_deep()
    return content


def _too_deep() -> ApiError:
    return invalid(f"the body is nested more than {MAX_DEPTH} levels deep")
