"""Steering the release: what a person may ask for, and what the evidence calls for."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager
from datetime import datetime
from time import monotonic
from typing import Any

from whonext.core.episode import LEARNED
from whonext.core.errors import ConfigError, InputError, WhonextError
from whonext.core.records import Benchmarked, Configuration, Invalidation, Plan, PolicyImport, Release, TrialKind
from whonext.core.rules import checked_rules
from whonext.core.scores import JUDGE
from whonext.core.settings import check_number, seconds_of
from whonext.core.sites import DEFAULT, logged_name, shown_name
from whonext.core.store import Checkpoint
from whonext.core.text import label, moment
from whonext.learning.aggregates.books.sums import sums_of
from whonext.learning.aggregates.totals import Aggregates
from whonext.learning.feedback import feedback_pages
from whonext.learning.invalidations import invalidations_of, rolled_back
from whonext.learning.journal import Journal
from whonext.learning.learned import learner_key, table_of
from whonext.learning.retention import refuse_final_scores
from whonext.policies import POLICIES, make_policy
from whonext.policies.base import BasePolicy
from whonext.policies.rule import Rule
from whonext.releases.changes import ChangeWriter, changing, described, evidence_of
from whonext.releases.checkpoints import HOURLY, Checkpoints, Packed
from whonext.releases.following import Following
from whonext.releases.starting import start
from whonext.releases.titles import titled
from whonext.releases.webhook import Webhook, WebhookSpec
from whonext.rollouts.rollout import Rollout
from whonext.rollouts.setup import Setup
from whonext.rollouts.states import Change
from whonext.rollouts.wording import listed

HOUR = 3600
RETRY_SECONDS = 2
SNAPSHOT = "snapshot:"

ArmSpec = str | int | Mapping[str, Any] | BasePolicy


class Releases:
    """docs/releases.md describes each method."""

    def __init__(
        self,
        journal: Journal,
        config: Configuration,
        webhook: WebhookSpec | None = None,
        keep_snapshots: int = 0,
        setup: Setup | None = None,
    ) -> None:
        self.following = Following(config, setup)
        self._declared: set[str] = set()  # the keys of setups
        self.snapshots = Checkpoints(journal, config)
        self.of_chooser = config.kind == "chooser"
        self.webhook = Webhook(webhook, journal.problems)
        self._journal, self._config, self._keep = journal, config, keep_snapshots
        self._store, self._scope, self._member = journal.store, journal.scope, config.member
        self._snapshot_due = self._retry_at = 0.0
        self._packing: Future[Packed] | None = None  # the hourly snapshot

    def current(self, site: str | None = None) -> dict[str, Any] | None:
        """The rollout against the baseline, with its evidence. None for a team with no baseline.

        With several sites it is that of the costliest that is running. Its `share` and its saving are of them all.
        """
        with self._journal.replica.read(fresh=True) as learned:
            totals = learned.totals(self._member)
            return self.report(totals, "rollout") if site is None else _report(totals, self._rollout(totals, site))

    def test(self) -> dict[str, Any] | None:
        """The A/B test that is running, or the last one."""
        with self._journal.replica.read(fresh=True) as learned:
            return self.report(learned.totals(self._member), "test")

    def report(self, totals: Aggregates, kind: TrialKind) -> dict[str, Any] | None:
        """`current` or `test`, for a caller that is reading the replica."""
        if kind == "test":
            return None if totals.rollouts.test is None else _report(totals, totals.rollouts.test)
        if not (rollouts := self.following.all(totals)):
            return None
        report, share = _report(totals, rollouts[0]), self.following.share(totals)
        report["evidence"]["saved"] = sums_of(totals.books).total.saved()
        counts = {"sites": len(rollouts), "sites_rolled_back": len([each for each in rollouts if each.stopped])}
        pins = {shown_name(site): agent for site, agent in self.following.pins(totals).items()}
        return report | counts | {"pins": pins} | {"share": report["share"] if share is None else share}

    def history(self) -> list[dict[str, Any]]:
        """Every change, oldest first, with a title."""
        changes = titled(self._releases())
        return [described(each) | {"title": title.words, "direction": title.direction.value} for each, title in changes]

    def promote(self, why: str = "promoted by hand", *, site: str | None = None) -> dict[str, Any]:
        with self._changing() as change:
            if site is None and len(several := self.following.all(change.totals)) > 1:
                names = listed([shown_name(each.release.site) for each in several])
                raise InputError(f"there are several sites, so name the one to promote: {names}")
            rollout = self._rollout(change.totals, site)
            release, stage = rollout.release, rollout.release.stage + 1
            if release.rolled_back:
                raise InputError("the learned policy was rolled back; resume its rollout first")
            if stage >= len(release.rules.stages):
                raise InputError("the learned policy is at its last stage already")
            plan, last = release.testing or release.plan, stage == release.rules.last_stage
            if release.rules.paired and plan is None:
                raise InputError(
                    "no plan is being tested yet, so there is nothing to promote; let it shadow more tasks"
                )
            proof = rollout.paired and rollout.paired.proof_of(plan)
            segments = () if not proof else proof.names(set(range(len(proof.segments))) - proof.dropped.keys()) or None
            promotion = Change("promote", release.rules.stages[stage], stage, why, (plan, None if last else plan))
            return change.follow(rollout, promotion, segments=segments, by_hand=True)

    def propose(self, last: Release, plan: Plan, spread: float) -> None:
        """Put a plan to the paired test, unless the release has changed since this one."""
        with self._changing() as change:
            rollout = change.totals.rollouts.of_trial(last.trial)
            if rollout is not None and (release := rollout.release).serial == last.serial and not rollout.stopped:
                why, plans = f"The plan to test is {plan}.", (release.plan, plan)
                change.follow(rollout, Change("propose", release.share, release.stage, why, plans), spread=spread)

    def take_up(self, found: Benchmarked, setup: Setup | None) -> None:
        """Log what a benchmark found. A rollout that is under way tests its plan, unless it has one or has tried it."""
        self._journal.write_now(found)
        with self._journal.replica.read(fresh=True) as learned:
            rollout = learned.totals(self._config.member).rollouts.own(setup)
            if setup is None or rollout is None or rollout.paired is None:
                return
            release, plan = rollout.release, setup.benchmarked_plan(found)
            if plan is None or release.plan or release.testing or plan in rollout.paired.rejected:
                return
        self.propose(release, plan, found.spread)

    def rollback(
        self, to: int | None = None, why: str = "rolled back by hand", *, site: str | None = None
    ) -> dict[str, Any]:
        """Give the traffic back to the baseline, if there is one, and take the policy back to a snapshot.

        With a `site`, only its traffic goes back, and the policy stays as it is.
        """
        if site is not None and to is not None:
            raise InputError("a snapshot is of the whole team's policy, so give a site or a snapshot, and not both")
        with self._changing() as change:
            back = Change("rollback", 0.0, 0, why)
            if site is not None:
                return change.follow(self._own_rollout(change.totals, site), back, by_hand=True, site_only=True)
            target = None if to is None else self.snapshots.find(to)
            if test := change.totals.rollouts.running_test:
                change.follow(test, Change("end", 0.0, 0, "the test was ended by a rollback"))
            for pin in self.pins_off_baseline(change.totals):
                change.unpin(pin, "the pin was ended by a rollback")
            if (rollout := self.following.first(change.totals)) is None:
                # One that seems left behind may still be served by a quiet worker.
                rollout = next((each for each in change.totals.rollouts if each.release.kind == "rollout"), None)
                target = target or change.earlier()
            if rollout is not None:
                return change.follow(rollout, back, to=target, by_hand=True, site_only=False)
            if target is None:
                raise InputError("there is no baseline and no earlier snapshot, so there is nothing to go back to")
            evidence = {"snapshot": change.restore(target, why)}
            return change.start(reason="rollback", control="", candidate=LEARNED, share=1.0, why=why, evidence=evidence)

    def replace_policy(self, state: dict[str, Any], why: str) -> int:
        """By way of snapshots, so that it is logged and can be undone. Returns the id of the old policy's."""
        old = self.snapshots.take("before import")
        self.rollback(to=self.snapshots.import_({**self.snapshots.export(old), "state": state}), why=why)
        return old

    def earlier(self) -> Checkpoint | None:
        """The snapshot that a rollback goes back to, where there is no baseline."""
        with self._journal.replica.read() as learned:
            return ChangeWriter(self._journal, self._config, self.snapshots, learned).earlier()

    def resume(self, why: str = "resumed by hand", *, site: str | None = None) -> dict[str, Any]:
        """After a rollback, start again from the first stage: at one site, or at all that were rolled back."""
        with self._changing() as change:
            totals, setups = change.totals, self.following.setups
            rollouts = [self._rollout(totals, None) if site is None else self._own_rollout(totals, site)]
            for name in totals.rollouts.by_site.keys() - {rollouts[0].release.site} if site is None else ():
                rollouts += filter(None, [totals.rollouts.own(setups.get(name)) or totals.rollouts.latest(name)])
            if not (stopped := [each.release for each in rollouts if each.stopped]):
                raise InputError("the rollout is running, so there is nothing to resume")
            self.snapshots.take("start")
            resumed = []
            for release in stopped:
                fields = setups[release.site].fields() if release.site in setups else {}
                resumed.append(change.restart(release, 0, why, by_hand=True, site_only=site is not None, **fields))
            return resumed[0]

    def pin(self, agent: str, why: str = "pinned by hand", *, site: str) -> dict[str, Any]:
        """Give all of a site's traffic to one agent, in every process, with no proof and no checks."""
        with self._changing() as change:
            name, totals = self._pinnable(change.totals, site), change.totals
            if name in self._config.pins:
                raise InputError(self._pinned_by_settings(name))
            if agent not in (agents := self.following.agents(totals, name)):
                raise InputError(f"the team has no agent {agent!r:.60}; it has {', '.join(agents):.300}")
            if self.following.pins(totals).get(name) == agent:
                raise InputError(f"{site!r} is pinned to {agent} already")
            arms = {"control": self.following.baseline(totals, name) or "", "candidate": agent}
            return change.start(kind="pin", **arms, share=1.0, site=name, by_hand=True, why=why)

    def unpin(self, why: str = "unpinned by hand", *, site: str) -> dict[str, Any]:
        """The site's rollout goes on. A plan that served must pass some checks before it serves again."""
        with self._changing() as change:
            name = self._pinnable(change.totals, site)
            if (pin := change.totals.rollouts.pins.get(name)) is None:
                raise InputError(
                    self._pinned_by_settings(name) if name in self._config.pins else f"{site!r} is not pinned"
                )
            return change.unpin(pin, why)

    def pins_off_baseline(self, totals: Aggregates) -> list[Release]:
        """Those that a rollback ends, for a caller that is reading the replica."""
        return [pin for pin in totals.rollouts.pins.values() if pin.control not in ("", pin.candidate)]

    def start_test(self, a: ArmSpec, b: ArmSpec, *, share: float = 0.5, **rules: Any) -> dict[str, Any]:
        """`a` is the control, and `share` of the traffic goes to `b`. `rules` are level, min_samples and min_effect."""
        check_number("share", share, most=0.99)
        if unknown := rules.keys() - {"level", "min_samples", "min_effect"}:
            raise ConfigError(f"a test has no setting {min(unknown)!r}; it has share, level, min_samples, min_effect")
        fields = {"control": self._arm(a), "candidate": self._arm(b), "rules": checked_rules("the test", rules)}
        with self._changing() as change:
            if (running := change.totals.rollouts.running_test) is not None:
                arms = f"{running.release.control} and {running.release.candidate}"
                raise InputError(f"a test of {arms} is running; end it first")
            if (rollouts := self.following.all(change.totals)) and not any(each.release.share for each in rollouts):
                raise InputError(
                    "the baseline has all the traffic, so a test would get none; resume or promote the rollout"
                )
            return change.start(kind="test", **fields, share=float(share), why="a test was started")

    def end_test(self) -> dict[str, Any]:
        with self._changing() as change:
            if (test := change.totals.rollouts.running_test) is None:
                raise InputError("no test is running")
            return change.follow(test, Change("end", 0.0, 0, "the test was ended"))

    def set_aside(
        self, since: datetime | float, until: datetime | float | None = None, *, source: str = JUDGE, why: str = ""
    ) -> int:
        """Void the scores that a source has given in that time, and relearn without them. Returns how many."""
        now = self._journal.clock()
        first, last = seconds_of("since", since, 0.0), seconds_of("until", until, now)
        if not first <= last:
            raise InputError(f"the range ends at {moment(last)}, before it starts at {moment(first)}")
        refuse_final_scores(self._store, self._scope, first)
        given = (each for page in feedback_pages(self._store, self._scope) for each in page.values())
        theirs = (each.time for each in given if (each.member, each.source) == (self._member, source))
        times = [time for time in theirs if first <= time <= last]
        if not times:
            raise InputError(f"there are no scores from {source!r} between {moment(first)} and {moment(last)}")
        with self._changing() as change:
            refuse_final_scores(self._store, self._scope, first)  # again, now that no prune can come between
            self._refuse_if_built_in(min(times))
            invalidation = Invalidation(**change.head, start=first, end=last, source=label(source, "source"), why=why)
            self._store.append(invalidation)
            # A paired proof is worked out again without them, and goes to the stage that it then supports.
            split = (each.release for each in change.totals.rollouts if not each.paired)
            for release in [each for each in split if each.kind == "rollout"]:
                ours = (each for each in self._releases() if each.trial == release.trial and release.share)
                if doubted := [each for each in ours if each.reason == "promote" and each.time >= min(times)]:
                    change.restart(release, doubted[0].stage - 1, "scores behind a promotion were set aside")
        return len(times)

    def adopt(self, part: dict[str, Any]) -> None:
        """Give the policy a trained part, after a snapshot to go back to."""
        with self._changing() as change:
            self.snapshots.take("before training")
            learner = learner_key(self._journal.blank)
            self._store.append(PolicyImport(**change.head, learner=learner, state=part, until=change.now, partial=True))

    def is_declared(self, setup: Setup, totals: Aggregates) -> bool:
        """Its rollout may have made room for others, or a rollback that kept it from starting may have been undone."""
        self.following.setups[setup.site] = setup
        return setup.key in self._declared and not totals.rollouts.should_start(setup)

    def declare(self, setup: Setup, *, opening: bool = False) -> None:
        """Start this process's rollout at a site, if it needs starting."""
        with self._changing() as change:
            start(change, setup, self.snapshots, self.following.pins(change.totals), opening=opening)
        if not opening:
            self._declared.add(setup.key)

    def reconcile_all(self) -> None:
        rollouts = self._journal.replica.peek().totals(self._member).rollouts
        with self._journal.replica.as_is:
            own = [each.release.trial for setup in [*self.following.setups.values()] if (each := rollouts.own(setup))]
        for trial in own or [0]:
            self.reconcile(trial)

    def reconcile(self, trial: int = 0) -> None:
        """Make the change that a rollout calls for, and the hourly snapshot. Nearly always there is neither."""
        journal = self._journal
        rollout = journal.replica.peek().totals(self._member).rollouts.of_trial(trial)
        snapshot_due = self._keep and not 0 < self._snapshot_due - journal.clock() <= HOUR and not self._is_packing()
        if not snapshot_due:
            if rollout is None or rollout.is_quiet:
                return
            with journal.replica.as_is:
                if rollout.due() is None:
                    return
        if journal.unsaved or journal.replica.rebuilding or monotonic() < self._retry_at:
            return
        try:
            with self._changing() as change:  # which may show that another process has done it
                if (rollout := change.totals.rollouts.of_trial(trial)) and (due := rollout.due()):
                    change.follow(rollout, due)
                elif snapshot_due:
                    self._hourly(change)
            journal.problems.clear("release")
        except Exception as error:
            self._retry_at = monotonic() + RETRY_SECONDS
            cause = error if isinstance(error, WhonextError) else repr(error)
            journal.problems.report("release", f"a snapshot or a change of release was not stored: {cause}")

    def finish(self) -> None:
        """Store the hourly snapshot that is being packed, since no later request will."""
        if self._packing is not None:
            self._journal.replica.drain()
            self.reconcile()

    def _changing(self) -> AbstractContextManager[ChangeWriter]:
        return changing(self._journal, self._config, self.snapshots, self.webhook)

    def _rollout(self, totals: Aggregates, site: str | None) -> Rollout:
        name, pins = logged_name(site or DEFAULT), self.following.pins(totals)
        first = self.following.first(totals)
        if name in pins and (site is not None or first is None):
            pinned = f"{shown_name(name)!r} is pinned to {pins[name]}; unpin it first, or pin it to another agent"
            raise InputError(self._pinned_by_settings(name) if name in self._config.pins else pinned)
        if first is None:
            raise InputError("the team has no baseline, so there is no rollout; set baseline to what you use today")
        if site is None:
            return first
        if (rollout := self.following.at(totals, name)) is None or (name and name not in totals.sites.traffic):
            raise InputError(f"no site named {site!r} has a rollout; `whonext sites` lists them")
        return rollout

    def _own_rollout(self, totals: Aggregates, site: str) -> Rollout:
        rollout = self._rollout(totals, site)
        if not (rollout.release.site or rollout.paired):
            own = f"set shadow = false under [sites.{site}] to give it its own"
            raise InputError(f"{site!r} follows the team-wide rollout; name no site, or {own}")
        return rollout

    def _pinnable(self, totals: Aggregates, site: str) -> str:
        if self._config.kind != "team":
            raise InputError(f"only a team has sites to pin, and {self._member} is a {self._config.kind}")
        if (name := logged_name(site)) not in totals.sites.traffic.keys() | self.following.pins(totals):
            raise InputError(f"there is no site named {site!r}; `whonext sites` lists them")
        return name

    def _pinned_by_settings(self, name: str) -> str:
        site = shown_name(name)
        return f"the settings pin {site!r} to {self._config.pins[name]}; change agent under [sites.{site}], and restart"

    def _is_packing(self) -> bool:
        return (packing := self._packing) is not None and not packing.done()

    def _hourly(self, change: ChangeWriter) -> None:
        now, last = change.now, next((each for each in self.snapshots.kept() if each.reason == HOURLY), None)
        packing, self._packing = self._packing, None
        recent = last is not None and 0 <= now - last.time < HOUR  # one from the future was dated by a wrong clock
        if last is None or not (recent or last.rated == change.rated):
            packing = packing or self.snapshots.pack(self._journal.replica.peek())
            if not packing.done():  # a later request will store it
                self._packing = packing
                return
            self.snapshots.keep(packing.result(), HOURLY)
            test = change.totals.rollouts.running_test
            arms = (test.release.control, test.release.candidate) if test else ()
            in_use = [int(arm.removeprefix(SNAPSHOT)) for arm in arms if arm.startswith(SNAPSHOT)]
            self.snapshots.thin(self._keep, in_use)
        self._snapshot_due = last.time + HOUR if last is not None and recent else now + HOUR

    def _arm(self, spec: ArmSpec) -> str:
        """The label from which any process can make the arm."""
        if isinstance(spec, int) or (isinstance(spec, str) and spec.removeprefix(SNAPSHOT).isdecimal()):
            serial = int(str(spec).removeprefix(SNAPSHOT))
            self.snapshots.policy(serial)
            return f"{SNAPSHOT}{serial}"
        if spec == LEARNED:
            return LEARNED
        names = [profile.name for profile in self._config.profiles]
        spec = f"fixed:{spec}" if spec in names else spec
        if isinstance(spec, str) and spec.partition(":")[0] not in POLICIES:
            choices = ", ".join([LEARNED, *names, *POLICIES])
            raise InputError(f"{spec!r} is no agent, policy or snapshot's number; the choices include {choices}")
        table = table_of(make_policy(spec, for_choosers=self.of_chooser))
        if table.get("agent") not in (None, *names):
            raise InputError(f"the team has no agent for {spec!r}; it has {', '.join(names)}")
        if not isinstance(blank := make_policy(table), Rule):
            # Learning from the log here leaves snapshots, so that the processes that serve start the arm quickly.
            Journal(self._store, self._scope, blank, self._journal.clock)
        return spec if isinstance(spec, str) else json.dumps(table)

    def _refuse_if_built_in(self, since: float) -> None:
        invalidations = invalidations_of(self._store, self._scope)
        for position, entry in self._store.read(self._scope, 0, sys.maxsize, "adoption"):
            if (
                isinstance(entry, PolicyImport)
                and (entry.until or -1) >= since
                and not rolled_back(entry.member, position, invalidations)
            ):
                restored = f"a snapshot that was restored at {moment(entry.time)}"
                raise InputError(f"those scores are built into {restored}; roll back to an earlier one first")

    def _releases(self) -> list[Release]:
        logged = self._store.read(self._scope, 0, sys.maxsize, "release")
        return [entry for _, entry in logged if isinstance(entry, Release) and entry.member == self._member]


def _report(totals: Aggregates, rollout: Rollout) -> dict[str, Any]:
    release = rollout.release
    return {**described(release), "evidence": evidence_of(totals, rollout), "site_share": release.share, "sites": 1}
