"""Langfuse's observations and traces, from its tables, its API and its exports to blob storage."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from whonext.datasets.logs import causes
from whonext.datasets.logs.causes import Unreadable
from whonext.datasets.logs.entry import Entry, dollars
from whonext.datasets.logs.records import Record, decoded, first, object_in, record_of, unquoted
from whonext.datasets.logs.related import Related
from whonext.datasets.logs.requests import turns_in
from whonext.datasets.logs.settings import without_defaults
from whonext.datasets.logs.usage import count, tokens_of
from whonext.providers.prices import Tokens
from whonext.wire.chat import Json

_TYPES = ("GENERATION", "SPAN", "EVENT", "AGENT", "TOOL", "CHAIN", "RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL")
_OF_TRACES = frozenset(("session_id", "user_id", "tags", "bookmarked", "html_path", "project_id", "observations"))


def matches(fields: Json) -> bool:
    is_trace = fields.keys() >= {"id", "timestamp", "name", "input"} and not _OF_TRACES.isdisjoint(fields)
    return _type(fields) is not None or (is_trace and "messages" not in fields and "request" not in fields)


def entries(record: Record, related: Related) -> Iterator[Entry | Record]:
    fields = record.fields
    given, output = decoded(fields.get("input")), unquoted(fields.get("output"))
    model = unquoted(first(fields, "model", "provided_model_name"))
    if _type(fields) is None:
        if held := [each for each in decoded(fields.get("observations")) or () if isinstance(each, dict)]:
            yield from (record_of(record.line, {"user_id": fields.get("user_id")} | each) for each in held)
            return
        if related.has_main(_trace_of, unquoted(fields["id"])):  # its generations are the calls
            return
        if turns_in(given) is None or "messages" in object_in(output):  # the latter is a graph's state
            raise Unreadable(causes.APP_TRACE)
    elif _type(fields) not in _TYPES:
        raise Unreadable(causes.UNKNOWN)
    elif _type(fields) != "GENERATION":
        return
    if unquoted(fields.get("level")) == "ERROR":
        raise Unreadable(causes.FAILED)
    if "embed" in str(model):  # before Langfuse had a type for them
        return
    metadata = object_in(fields.get("metadata"))
    settings = {"model": model, "response_format": first(metadata, "response_format", "text_format")}
    settings |= without_defaults(object_in(fields.get("model_parameters")))
    if isinstance(given, list) and (tools := [each["content"] for each in given if _is_tool(each)]):
        given, settings["tools"] = [each for each in given if not _is_tool(each)], tools
    costs = (
        object_in(fields.get("cost_details")).get("total"),
        fields.get("total_cost"),
        fields.get("calculated_total_cost"),
    )
    yield Entry(
        given,
        output,
        settings,
        usage=_usage(fields),
        cost=next(filter(None, map(dollars, costs)), None),
        time=first(fields, "start_time", "timestamp"),
        id=fields.get("id"),
        user=fields.get("user_id"),
        task_type=metadata.get("task_type"),
    )


def _type(fields: Json) -> str | None:
    """None for a trace. The older export of generations has no type."""
    if "trace_id" not in fields and "start_time" not in fields:
        return None
    kind = str(unquoted(fields.get("type", "GENERATION"))).strip().upper()
    is_observation = ("type" in fields and kind in _TYPES) or fields.keys() >= {"trace_id", "model_parameters"}
    return kind if is_observation else None


def _trace_of(fields: Json) -> tuple[object, None] | None:
    return (unquoted(fields.get("trace_id")), None) if _type(fields) == "GENERATION" else None


def _is_tool(message: Any) -> bool:
    """The handler for LangChain adds each tool's definition as a message."""
    match message:
        case {"role": "tool", "content": dict()}:
            return "tool_call_id" not in message
    return False


def _usage(fields: Json) -> Tokens | None:
    """Langfuse counts each token under one name, so `input` leaves out what was cached, and `output` the reasoning."""
    counts = object_in(fields.get("usage_details")) or object_in(fields.get("usage"))
    if "input" not in counts:
        flat = {"prompt_tokens": first(fields, "input_usage", "prompt_tokens", "input_tokens")}
        flat["completion_tokens"] = first(fields, "output_usage", "completion_tokens", "output_tokens")
        return tokens_of(counts) or tokens_of(flat)
    read, output = count(counts, "input"), count(counts, "output")
    cached = count(counts, "input_cached_tokens", "input_cache_read", "cache_read_input_tokens")
    written_1h = count(counts, "input_cache_creation_1h", "input_ephemeral_1h_input_tokens")
    written = count(counts, "input_cache_creation_5m", "input_ephemeral_5m_input_tokens") + written_1h
    written = max(
        written, count(counts, "input_cache_creation", "cache_creation_input_tokens", "input_cache_write_tokens")
    )
    reasoning = count(counts, "output_reasoning_tokens", "output_reasoning")
    # Older JavaScript SDKs sent OpenAI's counts, which include their parts, as the total then shows.
    if count(counts, "total") != read + output or read < cached + written or "cache_read_input_tokens" in counts:
        read, output = read + cached + written, output + reasoning
    return Tokens(read, output, cached, written - written_1h, written_1h, reasoning) if read or output else None
