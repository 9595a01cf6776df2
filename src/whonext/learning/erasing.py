"""Taking text out of a store, wherever it rests: the log, open tasks, and what earlier releases saved."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

from whonext.core.episode import EpisodeState
from whonext.core.erasure import state_without_text, without_text
from whonext.core.open_tasks import FINISHED, OPEN, OpenTask, tasks_scope
from whonext.core.records import Episode, Erasure, Shadow
from whonext.core.scores import JUDGE
from whonext.core.store import LogRecord, Store
from whonext.learning.feedback import EpisodeWithFeedback, load_episodes

EPISODES_AT_ONCE = 500
PAUSE = 0.015  # seconds between transactions. A writer that waits for SQLite tries again within that


class Erased(NamedTuple):
    tasks: int = 0
    size: int = 0  # bytes

    def plus(self, other: Erased) -> Erased:
        return Erased(self.tasks + other.tasks, self.size + other.size)


def erase_episodes(store: Store, ids: Sequence[str], told_at: float | None = None) -> Erased:
    """In order, each with all that refers to it. With `told_at`, workers are told that they can't be rated."""
    erased = Erased()
    for start in range(0, len(ids), EPISODES_AT_ONCE):
        if start:
            time.sleep(PAUSE)
        with store.transaction():
            records = load_episodes(store, ids[start : start + EPISODES_AT_ONCE]).values()
            erased = erased.plus(_erase(store, [each for each in records if not each.episode.erased], told_at))
    return erased


def append_shadow(store: Store, shadow: Shadow) -> int:
    """Its calls were made in the background, so its episode may have been erased meanwhile."""
    with store.transaction():
        record = load_episodes(store, [shadow.id]).get(shadow.id)
        if record is not None and not record.episode.erased:
            return store.append(shadow)
        position = store.append(without_text(shadow))
        if record is not None:
            store.append(_erasure([record.episode], shadow.time))
        return position


def erase_open_tasks(store: Store, member: str, wanted: Callable[[OpenTask], bool]) -> Erased:
    """A finished one goes. An open one is lost to its client, and left for a gateway to log with its cost."""
    scope, erased = tasks_scope(member), Erased()

    def read(shelf: str, serial: int) -> tuple[OpenTask, int] | None:
        body = store.snapshot(scope, shelf, serial)
        task = None if body is None else msgspec.json.decode(body, type=OpenTask)
        return (task, len(body)) if body and task and task.requests and wanted(task) else None

    for shelf in (OPEN, FINISHED):  # in this order, since one may be finished meanwhile
        for serial in [each.serial for each in store.snapshots(scope, shelf) if read(shelf, each.serial)]:
            with store.transaction():
                if (found := read(shelf, serial)) is None:
                    continue
                (task, size), body = found, b""
                if task.progress is None:
                    store.drop_snapshots(scope, shelf, [serial])
                else:
                    bare = {"draft": state_without_text(state_of(task)), "options": {}, "reason": None}
                    body = msgspec.json.encode(
                        OpenTask(task.id, progress=task.progress | bare, version=task.version + 1)
                    )
                    store.save_snapshot(scope, shelf, serial, 0, body, task.version)
            erased = erased.plus(Erased(int(shelf == OPEN), max(size - len(body), 0)))
    return erased


def state_of(task: OpenTask) -> EpisodeState:
    assert task.progress is not None
    return msgspec.convert(task.progress["draft"], EpisodeState)


def _erase(store: Store, records: Sequence[EpisodeWithFeedback], told_at: float | None) -> Erased:
    changed, size = [], 0
    for record in records:
        for position, entry in {record.position: record.episode, **record.shadows, **record.feedback}.items():
            if (bare := without_text(entry)) != entry:
                changed.append(LogRecord(position, bare))
                size += max(len(msgspec.json.encode(entry)) - len(msgspec.json.encode(bare)), 0)
    store.rewrite(changed)
    offered = [each.episode for each in records if each.shadows or JUDGE in {x.source for x in each.feedback.values()}]
    if told_at is not None:
        for member in sorted({episode.member for episode in offered}):
            store.append(_erasure([episode for episode in offered if episode.member == member], told_at))
    return Erased(len(records), size)


def _erasure(episodes: Sequence[Episode], time: float) -> Erasure:
    ids = {each.id for each in episodes} | {each.round.loop for each in episodes if each.round}
    return Erasure(member=episodes[0].member, fleet=episodes[0].fleet, time=time, ids=tuple(sorted(ids)))
