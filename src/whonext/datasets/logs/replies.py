"""A logged output as a chat completion."""

from __future__ import annotations

from typing import Any

from whonext.core.errors import CallFailed
from whonext.datasets.logs import causes
from whonext.datasets.logs.causes import Unreadable
from whonext.datasets.logs.messages import as_text, chat_messages, role_of
from whonext.datasets.logs.records import decoded, first, is_damaged
from whonext.wire import messages_replies, responses_replies
from whonext.wire.chat import Json, text_of
from whonext.wire.errors import MISSHAPEN

_ITEMS = ("function_call", "custom_tool_call", "reasoning", "web_search_call", "file_search_call")
_SPEECH = ("content", "parts", "value", "kwargs", "data", "tool_calls", "function_call", "refusal")
_ENDINGS = {"max_tokens": "length", "length": "length", "content_filter": "content_filter"}


def completion_of(output: Any) -> Json | None:
    """None if there is none that can be read. JSON of no known shape is what the model wrote."""
    if output is None or output in ("", "null", {}, []) or is_damaged(output):
        return None
    try:
        return _known(decoded(output)) or _of_messages([{"role": "assistant", "content": as_text(output)}])
    except CallFailed:
        raise Unreadable(causes.FAILED) from None
    except MISSHAPEN:
        return None


def _known(output: Any) -> Json | None:
    match output:
        case {"choices": [{"message": dict()}, *_] as choices}:
            choices = [choice | {"message": _message([choice["message"]])} for choice in choices]
            head = {key: output[key] for key in ("id", "created", "model", "service_tier") if output.get(key)}
            return head | {"choices": choices, "usage": first(output, "usage", "usage_metadata")}
        case {"object": "response", "output": list()} | {"output": [{"type": "message", "role": "assistant"}, *_]}:
            completion = responses_replies.to_completion({"id": "", "model": None} | output)
            return completion | {"usage": completion["usage"] or output.get("usage_metadata")}
        case {"type": str(kind)} if kind in _ITEMS or (kind == "message" and _is_item(output)):
            return _known({"object": "response", "output": [output]})
        case [dict(), *_] if any(each.get("type") in _ITEMS or _is_item(each) for each in output):
            return _known({"object": "response", "output": output})
        case [{"type": "text", "text": _} | {"type": "tool_use" | "thinking"}, *_]:
            return _of_messages([{"role": "assistant", "content": output}])
        case {"stop_reason": _, "content": list()}:
            return _of_messages([{"role": "assistant"} | output])
        case {"tool_calls": [dict(), *_]}:
            return _of_messages([{"role": "assistant"} | output])
    messages = output if isinstance(output, list) else [output]
    return _of_messages(messages) if messages and all(map(_is_reply, messages)) else None


def _is_reply(message: Any) -> bool:
    return role_of(message) == "assistant" and isinstance(message, dict) and not message.keys().isdisjoint(_SPEECH)


def _is_item(message: Json) -> bool:
    match message:
        case {"type": "message", "content": [{"type": "output_text" | "refusal"}, *_]}:
            return True
    return False


def _of_messages(logged: list[Any]) -> Json:
    message = _message(logged)
    about = logged[-1].get("kwargs") or logged[-1]
    about = (about.get("response_metadata") or {}) | about
    ending = _ENDINGS.get(
        first(about, "finish_reason", "stop_reason"), "tool_calls" if "tool_calls" in message else "stop"
    )
    completion = {"choices": [{"index": 0, "message": message, "finish_reason": ending}]}
    found = {"model": first(about, "model", "model_name"), "usage": first(about, "usage_metadata", "usage")}
    return completion | {key: value for key, value in found.items() if value}


def _message(logged: list[Any]) -> Json:
    """Some logs have a reply's text and its tool calls as messages of their own."""
    messages = chat_messages([{"role": "assistant"} | each if role_of(each) is None else each for each in logged])
    for message in messages:
        if isinstance(message["content"], list):
            blocks = messages_replies.to_completion({"id": "", "model": "", "content": message["content"]})
            message.update(blocks["choices"][0]["message"])
    if len(messages) == 1:
        return messages[0]
    calls = [call for message in messages for call in message.get("tool_calls", ())]
    text = "\n\n".join(filter(None, map(text_of, messages)))
    return (
        {"role": "assistant", "content": text or None, "tool_calls": calls}
        if calls
        else messages[-1] | {"content": text}
    )
