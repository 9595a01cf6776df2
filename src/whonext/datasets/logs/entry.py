"""What a format finds in a record, and the calls that follow from it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from msgspec.json import encode

from whonext.core.text import MAX_LABEL, encodable
from whonext.datasets.logs import causes
from whonext.datasets.logs.calls import LoggedCall
from whonext.datasets.logs.causes import Unreadable
from whonext.datasets.logs.records import number, object_in, unquoted
from whonext.datasets.logs.replies import completion_of
from whonext.datasets.logs.requests import Protocol, body_of, rounds_of, translated
from whonext.datasets.logs.usage import tokens_of
from whonext.wire.chat import Json, message_of, text_of, tools_called
from whonext.wire.nesting import MAX_DEPTH, deeper_than

# What loggers write in place of what they leave out.
_PLACEHOLDERS = {
    b"litellm_truncated": causes.LITELLM_TRUNCATED,
    b"<truncated due to size exceeding limit>": causes.TRUNCATED,  # Langfuse
    b"redacted-by-litellm": causes.REDACTED,
    b"<fully masked due to failed mask function>": causes.REDACTED,  # Langfuse
    b"@@@langfuseMedia:": causes.MEDIA,
    b"[base64_data truncated": causes.MEDIA,  # LiteLLM
}
_BAD_BYTE = re.compile("[\udc80-\udcff]")
_SERIAL_1970, _SERIAL_DAYS = 25_569, range(43_831, 73_051)  # as a spreadsheet counts days; the range is 2020 to 2099
_MAX_SECONDS = 1e11  # a later time is in a smaller unit


@dataclass(frozen=True, slots=True)
class Entry:
    """Each field is as the log has it, in any of the usual shapes."""

    input: Any  # a request's body, its messages, or a prompt
    output: Any = None
    settings: Json = field(default_factory=dict)  # those that the log keeps apart; the input's own come first
    usage: Any = None  # if the output has none
    cost: Any = None
    time: Any = None
    id: Any = None
    user: Any = None
    task_type: Any = None
    metadata: Json = field(default_factory=dict)
    protocol: Protocol | None = None  # if the record says
    verbatim: bool = False  # the input is what the provider was sent, and the log added nothing
    is_chat: bool = False  # with no output, its last messages may be the replies


def calls_of(line: int, entry: Entry) -> Iterator[LoggedCall]:
    protocol, body = body_of(entry.input, entry.settings, entry.protocol, verbatim=entry.verbatim)
    task_type = entry.task_type or object_in(object_in(entry.input).get("metadata")).get("task_type")
    task_type = _task_type(task_type)
    id, user = (None if each is None else encodable(str(unquoted(each))) for each in (entry.id, entry.user))
    rounds = _rounds(_whole(body), entry)
    for place, (asked, output) in enumerate(rounds, 1):
        is_last = place == len(rounds)  # what a chat says of tokens and cost is taken to be of its last reply
        reply = completion_of(output) or {}
        request, native = translated(protocol, asked)
        if "model" not in request and isinstance(reply.get("model"), str):
            request["model"] = encodable(reply["model"])
        tokens = tokens_of(reply.get("usage")) or tokens_of(entry.usage) if is_last else None
        cost = dollars(entry.cost) if is_last else None
        time = _seconds(entry.time or reply.get("created"))
        yield LoggedCall(line, request, native, _usable(reply), tokens, cost, time, task_type, entry.metadata, id, user)


def dollars(cost: Any) -> float | None:
    """Exporters write 0 for a model whose price they lack. No call costs thousands, so a comma is the decimal mark."""
    found = number(cost.strip(" $").replace(",", ".") if isinstance(cost, str) else cost)
    return found if found and found > 0 else None


def _rounds(body: Json, entry: Entry) -> list[tuple[Json, Any]]:
    """An app may add the reply to its list of messages before its logger has copied the list."""
    rounds = [] if entry.verbatim else rounds_of(body)
    if rounds and entry.output is None and entry.is_chat:
        return rounds
    if rounds and _said(entry.output) == _said(rounds[-1][1]):
        return [(rounds[-1][0], entry.output)]
    return [(body, entry.output)]


def _said(output: Any) -> tuple[str, list[object]] | None:
    completion = completion_of(output)
    return (text_of(message_of(completion)), tools_called(message_of(completion))) if completion else None


def _task_type(logged: Any) -> str | None:
    words = "" if logged is None else " ".join(str(logged).split())
    if isinstance(logged, dict | list) or len(words) > MAX_LABEL or not words.isprintable():
        raise Unreadable(causes.TASK_TYPE)
    return words or None


def _usable(reply: Json) -> Json | None:
    """A request whose reply the log spoiled can still be sent again."""
    try:
        return _whole(reply) or None
    except Unreadable:
        return None


def _whole(value: Json) -> Json:
    try:
        text = encode(value)
    except UnicodeEncodeError:
        if _BAD_BYTE.search(written := json.dumps(value, ensure_ascii=False)):
            raise Unreadable(causes.NOT_UTF8) from None
        return _whole(json.loads(encodable(written)))  # half of an emoji, which JSON can hold and UTF-8 can't
    if text.count(b"[") + text.count(b"{") > MAX_DEPTH and deeper_than(MAX_DEPTH, value):
        raise Unreadable(causes.TOO_DEEP)
    for placeholder, cause in _PLACEHOLDERS.items():
        if placeholder in text:
            raise Unreadable(cause)
    return value


def _seconds(time: Any) -> float | None:
    if (seconds := number(time)) is not None:
        if isinstance(time, str) and int(seconds) in _SERIAL_DAYS:
            return round((seconds - _SERIAL_1970) * 86_400)
        while seconds > _MAX_SECONDS:
            seconds /= 1000
        return seconds if seconds > 0 else None
    try:
        moment = datetime.fromisoformat(unquoted(time).strip().removesuffix(" UTC").replace("/", "-"))
    except (AttributeError, ValueError):
        return None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
