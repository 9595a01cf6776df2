"""Logs of an app's calls, as providers, gateways and tracing tools export them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

from whonext.core.errors import InputError
from whonext.datasets.logs import causes
from whonext.datasets.logs.calls import LoggedCall, Skipped
from whonext.datasets.logs.causes import Unreadable
from whonext.datasets.logs.entry import calls_of
from whonext.datasets.logs.formats import format_of, is_task
from whonext.datasets.logs.records import Record, read_records
from whonext.datasets.logs.related import Related
from whonext.wire.errors import MISSHAPEN

_FIRST = 100  # records


def is_log(path: Path) -> bool:
    """Going by its first records. A file of tasks is none, and nor are chats that come with an expected answer."""
    try:
        _check(path)
    except InputError:
        return False
    return True


def read_log(path: Path) -> Iterator[LoggedCall | Skipped]:
    """In the file's order and in bounded memory. Raises `InputError` for a file that is no log, or is damaged."""
    _check(path)
    found = None
    with closing(Related(path)) as related:
        for record in read_records(path):
            for found in [record] if isinstance(record, Skipped) else _read(record, related):
                yield found
    if found is None:
        raise InputError(f"{path} has no call of a model; export the generations, LLM runs or GenAI spans too")


def _check(path: Path) -> None:
    if path.is_fifo() or path.is_char_device():
        raise InputError(f"{path} can be read only once, and a log is read again; save it to a file")
    is_known, damage, task = False, None, None
    try:
        for record in islice(read_records(path), _FIRST):
            if isinstance(record, Skipped):
                damage = damage or record
            elif is_task(record):
                task = record
                break
            else:
                is_known = is_known or format_of(record) is not None
    except InputError:
        if not is_known:  # otherwise it is a log, and reading it will say where it is damaged
            raise
    if task:
        raise InputError(f"{path} is no log: line {task.line} has a task, or the answer that is expected")
    if damage and not is_known:
        raise InputError(f"{path}, line {damage.line}: {damage.cause}")
    if not is_known:
        raise InputError(
            f"{path} is no log: it has no records with a model's request; see docs/logs.md for the formats"
        )


def _read(record: Record, related: Related) -> Iterator[LoggedCall | Skipped]:
    try:
        if (format := format_of(record)) is None:
            raise Unreadable(causes.UNKNOWN)
        for entry in format.entries(record, related):
            if isinstance(entry, Record):
                yield from _read(entry, related)
            else:
                yield from calls_of(record.line, entry)
    except Unreadable as error:
        yield Skipped(record.line, str(error))
    except RecursionError:
        yield Skipped(record.line, causes.TOO_DEEP)
    except MISSHAPEN:
        yield Skipped(record.line, causes.MISSHAPEN)
