"""What the gateway itself reads from a chat request. Every other field goes to the agent as it came."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import unquote_to_bytes

from whonext.core.task import Native
from whonext.execution.executor import RunOptions
from whonext.server.http import invalid
from whonext.wire.chat import is_prewarm

_FLAGS = {"true": True, "1": True, "false": False, "0": False}


class ChatRequest(NamedTuple):
    body: dict[str, Any]
    task_type: str | None
    stream: bool
    wants_usage: bool
    deliberate: bool
    user: str | None
    native: Native | None
    run: RunOptions


def parse(body: dict[str, Any], headers: Mapping[bytes, bytes], native: Native | None = None) -> ChatRequest:
    stream = _optional(body, "stream", bool, "true or false")
    stream_options = _optional(body, "stream_options", dict, "an object") or {}
    metadata = _optional(body, "metadata", dict, "an object") or {}
    task_type, deliberate = metadata.pop("task_type", None), metadata.pop("deliberate", None)
    if not metadata:  # it was there only for us, and not every provider takes the field
        body.pop("metadata", None)
    task_type = _header(headers, b"x-whonext-task-type") or task_type
    if not isinstance(task_type, str | None):
        raise invalid("metadata.task_type must be text", "metadata.task_type")
    deliberate = _FLAGS.get(str(_header(headers, b"x-whonext-deliberate") or deliberate or False).lower())
    if deliberate is None:
        raise invalid('deliberate must be "true" or "false"', "metadata.deliberate")
    wants_usage = bool(_optional(stream_options, "include_usage", bool, "true or false"))
    if native is not None and not native.lost and is_prewarm(body):  # no other protocol has a way to say so
        native = replace(native, lost="warming the cache", only_warms=True)
    user, run = _user(body, headers), _run(headers, native is not None or "tools" in body)
    return ChatRequest(body, task_type or None, bool(stream), wants_usage, deliberate, user, native, run)


def _run(headers: Mapping[bytes, bytes], agentic: bool) -> RunOptions:
    """Ours first, then Claude Code's, then Codex's. A plain chat app may mean something else by "session-id"."""

    def first(*names: bytes) -> str | None:
        return next((value for name in names if name in headers and (value := _header(headers, name))), None)

    session = first(b"x-claude-code-session-id", *((b"session-id", b"session_id") if agentic else ()))
    subagent = first(b"x-whonext-subagent", b"x-claude-code-agent-id", b"thread-id")
    named: RunOptions = {"run": first(b"x-whonext-run"), "site": first(b"x-whonext-site")}
    return {**named, "session": session, "subagent": None if subagent == session else subagent}


def _user(body: Mapping[str, Any], headers: Mapping[bytes, bytes]) -> str | None:
    """The key that keeps a user on one side of a rollout or a test. A blank one is none."""
    keys = {"x-whonext-user": _header(headers, b"x-whonext-user")}
    for field, key in (keys | {field: body.get(field) for field in ("safety_identifier", "user")}).items():
        if isinstance(key, bool) or not isinstance(key, str | int | None):
            raise invalid(f"{field} must be text", field)
        if key is not None and str(key).strip():
            return str(key)
    return None


def _optional(body: Mapping[str, Any], field: str, kind: type, wanted: str) -> Any:
    value = body.get(field)
    if value is not None and not isinstance(value, kind):
        raise invalid(f"{field} must be {wanted}", field)
    return value


def _header(headers: Mapping[bytes, bytes], name: bytes) -> str | None:
    if name not in headers:
        return None
    value = unquote_to_bytes(headers[name])
    try:
        return value.decode()
    except UnicodeDecodeError:  # Node and urllib send Latin-1
        return value.decode("latin-1")
