"""The drift check: Page's CUSUM on the latest pairs of a plan that serves, against the pairs that proved it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from whonext.rollouts.paired.futility import Lead
from whonext.rollouts.paired.pairs import Mask, Rows, is_judged, is_open, is_rated, likeliest
from whonext.stats.betting import Floats

# Log likelihood ratios. Going back to shadow is cheap and undoes itself, so it needs no proof.
SUSPICION, ALARM = 3.0, 7.0
STAKE = 0.5
LEAST_PAIRS = 30  # from which the usual rate of disagreement is known
MOST_DISAGREEMENT = 0.6  # past this, a rise could hardly show
LEAST_USUAL = 0.05  # of free-form replies that are unlike the baseline's, or are rated worse
WORSE = 0.1  # in score


class Signs(NamedTuple):
    """The highest that any of the statistics has been, and is now."""

    peak: float
    now: float

    @property
    def alarms(self) -> bool:
        return self.peak > ALARM


def signs_of_drift(latest: Rows, before: Rows, all_before: Rows, margin: float) -> Signs:
    """Of losing more than the margin, or of disagreeing about twice as often as before.

    Free-form replies always disagree, so theirs is the rate of being unlike the baseline's, or of being rated worse.
    Segments are proven when they have had a lucky run, so what is usual for all of the plan's is the least expected.
    """
    series = [_losses(latest, before, margin)]
    if (usual := usual_disagreement(before)) is not None:
        series.append(_rises(~latest["agreed"], max(usual, usual_disagreement(all_before) or 0.0)))
    if len(graded := latest[latest["graded"]]):
        series.append(_rises(graded["unlike"], max(_usual(before["unlike"]), LEAST_USUAL)))
        series.append(_rises(_rated_worse(graded), max(_usual(_rated_worse(before)), LEAST_USUAL)))
    totals = [np.concatenate(([0.0], each.cumsum())) for each in series]
    sums = [each - np.minimum.accumulate(each) for each in totals]
    return Signs(float(max(each.max() for each in sums)), float(max(each[-1] for each in sums)))


def usual_disagreement(before: Rows) -> float | None:
    """None where only scores can show a drift."""
    usual = _usual(~before["agreed"])
    return usual if len(before) >= LEAST_PAIRS and usual < MOST_DISAGREEMENT else None


def _usual(events: Mask) -> float:
    """Their rate, on the high side."""
    count = int(events.sum())
    return min((count + 1 + math.sqrt(count)) / (len(events) + 2), 0.95)


def _rises(events: Mask, usual: float) -> Floats:
    drifted = min(2 * usual + 0.05, (1 + usual) / 2)
    ratios: Floats = np.log(np.where(events, drifted / usual, (1 - drifted) / (1 - usual)))
    return ratios


def _rated_worse(rows: Rows) -> Mask:
    worse: Mask = rows["low"][is_rated(rows) & rows["by_person"]] < -WORSE
    return worse


def _losses(latest: Rows, before: Rows, margin: float) -> Floats:
    settled = ~is_open(latest)
    if (latest["graded"] & ~settled).any():  # the unusable replies settle themselves, and the good ones don't
        settled &= ~latest["graded"] | latest["by_person"] | is_judged(latest)
    rows = latest[settled]
    differences = likeliest(rows) - np.where(is_rated(rows), 0.0, judges_bias(before))
    stake = min(STAKE, 0.1 / (np.mean(likeliest(before) ** 2) + 1e-9)) if len(before) else STAKE
    ratios: Floats = np.log1p(stake * (-np.minimum(differences, 1.0) - margin) / (1 + margin))
    return ratios


def judges_bias(before: Rows) -> float:
    """For the plan, where people's ratings have shown one, or have proven what the judge denied."""
    both, verdicts = before[is_judged(before) & is_rated(before)], before["judged"][is_judged(before)]
    bias = Lead.of(both["judged"] - both["low"])
    if len(both) and before["graded"].any() and verdicts.mean() < min(both["low"].mean(), 0.0):
        return float(verdicts.mean() - min(both["low"].mean(), 0.0))
    return bias.mean if abs(bias.mean) > 2 * bias.error else 0.0
