"""Evidence from split traffic: each task goes to one arm, and the arms' scores and costs are compared.

A learner that trails during its first scores gets a fresh comparison.
"""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from whonext.core.records import Episode, Release
from whonext.core.scores import ScoreKind
from whonext.rollouts.live.arms import Arms
from whonext.rollouts.live.estimates import contradicts
from whonext.rollouts.live.watch import LEARNING, LOOK_EVERY, ON_PHASE, WIDENED_SHARE, Signs, is_learning
from whonext.rollouts.states import Cause, Change, State, state_of
from whonext.stats.betting import nth_share

FIRST_TRY = 0.8  # of the level for promotion; the rest is for fresh starts after a poor beginning
TYPICAL_SQUARED_Z = 10.0  # at which a confidence sequence of some thousand samples leaves out a value
SLOW = 60  # days


class Split(Struct, tag="split"):
    tries: int = 0  # fresh starts and settled suspicions within this stage
    compared_at: int = 0  # this and the next count watched scores
    next_comparison: int = 0
    awaits_people: bool = False  # the judge's scores would give full traffic

    def follow(self, before: Release, release: Release) -> None:
        if release.reason == "alert":
            return
        self.next_comparison, self.awaits_people = 0, False
        if release.reason == "promote":
            self.tries = 0
        elif release.reason == "settle":
            self.tries += 1

    def add_task(self, release: Release, episode: Episode) -> None:
        """Only tasks that were assigned to an arm count."""

    def worth(self, arms: Arms, episode: Episode, score: float, kind: ScoreKind, candidate: bool) -> float | None:
        # A phase that has just begun doesn't know the control's means yet.
        known = arms.previous if arms.previous and arms.phase.control.scores.count < LOOK_EVERY else arms.phase
        return arms.aim.worth(episode, score, candidate, known)

    def weigh(self, release: Release, arms: Arms, signs: Signs) -> Change | None:
        if signs.suspect and state_of(release) is State.FULL and release.share > WIDENED_SHARE:
            why = "A drop is suspected, so the control gets more traffic to settle it."
            return Change("widen", WIDENED_SHARE, release.stage, why)
        if self.compared_at <= signs.scores < self.next_comparison:
            return None
        samples = arms.phase.control.scores.count + arms.phase.candidate.scores.count
        self.compared_at, self.next_comparison = signs.scores, signs.scores + min(samples // 50, 1000)
        # A gain on the whole phase says little if the candidate has just got worse.
        change = self._compare(release, arms, doubted=signs.suspect or signs.uneasy)
        if change is not None:  # until it is logged, each look must bear it out
            self.next_comparison = 0
        return change

    def due(self, release: Release) -> Change | None:
        """All of its evidence is live scores."""
        return None

    @property
    def is_quiet(self) -> bool:
        return True

    def to_rate(self, release: Release, arms: Arms) -> dict[str, tuple[int, ...]]:
        return arms.sources.to_rate()

    def cause(self, release: Release, arms: Arms) -> Cause:
        if release.kind == "test":
            return Cause.NEEDS_TASKS
        if (state := state_of(release)) is not State.TESTING:
            return Cause.SERVING if state is State.FULL else Cause.LIVE_SCORES
        if arms.sources.judged and (seen := arms.seen).trusted is not None:
            margin = release.rules.margins[-1]
            if seen.score.value - seen.correction > -margin and contradicts(seen.trusted, margin):
                return Cause.JUDGE_CONFLICT
        if self.awaits_people:
            return Cause.NEEDS_AUDIT
        return Cause.TOO_SLOW if _days_to_promotion(release, arms) > SLOW else Cause.NEEDS_TASKS

    def report(self, release: Release, arms: Arms, cause: Cause) -> dict[str, Any]:
        return {"paired": None}

    def _compare(self, release: Release, arms: Arms, *, doubted: bool) -> Change | None:
        rules, stage, seen, aim, state = release.rules, release.stage, arms.seen, arms.aim, state_of(release)
        self.awaits_people = False
        if seen.samples < rules.min_samples:
            return None
        # Two measures, each with one side of a two-sided interval.
        level = rules.level * nth_share(self.tries + 1, FIRST_TRY)
        if not is_learning(release, arms) and (why := aim.loss(seen, rules, ON_PHASE * level, seen.bias_down)):
            return Change("rollback", 0.0, stage, why)
        if state is State.WIDENED and not doubted and aim.cleared(seen, rules):
            return Change("settle", rules.stages[stage], stage, "The suspected drop did not hold up.")
        if state is not State.TESTING:
            return None
        if not doubted and (gain := aim.gain(seen, rules, stage, level)):
            if not gain.by_judge_alone or rules.trust_judge or stage + 1 < rules.last_stage:
                return Change("promote", rules.stages[stage + 1], stage + 1, gain.why)
            self.awaits_people = True
        if arms.exploring and arms.counts[True].rated < LEARNING and aim.trailing(seen):
            self.tries, self.next_comparison = self.tries + 1, 0
            arms.begin(release.share)  # a learner's poor beginning is not held against what it has become
        return None


def _days_to_promotion(release: Release, arms: Arms) -> float:
    """A forecast for a candidate that is as good as the control. It is 0 until there are some hours of traffic."""
    phase, rules = arms.phase, release.rules
    both, seconds = (phase.control, phase.candidate), phase.latest - (phase.first or phase.latest)
    if seconds < 6 * 3600 or sum(arm.costs.count for arm in both) < 200:
        return 0.0
    rated = sum(arm.scores.count for arm in both)
    variance = max(phase.control.scores.mean().spread, 0.05) if rated >= 30 else 0.2
    needed = sum(
        TYPICAL_SQUARED_Z * variance / (share * (1 - share) * max(rules.margin(at), 0.01) ** 2)
        for at, share in enumerate(rules.stages[:-1])
        if at >= release.stage
    )
    return max(needed - rated, 0.0) / max(rated, 0.5) * seconds / 86_400
