"""The store as SQL statements. How they reach a database is another file's job."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import msgspec

from whonext.core.records import Configuration, CorruptEntry, Entry, Episode, Feedback
from whonext.core.store import (
    DAY,
    Balance,
    Checkpoint,
    EpisodeQuery,
    Kind,
    LogRecord,
    Reservation,
    RetentionHorizon,
    SnapshotInfo,
)
from whonext.store import codec
from whonext.store.codec import LogRow, Offer

MAX_CACHED_OFFERS = 4096
IDS_A_QUERY = 400
REWRITTEN_AT_ONCE = 100  # rows
REMOVED_AT_ONCE = 5000  # log positions, so that other writers wait only briefly
IDLE_RUNS_AT_ONCE = 4  # removed for each new one, so the table shrinks after a busy day

# A cast truncates in SQLite and rounds in PostgreSQL, and not every SQLite has floor().
_CAST = f"CAST(time / {DAY} AS INTEGER)"
_WHOLE_DAYS = f"{_CAST} - CASE WHEN {_CAST} > time / {DAY} THEN 1 ELSE 0 END"
# Not EXISTS: for a group of rows, PostgreSQL may answer that by hashing every handle in the log.
_UNTOUCHED = """(SELECT count(*) = 1 AND min(position) = ? FROM log WHERE episode = ?)
    AND (SELECT 1 FROM log WHERE handle = ? LIMIT 1) IS NULL
    AND NOT EXISTS (SELECT 1 FROM folds WHERE scope = ? AND position >= ?)"""


class Database(Protocol):
    name: str  # safe to show
    remote: bool

    @property
    def in_transaction(self) -> bool:
        """Whether this thread is."""

    def transaction(self) -> AbstractContextManager[None]: ...

    def is_free(self) -> bool: ...

    def read(self, statement: str, *values: object) -> list[Any]: ...

    def write(self, statement: str, *values: object) -> list[Any]: ...

    def append(self, row: LogRow) -> int:
        """Add a row to the log, at a position past that of every committed row."""

    def append_if(self, row: LogRow, condition: str, *values: object) -> int:
        """As `append`, with no other writer between the test and the row. 0 unless the condition holds.

        Of the log, the condition may ask only about the row's episode. Its values are text or whole numbers.
        """

    def append_many(self, rows: Sequence[LogRow]) -> int:
        """Add rows at consecutive positions, and return the last."""

    def among(self, values: Sequence[str]) -> tuple[str, Sequence[object]]:
        """The end of a condition that a column has one of these values, and its parameters."""

    def overwrite_removed(self) -> bool: ...

    def close(self) -> None: ...


class SqlStore:
    def __init__(self, database: Database) -> None:
        self.database, self.remote = database, database.remote
        self._read, self._write = database.read, database.write
        self._offers: dict[str, Offer] = {}  # those known to be committed

    def transaction(self) -> AbstractContextManager[None]:
        return self.database.transaction()

    def is_free(self) -> bool:
        return self.database.is_free()

    def append(self, entry: Entry) -> int:
        return self.database.append(codec.to_row(entry, self._refer))

    def append_first(self, feedback: Feedback, position: int) -> int:
        row = codec.to_row(feedback, self._refer)
        return self.database.append_if(row, _UNTOUCHED, position, feedback.id, feedback.id, row.scope, position)

    def append_many(self, entries: Sequence[Entry]) -> list[int]:
        if len(entries) < 2:
            return [self.append(entry) for entry in entries]
        last = self.database.append_many([codec.to_row(entry, self._refer) for entry in entries])
        return [*range(last - len(entries) + 1, last + 1)]

    def rewrite(self, records: Sequence[LogRecord]) -> None:
        for start in range(0, len(records), REWRITTEN_AT_ONCE):
            some = records[start : start + REWRITTEN_AT_ONCE]
            bodies = [each for at, entry in some for each in (at, codec.to_row(entry, self._refer).body)]
            cases, marks = "WHEN ? THEN ? " * len(some), ", ".join("?" * len(some))
            statement = f"UPDATE log SET body = CASE position {cases} END WHERE position IN ({marks})"
            self._write(statement, *bodies, *bodies[::2])

    def read(self, scope: str, after: int, limit: int, kind: Kind | None = None) -> list[LogRecord]:
        if kind is None:
            return self._entries("scope = ? AND position > ? ORDER BY position LIMIT ?", scope, after, limit)
        query = "kind = ? AND scope = ? AND position > ? ORDER BY position LIMIT ?"
        return self._entries(query, kind, scope, after, limit)

    def latest(self, scope: str, kind: Kind, limit: int, member: str | None = None) -> list[LogRecord]:
        whose, values = ("", ()) if member is None else ("AND member = ?", (member,))
        return self._entries(
            f"kind = ? AND scope = ? {whose} ORDER BY position DESC LIMIT ?", kind, scope, *values, limit
        )

    def episodes(
        self, which: EpisodeQuery, after: int, before: int, limit: int, *, newest: bool = False
    ) -> list[LogRecord]:
        patterns = [codec.pattern(text) for text in which.mentions]
        asked = [
            ("scope = ?", which.scope),
            ("position > ?", after),
            ("position < ?", before),
            ("member = ?", which.member),
            ("time >= ?", which.since),
            ("time < ?", which.until),
            *(("lower(body) LIKE ? ESCAPE '!'", pattern) for pattern in patterns[:1]),
            *(("(run IS NOT NULL OR lower(body) LIKE ? ESCAPE '!')", pattern) for pattern in patterns[1:]),
        ]
        conditions, values = zip(*(each for each in asked if each[1] is not None), strict=True)
        order = f"ORDER BY position {'DESC' if newest else 'ASC'} LIMIT ?"
        return self._entries(f"kind = 'episode' AND {' AND '.join(conditions)} {order}", *values, limit)

    def spending(
        self, scope: str, member: str, after: int, end: int, since: float | None, limit: int
    ) -> list[LogRecord]:
        late, values = ("", ()) if since is None else ("AND time >= ?", (float(since),))
        which = f"scope = ? AND member = ? {late} AND (kind = 'episode' OR cost != 0)"
        query = f"position > ? AND position <= ? AND {which} ORDER BY position LIMIT ?"
        return self._entries(query, after, end, scope, member, *values, limit)

    def back(self, scope: str, before: int, episodes: int) -> int:
        query = """SELECT position FROM log WHERE kind = 'episode' AND scope = ? AND position < ?
            ORDER BY position DESC LIMIT 1 OFFSET ?"""
        return next((position for (position,) in self._read(query, scope, before, episodes - 1)), 0)

    def about(self, *ids: str) -> list[LogRecord]:
        found: dict[int, LogRecord] = {}
        for start in range(0, len(ids), IDS_A_QUERY):
            some = ids[start : start + IDS_A_QUERY]
            among, values = ("= ?", some) if len(some) == 1 else self.database.among(some)
            logged = self._entries(f"episode {among} OR handle {among}", *values, *values)
            found |= {each.position: each for each in logged}
        return [found[position] for position in sorted(found)]

    def find(self, scope: str, handle: str, *, prefix: bool = False) -> Episode | None:
        which, values = ("handle >= ? AND handle < ?", (handle, handle + "~")) if prefix else ("handle = ?", (handle,))
        # Ordered by the bare position, a database may read the whole log backwards in place of the handles' index.
        found = self._entries(
            f"{which} AND scope = ? ORDER BY position {'+ 0' if prefix else ''} DESC LIMIT 1", *values, scope
        )
        return next((entry for _, entry in found if isinstance(entry, Episode)), None)

    def in_run(
        self, prefix: str, limit: int, *, newest: bool = False, after: int = 0, below: str | None = None
    ) -> list[LogRecord]:
        order = "run DESC, position DESC" if newest else "run, position"
        query = f"run >= ? AND run < ? AND position > ? ORDER BY {order} LIMIT ?"
        return self._entries(query, prefix, below or prefix + "~", after, limit)

    def head(self) -> int:
        return int(self._read("SELECT coalesce(max(position), 0) FROM log")[0][0])

    def configs(self, scope: str | None = None) -> list[Configuration]:
        whose, values = ("", ()) if scope is None else ("AND scope = ?", (scope,))
        last = f"SELECT max(position) FROM log WHERE kind = 'lineup' {whose} GROUP BY scope, member"
        found = self._entries(f"position IN ({last}) ORDER BY position", *values)
        return [entry for _, entry in found if isinstance(entry, Configuration)]

    def snapshots(self, scope: str, learner: str) -> list[SnapshotInfo]:
        query = "SELECT serial, position, version FROM snapshots WHERE scope = ? AND learner = ? ORDER BY serial DESC"
        return [SnapshotInfo(*row) for row in self._read(query, scope, learner)]

    def count_snapshots(self, scope: str, learner: str) -> int:
        return int(self._read("SELECT count(*) FROM snapshots WHERE scope = ? AND learner = ?", scope, learner)[0][0])

    def snapshot(self, scope: str, learner: str, serial: int) -> bytes | None:
        return self._body("snapshots WHERE scope = ? AND learner = ? AND serial = ?", scope, learner, serial)

    def save_snapshot(self, scope: str, learner: str, serial: int, position: int, body: bytes, seen: int = 0) -> None:
        statement = """INSERT INTO snapshots VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (scope, learner, serial) DO UPDATE
            SET position = excluded.position, body = excluded.body, version = excluded.version
            WHERE snapshots.version = excluded.version - 1"""
        self._write(statement, scope, learner, serial, position, body, seen + 1)

    def drop_snapshots(self, scope: str, learner: str, serials: Sequence[int]) -> None:
        for serial in serials:
            self._write("DELETE FROM snapshots WHERE scope = ? AND learner = ? AND serial = ?", scope, learner, serial)

    def horizon(self, scope: str) -> RetentionHorizon | None:
        rows = self._read("SELECT position, time FROM folds WHERE scope = ? LIMIT 1", scope)
        return RetentionHorizon(*rows[0]) if rows else None

    def fold(self, scope: str, learner: str | None) -> bytes | None:
        whose, values = ("", ()) if learner is None else ("AND learner = ?", (learner,))
        return self._body(f"folds WHERE scope = ? {whose} ORDER BY learner LIMIT 1", scope, *values)

    def save_folds(self, scope: str, horizon: RetentionHorizon, bodies: Mapping[str, bytes]) -> None:
        with self.transaction():
            for config in self.configs(scope):  # while the log still has the costs
                self._total_days(config.member, horizon.time)
            self._write("DELETE FROM snapshots WHERE scope = ? AND position < ?", scope, horizon.position)
            self._write("DELETE FROM folds WHERE scope = ?", scope)
            for learner, body in bodies.items():
                self._write("INSERT INTO folds VALUES (?, ?, ?, ?, ?)", scope, learner, *horizon, body)

    def remove_folded(self, scope: str) -> int:
        if (horizon := self.horizon(scope)) is None:
            return 0
        end = min(horizon.position + 1, self.head())  # the last entry stays, or its position would be given out again
        scores = "feedback", "revision", "judging"
        kinds = "episode", "benchmark", *scores, "shadow", "drawn", "pause", "erasure", "relayed", "started"
        old = f"""FROM log WHERE position >= ? AND position < ? AND scope = ? AND kind IN {kinds} AND NOT EXISTS
            (SELECT 1 FROM log AS later WHERE later.episode = log.episode AND later.position >= ?)"""
        oldest = "SELECT min(position) FROM log WHERE kind = ? AND scope = ?"
        start, removed = min(self._read(oldest, kind, scope)[0][0] or end for kind in kinds), 0
        for first in range(start, end, REMOVED_AT_ONCE):
            values = first, min(first + REMOVED_AT_ONCE, end), scope, end
            with self.transaction():
                removed += self._read(f"SELECT count(*) {old}", *values)[0][0]
                self._write(f"DELETE {old}", *values)
        return removed

    def rewrite_snapshots(self, scope: str, change: Callable[[bytes], bytes | None]) -> None:
        which = "WHERE scope = ? AND learner = ? AND position = ?"
        for table in ("snapshots", "folds"):
            for key in self._read(f"SELECT scope, learner, position FROM {table} WHERE scope = ?", scope):
                if (body := self._body(f"{table} {which}", *key)) and (changed := change(body)):
                    self._write(f"UPDATE {table} SET body = ? {which} AND body = ?", changed, *key, body)

    def kept(self, scope: str) -> list[Checkpoint]:
        query = "SELECT serial, time, position, reason, rated, member FROM kept WHERE scope = ? ORDER BY serial DESC"
        return [Checkpoint(*row) for row in self._read(query, scope)]

    def kept_body(self, scope: str, serial: int) -> bytes | None:
        return self._body("kept WHERE scope = ? AND serial = ?", scope, serial)

    def keep(self, scope: str, kept: Checkpoint, body: bytes) -> None:
        self._write("INSERT INTO kept VALUES (?, ?, ?, ?, ?, ?, ?, ?)", scope, *kept, body)

    def drop_kept(self, scope: str, serials: Sequence[int]) -> None:
        for serial in serials:
            self._write("DELETE FROM kept WHERE scope = ? AND serial = ?", scope, serial)

    def balance(self, member: str, time: float, ignoring: str | None = None) -> Balance:
        with self.transaction():
            self._total_days(member, time)
            day = int(time // DAY)
            query = """SELECT coalesce(sum(spent + CASE WHEN expires <= ? THEN held ELSE 0 END), 0),
                coalesce(sum(CASE WHEN expires <= ? THEN 0 ELSE held END), 0)
                FROM holds WHERE member = ? AND expires >= ? AND id != ?"""
            ((spent, held),) = self._read(query, time, time, member, float(day * DAY), ignoring or "")
            today = self._read("SELECT spent FROM days WHERE member = ? AND day = ?", member, day)
            return Balance(float(spent + sum(logged for (logged,) in today)), float(held))

    def unlogged(self, member: str, time: float) -> float:
        query = "SELECT coalesce(sum(spent + held), 0) FROM holds WHERE member = ? AND expires <= ?"
        return float(self._read(query, member, time)[0][0])

    def hold(self, hold: Reservation) -> None:
        with self.transaction():
            self._write("DELETE FROM holds WHERE id = ?", hold.id)
            self._write("INSERT INTO holds VALUES (?, ?, ?, ?, ?)", *hold)

    def release(self, id: str, member: str, time: float, charge: float) -> None:
        with self.transaction():
            if charge and self._read("SELECT 1 FROM holds WHERE id = ?", id):
                self._charge(member, int(time // DAY), charge)
            self._write("DELETE FROM holds WHERE id = ?", id)

    def open_run(self, account: str, time: float, spent: float) -> float:
        with self.transaction():
            for (so_far,) in self._read("SELECT spent FROM runs WHERE account = ? AND time > ?", account, time - DAY):
                return float(so_far)
            query = "SELECT account FROM runs WHERE time <= ? ORDER BY time LIMIT ?"
            for (each,) in [(account,), *self._read(query, time - DAY, IDLE_RUNS_AT_ONCE)]:
                self._drop_run(each, time)
            self._write("INSERT INTO runs VALUES (?, ?, ?, '')", account, spent, time)
            return spent

    def charge_run(self, id: str, account: str, time: float, charge: float) -> None:
        add = "ON CONFLICT (account) DO UPDATE SET spent = runs.spent + excluded.spent, time = excluded.time"
        with self.transaction():
            if charge and self._read("SELECT 1 FROM holds WHERE id = ?", id):
                self._write(f"INSERT INTO runs VALUES (?, ?, ?, '') {add}", account, charge, time)
            self._write("DELETE FROM holds WHERE id = ?", id)

    def restart_run(self, account: str, time: float, passed: str) -> None:
        with self.transaction():
            if not self._read("SELECT 1 FROM runs WHERE account = ? AND passed = ?", account, passed):
                self._drop_run(account, time)
                self._write("INSERT INTO runs VALUES (?, 0, ?, ?)", account, time, passed)

    def overwrite_removed(self) -> bool:
        return self.database.overwrite_removed()

    def close(self) -> None:
        self.database.close()

    def _drop_run(self, account: str, time: float) -> None:
        """With the holds of its dead workers."""
        self._write("DELETE FROM runs WHERE account = ?", account)
        self._write("DELETE FROM holds WHERE member = ? AND expires <= ?", account, time)

    def _total_days(self, member: str, time: float) -> None:
        """Add the log's new costs to their days. Doing it here spares the members that have no cap."""
        ((counted,),) = self._read("SELECT coalesce(max(position), 0) FROM days WHERE member = ?", member)
        head = self.head()
        if head > counted:
            query = f"SELECT {_WHOLE_DAYS}, sum(cost) FROM log WHERE position > ? AND member = ? GROUP BY 1"
            for day, cost in self._read(query, counted, member) or [(int(time // DAY), 0.0)]:
                self._charge(member, day, cost)
                self._write("UPDATE days SET position = ? WHERE member = ? AND day = ?", head, member, day)

    def _charge(self, member: str, day: int, cost: float) -> None:
        add = "ON CONFLICT (member, day) DO UPDATE SET spent = days.spent + excluded.spent"
        self._write(f"INSERT INTO days VALUES (?, ?, ?, 0) {add}", member, day, cost)

    def _body(self, source: str, *values: object) -> bytes | None:
        return next((body for (body,) in self._read(f"SELECT body FROM {source}", *values)), None)

    def _entries(self, condition: str, *values: object) -> list[LogRecord]:
        entries = []
        for position, kind, body in self._read(f"SELECT position, kind, body FROM log WHERE {condition}", *values):
            try:
                entries.append(LogRecord(position, codec.from_row(kind, body, self._resolve)))
            except (msgspec.DecodeError, LookupError) as error:
                entries.append(LogRecord(position, CorruptEntry(member="", time=0.0, reason=str(error))))
        return entries

    def _refer(self, offer: Offer) -> Offer:
        digest = codec.digest(offer)
        if digest not in self._offers:
            self._write(
                "INSERT INTO offers VALUES (?, ?) ON CONFLICT DO NOTHING", digest, msgspec.json.encode(offer).decode()
            )
            self._remember(digest, offer)
        return (digest,)

    def _resolve(self, reference: Offer) -> Offer:
        offer = self._offers.get(reference[0])
        if offer is None:
            stored = self._read("SELECT actions FROM offers WHERE digest = ?", reference[0])[0][0]
            offer = msgspec.json.decode(stored, type=Offer)
            self._remember(reference[0], offer)
        return offer

    def _remember(self, digest: str, offer: Offer) -> None:
        if len(self._offers) >= MAX_CACHED_OFFERS:
            self._offers.clear()
        if not self.database.in_transaction:  # which may yet be rolled back
            self._offers[digest] = offer
