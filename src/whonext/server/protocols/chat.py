"""POST /v1/chat/completions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgspec

from whonext.core.task import Result
from whonext.server.chat_request import ChatRequest, parse
from whonext.server.http import ApiError
from whonext.server.protocols.base import StreamEncoder, receipt_of
from whonext.wire.billing_line import messages_without_billing_line
from whonext.wire.chat import Json


class ChatCompletions:
    async def read(self, body: dict[str, Any], headers: Mapping[bytes, bytes], owner: str | None) -> ChatRequest:
        return parse(body | {"messages": messages_without_billing_line(body.get("messages"))}, headers)

    async def reply(self, request: ChatRequest, result: Result) -> Json:
        completion: Json = result.raw
        return completion

    def stream(self, request: ChatRequest) -> StreamEncoder:
        return _Chunks(request.wants_usage)

    def error(self, refusal: ApiError) -> Json:
        return refusal.content()


class _Chunks:
    def __init__(self, wants_usage: bool) -> None:
        self._wants_usage = wants_usage
        self._with_role: set[object] = set()  # choices, by index

    def events(self, chunk: Json) -> bytes:
        if chunk.get("choices"):
            chunk = chunk | {"choices": [self._with_role_once(choice) for choice in chunk["choices"]]}
        return b"data: %b\n\n" % msgspec.json.encode(chunk)

    def ending(self, result: Result, chunks: list[Json]) -> bytes:
        shell = {key: result.raw.get(key) for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
        if self._wants_usage:
            chunks.append(shell | {"choices": [], "usage": result.raw.get("usage")})
        elif not chunks:  # a client that asked for no usage may read choices[0] of every chunk
            chunks.append(shell | {"choices": [{"index": 0, "delta": {}, "finish_reason": None}]})
        chunks[-1] = chunks[-1] | {"whonext": receipt_of(result)}
        return b"".join(map(self.events, chunks)) + b"data: [DONE]\n\n"

    def failure(self, refusal: ApiError) -> bytes:
        """OpenAI's clients raise on an event that has an "error"."""
        return self.events(refusal.content())

    def _with_role_once(self, choice: Json) -> Json:
        """OpenAI's SDK joins the roles of all chunks. An agent that takes over a stream names the role again."""
        delta, index = choice.get("delta") or {}, choice.get("index") or 0
        if not delta.get("role"):
            return choice
        if index not in self._with_role:
            self._with_role.add(index)
            return choice
        return choice | {"delta": {key: value for key, value in delta.items() if key != "role"}}
