"""Reading the servers in an MCP client's config. Any value in it may be a secret, so errors quote only keys."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from whonext.agents.mcp.files import Origin, at_home, load, origin_of, read_env_file, refuse_repeats
from whonext.agents.mcp.restrictions import Restrictions, ToolFilter, projects_here, tool_filter
from whonext.core.errors import ConfigError, InputError
from whonext.core.text import label

log = logging.getLogger("whonext")

MAX_SERVERS = 100
MAX_SECONDS = 86_400

_LISTS = ("mcpServers", "mcp_servers", "servers")
_URLS = ("url", "serverUrl", "httpUrl")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]*|[a-z_]+")  # other text may be a key, pasted in place of its name
_FORWARD = "Under Codex, list it in env_vars in whonext's own entry too"
_EXAMPLE = '{"mcpServers": {"git": {"command": "uvx", "args": ["mcp-server-git"]}}}'


@dataclass(frozen=True)
class OAuthClient:
    """How to sign in. An id is for a server that doesn't let clients register themselves."""

    id: str | None = None
    secret: str | None = field(default=None, repr=False)
    port: int = 0  # of its redirect
    scopes: tuple[str, ...] = ()  # to ask for, in place of those that the server suggests


@dataclass(frozen=True)
class ServerSpec:
    """How to reach one server: by `command` or by `url`."""

    name: str
    command: str | None = None
    args: tuple[str, ...] = field(default=(), repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    cwd: Path | None = None
    url: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    startup_timeout_sec: float = 60.0  # to connect, and for each listing; `npx` and `uvx` may download first
    tool_timeout_sec: float = 300.0
    tools: ToolFilter = field(default_factory=ToolFilter, repr=False)
    sse: bool = False
    oauth: OAuthClient = OAuthClient()

    @property
    def has_key(self) -> bool:
        return "authorization" in map(str.lower, self.headers)


def read_servers(
    source: str | os.PathLike[str] | Mapping[str, Any], on_bad: Callable[[str, str], None] | None = None
) -> dict[str, ServerSpec]:
    """The servers that aren't disabled, from a file or from what such a file holds.

    A bad entry is an error, unless there is an `on_bad(name, why)` to hear that it is left out.
    """
    if isinstance(source, Mapping):
        return _servers(source, Origin(Path.cwd()), on_bad)
    path = Path(at_home(os.fspath(source)))
    try:
        document = load(path)
        return _servers(document, origin_of(path, document), on_bad)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def _layout(document: object) -> tuple[dict[str, Any], dict[str, Any]]:
    """The file's settings, and its servers' entries."""
    if not isinstance(document, Mapping):
        return {}, {}
    settings = dict(document)
    lists = [settings.pop(key) for key in _LISTS if key in settings][:1]
    if isinstance(section := settings.get("mcp"), Mapping) and "servers" in section:  # VS Code's settings.json
        settings["mcp"] = {key: value for key, value in section.items() if key != "servers"}
        lists.append(section["servers"])
    lists += [project["mcpServers"] for project in projects_here(settings)[-1:] if "mcpServers" in project]
    if not lists:  # entries with no key around them, so whatever else is there may restrict them
        lists = [{name: settings.pop(name) for name, each in document.items() if _is_entry(each)}]
    refuse_repeats([settings, *(each for each in lists if not isinstance(each, Mapping))])
    return settings, {name: entry for each in lists if isinstance(each, Mapping) for name, entry in each.items()}


def _is_entry(value: object) -> bool:
    return isinstance(value, Mapping) and any(key in value for key in ("command", *_URLS))


def _servers(document: object, origin: Origin, on_bad: Callable[[str, str], None] | None) -> dict[str, ServerSpec]:
    settings, entries = _layout(document)
    of_file = Restrictions(settings, whole_file=True)
    if not entries:
        raise ConfigError(f"no MCP servers are listed. Write them as {_EXAMPLE}")
    if len(entries) > MAX_SERVERS:
        raise ConfigError(f"{len(entries):,} MCP servers are listed, and the limit is {MAX_SERVERS}")
    specs = {}
    for name, entry in entries.items():
        try:
            refuse_repeats(entry)
            if not isinstance(entry, Mapping):
                raise ConfigError(f"it needs a command or a url, as in {_EXAMPLE}")
            given = {key: value for key, value in entry.items() if value is not None}
            own = Restrictions(given, whole_file=False)
            if own.permits_server(label(name, "its name")) and of_file.permits_server(name):
                specs[name] = replace(_spec(name, given, origin), tools=tool_filter(name, own, of_file))
        except (ConfigError, InputError) as error:
            if on_bad is None:
                raise ConfigError(f"MCP server {name!r:.60}: {error}") from None
            on_bad(name, str(error))
    return specs


def _spec(name: str, entry: Mapping[str, Any], origin: Origin) -> ServerSpec:
    url = next((entry[key] for key in _URLS if entry.get(key)), None)
    if bool(entry.get("command")) == bool(url):
        raise ConfigError(f"give exactly one of command and url, as in {_EXAMPLE}")
    kind = re.sub("[-_]", "", str(entry.get("type", entry.get("transport", ""))).lower())
    if kind not in (("", "http", "streamablehttp", "remote", "sse") if url else ("", "stdio", "local")):
        raise ConfigError('type must be "stdio" with a command, or "http" or "sse" with a url')
    if entry.get("sandboxEnabled"):
        raise ConfigError("sandboxEnabled asks for a sandbox, and whonext has none; keep this server in your client")
    if isinstance(milliseconds := entry.get("startup_timeout_ms"), int):
        entry = {"startup_timeout_sec": min(milliseconds, 1000 * MAX_SECONDS) / 1000, **entry}
    # A plain `timeout` is passed over: it is in seconds for some clients, and in milliseconds for others.
    limits: dict[str, Any] = {
        key: _seconds(entry[key], key) for key in ("startup_timeout_sec", "tool_timeout_sec") if key in entry
    }
    if url:
        address, headers = _url(origin.text(url, "url").strip()), _headers(name, entry, origin)
        return ServerSpec(name, url=address, headers=headers, sse=kind == "sse", oauth=_oauth(entry, origin), **limits)
    env = read_env_file(origin.path(entry["envFile"], "envFile")) if "envFile" in entry else {}
    fixed = _table(entry, "env", origin)
    env |= _from_environment(name, {each: each for each in _env_vars(entry, origin) if each not in fixed})
    return ServerSpec(
        name,
        command=at_home(origin.text(entry["command"], "command")),
        args=_items(entry, "args", origin),
        env=env | fixed,
        cwd=origin.path(entry["cwd"], "cwd") if "cwd" in entry else origin.cwd,
        **limits,
    )


def _env_vars(entry: Mapping[str, Any], origin: Origin) -> tuple[str, ...]:
    """Codex takes a name, or a table with a name and a source (McpServerEnvVar in its mcp_types.rs)."""
    listed = entry.get("env_vars", ())
    if isinstance(listed, list | tuple):
        listed = [_local_name(each) if isinstance(each, Mapping) else each for each in listed]
    return _items({"env_vars": listed}, "env_vars", origin)


def _local_name(item: Mapping[str, Any]) -> str:
    name, source = item.get("name"), item.get("source")
    if not isinstance(name, str) or item.keys() - {"name", "source"} or source not in (None, "local", "remote"):
        raise ConfigError('an item of env_vars is a name, or a table such as { name = "TOKEN", source = "local" }')
    if source == "remote":
        raise ConfigError(f"{_variable(name)} is to come from a remote executor; keep this server in your client")
    return name


def _from_environment(server: str, variables: Mapping[str, str]) -> dict[str, str]:
    """Each key with its variable's value. As in Codex, the server starts without one that is not set."""
    for variable in variables.values():
        if variable not in os.environ:
            log.warning(
                "The MCP server %r goes without %s, which is not set. %s.", server, _variable(variable), _FORWARD
            )
    return {key: os.environ[variable] for key, variable in variables.items() if variable in os.environ}


def _variable(name: str) -> str:
    return f"the variable {name}" if _VARIABLE.fullmatch(name) else "a variable that it names"


def _oauth(entry: Mapping[str, Any], origin: Origin) -> OAuthClient:
    section = entry.get("oauth", entry.get("auth"))
    found = section.items() if isinstance(section, Mapping) else ()
    given = {str(key).lower().replace("_", ""): value for key, value in found if value}
    id, secret, port = (
        origin.text(given[key], "a value in oauth") if key in given else None
        for key in ("clientid", "clientsecret", "callbackport")
    )
    if port and not (re.fullmatch("[0-9]{1,5}", port) and int(port) < 2**16):
        raise ConfigError("callbackPort must be the number of a port")
    scopes = given.get("scopes", entry.get("scopes", ()))
    listed = _items({"scopes": scopes.split() if isinstance(scopes, str) else scopes}, "scopes", origin)
    return OAuthClient(id, secret, int(port or 0), listed)


def _seconds(value: object, key: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= MAX_SECONDS:
        raise ConfigError(f"{key} must be a number of seconds above 0 and at most {MAX_SECONDS:,}")
    return float(value)


def _url(url: str) -> str:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
    except ValueError:
        usable = False
    if not usable:
        raise ConfigError("url must be an address that starts with http:// or https://")
    return url


def _headers(name: str, entry: Mapping[str, Any], origin: Origin) -> dict[str, str]:
    headers = _table(entry, "http_headers", origin) | _table(entry, "headers", origin)
    headers |= _from_environment(name, _table(entry, "env_http_headers", origin))
    if "bearer_token_env_var" in entry:
        variable = origin.text(entry["bearer_token_env_var"], "bearer_token_env_var")
        if not (token := os.environ.get(variable)):
            raise ConfigError(f"bearer_token_env_var needs {_variable(variable)}, which is not set. {_FORWARD}")
        headers["Authorization"] = f"Bearer {token}"
    headers = {key: value.strip() for key, value in headers.items()}
    for key, value in headers.items():
        if not _HEADER_NAME.fullmatch(key):
            raise ConfigError("the name of a header can't hold spaces or colons")
        if not (value.isascii() and value.isprintable()):
            raise ConfigError(f"the header {key} must be one line of ASCII text")
    return headers


def _table(entry: Mapping[str, Any], key: str, origin: Origin) -> dict[str, str]:
    table = entry.get(key, {})
    if not isinstance(table, Mapping) or not all(isinstance(name, str) and name and "=" not in name for name in table):
        raise ConfigError(f'{key} must be names with their values, as in {{"NAME": "value"}}')
    return {name: origin.text(value, f"a value in {key}") for name, value in table.items() if value is not None}


def _items(entry: Mapping[str, Any], key: str, origin: Origin) -> tuple[str, ...]:
    items = entry.get(key, ())
    if not isinstance(items, list | tuple):
        raise ConfigError(f"{key} must be a list, with one item for each")
    return tuple(origin.text(item, f"an item of {key}") for item in items)
