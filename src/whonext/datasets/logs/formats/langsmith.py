"""LangSmith's runs, and the examples of its datasets."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from whonext.datasets.logs import causes
from whonext.datasets.logs.causes import Unreadable
from whonext.datasets.logs.entry import Entry
from whonext.datasets.logs.records import Record, decoded, first, object_in, record_of
from whonext.datasets.logs.related import Related
from whonext.datasets.logs.requests import turns_in
from whonext.datasets.logs.usage import tokens_of
from whonext.wire.chat import Json


def matches(fields: Json) -> bool:
    return "run_type" in fields or turns_in(_side(fields, "input")) is not None


def entries(record: Record, related: Related) -> Iterator[Entry | Record]:
    fields = record.fields
    if fields.get("run_type", "llm") != "llm":
        yield from (record_of(record.line, run) for run in decoded(fields.get("child_runs")) or ())
        return
    if decoded(fields.get("error")) or fields.get("status") == "error":
        raise Unreadable(causes.FAILED)
    extra, outputs = object_in(fields.get("extra")), object_in(_side(fields, "output"))
    metadata = object_in(extra.get("metadata") or fields.get("metadata"))
    settings = {"model": metadata.get("ls_model_name")} | object_in(extra.get("invocation_params"))
    structured = first(settings | object_in(extra.get("options")), "ls_structured_output_format")
    if structured and "response_format" in settings and not _is_format(settings["response_format"]):
        settings["response_format"] = _format(structured["schema"])
    yield Entry(
        _side(fields, "input"),
        _output(outputs),
        settings | ({"stream": True} if settings.get("streaming") else {}),
        usage=tokens_of(first(outputs, "usage_metadata") or metadata.get("usage_metadata")) or fields,
        cost=fields.get("total_cost"),
        time=fields.get("start_time"),
        id=fields.get("id"),
        user=metadata.get("user_id"),
        task_type=metadata.get("task_type"),
        is_chat="run_type" not in fields,
    )


def _side(fields: Json, side: str) -> Any:
    """A dataset's CSV has a column for each key, such as input_messages."""
    keys = ("messages", "input", "tools") if side == "input" else ("message", "output", "choices", "generations")
    return fields.get(f"{side}s") or {
        key: decoded(fields[f"{side}_{key}"]) for key in keys if f"{side}_{key}" in fields
    }


def _output(outputs: Json) -> Any:
    match outputs:
        case {"generations": [[reply, *_], *_] | [reply, *_]}:
            return reply.get("message") or reply.get("text")
        case {"messages": [*_, reply]}:
            return reply
    return next(iter(outputs.values())) if outputs.keys() in ({"output"}, {"message"}) else outputs


def _format(schema: Json) -> Json:
    """LangChain logs the class that it was given, and its schema apart: as a tool's, or by itself."""
    if "function" not in schema:
        return schema
    return {"title": schema["function"]["name"]} | dict(schema["function"]["parameters"])


def _is_format(logged: Any) -> bool:
    return object_in(logged).get("type") in ("text", "json_object", "json_schema")
