"""Anthropic's replies and stream events as OpenAI's completions and chunks."""

from __future__ import annotations

import time

from msgspec.json import decode, encode

from whonext.wire import errors
from whonext.wire.blocks import Translator
from whonext.wire.chat import NATIVE_PART, Json, message_of
from whonext.wire.native import NATIVE

_FINISH_REASONS = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
    "refusal": "content_filter",
}
_OFF_SCHEMA = "the reply did not match its schema, and Anthropic says to discard it"
_THINKING = ("thinking", "redacted_thinking")
_TRANSLATED = ("text", "tool_use", *_THINKING)


def to_completion(reply: Json) -> Json:
    blocks = reply["content"]
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    calls = [_call(block) for block in blocks if block["type"] == "tool_use"]
    message: Json = {"role": "assistant", "content": text or (None if calls else "")}
    if calls:
        message["tool_calls"] = calls
    if thinking := [block for block in blocks if block["type"] in _THINKING]:
        message["thinking_blocks"] = thinking
        if reasoning := "".join(block.get("thinking", "") for block in thinking):
            message["reasoning_content"] = reasoning
    choice = {"index": 0, "message": message | _refusal(reply), "finish_reason": _finish_reason(reply)}
    if reply.get("stop_reason") == "schema_enforcement_failed":
        choice |= {"finish_reason": "error", "error": _OFF_SCHEMA}
    return {**_head(reply, "chat.completion"), "choices": [choice], "usage": _usage(reply.get("usage") or {})}


def with_original(completion: Json, reply: Json) -> Json:
    """For a Messages client. A turn that paused after a web search has no text, and is a reply all the same."""
    if any(block["type"] not in _TRANSLATED for block in reply["content"]):
        message_of(completion)[NATIVE_PART] = True
    return completion | {NATIVE: reply}


class EventTranslator(Translator):
    def __init__(self) -> None:
        super().__init__()
        self._usage: Json = {}
        self._blocks: dict[int, Json] = {}  # by Anthropic's index
        self._ending: Json = {}  # stop_reason and stop_details

    def chunks(self, event: bytes) -> list[Json]:
        return self._translated(decode(event))

    def _translated(self, data: Json) -> list[Json]:
        match data.get("type"):
            case "message_start":
                self._head = _head(data["message"], "chat.completion.chunk")
                # The output count here is a placeholder, which must not pass for the final one.
                self._usage = {**(data["message"].get("usage") or {}), "output_tokens": 0}
                return [self._chunk({"role": "assistant", "content": ""}) | {"usage": _usage(self._usage)}]
            case "content_block_start" | "message_stop" if not self._head:
                raise ValueError("no message_start")
            case "content_block_start":
                delta = self._start(data["index"], data["content_block"])
            case "content_block_delta":
                delta = self._extend(data["index"], data["delta"])
            case "content_block_stop" if (block := self._blocks[data["index"]])["type"] == "tool_use":
                delta = self._close_call(data["index"], _call(block))  # no arguments stream as "", which isn't JSON
            case "message_delta":
                self._ending |= {key: value for key, value in data["delta"].items() if value}
                self._usage |= {key: count for key, count in (data.get("usage") or {}).items() if count}  # totals
                return [{**self._head, "choices": [], "usage": _usage(self._usage)}]
            case "message_stop":
                return self._finish()
            case "error":
                raise errors.reported(data)
            case _:  # pings, and the new kinds of event that Anthropic may add
                return []
        return [self._chunk(delta)] if delta else []

    def _start(self, index: int, block: Json) -> Json | None:
        self._blocks[index] = dict(block)  # the event itself may be passed on
        if block["type"] == "tool_use":
            return self._open_call(index, _call(block, whole=False))
        return {"content": block["text"]} if block.get("text") else None

    def _extend(self, index: int, delta: Json) -> Json | None:
        block = self._blocks[index]
        match delta["type"]:
            case "text_delta":
                return {"content": delta["text"]}
            case "thinking_delta" if delta["thinking"]:
                block["thinking"] += delta["thinking"]
                return {"reasoning_content": delta["thinking"]}
            case "signature_delta":
                block["signature"] = delta["signature"]
            case "input_json_delta" if block["type"] == "tool_use" and delta["partial_json"]:
                return self._extend_call(index, delta["partial_json"])
        return None

    def _finish(self) -> list[Json]:
        if self._ending.get("stop_reason") == "schema_enforcement_failed":
            raise errors.reported(_OFF_SCHEMA)
        self.ended = True
        # The blocks go whole and in one chunk, because OpenAI's SDKs can't merge lists whose items have no index.
        thinking = [block for block in self._blocks.values() if block["type"] in _THINKING]
        delta = {"thinking_blocks": thinking} if thinking else {}
        return [self._chunk(delta | _refusal(self._ending), _finish_reason(self._ending))]


class EventRelay(EventTranslator):
    """For a Messages client. Every event rides on a chunk, which is blank if the event has no translation."""

    def __init__(self) -> None:
        super().__init__()
        self._closing: list[Json] = []

    def chunks(self, event: bytes) -> list[Json]:
        data = decode(event)
        chunks, kind = self._translated(data), data["type"]
        if kind in ("message_delta", "message_stop"):
            self._closing.append(data)
            return [chunks[0] | {NATIVE: self._closing}] if self.ended else chunks
        if kind == "content_block_start" and data["content_block"]["type"] not in _TRANSLATED:
            chunks = [self._chunk({NATIVE_PART: True})]
        elif not chunks and self._head:
            chunks = [self._chunk({})]
        for chunk in chunks:
            chunk[NATIVE] = [data]
        return chunks


def _head(message: Json, kind: str) -> Json:
    return {"id": message["id"], "object": kind, "created": int(time.time()), "model": message["model"]}


def _call(block: Json, *, whole: bool = True) -> Json:
    arguments = encode(block["input"]).decode() if whole else ""
    return {"id": block["id"], "type": "function", "function": {"name": block["name"], "arguments": arguments}}


def _finish_reason(ending: Json) -> str:
    return _FINISH_REASONS.get(ending.get("stop_reason") or "", "stop")


def _refusal(ending: Json) -> Json:
    if ending.get("stop_reason") != "refusal":
        return {}
    return {"refusal": (ending.get("stop_details") or {}).get("explanation") or "The model declined to answer."}


def _usage(usage: Json) -> Json:
    """Anthropic's input_tokens leaves out what was read from or written to the cache. OpenAI's count includes it."""
    cached = usage.get("cache_read_input_tokens") or 0
    written = usage.get("cache_creation_input_tokens") or 0
    prompt = (usage.get("input_tokens") or 0) + cached + written
    output = usage.get("output_tokens") or 0
    details = {"cached_tokens": cached, "cache_write_tokens": written}
    if written_1h := (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens"):
        details["cache_write_1h_tokens"] = written_1h
    translated = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
    if thinking := (usage.get("output_tokens_details") or {}).get("thinking_tokens"):
        translated["completion_tokens_details"] = {"reasoning_tokens": thinking}
    translated |= {key: usage[key] for key in ("speed", "inference_geo") if usage.get(key)}  # they set the rates
    return {**translated, "prompt_tokens_details": details}
