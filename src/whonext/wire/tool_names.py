"""Aliases for the tools whose names a server would refuse, and the client's own names back in the reply."""

from __future__ import annotations

import re
from hashlib import sha256
from typing import Any

from whonext.wire.chat import Json

OPENAI_NAMES = re.compile(r"[A-Za-z0-9_-]{1,64}")
MESSAGES_NAMES = re.compile(r"[A-Za-z0-9_-]{1,128}")
PLAIN_NAMES = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # which every known server takes

_KINDS = ("function", "custom")
_HEAD, _TAIL = 16, 38  # characters kept of a long name. The end of an MCP tool's name says what it does


def aliases_for(request: Json, taken: re.Pattern[str]) -> dict[str, str]:
    """By the client's name. An earlier turn may have called a tool that is no longer offered."""
    calls = (call for message in request["messages"] for call in message.get("tool_calls") or ())
    names = {
        each[kind]["name"] for each in (*(request.get("tools") or ()), *calls) for kind in _KINDS if each.get(kind)
    }
    return {name: _alias(name) for name in names if not taken.fullmatch(name)}


def _alias(name: str) -> str:
    plain = re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_-]", "_", name)
    if len(plain) > _HEAD + _TAIL:
        plain = f"{plain[:_HEAD]}_{plain[-_TAIL:]}"
    return f"{plain}_{sha256(ascii(name).encode()).hexdigest()[:8]}"


def with_aliases(request: Json, aliases: dict[str, str]) -> Json:
    fields = {key: _renamed(request[key], aliases) for key in ("tools", "tool_choice") if key in request}
    messages = []
    for message in request["messages"]:
        if message.get("tool_calls"):
            message = message | {"tool_calls": _renamed(message["tool_calls"], aliases)}
        elif message["role"] == "tool" and message.get("name") in aliases:
            message = message | {"name": aliases[message["name"]]}
        messages.append(message)
    return request | fields | {"messages": messages}


def restore_names(reply: Json, aliases: dict[str, str]) -> None:
    """In a completion or a chunk."""
    for choice in reply.get("choices") or ():
        message = choice.get("message") or choice.get("delta") or {}
        if message.get("tool_calls"):
            message["tool_calls"] = _renamed(message["tool_calls"], {alias: name for name, alias in aliases.items()})


def _renamed(value: Any, names: dict[str, str]) -> Any:
    """A tool, a call, a tool_choice, or a list of them."""
    if isinstance(value, list):
        return [_renamed(each, names) for each in value]
    if not isinstance(value, dict):
        return value
    if allowed := value.get("allowed_tools"):
        return value | {"allowed_tools": allowed | {"tools": _renamed(allowed["tools"], names)}}
    for kind in _KINDS:
        if (name := (value.get(kind) or {}).get("name")) in names:
            return value | {kind: value[kind] | {"name": names[name]}}
    return value
