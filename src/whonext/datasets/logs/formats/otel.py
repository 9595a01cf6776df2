"""OpenTelemetry's GenAI spans, in OTLP's JSON or flat, under the present conventions and the earlier ones."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from whonext.datasets.logs import causes
from whonext.datasets.logs.causes import Unreadable
from whonext.datasets.logs.entry import Entry
from whonext.datasets.logs.messages import as_text
from whonext.datasets.logs.records import Record, decoded, first, object_in
from whonext.datasets.logs.related import Related
from whonext.datasets.logs.requests import Protocol
from whonext.wire.chat import Json

_CALLS = ("chat", "text_completion", "generate_content", "completion")
_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_ERROR = (2, "ERROR", "STATUS_CODE_ERROR", "Error")
_COUNTS = {
    "prompt_tokens": ("input_tokens", "prompt_tokens"),  # with the cache's
    "completion_tokens": ("output_tokens", "completion_tokens"),
    "cached_tokens": ("cache_read.input_tokens", "cache_read_input_tokens"),
    "cache_write_tokens": ("cache_creation.input_tokens", "cache_write.input_tokens", "cache_creation_input_tokens"),
    "reasoning_tokens": ("reasoning.output_tokens", "reasoning_tokens"),
}


def matches(fields: Json) -> bool:
    is_span = _id(fields) is not None and ("kind" in fields or "start_time_unix_nano" in fields)
    return is_span or _is_event(fields) or any("gen_ai." in name for name in (*fields, *_attributes(fields)))


def entries(record: Record, related: Related) -> Iterator[Entry]:
    fields = record.fields
    if _is_event(fields):
        if _link(fields) and not related.has_main(_link, fields.get("span_id")):
            raise Unreadable(causes.NO_SPAN)
        return
    span = _attributes(fields) or {name.removeprefix("attributes."): value for name, value in fields.items()}
    operation = first(span, "gen_ai.operation.name", "llm.request.type")
    if operation not in _CALLS and (operation or not first(span, "gen_ai.request.model", "gen_ai.input.messages")):
        return
    if span.get("error.type") or first(object_in(fields.get("status")), "code", "status_code") in _ERROR:
        raise Unreadable(causes.FAILED)
    events = decoded(fields.get("events")) or []
    given, output = _conversation(span, events)
    if not given and fields.get("span_id"):
        given, output = _conversation(span, related.parts(_link, fields["span_id"]))
    if not given:
        raise Unreadable(causes.NOT_CAPTURED)
    settings = _under(span, "gen_ai.request.") | {"n": span.get("gen_ai.request.choice.count")}
    settings["model"] = first(span, "gen_ai.request.model", "gen_ai.response.model")
    settings["tools"] = span.get("gen_ai.tool.definitions") or _numbered(span, "llm.request.functions.")
    if schema := object_in(span.get("gen_ai.request.structured_output_schema")):
        settings["response_format"] = schema.get("schema", schema)
    elif span.get("gen_ai.output.type") == "json":
        settings.setdefault("response_format", {"type": "json_object"})
    usage = _under(span, "gen_ai.usage.")
    yield Entry(
        given,
        output,
        settings,
        usage={ours: first(usage, *theirs) for ours, theirs in _COUNTS.items()},
        cost=usage.get("cost"),
        time=first(fields, "start_time_unix_nano", "start_time", "timestamp"),
        id=_id(fields),
        user=first(span, "user.id", "enduser.id"),
        protocol=Protocol.CHAT,
    )


def _id(span: Json) -> Any:
    return span.get("span_id") or object_in(span.get("context")).get("span_id")


def _is_event(fields: Json) -> bool:
    return "time_unix_nano" in fields or "observed_time_unix_nano" in fields


def _link(fields: Json) -> tuple[object, Json | None] | None:
    """Events may be exported as log records, apart from their span."""
    if not _is_event(fields):
        return (fields["span_id"], None) if fields.get("span_id") else None
    return (fields.get("span_id"), fields) if _name(fields).startswith("gen_ai.") else None


def _name(event: Json) -> str:
    return str(first(event, "event_name", "name") or _attributes(event).get("event.name"))


def _attributes(holder: Json) -> Json:
    found = decoded(first(holder, "attributes", "span_attributes"))
    if isinstance(found, list):
        return {str(each.get("key")): _plain(each.get("value")) for each in found if isinstance(each, dict)}
    return found if isinstance(found, dict) else {}


def _plain(value: Any) -> Any:
    """OTLP wraps each value in the name of its type. Its integers are text."""
    match value:
        case {"stringValue": plain} | {"intValue": plain} | {"doubleValue": plain} | {"boolValue": plain}:
            return plain
        case {"arrayValue": {"values": list(values)}}:
            return [_plain(each) for each in values]
        case {"kvlistValue": {"values": pairs}}:
            return _attributes({"attributes": pairs})
    return None


def _under(span: Json, prefix: str) -> Json:
    return {name.removeprefix(prefix): value for name, value in span.items() if name.startswith(prefix)}


def _numbered(span: Json, prefix: str) -> list[Json]:
    """From attributes such as gen_ai.prompt.0.role."""
    found: dict[int, Json] = {}
    for name, value in _under(span, prefix).items():
        place, _, key = name.partition(".")
        if place.isdecimal() and value is not None:
            found.setdefault(int(place), {})[key] = value
    return [each | {"tool_calls": _numbered(each, "tool_calls.")} for _, each in sorted(found.items())]


def _conversation(span: Json, events: list[Json]) -> tuple[Any, Any]:
    said, choices = [], []
    for event in events:
        span = _attributes(event) | span
        body = object_in(_plain(event.get("body")) or _attributes(event).get("gen_ai.event.content")) or _attributes(
            event
        )
        if (name := _name(event)) in _EVENTS and body.keys() & {"content", "tool_calls"}:
            said.append(
                {"role": _EVENTS[name], "tool_call_id": body.get("id") if name == "gen_ai.tool.message" else None}
                | body
            )
        elif name == "gen_ai.choice":
            choices.append(
                {"role": "assistant", "finish_reason": body.get("finish_reason")} | object_in(body.get("message"))
            )
    if turns := decoded(span.get("gen_ai.input.messages")):
        if isinstance(turns, str):
            raise Unreadable(causes.DAMAGED_FIELD)
        if system := decoded(span.get("gen_ai.system_instructions")):
            turns = [{"role": "system", "parts": system}, *turns]
        outputs = decoded(span.get("gen_ai.output.messages"))
        output = _messages(outputs[0]) if isinstance(outputs, list) and outputs else None
        return [message for turn in turns for message in _messages(turn)], output
    choices = choices or [{"role": "assistant"} | each for each in _numbered(span, "gen_ai.completion.")]
    prompt = said or [_with_parts(each) for each in _numbered(span, "gen_ai.prompt.")] or span.get("gen_ai.prompt")
    return prompt, choices[:1] or span.get("gen_ai.completion")


def _with_parts(message: Json) -> Json:
    """An attribute holds a list of parts as JSON."""
    match decoded(message.get("content")):
        case [{"type": "text" | "image_url"}, *_] as parts:
            return message | {"content": parts}
    return {"role": "user"} | message


def _messages(turn: Json) -> list[Json]:
    if not isinstance(turn.get("parts"), list):
        return [turn]
    results, parts, calls = [], [], []
    for part in turn["parts"]:
        match part:
            case {"type": "tool_call"}:
                calls.append(part)
            case {"type": "tool_call_response"}:
                result = as_text(first(part, "response", "result") or "")
                results.append({"role": "tool", "tool_call_id": part.get("id"), "content": result})
            case {"type": "uri", "modality": "image", "uri": url}:
                parts.append({"type": "image", "url": url})
            case {"type": "blob", "modality": "image", "content": data, "mime_type": kind}:
                parts.append({"type": "image", "base64": data, "mime_type": kind})
            case {"type": "uri" | "blob" | "file"}:
                raise Unreadable(causes.MEDIA)
            case _:
                parts.append(part)
    content = parts[0].get("content") if [part["type"] for part in parts] == ["text"] else parts
    message = turn | {"parts": content, "tool_calls": calls}
    return [*results, message] if parts or calls or not results else results
