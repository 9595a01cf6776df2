"""Rows of named cells from a CSV, JSONL or xlsx file, however a spreadsheet or a person saved it."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

from whonext.core.errors import InputError
from whonext.datasets.lines import MAX_LINE, blame_line, count_lines, json_objects, read_lines
from whonext.datasets.totals import is_total, without_totals
from whonext.datasets.workbook import read_sheets

MAX_CHARACTERS = 200_000_000
MAX_ROWS = 1_000_000
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
SPREADSHEET_SUFFIXES = (".xls", ".ods", ".numbers", ".parquet")

_HEADER_WITHIN = 30  # lines from the top
_MAX_HEADER = 100_000  # characters
_ONE_COLUMN = "\0"  # never in the text, so a file of one column may have bare commas
_SEPARATORS = (_ONE_COLUMN, ",", ";", "\t", "|")


@dataclass(frozen=True)
class Columns:
    spellings: Mapping[str, Sequence[str]]  # for each column that is understood, the headings that mean it
    required: Sequence[str]
    reshape: Callable[[dict[str, Any]], dict[str, Any]] | None = None  # a JSON object, before its keys are read
    stand_ins: Sequence[str] = ()  # headings for the first required column where it has no other, the best first

    def meaning(self, heading: str) -> str | None:
        return self._names.get(bare(heading))

    @cached_property
    def _names(self) -> dict[str, str]:
        return {bare(form): name for name, forms in self.spellings.items() for form in forms}

    def stand_in(self, headings: Sequence[str]) -> str | None:
        if not self.stand_ins or self.required[0] in map(self.meaning, headings):
            return None
        found = {bare(heading): heading for heading in headings}
        return next((found[form] for form in map(bare, self.stand_ins) if form in found), None)

    def meanings(self, given: Iterable[str]) -> list[str | None]:
        """What each heading means, or None. Raises if a column is missing, or if two headings mean the same."""
        found: dict[str, str] = {}
        names, stand_in = [], self.stand_in(headings := [*given])
        for heading in headings:
            names.append(name := self.required[0] if heading == stand_in else self.meaning(heading))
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
    headings: dict[str, str]  # of `cells`


def read_rows(path: Path, columns: Columns) -> Iterator[Row]:
    if path.suffix.lower() in SPREADSHEET_SUFFIXES:
        raise InputError(f'{path} is not CSV, JSONL or xlsx; save it as xlsx or as "CSV UTF-8"')
    is_workbook = path.suffix.lower() == ".xlsx"
    if (
        not is_workbook and count_lines(path, MAX_CHARACTERS) > MAX_ROWS
    ):  # so count its rows before the caller keeps any
        for _ in _rows(path, columns):
            pass
    row = None
    for row in (_workbook_rows if is_workbook else _rows)(path, columns):
        yield row
    if row is None:
        raise InputError(f"{path} has a header and no rows")


def _rows(path: Path, columns: Columns) -> Iterator[Row]:
    lines = read_lines(path, MAX_CHARACTERS)
    blank, first = next(((index, line) for index, line in enumerate(lines) if line.strip()), (0, ""))
    if not first:
        raise InputError(f"{path} is empty")
    is_json = first.lstrip().startswith("{") or path.suffix.lower() in JSON_SUFFIXES
    lines = chain(repeat("\n", blank), [first], lines)
    for count, row in enumerate((_json_rows if is_json else _csv_rows)(path, lines, columns), 1):
        if count > MAX_ROWS:
            raise InputError(f"{path} is past the limit of {MAX_ROWS:,} rows; split it")
        yield row


@lru_cache(maxsize=256)
def bare(heading: str) -> str:
    return re.sub(r"[\s_\ufeff-]", "", heading).casefold()


def row_of(line: int, cells: Iterable[tuple[str | None, str, Any]], separator: str | None) -> Row:
    row = Row(line, {}, {}, separator, {})
    for meaning, heading, value in cells:
        if meaning is None:
            if heading:
                row.others[heading] = value
        elif value is not None and not (isinstance(value, str) and not value.strip()):
            row.cells[meaning], row.headings[meaning] = value, heading
    return row


def _json_rows(path: Path, lines: Iterator[str], columns: Columns) -> Iterator[Row]:
    meanings_of = lru_cache(maxsize=16)(columns.meanings)  # most files have the same keys on every line
    for line, fields in without_totals(json_objects(path, lines), lambda each: is_total(each[1].values())):
        with blame_line(path, line):
            fields = columns.reshape(fields) if columns.reshape else fields
            meanings = meanings_of(tuple(fields))
        yield row_of(line, zip(meanings, fields, fields.values(), strict=True), None)


def _workbook_rows(path: Path, columns: Columns) -> Iterator[Row]:
    """Of the one sheet that has the columns. Its cells are text, as they would be in CSV."""
    found = {}
    for name, lines in read_sheets(path, MAX_CHARACTERS).items():
        known = [_known(cells, columns) for cells in lines[:_HEADER_WITHIN]]
        if any(known):
            found[name] = lines, known.index(max(known))
    if not found:
        raise _no_header(path, columns)
    if len(found) > 1:
        raise InputError(f"{path} has such rows on several sheets ({', '.join(found):.200}); hide all but one")
    ((lines, top),) = found.values()
    if len(lines) - top - 1 > MAX_ROWS:
        raise InputError(f"{path} is past the limit of {MAX_ROWS:,} rows; split it")
    headings = [cell.strip() for cell in lines[top]]
    with blame_line(path, top + 1):
        meanings = columns.meanings(headings)
    below = enumerate(lines[top + 1 :], top + 2)
    filled = ((line, cells) for line, cells in below if any(cell.strip() for cell in cells) and cells != lines[top])
    for line, cells in without_totals(filled, lambda each: is_total(each[1])):
        yield row_of(line, zip(meanings, headings, cells, strict=True), ",")


def csv_head(path: Path, lines: Iterator[str], columns: Columns) -> tuple[list[str], int, str, list[str]]:
    """The lines that were read to find the header, its index among them, the separator and the headings."""
    csv.field_size_limit(MAX_LINE)
    head = []
    for text in islice(lines, _HEADER_WITHIN):
        head.append(text)
        if len(text) > _MAX_HEADER:
            break
    return head, *_header(path, head, columns)


def _csv_rows(path: Path, lines: Iterator[str], columns: Columns) -> Iterator[Row]:
    head, top, separator, headings = csv_head(path, lines, columns)
    with blame_line(path, top + 1):
        meanings = columns.meanings(headings)
    fenced = any(text.startswith("```") for text in head[:top])  # a chat's code block, whose closing line is no row
    width = max(index for index, heading in enumerate(headings, 1) if heading)

    def is_row(record: tuple[int, list[str], str]) -> bool:
        _, cells, text = record
        is_header_again = width > 1 and [cell.strip("\ufeff ") for cell in cells[:width]] == headings[:width]
        return any(cell.strip() for cell in cells) and not (is_header_again or (fenced and text.strip() == "```"))

    first: tuple[int, int] | None = None  # the first row's number of cells, and its line
    records = filter(is_row, csv_records(path, chain(head[top + 1 :], lines), top + 2, separator))
    for line, cells, text in without_totals(records, lambda each: is_total(each[1])):
        if len(cells) < width:
            fix = f"add a {separator!r} for each blank cell, and put quotes round a cell that has a line break"
            raise InputError(f"{path}, line {line}: there are fewer cells than headings; {fix}")
        is_split = len(cells) > len(headings) and _splits_text(text, separator)
        if is_split or any(cell.strip() for cell in cells[width:]):
            raise _too_many_cells(path, line, separator)
        # A separator that ends every row is harmless. One that only some rows have has moved their cells.
        first = first or (len(cells), line)
        if len(cells) != first[0] and (most := max((len(cells), line), first))[0] > len(headings):
            raise _too_many_cells(path, most[1], separator)
        yield row_of(line, zip(meanings, headings, cells, strict=False), separator)


def _splits_text(row: str, separator: str) -> bool:
    """Whether a separator outside quotes looks like punctuation, as in "Hello, world" and "1,000 more"."""
    mark = re.escape(separator)
    return re.search(rf"\S{mark} \S|\d{mark}\d{{3}}[ ?]", re.sub(r'"[^"]*"', "x", row)) is not None


def _too_many_cells(path: Path, line: int, separator: str) -> InputError:
    fix = f"put quotes round a cell that has {separator!r}"
    return InputError(f"{path}, line {line}: there are more cells than headings; {fix}")


def csv_records(path: Path, lines: Iterator[str], line: int, separator: str) -> Iterator[tuple[int, list[str], str]]:
    """Each row's first line, its cells and its text. A row may span lines, within the limit of one."""
    texts: list[str] = []
    size = 0

    def bounded() -> Iterator[str]:
        nonlocal size
        for text in lines:
            size += len(text)
            if size > MAX_LINE:
                limit = f"past the limit of {MAX_LINE:,} characters for a row"
                raise InputError(f"{path}, line {line}: {limit}; look for a quote that is not closed")
            texts.append(text)
            yield text

    try:
        for cells in csv.reader(bounded(), delimiter=separator, skipinitialspace=True, strict=True):
            yield line, cells, "".join(texts)
            line, size = line + len(texts), 0
            texts.clear()
    except csv.Error:
        problem = 'a quote is not closed, or has text after it; write a " in a cell as ""'
        raise InputError(f"{path}, line {line}: {problem}") from None


def _header(path: Path, lines: list[str], columns: Columns) -> tuple[int, str, list[str]]:
    """The line and separator that give the most known headings. What is above that line is a title."""
    best, found = 0, None
    for index, line in enumerate(lines):
        for separator in _SEPARATORS if len(line) <= _MAX_HEADER else ():
            headings = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
            if (known := _known(headings, columns)) > best:
                best, found = known, (index, separator, headings)
    if found is None:
        raise _no_header(path, columns)
    return found


def _known(headings: Sequence[str], columns: Columns) -> int:
    """How many columns they name, or 0 if one that is required is missing."""
    known = {columns.meaning(heading) for heading in headings} - {None}
    if columns.stand_in(headings) is not None:
        known.add(columns.required[0])
    return len(known) if known.issuperset(columns.required) else 0


def _no_header(path: Path, columns: Columns) -> InputError:
    wanted = ", and one named ".join(" or ".join(columns.spellings[name]) for name in columns.required)
    return InputError(f"{path} has no header; its first line needs a column named {wanted}")
