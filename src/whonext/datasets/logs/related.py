"""Finding the other records of one call, which may be anywhere in the file."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Any

from whonext.core.errors import InputError
from whonext.datasets.logs.records import Record, read_records
from whonext.wire.chat import Json

Link = Callable[[Json], tuple[object, Json | None] | None]
"""Gives the call that a record belongs to, and the part of it that the record holds: None if it is the main one."""


class Related:
    """Reads the file once more for each link that is used, into a temporary database, so memory stays bounded."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._indexes: dict[Link, sqlite3.Connection] = {}

    def parts(self, link: Link, call: object) -> list[Json]:
        """None are given where two main records have one id, since they might be the other's."""
        found = self._find(link, call)
        return [] if found.count(None) > 1 else [json.loads(part) for part in found if part is not None]

    def has_main(self, link: Link, call: object) -> bool:
        return None in self._find(link, call)

    def close(self) -> None:
        for index in self._indexes.values():
            index.close()

    def _find(self, link: Link, call: object) -> list[Any]:
        try:
            index = self._indexes.get(link) or self._index(link)
            query = "SELECT part FROM parts WHERE call = ? ORDER BY rowid LIMIT 10000"
            return [part for (part,) in index.execute(query, (ascii(call),))]
        except sqlite3.OperationalError as error:
            raise InputError(f"can't index {self._path} in the temporary folder: {error}") from None

    def _index(self, link: Link) -> sqlite3.Connection:
        index = self._indexes[link] = sqlite3.connect("", check_same_thread=False)
        index.execute("CREATE TABLE parts (call TEXT, part TEXT)")
        links = filter(None, (link(each.fields) for each in read_records(self._path) if isinstance(each, Record)))
        rows = ((ascii(call), None if part is None else json.dumps(part)) for call, part in links)
        index.executemany("INSERT INTO parts VALUES (?, ?)", rows)
        index.execute("CREATE INDEX calls ON parts (call)")
        return index
