"""Whose task it is. The log has a digest of each name that a task gave its user, so that their text can be found."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar

import msgspec

from whonext.core.episode import unit_of
from whonext.core.task import Task

Users = tuple[str, ...]

serving: ContextVar[Users] = ContextVar("serving", default=())
"""Those of the task that is running. What its agents ask of a ranker or of another team is theirs too."""


class _ClaudeCodeUser(msgspec.Struct):
    """Its `user_id` is JSON, and changes with each session."""

    device_id: str = ""
    account_uuid: str = ""


def users_of(user: str | None, task: Task | None = None) -> Users:
    names = (user, *_names_in(task)) if task is not None and task.request is not None else (user,)
    given = [unit_of(name) for name in names if name is not None and str(name).strip()]
    return tuple(sorted({*given, *serving.get()}))


def _names_in(task: Task) -> Iterator[object]:
    yield from ((task.request or {}).get(field) for field in ("safety_identifier", "user"))
    match task.native and task.native.body:
        case {"metadata": {"user_id": str(name)}}:
            yield name
            with suppress(ValueError, RecursionError):
                yield from msgspec.structs.astuple(msgspec.json.decode(name, type=_ClaudeCodeUser))
