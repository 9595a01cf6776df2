"""POST /v1/messages, and /v1/messages/count_tokens."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.types import ASGIApp

from whonext.core.task import Native, Result
from whonext.providers.sizes import measure
from whonext.server.body import read_json
from whonext.server.chat_request import ChatRequest, parse
from whonext.server.http import ApiError, JsonResponse, invalid
from whonext.server.model_names import ModelNames
from whonext.server.protocols.base import StreamEncoder, receipt_of
from whonext.team import Team
from whonext.wire.cache_markers import set_apart
from whonext.wire.chat import Json
from whonext.wire.messages_inbound import Translation
from whonext.wire.messages_native import MESSAGES, for_anthropic
from whonext.wire.messages_outbound import EventWriter, to_message

_PASSED = (b"anthropic-beta", b"anthropic-version")


class Messages:
    def __init__(self, team: Team) -> None:
        self._prompt_varies = any(
            each.instructions and str(each.model).startswith("anthropic:") for each in team.agents
        )

    async def read(self, body: dict[str, Any], headers: Mapping[bytes, bytes], owner: str | None) -> ChatRequest:
        if body.get("thread") is not None:  # routing and a cap both need the whole conversation
            refusal = invalid("the gateway keeps no threads; send the whole conversation, without `thread`", "thread")
            refusal.said["details"] = {"error_code": "thread_unsupported_request"}  # the SDKs' tool runners then do so
            raise refusal
        chat, own, lost = _translated(body)
        chat, marked = set_apart(chat | {"model": body["model"]})
        passed = {name.decode(): headers[name].decode("latin-1") for name in _PASSED if name in headers}
        if not all(value.isascii() and value.isprintable() for value in passed.values()):
            raise invalid("anthropic-beta and anthropic-version must be printable ASCII")
        native = Native(MESSAGES, own, passed, lost, prompt_varies=self._prompt_varies, marked=marked)
        return parse(chat, headers, native)

    async def reply(self, request: ChatRequest, result: Result) -> Json:
        try:
            return to_message(result.raw, thinking=_shows_thinking(request))
        except ValueError:
            raise _bad_arguments(result) from None

    def stream(self, request: ChatRequest) -> StreamEncoder:
        return _Events(EventWriter(thinking=_shows_thinking(request)))

    def error(self, refusal: ApiError) -> Json:
        return refusal.messages_content()


class TokenCounter:
    """An estimate, which calls nobody: the agent, and so the tokenizer, is not chosen until the request is sent."""

    def __init__(self, names: ModelNames) -> None:
        self._names = names

    async def __call__(self, request: Request) -> ASGIApp:
        if not isinstance(body := await read_json(request.receive), dict):
            raise invalid('the body must be a JSON object with "model" and "messages"')
        self._names.agent_for(body.get("model"))
        return JsonResponse({"input_tokens": measure(_translated(body)[0]).likely_tokens})


class _Events:
    def __init__(self, writer: EventWriter) -> None:
        self._writer = writer

    def events(self, chunk: Json) -> bytes:
        return _encoded(self._writer.events(chunk))

    def ending(self, result: Result, chunks: list[Json]) -> bytes:
        try:
            events = self._writer.ending(result.raw, chunks)
        except ValueError:
            raise _bad_arguments(result) from None
        events[-2]["whonext"] = receipt_of(result)
        return _encoded(events)

    def failure(self, refusal: ApiError) -> bytes:
        return _encoded([refusal.messages_content()])


def _bad_arguments(result: Result) -> ApiError:
    message = f"{result.agent} called a tool with arguments that are not a JSON object"
    return ApiError(502, "upstream_failed", message, headers={"x-whonext-episode": result.id})


def _translated(body: Json) -> tuple[Json, Json, str | None]:
    translation = Translation(body)
    try:
        return translation.chat_request(), for_anthropic(body), translation.lost
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        fault = f"{error} is missing or unknown" if isinstance(error, KeyError) else "it has the wrong shape"
        raise invalid(f"{translation.place:.80}: {fault:.120}", translation.place[:80]) from None


def _shows_thinking(request: ChatRequest) -> bool:
    """Of other providers. An app that asked for none may read content[0].text, but a tool loop needs it back."""
    thinking = request.native and request.native.body.get("thinking")
    return thinking.get("type") != "disabled" if thinking else "tools" in request.body


def _encoded(events: list[Json]) -> bytes:
    return b"".join(b"event: %b\ndata: %b\n\n" % (each["type"].encode(), msgspec.json.encode(each)) for each in events)
