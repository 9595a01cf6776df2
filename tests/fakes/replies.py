"""What the fake provider answers, in each wire format. It shares no code with whonext's own translation."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class Turn:
    """One reply. Text is cut at the request's output limit, as a model's would be."""

    text: str = "It is 42."
    tool_calls: Sequence[tuple[str, Json]] = ()  # each a name and its arguments
    thinking: str = ""  # billed as output; only Anthropic shows it
    refusal: str = ""  # after any text; OpenAI gives it as a field, and Anthropic as a stop reason
    input_tokens: int | None = None  # in place of the count of words; the cache counts are parts of it
    output_tokens: int | None = None
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    chances: Sequence[Mapping[str, float]] = ()  # for each word, the likeliest tokens; given if `logprobs` is asked for
    extra: Json = field(default_factory=dict)  # more top-level fields for an OpenAI completion and its chunks

    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    error: str = ""  # the message for `status`; or with `cut_after`, the stream ends in an error event
    body: bytes | Json | None = None  # sent as it is, in place of the reply
    usage: bool = True
    delay: float = 0.0  # seconds before the first byte
    cut_after: int | None = None  # drop the connection after this many events, or halfway through an unstreamed body
    hold: bool = False  # wait for `release()`: before the first byte, or at `cut_after` in place of the cut


def signature_of(call_id: str) -> str:
    return f"signed-{call_id}"


def _words(text: str) -> list[str]:
    return re.findall(r"\s*\S+|\s+", text)


def _fragments(arguments: Json) -> list[str]:
    return re.findall(r".{1,5}", json.dumps(arguments, separators=(",", ":"), ensure_ascii=False))


class _Reply:
    def __init__(self, turn: Turn, request: Json, prompt_tokens: int, number: int) -> None:
        self.turn, self.request, self.number = turn, request, number
        self.words = _words(turn.text)[: request.get("max_completion_tokens") or request.get("max_tokens")]
        self.text = "".join(self.words)
        self.ending = "limit" if self.text != turn.text else "tools" if turn.tool_calls else "end"
        self.thinking_tokens = len(_words(turn.thinking))
        written = len(self.words) + self.thinking_tokens + sum(len(_fragments(call[1])) for call in turn.tool_calls)
        self.input_tokens = prompt_tokens if turn.input_tokens is None else turn.input_tokens
        self.output_tokens = written * (request.get("n") or 1) if turn.output_tokens is None else turn.output_tokens


class OpenAIReply(_Reply):
    def whole(self) -> Json:
        message: Json = {"role": "assistant", "content": self.text or (None if self.turn.tool_calls else "")}
        if self.turn.refusal:
            message |= {"content": self.text or None, "refusal": self.turn.refusal}
        if self.turn.tool_calls:
            message["tool_calls"] = [
                self._call(position, name, "".join(_fragments(arguments)))
                for position, (name, arguments) in enumerate(self.turn.tool_calls)
            ]
        choices = [{"index": index, "message": message, "finish_reason": self._finish()} for index in self._indices()]
        if self.request.get("logprobs") and self.turn.chances:
            choices = [choice | {"logprobs": self._logprobs()} for choice in choices]
        usage = {"usage": self._usage()} if self.turn.usage else {}
        return {**self._head("chat.completion"), "choices": choices, **usage}

    def events(self) -> list[bytes]:
        deltas: list[Json] = [{"role": "assistant", "content": ""}, *({"content": word} for word in self.words)]
        deltas += [{"refusal": word} for word in _words(self.turn.refusal)]
        for position, (name, arguments) in enumerate(self.turn.tool_calls):
            deltas.append({"tool_calls": [{"index": position, **self._call(position, name, "")}]})
            for fragment in _fragments(arguments):
                deltas.append({"tool_calls": [{"index": position, "function": {"arguments": fragment}}]})
        counted = self.turn.usage and (self.request.get("stream_options") or {}).get("include_usage")
        head = self._head("chat.completion.chunk") | ({"usage": None} if counted else {})
        chunks = [
            {**head, "choices": [{"index": index, "delta": delta, "finish_reason": None if delta else self._finish()}]}
            for delta in [*deltas, {}]
            for index in self._indices()
        ]
        if counted:
            chunks.append({**head, "choices": [], "usage": self._usage()})
        return [*map(self._event, chunks), b"data: [DONE]\n\n"]

    def error(self, status: int, message: str) -> Json:
        kind = "server_error" if status >= 500 else "requests" if status == 429 else "invalid_request_error"
        code = {401: "invalid_api_key", 404: "model_not_found", 429: "rate_limit_exceeded"}.get(status)
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def error_event(self, message: str) -> bytes:
        return self._event(self.error(500, message))

    def _event(self, data: Json) -> bytes:
        return f"data: {json.dumps(data, ensure_ascii=False)}\n\n".encode()

    def _logprobs(self) -> Json:
        def entry(token: str, chance: float) -> Json:
            return {"token": token, "logprob": math.log(chance), "bytes": list(token.encode())}

        top = self.request.get("top_logprobs") or 0
        content = [
            entry(word.strip(), chances[word.strip()])
            | {"top_logprobs": [entry(*each) for each in chances.items()][:top]}
            for word, chances in zip(self.words, self.turn.chances, strict=False)
        ]
        return {"content": content, "refusal": None}

    def _indices(self) -> range:
        return range(self.request.get("n") or 1)

    def _head(self, kind: str) -> Json:
        head = {"id": f"chatcmpl-{self.number}", "object": kind, "created": 1, "model": self.request["model"]}
        return head | self.turn.extra

    def _call(self, position: int, name: str, arguments: str) -> Json:
        function = {"name": name, "arguments": arguments}
        call: Json = {"id": f"call_{self.number}_{position}", "type": "function", "function": function}
        if "gemini-3" in self.request["model"] and not position:
            call["extra_content"] = {"google": {"thought_signature": signature_of(call["id"])}}
        return call

    def _finish(self) -> str:
        return {"limit": "length", "tools": "tool_calls", "end": "stop"}[self.ending]

    def _usage(self) -> Json:
        return {
            "prompt_tokens": self.input_tokens,
            "completion_tokens": self.output_tokens,
            "total_tokens": self.input_tokens + self.output_tokens,
            "prompt_tokens_details": {
                "cached_tokens": self.turn.cached_tokens,
                "cache_write_tokens": self.turn.cache_write_tokens,
            },
            "completion_tokens_details": {"reasoning_tokens": self.thinking_tokens},
        }


class AnthropicReply(_Reply):
    def whole(self) -> Json:
        return self._message(self._blocks(), self._stop_reason(), self.output_tokens)

    def events(self) -> list[bytes]:
        events: list[Json] = [{"type": "message_start", "message": self._message([], None, 1)}, {"type": "ping"}]
        for index, block in enumerate(self._blocks()):
            empty: Json
            if block["type"] == "text":
                empty, deltas = {"text": ""}, [{"type": "text_delta", "text": word} for word in self.words]
            elif block["type"] == "thinking":
                empty = {"thinking": "", "signature": ""}
                deltas = [{"type": "thinking_delta", "thinking": word} for word in _words(block["thinking"])]
                deltas.append({"type": "signature_delta", "signature": block["signature"]})
            else:
                fragments = ["", *(_fragments(block["input"]) if block["input"] else [])]
                empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": f} for f in fragments]
            events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        usage = {"usage": {"output_tokens": self.output_tokens}} if self.turn.usage else {}
        ending = {"stop_reason": self._stop_reason(), "stop_sequence": None, **self._stop_details()}
        events += [{"type": "message_delta", "delta": ending, **usage}, {"type": "message_stop"}]
        return [self._event(event) for event in events]

    def error(self, status: int, message: str) -> Json:
        kinds = {401: "authentication", 402: "billing", 403: "permission", 404: "not_found", 429: "rate_limit"}
        kind = "overloaded" if status == 529 else "api" if status >= 500 else kinds.get(status, "invalid_request")
        return {"type": "error", "error": {"type": f"{kind}_error", "message": message}}

    def error_event(self, message: str) -> bytes:
        return self._event(self.error(529, message))

    def _event(self, data: Json) -> bytes:
        return f"event: {data['type']}\ndata: {json.dumps(data, ensure_ascii=False)}\n\n".encode()

    def _blocks(self) -> list[Json]:
        blocks: list[Json] = []
        if self.turn.thinking:
            blocks.append({"type": "thinking", "thinking": self.turn.thinking, "signature": f"signed-{self.number}"})
        if self.text:
            blocks.append({"type": "text", "text": self.text})
        for position, (name, arguments) in enumerate(self.turn.tool_calls):
            blocks.append(
                {"type": "tool_use", "id": f"toolu_{self.number}_{position}", "name": name, "input": arguments}
            )
        return blocks

    def _stop_reason(self) -> str:
        reasons = {"limit": "max_tokens", "tools": "tool_use", "end": "end_turn"}
        return "refusal" if self.turn.refusal else reasons[self.ending]

    def _stop_details(self) -> Json:
        return {"stop_details": {"type": "refusal", "explanation": self.turn.refusal}} if self.turn.refusal else {}

    def _message(self, content: list[Json], stop_reason: str | None, output_tokens: int) -> Json:
        usage = {
            "input_tokens": self.input_tokens - self.turn.cached_tokens - self.turn.cache_write_tokens,
            "cache_read_input_tokens": self.turn.cached_tokens,
            "cache_creation_input_tokens": self.turn.cache_write_tokens,
            "output_tokens": output_tokens,
        }
        head = {"id": f"msg_{self.number}", "type": "message", "role": "assistant", "model": self.request["model"]}
        message = {**head, "content": content, "stop_reason": stop_reason, "stop_sequence": None}
        message |= self._stop_details() if stop_reason else {}
        return {**message, "usage": usage} if self.turn.usage else message
