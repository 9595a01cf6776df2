"""What a store must do: keep the log, the snapshots that make reading it quick, and the day's balance."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Literal, NamedTuple, Protocol

from whonext.core.records import Configuration, Entry, Episode, Feedback

DAY = 86_400  # seconds; a balance is kept for each UTC day

Kind = Literal[
    "lineup",
    "episode",
    "benchmark",
    "benchmarked",
    "feedback",
    "revision",
    "judging",
    "shadow",
    "drawn",
    "pause",
    "erasure",
    "relayed",
    "site",
    "started",
    "dropped",
    "release",
    "set_aside",
    "adoption",
    "sharing",
    "borrowing",
    "posting",
]
"""How entries are looked up. A revision is feedback that changes the score that counts."""


class LogRecord(NamedTuple):
    position: int  # rises in the order of commits, across all members
    entry: Entry


class SnapshotInfo(NamedTuple):
    """A snapshot that speeds up reading the log."""

    serial: int
    position: int
    version: int  # how often it has been written


class RetentionHorizon(NamedTuple):
    """A scope's log up to here is folded into snapshots, and final."""

    position: int
    time: float  # of the latest entry that was folded


class Checkpoint(NamedTuple):
    """A snapshot that is kept for people, unlike those that only speed up reading the log."""

    serial: int
    time: float
    position: int
    reason: str
    rated: int
    member: str  # who took it


class Reservation(NamedTuple):
    """Money that is not in the log yet."""

    id: str
    member: str
    spent: float  # by calls that have ended
    held: float  # the worst case of the call in flight
    expires: float  # after which its worker is taken for dead, and all of it counts as spent


class Balance(NamedTuple):
    spent: float  # on the UTC day
    held: float


class EpisodeQuery(NamedTuple):
    """Which of a scope's episodes to read."""

    scope: str
    member: str | None = None
    since: float | None = None
    until: float | None = None  # not included
    # Texts, in any letter case; a sieve that lets some other episodes through too. A call of a run needs only the
    # first, since its other calls may hold the rest.
    mentions: tuple[str, ...] = ()


class EventLog(Protocol):
    """The source of truth."""

    @property
    def remote(self) -> bool:
        """Whether even a read waits for the network."""

    def transaction(self) -> AbstractContextManager[None]:
        """All or nothing, with no other writer in between. May be nested."""

    def is_free(self) -> bool:
        """Whether a write would be over in microseconds, were it made now."""

    def append(self, entry: Entry) -> int:
        """Add to the log, and return the position. Once committed it survives the death of the process."""

    def append_first(self, feedback: Feedback, position: int) -> int:
        """As `append`, for the episode at `position`. Refused with 0 if anything refers to that, or it was pruned."""

    def append_many(self, entries: Sequence[Entry]) -> list[int]:
        """Call it inside a transaction."""

    def rewrite(self, records: Sequence[LogRecord]) -> None:
        """Replace entries by themselves with less text. Call it inside a transaction."""

    def read(self, scope: str, after: int, limit: int, kind: Kind | None = None) -> list[LogRecord]:
        """A scope's entries past a position, oldest first."""

    def latest(self, scope: str, kind: Kind, limit: int, member: str | None = None) -> list[LogRecord]:
        """The last entries of one kind, of the whole scope or of one member, newest first."""

    def episodes(
        self, which: EpisodeQuery, after: int, before: int, limit: int, *, newest: bool = False
    ) -> list[LogRecord]:
        """Those between two positions, oldest first or newest first."""

    def spending(
        self, scope: str, member: str, after: int, end: int, since: float | None, limit: int
    ) -> list[LogRecord]:
        """A member's episodes and all else that cost money, past one position and up to another, oldest first."""

    def back(self, scope: str, before: int, episodes: int) -> int:
        """The position of the episode that lies so many of the scope's episodes before a position, or 0."""

    def about(self, *ids: str) -> list[LogRecord]:
        """Episodes and all that refers to them, a choice that continues one included, oldest first."""

    def in_run(
        self, prefix: str, limit: int, *, newest: bool = False, after: int = 0, below: str | None = None
    ) -> list[LogRecord]:
        """The episodes of the runs whose ids begin so, by id and then position. `below` bounds the ids."""

    def find(self, scope: str, handle: str, *, prefix: bool = False) -> Episode | None:
        """The latest episode with this handle, or with one that begins so."""

    def head(self) -> int:
        """The last position, or 0."""

    def configs(self, scope: str | None = None) -> list[Configuration]:
        """The last configuration of each member, oldest first."""


class SnapshotStore(Protocol):
    """Learned state: cached, compacted by a prune, or kept for people as a checkpoint."""

    def snapshots(self, scope: str, learner: str) -> list[SnapshotInfo]:
        """Newest first."""

    def count_snapshots(self, scope: str, learner: str) -> int: ...

    def snapshot(self, scope: str, learner: str, serial: int) -> bytes | None: ...

    def save_snapshot(self, scope: str, learner: str, serial: int, position: int, body: bytes, seen: int = 0) -> None:
        """Add a snapshot. One with this serial is replaced only if its version is still `seen`."""

    def drop_snapshots(self, scope: str, learner: str, serials: Sequence[int]) -> None: ...

    def horizon(self, scope: str) -> RetentionHorizon | None: ...

    def fold(self, scope: str, learner: str | None) -> bytes | None:
        """A learner's snapshot at the horizon, or with None, any learner's."""

    def save_folds(self, scope: str, horizon: RetentionHorizon, bodies: Mapping[str, bytes]) -> None:
        """Move the horizon. These snapshots, by learner, replace all earlier ones."""

    def remove_folded(self, scope: str) -> int:
        """Remove the episodes that no entry past the horizon refers to, with their scores. Returns how many entries."""

    def rewrite_snapshots(self, scope: str, change: Callable[[bytes], bytes | None]) -> None:
        """Every learner's, and the folds. Where `change` gives None, that one stays as it is."""

    def kept(self, scope: str) -> list[Checkpoint]:
        """Newest first."""

    def kept_body(self, scope: str, serial: int) -> bytes | None: ...

    def keep(self, scope: str, kept: Checkpoint, body: bytes) -> None: ...

    def drop_kept(self, scope: str, serials: Sequence[int]) -> None: ...


class BudgetLedger(Protocol):
    """What each day and each run has spent, and their reservations. A run's are held under its account's name."""

    def balance(self, member: str, time: float, ignoring: str | None = None) -> Balance:
        """The day's spend and holds, but for one hold. Those that expired on that day count as spent."""

    def unlogged(self, member: str, time: float) -> float:
        """The sum of the holds that have expired, on any day."""

    def hold(self, hold: Reservation) -> None:
        """Add a hold, or replace the one with its id."""

    def release(self, id: str, member: str, time: float, charge: float) -> None:
        """Drop a hold, and charge the day a sum that the log won't show. A second release does nothing."""

    def open_run(self, account: str, time: float, spent: float) -> float:
        """What the run has spent. An account that is new, or was not charged for a day, starts with `spent`."""

    def charge_run(self, id: str, account: str, time: float, charge: float) -> None:
        """Drop a hold, and charge its run. Without that hold it does nothing."""

    def restart_run(self, account: str, time: float, passed: str) -> None:
        """Start the account from nothing, once for each attempt that `passed`."""


class Store(EventLog, SnapshotStore, BudgetLedger, Protocol):
    """Safe from threads, and from other processes on the same store. Every failure is a `StoreError`."""

    def overwrite_removed(self) -> bool:
        """Drop the copies of removed rows that can go without a vacuum. False if a reader still holds them."""

    def close(self) -> None: ...
