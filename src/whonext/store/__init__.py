"""Where the log and its snapshots are kept."""

from __future__ import annotations

import os

from whonext.core.errors import ConfigError
from whonext.core.store import Store
from whonext.store.sql import SqlStore
from whonext.store.sqlite import Sqlite

DEFAULT_STORE = "whonext.db"


def open_store(location: str | os.PathLike[str], *, create: bool = True) -> Store:
    """Open a SQLite file, or ":memory:". Without `create`, a missing file is an error."""
    if not isinstance(location, str | os.PathLike) or not os.fspath(location):
        raise ConfigError(f'store must be the path of a file or ":memory:", not {location!r}')
    scheme, is_url, _ = os.fspath(location).partition("://")
    if is_url:
        raise ConfigError(f'store must be the path of a file or ":memory:"; {scheme}:// is not supported')
    return SqlStore(Sqlite(os.fspath(location), create=create))
