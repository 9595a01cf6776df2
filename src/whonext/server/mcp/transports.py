"""The proxy on stdio or streamable HTTP, until it is told to stop."""

from __future__ import annotations

import asyncio
import signal
import socket
from collections.abc import Callable, Collection

from mcp.server.stdio import stdio_server
from mcp.server.transport_security import TransportSecuritySettings

from whonext.server.guard import BodyLimits, Guard
from whonext.server.mcp.proxy import Proxy
from whonext.server.worker import STOP_SIGNALS, server_for

PATH = "/mcp"
DRAIN_SECONDS = 5


async def over_stdio(proxy: Proxy) -> None:
    loop, server = asyncio.get_running_loop(), proxy.server
    stopped = asyncio.Event()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stopped.set))
    async with stdio_server() as (incoming, outgoing):
        async with proxy.running():
            serving = asyncio.create_task(server.run(incoming, outgoing, server.create_initialization_options()))
            serving.add_done_callback(lambda _: stopped.set())
            await stopped.wait()
        _stop_at_once()
        if not serving.done():  # the thread that reads stdin can't be cancelled, and would keep the process alive
            signal.raise_signal(signal.SIGTERM)
        await serving


async def over_http(proxy: Proxy, listener: socket.socket, keys: Collection[str], ready: Callable[[], None]) -> None:
    app = proxy.server.streamable_http_app(
        streamable_http_path=PATH,
        max_request_body_size=BodyLimits().size,
        transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),  # the guard's job
    )
    server = server_for(Guard(app, keys), drain=DRAIN_SECONDS, lifespan=True)
    async with proxy.running():
        ready()
        await server.serve([listener])
    _stop_at_once()


def _stop_at_once() -> None:
    """From here on, since all that can be left is a download on the ranker's thread."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
