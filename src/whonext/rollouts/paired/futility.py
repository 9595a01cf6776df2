"""When to stop paying for a proof that won't come. None of this can give a plan traffic, so it needs no level."""

from __future__ import annotations

import math
from typing import NamedTuple

from whonext.core.records import RolloutRules
from whonext.rollouts.paired.pairs import Rows, is_judged, is_open, is_rated, likeliest
from whonext.stats.betting import Floats

FUTILE_AFTER = 120  # pairs
LEAST_RATINGS = 5  # of the judge's verdicts, before it may end a test
PLAINLY, PROBABLY = 2.3, 1.3  # standard errors
UNSEEN = 1.0  # a squared difference that a few pairs can't rule out


class Lead(NamedTuple):
    """The plan's over the baseline."""

    mean: float
    error: float

    @classmethod
    def of(cls, differences: Floats, unseen: float = 0.0) -> Lead:
        if not (count := len(differences)):
            return cls(0.0, math.inf)
        return cls(float(differences.mean()), math.sqrt((differences.var() + unseen / count) / count))

    def is_futile(self, margin: float) -> bool:
        return self.mean + PROBABLY * self.error < -margin or self.mean + 2.5 * self.error < -margin / 2


def heeds_judge(rows: Rows, rules: RolloutRules) -> bool:
    """Whether the judge may end a test: not before people have seen a few of its verdicts, nor if they are kinder."""
    both = rows[is_judged(rows) & is_rated(rows)]
    kinder = Lead.of(both["low"] - both["judged"])
    if len(both) < LEAST_RATINGS:
        return rules.trust_judge or not is_judged(rows).any()
    return kinder.mean - kinder.error <= rules.last_margin


def lead_of(rows: Rows, *, heeded: bool) -> Lead:
    """By people's ratings alone where the judge is not `heeded`, or where they are plainly against what it says."""
    people = Lead.of(rows["low"][is_rated(rows) & rows["audited"]], UNSEEN)
    lead = Lead.of(likeliest(rows), unseen=float(is_open(rows).sum()))
    return people if not heeded or people.mean + PLAINLY * people.error < lead.mean else lead


def keeps_losing(rows: Rows, rules: RolloutRules, errors: float = PLAINLY, *, heeded: bool) -> bool:
    """Of one segment. Its ratings are enough for that, whatever the judge says."""
    ratings = rows["low"][is_rated(rows)]
    leads = (Lead.of(each, UNSEEN) for each in ((likeliest(rows), ratings) if heeded else (ratings,)))
    return any(
        each.mean < -rules.coarse_margin and each.mean + errors * each.error < -rules.last_margin for each in leads
    )
