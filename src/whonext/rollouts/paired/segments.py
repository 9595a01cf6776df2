"""A segment is one task type and one kind of request. Each is served only on its own evidence."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from whonext.core.settings import digest_of
from whonext.core.task import Task
from whonext.wire.chat import has_tool_results, runs_provider_tools, text_of

LONG = 32_000  # characters, or about 8,000 tokens
TOOLS = "tools"


def kind_of_request(task: Task, *, streamed: bool) -> str | None:
    """What sets it apart from a short question in plain text. None where no plan can be proven on such a request."""
    request = task.request or {}
    messages = request.get("messages") or [{"role": "user", "content": task.text}]
    if runs_provider_tools(request) or has_tool_results(messages):
        return None
    parts = [part for message in messages if isinstance(message.get("content"), list) for part in message["content"]]
    tools = request.get("tools") or request.get("functions")
    traits = [
        tools and f"{TOOLS} {digest_of(_names_in(tools))[:6]}",
        _format_of(request),
        *sorted({str(part.get("type"))[:20] for part in parts} - {"text"}),
        any(message["role"] == "assistant" for message in messages) and "later turn",
        sum(len(text_of(message)) for message in messages) > LONG and "long",
        (request.get("n") or 1) > 1 and "several choices",
        request.get("reasoning_effort") and f"{request['reasoning_effort']!s:.20} effort",
        streamed and "streamed",
    ]
    return ", ".join(trait for trait in traits if trait)


def offers_tools(kind: str) -> bool:
    return kind.partition(" ")[0] == TOOLS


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
    """A schema is known by its fields, since an app may fill in their values for each request."""
    match request.get("response_format"):
        case {"type": "json_schema", "json_schema": {"schema": {"properties": dict(fields)}}}:
            return f"JSON {digest_of(sorted(fields))[:6]}"
        case {"type": "json_schema" | "json_object"}:
            return "JSON"
    return None


def _names_in(tools: object) -> list[str]:
    listed = [tool for tool in tools if isinstance(tool, dict)] if isinstance(tools, list) else []
    described = (tool.get("function") or tool.get("custom") or tool for tool in listed)
    return sorted(str(each.get("name")) for each in described if isinstance(each, dict))
