"""Copying a whole store, row for row, between any two databases."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

import msgspec

from whonext.core.errors import InputError, StoreError
from whonext.store import open_database
from whonext.store.sql import Database


class _TableSpec(NamedTuple):
    name: str
    key: tuple[str, ...]
    rest: tuple[str, ...]
    page: int = 500  # rows

    @property
    def columns(self) -> str:
        return ", ".join(self.key + self.rest)


TABLES = (
    _TableSpec("log", ("position",), ("scope", "member", "kind", "episode", "handle", "time", "cost", "body", "run")),
    _TableSpec("offers", ("digest",), ("actions",)),
    _TableSpec("snapshots", ("scope", "learner", "serial"), ("position", "body", "version"), page=4),
    _TableSpec("folds", ("scope", "learner"), ("position", "time", "body"), page=4),
    _TableSpec("kept", ("scope", "serial"), ("time", "position", "reason", "rated", "member", "body"), page=4),
    _TableSpec("days", ("member", "day"), ("spent", "position")),
    _TableSpec("holds", ("id",), ("member", "spent", "held", "expires")),
    _TableSpec("runs", ("account",), ("spent", "time", "passed")),
)


def copy_store(source: str | os.PathLike[str], target: str | os.PathLike[str]) -> dict[str, int]:
    """Copy a store into an empty one, all or nothing, and return the rows of each table.

    Positions are kept, since snapshots and entries refer to them. The source's writers wait while it is read, and
    what they write afterwards is not copied.
    """
    if os.fspath(target) == ":memory:":
        raise InputError('a copy in ":memory:" would be gone at once; give a file or a URL')
    with closing(open_database(source, create=False)) as old, closing(open_database(target, create=True)) as new:
        _refuse_unless_empty(new)
        if old.name == new.name:
            raise InputError("the two stores are the same one")
        with new.transaction():
            _refuse_unless_empty(new)
            with old.transaction():
                sent = {table.name: _summary(_copied(old, new, table)) for table in TABLES}
            for table in TABLES:
                if _summary(_pages(new, table)) != sent[table.name]:
                    raise StoreError(f"the table {table.name} read back differently from {new.name}; nothing was kept")
        return {name: rows for name, (rows, _) in sent.items()}


def _refuse_unless_empty(database: Database) -> None:
    if any(database.read(f"SELECT 1 FROM {table.name} LIMIT 1") for table in TABLES):
        raise InputError(f"the store {database.name} is not empty, and was not changed; copy into a new one")


def _copied(old: Database, new: Database, table: _TableSpec) -> Iterator[list[Any]]:
    for page in _pages(old, table):
        marks = ", ".join([_marks(len(page[0]))] * len(page))
        new.write(f"INSERT INTO {table.name} ({table.columns}) VALUES {marks}", *(each for row in page for each in row))
        yield page


def _pages(database: Database, table: _TableSpec) -> Iterator[list[Any]]:
    """Both databases order keys by their UTF-8 bytes."""
    key, width = ", ".join(table.key), len(table.key)
    select, order = f"SELECT {table.columns} FROM {table.name}", f"ORDER BY {key} LIMIT {table.page}"
    page = database.read(f"{select} {order}")
    while page:
        yield page
        page = database.read(f"{select} WHERE ({key}) > {_marks(width)} {order}", *page[-1][:width])


def _summary(pages: Iterator[list[Any]]) -> tuple[int, bytes]:
    rows, digest = 0, hashlib.blake2b()
    for page in pages:
        rows += len(page)
        digest.update(msgspec.msgpack.encode(page))
    return rows, digest.digest()


def _marks(count: int) -> str:
    return f"({', '.join('?' * count)})"
