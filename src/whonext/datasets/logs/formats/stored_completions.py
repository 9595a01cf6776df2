"""OpenAI's stored completions. The API lists a completion's messages apart, each under the completion's id."""

from __future__ import annotations

from collections.abc import Iterator

from whonext.datasets.logs import causes
from whonext.datasets.logs.causes import Unreadable
from whonext.datasets.logs.entry import Entry
from whonext.datasets.logs.records import Record, decoded, first, object_in
from whonext.datasets.logs.related import Related
from whonext.datasets.logs.requests import Protocol
from whonext.datasets.logs.settings import without_defaults
from whonext.wire.chat import Json

_SETTINGS = (
    "model",
    "tools",
    "tool_choice",
    "response_format",
    "temperature",
    "top_p",
    "frequency_penalty",
    "presence_penalty",
)


def matches(fields: Json) -> bool:
    return _link(fields) is not None


def entries(record: Record, related: Related) -> Iterator[Entry]:
    fields = record.fields
    if fields.get("object") != "chat.completion":
        if not related.has_main(_link, _completion_id(fields)):
            raise Unreadable(causes.NO_COMPLETION)
        return
    given = decoded(first(fields, "messages", "input_messages", "input", "request"))
    if isinstance(given, dict) and "data" in given:
        given = given["data"]
    if not given:
        by_place = {int(each["id"].rpartition("-")[2]): each for each in related.parts(_link, fields.get("id"))}
        given = [by_place[place] for place in sorted(by_place)]
    if not given:
        raise Unreadable(causes.NO_MESSAGES)
    settings = without_defaults({name: fields.get(name) for name in _SETTINGS})
    task_type = object_in(fields.get("metadata")).get("task_type")
    output = fields | {"choices": decoded(fields["choices"])}
    yield Entry(given, output, settings, id=fields.get("id"), task_type=task_type, protocol=Protocol.CHAT)


def _link(fields: Json) -> tuple[object, Json | None] | None:
    if fields.get("object") == "chat.completion" and "choices" in fields:
        return fields.get("id"), None
    is_stored = "role" in fields and str(fields.get("id")).startswith("chatcmpl-")
    return (_completion_id(fields), fields) if is_stored else None


def _completion_id(message: Json) -> str:
    return str(message["id"]).rpartition("-")[0]
