"""The database for many machines: PostgreSQL.

Writers take turns, through an advisory lock that lasts until their commit is visible. A position is given out only
under that lock, so positions rise in the order of commits, and a reader that follows them skips nothing. A sequence
alone would not do: a transaction that took 7 may commit after the one that took 8.

The lock is held for two round trips, so each process sends all its waiting rows in one turn (`group_commit.py`).
"""

from __future__ import annotations

import itertools
import math
import re
import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import msgspec
import psycopg

from whonext.core.errors import StoreError
from whonext.store import postgres_schema
from whonext.store.codec import LogRow
from whonext.store.group_commit import MAX_BYTES, Append, Take
from whonext.store.postgres_pool import pool_for
from whonext.store.postgres_url import parse

LOCK_CLASS = int.from_bytes(b"wnxt")
BAD_ROW = ("22", "23", "54")  # classes of SQLSTATE: a wrong value, a broken constraint, a limit on size

_CASTS = {"time": "float8", "cost": "float8"}
_FIELDS = ", ".join(f"CAST(item ->> {n} AS {_CASTS.get(name, 'text')})" for n, name in enumerate(LogRow._fields))
_HEAD = "(SELECT coalesce(max(position), 0) FROM log)"
_INTO = f"INSERT INTO log (position, {', '.join(LogRow._fields)})"
_APPEND = f"{_INTO} VALUES ({_HEAD} + 1{', ?' * len(LogRow._fields)}) RETURNING position"
# One JSON parameter, because psycopg takes longer to adapt each value than the server takes to store it.
_APPEND_MANY = f"""WITH added AS ({_INTO} SELECT {_HEAD} + number, {_FIELDS}
    FROM jsonb_array_elements(CAST(? AS jsonb)) WITH ORDINALITY AS items (item, number) RETURNING position)
    SELECT max(position) FROM added"""
# An item is a row, and then the name and values of its condition.
_CONDITION = len(LogRow._fields)
_APPEND_GROUP = f"""WITH taken AS (SELECT item, number, {_HEAD} + row_number() OVER (ORDER BY number) AS place
    FROM jsonb_array_elements(CAST(? AS jsonb)) WITH ORDINALITY AS items (item, number) WHERE {{}}),
    added AS ({_INTO} SELECT place, {_FIELDS} FROM taken)
    SELECT number, place FROM taken"""


class _WriteTurn(threading.local):
    connection: psycopg.Connection[Any] | None = None  # while this thread is in a transaction


class Postgres:
    remote = True

    def __init__(self, url: str, *, create: bool) -> None:
        address = parse(url)
        self.name = address.name
        self._begin = f"BEGIN; SELECT pg_advisory_xact_lock({LOCK_CLASS}, {zlib.crc32(address.schema.encode()) >> 1})"
        self._turn = _WriteTurn()
        self._closed = False
        self._pool = pool_for(address)
        self._pool.join()
        try:
            postgres_schema.prepare(self, address.schema, create=create)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def transaction(self) -> Iterator[None]:
        if self.in_transaction:
            yield
            return
        self._check_open()
        with self._reported(), self._pool.started(self._begin, writer=True) as cursor:
            try:
                self._turn.connection = cursor.connection
                yield
                self._commit(cursor)
            finally:
                self._turn.connection = None

    @property
    def in_transaction(self) -> bool:
        return self._turn.connection is not None

    def is_free(self) -> bool:
        return False  # every write waits for the network

    def read(self, statement: str, *values: object) -> list[Any]:
        # Text can't hold NUL. Bodies are JSON, which escapes it; in a name, a noncharacter stands for it.
        values = tuple([value.replace("\0", "\uffff") if isinstance(value, str) else value for value in values])
        self._check_open()
        with self._reported():
            if self._turn.connection is not None:
                return _rows(self._turn.connection.execute(_numbered(statement), values))
            with self._pool.started(_numbered(statement), values, writer=False) as cursor:
                return _rows(cursor)

    def write(self, statement: str, *values: object) -> list[Any]:
        """Outside a transaction it takes no turn and may be sent twice, which suits offers and snapshots."""
        return self.read(statement, *values)

    def append(self, row: LogRow) -> int:
        if (position := self._append_in_group(row)) is not None:
            return position
        with self.transaction():
            return int(self.write(_APPEND, *row)[0][0])

    def append_if(self, row: LogRow, condition: str, *values: object) -> int:
        if (position := self._append_in_group(row, _on_item(condition, tuple(map(type, values))), values)) is not None:
            return position
        with self.transaction():
            return self.append(row) if self.read(f"SELECT {condition}", *values)[0][0] else 0

    def append_many(self, rows: Sequence[LogRow]) -> int:
        last = 0
        with self.transaction():
            for batch in _batches(rows):
                encoded = msgspec.json.encode(batch).decode()
                if "\\u0000" in encoded:
                    last = [self.append(row) for row in batch][-1]
                else:
                    ((last,),) = self.write(_APPEND_MANY, encoded)
        return last

    def among(self, values: Sequence[str]) -> tuple[str, Sequence[object]]:
        listed = msgspec.json.encode([value.replace("\0", "\uffff") for value in values]).decode()
        return "= ANY (ARRAY (SELECT json_array_elements_text(CAST(? AS json))))", [listed]

    def overwrite_removed(self) -> bool:
        return True  # only a vacuum can

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._pool.leave()

    def _append_in_group(self, row: LogRow, condition: str | None = None, values: Sequence[object] = ()) -> int | None:
        """None if the row was not sent, or was rolled back, and must go alone."""
        if self.in_transaction or not math.isfinite(row.time + row.cost):
            return None
        encoded = msgspec.json.encode((*row, condition and _name_of(condition), *values))
        if b"\\u0000" in encoded or len(encoded) > MAX_BYTES:
            return None
        self._check_open()
        return self._pool.appends.submit(Append(encoded, condition, row.episode), self._commit_group)

    def _commit_group(self, take: Take) -> None:
        with self._reported(), self._pool.started(self._begin, writer=True) as cursor:
            group = take()
            statement = _group_statement(frozenset(each.condition for each in group if each.condition))
            items = b"[%b]" % b",".join([each.encoded for each in group])
            try:
                places = dict(cursor.execute(statement, [items.decode()]).fetchall())
            except psycopg.Error as error:
                if (error.sqlstate or "").startswith(BAD_ROW):
                    return  # each then goes alone, and only the bad row's sender gets its error
                raise
            self._commit(cursor)
        for number, each in enumerate(group, 1):
            each.position = places.get(number, 0)

    def _commit(self, cursor: psycopg.Cursor[Any]) -> None:
        # Sent apart from the writes. So a commit that is in doubt still holds the lock until its fate is settled, and
        # the next transaction sees whether it went through.
        try:
            cursor.execute("COMMIT", prepare=False)
        except psycopg.OperationalError as error:
            error.args = (f"the last write may or may not be stored: {error}",)
            raise
        if cursor.statusmessage != "COMMIT":  # a statement failed, and its error was caught inside the transaction
            raise psycopg.OperationalError("a statement failed, so its transaction was rolled back")

    def _check_open(self) -> None:
        if self._closed:
            raise StoreError(f"the store {self.name} is closed")

    @contextmanager
    def _reported(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            # The server's details may quote a row, and a failed connection's error holds the password.
            cause = error.diag.message_primary or str(error)
            if isinstance(error, psycopg.errors.QueryCanceled):
                cause += "; another worker may be holding it, or it needs a longer `timeout` in its URL"
            raise StoreError(f"the store {self.name} can't be used: {' '.join(cause.split())}") from None


def _rows(cursor: psycopg.Cursor[Any]) -> list[Any]:
    return cursor.fetchall() if cursor.pgresult and cursor.pgresult.nfields else []


def _batches(rows: Sequence[LogRow]) -> Iterator[Sequence[LogRow]]:
    start = size = 0
    for end, row in enumerate(rows, 1):
        size += len(row.body)
        if size > MAX_BYTES or end == len(rows):
            yield rows[start:end]
            start, size = end, 0


@lru_cache(maxsize=16)
def _on_item(condition: str, types: tuple[type, ...]) -> str:
    """The condition, reading its values from an item of a group."""
    casts = ("text" if issubclass(each, str) else "bigint" for each in types)
    values = (f"CAST(item ->> {n} AS {cast})" for n, cast in enumerate(casts, _CONDITION + 1))
    return re.sub(r"\?", lambda _: next(values), condition)


def _name_of(condition: str) -> str:
    return str(hash(condition))


@lru_cache(maxsize=16)
def _group_statement(conditions: frozenset[str]) -> str:
    cases = " ".join(f"WHEN '{_name_of(each)}' THEN {each}" for each in conditions)
    return _numbered(_APPEND_GROUP.format(f"CASE item ->> {_CONDITION} {cases} ELSE true END" if cases else "true"))


@lru_cache(maxsize=256)
def _numbered(statement: str) -> str:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", statement)
