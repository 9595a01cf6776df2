"""One process that serves the gateway until it is told to stop, and then drains."""

from __future__ import annotations

import gc
import signal
import socket
from collections.abc import Callable
from dataclasses import dataclass

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# Longer than clients and load balancers keep an idle connection, so that none sends on one that we are closing.
KEEP_ALIVE_SECONDS = 75


@dataclass(frozen=True, slots=True)
class Settings:
    config: str
    drain: int  # seconds
    access_log: bool = False
    metrics_pool: str | None = None


def work(settings: Settings, listener: socket.socket, ready: Callable[[], None]) -> None:
    # Imported here, since the parent of several workers needs none of it.
    import uvicorn

    from whonext.config import load_team
    from whonext.server.app import gateway
    from whonext.server.guard import keys_from_environment

    with load_team(settings.config) as team:
        app = gateway(team, keys_from_environment(), metrics_pool=settings.metrics_pool)
        team.warm()
        server = uvicorn.Server(
            uvicorn.Config(
                app,
                lifespan="off",
                ws="none",
                log_level="info" if settings.access_log else "warning",
                access_log=settings.access_log,
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=KEEP_ALIVE_SECONDS,
                timeout_graceful_shutdown=settings.drain,
            )
        )
        # After draining, uvicorn raises the signal again. By default that would end the process before the judge.
        before = {number: signal.signal(number, server.handle_exit) for number in STOP_SIGNALS}
        gc.freeze()  # what start-up loaded is here to stay, and sweeping it would stall requests
        ready()
        server.run([listener])
        signal.signal(signal.SIGINT, before[signal.SIGINT])  # so that Ctrl-C can cut short the wait for the judge
