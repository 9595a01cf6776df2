"""What the proxy answers: its own few tools and the pinned ones, whichever transport asks."""

from __future__ import annotations

import asyncio
import json
import logging
import secrets
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from difflib import get_close_matches
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.context import CallNext, HandlerResult
from mcp.server.models import InitializationOptions
from mcp.shared.exceptions import MCPError
from mcp.types import (
    INVALID_PARAMS,
    CallToolRequestParams,
    CallToolResult,
    InputRequiredResult,
    ListToolsResult,
    PaginatedRequestParams,
    TextContent,
    Tool,
)
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from whonext.agents.mcp.connection import ServerConnection
from whonext.agents.mcp.servers import Servers
from whonext.agents.mcp.specs import ServerSpec
from whonext.core.errors import ConfigError, InputError, WhonextError
from whonext.core.task import ToolCall
from whonext.core.text import full_stop, printable
from whonext.server.guard import CLIENT
from whonext.server.mcp import own_tools
from whonext.server.mcp.announcements import Announcements
from whonext.server.mcp.clients import Clients
from whonext.server.mcp.content import Content
from whonext.server.mcp.offer import Offer
from whonext.server.mcp.own_tools import PAGE, Browse, CallReadOnly, CallRequest, Find, Report, only_reads
from whonext.server.mcp.questions import Questions
from whonext.server.mcp.versions import deliverable, listable

if TYPE_CHECKING:
    from whonext.tools import ToolRanker

CLOSE_SECONDS = 5  # for the ranker, which may be in the middle of a download
GREETING_SECONDS = 5  # that the handshake waits for the servers' instructions; clients give up after about ten
SHOWN = {"name", "description", "input_schema", "annotations"}

log = logging.getLogger("whonext")
Context = ServerRequestContext[Any, Any]


class _Server(Server[Any]):
    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        """The SDK's HTTP app has no other way to say that lists change."""
        changing = NotificationOptions(prompts_changed=True, resources_changed=True, tools_changed=True)
        return super().create_initialization_options(changing)


class Proxy:
    def __init__(
        self,
        specs: Mapping[str, ServerSpec],
        offer: Offer,
        open_ranker: Callable[[], ToolRanker],
        *,
        store_arguments: bool,
        start_seconds: float,  # that requests wait, in all, for the servers' first lists
        left_out: Mapping[str, str],  # why, for each bad entry
    ) -> None:
        for pin in offer.pins:
            server, _, name = pin.partition("__")
            if server in specs and not specs[server].tools.permits(name):
                raise ConfigError(f"{pin} is pinned, but the file of servers switches it off; drop one or the other")
        self._offer, self._store_arguments, self._start_seconds = offer, store_arguments, start_seconds
        self._left_out = left_out
        self._announcements = Announcements()
        self._questions = Questions(self._announcements.content)
        self._servers = Servers(specs, self._changed, self._questions)
        self._content = content = Content(self._content_servers, self._questions)
        self._stale = asyncio.Event()
        self._late: set[str] = set()  # servers that were not up for a handshake, which carries their instructions
        self._clients = Clients(open_ranker)
        self._started, self._news = asyncio.Event(), asyncio.Event()
        self._prefix = secrets.token_hex(3)
        self.server: Server[Any] = _Server(
            "whonext",
            version=version("whonext"),
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_prompts=content.list_prompts,
            on_get_prompt=content.get_prompt,
            on_list_resources=content.list_resources,
            on_list_resource_templates=content.list_templates,
            on_read_resource=content.read,
            on_completion=content.complete,
            on_subscriptions_listen=self._announcements.listen,
            get_tool_input_schema=lambda name: (
                tool.input_schema if (tool := offer.pins.get(name) or offer.tools.get(name)) else None
            ),
        )
        self.server.middleware.append(lambda ctx, call_next: self._hear(ctx, call_next))

    @asynccontextmanager
    async def running(self, *, one_client: bool) -> AsyncIterator[None]:
        """Entered at once: the servers and the ranker start behind it."""
        if not one_client:  # or the servers wait to hear what that client can answer
            self._questions.known.set()
        async with self._servers:
            starting = asyncio.create_task(self._start())
            try:
                yield
            finally:
                starting.cancel()
                closed = self._clients.close()  # beside the servers, since a client soon kills a proxy that lingers
        await asyncio.wait([closed], timeout=CLOSE_SECONDS)

    async def _start(self) -> None:
        await self._questions.known.wait()
        await self._servers.ready(self._start_seconds)
        self._started.set()
        self._changed()
        for unconfirmed in self._offer.doubts():
            log.warning("whonext: %s", printable(unconfirmed))
        tools, servers = self._listed(stateless=False), set(self._open_servers())
        while True:
            await self._stale.wait()
            self._stale.clear()
            if tools != (tools := self._listed(stateless=False)):
                await self._announcements.tools()
            if servers != (servers := set(self._open_servers())):
                await self._announcements.content()

    async def _hear(self, context: Context, call_next: CallNext) -> HandlerResult:
        if context.request is None:
            self._questions.meet(context)
        if context.method == "notifications/initialized" and (client := _client(context)):
            self._announcements.add(client, context.session)
        if context.method == "notifications/roots/list_changed" and context.request is None:
            await asyncio.gather(*(each.roots_changed() for each in self._servers.connections.values()))
        result = await call_next(context)
        if context.method in ("initialize", "server/discover") and isinstance(result, dict):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._started.wait(), GREETING_SECONDS)
            self._late |= self._servers.problems.keys()
            own = [] if self._only_tools() else [own_tools.INSTRUCTIONS]
            theirs = [f"## {name} (tools named {name}__*)\n{text}" for name, text in self._instructions().items()]
            return result | {"instructions": "\n\n".join(own + theirs)}
        return result

    def _open_servers(self) -> dict[str, ServerConnection]:
        """Those that are up. One whose tools are all left out shows nothing else either."""
        offering = {self._servers.server_of(name) for name in self._offer.tools}
        return {
            name: each
            for name, each in self._servers.connections.items()
            if each.problem is None
            and (name in offering if each.tools else each.spec.tools.permits("*") and self._offer.permits_server(name))
        }

    async def _content_servers(self) -> dict[str, ServerConnection]:
        await self._started.wait()
        return self._open_servers()

    def _instructions(self) -> dict[str, str]:
        return {name: each.instructions for name, each in self._open_servers().items() if each.instructions}

    def _only_tools(self) -> bool:
        """While a server is away, searching stays: not every client follows a list that changes."""
        return self._offer.is_few and not self._servers.problems

    def _listed(self, *, stateless: bool) -> list[Tool]:
        own = () if self._only_tools() else own_tools.listed(stateless=stateless, read_only=self._offer.read_only)
        return [*own, *self._offer.pinned(), *(self._offer.unpinned() if self._offer.is_few else ())]

    def _changed(self) -> None:
        self._offer.update(self._servers.tools, self._servers.plain_names)
        self._clients.offer([_shown(tool) for tool in self._offer.tools.values()], searched=not self._offer.is_few)
        self._stale.set()
        self._news.set()

    async def _wait_for(self, *names: str) -> None:
        """So that a slow server doesn't hold up the tools of the others."""
        while not self._started.is_set() and not all(name in self._offer.tools for name in names):
            self._news.clear()
            await self._news.wait()

    async def _list_tools(self, context: Context, params: PaginatedRequestParams | None) -> ListToolsResult:
        if params is not None and params.cursor:
            raise MCPError(INVALID_PARAMS, "Invalid cursor: the list has only one page")
        await self._wait_for(*self._offer.pins)
        if self._offer.is_few:
            await self._started.wait()
        tools = self._listed(stateless=_stateless(context))
        return ListToolsResult(tools=[listable(tool, context.protocol_version) for tool in tools])

    async def _call_tool(self, context: Context, params: CallToolRequestParams) -> CallToolResult | InputRequiredResult:
        return await self._questions.during(params, lambda: self._run(context, params))

    async def _run(self, context: Context, params: CallToolRequestParams) -> CallToolResult:
        try:
            # A client may still hold the list from when there were few tools.
            if params.name in self._offer.pins or (self._offer.few and "__" in params.name):
                return await self._relay(context, _client(context), params.name, params.arguments)
            if params.name not in own_tools.REQUESTS:
                raise MCPError(INVALID_PARAMS, f"Unknown tool: {params.name[:300]}. Run it through call_tool")
            return await self._answer(context, own_tools.read(params.name, params.arguments))
        except WhonextError as error:  # as a result, which the model gets to read
            return CallToolResult(content=[TextContent(text=str(error))], is_error=True)

    async def _answer(self, context: Context, request: own_tools.Request) -> CallToolResult:
        # A handle that a model made up could be another's too.
        handle = request.chain if (request.chain or "").startswith(self._prefix) else None
        client = _client(context, handle)
        match request:
            case CallRequest():
                read_only = isinstance(request, CallReadOnly)
                return await self._relay(context, client, request.name, request.arguments, read_only=read_only)
            case Find():
                handle = handle or self._prefix + secrets.token_hex(6)
                client = _client(context, handle)
                assert client is not None
                found = await self._find(client, request)
                return self._result(found | {"chain": handle} if _stateless(context) else found)
            case Browse():
                await self._started.wait()
                return self._result(self._browse(request))
        assert isinstance(request, Report)
        if client is None:
            raise InputError("give the `chain` that find_tools returned")
        self._clients.tell(client, lambda chain: chain.finish(request.worked))
        return CallToolResult(content=[TextContent(text="Noted.")])

    async def _find(self, client: str, request: Find) -> dict[str, Any]:
        await self._started.wait()
        try:
            names = await self._clients.find(client, request.need, request.count) if self._offer.tools else ()
        except WhonextError as error:
            raise InputError(f"tools can't be ranked, so use browse_tools. The cause: {error}") from None
        tools = self._offer.tools
        return self._described([tools[name] for name in names if name in tools]) | {"total": len(tools)}

    def _described(self, tools: list[Tool]) -> dict[str, Any]:
        late = self._late & {self._servers.server_of(tool.name) for tool in tools}
        untold = {name: text for name, text in self._instructions().items() if name in late}
        return {"tools": [*map(_found, tools)]} | ({"instructions": untold} if untold else {})

    def _browse(self, request: Browse) -> dict[str, Any]:
        if tool := self._offer.tools.get(request.match):
            return self._described([tool])
        names = [name for name in self._offer.tools if request.match.lower() in name.lower()]
        return {"names": names[request.offset : request.offset + PAGE], "total": len(names)}

    def _result(self, found: dict[str, Any]) -> CallToolResult:
        if problems := {**self._left_out, **self._servers.problems}:
            found = found | {"unavailable": dict(problems)}
        text = json.dumps(found, ensure_ascii=False, separators=(",", ":"))
        return CallToolResult(content=[TextContent(text=text)], structured_content=found)

    async def _relay(
        self,
        context: Context,
        client: str | None,
        name: str,
        arguments: dict[str, Any] | None,
        *,
        read_only: bool = False,
    ) -> CallToolResult:
        await self._wait_for(name)
        if read_only and name in self._offer.tools and not only_reads(self._offer.tools[name]):
            raise InputError(f"{name} is not marked read-only, so it was not run. Run it with {CallRequest.tool}")
        worked: bool | None = None
        try:
            if name not in self._offer.tools:
                raise InputError(self._missing(name))
            result = await self._servers.call(name, arguments, on_progress=context.session.report_progress)
            worked = not result.is_error
            self._content.note_links(self._servers.server_of(name) or "", result)
            return deliverable(result, context.protocol_version)
        except MCPError:
            worked = False
            raise
        finally:
            if client is not None:
                self._learn(client, name, arguments or {}, worked)

    def _learn(self, client: str, name: str, arguments: dict[str, Any], worked: bool | None) -> None:
        if worked is None:
            return self._clients.tell(client, lambda chain: chain.interrupted(name))
        kept = arguments if self._store_arguments else dict.fromkeys(arguments)  # a history would hold whole files
        self._clients.tell(client, lambda chain: chain.called(ToolCall(name, kept, worked)))

    def _missing(self, name: str) -> str:
        close = get_close_matches(name, self._offer.tools, 3)
        hint = f"Close names: {', '.join(close)}." if close else "Search with find_tools."
        down = "".join(
            f" The server {server} is unavailable: {full_stop(why)}"
            for server, why in {**self._left_out, **self._servers.problems}.items()
        )
        return f"No tool named {name!r} is on offer. {hint}{down}"


def _stateless(context: Context) -> bool:
    return context.request is not None and context.protocol_version in MODERN_PROTOCOL_VERSIONS


def _client(context: Context, handle: str | None = None) -> str | None:
    """A pipe has one client and a session has one. A stateless request has its handle, which holds under one key."""
    if context.request is None:
        return "stdio"
    if not _stateless(context):
        return f"session {context.request.headers['mcp-session-id']}"
    return handle and f"chain {handle!r} of {context.request.scope[CLIENT].owner}"


def _found(tool: Tool) -> dict[str, Any]:
    return _shown(tool) | {"run_with": (CallReadOnly if only_reads(tool) else CallRequest).tool}


def _shown(tool: Tool) -> dict[str, Any]:
    return tool.model_dump(mode="json", by_alias=True, exclude_none=True, include=SHOWN)
