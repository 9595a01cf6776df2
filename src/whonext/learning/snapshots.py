"""Where reading the log starts: a snapshot, the fold that retention left, or nothing."""

from __future__ import annotations

import sys
import zlib
from collections.abc import Mapping
from contextlib import suppress

import msgspec

from whonext.core.errors import StoreError
from whonext.core.records import Feedback
from whonext.core.store import Kind, LogRecord, RetentionHorizon, Store
from whonext.core.text import moment
from whonext.learning.invalidations import Corrections, corrections_of
from whonext.learning.learned import LearnedState, learner_key
from whonext.policies.base import BasePolicy
from whonext.runtime.problems import Problems


class SnapshotCache:
    """One learner's, in one scope."""

    def __init__(self, store: Store, scope: str, blank: BasePolicy, problems: Problems) -> None:
        self._store, self._scope, self._blank, self._problems = store, scope, blank, problems
        self._learner = learner_key(blank)
        self._versions: Mapping[int, int] = {}  # by serial, as they were at the last restore

    def restore(self, before: float = float("inf")) -> LearnedState:
        """The newest that loads, has learned no score that no longer counts, and has no entry as late as `before`."""
        corrections, horizon = corrections_of(self._store, self._scope), self._store.horizon(self._scope)
        saved = self._store.snapshots(self._scope, self._learner)
        self._versions = {each.serial: each.version for each in saved}
        for serial, position, _ in saved:
            if horizon is not None and position < horizon.position:  # a slow worker's; the log after it is gone
                continue
            body = self._store.snapshot(self._scope, self._learner, serial)
            if body is None:
                continue
            try:
                learned = LearnedState(self._blank, corrections, body)
            except Exception as error:
                self._problems.report(
                    "snapshot", f"a damaged snapshot was passed over, and its state rebuilt from the log ({error})"
                )
                continue
            if learned.time < before and not learned.is_migrated and self.is_sound(learned):
                learned.note_horizon(horizon)
                return learned
        return LearnedState(self._blank, corrections) if horizon is None else self._unfold(corrections, horizon)

    def is_sound(self, learned: LearnedState) -> bool:
        """Whether every score that it has learned still counts."""
        revisions = self._store.read(self._scope, learned.position, sys.maxsize, "revision")
        return not learned.outdated and not any(_spoils(revision, learned) for revision in revisions)

    def save(self, serial: int, position: int, body: bytes) -> None:
        """Every worker comes to the same snapshot, and the first to save it wins. None waits for another."""
        self._store.save_snapshot(self._scope, self._learner, serial, position, body, self._versions.get(serial, 0))
        saved = [each.serial for each in self._store.snapshots(self._scope, self._learner)]
        # Gaps double with age. So there are few snapshots, and unlearning a score takes time in step with its age.
        thinned = [old for old in saved if saved[0] - old > 2 * (old & -old)]
        self._store.drop_snapshots(self._scope, self._learner, thinned)

    def _unfold(self, corrections: Corrections, horizon: RetentionHorizon) -> LearnedState:
        own = self._store.fold(self._scope, self._learner)
        body = own or self._store.fold(self._scope, None) or b""
        kinds: tuple[Kind, ...] = () if own else ("lineup", "borrowing")  # what a policy needs of the entries that stay
        told = sorted(logged for kind in kinds for logged in self._store.read(self._scope, 0, sys.maxsize, kind))
        try:
            if own is None:  # the totals and releases are the same for every learner
                fresh = LearnedState(self._blank, corrections)
                for logged in told:
                    if logged.position <= horizon.position:
                        with suppress(Exception):  # as the tailer passes over what it can't learn from
                            fresh.apply(logged, None)
                saved = msgspec.json.decode(zlib.decompress(body)) | {"policy": fresh.policy.save()}
                body = zlib.compress(msgspec.json.encode(saved), level=1)
            learned = LearnedState(self._blank, corrections, body)
        except Exception as error:
            raise StoreError(
                f"what was learned before {moment(horizon.time)} is damaged ({error}), and the log behind it was "
                "pruned; restore the store from a backup"
            ) from None
        if own is None:
            self._problems.report(
                "horizon",
                f"the log was pruned up to {moment(horizon.time)} without the policy {self._blank.name!r} in these "
                "settings, so it learns only from what came later",
            )
        learned.note_horizon(horizon)
        learned.outdated = False  # it is final, whatever has been set aside or reweighted since
        return learned


def _spoils(revision: LogRecord, learned: LearnedState) -> bool:
    follows = revision.entry.follows if isinstance(revision.entry, Feedback) else None
    return follows is not None and follows <= learned.position and revision.position not in learned.foreseen
