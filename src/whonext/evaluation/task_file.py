"""A file of tasks, checked whole before the first call."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from whonext.agents.expected import scorer_for
from whonext.core.errors import InputError
from whonext.core.task import Task
from whonext.evaluation.lines import blame_line
from whonext.evaluation.rows import Columns, Row, read_rows, row_of

COLUMNS = Columns(
    {
        "task": ("task", "text", "prompt", "question"),
        "task_type": ("task_type", "type"),
        "expected": ("expected", "expected_answer"),
        "match": ("match",),
        "id": ("id", "task_id"),
    },
    required=("task",),
)

_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")  # not 007, which is a code
_THOUSANDS_OR_DECIMAL = re.compile(r"-?[0-9]{1,3},[0-9]{3}")


@dataclass(frozen=True, slots=True)
class TaskRow:
    line: int
    text: str
    task_type: str | None = None
    expected: Any = None
    match: Any = None
    id: str | None = None  # the user's own, which is copied to the result
    metadata: dict[str, Any] = field(default_factory=dict)


def read_tasks(path: Path, *, task_type: str | None = None, match: str | None = None) -> list[TaskRow]:
    """`task_type` and `match` are for the rows that have none."""
    tasks = []
    for row in read_rows(path, COLUMNS):
        with blame_line(path, row.line):
            tasks.append(_task(row, task_type, match))
    return tasks


def task_of(line: int, fields: dict[str, Any]) -> TaskRow:
    """From one object of a JSONL file that holds more than tasks."""
    return _task(row_of(line, zip(COLUMNS.meanings(fields), fields, fields.values(), strict=True), None), None, None)


def doubts(tasks: list[TaskRow]) -> list[str]:
    """What may be a typing mistake, but may also be meant."""
    notes = []
    if others := dict.fromkeys(key for task in tasks for key in task.metadata):
        notes.append(f"Not sent to models, only to functions as task.metadata: {', '.join(others):.200}")
    spellings: dict[str, list[str]] = {}
    for kind in dict.fromkeys(task.task_type for task in tasks if task.task_type):
        spellings.setdefault(unicodedata.normalize("NFKC", kind).casefold().rstrip("."), []).append(kind)
    alike = [" and ".join(map(repr, kinds)) for kinds in spellings.values() if len(kinds) > 1]
    if alike:
        notes.append(f"These task types look alike, but are learned apart: {'; '.join(alike):.200}")
    return notes


def untyped_match(expected: str) -> str | None:
    """A CSV cell or an argument can't say that it is a number, so one that looks it is matched as JSON's would be."""
    return "numeric" if _PLAIN_NUMBER.fullmatch(expected.strip()) else None


def _task(row: Row, task_type: str | None, match: str | None) -> TaskRow:
    task = Task(row.cells.get("task", ""), _word(row, "task_type") or task_type)
    expected = row.cells.get("expected")
    match = (_word(row, "match") or match or "").lower() or None
    if isinstance(expected, str):
        expected = expected.strip()
        match = match or (row.separator and untyped_match(expected))
        # Spreadsheets separate with semicolons where the comma is the decimal mark.
        if match == "numeric" and row.separator == ";" and _THOUSANDS_OR_DECIMAL.fullmatch(expected):
            forms = f"{expected.replace(',', '')} or {expected.replace(',', '.')}"
            raise InputError(f"expected is {expected}, which can be read two ways; write {forms}")
    if expected is None:
        match = None
    else:
        scorer_for(expected, match)
    return TaskRow(row.line, task.text, task.task_type, expected, match, _word(row, "id"), row.others)


def _word(row: Row, column: str) -> str | None:
    value = row.cells.get(column)
    if isinstance(value, dict | list):
        raise InputError(f"{column} must be text, not a list or an object")
    return None if value is None else " ".join(str(value).split())
