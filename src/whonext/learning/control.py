"""Changing the release, by the evidence or by a person. Each change is one transaction, so none is ever half made."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from time import monotonic
from typing import Any

import msgspec
from msgspec.structs import replace

from whonext.core.errors import ConfigError, InputError, WhonextError
from whonext.core.policy import Policy
from whonext.core.records import Adoption, Feedback, Lineup, Reason, Release, Rules, SetAside, TrialKind
from whonext.core.rules import checked_rules
from whonext.core.scores import JUDGE
from whonext.core.settings import check_number
from whonext.core.store import Kept
from whonext.core.text import label, moment
from whonext.learning.asides import asides_of, rolled_back
from whonext.learning.draft import LEARNED
from whonext.learning.follower import PAGE
from whonext.learning.journal import Journal
from whonext.learning.knowledge import Knowledge, learner_key, table_of
from whonext.learning.shelf import HOURLY, IMPORTED, Shelf
from whonext.learning.webhook import Webhook, WebhookSpec
from whonext.policies import make_policy

HOUR = 3600
RETRY_SECONDS = 2
SNAPSHOT = "snapshot:"
_PROVEN = ("start", "promote")  # the reasons of the snapshots that a rollback goes to by itself

ArmSpec = str | int | Mapping[str, Any] | Policy


class Releases:
    """docs/releases.md describes each method."""

    def __init__(
        self, journal: Journal, lineup: Lineup, webhook: WebhookSpec | None = None, keep_snapshots: int = 0
    ) -> None:
        self.snapshots = Shelf(journal, lineup)
        self.webhook = Webhook(webhook, journal.problems)
        self._journal, self._lineup, self._keep = journal, lineup, keep_snapshots
        self._store, self._member = journal.store, journal.member
        self._announcements: list[Release] = []
        self._snapshot_due = self._retry_at = 0.0

    def current(self) -> dict[str, Any] | None:
        """The rollout against the baseline, with its evidence. None for a team with no baseline."""
        return self._report("rollout") if self._lineup.baseline else None

    def test(self) -> dict[str, Any] | None:
        """The A/B test that is running, or the last one."""
        return self._report("test")

    def history(self) -> list[dict[str, Any]]:
        """Every change, oldest first."""
        logged = self._store.read(self._member, 0, sys.maxsize, "release")
        return [described(entry) for _, entry in logged if isinstance(entry, Release)]

    def policy(self, snapshot: int) -> Policy:
        return self.snapshots.policy(snapshot)

    def promote(self, why: str = "promoted by hand") -> dict[str, Any]:
        with self._changing() as knowledge:
            release = self._rollout(knowledge)
            if not release.share:
                raise InputError("the learned policy was rolled back; resume its rollout first")
            if release.stage + 1 >= len(release.rules.stages):
                raise InputError("the learned policy is at its last stage already")
            return self._change(
                knowledge, release, "promote", release.rules.stages[release.stage + 1], release.stage + 1, why
            )

    def rollback(self, to: int | None = None, why: str = "rolled back by hand") -> dict[str, Any]:
        """Give the traffic back to the baseline, if there is one, and take the policy back to a snapshot."""
        with self._changing() as knowledge:
            if self._lineup.baseline:
                return self._change(knowledge, self._rollout(knowledge), "rollback", 0.0, 0, why, to)
            kept = self._store.kept(self._member)
            earlier = [each for each in kept if each.reason != IMPORTED and each.rated < knowledge.tally.rated]
            if to is None and not earlier:
                raise InputError("there is no baseline and no earlier snapshot, so there is nothing to go back to")
            return self._restored(self.snapshots.find(to) if to is not None else earlier[0], why)

    def resume(self, why: str = "resumed by hand") -> dict[str, Any]:
        """After a rollback, start again from the first stage, with no evidence carried over."""
        with self._changing() as knowledge:
            release = self._rollout(knowledge)
            if release.share:
                raise InputError("the rollout is running, so there is nothing to resume")
            return self._start("rollout", release.control, LEARNED, release.rules, release.rules.stages[0], 0, why)

    def start_test(self, a: ArmSpec, b: ArmSpec, *, share: float = 0.5, **rules: Any) -> dict[str, Any]:
        """`a` is the control, and `share` of the traffic goes to `b`. `rules` are level, min_samples and min_effect."""
        check_number("share", share, most=0.99)
        if unknown := rules.keys() - {"level", "min_samples", "min_effect"}:
            raise ConfigError(
                f"a test has no setting {min(unknown)!r}; it has share, level, min_samples and min_effect"
            )
        control, candidate, checked = self._arm(a), self._arm(b), checked_rules("the test", rules)
        with self._changing() as knowledge:
            if (running := knowledge.tally.running("test")) is not None:
                arms = f"{running.release.control} and {running.release.candidate}"
                raise InputError(f"a test of {arms} is running; end it first")
            return self._start("test", control, candidate, checked, float(share), 0, "a test was started")

    def end_test(self) -> dict[str, Any]:
        with self._changing() as knowledge:
            if (trial := knowledge.tally.running("test")) is None:
                raise InputError("no test is running")
            return self._change(knowledge, trial.release, "end", 0.0, 0, "the test was ended")

    def set_aside(
        self, start: datetime | float, end: datetime | float | None = None, *, source: str = JUDGE, why: str = ""
    ) -> int:
        """Void a source's scores from that time, and relearn without them. Returns how many there were."""
        now = self._journal.clock()
        first, last = _seconds(start), now if end is None else _seconds(end)
        if not first <= last:
            raise InputError(f"the range ends at {moment(last)}, before it starts at {moment(first)}")
        aside = SetAside(member=self._member, time=now, start=first, end=last, source=label(source, "source"), why=why)
        count = sum(given.source == source and first <= given.time <= last for given in self._feedback())
        if not count:
            raise InputError(f"there are no scores from {source!r} between {moment(first)} and {moment(last)}")
        with self._changing():
            self._store.append(aside)
        return count

    def declare(self, rules: Rules) -> None:
        """Start the rollout for the lineup's baseline, unless it is under way. New rules keep the stage reached."""
        baseline = self._lineup.baseline
        if baseline is None:
            return
        with self._changing() as knowledge:
            trial = knowledge.tally.trials.get("rollout")
            if trial is None or trial.release.control != baseline:
                self._start("rollout", baseline, LEARNED, rules, rules.stages[0], 0, f"the baseline is {baseline}")
            elif trial.release.rules != rules:
                stage = min(trial.release.stage, len(rules.stages) - 1)
                share = rules.stages[stage] if trial.release.share else 0.0
                self._start("rollout", baseline, LEARNED, rules, share, stage, "the rollout's settings changed")

    def tend(self) -> None:
        """Make the change that the evidence calls for, and the hourly snapshot. Nearly always there is neither."""
        knowledge, now = self._journal.follower.knowledge, self._journal.clock()
        trial = knowledge.tally.running("rollout") if self._lineup.baseline else None
        snapshot_due = self._keep and now >= self._snapshot_due
        if not (snapshot_due or (trial and trial.proposal())) or self._journal.behind or monotonic() < self._retry_at:
            return
        try:
            with self._changing() as knowledge:  # which may show that another process has done it
                trial = knowledge.tally.running("rollout")
                if trial and not knowledge.outdated and (proposal := trial.proposal()):
                    self._change(knowledge, trial.release, *proposal)
                if snapshot_due:
                    self._hourly(knowledge, now)
            self._journal.problems.clear("release")
        except Exception as error:
            self._retry_at = monotonic() + RETRY_SECONDS
            cause = error if isinstance(error, WhonextError) else repr(error)
            self._journal.problems.report("release", f"a snapshot or a change of release was not stored: {cause}")

    @contextmanager
    def _changing(self) -> Iterator[Knowledge]:
        with self._journal.paused():
            self._announcements = []
            with self._journal.changing() as knowledge:
                yield knowledge
            for release in self._announcements:
                change = f"{release.reason}, {release.candidate} at {release.share:.0%}"
                told = f"whonext {self._member}: {change}: {release.why}"
                self.webhook.announce({**described(release), "text": told})

    def _report(self, kind: TrialKind) -> dict[str, Any] | None:
        with self._journal.lock:
            trial = self._journal.knowledge(fresh=True).tally.trials.get(kind)
            return None if trial is None else {**described(trial.release), "evidence": trial.report()}

    def _rollout(self, knowledge: Knowledge) -> Release:
        trial = knowledge.tally.running("rollout")
        if trial is None or not self._lineup.baseline:
            raise InputError("the team has no baseline, so there is no rollout; set baseline to what you use today")
        return trial.release

    def _start(
        self, kind: TrialKind, control: str, candidate: str, rules: Rules, share: float, stage: int, why: str
    ) -> dict[str, Any]:
        if kind == "rollout":
            self.snapshots.take("start")
        serial = self._next_serial()
        arms: dict[str, Any] = {"control": control, "candidate": candidate, "share": share, "stage": stage}
        head: dict[str, Any] = {
            "member": self._member,
            "time": self._journal.clock(),
            "serial": serial,
            "trial": serial,
        }
        return self._log(Release(**head, kind=kind, reason="start", **arms, rules=rules, why=why))

    def _change(
        self,
        knowledge: Knowledge,
        last: Release,
        reason: Reason,
        share: float,
        stage: int,
        why: str,
        to: int | None = None,
    ) -> dict[str, Any]:
        evidence = knowledge.tally.trials[last.kind].report()
        if reason == "promote":
            evidence["snapshot"] = self.snapshots.take(reason)
        if reason == "rollback":
            proven = (each for each in self._store.kept(self._member) if each.reason in _PROVEN)
            evidence["snapshot"] = self._restore(next(proven) if to is None else self.snapshots.find(to), why)
        changed = replace(last, time=self._journal.clock(), serial=self._next_serial(), reason=reason, share=share)
        return self._log(replace(changed, stage=stage, why=why, evidence=evidence))

    def _restored(self, kept: Kept, why: str) -> dict[str, Any]:
        serial, evidence = self._next_serial(), {"snapshot": self._restore(kept, why)}
        head: dict[str, Any] = {
            "member": self._member,
            "time": self._journal.clock(),
            "serial": serial,
            "trial": serial,
        }
        arms: dict[str, Any] = {"control": "", "candidate": LEARNED, "share": 1.0}
        return self._log(Release(**head, kind="rollout", reason="rollback", **arms, why=why, evidence=evidence))

    def _restore(self, kept: Kept, why: str) -> int:
        """The log since the snapshot is passed over, where that leads to it. Otherwise its state is taken as it is."""
        now = self._journal.clock()
        self.snapshots.take("before rollback")
        if kept.reason != IMPORTED and not rolled_back(kept.position, asides_of(self._store, self._member)):
            aside = SetAside(member=self._member, time=now, start=kept.time, end=now, after=kept.position, why=why)
            self._store.append(aside)
            return kept.serial
        policy = self.snapshots.policy(kept.serial)
        if learner_key(policy) != learner_key(self._journal.blank):
            theirs = self.snapshots.contents(kept.serial).policy
            raise InputError(
                f"snapshot {kept.serial} is of the policy {theirs}, and the team's is {self._lineup.policy}"
            )
        self._store.append(Adoption(member=self._member, time=now, learner=learner_key(policy), state=policy.save()))
        return kept.serial

    def _hourly(self, knowledge: Knowledge, now: float) -> None:
        last = next((each for each in self._store.kept(self._member) if each.reason == HOURLY), None)
        if last is None or (now >= last.time + HOUR and last.rated != knowledge.tally.rated):
            self.snapshots.take(HOURLY)
            test = knowledge.tally.running("test")
            arms = (test.release.control, test.release.candidate) if test else ()
            self.snapshots.thin(
                self._keep, [int(arm.removeprefix(SNAPSHOT)) for arm in arms if arm.startswith(SNAPSHOT)]
            )
        self._snapshot_due = last.time + HOUR if last is not None and now < last.time + HOUR else now + HOUR

    def _next_serial(self) -> int:
        last = self._store.latest(self._member, "release", 1)
        return 1 + max((entry.serial for _, entry in last if isinstance(entry, Release)), default=0)

    def _log(self, release: Release) -> dict[str, Any]:
        self._store.append(release)
        self._announcements.append(release)
        return described(release)

    def _arm(self, spec: ArmSpec) -> str:
        """The label from which any process can make the arm."""
        if isinstance(spec, int) or (isinstance(spec, str) and spec.removeprefix(SNAPSHOT).isdecimal()):
            serial = int(str(spec).removeprefix(SNAPSHOT))
            self.snapshots.policy(serial)
            return f"{SNAPSHOT}{serial}"
        names = [profile.name for profile in self._lineup.profiles]
        if spec == LEARNED:
            return LEARNED
        spec = f"fixed:{spec}" if spec in names else spec
        policy = make_policy(spec)
        if getattr(policy, "agent", None) not in (None, *names):
            raise InputError(f"the team has no agent for {spec!r}; it has {', '.join(names)}")
        table = table_of(policy)
        # Learning from the log here leaves snapshots, so that the processes that serve start the arm quickly.
        Journal(self._store, self._member, make_policy(table), self._journal.clock)
        return spec if isinstance(spec, str) else json.dumps(table)

    def _feedback(self) -> Iterator[Feedback]:
        for kind in ("feedback", "revision"):
            position = 0
            while page := self._store.read(self._member, position, PAGE, kind):
                yield from (entry for _, entry in page if isinstance(entry, Feedback))
                position = page[-1].position


def described(release: Release) -> dict[str, Any]:
    fields = {name: getattr(release, name) for name in release.__struct_fields__ if name != "member"}
    rules = msgspec.to_builtins(msgspec.structs.asdict(release.rules))
    return {"name": release.member, **fields, "time": moment(release.time), "rules": rules}


def _seconds(time: datetime | float) -> float:
    """A time with no zone is UTC, as every time that whonext shows is."""
    if isinstance(time, datetime):
        return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
    check_number("a time", time, zero=True, most=1e11)
    return float(time)
