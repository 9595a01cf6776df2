"""Reading a PostgreSQL URL. No message here quotes it, since a password may be anywhere in a wrong one."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from whonext.core.errors import ConfigError

SCHEMES = ("postgresql://", "postgres://")
FORM = "write postgresql://user:password@host:5432/database, with any @ / ? & % or space in a part percent-encoded"
_OURS = {"schema": "whonext", "timeout": "10", "pool_size": "4"}


@dataclass(frozen=True)
class Address:
    name: str  # safe to show
    schema: str
    timeout: float  # seconds for one statement, or for one's turn to write
    pool_size: int  # connections for reading; there is one more for writing
    parameters: tuple[tuple[str, str], ...] = field(repr=False)  # libpq's


def shown(location: str) -> str:
    """A store's location, fit for a message: of a URL, the password and the options are left out."""
    scheme, is_url, rest = location.partition("://")
    if not is_url:
        return location
    parts = re.fullmatch(r"(?:([^:@/?]*)(?::[^@/?]*)?@)?([^@/?]*)(/[^@?]*)?(?:\?[^@]*)?", rest)
    if parts is None or not re.fullmatch(r"((\[[^\]]*\]|[^:,]*)(:\d*)?(,|$))*", parts[2]):
        return f"{scheme}://…"
    return f"{scheme}://{f'{parts[1]}@' if parts[1] else ''}{parts[2]}{parts[3] or ''}"


def parse(url: str) -> Address:
    import psycopg

    base, _, query = url.partition("?")
    options = [option.partition("=") for option in query.split("&") if option]
    ours = _OURS | {key: unquote(value) for key, _, value in options if key in _OURS}
    theirs = "&".join("".join(option) for option in options if option[0] not in _OURS)
    try:
        parameters = psycopg.conninfo.conninfo_to_dict(f"{base}?{theirs}" if theirs else base)
    except (psycopg.Error, UnicodeError):
        parameters = None  # raised below, so that libpq's message is not even the error's context
    name = shown(url)
    if parameters is None or name.endswith("…") or "\0" in url:
        raise ConfigError(f"the store's URL can't be read, or has an unknown option; {FORM}")
    if not re.fullmatch(r"(?!pg_)[a-z_][a-z0-9_]{0,62}", ours["schema"]):
        raise ConfigError("schema in the store's URL must be a name of small letters, digits and underscores")
    if not re.fullmatch(r"\d+(\.\d+)?", ours["timeout"]) or not 0.1 <= float(ours["timeout"]) <= 3600:
        raise ConfigError("timeout in the store's URL must be from 0.1 to 3600 seconds")
    if not re.fullmatch(r"[1-9]\d{0,2}", ours["pool_size"]):
        raise ConfigError("pool_size in the store's URL must be a whole number from 1 to 999")
    timeout = float(ours["timeout"])
    defaults = {"connect_timeout": math.ceil(timeout / 2), "fallback_application_name": "whonext"}
    settled = {**defaults, **parameters, "client_encoding": "UTF8"}
    name += "" if ours["schema"] == _OURS["schema"] else f"?schema={ours['schema']}"
    pairs = tuple((key, str(value)) for key, value in settled.items())
    return Address(name, ours["schema"], timeout, int(ours["pool_size"]), pairs)
