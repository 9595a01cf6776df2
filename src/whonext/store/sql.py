"""The store as SQL statements. How they reach a database is another file's job."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import msgspec

from whonext.core.records import Damaged, Entry, Episode, Lineup
from whonext.core.store import Balance, Hold, Kept, Kind, Logged
from whonext.store import codec
from whonext.store.codec import Offer

MAX_CACHED_OFFERS = 4096
IDS_A_QUERY = 400
DAY = 86_400  # seconds


class Database(Protocol):
    @property
    def in_transaction(self) -> bool:
        """Whether this thread is."""

    def transaction(self) -> AbstractContextManager[None]: ...

    def is_free(self) -> bool: ...

    def read(self, statement: str, *values: object) -> list[Any]: ...

    def write(self, statement: str, *values: object) -> list[Any]: ...

    def append(self, row: Sequence[object]) -> int:
        """Add a row to the log, at a position past that of every committed row."""

    def close(self) -> None: ...


class SqlStore:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._read, self._write = database.read, database.write
        self._offers: dict[str, Offer] = {}  # those known to be committed

    def transaction(self) -> AbstractContextManager[None]:
        return self.database.transaction()

    def is_free(self) -> bool:
        return self.database.is_free()

    def append(self, entry: Entry) -> int:
        return self.database.append(codec.to_row(entry, self._refer))

    def append_many(self, entries: Sequence[Entry]) -> list[int]:
        return [self.append(entry) for entry in entries]

    def read(self, scope: str, after: int, limit: int, kind: Kind | None = None) -> list[Logged]:
        if kind is None:
            return self._entries("scope = ? AND position > ? ORDER BY position LIMIT ?", scope, after, limit)
        query = "kind = ? AND scope = ? AND position > ? ORDER BY position LIMIT ?"
        return self._entries(query, kind, scope, after, limit)

    def latest(self, scope: str, kind: Kind, limit: int, member: str | None = None) -> list[Logged]:
        whose, values = ("", ()) if member is None else ("AND member = ?", (member,))
        return self._entries(
            f"kind = ? AND scope = ? {whose} ORDER BY position DESC LIMIT ?", kind, scope, *values, limit
        )

    def about(self, *ids: str) -> list[Logged]:
        found: dict[int, Logged] = {}
        for start in range(0, len(ids), IDS_A_QUERY):
            some = ids[start : start + IDS_A_QUERY]
            marks = ", ".join("?" * len(some))
            found |= {
                each.position: each
                for each in self._entries(f"episode IN ({marks}) OR handle IN ({marks})", *some, *some)
            }
        return [found[position] for position in sorted(found)]

    def find(self, scope: str, handle: str) -> Episode | None:
        found = self._entries("handle = ? AND scope = ? ORDER BY position DESC LIMIT 1", handle, scope)
        return next((entry for _, entry in found if isinstance(entry, Episode)), None)

    def head(self) -> int:
        return int(self._read("SELECT coalesce(max(position), 0) FROM log")[0][0])

    def lineups(self, scope: str | None = None) -> list[Lineup]:
        whose, values = ("", ()) if scope is None else ("AND scope = ?", (scope,))
        last = f"SELECT max(position) FROM log WHERE kind = 'lineup' {whose} GROUP BY scope, member"
        found = self._entries(f"position IN ({last}) ORDER BY position", *values)
        return [entry for _, entry in found if isinstance(entry, Lineup)]

    def snapshots(self, scope: str, learner: str) -> list[tuple[int, int]]:
        query = "SELECT serial, position FROM snapshots WHERE scope = ? AND learner = ? ORDER BY serial DESC"
        return self._read(query, scope, learner)

    def snapshot(self, scope: str, learner: str, serial: int) -> bytes | None:
        query = "SELECT body FROM snapshots WHERE scope = ? AND learner = ? AND serial = ?"
        return next((body for (body,) in self._read(query, scope, learner, serial)), None)

    def save_snapshot(self, scope: str, learner: str, serial: int, position: int, body: bytes) -> None:
        with self.transaction():
            self.drop_snapshots(scope, learner, [serial])
            self._write("INSERT INTO snapshots VALUES (?, ?, ?, ?, ?)", scope, learner, serial, position, body)

    def drop_snapshots(self, scope: str, learner: str, serials: Sequence[int]) -> None:
        for serial in serials:
            self._write("DELETE FROM snapshots WHERE scope = ? AND learner = ? AND serial = ?", scope, learner, serial)

    def kept(self, scope: str) -> list[Kept]:
        query = "SELECT serial, time, position, reason, rated, member FROM kept WHERE scope = ? ORDER BY serial DESC"
        return [Kept(*row) for row in self._read(query, scope)]

    def kept_body(self, scope: str, serial: int) -> bytes | None:
        rows = self._read("SELECT body FROM kept WHERE scope = ? AND serial = ?", scope, serial)
        return next((body for (body,) in rows), None)

    def keep(self, scope: str, kept: Kept, body: bytes) -> None:
        self._write("INSERT INTO kept VALUES (?, ?, ?, ?, ?, ?, ?, ?)", scope, *kept, body)

    def drop_kept(self, scope: str, serials: Sequence[int]) -> None:
        for serial in serials:
            self._write("DELETE FROM kept WHERE scope = ? AND serial = ?", scope, serial)

    def balance(self, member: str, time: float, ignoring: str | None = None) -> Balance:
        with self.transaction():
            self._total_days(member, time)
            spent = held = 0.0
            for hold in map(Hold._make, self._read("SELECT * FROM holds WHERE member = ?", member)):
                if hold.id == ignoring:
                    continue
                if hold.expires <= time:
                    self.release(hold.id, member, hold.expires, hold.spent + hold.likely)
                else:
                    spent, held = spent + hold.spent, held + hold.held
            today = self._read("SELECT spent FROM days WHERE member = ? AND day = ?", member, int(time // DAY))
            return Balance(spent + sum(logged for (logged,) in today), held)

    def hold(self, hold: Hold) -> None:
        with self.transaction():
            self._write("DELETE FROM holds WHERE id = ?", hold.id)
            self._write("INSERT INTO holds VALUES (?, ?, ?, ?, ?, ?)", *hold)

    def release(self, id: str, member: str, time: float, charge: float) -> None:
        with self.transaction():
            self._write("DELETE FROM holds WHERE id = ?", id)
            if charge:
                self._charge(member, int(time // DAY), charge)

    def close(self) -> None:
        self.database.close()

    def _total_days(self, member: str, time: float) -> None:
        """Add the log's new costs to their days. Doing it here spares the members that have no cap."""
        ((counted,),) = self._read("SELECT coalesce(max(position), 0) FROM days WHERE member = ?", member)
        head = self.head()
        if head > counted:
            whole_days = f"CAST(time / {DAY} AS INTEGER)"
            query = f"SELECT {whole_days}, sum(cost) FROM log WHERE position > ? AND member = ? GROUP BY 1"
            for day, cost in self._read(query, counted, member) or [(int(time // DAY), 0.0)]:
                self._charge(member, day, cost)
                self._write("UPDATE days SET position = ? WHERE member = ? AND day = ?", head, member, day)

    def _charge(self, member: str, day: int, cost: float) -> None:
        add = "ON CONFLICT (member, day) DO UPDATE SET spent = days.spent + excluded.spent"
        self._write(f"INSERT INTO days VALUES (?, ?, ?, 0) {add}", member, day, cost)

    def _entries(self, condition: str, *values: object) -> list[Logged]:
        entries = []
        for position, kind, body in self._read(f"SELECT position, kind, body FROM log WHERE {condition}", *values):
            try:
                entries.append(Logged(position, codec.from_row(kind, body, self._resolve)))
            except (msgspec.DecodeError, LookupError) as error:
                entries.append(Logged(position, Damaged(member="", time=0.0, reason=str(error))))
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
