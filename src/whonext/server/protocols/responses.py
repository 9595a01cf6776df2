"""POST /v1/responses."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from typing import Any

from whonext.core.task import Native, Result
from whonext.core.text import encodable
from whonext.server.chat_request import ChatRequest, parse
from whonext.server.http import ApiError, invalid
from whonext.server.protocols.base import StreamEncoder, receipt_of
from whonext.server.protocols.transcripts import Transcripts, Turn, is_reference
from whonext.team import Team
from whonext.wire.billing_line import messages_without_billing_line, without_billing_line
from whonext.wire.chat import Json
from whonext.wire.responses_events import EventWriter
from whonext.wire.responses_input import Translation, items_of
from whonext.wire.responses_items import PROTOCOL
from whonext.wire.responses_output import response_of


class Responses:
    def __init__(self, team: Team) -> None:
        self._transcripts = Transcripts(team)

    async def read(self, body: dict[str, Any], headers: Mapping[bytes, bytes], owner: str | None) -> ChatRequest:
        if body.get("background"):
            raise invalid("the gateway has no background mode; use stream for a long reply", "background")
        if not isinstance(body.get("store"), bool | None):
            raise invalid("store must be true or false", "store")
        if not isinstance(previous := body.get("previous_response_id"), str | None):
            raise invalid("previous_response_id must be text", "previous_response_id")
        if "instructions" in body:
            body["instructions"] = without_billing_line(body["instructions"])
        if "input" in body:
            body["input"] = messages_without_billing_line(body["input"])
        items = items_of(body)
        recalled: list[Json] = []
        if previous or any(map(is_reference, items)):
            recalled, items = await asyncio.to_thread(self._transcripts.recall, previous, items, owner)
            body = {**body, "input": [*recalled, *items]}
        translation = Translation(body, [*recalled, *items], len(recalled))
        beta = {"OpenAI-Beta": headers[b"openai-beta"].decode("ascii", "ignore")} if b"openai-beta" in headers else {}
        turn = Turn(body, items, translation)
        native = Native(PROTOCOL, body, beta, translation.lost, keeper=turn, marked=translation.marked)
        return parse(translation.request, headers, native)

    async def reply(self, request: ChatRequest, result: Result) -> Json:
        turn = _turn_of(request)
        return response_of(turn.body, result.raw, turn.tools)

    def stream(self, request: ChatRequest) -> StreamEncoder:
        turn = _turn_of(request)
        return _Events(EventWriter(turn.body, turn.tools))

    def error(self, refusal: ApiError) -> Json:
        content = refusal.content()
        if refusal.said and refusal.status < 500:  # clients act on a provider's words
            content["error"]["message"] = encodable(refusal.said["message"])
        return content


def _turn_of(request: ChatRequest) -> Turn:
    turn = request.native and request.native.keeper
    assert isinstance(turn, Turn)
    return turn


class _Events:
    def __init__(self, writer: EventWriter) -> None:
        self._writer = writer

    def events(self, chunk: Json) -> bytes:
        self._writer.add(chunk)
        return self._writer.take()

    def ending(self, result: Result, chunks: list[Json]) -> bytes:
        for chunk in chunks:
            self._writer.add(chunk)
        self._writer.finish(result.raw, {"whonext": receipt_of(result)})
        return self._writer.take()

    def failure(self, refusal: ApiError) -> bytes:
        self._writer.fail(refusal.content()["error"])
        return self._writer.take()
