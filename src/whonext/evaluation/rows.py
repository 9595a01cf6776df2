"""Rows of named cells from a CSV or JSONL file, however a spreadsheet or a person saved it."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from whonext.core.errors import InputError
from whonext.evaluation.lines import blame_line, json_objects, read_lines

MAX_CHARACTERS = 200_000_000
MAX_ROWS = 1_000_000
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
SPREADSHEET_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers", ".parquet")

_HEADER_WITHIN = 30  # lines from the top
_ONE_COLUMN = "\0"  # never in the text, so a file of one column may have bare commas
_SEPARATORS = (_ONE_COLUMN, ",", ";", "\t", "|")


@dataclass(frozen=True)
class Columns:
    spellings: Mapping[str, Sequence[str]]  # for each column that is understood, the headings that mean it
    required: Sequence[str]

    def meaning(self, heading: str) -> str | None:
        bare = _bare(heading)
        return next((name for name, forms in self.spellings.items() if bare in map(_bare, forms)), None)

    def meanings(self, headings: Iterable[str]) -> list[str | None]:
        """What each heading means, or None. Raises if a column is missing, or if two headings mean the same."""
        found: dict[str, str] = {}
        names = []
        for heading in headings:
            names.append(name := self.meaning(heading))
            if name in found:
                raise InputError(f"{found[name]!r} and {heading!r} both mean the {name}; rename or remove one")
            if name is not None:
                found[name] = heading
        for name in self.required:
            if name not in found:
                raise InputError(f"there is no {' or '.join(map(repr, self.spellings[name]))}")
        return names


@dataclass(frozen=True, slots=True)
class Row:
    line: int  # where it starts
    cells: dict[str, Any]  # of the columns that are understood; blank ones are left out
    others: dict[str, Any]
    separator: str | None  # None for JSON, whose values have types


def read_rows(path: Path, columns: Columns, *, or_none: bool = False) -> list[Row]:
    if path.suffix.lower() in SPREADSHEET_SUFFIXES:
        raise InputError(f'{path} is not CSV or JSONL; save it as "CSV UTF-8"')
    lines = list(read_lines(path, MAX_CHARACTERS))
    first = next((line.strip() for line in lines if line.strip()), None)
    if first is None:
        raise InputError(f"{path} is empty")
    is_json = first.startswith("{") or path.suffix.lower() in JSON_SUFFIXES
    rows = []
    for row in (_json_rows if is_json else _csv_rows)(path, lines, columns):
        rows.append(row)
        if len(rows) > MAX_ROWS:
            raise InputError(f"{path} is past the limit of {MAX_ROWS:,} rows; split it")
    if not rows and not or_none:
        raise InputError(f"{path} has a header and no rows")
    return rows


def _bare(heading: str) -> str:
    return re.sub(r"[\s_\ufeff-]", "", heading).casefold()


def row_of(line: int, cells: Iterable[tuple[str | None, str, Any]], separator: str | None) -> Row:
    row = Row(line, {}, {}, separator)
    for meaning, heading, value in cells:
        if meaning is None:
            if heading:
                row.others[heading] = value
        elif value is not None and not (isinstance(value, str) and not value.strip()):
            row.cells[meaning] = value
    return row


def _json_rows(path: Path, lines: list[str], columns: Columns) -> Iterator[Row]:
    meanings: dict[tuple[str, ...], list[str | None]] = {}  # most files have the same keys on every line
    for line, fields in json_objects(path, lines):
        keys = tuple(fields)
        if keys not in meanings:
            with blame_line(path, line):
                meanings[keys] = columns.meanings(keys)
        yield row_of(line, zip(meanings[keys], keys, fields.values(), strict=True), None)


def _csv_rows(path: Path, lines: list[str], columns: Columns) -> Iterator[Row]:
    csv.field_size_limit(MAX_CHARACTERS)
    top, separator, headings = _header(path, lines, columns)
    with blame_line(path, top + 1):
        meanings = columns.meanings(headings)
    if any(line.startswith("```") for line in lines[:top]):  # a chat's code block, whose closing line is no row
        lines = lines[: max(index for index, line in enumerate(lines) if line.strip() and line.strip() != "```") + 1]
    reader = csv.reader(lines[top + 1 :], delimiter=separator, skipinitialspace=True, strict=True)
    width = max(index for index, heading in enumerate(headings, 1) if heading)
    while True:
        line = top + 2 + reader.line_num
        with blame_line(path, line):
            try:
                cells = next(reader, None)
            except csv.Error:
                raise InputError('a quote is not closed, or has text after it; write a " in a cell as ""') from None
            if cells is None:
                return
            if any(cell.strip() for cell in cells[width:]):
                raise InputError(f"there are more cells than headings; put quotes round a cell that has {separator!r}")
        is_header_again = width > 1 and [cell.strip("\ufeff ") for cell in cells] == headings
        if any(cell.strip() for cell in cells) and not is_header_again:
            yield row_of(line, zip(meanings, headings, cells, strict=False), separator)


def _header(path: Path, lines: list[str], columns: Columns) -> tuple[int, str, list[str]]:
    """The line and separator that give the most known headings. What is above that line is a title."""
    best, found = 0, None
    for index, line in enumerate(lines[:_HEADER_WITHIN]):
        for separator in _SEPARATORS:
            headings = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
            known = {columns.meaning(heading) for heading in headings} - {None}
            if known.issuperset(columns.required) and len(known) > best:
                best, found = len(known), (index, separator, headings)
    if found is None:
        wanted = ", and one named ".join(" or ".join(columns.spellings[name]) for name in columns.required)
        raise InputError(f"{path} has no header; its first line needs a column named {wanted}")
    return found
