"""Making a PostgreSQL schema a store: creating or upgrading it, and refusing what isn't ours."""

from __future__ import annotations

from whonext.core.errors import StoreError
from whonext.store.sql import Database

NAME = 'text COLLATE "C"'  # ordered by its bytes, as in SQLite, whatever the database's locale

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        "CREATE TABLE whonext_format (format integer NOT NULL)",
        "INSERT INTO whonext_format VALUES (0)",
        f"""CREATE TABLE log (
            position bigint PRIMARY KEY, scope {NAME} NOT NULL, member {NAME} NOT NULL, kind {NAME} NOT NULL,
            episode {NAME}, handle {NAME}, time float8 NOT NULL, cost float8 NOT NULL, body text NOT NULL)""",
        "CREATE INDEX log_by_episode ON log (episode) WHERE episode IS NOT NULL",
        "CREATE INDEX log_by_handle ON log (handle) WHERE handle IS NOT NULL",
        "CREATE INDEX log_by_kind ON log (kind, scope, position)",
        f"CREATE TABLE offers (digest {NAME} PRIMARY KEY, actions text NOT NULL)",
        f"""CREATE TABLE snapshots (
            scope {NAME}, learner {NAME}, serial bigint, position bigint NOT NULL, body bytea NOT NULL,
            version bigint NOT NULL, PRIMARY KEY (scope, learner, serial))""",
        f"""CREATE TABLE folds (
            scope {NAME}, learner {NAME}, position bigint NOT NULL, time float8 NOT NULL, body bytea NOT NULL,
            PRIMARY KEY (scope, learner))""",
        f"""CREATE TABLE kept (
            scope {NAME}, serial bigint, time float8 NOT NULL, position bigint NOT NULL, reason text NOT NULL,
            rated bigint NOT NULL, member {NAME} NOT NULL, body bytea NOT NULL, PRIMARY KEY (scope, serial))""",
        f"""CREATE TABLE days (
            member {NAME}, day bigint, spent float8 NOT NULL, position bigint NOT NULL, PRIMARY KEY (member, day))""",
        f"""CREATE TABLE holds (
            id {NAME} PRIMARY KEY, member {NAME} NOT NULL, spent float8 NOT NULL, held float8 NOT NULL,
            expires float8 NOT NULL)""",
        "CREATE INDEX holds_by_expiry ON holds (member, expires)",
    ),
    (f"ALTER TABLE log ADD COLUMN run {NAME}", "CREATE INDEX log_by_run ON log (run) WHERE run IS NOT NULL"),
    (
        f"""CREATE TABLE runs (
            account {NAME} PRIMARY KEY, spent float8 NOT NULL, time float8 NOT NULL, passed {NAME} NOT NULL)""",
        "CREATE INDEX runs_by_time ON runs (time)",
        # The planner's statistics quote whole values. Setting a column's type, even to the same, drops those so far.
        "ALTER TABLE log ALTER body TYPE text, ALTER body SET STATISTICS 0",
        "ALTER TABLE snapshots ALTER body TYPE bytea, ALTER body SET STATISTICS 0",
        "ALTER TABLE folds ALTER body TYPE bytea, ALTER body SET STATISTICS 0",
    ),
)
"""Each leads from one format to the next. Once released, one is never changed."""


def prepare(database: Database, schema: str, *, create: bool) -> None:
    """Workers that start together take turns, and all but the first find the work done."""
    found = _format(database, schema)
    if found == len(MIGRATIONS):
        return
    if not found and not create:
        raise StoreError(f"there is no store at {database.name}; run a task first, or give the URL of your store")
    ((encoding,),) = database.read("SELECT current_setting('server_encoding')")
    if encoding not in ("UTF8", "SQL_ASCII"):  # the latter stores bytes as they come
        raise StoreError(f"the database {database.name} is in {encoding}, which can't hold all text; make it UTF8")
    with database.transaction():
        # Even IF NOT EXISTS needs a right that the owner of a ready-made schema may lack.
        if not database.read("SELECT 1 FROM pg_namespace WHERE nspname = ?", schema):
            database.write(f'CREATE SCHEMA "{schema}"')
        for migration in MIGRATIONS[_format(database, schema) :]:
            for statement in migration:
                database.write(statement)
        database.write("UPDATE whonext_format SET format = ?", len(MIGRATIONS))


def _format(database: Database, schema: str) -> int:
    """0 for a schema that is missing or empty. Raises for one that isn't a store that this version can read."""
    query = "SELECT relname FROM pg_class JOIN pg_namespace AS space ON relnamespace = space.oid WHERE nspname = ?"
    tables = {name for (name,) in database.read(query, schema)}
    if not tables:
        return 0
    found = database.read(f'SELECT format FROM "{schema}".whonext_format') if "whonext_format" in tables else []
    if len(found) != 1:
        raise StoreError(
            f"the schema {schema} of {database.name} is not a whonext store, and was not changed. "
            "Add ?schema=NAME to the URL, or use another database."
        )
    if found[0][0] > len(MIGRATIONS):
        raise StoreError(
            f"the store {database.name} has format {found[0][0]}, from a newer whonext, and this one reads up to "
            f"{len(MIGRATIONS)}. Upgrade whonext. The store was not changed."
        )
    return int(found[0][0])
