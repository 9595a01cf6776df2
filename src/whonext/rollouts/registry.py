"""All of a member's rollouts and its A/B test. Each entry of the log goes to the one that it belongs to."""

from __future__ import annotations

import copy
from collections.abc import Iterator

from msgspec import Struct, field
from msgspec.structs import replace

from whonext.core.episode import BASELINE, CALLER
from whonext.core.policy import Comparison
from whonext.core.records import Assignment, Benchmarked, Drawn, Episode, JudgeCall, Pause, Release, Shadow
from whonext.core.scores import ScoreKind
from whonext.core.sites import is_recognised
from whonext.rollouts import audit
from whonext.rollouts.live.sources import FeedbackSources
from whonext.rollouts.paired.table import PanelTable
from whonext.rollouts.rollout import Rollout
from whonext.rollouts.setup import Setup, key_of
from whonext.rollouts.split import Split
from whonext.rollouts.states import Cause, Change

MAX_ROLLOUTS = 8  # of one site


class SiteRollouts(Struct):
    """One for each baseline and each set of settings that the site has been served with."""

    by_key: dict[str, Rollout] = {}  # the one that last served a task, or began, comes last
    table: PanelTable = field(default_factory=PanelTable)
    drifted_at: float = 0.0  # when a plan that served was last taken back. The table's earlier rows are stale
    benchmark: Benchmarked | None = None
    unrated: dict[str, tuple[int, ...]] = {}  # the benchmark's pairs that nobody has rated since

    @property
    def benchmark_to_rate(self) -> dict[str, tuple[int, ...]]:
        """Once a plan has been put to the test, ratings go to live pairs, which can prove it."""
        tested = (each.paired.proofs or each.paired.rejected for each in self.by_key.values() if each.paired)
        return {} if any(tested) else self.unrated

    def add_benchmark(self, found: Benchmarked) -> None:
        self.benchmark, self.unrated = replace(found, pairs={}), dict(found.pairs)

    def add(self, rollout: Rollout) -> None:
        release = rollout.release
        key, resumed = key_of(release), release.by_hand and not release.parent
        others = [each for each in self.by_key.items() if each[0] != key and not (resumed and each[1].stopped)]
        if len(others) >= MAX_ROLLOUTS:  # one with no plan to lose makes room first
            others.remove(
                min(others[:-1], key=lambda each: (each[1].release.share > 0, each[1].release.testing is not None))
            )
        self.by_key = dict([*others, (key, rollout)])

    def spread(self, before: Release, release: Release) -> None:
        """A plan that went wrong in one of them is taken back in all."""
        taken_back = before.plan is not None and (
            release.rolled_back or release.cause in (Cause.DRIFT, Cause.LIVE_SCORES)
        )
        if taken_back:
            self.drifted_at = release.time
        for other in self.by_key.values():
            if other.release is release or other.stopped:
                continue
            if other.paired is None or (proof := other.paired.proof_of(before.plan)) is None:
                continue
            if release.rolled_back:
                other.pending = Change("rollback", 0.0, 0, release.why)
            elif taken_back and other.release.plan == before.plan:
                other.pending = Change("widen", 0.0, 0, release.why, (None, before.plan), cause=Cause.DRIFT)
            elif release.reason == "cover":
                other.paired.drop(proof, {*(before.segments or ())} - {*(release.segments or ())})

    def stop(self, rollback: Release) -> None:
        for other in self.by_key.values():
            if not other.stopped:
                self.drifted_at = rollback.time if other.release.plan is not None else self.drifted_at
                stopped = replace(other.release, time=rollback.time, reason="rollback", why=rollback.why, share=0.0)
                other.follow(replace(stopped, stage=0, plan=None, testing=None, by_hand=rollback.by_hand))


class Rollouts(Struct, dict=True):
    by_site: dict[str, SiteRollouts] = {}  # a split rollout that is team-wide is the default site's
    test: Rollout | None = None  # the running one, or the last
    pins: dict[str, Release] = {}  # by site: those that people have made, and not those of the settings
    halted: bool = False  # every site was rolled back, so a new one's rollout begins that way too
    outside: int = 0  # the latest episodes in a row that were served with no baseline
    shadowing: float = 0.0  # dollars spent on shadow calls, and on scoring their replies
    proving: float = 0.0  # the part that was not for the drift check alone, since all were last resumed

    def __post_init__(self) -> None:
        self._index()

    def __iter__(self) -> Iterator[Rollout]:
        for site in self.by_site.values():
            yield from site.by_key.values()
        if self.test is not None:
            yield self.test

    @property
    def running_test(self) -> Rollout | None:
        return None if self.test is None or self.test.stopped else self.test

    @property
    def audit_share(self) -> float:
        latest = self.latest("")
        waits = latest is not None and isinstance(latest.method, Split) and latest.method.awaits_people
        return audit.FOR_A_PROOF if waits else audit.TRICKLE

    def at(self, site: str) -> SiteRollouts:
        return self.by_site.get(site) or self.by_site.setdefault(site, SiteRollouts())

    def all_at(self, site: str) -> dict[str, Rollout]:
        return self.by_site[site].by_key if site in self.by_site else {}

    def latest(self, site: str) -> Rollout | None:
        return next(reversed(self.all_at(site).values()), None)

    def own(self, setup: Setup | None) -> Rollout | None:
        return None if setup is None else self.all_at(setup.site).get(setup.key)

    def nearest(self, setup: Setup) -> Rollout | None:
        """The paired rollout that a new setup takes over from: the latest, unless only an earlier one's plan fits."""
        related = [
            each
            for each in reversed(self.all_at(setup.site).values())
            if each.paired and setup.rules.paired and each.release.control == setup.baseline
        ]
        return max(
            related, key=lambda each: (setup.fits(each.release.plan), setup.fits(each.release.testing)), default=None
        )

    def should_start(self, setup: Setup) -> bool:
        """It has no rollout yet. Only a person undoes a rollback, so a change of settings doesn't."""
        if self.own(setup) is not None or not is_recognised(setup.site):
            return False
        return not any(each.stopped for each in filter(None, (self.nearest(setup), self.latest(setup.site))))

    def of_trial(self, trial: int) -> Rollout | None:
        """This alone may be called without the replica's lock."""
        return self._by_trial.get(trial)

    def assigned(self, episode: Episode) -> list[tuple[Rollout, Assignment]]:
        return [(rollout, each) for each in episode.assignments if (rollout := self.of_trial(each.trial))]

    def add_release(self, release: Release, sources: FeedbackSources) -> None:
        if release.kind == "pin":
            self._add_pin(release)
        elif release.reason == "start":
            self._start(release, sources)
        elif (rollout := self.of_trial(release.trial)) is not None:
            before = rollout.release
            rollout.follow(release)
            if release.kind == "test":
                return
            if release.rolled_back and not release.site_only:
                self.halted = True
            if release.rolled_back and release.by_hand:
                for site in [self.at(release.site)] if release.site_only else self.by_site.values():
                    site.stop(release)
            self.at(release.site).spread(before, release)

    def add_episode(self, episode: Episode) -> Rollout | None:
        """Gives the rollout that it followed."""
        rollout = self.of_trial(episode.rollout) if episode.rollout else None
        if rollout is not None:
            if rollout is not self.latest(site := rollout.release.site):
                by_key, key = self.all_at(site), key_of(rollout.release)
                by_key[key] = by_key.pop(key)
            rollout.evidence.add_task(rollout.release, episode)
        assigned = self.assigned(episode) if episode.assignments else []
        if self.by_site and episode.release != CALLER and not episode.rerun:
            within = episode.release == BASELINE or any(each is not self.test for each, _ in assigned)
            self.outside = 0 if within else self.outside + 1
        for each, assignment in assigned if episode.before is None else ():
            each.add_episode(episode, assignment)
        return rollout

    def add_score(self, episode: Episode, score: float, time: float, kind: ScoreKind) -> None:
        for rollout, assignment in self.assigned(episode):
            rollout.add_score(episode, assignment, score, time, kind)

    def add_shadow(self, shadow: Shadow, comparison: Comparison) -> None:
        self.shadowing += shadow.cost
        if not shadow.only_watches:
            self.proving += shadow.cost
        # Releases up to format 2 logged no rollout with an episode, and had only one at a time.
        trial = comparison.episode.rollout
        rollout = self.of_trial(trial) if trial else self.latest("")
        if rollout is not None and rollout.paired is not None and shadow.serial >= rollout.release.trial:
            rollout.paired.add_shadow(rollout.release, shadow, comparison)

    def add_scores(self, shadow: Shadow, comparison: Comparison) -> None:
        """A rollout that took over from another has its pairs too."""
        for rollout in self.all_at(comparison.episode.site).values():
            if rollout.paired is not None:
                rollout.paired.add_scores(rollout.release, shadow, comparison)

    def add_edit(self, site: str) -> None:
        for rollout in self.all_at(site).values():
            if rollout.paired is not None:
                rollout.paired.add_edit()

    def remove(self, site: str) -> None:
        self.by_site.pop(site, None)
        self._index()

    def add_pause(self, pause: Pause) -> None:
        if (rollout := self.of_trial(pause.rollout)) is not None and rollout.paired is not None:
            rollout.paired.paused = Cause(pause.cause)

    def add_drawn(self, drawn: Drawn) -> None:
        if (rollout := self.of_trial(drawn.rollout)) is not None and rollout.paired is not None:
            rollout.paired.loops.begin(drawn)

    def add_judging(self, site: str, judging: JudgeCall) -> None:
        if judging.shadow is not None:
            self.shadowing += judging.cost
        if judging.shadow == "proof":
            self.proving += judging.cost
        if judging.shadow is not None and (rollout := self.latest(site)) and rollout.paired is not None:
            rollout.paired.add_judging(judging)

    def prune(self, until: float) -> None:
        for rollout in self:
            if rollout.paired is not None:
                rollout.paired.prune(until)
        for site in self.by_site.values():
            if site.benchmark is not None and site.benchmark.since <= until:
                site.unrated = {}

    def _add_pin(self, pin: Release) -> None:
        """Nothing checks a plan while its site is pinned, so it must pass some checks before it serves again."""
        if pin.reason == "start":
            self.pins[pin.site] = pin
            return
        self.pins.pop(pin.site, None)
        for rollout in self.all_at(pin.site).values():
            if rollout.paired is not None and rollout.release.plan is not None:
                rollout.paired.recheck()

    def _index(self) -> None:
        self._by_trial = {each.release.trial: each for each in self}

    def _start(self, release: Release, sources: FeedbackSources) -> None:
        if release.kind == "test":
            self.test = Rollout.begun_by(release, sources)
        elif (parent := self.of_trial(release.parent)) is None:
            self.at(release.site).add(Rollout.begun_by(release, sources))
        else:
            rollout = copy.deepcopy(parent, {id(sources): sources})
            rollout.follow(release)
            rollout.pending = parent.pending if release.plan is not None else None
            self.at(release.site).add(rollout)
        if release.kind == "rollout":
            self.outside = 0
        # Releases up to format 2 didn't say that a person had resumed, and nothing else starts after a rollback.
        if release.kind == "rollout" and self.halted and not release.site_only and not release.parent:
            self.halted, self.proving = False, 0.0
        self._index()
