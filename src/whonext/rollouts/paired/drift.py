"""The drift check: Page's CUSUM on the latest pairs of a plan that serves, against the pairs that proved it."""

from __future__ import annotations

import math

import numpy as np

from whonext.rollouts.paired.futility import Lead
from whonext.rollouts.paired.pairs import Rows, is_judged, is_open, is_rated, likeliest
from whonext.stats.betting import Floats

ALARM = 7.0  # a log likelihood ratio. Going back to shadow is cheap and undoes itself, so it needs no proof
STAKE = 0.5
LEAST_PAIRS = 30  # from which the usual rate of disagreement is known
MOST_DISAGREEMENT = 0.6  # past this, a rise could hardly show


def has_drifted(latest: Rows, before: Rows, all_before: Rows, margin: float) -> bool:
    """By disagreeing about twice as often as before, or by losing more than the margin.

    Segments are proven when they have had a lucky run, so what is usual for all of the plan's is the least expected.
    """
    if (usual := usual_disagreement(before)) is not None:
        usual = max(usual, usual_disagreement(all_before) or 0.0)
        drifted = min(2 * usual + 0.05, (1 + usual) / 2)
        if _alarms(np.log(np.where(latest["agreed"], (1 - drifted) / (1 - usual), drifted / usual))):
            return True
    settled = latest[~is_open(latest)]
    differences = likeliest(settled) - np.where(is_rated(settled), 0.0, _judges_bias(before))
    stake = min(STAKE, 0.1 / (np.mean(likeliest(before) ** 2) + 1e-9)) if len(before) else STAKE
    return _alarms(np.log1p(stake * (-np.minimum(differences, 1.0) - margin) / (1 + margin)))


def usual_disagreement(before: Rows) -> float | None:
    """On the high side. None where only scores can show a drift."""
    disagreements = int((~before["agreed"]).sum())
    usual = (disagreements + 1 + math.sqrt(disagreements)) / (len(before) + 2)
    return usual if len(before) >= LEAST_PAIRS and usual < MOST_DISAGREEMENT else None


def _judges_bias(before: Rows) -> float:
    """For the plan, where people's ratings have shown one."""
    both = before[is_judged(before) & is_rated(before)]
    bias = Lead.of(both["judged"] - both["low"])
    return bias.mean if abs(bias.mean) > 2 * bias.error else 0.0


def _alarms(log_ratios: Floats) -> bool:
    totals = np.concatenate(([0.0], log_ratios.cumsum()))
    return bool((totals - np.minimum.accumulate(totals)).max() > ALARM)
