"""A segment is one task type and one kind of request. Each is served only on its own evidence."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from whonext.core.episode import unit_of
from whonext.core.task import Task
from whonext.wire.chat import brings_results, runs_provider_tools, text_of

LONG = 32_000  # characters, or about 8,000 tokens
_FILLED_IN = ("description", "title", "enum", "const", "default", "examples")


def kind_of_request(task: Task, variant: str, *, streamed: bool) -> str | None:
    """What sets it apart from a short question in plain text. None where no plan can be proven on such a request."""
    request = task.request or {}
    messages = request.get("messages") or [{"role": "user", "content": task.text}]
    if runs_provider_tools(request):
        return None
    parts = [part for message in messages if isinstance(message.get("content"), list) for part in message["content"]]
    tools = request.get("tools") or request.get("functions")
    traits = [
        tools and f"tools {_digest(tools)}",
        isinstance(choice := request.get("tool_choice"), dict) and f"forced {_digest(choice)}",
        _format_of(request),
        *sorted({str(part.get("type"))[:20] for part in parts} - {"text"}),
        any(message["role"] == "assistant" for message in messages) and "later turn",
        brings_results(messages) and messages[-1]["role"] == "user" and "interrupted",
        sum(len(text_of(message)) for message in messages) > LONG and "long",
        (request.get("n") or 1) > 1 and "several choices",
        request.get("reasoning_effort") and f"{request['reasoning_effort']!s:.20} effort",
        variant,
        streamed and "streamed",
    ]
    return ", ".join(trait for trait in traits if trait)


def digest_of_request(task: Task, kind: str, *, with_metadata: bool) -> str:
    """Equal for a repeat. A function is given the metadata, so for one that is part of what is asked."""
    asked = task.request["messages"] if task.request else task.text
    with suppress(TypeError, ValueError):  # several times as quick as `unit_of` on a long conversation
        asked = hashlib.sha1(msgspec.json.encode(asked), usedforsecurity=False).digest()
    return unit_of((task.task_type, kind, asked, task.metadata if with_metadata else None))


def segment_of(task_type: str | None, kind: str) -> str:
    return f"{task_type or ''}\n{kind}"  # no type holds a line break


def parts_of(segment: str) -> tuple[str | None, str]:
    task_type, _, kind = segment.partition("\n")
    return task_type or None, kind


def name_of(segment: str) -> str:
    task_type, kind = parts_of(segment)
    name = task_type or "tasks with no type"
    return f"{name} ({kind})" if kind else name


def _format_of(request: Mapping[str, Any]) -> str | None:
    match request.get("response_format"):
        case {"type": "json_schema", "json_schema": {"schema": schema}}:
            return f"JSON {_digest(schema)}"
        case {"type": "json_schema" | "json_object"}:
            return "JSON"
    return None


def _digest(schemas: object) -> str:
    return unit_of(_structure(schemas))[:6]


def _structure(schema: object) -> str:
    """Its names and types in any order, without the words and values that an app may fill in for each request."""
    if isinstance(schema, dict):
        kept = (key for key, value in schema.items() if key not in _FILLED_IN or isinstance(value, dict))
        return f"{{{','.join(sorted(f'{key}:{_structure(schema[key])}' for key in kept))}}}"
    return f"[{','.join(sorted(map(_structure, schema)))}]" if isinstance(schema, list) else str(schema)
