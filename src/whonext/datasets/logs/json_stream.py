"""The records of a JSON file of any size: one after another, in a list, in an API's pages or in OTLP's batches."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from whonext.core.errors import InputError
from whonext.datasets.lines import MAX_BRACKETS, MAX_LINE
from whonext.datasets.logs import causes
from whonext.datasets.logs.calls import Skipped
from whonext.datasets.logs.causes import Unreadable

_CHUNK = 2**18  # characters
_AHEAD = 1000  # enough to tell a page from a record

_OBJECT, _LIST = "{", "["
_GROUPS = ("resourceSpans", "scopeSpans", "resourceLogs", "scopeLogs")  # lists of objects that hold further lists
_LISTS = ("data", "runs", "spans", "logRecords", *_GROUPS)
_PAGING = r'"(?:object|meta|cursors|first_id|last_id|has_more|total\w*|page\w*)"\s*:\s*(?:\{[^{}]*\}|[^,{}\[]*),\s*'
_PAGE = re.compile(rf'\{{\s*(?:{_PAGING})*"(?:data|runs|resourceSpans|resourceLogs)"\s*:\s*\[\s*[{{\]]')
_MESSAGES = re.compile(r'\[\s*\{\s*"(?:role|content|from)"')  # a chat that is a bare list
_BETWEEN = re.compile(r"[\s,:\ufeff]*")  # files joined with `cat` keep each part's byte-order mark
_UNFINISHED = re.compile(r'(?:"(?:[^"\\\n]++|\\.)*+\\?|[^\n]{0,12})\Z')  # a string or a word that more text may end
_decode = json.JSONDecoder().raw_decode


class JsonStream:
    def __init__(self, path: Path, file: IO[str]) -> None:
        self._path, self._file = path, file
        self._text, self._at = "\n", 1
        self._line, self._counted = 0, 0  # the line's number, as of that place in the text
        self._open: list[str] = []  # what surrounds this place: an object, a list, or the key of a list

    def __iter__(self) -> Iterator[tuple[int, Any] | Skipped]:
        while mark := self._next_mark():
            line = self._line_here()
            try:
                if not self._passed_wrapping(mark):
                    yield line, self._value()
            except Unreadable as error:
                yield Skipped(line, self._recover(line, str(error)))
        if self._open:
            yield Skipped(self._line_here(), causes.CUT)

    def _passed_wrapping(self, mark: str) -> bool:
        """Steps over one piece of what surrounds the records, if that is what comes next."""
        within = self._open[-1] if self._open else None
        if mark == '"' and within == _OBJECT:
            key = self._value()
            if self._next_mark() != "[" or key not in _LISTS:
                self._value()
                return True
            self._open.append(key)
        elif mark == "[" and within is None and not _MESSAGES.match(self._text, self._at):
            self._open.append(_LIST)
        elif mark == "{" and (within in _GROUPS or _PAGE.match(self._text, self._at)):
            self._open.append(_OBJECT)
        elif mark in "]}":
            del self._open[-1:]
        else:
            return False
        self._at += 1
        return True

    def _next_mark(self) -> str:
        while True:
            self._at = _BETWEEN.match(self._text, self._at).end()  # type: ignore[union-attr]
            if len(self._text) - self._at >= _AHEAD or not self._read(_CHUNK):
                return self._text[self._at : self._at + 1]

    def _value(self) -> Any:
        while True:
            try:
                value, self._at = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if not _UNFINISHED.match(self._text, error.pos) and self._text[error.pos :].strip():
                    raise Unreadable(causes.DAMAGED) from None
            except (ValueError, RecursionError):
                raise Unreadable(causes.TOO_DEEP) from None
            else:
                return value
            size = len(self._text) - self._at
            if size >= MAX_LINE or self._text.count("[") + self._text.count("{") > MAX_BRACKETS:
                raise Unreadable(causes.TOO_LARGE)
            if not self._read(min(max(size, _CHUNK), MAX_LINE - size)):
                raise Unreadable(causes.CUT)

    def _recover(self, line: int, cause: str) -> str:
        """Goes on at the next line that starts as the bad record's did. Gives the cause to report."""
        _, newline, before = self._text[max(0, self._at - _AHEAD) : self._at].rpartition("\n")
        if newline and not before.strip(" \t[,\ufeff"):
            indent = len(before) - len(before.lstrip(" \t"))
            if not self._skip_to(re.compile(rf"\n[ \t]{{0,{indent}}}[,\ufeff]?[{{\[]")):
                self._open.clear()
            return cause
        self._open.clear()
        if self._skip_to(re.compile(r"\n[{\[]")):
            return causes.DAMAGED_LINE
        if cause == causes.CUT:
            return cause
        raise InputError(f"{self._path}, line {line}: {cause}, and nothing shows where the next starts; export JSONL")

    def _skip_to(self, start: re.Pattern[str]) -> bool:
        while not (found := start.search(self._text, self._at)):
            self._at = max(self._at, len(self._text) - _AHEAD)
            if not self._read(_CHUNK):
                self._at = len(self._text)
                return False
        self._at = found.start()
        return True

    def _line_here(self) -> int:
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def _read(self, size: int) -> bool:
        """Drops the text that has been passed, but for enough to see how the line began."""
        if not (more := self._file.read(size)):
            return False
        self._line_here()
        dropped = max(0, self._at - _AHEAD)
        self._text = self._text[dropped:] + more
        self._at = self._counted = self._at - dropped
        return True
