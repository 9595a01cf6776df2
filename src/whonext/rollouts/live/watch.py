"""Watching the candidate's live scores and failures for a drop.

Rollback has three tests. The latest scores catch a drop that began at any time, and the latest answers catch failures,
even with no ratings. A split rollout's whole phase catches a slow loss. Each also needs the estimated drop to pass
`rollback_drop`. At a first stage below 50%, a learner's first scores roll it back only if it has `min_samples` of them,
and the latest show twice the allowed drop.
"""

from __future__ import annotations

from typing import NamedTuple

from msgspec import Struct, field

from whonext.core.records import Assignment, Release
from whonext.rollouts.live.arms import Arms
from whonext.rollouts.states import Change
from whonext.stats.regression import DropVsHistory, GapVsControl, RegressionDetector
from whonext.stats.thumbs import Thumbs

LOOK_EVERY = 32  # outcomes
SCORES_KEPT, ANSWERS_KEPT = 3072, 512
# A stage's chance of a false rollback is shared among the three tests that can call for one.
ON_SCORES, ON_ANSWERS, ON_PHASE = 0.9, 0.02, 0.08
WIDENED_SHARE = 0.5  # the candidate's, while a suspected drop is settled
SUSPECT = 5.0  # a log likelihood ratio. Widening is cheap and undoes itself, so it needs no proof
CLEAR, LIKELY = 4.5, 2.5  # z-scores of an arm's fall below its own past
PADDING = 9  # good rows for each thumbs-down, as at the assumed quality
LEARNING = 500  # the candidate's first scores, during which its exploring is borne with


class Signs(NamedTuple):
    """What one look at the latest scores shows."""

    alarm: Change | None  # a rollback or an alert
    suspect: bool  # a drop is likely enough to act on
    uneasy: bool  # there are signs of one
    gap: float  # by which the candidate is proven to be below the control, or 0
    scores: int  # so many have been watched in this stage


def is_learning(release: Release, arms: Arms) -> bool:
    early = release.stage == 0 and release.share < WIDENED_SHARE
    return early and arms.exploring and arms.counts[True].rated < LEARNING


class LiveWatch(Struct):
    scores: RegressionDetector = field(default_factory=lambda: RegressionDetector(SCORES_KEPT))
    answers: RegressionDetector = field(default_factory=lambda: RegressionDetector(ANSWERS_KEPT))  # 0 for a failure
    uneasy: bool = False
    failures_due: float = 0.0  # the part of a failed task that is yet to be watched
    last_failure: int = -ANSWERS_KEPT  # this counts rows of `answers`, and the next two rows of `scores`
    settled_at: int = 0
    quiet_until: int = 0  # no alert before this
    padded: bool = False  # `scores` watches one-sided thumbs
    padding_due: float = 0.0
    watched: int = 0  # rows of `scores`, less the padding

    @property
    def failures_want_a_look(self) -> bool:
        return self.answers.seen % LOOK_EVERY == 0 and self.answers.seen - self.last_failure < LOOK_EVERY

    @property
    def scores_want_a_look(self) -> bool:
        return self.watched % (LOOK_EVERY // 2 if self.uneasy or self.padded else LOOK_EVERY) == 0

    def follow(self, release: Release) -> None:
        if release.reason == "alert":
            self.quiet_until = self.scores.seen + SCORES_KEPT  # by then the fall has left the watch
            return
        if release.reason == "promote" or not release.share:
            self.scores, self.answers = RegressionDetector(SCORES_KEPT), RegressionDetector(ANSWERS_KEPT)
            self.quiet_until, self.watched, self.last_failure = 0, 0, -ANSWERS_KEPT
        self.settled_at = self.scores.seen

    def add_answer(self, arms: Arms, assignment: Assignment, unit: int | None, *, failed: bool) -> bool:
        """Whether to watch this failure as a score of 0 too.

        Failures are all known, and scores only for some tasks, so the same share of both is watched.
        """
        self.answers.add(not failed, assignment.candidate, assignment.share, unit)
        if not failed:
            return False
        self.last_failure = self.answers.seen
        rated, answered = sum(arm.rated for arm in arms.counts), sum(arm.tasks - arm.failed for arm in arms.counts)
        whole, self.failures_due = divmod(self.failures_due + min(rated / max(answered, 1), 1), 1)
        return whole > 0

    def add_score(self, worth: float, assignment: Assignment, unit: int | None) -> None:
        self.scores.add(worth, assignment.candidate, assignment.share, unit)
        self.watched += 1

    def pad(self, thumbs: Thumbs, share: float) -> None:
        """One-sided thumbs have no mean that could fall. Rows of the other kind, split as the traffic is, give one."""
        if thumbs.one_sided != self.padded:
            self.padded, self.scores = thumbs.one_sided, RegressionDetector(SCORES_KEPT)
            self.settled_at = self.quiet_until = 0
        if not self.padded:
            return
        downs = thumbs.downs > thumbs.ups
        for _ in range(PADDING if downs else 1):
            candidate, self.padding_due = divmod(self.padding_due + share, 1)
            self.scores.add(float(downs), bool(candidate), share, None)

    def look_at_failures(self, release: Release) -> Change | None:
        drop, rules = self.answers.look()[0], release.rules
        if drop.evidence * ON_ANSWERS * rules.level < 1 or not drop.passes(rules.rollback_drop):
            return None
        why = f"The candidate failed {1 - drop.candidate:.0%} of its latest tasks, the control {1 - drop.control:.0%}."
        return Change("rollback", 0.0, release.stage, why)

    def look_at_scores(self, release: Release, arms: Arms) -> Signs:
        (drop, fall), limit = self.scores.look(), release.rules.rollback_drop
        if arms.sources.judged and (wronged := arms.seen.wronged):
            drop = drop._replace(candidate=drop.candidate + wronged)
        self.uneasy = drop.strength > SUSPECT / 2 and drop.passes(limit)
        alarm, gap = None, 0.0
        if drop.evidence * ON_SCORES * release.rules.level >= 1:
            excused = 0.0 if self.padded else arms.phase.bias(towards_candidate=False)
            alarm = self._dropped(release, arms, drop, fall, excused)
            gap = max(drop.control - drop.candidate - excused - 2 * drop.error, 0.0)
        alarm = alarm or self._fell(release, fall)
        return Signs(alarm, self._suspect(limit, drop, fall), self.uneasy, gap, self.scores.seen)

    def _dropped(
        self, release: Release, arms: Arms, drop: GapVsControl, fall: DropVsHistory, excused: float
    ) -> Change | None:
        rules = release.rules
        if not drop.passes(rules.rollback_drop):
            return None
        if is_learning(release, arms) and (
            arms.counts[True].rated < rules.min_samples or not self._far_behind(release)
        ):
            return None
        means = f"{drop.candidate:.3f} against the control's {drop.control:.3f}"
        # Uneven feedback can fake a gap between the arms, but then the candidate hasn't fallen below its own past.
        if drop.passes(rules.rollback_drop, excused) or fall.passes(True, rules.rollback_drop, CLEAR):
            why = f"Over the last {drop.rows} rated tasks the candidate earned {means}."
            why = "The candidate's thumbs have got clearly worse." if self.padded else why
            return Change("rollback", 0.0, release.stage, why)
        if self.scores.seen >= self.quiet_until and excused > rules.rollback_drop * abs(drop.control):
            why = f"The candidate earns {means}, but uneven feedback could explain that."
            return Change("alert", release.share, release.stage, why)
        return None

    def _far_behind(self, release: Release) -> bool:
        """Whether a learner's latest scores alone show twice the drop that is allowed."""
        control, candidate = self.scores.latest(release.rules.min_samples // 2 + 1)
        return control - candidate > 2 * release.rules.rollback_drop * abs(control)

    def _fell(self, release: Release, fall: DropVsHistory) -> Change | None:
        both = all(fall.passes(arm, release.rules.rollback_drop, LIKELY) for arm in (False, True))
        # The control's chance dip beside a collapse of the candidate is not a shared drop.
        both = both and fall.before[False] - fall.after[False] > (fall.before[True] - fall.after[True]) / 2
        if not both or max(fall.z) < CLEAR or self.scores.seen < self.quiet_until:
            return None
        control, candidate = (f"from {fall.before[arm]:.2f} to {fall.after[arm]:.2f}" for arm in (0, 1))
        why = f"Both arms have dropped: the control {control}, and the candidate {candidate}."
        return Change("alert", release.share, release.stage, why)

    def _suspect(self, limit: float, drop: GapVsControl, fall: DropVsHistory) -> bool:
        fresh = self.scores.seen - self.settled_at
        if drop.strength > SUSPECT and drop.passes(limit) and (drop.rows <= fresh or drop.strength > 1.5 * SUSPECT):
            return True
        # A small hold-back is slow to show a drop, while the candidate's own past shows it at once.
        control_is_no_better = fall.after[False] - fall.after[True] <= limit * abs(fall.after[False])
        return fall.passes(True, limit, CLEAR) and fall.rows <= fresh and not control_is_no_better
