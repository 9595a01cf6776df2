"""With an upstream, the requests that go to the provider as they came. It wraps the gateway's own routes."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress
from email.message import Message as Headers

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from whonext.core.aliases import ROUTED
from whonext.execution.relay import Relay
from whonext.execution.runs import RunName
from whonext.providers.stateless import MODEL, OPERATIONS, Operation, RelayRequest
from whonext.providers.upstream import MAX_NAME
from whonext.server.body import decode_json, read_body, unless_hung_up
from whonext.server.chat_request import parse
from whonext.server.guard import CLIENT
from whonext.server.http import ApiError, invalid
from whonext.server.statuses import refusal_for
from whonext.server.stream import LiveResponse
from whonext.team import Team
from whonext.wire.chat import Json
from whonext.wire.sse import KEEP_ALIVE

API = "/v1/"

_HEADERS = ("content-type", "accept", "openai-beta", "anthropic-beta", "anthropic-version")
_QUERY = ("beta", "limit", "after_id", "before_id", "lifecycle", "lifecycle[]")  # all that the SDKs send here
_MODEL_ID = re.compile(rf"\w[\w.:@-]{{0,{MAX_NAME}}}", re.ASCII)  # one segment, so that it can lead to no other path
_COUNT_TOKENS = "messages/count_tokens"


class PassThrough:
    def __init__(self, app: ASGIApp, team: Team, relay: Relay) -> None:
        self._app, self._relay = app, relay
        provider = relay.upstream.provider
        self._operations = OPERATIONS[provider]
        renamed = (agent.name for agent in team.agents if agent.model != f"{provider}:{agent.name}")
        self._own_names = {ROUTED, *team.aliases, *renamed}  # which the provider would not know

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "").removeprefix(API)
        id = path.removeprefix("models/") if path.startswith("models/") else None
        operation = self._operations.get(path if id is None else MODEL)
        if operation is None or id in self._own_names:
            return await self._app(scope, receive, send)
        reply = _Reply(send)
        try:
            _admit(scope, operation, id)
            body = await read_body(receive) if operation.method == "POST" else b""
            request = _request(Request(scope), operation, path, body)
            if path == _COUNT_TOKENS and request.model in self._own_names:
                return await self._app(scope, _replay(body), send)
            await unless_hung_up(reply.alive_during(self._relay.send(request, reply, _run_key(scope))), receive)
            await reply.end()  # only now, so that a client which has its reply finds it in the log
        except (Exception, asyncio.CancelledError) as error:  # a server cancels what outlasts its drain
            refusal = refusal_for(error)
            if not reply.started:  # one that has is left unfinished, which is how its client learns of the cut
                await refusal.response()(scope, receive, send)


def not_passed(scope: Scope) -> ApiError:
    """Not a 404, which an app would take for a file that is gone."""
    why = "only the stateless endpoints in /openapi.json are, since the others, such as files and fine-tuning,"
    message = f"{scope['method']} {scope['path']!r:.80} is not passed on: {why} would open the account to every client"
    return ApiError(403, "endpoint_not_allowed", f"{message}. Send it straight to the provider")


class _Reply(LiveResponse):
    """A keep-alive goes only into a stream of events, and only between two of them."""

    def __init__(self, send: Send) -> None:
        super().__init__(send)
        self._has_events, self._tail = False, b"\n\n"

    async def start(self, status: int, headers: Mapping[str, str]) -> None:
        self._has_events = headers.get("content-type", "").lower().startswith("text/event-stream")
        await super().start(status, headers)

    async def write(self, data: bytes) -> None:
        self._tail = (self._tail + data[-3:])[-3:]
        await super().write(data)

    async def _keep_alive(self) -> None:
        if self._has_events and self._tail.endswith((b"\n\n", b"\n\r\n", b"\r\r")):
            await self.write(KEEP_ALIVE)


def _admit(scope: Scope, operation: Operation, id: str | None) -> None:
    if id is not None and (scope["method"] == "DELETE" or not _MODEL_ID.fullmatch(id)):
        raise not_passed(scope)
    if scope["method"] != operation.method:
        raise ApiError(405, "method_not_allowed", f"use {operation.method} here", headers={"allow": operation.method})


def _request(given: Request, operation: Operation, path: str, body: bytes) -> RelayRequest:
    headers = {name: ",".join(given.headers.getlist(name)) for name in _HEADERS if name in given.headers}
    if not all(value.isascii() and value.isprintable() for value in headers.values()):
        raise invalid(f"the headers {', '.join(_HEADERS)} must be printable ASCII")
    query = [(name, value) for name, value in given.query_params.multi_items() if name in _QUERY]
    content = Headers()
    content["content-type"] = headers.get("content-type", "")
    fields: Json = {}
    if content.get_content_maintype() == "multipart":
        model = _form_model(body, content.get_boundary(""))
    else:
        with suppress(ApiError):  # the provider says what is wrong with it
            fields = decoded if isinstance(decoded := decode_json(body), dict) else {}
        model = fields.get("model", "")
    is_name = isinstance(model, str) and len(model) <= MAX_NAME and model.isprintable()
    return RelayRequest(operation, path, query, headers, body, model if is_name else "", fields)


def _form_model(body: bytes, boundary: str) -> str:
    """The field `model` of a multipart form (RFC 7578), found without copying the files."""
    line, named = rb"[^\r\n]{1,300}\r\n", rb'(?i:content-disposition: *form-data; *name="?model"?)\r\n'
    part = rb"--%b\r\n(?:%b){0,3}%b(?:%b){0,3}\r\n(%b)" % (re.escape(boundary.encode()), line, named, line, line)
    found = re.search(part, body)
    return found[1].decode(errors="replace").strip() if found else ""


def _run_key(scope: Scope) -> str | None:
    named = RunName.given(parse({}, dict(scope["headers"])).run.get("run"), None, None)
    return named.key(scope[CLIENT].owner) if named else None


def _replay(body: bytes) -> Receive:
    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    return receive
