"""A Responses provider's replies and stream events as completions and chunks."""

from __future__ import annotations

import re
from collections.abc import Callable

from msgspec.json import decode

from whonext.wire import errors
from whonext.wire.blocks import Translator
from whonext.wire.chat import Json
from whonext.wire.native import NATIVE
from whonext.wire.responses_items import call_id_of

Keep = Callable[[list[Json]], None]
"""Is given a finished reply's output items."""

_TEXTS = {
    "response.output_text.delta": "content",
    "response.refusal.delta": "refusal",
    "response.reasoning_summary_text.delta": "reasoning_content",
    "response.reasoning_text.delta": "reasoning_content",
}
_ARGUMENTS = ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta")
_EVENT_NAME = re.compile(r"[\w.]+")  # it is sent on as a line of the stream


def to_completion(reply: Json) -> Json:
    message = _message(reply["output"])
    choice = {"index": 0, "message": message, "finish_reason": _finish_reason(reply, "tool_calls" in message)}
    return {**_head(reply, "chat.completion"), "choices": [choice], "usage": _usage(reply)}


def _message(items: list[Json]) -> Json:
    parts = [part for item in items if item["type"] == "message" for part in item["content"]]
    thoughts = [item.get("summary") or item.get("content") or () for item in items if item["type"] == "reasoning"]
    fields = {
        "refusal": "".join(part["refusal"] for part in parts if part["type"] == "refusal"),
        "reasoning_content": "\n\n".join(part["text"] for thought in thoughts for part in thought),
        "tool_calls": [_call(item) for item in items if call_id_of(item)],
        "images": [{"id": item.get("id")} for item in items if item["type"] == "image_generation_call"],
    }
    text = "".join(part["text"] for part in parts if part["type"] == "output_text")
    content = text or (None if fields["tool_calls"] or fields["refusal"] else "")
    return {"role": "assistant", "content": content, **{key: value for key, value in fields.items() if value}}


def _call(item: Json) -> Json:
    """A call of one of OpenAI's built-in tools counts as a function's, so that its loop stays with the agent."""
    if item["type"] == "custom_tool_call":
        return {"id": item["call_id"], "type": "custom", "custom": {"name": item["name"], "input": item["input"]}}
    function = {"name": item["type"], "arguments": "{}"}
    if item["type"] == "function_call":
        function = {"name": item["name"], "arguments": item.get("arguments") or ""}
    return {"id": call_id_of(item), "type": "function", "function": function}


class EventTranslator(Translator):
    """If it `passes` the events on, each rides on a chunk, which may be blank."""

    def __init__(self, keep: Keep, *, passes: bool) -> None:
        super().__init__()
        self._keep, self._passes = keep, passes
        self._written: set[int] = set()  # the output_index of each item whose text came in deltas
        self._done: list[Json] = []

    def chunks(self, event: bytes) -> list[Json]:
        if event.startswith(b"[DONE]"):
            return []
        data = decode(event)
        if data.get("error") or data["type"] == "error":
            raise errors.reported(data)
        if not _EVENT_NAME.fullmatch(kind := data["type"]):
            raise ValueError("the event's type")
        if "response" in data:
            self._head = _head(data["response"], "chat.completion.chunk")
        chunk = self._chunk(delta := self._delta(kind, data))
        if kind in ("response.completed", "response.incomplete", "response.failed"):
            reply = data["response"]
            chunk = self._chunk(delta, _finish_reason(reply, bool(self._calls))) | {"usage": _usage(reply)}
            reply["output"] = reply.get("output") or self._done  # some servers don't repeat it
            self._keep(reply["output"])
            self.ended = True
        if self._passes:
            chunk[NATIVE] = [data]
        return [chunk] if self._passes or self.ended or delta else []

    def _delta(self, kind: str, data: Json) -> Json:
        if kind in _TEXTS:
            self._written.add(data["output_index"])
            return {_TEXTS[kind]: data["delta"]}
        if kind in _ARGUMENTS:
            return self._extend_call(data["output_index"], data["delta"])
        if kind == "response.created":
            return {"role": "assistant", "content": ""}
        if kind == "response.output_item.added" and data["item"]["type"] in ("function_call", "custom_tool_call"):
            return self._open_call(data["output_index"], _call(data["item"] | {"arguments": "", "input": ""}))
        if kind == "response.output_item.done":
            self._done.append(item := data["item"])
            if call_id_of(item):
                return self._close_call(data["output_index"], _call(item))
            if data["output_index"] not in self._written:
                return {key: value for key, value in _message([item]).items() if value and key != "role"}
        return {}


def _head(reply: Json, kind: str) -> Json:
    head = {"id": reply["id"], "object": kind, "created": int(reply.get("created_at") or 0), "model": reply["model"]}
    return head | {"service_tier": reply["service_tier"]} if reply.get("service_tier") else head


def _finish_reason(reply: Json, called: bool) -> str:
    if reply.get("status") in ("failed", "cancelled"):
        raise errors.reported(reply.get("error") or "the model failed in mid-reply")
    if reply.get("status") == "incomplete":
        reason = (reply.get("incomplete_details") or {}).get("reason")
        return "content_filter" if reason == "content_filter" else "length"
    return "tool_calls" if called else "stop"


def _usage(reply: Json) -> Json | None:
    if not (usage := reply.get("usage")):
        return None
    names = {"input_tokens": "prompt_tokens", "output_tokens": "completion_tokens"}
    names |= {f"{theirs}_details": f"{ours}_details" for theirs, ours in names.items()}
    return {names.get(key, key): value for key, value in usage.items()}
