"""One comparison of a candidate with a control: it takes in the log, and says what change is due."""

from __future__ import annotations

from typing import Any

from msgspec import Struct, field

from whonext.core.records import Assignment, Episode, Release
from whonext.core.scores import ScoreKind
from whonext.rollouts.assignment import digest_of
from whonext.rollouts.evidence import Evidence
from whonext.rollouts.live.arms import Arms
from whonext.rollouts.live.estimates import PhaseEstimates
from whonext.rollouts.live.phase import Phase, has_failed
from whonext.rollouts.live.report import describe_arm, describe_difference
from whonext.rollouts.live.sources import FeedbackSources
from whonext.rollouts.live.watch import LiveWatch
from whonext.rollouts.paired.evidence import Paired
from whonext.rollouts.split import Split
from whonext.rollouts.states import Cause, Change, State, state_of
from whonext.rollouts.wording import status_of


class Rollout(Struct):
    """Bounded in size, and saved in snapshots as JSON. An A/B test is one too, which never calls for a change."""

    release: Release  # the latest of this trial
    method: Split | Paired
    arms: Arms
    watch: LiveWatch = field(default_factory=LiveWatch)
    pending: Change | None = None  # that live scores call for

    @classmethod
    def begun_by(cls, release: Release, sources: FeedbackSources) -> Rollout:
        method = Paired.begun_by(release) if release.rules.paired else Split()
        return cls(release, method, Arms(Phase(release.share), sources=sources))

    @property
    def evidence(self) -> Evidence:
        return self.method

    @property
    def paired(self) -> Paired | None:
        """For shadow calls, which no other kind of evidence has."""
        return self.method if isinstance(self.method, Paired) else None

    @property
    def stopped(self) -> bool:
        return state_of(self.release) in (State.ROLLED_BACK, State.ENDED)

    @property
    def is_quiet(self) -> bool:
        """It is known that no change is due. This is asked after every task, and needs no lock."""
        return self.pending is None and (self.evidence.is_quiet or self.stopped)

    def due(self) -> Change | None:
        """The change of release that the evidence calls for."""
        return None if self.stopped else self.pending or self.evidence.due(self.release)

    def follow(self, release: Release) -> None:
        """A later release of this trial was logged, by the evidence or by a person."""
        before, self.release, self.pending = self.release, release, None
        if self.stopped:
            return
        self.evidence.follow(before, release)
        same_arms = (release.share, release.stage, release.plan) == (before.share, before.stage, before.plan)
        if release.reason == "alert" or not same_arms:
            self.watch.follow(release)
        if not same_arms:
            self.arms.begin(release.share)

    def add_episode(self, episode: Episode, assignment: Assignment) -> None:
        self.arms.add_episode(episode, assignment)
        if not self._is_watched:
            return
        if self.watch.add_answer(
            self.arms, assignment, digest_of(episode.unit, assignment.burst), failed=has_failed(episode)
        ):
            self._watch(episode, assignment, 0.0, "sample")
        if self.watch.failures_want_a_look:
            self._propose(self.watch.look_at_failures(self.release))

    def add_cooled(self, episode: Episode) -> None:
        """A task outside the trial, whose prompt cache had expired because the candidate took the tasks before it."""
        if self.paired is not None and episode.rollout != self.release.trial:  # the ledger has its own site's
            self.paired.ledger.cold += episode.steps[0].cold_cost

    def add_score(
        self, episode: Episode, assignment: Assignment, score: float, time: float, kind: ScoreKind = "sample"
    ) -> None:
        """Once for each episode at most. `time` is when the score was given."""
        if has_failed(episode):
            return  # it has been counted
        self.arms.add_score(episode, assignment, score, time, kind)
        if self._is_watched:
            if kind == "thumb" and not self.arms.sources.judged:
                self.watch.pad(self.arms.sources.thumbs, assignment.share)
            self._watch(episode, assignment, score, kind)

    def to_rate(self) -> dict[str, tuple[int, ...]]:
        return self.evidence.to_rate(self.release, self.arms)

    def cause(self) -> Cause:
        if self.stopped:
            return Cause.STOPPED
        if (due := self.due()) and due.reason == "promote":
            return Cause.PROVEN
        if due and due.share < self.release.share:
            return Cause.RETREATING
        return self.evidence.cause(self.release, self.arms)

    def report(self) -> dict[str, Any]:
        """JSON data for people, and the evidence that is logged with a change."""
        release, cause = self.release, self.cause()
        return {
            "kind": release.kind,
            "control": release.control,
            "candidate": release.candidate,
            "share": release.share,
            "stage": release.stage,
            "level": release.rules.level,
            "state": state_of(release).value,
            "status": status_of(cause, release),
            **self.live_report(),
            **self.evidence.report(release, self.arms, cause),
        }

    def live_report(self) -> dict[str, Any]:
        """The part of that which is about split traffic."""
        arms, rules = self.arms, self.release.rules
        phase, previous = arms.phase, arms.previous
        if previous and not self.pending and phase.samples < min(rules.min_samples, previous.samples):
            phase = phase if self.stopped and phase.samples else previous
        return {
            "arms": {
                name: {"tasks": counts.tasks, "rated": counts.rated, "failed": counts.failed}
                | describe_arm(phase.arm(name == "candidate"), rules.level)
                for name, counts in zip(("control", "candidate"), arms.counts, strict=True)
            },
            **describe_difference(PhaseEstimates(phase, arms.sources), arms.aim, rules),
        }

    @property
    def _is_watched(self) -> bool:
        return self.release.kind == "rollout" and self.release.share > 0

    def _watch(self, episode: Episode, assignment: Assignment, score: float, kind: ScoreKind) -> None:
        worth = self.evidence.worth(self.arms, episode, score, kind, assignment.candidate)
        if worth is None:
            return
        self.watch.add_score(
            score if self.watch.padded else worth, assignment, digest_of(episode.unit, assignment.burst)
        )
        if self.watch.scores_want_a_look:
            if self.pending and self.pending.reason == "promote":
                self.pending = None  # it must still hold
            signs = self.watch.look_at_scores(self.release, self.arms)
            self._propose(signs.alarm or self.evidence.weigh(self.release, self.arms, signs))

    def _propose(self, change: Change | None) -> None:
        if change and not (self.pending and self.pending.reason == "rollback"):
            self.pending = change
