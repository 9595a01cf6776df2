"""A log's records, from JSON or CSV, one at a time."""

from __future__ import annotations

import ast
import json
import math
import re
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple

from whonext.core.errors import InputError
from whonext.datasets.lines import MAX_LINE, open_text, refuse_binary
from whonext.datasets.logs import causes
from whonext.datasets.logs.calls import Skipped
from whonext.datasets.logs.json_stream import JsonStream
from whonext.datasets.rows import JSON_SUFFIXES, SPREADSHEET_SUFFIXES, Columns, csv_head, csv_records
from whonext.datasets.totals import is_total
from whonext.wire.chat import Json

_HEADINGS = (
    "id input inputs input_messages input_input messages conversations request body output outputs response model "
    "trace_id start_time run_type call_type spend attributes gen_ai.request.model"
)
_COLUMNS = Columns({name: (name,) for name in _HEADINGS.split()}, required=())
_CAMEL_CASE = "trace_id session_id start_time model_parameters usage_details cost_details total_cost"
_RUN_TOGETHER = {name.replace("_", ""): name for name in _CAMEL_CASE.split()}  # by a database, or in capitals
_PYTHON = ("{'", "[{'", "[[{'")  # as pandas writes a list or a dict in a cell
_MAX_PYTHON = 1_000_000  # characters, since parsing it takes far more memory than JSON does
_JSON = re.compile(r"\s*(?:\{|\[\s*[{\[\]])")
_FIRST_KEY = r"(role|content|messages|tools|model|input|lc|from|choices)\b|id\W+(chatcmpl|msg_|resp_)"
_BODY = re.compile(rf"""[\s"\\\[]*\{{\s*\\*["']({_FIRST_KEY})""")


class Record(NamedTuple):
    line: int
    fields: Json  # by their names in snake case, since one exporter may have startTime, start_time and Start Time
    written: Json  # by their names in the file


def record_of(line: int, written: Json) -> Record:
    return Record(line, dict(zip(map(snake_case, written), written.values(), strict=True)), written)


@lru_cache(maxsize=1024)
def snake_case(name: str) -> str:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\s-]+", "_", name.strip()).lower()
    return _RUN_TOGETHER.get(words, words)


def read_records(path: Path) -> Iterator[Record | Skipped]:
    if path.suffix.lower() in (".xlsx", *SPREADSHEET_SUFFIXES):
        raise InputError(f"{path} is not JSONL, JSON or CSV; export the log as one of those")
    with open_text(path, errors="surrogateescape") as file:  # a bad byte then costs only its record
        refuse_binary(path, start := file.read(1000))
        file.seek(0)
        if not _JSON.match(start) and Path(path.name.lower().removesuffix(".gz")).suffix not in JSON_SUFFIXES:
            yield from _csv_records(path, file)
            return
        for found in JsonStream(path, file):
            match found:
                case Skipped():
                    yield found
                case line, dict(written):
                    yield record_of(line, written)
                case line, list(messages):
                    yield record_of(line, {"messages": messages})
                case line, _:
                    yield Skipped(line, causes.UNKNOWN)


def _csv_records(path: Path, file: IO[str]) -> Iterator[Record | Skipped]:
    rest = iter(partial(file.readline, MAX_LINE + 1), "")
    try:
        head, top, separator, headings = csv_head(path, rest, _COLUMNS)
    except InputError:
        return
    width = max(index for index, heading in enumerate(headings, 1) if heading)
    passed = top + 1  # lines

    def counted() -> Iterator[str]:
        nonlocal passed
        for text in chain(head[top + 1 :], rest):
            passed += 1
            yield text

    lines = counted()
    while True:
        start = passed + 1
        try:
            for line, cells, _ in csv_records(path, lines, start, separator):
                start = passed + 1
                if not any(map(str.strip, cells)) or [cell.strip("\ufeff ") for cell in cells[:2]] == headings[:2]:
                    continue
                if is_total(cells):
                    continue
                if len(cells) < width or any(map(str.strip, cells[width:])):
                    yield Skipped(line, causes.DAMAGED_ROW)
                else:
                    yield record_of(
                        line, {key: cell or None for key, cell in zip(headings, cells, strict=False) if key}
                    )
        except InputError:
            yield Skipped(start, causes.DAMAGED_ROW)
        else:
            return


def unquoted(value: Any) -> Any:
    """Text that was encoded as JSON, once or twice, as it was before."""
    while isinstance(value, str) and value.startswith('"'):
        try:
            value = json.loads(value)
        except ValueError:
            break
    return value


def decoded(value: Any) -> Any:
    """The list or object in a cell, or in a field that holds JSON as text. Anything else stays as it is."""
    if isinstance(value := unquoted(value), str) and value.lstrip().startswith(("{", "[")):
        is_python = value.startswith(_PYTHON) and len(value) <= _MAX_PYTHON
        try:
            return json.loads(json.dumps(ast.literal_eval(value)) if is_python else value)
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return value
    return None if value == "null" else value


def is_damaged(logged: Any) -> bool:
    """Whether it is text that starts as a request's or a reply's JSON does, and is not JSON."""
    return isinstance(logged, str) and bool(_BODY.match(logged)) and isinstance(decoded(logged), str)


def object_in(value: Any) -> Json:
    return found if isinstance(found := decoded(value), dict) else {}


def first(fields: Json, *names: str) -> Any:
    for name in names:
        if (value := fields.get(name)) is not None and value != "":
            return value
    return None


def number(value: Any) -> float | None:
    try:
        found = float(unquoted(value)) if value is not None else math.nan
    except (TypeError, ValueError, OverflowError):
        return None
    return found if math.isfinite(found) else None
