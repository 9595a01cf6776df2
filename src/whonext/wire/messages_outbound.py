"""Completions and chunks as the messages and events that a Messages client reads. Anthropic's own pass through."""

from __future__ import annotations

from msgspec.json import decode, encode

from whonext.wire.blocks import Blocks
from whonext.wire.chat import Json, is_cut_off, message_of, text_of
from whonext.wire.chat_stream import PULSE
from whonext.wire.messages_inbound import UNSIGNED
from whonext.wire.native import NATIVE
from whonext.wire.reasoning import reasoning_in

_STREAMED = {"text": "text_delta", "thinking": "thinking_delta"}


def to_message(completion: Json, *, thinking: bool) -> Json:
    """Raises `ValueError` for a tool call whose arguments are not a JSON object."""
    if isinstance(own := completion.get(NATIVE), dict):
        return own | {"id": completion["id"], "usage": _usage(completion, own)}
    message = message_of(completion)
    blocks: list[Json] = []
    if thinking and (thought := reasoning_in(message)):
        blocks.append({"type": "thinking", "thinking": thought, "signature": UNSIGNED})
    if text := text_of(message):
        blocks.append({"type": "text", "text": text})
    blocks += _tool_uses(completion)
    return _shell(completion) | {"content": blocks, "usage": _usage(completion, {})} | _stop(completion)


class EventWriter:
    """One reply's events. An agent that failed while thinking may be followed by another, in the same message."""

    def __init__(self, *, thinking: bool) -> None:
        self._thinking = thinking
        self._events: list[Json] = []
        self._started = False
        self._blocks = Blocks()
        self._last: Json = {}  # Anthropic's message_delta

    def events(self, chunk: Json) -> list[Json]:
        self._take(chunk)
        events, self._events = self._events, []
        return events

    def ending(self, completion: Json, chunks: list[Json]) -> list[Json]:
        """The last but one is the message_delta. Raises as `to_message` does, since clients would run half a call."""
        if isinstance(own := completion.get(NATIVE), dict):
            self._replay(own, completion)
        else:
            for chunk in chunks:
                self._take(chunk)
        self._start(completion)
        # Other providers' calls go whole, since their pieces may interleave and a block's may not.
        for block in () if own else _tool_uses(completion):
            self._whole(block)
        self._close()
        last = self._last if own and self._last else {"delta": _stop(completion)}
        last = last | {"type": "message_delta", "usage": _usage(completion, last)}
        return [*self._events, last, {"type": "message_stop"}]

    def _take(self, chunk: Json) -> None:
        if chunk.get("choices") is PULSE:
            self._events.append({"type": "ping"})
        elif (own := chunk.get(NATIVE)) is not None:
            for event in own:
                self._relay(event, chunk)
        else:
            self._start(chunk)
            for choice in chunk.get("choices") or ():
                delta = choice.get("delta") or {}
                if self._thinking and (thought := reasoning_in(delta)):
                    self._write("thinking", thought)
                if text := text_of(delta):
                    self._write("text", text)

    def _relay(self, event: Json, chunk: Json) -> None:
        kind = event["type"]
        self._start(chunk, event if kind == "message_start" else None)
        if kind == "content_block_start":
            self._open(event["content_block"], relayed=True)
        elif kind == "message_delta":
            self._last = event
        elif kind in ("content_block_delta", "content_block_stop"):
            self._events.append(event | {"index": self._blocks[-1].index})
            self._blocks[-1].closed = kind == "content_block_stop"
        elif kind not in ("message_start", "message_stop"):
            self._events.append(event)

    def _replay(self, message: Json, completion: Json) -> None:
        """A reply that came to us whole."""
        ending = {key: message.get(key) for key in ("stop_reason", "stop_sequence", "stop_details", "container")}
        self._last = {"delta": ending, "usage": message.get("usage")}
        self._start(completion, {"message": message | dict.fromkeys(ending) | {"content": []}})
        for block in message["content"]:
            self._whole(block)

    def _start(self, head: Json, event: Json | None = None) -> None:
        if not self._started:
            self._started = True
            message = event["message"] | {"id": head["id"]} if event else _shell(head)
            self._events.append({**(event or {}), "type": "message_start", "message": message})

    def _whole(self, block: Json) -> None:
        if (kind := block["type"]) in _STREAMED:
            self._open(block | {kind: ""})
            self._delta(_STREAMED[kind], **{kind: block[kind]})
        elif "input" in block:
            self._open(block | {"input": {}})
            self._delta("input_json_delta", partial_json=encode(block["input"]).decode())
        else:
            self._open(block)

    def _write(self, kind: str, text: str) -> None:
        if (block := self._blocks.by_key.get(kind)) is None or block.closed or block.relayed:
            self._open({"type": kind, kind: ""} | ({"signature": ""} if kind == "thinking" else {}))
        self._delta(_STREAMED[kind], **{kind: text})

    def _open(self, content: Json, *, relayed: bool = False) -> None:
        self._close()
        block = self._blocks.open(content["type"], content, relayed=relayed)
        self._events.append({"type": "content_block_start", "index": block.index, "content_block": content})

    def _delta(self, kind: str, **fields: str) -> None:
        delta = {"type": kind, **fields}
        self._events.append({"type": "content_block_delta", "index": self._blocks[-1].index, "delta": delta})

    def _close(self) -> None:
        if self._blocks and not (block := self._blocks[-1]).closed:
            if block.content["type"] == "thinking":
                self._delta("signature_delta", signature=block.content.get("signature") or UNSIGNED)
            self._events.append({"type": "content_block_stop", "index": block.index})
            block.closed = True


def _shell(head: Json) -> Json:
    message = {"id": head["id"], "type": "message", "role": "assistant", "model": head.get("model") or ""}
    usage = {"input_tokens": 0, "output_tokens": 0}
    return message | {"content": [], "stop_reason": None, "stop_sequence": None, "usage": usage}


def _tool_uses(completion: Json) -> list[Json]:
    """A call that a limit cut off is left out."""
    blocks = []
    for call in message_of(completion).get("tool_calls") or ():
        block = {"type": "tool_use", "id": call.get("id") or "", "name": call["function"]["name"]}
        try:
            blocks.append(block | {"input": decode(_arguments(call), type=dict)})
        except ValueError:
            if not is_cut_off(completion):
                raise
    return blocks


def _arguments(call: Json) -> str:
    arguments = call["function"].get("arguments") or "{}"
    return arguments if isinstance(arguments, str) else encode(arguments).decode()


def _stop(completion: Json) -> Json:
    message, finish = message_of(completion), completion["choices"][0].get("finish_reason")
    if finish == "length":
        reason = "max_tokens"
    elif finish == "content_filter" or message.get("refusal"):
        reason = "refusal"
    else:
        reason = "tool_use" if message.get("tool_calls") else "end_turn"
    return {"stop_reason": reason, "stop_sequence": None}


def _usage(completion: Json, own: Json) -> Json:
    """Of all the steps. Anthropic's input_tokens leaves out what was read from or written to the cache."""
    usage = completion["usage"]
    details = usage.get("prompt_tokens_details") or {}
    read, written = details.get("cached_tokens") or 0, details.get("cache_write_tokens") or 0
    counts = {
        "input_tokens": max(0, usage["prompt_tokens"] - read - written),
        "output_tokens": usage["completion_tokens"],
    }
    if thought := (usage.get("completion_tokens_details") or {}).get("reasoning_tokens"):
        counts["output_tokens_details"] = {"thinking_tokens": thought}
    return (own.get("usage") or {}) | counts | {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
