"""Chats, ShareGPT's among them, requests' own bodies, and requests beside their responses."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from whonext.datasets.logs import causes
from whonext.datasets.logs.causes import Unreadable
from whonext.datasets.logs.entry import Entry
from whonext.datasets.logs.records import Record, decoded, first, is_damaged, number, object_in, snake_case
from whonext.datasets.logs.related import Related
from whonext.datasets.logs.requests import CONVERSATION, turns_in
from whonext.datasets.logs.settings import is_secret, settings_in
from whonext.datasets.tasks import COLUMNS
from whonext.wire.chat import Json

_REQUEST = ("request", "request_body", "body")
_OUTPUT = ("response", "response_body", "output", "completion")
_TIME = ("timestamp", "time", "created", "created_at", "start_time")
_COST = ("cost", "total_cost", "cost_usd")
# In a chat that names no model, a column such as `user` or `seed` is the chat's own, and no setting.
_ALWAYS_SENT = frozenset(
    [
        "system",
        "tools",
        "tool_choice",
        "functions",
        "function_call",
        "parallel_tool_calls",
        "response_format",
        "temperature",
        "top_p",
        "max_tokens",
        "max_completion_tokens",
        "reasoning_effort",
        "stop",
        "stream",
        "instructions",
    ]
)


def matches(fields: Json) -> bool:
    fields = _unwrapped(fields)
    return _is_request(_request(fields) or fields) or isinstance(fields.get("messages"), list)


def entries(record: Record, related: Related) -> Iterator[Entry]:
    fields = _unwrapped(record.fields)
    output = first(fields, *_OUTPUT)
    answered = object_in(output)
    status = number(first(answered | fields, "status_code")) or 200
    is_error = isinstance(answered.get("error"), dict) or (output is None and decoded(fields.get("error")))
    if status >= 400 or is_error:
        raise Unreadable(causes.FAILED)
    if "status_code" in answered:
        output = answered.get("body")
    settings = settings_in(fields)
    if "model" not in settings:
        settings = {name: value for name, value in settings.items() if name in _ALWAYS_SENT}
    given = _request(fields) or settings | {key: fields[key] for key in (*CONVERSATION, "metadata") if key in fields}
    named = {COLUMNS.meaning(name): value for name, value in fields.items() if value not in (None, "")}
    read = {*settings, *CONVERSATION, *_REQUEST, *_OUTPUT, "item"}
    others = {name: value for name, value in record.written.items() if snake_case(name) not in read}
    yield Entry(
        given,
        output,
        settings,
        usage=fields.get("usage") or fields,
        cost=first(fields, *_COST),
        time=first(fields, *_TIME),
        id=named.get("id"),
        user=first(fields, "user_id", "user"),
        task_type=named.get("task_type"),
        metadata={name: value for name, value in others.items() if not (COLUMNS.meaning(name) or is_secret(name))},
        is_chat=True,
    )


def _unwrapped(fields: Json) -> Json:
    """OpenAI's datasets and evals hold each row under `item`."""
    return fields | fields["item"] if isinstance(fields.get("item"), dict) else fields


def _request(fields: Json) -> Any:
    request = decoded(first(fields, *_REQUEST) or (fields["input"] if isinstance(fields.get("input"), dict) else None))
    if isinstance(request, dict) and "body" in request:  # with its URL and headers
        request = decoded(request["body"])
    return request if _is_request(request) else None


def _is_request(body: Any) -> bool:
    if turns_in(body) is not None or is_damaged(body):
        return True
    return isinstance(body, dict) and (
        is_damaged(body.get("messages")) or bool(body.get("model") and body.get("input"))
    )
