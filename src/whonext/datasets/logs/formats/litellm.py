"""LiteLLM's spend logs, and the StandardLoggingPayload that its callbacks write."""

from __future__ import annotations

from collections.abc import Iterator

from whonext.datasets.logs import causes
from whonext.datasets.logs.causes import Unreadable
from whonext.datasets.logs.entry import Entry
from whonext.datasets.logs.records import Record, decoded, first, object_in
from whonext.datasets.logs.related import Related
from whonext.datasets.logs.requests import Protocol
from whonext.wire.chat import Json

_PROTOCOLS = {
    "completion": Protocol.CHAT,
    "acompletion": Protocol.CHAT,
    "responses": Protocol.RESPONSES,
    "aresponses": Protocol.RESPONSES,
    "anthropic_messages": Protocol.MESSAGES,
}


def matches(fields: Json) -> bool:
    return "call_type" in fields and ("spend" in fields or "response_cost" in fields)


def entries(record: Record, related: Related) -> Iterator[Entry]:
    fields = record.fields
    metadata = object_in(fields.get("metadata"))
    if "failure" in (fields.get("status"), metadata.get("status")):
        raise Unreadable(causes.FAILED)
    if str(fields.get("cache_hit")).lower() == "true":  # LiteLLM answered, and no model was called
        return
    if fields["call_type"] not in _PROTOCOLS:
        raise Unreadable(causes.NOT_CHAT)
    sent = decoded(fields.get("proxy_server_request")) or decoded(metadata.get("proxy_server_request"))
    given = sent.get("body", sent) if isinstance(sent, dict) else sent
    if not (given := given or decoded(fields.get("messages"))):
        raise Unreadable(causes.NOT_STORED)
    if isinstance(given, dict) and fields.get("model"):
        given = given | {"model": fields["model"]}  # the app may have named an alias, which has no price
    counts = {name: fields.get(name) for name in ("prompt_tokens", "completion_tokens")}
    yield Entry(
        given,
        decoded(fields.get("response")),
        object_in(fields.get("model_parameters")) | {"model": fields.get("model")},
        usage=object_in(first(metadata, "usage_object", "additional_usage_values")) | counts,
        cost=first(fields, "spend", "response_cost"),
        time=fields.get("start_time"),
        id=first(fields, "request_id", "id"),
        user=fields.get("end_user"),
        protocol=_PROTOCOLS[fields["call_type"]] if sent else None,
    )
