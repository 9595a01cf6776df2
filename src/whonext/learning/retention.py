"""Removing old episodes, and keeping what was learned from them.

A scope's log up to a horizon is folded into one snapshot for each policy that has used it. The folds are committed
first and the entries removed afterwards, so a prune that is cut short loses nothing, and the next one finishes it.
"""

from __future__ import annotations

import logging
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from datetime import timedelta
from typing import Any, NamedTuple

from whonext.core.errors import ConfigError, InputError, StoreError
from whonext.core.records import Configuration, Episode, Release
from whonext.core.store import DAY, Kind, RetentionHorizon, Store
from whonext.core.text import moment
from whonext.learning.erasing import erase_episodes, erase_open_tasks
from whonext.learning.feedback import PAGE
from whonext.learning.invalidations import corrections_of
from whonext.learning.learned import LearnedState, learner_key, spec_of, table_of
from whonext.learning.migrations import snapshot_without_text
from whonext.learning.snapshots import SnapshotCache
from whonext.learning.tailer import page_after
from whonext.policies import make_policy
from whonext.policies.base import BasePolicy
from whonext.runtime.problems import Problems
from whonext.store import open_store

ATTEMPTS = 3

_log = logging.getLogger("whonext")


class Pruned(NamedTuple):
    removed: int  # entries
    before: float  # Unix seconds
    left_out: list[str]  # policies that were once used and could not be made here; they would start at the horizon


def prune(
    store: str | os.PathLike[str],
    older_than: timedelta,
    *,
    policies: Iterable[BasePolicy] = (),
    clock: Callable[[], float] = time.time,
) -> Pruned:
    """Remove every member's old episodes and scores, for good. Workers may keep running.

    `policies` are new, unused instances of your own policy classes, which can't be made from the log.
    """
    if not isinstance(older_than, timedelta) or older_than < timedelta(0):
        raise InputError(f"older_than must be a span such as timedelta(days=90), not {older_than!r:.60}")
    now = clock()
    before, given, left_out = now - older_than.total_seconds(), list(policies), set[str]()
    with closing(open_store(store, create=False)) as opened:
        scopes = {config.scope for config in opened.configs()}
        blanks = {scope: _blanks(opened, scope, given, left_out) for scope in sorted(scopes)}
        removed = 0
        for scope, learners in blanks.items():
            if not any(_fold(opened, scope, learners, before, now) for _ in range(ATTEMPTS)):
                raise StoreError("old scores kept changing while they were being folded; prune again")
            removed += opened.remove_folded(scope)
            if (horizon := opened.horizon(scope)) is not None:
                erase_episodes(opened, [episode.id for episode in episodes_of(opened, scope, horizon.position)])
        for config in opened.configs():
            erase_open_tasks(opened, config.member, lambda task: task.last_used < before)
        clear_remains(opened, scopes)
    return Pruned(removed, before, sorted(left_out))


def episodes_of(store: Store, scope: str, until: int = sys.maxsize) -> Iterator[Episode]:
    """Up to a log position, and with the rows of benchmarks."""
    kinds: tuple[Kind, ...] = "episode", "benchmark"
    for kind in kinds:
        position = 0
        while position < until and (page := store.read(scope, position, PAGE, kind)):
            yield from (entry for at, entry in page if at <= until and isinstance(entry, Episode))
            position = page[-1].position


def clear_remains(store: Store, scopes: Iterable[str]) -> None:
    """The copies of text that has left the log: in the snapshots of earlier releases, and in the database's files."""
    for scope in scopes:
        store.rewrite_snapshots(scope, snapshot_without_text)
    if not store.overwrite_removed():
        _log.warning(
            "Another program is reading the store, so its files still hold copies of the removed text. "
            "Do this again once that has ended."
        )


def is_final(store: Store, scope: str, position: int) -> bool:
    """Whether going back to this position would unlearn something that was folded."""
    horizon = store.horizon(scope)
    return horizon is not None and position < horizon.position


def refuse_final_snapshot(store: Store, scope: str, serial: int, position: int) -> None:
    if (horizon := store.horizon(scope)) is not None and position < horizon.position:
        raise InputError(f"snapshot {serial} is too old to go back to: {_final(horizon)}; choose a later one")


def refuse_final_scores(store: Store, scope: str, start: float) -> None:
    if (horizon := store.horizon(scope)) is not None and start <= horizon.time:
        raise InputError(f"scores that old can't be set aside: {_final(horizon)}; start the range after that")


def _final(horizon: RetentionHorizon) -> str:
    return f"the log was pruned up to {moment(horizon.time)}, and what was learned by then is final"


def _blanks(store: Store, scope: str, given: Sequence[BasePolicy], left_out: set[str]) -> dict[str, BasePolicy]:
    """Every policy that a worker may be running: those of all configurations, and the arms of tests."""
    current = store.configs(scope)
    for_choosers = any(config.kind == "chooser" for config in current)
    blanks = {}
    for spec in _specs(store, scope):
        try:
            blank = next((each for each in given if table_of(each) == spec), None)
            blank = blank or make_policy(spec, for_choosers=for_choosers)
        except ConfigError:
            if isinstance(spec, str):  # an arm such as a snapshot, which learns nothing
                continue
            if users := [config.member for config in current if config.policy == spec]:
                raise InputError(
                    f"{users[0]!r} uses the policy {spec['name']!r}, which can't be made here, so nothing was pruned; "
                    "call whonext.prune(store, older_than, policies=[...]) with a new instance of it"
                ) from None
            left_out.add(spec["name"])
        else:
            blanks[learner_key(blank)] = blank
    return blanks


def _specs(store: Store, scope: str) -> Iterator[str | Mapping[str, Any]]:
    for kind in ("lineup", "release"):
        for _, entry in store.read(scope, 0, sys.maxsize, kind):
            if isinstance(entry, Configuration):
                yield entry.policy
            elif isinstance(entry, Release) and entry.kind == "test":
                yield from map(spec_of, (entry.control, entry.candidate))


def _fold(store: Store, scope: str, blanks: Mapping[str, BasePolicy], before: float, now: float) -> bool:
    """False if the log changed under it in a way that matters."""
    horizon = store.horizon(scope)
    snapshots = {learner: SnapshotCache(store, scope, blank, Problems()) for learner, blank in blanks.items()}
    folds = {key: _read_until(store, scope, each.restore(before), before, now) for key, each in snapshots.items()}
    first = next(iter(folds.values()))
    if first.position <= (horizon.position if horizon else 0):
        return True
    if any(fold.outdated or fold.position != first.position for fold in folds.values()):
        return False
    bodies = {learner: fold.save().result() for learner, fold in folds.items()}
    with store.transaction():
        corrections = corrections_of(store, scope)
        # Loading each one also proves that it can be loaded, before the log behind it goes.
        loaded = {learner: LearnedState(blanks[learner], corrections, body) for learner, body in bodies.items()}
        if store.horizon(scope) != horizon or not all(snapshots[key].is_sound(each) for key, each in loaded.items()):
            return False
        store.save_folds(scope, RetentionHorizon(first.position, first.time), bodies)
    return True


def _read_until(store: Store, scope: str, learned: LearnedState, before: float, now: float) -> LearnedState:
    """Entries from the future were dated by a wrong clock. They are as old as the next one that was not."""
    position, held = learned.position, []
    while page := page_after(store, scope, position):
        for logged, record in page:
            position, time = logged.position, logged.entry.time
            held.append((logged, record))
            if time > now + DAY:
                continue
            if time >= before:
                return learned
            latest = max(learned.time, time)
            for each in held:
                with suppress(Exception):  # as every worker passes over an entry that it can't learn from
                    learned.apply(*each)
            learned.time, held = latest, []
    return learned
