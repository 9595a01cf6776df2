"""`whonext serve`: the team behind OpenAI's chat API."""

from __future__ import annotations

from typing import Annotated

import typer

from whonext.cli.options import Config, Host, Port
from whonext.cli.terminal import count, note
from whonext.core.errors import ConfigError


def serve(
    port: Port = 8000,
    host: Host = "127.0.0.1",
    workers: Annotated[int, typer.Option(min=1, max=256, metavar="N", help="Processes, which share the store.")] = 1,
    config: Config = None,
    drain: Annotated[
        int, typer.Option(min=0, metavar="SECONDS", help="How long requests in flight get to finish at shutdown.")
    ] = 120,
    access_log: Annotated[bool, typer.Option("--access-log", help="Print a line for each request.")] = False,
    dashboard: Annotated[bool, typer.Option("--dashboard", help="Serve the dashboard too, at /dashboard/.")] = False,
) -> None:
    """Serve the team as an OpenAI-compatible gateway."""
    from whonext.server.guard import keys_from_environment
    from whonext.server.listener import listen, url_of
    from whonext.server.worker import Settings, work
    from whonext.server.workers import supervise

    settings, keys = Settings(str(config or "whonext.toml"), drain, access_log, dashboard), keys_from_environment()
    if workers > 1 or dashboard:
        from whonext.config import read_settings

        if read_settings(settings.config)["store"] == ":memory:":
            raise ConfigError('several workers, or the dashboard, can\'t share store = ":memory:"; name a file')
    with listen(host, port, keyed=bool(keys)) as listener:
        access = count(len(keys), "key") if keys else "no key, so for this machine only"
        banner = f'Serving the model "whonext" at {url_of(listener)}/v1 ({count(workers, "worker")}, {access})'
        banner += f"\nThe dashboard is at {url_of(listener)}/dashboard/" if dashboard else ""
        if workers == 1:
            return work(settings, listener, lambda: note(banner))
        supervise(settings, listener, workers, lambda: note(banner))
