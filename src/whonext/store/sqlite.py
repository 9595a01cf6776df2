"""The store for one machine: a SQLite file that any number of processes share."""

from __future__ import annotations

import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from whonext.core.errors import StoreError
from whonext.core.records import Entry
from whonext.core.store import Balance, Hold, Kind, Logged
from whonext.store import codec
from whonext.store.codec import Offer
from whonext.store.sqlite_file import MEMORY, connect

MAX_CACHED_OFFERS = 4096
DAY = 86_400  # seconds


class SqliteStore:
    def __init__(self, location: str, *, create: bool = True) -> None:
        self.location = location if location == MEMORY else str(Path(location).expanduser().absolute())
        self._lock = threading.RLock()
        self._offers: dict[str, Offer] = {}  # those known to be in the file
        self._closed = False
        self._connection: sqlite3.Connection | None = self._connect(create)
        if location != MEMORY:
            _open_files.add(self)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock:
            if self._connected().in_transaction:
                yield
                return
            self._run("BEGIN IMMEDIATE")
            try:
                yield
                self._run("COMMIT")
            except BaseException:
                self._offers.clear()
                self._connected().rollback()
                raise

    def append(self, entry: Entry) -> int:
        with self._lock:
            row = codec.to_row(entry, self._refer)
            try:
                cursor = self._connected().execute("INSERT INTO log VALUES (NULL, ?, ?, ?, ?, ?, ?)", row)
            except sqlite3.Error as error:
                raise self._failed(error) from error
            return cursor.lastrowid or 0

    def read(self, member: str, after: int, limit: int, kind: Kind | None = None) -> list[Logged]:
        if kind is None:
            # The plus keeps SQLite off the index by kind, which would sort all of a member's entries.
            return self._entries("+member = ? AND position > ? ORDER BY position LIMIT ?", member, after, limit)
        query = "member = ? AND kind = ? AND position > ? ORDER BY position LIMIT ?"
        return self._entries(query, member, kind, after, limit)

    def latest(self, member: str, kind: Kind, limit: int) -> list[Logged]:
        return self._entries("member = ? AND kind = ? ORDER BY position DESC LIMIT ?", member, kind, limit)

    def about(self, id: str) -> list[Logged]:
        return self._entries("episode = ? ORDER BY position", id)

    def head(self) -> int:
        return int(self._run("SELECT coalesce(max(position), 0) FROM log")[0][0])

    def members(self) -> list[str]:
        return [member for (member,) in self._run("SELECT DISTINCT member FROM log ORDER BY member")]

    def snapshots(self, member: str, learner: str) -> list[tuple[int, int]]:
        query = "SELECT serial, position FROM snapshots WHERE member = ? AND learner = ? ORDER BY serial DESC"
        return self._run(query, member, learner)

    def snapshot(self, member: str, learner: str, serial: int) -> bytes | None:
        query = "SELECT CAST(body AS BLOB) FROM snapshots WHERE member = ? AND learner = ? AND serial = ?"
        return next((body for (body,) in self._run(query, member, learner, serial)), None)

    def save_snapshot(self, member: str, learner: str, serial: int, position: int, body: bytes) -> None:
        self._run("INSERT OR REPLACE INTO snapshots VALUES (?, ?, ?, ?, ?)", member, learner, serial, position, body)

    def drop_snapshots(self, member: str, learner: str, serials: Sequence[int]) -> None:
        for serial in serials:
            self._run("DELETE FROM snapshots WHERE member = ? AND learner = ? AND serial = ?", member, learner, serial)

    def balance(self, member: str, time: float, ignoring: str | None = None) -> Balance:
        with self.transaction():
            self._total_days(member, time)
            spent = held = 0.0
            for hold in map(Hold._make, self._run("SELECT * FROM holds WHERE member = ?", member)):
                if hold.id == ignoring:
                    continue
                if hold.expires <= time:
                    self.release(hold.id, member, hold.expires, hold.spent + hold.likely)
                else:
                    spent, held = spent + hold.spent, held + hold.held
            today = self._run("SELECT spent FROM days WHERE member = ? AND day = ?", member, int(time // DAY))
            return Balance(spent + sum(logged for (logged,) in today), held)

    def hold(self, hold: Hold) -> None:
        self._run("INSERT OR REPLACE INTO holds VALUES (?, ?, ?, ?, ?, ?)", *hold)

    def release(self, id: str, member: str, time: float, charge: float) -> None:
        with self.transaction():
            self._run("DELETE FROM holds WHERE id = ?", id)
            if charge:
                self._charge(member, int(time // DAY), charge, 0)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._disconnect()

    def _total_days(self, member: str, time: float) -> None:
        """Add the log's new costs to their days. Doing it here spares the members that have no cap."""
        ((counted,),) = self._run("SELECT coalesce(max(position), 0) FROM days WHERE member = ?", member)
        head = self.head()
        if head > counted:
            query = "SELECT CAST(time / ? AS INTEGER), sum(cost) FROM log WHERE position > ? AND +member = ? GROUP BY 1"
            for day, cost in self._run(query, DAY, counted, member) or [(int(time // DAY), 0.0)]:
                self._charge(member, day, cost, head)

    def _charge(self, member: str, day: int, cost: float, position: int) -> None:
        update = "spent = spent + excluded.spent, position = max(position, excluded.position)"
        statement = f"INSERT INTO days VALUES (?, ?, ?, ?) ON CONFLICT (member, day) DO UPDATE SET {update}"
        self._run(statement, member, day, cost, position)

    def _entries(self, condition: str, *values: object) -> list[Logged]:
        entries = []
        for position, kind, body in self._run(f"SELECT position, kind, body FROM log WHERE {condition}", *values):
            try:
                entries.append(Logged(position, codec.from_row(kind, body, self._resolve)))
            except (msgspec.DecodeError, LookupError) as error:
                raise StoreError(f"entry {position} of the log in {self.location} is damaged: {error}") from error
        return entries

    def _refer(self, offer: Offer) -> Offer:
        digest = codec.digest(offer)
        if digest not in self._offers:
            self._run("INSERT OR IGNORE INTO offers VALUES (?, ?)", digest, msgspec.json.encode(offer).decode())
            self._remember(digest, offer)
        return (digest,)

    def _resolve(self, reference: Offer) -> Offer:
        offer = self._offers.get(reference[0])
        if offer is None:
            with self._lock:
                stored = self._run("SELECT actions FROM offers WHERE digest = ?", reference[0])[0][0]
                offer = msgspec.json.decode(stored, type=Offer)
                self._remember(reference[0], offer)
        return offer

    def _remember(self, digest: str, offer: Offer) -> None:
        if len(self._offers) >= MAX_CACHED_OFFERS:
            self._offers.clear()
        self._offers[digest] = offer

    def _run(self, statement: str, *values: object) -> list[Any]:
        with self._lock:
            try:
                return self._connected().execute(statement, values).fetchall()
            except sqlite3.Error as error:
                raise self._failed(error) from error

    def _connected(self) -> sqlite3.Connection:
        if self._connection is None:
            if self._closed:
                raise StoreError(f"the store {self.location} is closed")
            self._connection = self._connect(create=False)
        return self._connection

    def _connect(self, create: bool) -> sqlite3.Connection:
        try:
            return connect(self.location, create=create)
        except (sqlite3.Error, OSError) as error:
            raise self._failed(error) from error

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _failed(self, error: Exception) -> StoreError:
        return StoreError(f"the store {self.location} can't be used: {error}")


# A connection carried across fork() can corrupt the file (sqlite.org/howtocorrupt.html, 2.6). So each one is closed
# before a fork, and both sides open their own when they next need it.
_open_files: weakref.WeakSet[SqliteStore] = weakref.WeakSet()
_held: list[SqliteStore] = []


def _before_fork() -> None:
    for store in list(_open_files):
        store._lock.acquire()
        _held.append(store)
        store._disconnect()


def _after_fork() -> None:
    while _held:
        _held.pop()._lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
