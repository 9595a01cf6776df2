"""One comparison of a candidate with a control, as a fold of the log.

Each share starts a new phase, and a late score goes to its own task's. A learner that trails during its first scores
gets a fresh comparison.

Rollback has three tests. The latest scores catch a drop that began at any time, the whole phase catches a slow loss,
and the latest answers catch failures, even with no ratings. Each also needs the estimated drop to pass `rollback_drop`.
At a first stage below 50%, a learner's first scores roll it back only if it has `min_samples` of them, and the latest
show twice the allowed drop.
"""

from __future__ import annotations

from typing import Any

from msgspec import Struct, field

from whonext.core.goals import DEFAULT_COST_SHARE
from whonext.core.policy import Comparison
from whonext.core.records import Assignment, Episode, JudgeCall, Reason, Release, Shadow
from whonext.core.scores import ScoreKind
from whonext.rollouts.assignment import digest_of, group_of
from whonext.rollouts.paired.proof import Proof, Proposal
from whonext.rollouts.phase import Phase, has_failed
from whonext.rollouts.sources import FeedbackSources
from whonext.rollouts.split.criteria import PromotionCriteria
from whonext.rollouts.split.estimates import PhaseEstimates, contradicts, supports
from whonext.rollouts.split.report import Savings, describe_arm, describe_difference, summarise_pairs
from whonext.stats.regression import DropVsHistory, GapVsControl, RegressionDetector

LOOK_EVERY = 32  # outcomes
SCORES_KEPT, ANSWERS_KEPT = 3072, 512
# A stage's chance of a false rollback is shared among the three tests that can call for one.
ON_SCORES, ON_ANSWERS, ON_STRETCH = 0.9, 0.02, 0.08
FIRST_TRY = 0.8  # of the level for promotion; the rest is for fresh starts after a poor beginning
WIDENED = 0.5  # the candidate's share while a suspected drop is settled
SUSPECT = 5.0  # a log likelihood ratio. Widening is cheap and undoes itself, so it needs no proof
CLEAR, LIKELY = 4.5, 2.5  # z-scores of an arm's fall below its own past
TYPICAL_SQUARED_Z = 10.0  # at which a confidence sequence of some thousand samples leaves out a value
CLOCK_SKEW = 300  # seconds by which a task may be dated before what was logged ahead of it
PADDING = 9  # good rows for each thumbs-down, as at the assumed quality
LEARNING = 500  # the candidate's first scores, during which its exploring is borne with


class ArmCounts(Struct):
    tasks: int = 0
    rated: int = 0
    failed: int = 0


class Trial(Struct, rename={"phase": "stretch"}):
    """Bounded in size, and saved in snapshots as JSON."""

    release: Release  # the latest of this trial
    phase: Phase = field(default_factory=lambda: Phase(-1.0))
    previous: Phase | None = None  # reported until the new one has enough to say
    scores: RegressionDetector = field(default_factory=lambda: RegressionDetector(SCORES_KEPT))
    answers: RegressionDetector = field(
        default_factory=lambda: RegressionDetector(ANSWERS_KEPT)
    )  # 0 for a failed task, else 1
    counts: tuple[ArmCounts, ArmCounts] = field(
        default_factory=lambda: (ArmCounts(), ArmCounts())
    )  # control, candidate
    aim: PromotionCriteria = PromotionCriteria()
    savings: Savings = Savings()  # of the phases before this one
    judging: float = 0.0  # dollars
    pending: Proposal | None = None
    tries: int = 0  # fresh starts and settled suspicions within this stage
    widened: bool = False
    stopped: bool = False
    exploring: bool = False
    uneasy: bool = False  # the last look saw signs of a drop
    failures_due: float = 0.0  # the part of a failed task that is yet to be watched
    last_failure: int = -ANSWERS_KEPT  # this counts rows of `answers`, and the next three rows of `scores`
    next_comparison: int = 0
    settled_at: int = 0
    quiet_until: int = 0  # no alert before this
    proof: Proof | None = None  # in a paired rollout, which it alone can advance
    sources: FeedbackSources = field(default_factory=FeedbackSources)  # the member's
    padded: bool = False  # `scores` watches one-sided thumbs
    padding_due: float = 0.0
    watched: int = 0  # rows of `scores`, less the padding

    def __post_init__(self) -> None:
        if self.phase.share < 0:
            self.phase = Phase(self.release.share)
        if self.proof is None and self.release.rules.paired:
            self.proof = Proof()
            self.proof.change(None, self.release)

    def change(self, release: Release) -> None:
        """A later release of this trial was logged, by the evidence or by a person."""
        before, self.release, self.pending = self.release, release, None
        if self.proof is not None and release.reason not in ("alert", "rollback"):
            self.pending = self.proof.change(before, release)
        if release.reason == "propose" and release.share == before.share:
            return
        if release.reason == "alert":
            self.quiet_until = self.scores.seen + SCORES_KEPT  # by then the fall has left the watch
            return
        self.stopped = self.stopped or release.reason in ("rollback", "end")
        self.widened = release.reason == "widen" and self.proof is None
        if self.stopped:
            return
        if release.reason == "promote" or not release.share:
            self.scores, self.answers = RegressionDetector(SCORES_KEPT), RegressionDetector(ANSWERS_KEPT)
            self.quiet_until = self.watched = 0
            self.tries, self.last_failure = 0, -ANSWERS_KEPT
        self.tries += release.reason == "settle"
        self.settled_at = self.scores.seen
        self._begin(release.share)

    def add_episode(self, episode: Episode, assignment: Assignment) -> None:
        candidate, failed, unit = assignment.candidate, has_failed(episode), digest_of(episode.unit)
        self.counts[candidate].tasks += 1
        self.counts[candidate].failed += failed
        if candidate:
            self.exploring = episode.explored
            if episode.tradeoff != self.aim.tradeoff or episode.target != self.aim.target:
                self.aim = PromotionCriteria(episode.tradeoff, episode.target)
        if episode.time < self.phase.latest - CLOCK_SKEW and assignment.share == self.phase.share:
            self.phase.set_clock_back(episode.time)
        if phase := self._phase_of(episode, assignment):
            phase.first = episode.time if phase.first is None else phase.first
            phase.latest = max(phase.latest, episode.time)
            phase.arm(candidate).add_episode(episode, group_of(episode.unit))
        if not self._ruling:
            return
        self.answers.add(not failed, candidate, assignment.share, unit)
        if failed:
            self.last_failure = self.answers.seen
            # Failures are all known, scores only for some tasks: watch the same share of both.
            rated = sum(arm.rated for arm in self.counts)
            self.failures_due += min(rated / max(sum(arm.tasks - arm.failed for arm in self.counts), 1), 1)
            if self.failures_due >= 1:
                self.failures_due -= 1
                self._watch(episode, assignment, 0.0, unit)
        if self.answers.seen % LOOK_EVERY == 0 and self.answers.seen - self.last_failure < LOOK_EVERY:
            self._propose(self._failing())

    def add_score(
        self, episode: Episode, assignment: Assignment, score: float, time: float, kind: ScoreKind = "sample"
    ) -> None:
        """Once for each episode at most. `time` is when the score was given."""
        if has_failed(episode):
            return  # it has been counted
        self.counts[assignment.candidate].rated += 1
        unit = digest_of(episode.unit)
        if phase := self._phase_of(episode, assignment):
            phase.latest = max(phase.latest, time)
            phase.arm(assignment.candidate).add_score(
                score, group_of(episode.unit), max(time - episode.time, 0.0), kind, episode.agent or ""
            )
        if self._ruling:
            if kind == "thumb" and not self.sources.judged:
                self._pad(assignment.share)
            self._watch(episode, assignment, score, unit)

    def add_comparison(self, comparison: Comparison, new: Shadow | None) -> None:
        if self.proof is None or (new is not None and new.serial < self.release.trial):
            return
        self.proof.add(self.release, comparison, new)
        if not self.stopped and not (self.pending and self.pending.reason in ("rollback", "widen")):
            price = comparison.episode.tradeoff.per_dollar
            price = DEFAULT_COST_SHARE / (self.proof.baseline_cost or 1.0) if price is None else price
            self.pending = self.proof.proposal(self.release, price, self._borne_out)

    def _borne_out(self, margin: float, last: bool) -> bool:
        """Whether trusted ratings let a paired proof by the judge stand: those of its pairs, or of the two arms."""
        assert self.proof is not None
        pairs, level = self.proof.testing, self.release.rules.level
        if not pairs.by_judge:
            return True
        arms = self._seen.trusted if self.release.plan == self.release.testing else None
        known = [each for each in (pairs.audited, arms) if each is not None]
        if any(contradicts(each, margin) for each in known):
            return False
        # Half of the traffic is given on the judge's word, since users can rate only what they are served.
        wanted = pairs.judge_is_off or (last and (self.sources.ratings_flow or self.proof.audits_flow))
        return not wanted or any(supports(each, margin, level, flowing=True) for each in known)

    def add_judging(self, judging: JudgeCall) -> None:
        self.judging += judging.cost

    def proposal(self) -> Proposal | None:
        """The change of release that the evidence calls for. Asked before every task, so it only looks it up."""
        return self.pending

    def days_to_promotion(self) -> float | None:
        """A forecast for a candidate that is as good as the control, once there are some hours of traffic to go by."""
        phase, rules, stage = self.phase, self.release.rules, self.release.stage
        arms, seconds = (phase.control, phase.candidate), phase.latest - (phase.first or phase.latest)
        if self._full or seconds < 6 * 3600 or sum(arm.costs.count for arm in arms) < 200:
            return None
        rated = sum(arm.scores.count for arm in arms)
        variance = max(phase.control.scores.mean().spread, 0.05) if rated >= 30 else 0.2
        needed = sum(
            TYPICAL_SQUARED_Z * variance / (share * (1 - share) * max(rules.margin(at), 0.01) ** 2)
            for at, share in enumerate(rules.stages[:-1])
            if at >= stage
        )
        return max(needed - rated, 0.0) / max(rated, 0.5) * seconds / 86_400

    def report(self) -> dict[str, Any]:
        """JSON data for people, and the evidence that is logged with a change."""
        release, phase, rules = self.release, self.phase, self.release.rules
        if self.previous and not self.pending and phase.samples < min(rules.min_samples, self.previous.samples):
            phase = phase if self.stopped and phase.samples else self.previous
        arms = {
            name: {"tasks": counts.tasks, "rated": counts.rated, "failed": counts.failed}
            | describe_arm(phase.arm(name == "candidate"), rules.level)
            for name, counts in zip(("control", "candidate"), self.counts, strict=True)
        }
        shadowing = self.proof.spent if self.proof else 0.0
        saved = self.savings.after(self.phase).net(self.judging, shadowing, rules.level)
        report: dict[str, Any] = {
            "kind": release.kind,
            "control": release.control,
            "candidate": release.candidate,
            "share": release.share,
            "stage": release.stage,
            "level": rules.level,
            "state": self._state,
            "arms": arms,
            **describe_difference(PhaseEstimates(phase, self.sources), self.aim, rules),
            "saved": saved if release.kind == "rollout" else None,
            "paired": None,
        }
        if self.proof is not None:
            paired = self.proof.report(release)
            report |= {"paired": paired, "summary": summarise_pairs(paired, stopped=self.stopped)}
        return report

    def conflict(self) -> bool:
        """Whether a promotion waits because trusted ratings go against the judge."""
        if self.stopped or (not self.sources.judged and self.proof is None):
            return False
        margin, seen = self.release.rules.margins[-1], self._seen
        if self.proof is not None and (audited := self.proof.testing.audited) and contradicts(audited, margin):
            return self.release.testing is not None
        favoured = seen.trusted is not None and seen.score.value - seen.correction > -margin
        return favoured and not self._full and seen.trusted is not None and contradicts(seen.trusted, margin)

    @property
    def _seen(self) -> PhaseEstimates:
        return PhaseEstimates(self.phase, self.sources)

    @property
    def _ruling(self) -> bool:
        return self.release.kind == "rollout" and not self.stopped and self.release.share > 0

    @property
    def _full(self) -> bool:
        return self.release.kind == "rollout" and self.release.stage >= len(self.release.rules.stages) - 1

    @property
    def _state(self) -> str:
        if self.stopped:
            return "ended" if self.release.reason == "end" else "rolled back"
        if not self.release.share:
            return "shadowing"
        return "widened" if self.widened else "full" if self._full else "testing"

    @property
    def _learning(self) -> bool:
        early = self.release.stage == 0 and self.release.share < WIDENED
        return early and self.exploring and self.counts[True].rated < LEARNING

    def _phase_of(self, episode: Episode, assignment: Assignment) -> Phase | None:
        for phase in (self.phase, self.previous):
            if phase and assignment.share == phase.share and episode.time >= phase.since:
                return phase
        return None

    def _begin(self, share: float) -> None:
        self.savings = self.savings.after(self.phase)
        self.previous, self.phase = self.phase, Phase(share, self.phase.latest)
        self.next_comparison = 0

    def _watch(self, episode: Episode, assignment: Assignment, score: float, unit: int | None) -> None:
        # A phase that has just begun doesn't know the control's means yet.
        known = self.previous if self.previous and self.phase.control.scores.count < LOOK_EVERY else self.phase
        worth = score if self.padded else self.aim.worth(episode, score, assignment.candidate, known)
        self.scores.add(worth, assignment.candidate, assignment.share, unit)
        self.watched += 1
        if self.watched % (LOOK_EVERY // 2 if self.uneasy or self.padded else LOOK_EVERY) == 0:
            self._propose(self._look())

    def _pad(self, share: float) -> None:
        """One-sided thumbs have no mean that could fall. Rows of the other kind, split as the traffic is, give one."""
        thumbs = self.sources.thumbs
        if thumbs.one_sided != self.padded:
            self.padded, self.scores = thumbs.one_sided, RegressionDetector(SCORES_KEPT)
            self.next_comparison = self.settled_at = self.quiet_until = 0
        downs = thumbs.downs > thumbs.ups
        for _ in range(self.padded * (PADDING if downs else 1)):
            candidate, self.padding_due = divmod(self.padding_due + share, 1)
            self.scores.add(float(downs), bool(candidate), share, None)

    def _propose(self, proposal: Proposal | None) -> None:
        if proposal and not (self.pending and self.pending.reason == "rollback"):
            self.pending = proposal

    def _stay(self, reason: Reason, why: str, share: float | None = None) -> Proposal:
        return Proposal(reason, self.release.share if share is None else share, self.release.stage, why)

    def _failing(self) -> Proposal | None:
        drop, rules = self.answers.look()[0], self.release.rules
        if drop.evidence * ON_ANSWERS * rules.level < 1 or not drop.passes(rules.rollback_drop):
            return None
        why = f"The candidate failed {1 - drop.candidate:.0%} of its latest tasks, the control {1 - drop.control:.0%}."
        return self._stay("rollback", why, 0.0)

    def _look(self) -> Proposal | None:
        if self.pending and self.pending.reason == "promote" and self.proof is None:
            self.pending = None  # it must still hold
            self.next_comparison = 0
        (drop, fall), limit = self.scores.look(), self.release.rules.rollback_drop
        if self.sources.judged and (wronged := self._seen.wronged):
            drop = drop._replace(candidate=drop.candidate + wronged)
        self.uneasy = drop.strength > SUSPECT / 2 and drop.passes(limit)
        if proposal := self._dropped(drop, fall) or self._fell(fall):
            return proposal
        suspect = self._suspect(drop, fall)
        if self.proof is not None:
            why = "A drop is suspected, so the plan goes back to shadow until that is settled."
            return Proposal("widen", 0.0, 0, why, (None, self.release.plan)) if suspect else None
        if suspect and self._full and self.release.share > WIDENED:
            return self._stay("widen", "A drop is suspected, so the control gets more traffic to settle it.", WIDENED)
        if self.scores.seen < self.next_comparison:
            return None
        samples = self.phase.control.scores.count + self.phase.candidate.scores.count
        self.next_comparison = self.scores.seen + min(samples // 50, 1000)
        # A gain on the whole phase says little if the candidate has just got worse.
        return self._compare(doubted=suspect or self.uneasy)

    def _dropped(self, drop: GapVsControl, fall: DropVsHistory) -> Proposal | None:
        rules = self.release.rules
        if drop.evidence * ON_SCORES * rules.level < 1 or not drop.passes(rules.rollback_drop):
            return None
        if self._learning and (self.counts[True].rated < rules.min_samples or not self._still_far_behind()):
            return None
        means = f"{drop.candidate:.3f} against the control's {drop.control:.3f}"
        # Uneven feedback can fake a gap between the arms, but then the candidate hasn't fallen below its own past.
        bias_down = 0.0 if self.padded else self.phase.bias(towards_candidate=False)
        if drop.passes(rules.rollback_drop, bias_down) or fall.passes(True, rules.rollback_drop, CLEAR):
            why = f"Over the last {drop.rows} rated tasks the candidate earned {means}."
            return self._stay("rollback", "The candidate's thumbs have got clearly worse." if self.padded else why, 0.0)
        if self.scores.seen >= self.quiet_until and bias_down > rules.rollback_drop * abs(drop.control):
            return self._stay("alert", f"The candidate earns {means}, but uneven feedback could explain that.")
        return None

    def _still_far_behind(self) -> bool:
        """Whether a learner's latest scores alone show twice the drop that is allowed."""
        control, candidate = self.scores.latest(self.release.rules.min_samples // 2 + 1)
        return control - candidate > 2 * self.release.rules.rollback_drop * abs(control)

    def _fell(self, fall: DropVsHistory) -> Proposal | None:
        both = all(fall.passes(arm, self.release.rules.rollback_drop, LIKELY) for arm in (False, True))
        # The control's chance dip beside a collapse of the candidate is not a shared drop.
        both = both and fall.before[False] - fall.after[False] > (fall.before[True] - fall.after[True]) / 2
        if not both or max(fall.z) < CLEAR or self.scores.seen < self.quiet_until:
            return None
        control, candidate = (f"from {fall.before[arm]:.2f} to {fall.after[arm]:.2f}" for arm in (0, 1))
        return self._stay("alert", f"Both arms have dropped: the control {control}, and the candidate {candidate}.")

    def _suspect(self, drop: GapVsControl, fall: DropVsHistory) -> bool:
        limit, fresh = self.release.rules.rollback_drop, self.scores.seen - self.settled_at
        if drop.strength > SUSPECT and drop.passes(limit) and (drop.rows <= fresh or drop.strength > 1.5 * SUSPECT):
            return True
        # A small hold-back is slow to show a drop, while the candidate's own past shows it at once.
        control_is_no_better = fall.after[False] - fall.after[True] <= limit * abs(fall.after[False])
        return fall.passes(True, limit, CLEAR) and fall.rows <= fresh and not control_is_no_better

    def _compare(self, *, doubted: bool) -> Proposal | None:
        rules, stage, seen = self.release.rules, self.release.stage, self._seen
        if seen.samples < rules.min_samples:
            return None
        # Two measures, each with one side of a two-sided interval; later phases of a stage get less and less.
        tried = FIRST_TRY if not self.tries else (1 - FIRST_TRY) / (self.tries * (self.tries + 1))
        level = rules.level * tried
        if not self._learning and (why := self.aim.loss(seen, rules, ON_STRETCH * level, seen.bias_down)):
            return self._stay("rollback", why, 0.0)
        if self.widened:
            if doubted or not self.aim.cleared(seen, rules):
                return None
            return self._stay("settle", "The suspected drop did not hold up.", rules.stages[stage])
        if self._full:
            return None
        margin = rules.margin(stage)
        if not doubted and (why := self.aim.gain(seen, margin, level, seen.bias_up)):
            return Proposal("promote", rules.stages[stage + 1], stage + 1, why)
        if self.exploring and self.counts[True].rated < LEARNING and self.aim.trailing(seen):
            self.tries += 1  # a learner's poor beginning is not held against what it has become
            self._begin(self.release.share)
        return None
