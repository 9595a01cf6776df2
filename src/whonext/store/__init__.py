"""Where the log and its snapshots are kept.

SQLite and PostgreSQL share one set of statements. The names of tables and encoded fields are the stored format, and
never change.

- `log` has the entries, as JSON. They change only to lose their text, which `core/erasure.py` defines.
- `offers` stores each set of available actions once.
- `snapshots` caches the learned state. It also holds the open tasks of `/v1/tasks`, which are not a
  cache.
- `kept` has the policy's checkpoints.
- `folds` has the compacted state of a pruned log. Changing its shape needs a migration (`learning/migrations.py`).
- `days` and `holds` have the spend and reservations for `daily_cap`.
- `whonext_format` has the format's number. SQLite uses `user_version` instead.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

from whonext.core.errors import ConfigError, how_to_install
from whonext.core.store import Store
from whonext.store.postgres_url import FORM, SCHEMES, shown
from whonext.store.sql import Database, SqlStore
from whonext.store.sqlite import Sqlite

__all__ = ["DEFAULT_STORE", "anchored", "beside", "file_of", "open_database", "open_store", "shown"]

DEFAULT_STORE = "whonext.db"
_FORMS = 'store must be the path of a file, a postgresql:// URL or ":memory:"'
# A URL that has been through Path() or a typo, or libpq's other form. As a file's name it would give its password away.
_MANGLED = re.compile(r"(^|[/\\])postgres(ql)?(\+\w+)?(:|//)|\bpassword\s*=", re.IGNORECASE)


def anchored(store: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """The same store, whatever the working folder becomes."""
    file = file_of(store) if isinstance(store, str | os.PathLike) else None
    return store if file is None else file.absolute()


def beside(config: str | os.PathLike[str], store: str) -> str:
    """The store, with a file's path taken from the folder of the config that names it."""
    file = file_of(store)
    return store if file is None else str(Path(config).parent / file)


def file_of(store: str | os.PathLike[str]) -> Path | None:
    """None for whatever is not the path of a SQLite file."""
    place = os.fspath(store)
    if place in ("", ":memory:") or "://" in place or _MANGLED.search(place):
        return None
    if "\0" not in place:
        with suppress(RuntimeError):  # a ~name that is no user's
            return Path(place).expanduser()
    raise ConfigError(f"store {place!r:.80} is not a path; for one in your home folder, start with ~/")


def open_store(location: str | os.PathLike[str], *, create: bool = True) -> Store:
    """Open a SQLite file, a PostgreSQL URL or ":memory:". Without `create`, a missing store is an error."""
    return SqlStore(open_database(location, create=create))


def open_database(location: str | os.PathLike[str], *, create: bool) -> Database:
    if not isinstance(location, str | os.PathLike):
        raise ConfigError(f"{_FORMS}, not {type(location).__name__}")
    place = os.fspath(location)
    if not place:
        raise ConfigError(f"{_FORMS}, not ''")
    if place.startswith(SCHEMES):
        try:
            from whonext.store.postgres import Postgres
        except ImportError as error:
            raise ConfigError(f"a PostgreSQL store needs psycopg. {how_to_install('postgres')}") from error
        return Postgres(place, create=create)
    if scheme := re.match(r"[\w+.-]*://", place):
        raise ConfigError(f"{_FORMS}; {scheme[0]} is not supported")
    if "://" in place or _MANGLED.search(place):
        raise ConfigError(f"store looks like a database's address, but is not a URL given as text; {FORM}")
    return Sqlite(str(file_of(place) or place), create=create)
