"""One process that serves the gateway until it is told to stop, and then drains."""

from __future__ import annotations

import gc
import logging.config
import signal
import socket
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import uvicorn
    from starlette.types import ASGIApp

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# Longer than clients and load balancers keep an idle connection, so that none sends on one that we are closing.
KEEP_ALIVE_SECONDS = 75
YOUNG_OBJECTS = 20_000  # between collections. At the usual 700, each sweeps all the requests in flight


@dataclass(frozen=True, slots=True)
class WorkerSettings:
    config: str | None  # an upstream provider needs none
    drain: int  # seconds
    access_log: bool = False
    dashboard: bool = False
    overrides: Mapping[str, str] = field(default_factory=dict, repr=False)  # of the config; a store's URL may be secret
    metrics_pool: str | None = None


def work(settings: WorkerSettings, listener: socket.socket, ready: Callable[[], None]) -> None:
    # Imported here, since the parent of several workers needs none of it.
    from whonext.config import load_team, open_choosers, read_settings, read_webhook
    from whonext.reports.views import DashboardService
    from whonext.runtime.trace_export import export_traces
    from whonext.server.app import gateway
    from whonext.server.guard import keys_from_environment

    if settings.metrics_pool is not None:  # one of several, so the command's own set-up is in another process
        export_traces()
    config = {**read_settings(settings.config), **settings.overrides}
    with ExitStack() as opened:
        team = None
        if config.get("agents") or config.get("upstream") or not config.get("choosers"):
            team = opened.enter_context(load_team(settings.config, **settings.overrides))
        choosers = opened.enter_context(open_choosers(settings.config, config["store"]))
        board = None
        if settings.dashboard:
            first = (team or choosers[0]).name
            webhook = read_webhook(config, settings.config)
            board = opened.enter_context(DashboardService(config["store"], first=first, webhook=webhook))
        app = gateway(team, keys_from_environment(), choosers=choosers, board=board, metrics_pool=settings.metrics_pool)
        if team is not None:
            team.warm()
        interrupt = signal.getsignal(signal.SIGINT)
        server = server_for(app, drain=settings.drain, access_log=settings.access_log)
        gc.freeze()  # what start-up loaded is here to stay, and sweeping it would stall requests
        gc.set_threshold(YOUNG_OBJECTS)
        ready()
        server.run([listener])
        signal.signal(signal.SIGINT, interrupt)  # so that Ctrl-C can cut short the wait for the judge


def server_for(app: ASGIApp, *, drain: int, access_log: bool = False, lifespan: bool = False) -> uvicorn.Server:
    """From now on, a stop signal ends it after `drain` seconds at most, and the process goes on."""
    from uvicorn.config import LOGGING_CONFIG

    logging.config.dictConfig(LOGGING_CONFIG)
    server = embedded_server(app, drain=drain, access_log=access_log, lifespan=lifespan)
    for number in STOP_SIGNALS:  # after draining, uvicorn raises the signal again, which would end the process
        signal.signal(number, server.handle_exit)
    return server


def embedded_server(app: ASGIApp, *, drain: int, access_log: bool = False, lifespan: bool = False) -> uvicorn.Server:
    """It leaves signals and log handlers to its process, so it can run on a thread. Setting `should_exit` ends it."""
    import uvicorn

    from whonext.server.connection import Connection

    return uvicorn.Server(
        uvicorn.Config(
            app,
            lifespan="on" if lifespan else "off",
            http=Connection,
            ws="none",
            log_config=None,  # which would close the process's other log handlers
            log_level="info" if access_log else "warning",
            access_log=access_log,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=drain,
        )
    )
