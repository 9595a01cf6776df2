"""A request for a reply, in any protocol. It is plain ASGI, because its overhead is paid on every call to a model."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from time import perf_counter

import msgspec
from starlette.types import Receive, Scope, Send

from whonext.core.task import Result
from whonext.execution.executor import RunOptions
from whonext.runtime import tracing
from whonext.server.body import read_json, unless_hung_up
from whonext.server.chat_request import ChatRequest
from whonext.server.guard import CLIENT
from whonext.server.http import JsonResponse, invalid
from whonext.server.metrics import Metrics
from whonext.server.model_names import ModelNames
from whonext.server.ownership import Ownership
from whonext.server.protocols.base import WireProtocol
from whonext.server.retries import Retries
from whonext.server.statuses import dollars, refusal_for
from whonext.server.stream import EventStream
from whonext.team import Team


class Handler:
    def __init__(self, protocol: WireProtocol, team: Team, metrics: Metrics, ownership: Ownership) -> None:
        self._protocol, self._team, self._metrics, self._ownership = protocol, team, metrics, ownership
        self._acting = frozenset(agent.name for agent in team.agents if agent.has_side_effects)
        self._retries, self._names = Retries(), ModelNames(team)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, protocol, stream, status = perf_counter(), self._protocol, None, 200
        client, headers, fingerprint = scope[CLIENT], dict(scope["headers"]), None
        try:
            if not isinstance(body := await read_json(receive), dict):
                raise invalid('the body must be a JSON object with "model" and "messages", or "input"')
            agent = self._names.agent_for(body.get("model"))
            request = await protocol.read(body, headers, client.owner)
            if self._acting and (agent is None or agent in self._acting):
                fingerprint = hash((client.owner, msgspec.json.encode(body)))
                self._retries.admit(fingerprint, headers)
            stream = EventStream(send, protocol.stream(request)) if request.stream else None
            work = self._ask(request, agent, stream, client.owner)
            work = _in_trace(work, headers) if b"traceparent" in headers else work
            result = await unless_hung_up(stream.alive_during(work) if stream else work, receive)
            self._ownership.note(result.id, client)
            if stream is None:
                reply = await protocol.reply(request, result)
                await JsonResponse(reply, headers=_receipt(result))(scope, receive, send)
        except (Exception, asyncio.CancelledError) as error:  # a server cancels what outlasts its drain
            refusal = refusal_for(error, self._acting, as_upstream=self._team.relay is not None)
            status = refusal.status
            if stream is not None and stream.started:
                await stream.fail(refusal)
            else:
                if fingerprint is not None:
                    self._retries.refused(fingerprint, refusal)
                await JsonResponse(protocol.error(refusal), status, refusal.headers)(scope, receive, send)
        self._metrics.observe(status, perf_counter() - began)

    async def _ask(
        self, request: ChatRequest, agent: str | None, stream: EventStream | None, owner: str | None
    ) -> Result:
        options: RunOptions = {"agent": agent, "user": request.user, "owner": owner, **request.run}
        options["metadata"] = request.body.get("metadata")
        return await self._team.achat(
            request.body,
            request.task_type,
            native=request.native,
            on_chunk=stream.take if stream else None,
            on_last=stream.finish if stream else None,
            on_begin=stream.begin if stream else None,
            deliberate=request.deliberate,
            **options,
        )


async def _in_trace(work: Awaitable[Result], headers: dict[bytes, bytes]) -> Result:
    with tracing.continuing(headers):
        return await work


def _receipt(result: Result) -> dict[str, str]:
    return {
        "x-whonext-episode": result.id,
        "x-whonext-agent": result.agent,
        "x-whonext-cost": dollars(result.cost),
        "x-whonext-site": result.site,
        "x-whonext-release": result.release,
        "x-request-id": result.id,  # which OpenAI's clients show without being asked for the raw response
    }
