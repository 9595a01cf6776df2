"""Reading a user's file line by line, so that every complaint can name the file and the line."""

from __future__ import annotations

import gzip
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from whonext.core.errors import InputError
from whonext.core.text import encodable

MAX_LINE = 25_000_000  # characters: room for the longest task
MAX_LINES = 10_000_000
MAX_BRACKETS = 4_000_000  # in one JSON text, since each list or object takes some 70 bytes of memory

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
SAVE_AS_UTF8 = 'save it as UTF-8 (in a spreadsheet, as "CSV UTF-8")'


@contextmanager
def blame_line(path: Path, line: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}, line {line}: {error}") from None


@contextmanager
def open_text(path: Path, errors: str = "strict") -> Iterator[IO[str]]:
    """A UTF-8 file, unpacked if it is a .gz. Whatever goes wrong in reading it is an `InputError`."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors=errors, newline="") as file:
            yield file
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; {SAVE_AS_UTF8}") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path} is not a whole gzip file; copy it again, or take .gz off its name") from None
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}") from None


def refuse_binary(path: Path, text: str) -> None:
    if "\0" in text:
        raise InputError(f"{path} holds NUL bytes, as UTF-16 and binary files do; {SAVE_AS_UTF8}")


def read_lines(path: Path, max_characters: int) -> Iterator[str]:
    """The lines of a UTF-8 file, with their endings. The limit applies after a .gz file is unpacked."""
    left, number = max_characters, 0
    with open_text(path) as file:
        while line := file.readline(min(left, MAX_LINE) + 1):
            left -= len(line)
            number += 1
            if left < 0:
                raise InputError(f"{path} is past the limit of {max_characters:,} characters; split it")
            if number > MAX_LINES:
                raise InputError(f"{path} is past the limit of {MAX_LINES:,} lines; split it")
            if len(line) > MAX_LINE:
                raise InputError(f"{path}, line {number}: past the limit of {MAX_LINE:,} characters for a line")
            refuse_binary(path, line)
            yield line


def count_lines(path: Path, max_characters: int) -> int:
    """Refuses a file that is past a limit before any of it is kept. A pipe can be read only once, and counts as 0."""
    return sum(1 for _ in read_lines(path, max_characters)) if path.is_file() else 0


def json_objects(path: Path, lines: Iterable[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each line's number and object. Blank lines are passed over."""
    for number, line in enumerate(lines, 1):
        # Files joined with `cat` keep each part's byte-order mark.
        if text := line.lstrip("\ufeff").strip():
            with blame_line(path, number):
                found = _object(text)
            yield number, found


def _object(text: str) -> dict[str, Any]:
    fix = "put one whole {…} object on each line"
    if len(text) > MAX_BRACKETS and text.count("[") + text.count("{") > MAX_BRACKETS:
        raise InputError(f"past the limit of {MAX_BRACKETS:,} lists and objects")
    try:
        found = json.loads(text, object_pairs_hook=without_repeats)
        if _SURROGATE.search(text):  # half of an emoji, which JSON can hold and UTF-8 can't
            found = json.loads(encodable(json.dumps(found, ensure_ascii=False)))
    except json.JSONDecodeError as error:
        raise InputError(f"not valid JSON ({error.msg}, column {error.colno}); {fix}") from None
    except InputError:
        raise
    except (ValueError, RecursionError):
        raise InputError("the JSON is nested too deeply, or holds a number that is too long") from None
    if not isinstance(found, dict):
        raise InputError(f"not a JSON object; {fix}")
    return found


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        keys = [key for key, _ in pairs]
        repeated = next(key for key, first in zip(keys, [*found, None], strict=False) if key != first)
        raise InputError(f"the key {repeated!r:.60} is there twice; keep one")
    return found
