"""The database for one machine: a SQLite file that any number of processes share."""

from __future__ import annotations

import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from whonext.core.errors import StoreError
from whonext.runtime import forking
from whonext.store.codec import LogRow
from whonext.store.sqlite_file import MEMORY, connect, patiently
from whonext.store.sqlite_watch import FileWatch

CHECKPOINT_TRIES, CHECKPOINT_PAUSE = 250, 0.02  # seconds


class _LockedConnection:
    """A connection, opened when it is needed, and the lock that lets one thread use it."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.connection: sqlite3.Connection | None = None
        self.watch: FileWatch | None = None  # on the file, which outlasts a connection

    def hang_up(self) -> None:
        if self.connection is not None:
            self.connection.close()
            self.connection = None


class Sqlite:
    """Reads have a connection of their own, so they never queue behind a write that waits for another process."""

    remote = False

    def __init__(self, location: str, *, create: bool) -> None:
        self.name = location if location == MEMORY else str(Path(location).expanduser().absolute())
        self._writer = _LockedConnection()
        self._reader = self._writer if location == MEMORY else _LockedConnection()
        self._owner: int | None = None  # the thread that is in a transaction
        self._closed = False
        self._connected(self._writer, create)
        forking.stores.add(self)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._writer.lock:
            if self._owner is not None:
                yield
                return
            try:
                self._owner = threading.get_ident()
                self.write("BEGIN IMMEDIATE")
                yield
                if self._writer.watch:
                    self._writer.watch.check(None)
                self.write("COMMIT")
            finally:
                self._owner = None
                if self._writer.connection is not None and self._writer.connection.in_transaction:
                    self._writer.connection.rollback()

    @property
    def in_transaction(self) -> bool:
        return self._owner == threading.get_ident()

    def is_free(self) -> bool:
        if not self._writer.lock.acquire(blocking=False):
            return False
        connection = self._writer.connection if self._owner is None else None
        try:
            return connection is not None and bool(connection.execute("BEGIN IMMEDIATE"))
        except sqlite3.Error:
            return False
        finally:
            if connection is not None:
                connection.rollback()
            self._writer.lock.release()

    def read(self, statement: str, *values: object) -> list[Any]:
        return self._run(self._writer if self.in_transaction else self._reader, statement, values)

    def write(self, statement: str, *values: object) -> list[Any]:
        return self._run(self._writer, statement, values)

    def append(self, row: Sequence[object]) -> int:
        return self._insert("INSERT INTO log VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)

    def append_if(self, row: LogRow, condition: str, *values: object) -> int:
        # A row with no scope is ignored. INSERT … SELECT … WHERE would pass it through a temporary table.
        statement = f"INSERT OR IGNORE INTO log VALUES (NULL, CASE WHEN {condition} THEN ? END, ?, ?, ?, ?, ?, ?, ?, ?)"
        return self._insert(statement, values + row)

    def append_many(self, rows: Sequence[LogRow]) -> int:
        with self.transaction():
            return [self.append(row) for row in rows][-1]

    def among(self, values: Sequence[str]) -> tuple[str, Sequence[object]]:
        return f"IN ({', '.join('?' * len(values))})", values

    def overwrite_removed(self) -> bool:
        """Until a checkpoint, the file has each page as it was, and the write-ahead log has every version since."""
        for _ in range(CHECKPOINT_TRIES):
            ((busy, _, _),) = self.write("PRAGMA wal_checkpoint(TRUNCATE)")
            if not busy:
                return True
            time.sleep(CHECKPOINT_PAUSE)
        return False

    def close(self) -> None:
        with self._writer.lock, self._reader.lock:
            self._closed = True
            self._reader.hang_up()
            self._writer.hang_up()

    @contextmanager
    def paused(self) -> Iterator[None]:
        # A connection carried across fork() can corrupt the file (sqlite.org/howtocorrupt.html, 2.6).
        with self._writer.lock, self._reader.lock:
            if self.name != MEMORY:
                self._reader.hang_up()
                self._writer.hang_up()
            yield

    def _insert(self, statement: str, values: Sequence[object]) -> int:
        with self._writer.lock:
            try:
                cursor = patiently(self._connected(self._writer), statement, values)
            except sqlite3.Error as error:
                raise self._failed(error) from error
            return cursor.rowcount and (cursor.lastrowid or 0)

    def _run(self, line: _LockedConnection, statement: str, values: Sequence[object]) -> list[Any]:
        with line.lock:
            try:
                return patiently(self._connected(line), statement, values).fetchall()
            except sqlite3.Error as error:
                raise self._failed(error) from error

    def _connected(self, line: _LockedConnection, create: bool = False) -> sqlite3.Connection:
        if line.connection is None:
            if self._closed:
                raise StoreError(f"the store {self.name} is closed")
            try:
                if watch := line.watch or self._writer.watch:
                    watch.check_database()
                line.connection = connect(self.name, create=create)
                line.watch = None if self.name == MEMORY else FileWatch(self.name, line.connection)
            except (sqlite3.Error, OSError) as error:
                line.hang_up()
                raise self._failed(error) from error
        elif line.watch and not line.connection.in_transaction:
            line.watch.check(line.connection)
        return line.connection

    def _failed(self, error: Exception) -> StoreError:
        return StoreError(f"the store {self.name} can't be used: {error}")
