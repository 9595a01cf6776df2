"""Messages as LangChain, ShareGPT, OpenTelemetry and others write them, as providers take them."""

from __future__ import annotations

import json
from collections import deque
from typing import Any

from whonext.datasets.logs import causes
from whonext.datasets.logs.causes import Unreadable
from whonext.datasets.logs.records import decoded, first
from whonext.wire.chat import Json

_SPELLINGS = {
    "system": ("system",),
    "developer": ("developer",),
    "user": ("user", "human"),
    "assistant": ("assistant", "ai", "gpt", "chatgpt", "bing", "bard", "model", "function_call"),
    "tool": ("tool", "observation", "function_response"),
    "function": ("function",),
}
_ROLES = {spelling: role for role, spellings in _SPELLINGS.items() for spelling in spellings}
# Logs add keys that providers refuse.
_SENT = ("name", "tool_call_id", "function_call", "refusal", "cache_control", "reasoning_content", "thinking_blocks")
_CALLS = ("tool_use", "tool_call", "function_call")  # parts that LangChain repeats in tool_calls
_WORDS = ("text", "value", "content")  # the keys that a part may hold them under
_TEXTS = ("text", "input_text", "output_text")


def chat_messages(logged: list[Any]) -> list[Json]:
    """Where a log has no ids for tool calls, each result is that of the earliest call without one."""
    messages = [chat_message(each) for each in logged]
    unanswered: deque[str] = deque()
    for place, message in enumerate(messages):
        if message["role"] == "tool" and "tool_call_id" not in message:
            if not unanswered:
                raise Unreadable(causes.UNPAIRED)
            message["tool_call_id"] = unanswered.popleft()
        elif "tool_calls" in message:
            for index, call in enumerate(message["tool_calls"]):
                call["id"] = call["id"] or f"call_{place}_{index}"
            unanswered = deque(call["id"] for call in message["tool_calls"])
    return messages


def role_of(logged: Any) -> str | None:
    fields = _fields(logged)
    name = str(fields.get("role") or fields.get("from") or fields.get("type")).strip().lower()
    return _ROLES.get(name) or _ROLES.get(name.removesuffix("chunk").removesuffix("message"))


def is_message(logged: Any) -> bool:
    return role_of(logged) is not None or (isinstance(logged, dict) and "role" in logged and "content" in logged)


def chat_message(logged: Any) -> Json:
    if (role := role_of(logged)) is None:
        raise Unreadable(causes.ROLE if isinstance(logged, dict) else causes.MISSHAPEN)
    fields = _fields(logged)
    content = first(fields, "content_parts", "content", "value", "parts", "text")
    extra = fields.get("additional_kwargs") or {}
    calls = decoded(extra.get("tool_calls") or fields.get("tool_calls"))  # the former has the model's own spelling
    if "function_call" in (fields.get("from"), fields.get("role")):
        content, calls = None, decoded(content)
    message = {"role": role, "content": _content(content, has_calls=bool(calls))}
    message |= {key: value for key in _SENT if (value := fields.get(key) or extra.get(key))}
    if calls:
        message["tool_calls"] = [_call(call) for call in (calls if isinstance(calls, list) else [calls])]
    elif message["content"] is None and not message.keys() & {"function_call", "refusal"}:
        message["content"] = ""
    return message


def _fields(logged: Any) -> Json:
    match logged:
        case {"role": str()}:
            return logged  # type: ignore[no-any-return]
        case {"lc": _, "id": [*_, kind], "kwargs": dict(fields)}:
            return {"type": kind} | fields
        case {"type": kind, "data": dict(fields)}:
            return {"type": kind} | fields
        case [str(role), content]:
            return {"role": role, "content": content}
    return logged if isinstance(logged, dict) else {}


def _content(content: Any, *, has_calls: bool) -> str | list[Json] | None:
    if content is None or isinstance(content, str):
        return content
    parts = [content] if isinstance(content, dict) else content
    if not isinstance(parts, list) or not all(isinstance(part, str) or _is_part(part) for part in parts):
        return as_text(content)  # some exporters parse a text that happens to be JSON
    parts = [_part(part) for part in parts]
    return [
        part for part in parts if part["type"] != "reasoning" and not (has_calls and part["type"] in _CALLS)
    ] or None


def _is_part(part: Any) -> bool:
    return isinstance(part, dict) and (isinstance(part.get("type"), str) or part.keys() == {"text"})


def _part(part: str | Json) -> Json:
    match part:
        case str():
            return {"type": "text", "text": part}
        case {"type": "image" | "image_url", "url": str(url)}:
            return {"type": "image_url", "image_url": {"url": url}}
        case {"type": "image", "mime_type": kind} if data := first(part, "base64", "data"):
            return {"type": "image_url", "image_url": {"url": f"data:{kind};base64,{data}"}}
    if part.get("type", "text") not in _TEXTS:
        return {key: value for key, value in part.items() if value is not None}
    if part.keys().isdisjoint(_WORDS):
        raise Unreadable(causes.NO_TEXT)
    text = first(part, *_WORDS) or ""
    markers = {key: part[key] for key in ("cache_control", "prompt_cache_breakpoint") if part.get(key)}
    return {"type": "text", "text": as_text(text.get("value", text) if isinstance(text, dict) else text), **markers}


def _call(call: Json) -> Json:
    if call.get("type") == "custom":
        return {"id": call.get("id"), "type": "custom", "custom": call["custom"]}
    called = call.get("function") or call
    arguments = called.get("arguments", called.get("args"))
    function = {"name": called["name"], "arguments": as_text({} if arguments is None else arguments)}
    signed = {"extra_content": call["extra_content"]} if call.get("extra_content") else {}  # Gemini needs it back
    return {"id": call.get("id"), "type": "function", "function": function, **signed}


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
