"""A file of tasks, checked whole before the first call."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from whonext.core.episode import content_key
from whonext.core.errors import InputError
from whonext.core.task import Task
from whonext.datasets.conversations import SENT_BESIDE, Chat, conversation_of
from whonext.datasets.lines import blame_line
from whonext.datasets.rows import Columns, Row, bare, read_rows, row_of
from whonext.scoring.expected import default_match, scorer_for
from whonext.scoring.wrapping import marked


def _with_chat(fields: dict[str, Any]) -> dict[str, Any]:
    """Where there is no task, `messages` stands for it."""
    if "messages" not in fields or "task" in map(COLUMNS.meaning, fields):
        return fields
    others = {key: value for key, value in fields.items() if key != "messages"}
    return {"task": conversation_of(fields["messages"], others)} | others


COLUMNS: Columns = Columns(
    {
        "task": ("task", "text", "prompt", "question"),
        "task_type": ("task_type", "type"),
        "expected": ("expected", "expected_answer"),
        "match": ("match",),
        "id": ("id", "task_id"),
    },
    required=("task",),
    reshape=_with_chat,
    stand_ins=("query", "user_input", "problem", "input"),
)

# What public sets call the expected answer, and the options that such an answer may be an index of.
_ANSWERS = Columns(
    {name: (name,) for name in ("final_answer", "correct_answer", "answer", "ground_truth", "solution")}
    | {name: (name,) for name in ("expected_output", "expected_response", "ideal")}
    | {"choices": ("choices", "options")},
    required=(),
)
_REFERENCE = Columns({"reference": ("reference", "reference_answer", "reference_response")}, required=())
MAX_ANSWER_WORDS = 8  # a longer one is a model answer, which a right reply would not repeat

_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")  # not 007, which is a code
_THOUSANDS_OR_DECIMAL = re.compile(r"([^\d.,]*[1-9][0-9]{0,2})[,.]([0-9]{3})\D*")
_SPREADSHEET_ERRORS = ("#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#ERROR!")


@dataclass(frozen=True, slots=True)
class TaskRow:
    line: int
    text: str
    task_type: str | None = None
    expected: Any = None
    match: Any = None
    id: str | None = None  # the user's own, which is copied to the result
    metadata: dict[str, Any] = field(default_factory=dict)
    inferred: bool = False  # expected and match both follow from the metadata
    request: dict[str, Any] | None = None  # a conversation, whose last question is the text
    reference: str | None = None  # a right reply, which another right one need not repeat


def read_tasks(path: Path, *, task_type: str | None = None, match: str | None = None) -> list[TaskRow]:
    """`task_type` and `match` are for the rows that have none."""
    return _tasks(read_rows(path, COLUMNS), partial(blame_line, path), task_type, match)


def given_tasks(given: Iterable[Mapping[str, Any] | str | TaskRow]) -> list[TaskRow]:
    """From a program's dicts, which have a file's keys, and may have `metadata`."""
    if not isinstance(given, Iterable) or isinstance(given, Mapping) or not (listed := list(given)):
        raise InputError('tasks must be a file, or a list of one or more, such as [{"text": "6 × 7?", "expected": 42}]')
    if len(read := [each for each in listed if isinstance(each, TaskRow)]) == len(listed):
        return read
    rows, extras = [], list[Any]()
    for number, each in enumerate(listed, 1):
        with _blame_task(number):
            fields = {"text": each} if isinstance(each, str) else each
            if not isinstance(fields, Mapping) or not isinstance(fields.get("metadata") or {}, Mapping):
                raise InputError("it must be a dict with text, and its metadata must be a dict too")
            extras.append(fields.get("metadata") or {})
            rows.append(_row(number, _with_chat({str(key): fields[key] for key in fields if key != "metadata"})))
    tasks = _tasks(rows, _blame_task, None, None)
    return [replace(task, metadata={**task.metadata, **extra}) for task, extra in zip(tasks, extras, strict=True)]


def left_to_scorer(tasks: Iterable[TaskRow]) -> list[TaskRow]:
    """For a team with a scorer, which outranks an answer that was only inferred. The metadata still has that."""
    return [replace(task, expected=None, match=None, inferred=False) if task.inferred else task for task in tasks]


def example_of(task: TaskRow) -> str:
    """The same for a row in any file, round or try, so that it is one unit of evidence."""
    return content_key(
        (task.request or task.text, task.task_type, None if task.expected is None else str(task.expected))
    )


def is_task_column(heading: str) -> bool:
    """Whether it holds a task, or says what a right reply is."""
    is_answer = _ANSWERS.meaning(heading) not in (None, "choices") or _REFERENCE.meaning(heading) is not None
    return is_answer or COLUMNS.meaning(heading) in ("task", "expected", "match")


def is_short(answer: object) -> bool:
    """Whether a reply can be matched with it."""
    return len(str(answer).split(maxsplit=MAX_ANSWER_WORDS)) <= MAX_ANSWER_WORDS or bool(marked(str(answer)))


@contextmanager
def _blame_task(number: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"task {number}: {error}") from None


def _tasks(
    rows: Iterable[Row], blame: Callable[[int], AbstractContextManager[None]], task_type: str | None, match: str | None
) -> list[TaskRow]:
    tasks, answers, separator = [], [], None
    for row in rows:
        separator = row.separator
        with blame(row.line):
            answers.append(answer := _answer(row))
            tasks.append(_task(row, answer, task_type, match))
    if all(task.expected is None for task in tasks):
        for index, task in enumerate(tasks):
            if (answer := answers[index]) is not None and (task.match or is_short(answer)):
                with blame(task.line):
                    tasks[index] = _expecting(replace(task, inferred=not task.match), answer, separator)
    return [_without_idle_match(task) for task in tasks]


def _without_idle_match(task: TaskRow) -> TaskRow:
    return replace(task, match=None) if task.expected is None and task.match else task


def _answer(row: Row) -> object:
    """From a column such as `answer`. A `target` is one only beside `input`; elsewhere it may be a language."""
    if not row.others:
        return None
    filled = {heading: value for heading, value in row.others.items() if value not in (None, "")}
    cells = {_ANSWERS.meaning(heading): value for heading, value in filled.items()}
    targets = [value for heading, value in filled.items() if bare(heading) == "target" and _is_input(row)]
    answer = next(chain((cells[name] for name in _ANSWERS.spellings if name in cells), targets), None)
    if isinstance(answer, list) and len(answer) == 1:
        (answer,) = answer
    if "choices" in cells or not isinstance(answer, str | int | float) or not str(answer).strip():
        return None
    return answer


def _reference(others: Mapping[str, Any], answer: object) -> str | None:
    named = (value for heading, value in others.items() if _REFERENCE.meaning(heading) and value not in (None, ""))
    found = next(named, answer)
    return str(found).strip() or None if isinstance(found, str | int | float) else None


def _is_input(row: Row) -> bool:
    return bare(row.headings.get("task", "")) == "input"


def _check_input(row: Row) -> None:
    """In an eval set, `input` is the task. A log's holds a whole request, and an instruction's is only its subject."""
    others = {bare(heading) for heading in row.others}
    rename = "If it is the whole task, rename it to task"
    if not others.isdisjoint(("instruction", "instructions")):
        raise InputError(f"input has an instruction beside it, which would not be sent. {rename}")
    if "output" in others:
        raise InputError(f"input has an output beside it, so it may be a logged request. {rename}")


def _row(line: int, fields: dict[str, Any]) -> Row:
    return row_of(line, zip(COLUMNS.meanings(fields), fields, fields.values(), strict=True), None)


def task_of(line: int, fields: dict[str, Any]) -> TaskRow:
    """From one object of a JSONL file that holds more than tasks."""
    row = _row(line, fields)
    return _without_idle_match(_task(row, _answer(row), None, None))


def doubts(tasks: list[TaskRow], *, has_scorer: bool = False) -> list[str]:
    """What may be a typing mistake, but may also be meant."""
    notes = []
    others = dict.fromkeys(key for task in tasks for key in task.metadata if not (task.request and key in SENT_BESIDE))
    if answers := [key for key in others if _ANSWERS.meaning(key) not in (None, "choices")]:
        if not has_scorer and (unused := sum(task.expected is None for task in tasks)):
            notes.append(
                f"{unused:,} of the tasks can't be scored by {answers[0]!r}, which is blank, long, a list or one of "
                "several choices. Set a judge, or put what to match in a column named expected"
            )
        del others[answers[0]]
    if others:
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


def _task(row: Row, answer: object, task_type: str | None, match: str | None) -> TaskRow:
    asked = row.cells.get("task", "")
    if _is_input(row):
        _check_input(row)
    if isinstance(asked, list) and asked and isinstance(asked[0], dict):
        asked = conversation_of(asked, row.others)
    chat = asked if isinstance(asked, Chat) else Chat(asked, None, None)
    task = Task(chat.text, _word(row, "task_type") or task_type, request=chat.request)
    match = (_word(row, "match") or match or "").lower() or None
    reference, id = _reference(row.others, answer) or chat.reference, _word(row, "id")
    found = TaskRow(row.line, task.text, task.task_type, None, match, id, row.others, False, chat.request, reference)
    expected = row.cells.get("expected", chat.reference if match else None)
    return found if expected is None else _expecting(found, expected, row.separator)


def _expecting(task: TaskRow, expected: object, separator: str | None) -> TaskRow:
    match = task.match
    if isinstance(expected, str):
        expected = expected.strip()
        if separator and not match and expected in _SPREADSHEET_ERRORS:
            raise InputError(f"expected is {expected}, a spreadsheet's error; mend the cell, or set match to exact")
        match = match or (separator and untyped_match(expected))
        # Spreadsheets separate with semicolons where the comma is the decimal mark.
        doubtful = separator == ";" and _THOUSANDS_OR_DECIMAL.fullmatch(expected)
        if doubtful and (match or default_match(expected)) == "numeric":
            forms = f"{doubtful[1]}{doubtful[2]} or {doubtful[1]}.{doubtful[2]}0"
            raise InputError(f"expected is {expected}, which can be read two ways; write {forms}")
    if not (match == "numeric" and isinstance(expected, str) and len(expected) < 20 and untyped_match(expected)):
        scorer_for(expected, match)  # which raises for a bad one; a plain number needs no parsing to tell
    return replace(task, expected=expected, match=match)


def _word(row: Row, column: str) -> str | None:
    value = row.cells.get(column)
    if isinstance(value, dict | list):
        raise InputError(f"{column} must be text, not a list or an object")
    return None if value is None else " ".join(str(value).split())
