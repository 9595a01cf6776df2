"""What a plan's pairs say of it. This steers where the gateway starts, and proves nothing."""

from __future__ import annotations

from enum import StrEnum
from typing import NamedTuple

import numpy as np

from whonext.rollouts.paired.futility import LEAST_RATINGS
from whonext.rollouts.paired.pairs import Rows, is_graded, is_judged, is_rated, reached
from whonext.stats.paired import interval

UNSEEN, UNSEEN_GRADED = 1.0, 0.5  # the loss on one request that a run of ties can't rule out


class Verdict(StrEnum):
    PROMISING = "promising"
    UNSURE = "can't tell"
    WORSE = "worse"
    UNTESTED = "not tested"


class Basis(StrEnum):
    AGREEMENT = "agreement"  # equal replies tie, an unusable one loses, and any other may be better or worse
    SCORES = "scorer"
    RATINGS = "ratings"
    JUDGE = "judge"


class Difference(NamedTuple):
    """The plan's score less the baseline's, with a 95% interval. A pair with no score counts as lost for `low`."""

    low: float
    high: float
    least: float  # its mean, if every such pair is lost
    most: float  # and if every one is won

    def verdict(self, margin: float) -> Verdict:
        if self.low >= -margin:
            return Verdict.PROMISING
        return Verdict.WORSE if self.high < 0 and self.most < -margin else Verdict.UNSURE


class Finding(NamedTuple):
    verdict: Verdict
    basis: Basis | None = None
    difference: Difference | None = None


def finding_of(rows: Rows, margin: float, *, scored: bool) -> Finding:
    """People come first, and the judge last. It decides nothing against them."""
    if len(rows) < 2:
        return Finding(Verdict.UNSURE if len(rows) else Verdict.UNTESTED)
    is_seen = rows["by_person"].any()
    basis = Basis.RATINGS if is_seen else Basis.SCORES if scored else Basis.AGREEMENT
    findings = [_found(basis, rows, margin)]
    sample = reached(rows) if is_seen else rows[:0]  # pairs are rated in their random order
    if has_ratings := sample["by_person"].sum() >= LEAST_RATINGS:
        findings.append(_found(Basis.RATINGS, sample, margin))
    if decisive := [each for each in findings if each.verdict is not Verdict.UNSURE]:
        return decisive[0]
    if not (by_judge := is_judged(rows) & ~is_rated(rows)).any():
        return findings[-1]
    judged = rows.copy()
    judged["low"][by_judge] = judged["high"][by_judge] = rows["judged"][by_judge]
    finding = _found(Basis.JUDGE, judged, margin)
    if not has_ratings:
        return finding
    people_lean_to = Verdict.PROMISING if sample["low"][is_rated(sample)].mean() >= -margin else Verdict.WORSE
    return finding if finding.verdict is people_lean_to else findings[-1]


def _found(basis: Basis, rows: Rows, margin: float) -> Finding:
    unseen = UNSEEN_GRADED if is_graded(rows) else UNSEEN
    lows, highs = (interval(rows[end].tolist(), unseen=unseen) for end in ("low", "high"))
    difference = Difference(*np.clip([lows["low"], highs["high"], lows["mean"], highs["mean"]], -1, 1).tolist())
    return Finding(difference.verdict(margin), basis, difference)
