"""`whonext mcp`: one MCP server in front of many."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from whonext.cli.options import LOOPBACK
from whonext.cli.terminal import access, note
from whonext.core.errors import ConfigError
from whonext.core.text import counted

if TYPE_CHECKING:
    from whonext.tools import ToolRanker

STORE = "whonext-tools.db"
FEW = 20  # the proxy's own tools and one search already show ten schemas, and cost the model a turn


def mcp(
    servers: Annotated[Path, Argument(metavar="FILE", help="The MCP config of Claude, Cursor, VS Code or Codex.")],
    pin: Annotated[list[str] | None, Option(metavar="TOOL", help="List SERVER__TOOL as itself. Repeatable.")] = None,
    allow: Annotated[
        list[str] | None, Option(metavar="PATTERN", help="Offer only these, such as 'git__*'. Repeatable.")
    ] = None,
    deny: Annotated[list[str] | None, Option(metavar="PATTERN", help="Never offer these. Repeatable.")] = None,
    read_only: Annotated[bool, Option("--read-only", help="Offer only tools marked read-only.")] = False,
    few: Annotated[
        int, Option(min=0, metavar="N", help="List up to this many tools as themselves. 0 always searches.")
    ] = FEW,
    login: Annotated[str | None, Option(metavar="SERVER", help="Sign in to this server with OAuth, and exit.")] = None,
    port: Annotated[
        int | None, Option(min=0, max=65535, metavar="N", help="Serve HTTP, not stdio. 0 takes any free port.")
    ] = None,
    host: Annotated[
        str | None, Option(metavar="ADDRESS", help="Any but loopback needs a key in WHONEXT_API_KEY.")
    ] = None,
    wait: Annotated[
        int, Option(min=0, metavar="SECONDS", help="How long the first searches wait for slow servers.")
    ] = 10,
    store: Annotated[str, Option(metavar="STORE", help="A file, relative to FILE's folder, or a URL.")] = STORE,
    store_text: Annotated[bool, Option(help="Keep the words of each search.")] = True,
    store_arguments: Annotated[
        bool, Option("--store-arguments", help="Keep arguments' values, which may hold secrets.")
    ] = False,
    embedder: Annotated[
        str | None, Option(metavar="FOLDER", help="The embedding model's files, where it can't be downloaded.")
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Makes exploration repeatable.")] = None,
) -> None:
    """Serve many MCP servers as one that learns which tools to show."""
    import asyncio

    from whonext.server.guard import keys_from_environment
    from whonext.server.listener import listen, url_of
    from whonext.server.mcp.nesting import servers_behind
    from whonext.server.mcp.offer import Offer
    from whonext.server.mcp.proxy import Proxy
    from whonext.server.mcp.transports import PATH, over_http, over_stdio
    from whonext.store import beside

    if host is not None and port is None:
        raise ConfigError("--host is for HTTP, so give --port too")
    file = servers.expanduser().absolute()  # a client starts us with no shell, in any folder
    specs, left_out = servers_behind(file)
    if login is not None:
        from whonext.agents.mcp.login import sign_in

        if login not in specs:
            raise ConfigError(f"{file} has no server named {login!r} in use; it has {', '.join(specs)}")
        with listen(LOOPBACK, specs[login].oauth.port, keyed=False) as listener:
            kept = asyncio.run(sign_in(specs[login], listener, lambda url: note(f"Sign in at {url}")))
        return note(f"Signed in to {login}. To sign out, delete {kept}")

    def open_ranker() -> ToolRanker:
        # Imported on the ranker's thread, so that the handshake doesn't wait.
        from whonext.tools import ToolRanker

        return ToolRanker(
            [],
            store=beside(file, store),
            seed=seed,
            store_text=store_text,
            store_arguments=store_arguments,
            embedder=embedder,
        )

    offer = Offer(pin or (), allow or (), deny or (), read_only, few)
    proxy = Proxy(specs, offer, open_ranker, store_arguments=store_arguments, start_seconds=wait, left_out=left_out)
    if port is None:
        return asyncio.run(over_stdio(proxy))
    keys = keys_from_environment()
    with listen(host or LOOPBACK, port, keyed=bool(keys)) as listener:
        banner = f"Serving {counted(len(specs), 'MCP server')} at {url_of(listener)}{PATH} ({access(keys)})"
        asyncio.run(over_http(proxy, listener, keys, lambda: note(banner)))
