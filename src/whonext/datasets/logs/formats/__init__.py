"""One module for each exporter. It tells its records by their fields, and says where in them a call's parts are."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

from whonext.datasets.logs.entry import Entry
from whonext.datasets.logs.formats import batches, langfuse, langsmith, litellm, otel, plain, stored_completions
from whonext.datasets.logs.records import Record
from whonext.datasets.logs.related import Related
from whonext.datasets.tasks import is_task_column
from whonext.wire.chat import Json


class Format(Protocol):
    def matches(self, fields: Json) -> bool: ...

    def entries(self, record: Record, related: Related) -> Iterator[Entry | Record]:
        """Nothing for a record that is no call. It may hold further records. Raises `Unreadable`."""


EXPORTERS: tuple[Format, ...] = (batches, stored_completions, litellm, langsmith, otel, langfuse)


def format_of(record: Record) -> Format | None:
    return next((each for each in (*EXPORTERS, plain) if each.matches(record.fields)), None)


def is_task(record: Record) -> bool:
    """An exporter's own fields may have any name. A Responses request's `text` and `prompt` are objects."""
    if any(each.matches(record.fields) for each in EXPORTERS):
        return False
    names = (name for name, value in record.fields.items() if name not in ("text", "prompt") or isinstance(value, str))
    return any(map(is_task_column, names))
