"""Removing one user's text. Their episodes stay, with their costs and scores, so nothing has to be learned again."""

from __future__ import annotations

import hashlib
import os
import time
from collections import defaultdict
from collections.abc import Callable, Set
from contextlib import closing
from typing import NamedTuple

from whonext.core.episode import EpisodeState, unit_of
from whonext.core.errors import InputError
from whonext.core.open_tasks import OpenTask
from whonext.core.records import Episode
from whonext.core.store import Store
from whonext.learning.erasing import Erased, erase_episodes, erase_open_tasks, state_of
from whonext.learning.retention import clear_remains, episodes_of
from whonext.store import open_store

_DIGEST = len(unit_of(""))


class Forgotten(NamedTuple):
    tasks: int  # whose text was removed, open ones included
    size: int  # bytes
    earlier: int  # of the user's tasks, whose text was gone already


def forget(store: str | os.PathLike[str], user: str, *, clock: Callable[[], float] = time.time) -> Forgotten:
    """Remove one user's text from every member's tasks, for good. Workers may keep running.

    All three figures are 0 if no task names that user. If it is cut short, call it again.
    """
    if isinstance(user, bool) or not isinstance(user, str | int) or not str(user).strip():
        raise InputError(f"user must be the name that the tasks gave, not {user!r:.60}")
    # Up to format 2, a long `user_id` of Anthropic's was logged only as it is sent to OpenAI.
    digests = {unit_of(user), unit_of(hashlib.sha256(str(user).encode(errors="replace")).hexdigest())}
    with closing(open_store(store, create=False)) as opened:
        configs = opened.configs()
        scopes = sorted({config.scope for config in configs})
        ids, links = _tasks_of(opened, scopes, digests)

        def is_theirs(task: OpenTask) -> bool:
            if task.progress is None:
                return task.id in links
            state, named = state_of(task), task.progress["options"].get("user")
            users = {*state.users, *(() if named is None else [unit_of(named)])}
            return not (digests.isdisjoint(users) if users else links.isdisjoint(_links(state)))

        erased = Erased()
        for config in configs:
            erased = erased.plus(erase_open_tasks(opened, config.member, is_theirs))
        logged = erase_episodes(opened, ids, clock())
        clear_remains(opened, scopes)
    return Forgotten(*erased.plus(logged), len(ids) - logged.tasks)


def _tasks_of(store: Store, scopes: list[str], digests: Set[str]) -> tuple[list[str], set[str]]:
    """Those that name the user, and those that name nobody in the same conversations and runs. Also all their links.

    Each comes before the one through which it was found. So a repeat finds what an erasure that was cut short has left.
    """
    found: list[tuple[str, ...]] = []
    unnamed = defaultdict[str, list[tuple[str, ...]]](list)  # by link
    for episode in (episode for scope in scopes for episode in episodes_of(store, scope)):
        own, users = _links(episode), _users_of(episode)
        if not digests.isdisjoint(users):
            found.append(own)
        elif not users:
            for link in own:
                unnamed[link].append(own)
    ids, links = dict[str, None](), set[str]()
    for own in found:  # which grows
        ids[own[0]] = None
        links.update(own)
        found += (other for link in own for other in unnamed.pop(link, ()))
    return [*reversed(ids)], links


def _links(task: Episode | EpisodeState) -> tuple[str, ...]:
    """Its id, and then what it shares with the other tasks of its conversation or run."""
    others = task.after, task.transcript and task.transcript.after, task.run and task.run.key
    return task.id, *(link for link in others if isinstance(link, str))


def _users_of(episode: Episode) -> tuple[str, ...]:
    """Up to format 2 there was only the unit of a trial, which may also stand for a conversation, run or example."""
    unit = episode.unit or ""
    is_user = len(unit) == _DIGEST and unit not in (episode.example, episode.run and episode.run.key)
    return episode.users or ((unit,) if is_user else ())
