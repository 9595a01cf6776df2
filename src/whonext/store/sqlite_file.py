"""Opening a SQLite file as a store: creating it privately, and refusing what isn't ours."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from whonext.core.errors import StoreError

MEMORY = ":memory:"
FORMAT = 3
APPLICATION_ID = int.from_bytes(b"wnxt")
BUSY_SECONDS = 30
PAGE_BYTES = 2048  # a commit writes three whole pages, however short its entry
CHECKPOINT_PAGES = 4000  # each checkpoint waits for the disk twice

MIGRATIONS = {
    1: ("ALTER TABLE log ADD COLUMN run TEXT", "CREATE INDEX log_by_run ON log (run) WHERE run IS NOT NULL"),
    2: (
        """CREATE TABLE runs (
            account TEXT PRIMARY KEY, spent REAL NOT NULL, time REAL NOT NULL, passed TEXT NOT NULL) WITHOUT ROWID""",
        "CREATE INDEX runs_by_time ON runs (time)",
    ),
}
"""Each leads from that format to the next. `SCHEMA` is format 1."""
SCHEMA = (
    """CREATE TABLE log (
        position INTEGER PRIMARY KEY, scope TEXT NOT NULL, member TEXT NOT NULL, kind TEXT NOT NULL,
        episode TEXT, handle TEXT, time REAL NOT NULL, cost REAL NOT NULL, body TEXT NOT NULL)""",
    "CREATE INDEX log_by_episode ON log (episode) WHERE episode IS NOT NULL",
    "CREATE INDEX log_by_handle ON log (handle) WHERE handle IS NOT NULL",
    "CREATE INDEX log_by_kind ON log (kind, scope)",
    "CREATE TABLE offers (digest TEXT PRIMARY KEY, actions TEXT NOT NULL) WITHOUT ROWID",
    """CREATE TABLE snapshots (
        scope TEXT NOT NULL, learner TEXT NOT NULL, serial INTEGER NOT NULL, position INTEGER NOT NULL,
        body BLOB NOT NULL, version INTEGER NOT NULL, PRIMARY KEY (scope, learner, serial))""",
    """CREATE TABLE folds (
        scope TEXT NOT NULL, learner TEXT NOT NULL, position INTEGER NOT NULL, time REAL NOT NULL,
        body BLOB NOT NULL, PRIMARY KEY (scope, learner))""",
    """CREATE TABLE kept (
        scope TEXT NOT NULL, serial INTEGER NOT NULL, time REAL NOT NULL, position INTEGER NOT NULL,
        reason TEXT NOT NULL, rated INTEGER NOT NULL, member TEXT NOT NULL, body BLOB NOT NULL,
        PRIMARY KEY (scope, serial))""",
    """CREATE TABLE days (
        member TEXT NOT NULL, day INTEGER NOT NULL, spent REAL NOT NULL, position INTEGER NOT NULL,
        PRIMARY KEY (member, day)) WITHOUT ROWID""",
    """CREATE TABLE holds (
        id TEXT PRIMARY KEY, member TEXT NOT NULL, spent REAL NOT NULL, held REAL NOT NULL,
        expires REAL NOT NULL) WITHOUT ROWID""",
    "CREATE INDEX holds_by_expiry ON holds (member, expires)",
    f"PRAGMA application_id = {APPLICATION_ID}",
)


def connect(location: str, *, create: bool) -> sqlite3.Connection:
    if location != MEMORY:
        _ensure_file(Path(location), create)
    connection = sqlite3.connect(location, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        if _is_blank(connection, location):
            _set_up(connection, location)
        elif _format(connection) < FORMAT:
            _migrate(connection)
        patiently(connection, "PRAGMA journal_mode = WAL")
        # Commits then survive the death of the process. A power cut can lose the last ones, but corrupts nothing.
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute(f"PRAGMA wal_autocheckpoint = {CHECKPOINT_PAGES}")
        connection.execute("PRAGMA secure_delete = ON")  # or free pages would keep the text that was removed
        connection.execute("PRAGMA busy_timeout = 0")
    except BaseException as error:
        connection.close()
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
            raise _not_a_store(location) from None
        raise
    return connection


def _format(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _upgrade(connection: sqlite3.Connection, first: int) -> None:
    for number in range(first, FORMAT):
        for statement in (*MIGRATIONS[number], f"PRAGMA user_version = {number + 1}"):
            connection.execute(statement)


def _migrate(connection: sqlite3.Connection) -> None:
    """Workers that start together take turns, and all but the first find the work done."""
    patiently(connection, "BEGIN IMMEDIATE")
    _upgrade(connection, _format(connection))
    patiently(connection, "COMMIT")


def _ensure_file(path: Path, create: bool) -> None:
    if path.is_dir():
        raise StoreError(f"the store {path} is a folder; give the path of a file, such as {path / 'whonext.db'}")
    if path.exists():
        return
    if not create:
        raise StoreError(f"there is no store at {path}; run a task first, or give the path of your store")
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):  # another process got there first
        path.touch(mode=0o600, exist_ok=False)


def _is_blank(connection: sqlite3.Connection, location: str) -> bool:
    """True for a database with nothing in it. Raises for one that isn't a store that this version can read."""
    application, version, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application == APPLICATION_ID:
        if version > FORMAT:
            raise StoreError(
                f"the store {location} has format {version}, from a newer whonext, and this one reads up to "
                f"{FORMAT}. Upgrade whonext. The file was not changed."
            )
        return False
    # SQLite takes a file of one byte for an empty one.
    if application or version or tables or (location != MEMORY and Path(location).stat().st_size == 1):
        raise _not_a_store(location)
    return True


def _set_up(connection: sqlite3.Connection, location: str) -> None:
    if location != MEMORY:
        Path(location).chmod(0o600)  # SQLite gives its side files the same mode
    connection.execute(f"PRAGMA page_size = {PAGE_BYTES}")
    connection.execute("BEGIN IMMEDIATE")
    if _is_blank(connection, location):
        for statement in SCHEMA:
            connection.execute(statement)
        _upgrade(connection, 1)
    connection.execute("COMMIT")


def patiently(connection: sqlite3.Connection, statement: str, values: Sequence[object] = ()) -> sqlite3.Cursor:
    """Execute, waiting while another process has the file. SQLite's own wait ignores Ctrl-C and some statements."""
    waited, pause = 0.0, 0.0005
    while True:
        try:
            return connection.execute(statement, values)
        except sqlite3.OperationalError as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF != sqlite3.SQLITE_BUSY or waited > BUSY_SECONDS:
                raise
        time.sleep(pause)
        waited, pause = waited + pause, min(2 * pause, 0.01)


def _not_a_store(location: str) -> StoreError:
    return StoreError(f"{location} is not a whonext store, and was not changed. Give `store` another path.")
