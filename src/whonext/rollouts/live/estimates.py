"""What a phase shows, allowing for how its scores came about.

With a user key, the error comes from a jackknife over groups of keys. Failed tasks count as 0, in proportion to the
share of tasks that fail. Where one arm is rated less, the lead is cut by what that could explain (Lee's bounds).

One-sided thumbs are compared by their rates. At the assumed quality, a margin of 0.03 allows 30% more thumbs-down. It
allows 10% fewer thumbs-up, with an estimate of at most 3.3% fewer: proving the margin itself would take over 100,000
tasks. With mixed thumbs that are mostly down, the test of downs is allowed beside the usual one, if the share of ups
among the rated is also within three margins.

A judge's scores are corrected by its error for each agent (prediction-powered inference), and must prove the margin.
For full traffic, the estimate by trusted ratings must also be within the margin, and proven within the coarse one.
"""

from __future__ import annotations

import math

from whonext.rollouts.live.phase import Phase
from whonext.rollouts.live.sources import FeedbackSources
from whonext.stats.calibration import JudgeError
from whonext.stats.sequential import EstimateWithError, difference
from whonext.stats.thumbs import LEAST_THUMBS, Thumbs, ThumbScale

MOST_DOUBT = 0.3  # a larger drop by the judge is not left to wait for trusted ratings
MOSTLY_TRUSTED = 20  # so many trusted scores for each of the judge's leave it no say
OUTNUMBERED = 3  # thumbs are left as they are where other trusted scores are so many times more


def supports(trusted: EstimateWithError, margin: float, coarse: float, level: float) -> bool:
    return trusted.value > -margin and trusted.low(level) > -coarse


def contradicts(trusted: EstimateWithError, margin: float) -> bool:
    return trusted.value + trusted.error < -margin


class PhaseEstimates:
    """Worked out once for a look. Differences are the candidate's less the control's."""

    def __init__(self, phase: Phase, sources: FeedbackSources) -> None:
        self.phase, self.samples, arms = phase, phase.samples, (phase.control, phase.candidate)
        self.control_score, self.candidate_score = phase.control.score(), phase.candidate.score()
        self.control_cost, self.candidate_cost = phase.control.costs.mean(), phase.candidate.costs.mean()
        self.dearer = max(self.control_cost.value, self.candidate_cost.value)
        self.score = difference(self.candidate_score, self.control_score, 1.0)
        self.cost = difference(self.candidate_cost, self.control_cost, self.dearer)
        self.bias_up = phase.bias(towards_candidate=True)
        self.bias_down = phase.bias(towards_candidate=False)
        self.thumbs: ThumbScale | None = None  # where `score` rests on their rates
        self.trusted: EstimateWithError | None = None  # where it rests on the judge: what trusted ratings make of it
        self.correction = 0.0  # that was added to the judge's difference
        self.wronged = 0.0  # how much of a drop in the judge's own scores its error could explain
        self.flowing = sources.ratings_flow
        # Where most thumbs are down, their rates say far more than their mean. That could still be a fair sample.
        self.by_rates: tuple[ThumbScale, EstimateWithError] | None = None

        judged = sum(sum(arm.judged.values()) for arm in arms)
        ups, downs = sum(arm.ups.count for arm in arms), sum(arm.downs.count for arm in arms)
        count, ever = ups + downs, sources.thumbs
        graded = count * ever.graded / max(ever.ups + ever.downs, 1)
        thumbs = Thumbs(sum(arm.answered for arm in arms), ups, downs, graded)
        others = sum(arm.scores.count for arm in arms) - judged - count
        one_sided = (thumbs.one_sided or ever.one_sided) and thumbs.tasks and others < OUTNUMBERED * count
        self.by_judge = judged > count / 2 and judged > others / MOSTLY_TRUSTED  # `score` rests on the judge
        if judged > count / 2 and (errors := sources.errors()):
            self._correct(errors)
        elif one_sided and judged > count / 2:
            self.trusted = self._by_thumbs(thumbs.scale())
        elif one_sided or (thumbs.self_selected and downs > ups and others < count):
            # The control's own rates are the yardstick, once it has some.
            own = phase.control.thumbs
            scale = (own if own.ups + own.downs >= 2 * LEAST_THUMBS and own.tasks else thumbs).scale()
            self.by_rates = scale, self._by_thumbs(scale)
        if self.trusted is not None:  # the judge may be wronging the candidate, and ratings will soon tell
            doubt = min(max(self.trusted.value + 2 * self.trusted.error - self.score.value, 0.0), MOST_DOUBT)
            self.bias_down += doubt * self.flowing
            self.wronged = max(self.correction + doubt * self.flowing, 0.0)
        if one_sided and self.by_rates:
            (self.thumbs, self.score), self.bias_up, self.bias_down = self.by_rates, 0.0, 0.0
            self.control_score = self.control_score._replace(value=self.thumbs.quality)
            self.samples = int(min(arm.answered for arm in arms)) if count >= 2 * LEAST_THUMBS else 0

    @property
    def latency(self) -> EstimateWithError:
        candidate, control = self.phase.candidate.latencies.mean(), self.phase.control.latencies.mean()
        return difference(candidate, control, max(candidate.value, control.value))

    @property
    def basis(self) -> str:
        return "thumbs" if self.thumbs else "scores" if self.trusted is None else "corrected judge"

    def _by_thumbs(self, scale: ThumbScale) -> EstimateWithError:
        control, candidate = self.phase.control, self.phase.candidate
        size = max(scale.per_up * scale.from_ups, scale.per_down * (1 - scale.from_ups))
        found = difference(candidate.net_thumbs(scale), control.net_thumbs(scale), size)
        if control.failures.total or candidate.failures.total:  # which get no thumbs-down
            found = found.less(1 - scale.from_ups, difference(candidate.failures.mean(), control.failures.mean(), 0.0))
        return found

    def _correct(self, errors: dict[str, JudgeError]) -> None:
        """An agent's error counts as far as one arm uses it more than the other."""
        shares: dict[str, float] = {}
        for arm, sign in ((self.phase.candidate, 1), (self.phase.control, -1)):
            for name, count in arm.judged.items():
                shares[name] = shares.get(name, 0.0) + sign * count / arm.scores.count
        terms, raw = [(share, errors[name]) for name, share in shares.items() if name in errors], self.score
        self.correction = sum(share * error.likeliest for share, error in terms)
        self.score = raw._replace(value=raw.value + self.correction)
        variance = sum(share**2 * error.variance for share, error in terms)
        measured = sum(share * error.measured for share, error in terms)
        pairs = 1 / max(sum(share**2 / max(error.pairs, 1) for share, error in terms), 1 / max(raw.samples, 1))
        self.trusted = EstimateWithError(
            raw.value + measured,
            math.sqrt(raw.error**2 + variance),
            pairs,
            min(raw.freedom, pairs),
        )
