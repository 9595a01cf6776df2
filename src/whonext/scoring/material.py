"""What a model that rates a reply is shown: all that the reply rests on."""

from __future__ import annotations

from typing import Any

from whonext.core.task import Reply, Task
from whonext.wire.chat import Json, calls_in, message_for, text_of
from whonext.wire.reasoning import without_reasoning


def setting_of(task: Task) -> dict[str, Any]:
    """JSON data. An image or a file is there as its number among those that `asking` attaches."""
    request, told, attached = task.request or {}, [], 0
    for message in request.get("messages", ()):
        first, attached = attached + 1, attached + len(_attachments(message))
        more = {
            "tool_calls": message.get("tool_calls") or message.get("function_call"),
            "result_of": message.get("tool_call_id"),
            "attachments": [*range(first, attached + 1)],
        }
        told.append({"role": message["role"], "text": text_of(message), **_given(more)})
    terms = {"tools": request.get("tools") or request.get("functions"), "format": request.get("response_format")}
    return _given(terms) | ({"conversation": told} if len(told) > 1 or attached else {"task": task.text})


def said_in(reply: Reply) -> str | Json:
    text, calls = without_reasoning(reply.text), calls_in(message_for(reply))
    return {"text": text, "tool_calls": calls} if calls else text


def asking(question: str, task: Task) -> Json:
    """A chat request, with the task's images and files before the question."""
    attached = [part for message in (task.request or {}).get("messages", ()) for part in _attachments(message)]
    content = [*attached, {"type": "text", "text": question}] if attached else question
    return {"messages": [{"role": "user", "content": content}]}


def _attachments(message: Json) -> list[Json]:
    parts = message["content"] if isinstance(message.get("content"), list) else ()
    return [part for part in parts if part.get("type") in ("image_url", "file", "input_audio")]


def _given(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}
