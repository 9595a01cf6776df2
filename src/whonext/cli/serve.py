"""`whonext serve`: the team behind OpenAI's chat API."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from whonext.cli.options import CONFIGURED, LOOPBACK, Host, LogLocation, Port
from whonext.cli.options import Upstream as UpstreamOption
from whonext.cli.terminal import access, note
from whonext.core.errors import ConfigError
from whonext.core.text import counted

if TYPE_CHECKING:
    from whonext.providers.upstream import Upstream


def serve(
    port: Port = 8000,
    host: Host = LOOPBACK,
    workers: Annotated[int, Option(min=1, max=256, metavar="N", help="Processes, which share the store.")] = 1,
    upstream: UpstreamOption = None,
    where: LogLocation = CONFIGURED,
    drain: Annotated[
        int, Option(min=0, metavar="SECONDS", help="How long requests in flight get to finish at shutdown.")
    ] = 120,
    access_log: Annotated[bool, Option("--access-log", help="Print a line for each request.")] = False,
    dashboard: Annotated[bool, Option("--dashboard", help="Serve the dashboard too, at /dashboard/.")] = False,
) -> None:
    """Serve the team as an OpenAI-compatible gateway."""
    from whonext.config import read_settings
    from whonext.providers.upstream import Upstream
    from whonext.server.guard import keys_from_environment
    from whonext.server.keys import OPERATOR_VARIABLE
    from whonext.server.listener import listen, url_of
    from whonext.server.worker import WorkerSettings, work
    from whonext.server.workers import supervise

    path, overrides = where.with_upstream(upstream)
    settings = WorkerSettings(path, drain, access_log, dashboard, overrides)
    keys = keys_from_environment()
    config: dict[str, Any] = read_settings(settings.config) | overrides
    provider = Upstream(config["upstream"]) if "upstream" in config else None
    if (workers > 1 or dashboard) and (where.store or config["store"]) == ":memory:":
        raise ConfigError('several workers, or the dashboard, can\'t share store = ":memory:"; name a file')
    served = ['the model "whonext"'] if any(not agent.get("external") for agent in config.get("agents", ())) else []
    served = served or (["tasks"] if config.get("agents") else [])
    served = served if provider is None else [f"{provider.provider}'s models"]
    served += [counted(len(config["choosers"]), "chooser")] if config.get("choosers") else []
    with listen(host, port, keyed=bool(keys)) as listener:
        banner = (
            f"Serving {' and '.join(served)} at {url_of(listener)}/v1 ({counted(workers, 'worker')}, {access(keys)})"
        )
        banner += f"\nThe dashboard is at {url_of(listener)}/dashboard/" if dashboard else ""
        if provider is not None:
            if provider.points_at(host, listener.getsockname()[1]):
                itself = f"{provider.address_variable} points at this gateway, which would call itself"
                raise ConfigError(f"{itself}; unset it here, and set it only where the app runs")
            banner += "".join(f"\n{line}" for line in _what_goes_where(provider, config))
        if keys and not keys.operators:
            banner += f"\nStatus, metrics and the dashboard are closed until you set {OPERATOR_VARIABLE}."
        if workers == 1:
            return work(settings, listener, lambda: note(banner))
        supervise(settings, listener, workers, lambda: note(banner))


def _what_goes_where(provider: Upstream, config: Mapping[str, Any]) -> Iterator[str]:
    from whonext.core.shadow import ShadowSettings

    yield f"Requests go to {provider.address}, to the model that they name, with {provider.key_variable}."
    listed = [f"{agent['name']} ({agent.get('model', 'a function')})" for agent in config.get("agents", ())]
    own = f"cheaper models there ({', '.join(provider.models)}), and to the same model with less reasoning effort"
    others = f"the config's agents: {', '.join(listed)}" if listed else own
    if (shadow := ShadowSettings.checked(config.get("shadow"), upstream=True)) is None:
        yield f"Shadowing is off, so a share of the requests is served instead by {others}."
    else:
        yield f"To prove a saving, copies of some also go to {others}."
        if "judge" not in config:
            yield "The model that a request names also judges their free-form replies, unless judge = false."
        yield f"Those calls are capped at {shadow.share:.0%} of what your own models would cost."
        yield "No reply changes until a cheaper plan is proven."
    yield f"The log {'keeps' if config.get('store_text', True) else 'leaves out'} their text. See `whonext sites`."
