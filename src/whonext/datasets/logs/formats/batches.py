"""OpenAI's batch files, and Anthropic's Message Batches. A result is joined to its request by custom_id."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from whonext.datasets.logs import causes
from whonext.datasets.logs.causes import Unreadable
from whonext.datasets.logs.entry import Entry
from whonext.datasets.logs.records import Record, first, object_in
from whonext.datasets.logs.related import Related
from whonext.datasets.logs.requests import Protocol
from whonext.wire.chat import Json

_PROTOCOLS = {"completions": Protocol.CHAT, "responses": Protocol.RESPONSES}


def matches(fields: Json) -> bool:
    return "custom_id" in fields and (_is_request(fields) or _is_result(fields))


def entries(record: Record, related: Related) -> Iterator[Entry]:
    fields, id = record.fields, record.fields["custom_id"]
    if not _is_request(fields):
        if not related.has_main(_link, id):
            raise Unreadable(causes.BATCH_OUTPUT)
        return
    body = object_in(first(fields, "body", "params"))
    protocol = Protocol.MESSAGES
    if fields.get("body"):
        endpoint = str(fields.get("url") or "completions").rstrip("/").rpartition("/")[2]
        if endpoint not in _PROTOCOLS or (endpoint == "completions" and "messages" not in body):
            raise Unreadable(causes.NOT_CHAT)
        protocol = _PROTOCOLS[endpoint]
    results = related.parts(_link, id)
    output = _output(results[-1]) if results else None
    yield Entry(body, output, id=id, protocol=protocol, verbatim=True)


def _is_request(fields: Json) -> bool:
    return first(fields, "body", "params") is not None


def _is_result(fields: Json) -> bool:
    given = {name for name, value in fields.items() if value is not None}
    return ("response" in fields or "result" in fields) and given <= {"id", "custom_id", "response", "result", "error"}


def _link(fields: Json) -> tuple[object, Json | None] | None:
    return (fields["custom_id"], None if _is_request(fields) else fields) if matches(fields) else None


def _output(result: Json) -> Any:
    match object_in(first(result, "response", "result")):
        case {"status_code": 200 | "200", "body": output} | {"type": "succeeded", "message": output}:
            return output
    raise Unreadable(causes.FAILED)
