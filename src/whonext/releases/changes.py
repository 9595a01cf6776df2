"""The entries that change a release. Each change is one transaction, so none is ever half made."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from msgspec.structs import replace

from whonext.core.errors import InputError
from whonext.core.records import Configuration, Invalidation, PolicyImport, Release
from whonext.core.sites import shown_name
from whonext.core.store import Checkpoint
from whonext.core.text import moment
from whonext.learning.aggregates.books.sums import saved_by
from whonext.learning.aggregates.totals import Aggregates
from whonext.learning.invalidations import invalidations_of, rolled_back
from whonext.learning.journal import Journal
from whonext.learning.learned import LearnedState, learner_key, table_of
from whonext.learning.retention import is_final, refuse_final_snapshot
from whonext.releases.checkpoints import BEFORE_ROLLBACK, IMPORTED, Checkpoints, rated_in
from whonext.releases.titles import title_of
from whonext.releases.webhook import Webhook
from whonext.rollouts.paired.segments import name_of
from whonext.rollouts.rollout import Rollout
from whonext.rollouts.states import Change, may_follow, state_of

_PROVEN = ("start", "promote")  # the reasons of the snapshots that a rollout goes back to by itself
_UNREPORTED = ("member", "fleet", "spread", "left_out", "setup", "prices", "parent", "site_only")


@contextmanager
def changing(
    journal: Journal, config: Configuration, checkpoints: Checkpoints, webhook: Webhook
) -> Iterator[ChangeWriter]:
    """The webhook is told once the change is committed."""

    def announce() -> None:
        for release in change.logged:
            where = f", site {release.site}" if release.site else ""
            what = f"{release.reason}, {release.candidate} at {release.share:.0%}"
            what = title_of(release, None).words if release.kind == "pin" else what
            webhook.announce({**described(release), "text": f"whonext {release.member}{where}: {what}: {release.why}"})

    with journal.transaction(then=announce) as learned:
        change = ChangeWriter(journal, config, checkpoints, learned)
        yield change


class ChangeWriter:
    def __init__(
        self, journal: Journal, config: Configuration, checkpoints: Checkpoints, learned: LearnedState
    ) -> None:
        self._journal, self._checkpoints, self._store, self._member = journal, checkpoints, journal.store, config.member
        self.totals, self.rated, self.now = learned.totals(config.member), rated_in(learned), journal.clock()
        self.head: dict[str, Any] = {"member": config.member, "fleet": config.fleet, "time": self.now}
        self.logged: list[Release] = []

    def start(self, **fields: Any) -> dict[str, Any]:
        """Log a release that begins a comparison, or with another `reason`, one that stands alone."""
        serial = self._next_serial()
        fields = {"kind": "rollout", "reason": "start", **fields}
        return self._log(Release(**self.head, serial=serial, trial=serial, **fields))

    def restart(self, last: Release, stage: int, why: str, **fields: Any) -> dict[str, Any]:
        """Begin the rollout again at a stage, with no evidence carried over."""
        kept = ("control", "candidate", "rules", "site", "setup", "prices")
        fields = {name: getattr(last, name) for name in kept} | fields
        stage = min(stage, fields["rules"].last_stage)
        return self.start(**fields, share=fields["rules"].stages[stage], stage=stage, why=why)

    def follow(
        self, rollout: Rollout, change: Change, *, to: Checkpoint | None = None, **fields: Any
    ) -> dict[str, Any]:
        """Log the next release of a comparison, with the evidence so far. `fields` are more of the release's."""
        last, evidence = rollout.release, evidence_of(self.totals, rollout)
        plan, testing = (None, None) if change.reason == "rollback" else change.plans or (last.plan, last.testing)
        release = replace(
            last,
            time=self.now,
            serial=self._next_serial(),
            reason=change.reason,
            share=change.share,
            stage=change.stage,
            why=change.why,
            evidence=evidence,
            plan=plan,
            testing=testing,
            segments=() if plan is None else last.segments if change.segments is None else change.segments,
            left_out=() if plan is None else last.left_out if change.left_out is None else change.left_out,
            by_hand=last.by_hand and plan is not None and change.reason != "promote",
            cause=change.cause and change.cause.value,
            parent=0,
            site_only=change.reason == "rollback" and bool(last.site or last.rules.paired),
        )
        if not may_follow(last, release := replace(release, **fields)):
            raise RuntimeError(f"{change.reason} can't take a rollout from {state_of(last)} to {state_of(release)}")
        if change.reason == "promote":
            evidence["snapshot"] = self._checkpoints.take(change.reason)
        if change.reason == "rollback" and release.site_only and (release.site or release.by_hand):
            evidence["snapshot"] = None  # the policy is the whole team's
        elif change.reason == "rollback":
            proven = (kept for kept in self.behind() if kept.reason in _PROVEN)
            target = to or next(proven, None)
            evidence["snapshot"] = None if target is None else self.restore(target, change.why)
        return self._log(release)

    def unpin(self, pin: Release, why: str) -> dict[str, Any]:
        return self._log(replace(pin, time=self.now, serial=self._next_serial(), reason="end", share=0.0, why=why))

    def behind(self) -> list[Checkpoint]:
        """The snapshots on the way to today's policy, newest first: none imported, rolled back or pruned past."""
        invalidations = invalidations_of(self._store, self._journal.scope)
        kept = [
            each for each in self._checkpoints.kept() if not is_final(self._store, self._journal.scope, each.position)
        ]
        return [
            each
            for each in kept
            if each.reason != IMPORTED and not rolled_back(self._member, each.position, invalidations)
        ]

    def earlier(self) -> Checkpoint | None:
        """The latest of those that had learned less than today's policy."""
        return next((kept for kept in self.behind() if kept.rated < self.rated), None)

    def restore(self, kept: Checkpoint, why: str) -> int:
        """The log since the snapshot is passed over, where that leads to it. Otherwise its state is taken as it is."""
        if kept.reason != IMPORTED:
            refuse_final_snapshot(self._store, self._journal.scope, kept.serial, kept.position)
        self._checkpoints.take(BEFORE_ROLLBACK)
        if kept in self.behind():
            self._store.append(Invalidation(**self.head, start=kept.time, end=self.now, after=kept.position, why=why))
            return kept.serial
        policy, blank = self._checkpoints.policy(kept.serial), self._journal.blank
        if learner_key(policy) != learner_key(blank):
            raise InputError(f"snapshot {kept.serial} is of the policy {table_of(policy)}, not of {table_of(blank)}")
        learned_until = None if kept.reason == IMPORTED else kept.time
        self._store.append(
            PolicyImport(**self.head, learner=learner_key(policy), state=policy.save(), until=learned_until)
        )
        return kept.serial

    def _next_serial(self) -> int:
        last = self._store.latest(self._journal.scope, "release", 1, self._member)
        return 1 + max((entry.serial for _, entry in last if isinstance(entry, Release)), default=0)

    def _log(self, release: Release) -> dict[str, Any]:
        self._store.append(release)
        self.logged.append(release)
        return described(release)


def evidence_of(totals: Aggregates, rollout: Rollout) -> dict[str, Any]:
    return rollout.report() | {"saved": saved_by(totals.books, rollout.release)}


def described(release: Release) -> dict[str, Any]:
    fields = {name: getattr(release, name) for name in release.__struct_fields__ if name not in _UNREPORTED}
    fields["segments"] = None if release.segments is None else [*map(name_of, release.segments)]
    rules = msgspec.to_builtins(msgspec.structs.asdict(release.rules))
    fields |= {name: msgspec.json.decode(msgspec.json.encode(fields[name])) for name in ("plan", "testing")}
    return {
        "name": release.member,
        **fields,
        "site": shown_name(release.site),
        "time": moment(release.time),
        "rules": rules,
    }
