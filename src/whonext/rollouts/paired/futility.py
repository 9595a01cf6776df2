"""When to stop paying for a proof that won't come. None of this can give a plan traffic, so it needs no level."""

from __future__ import annotations

import math
from typing import NamedTuple

from whonext.core.records import RolloutRules
from whonext.rollouts.paired.pairs import Rows, is_graded, is_judged, is_open, is_rated, likeliest, ratings_in
from whonext.stats.betting import Floats

FUTILE_AFTER = 120  # pairs
LEAST_RATINGS = 5  # of the judge's verdicts, before it may end a test
LEAST_GRADED = 12  # or of free-form replies, from which people's ratings may end it too
PLAINLY, PROBABLY, LIKELY = 2.3, 1.3, 0.9  # standard errors
PLAIN_LOSS = 0.3  # by the judge. Real judges have put an equal model up to 0.29 too low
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
    both, graded = rows[is_judged(rows) & is_rated(rows)], is_graded(rows)
    kinder = Lead.of(both["low"] - both["judged"])
    if len(both) < (LEAST_GRADED if graded else LEAST_RATINGS):
        return rules.trust_judge or not is_judged(rows).any() or is_plain(rows)
    # A judge is often harsh on free-form replies, so there it must be seen not to be.
    return kinder.mean + (PROBABLY if graded else -1.0) * kinder.error <= rules.last_margin


def is_plain(rows: Rows) -> bool:
    """The judge finds free-form replies so much worse that no bias of its own would explain it."""
    lead = Lead.of(rows["judged"][is_judged(rows) & rows["graded"]], UNSEEN)
    return lead.mean + PLAINLY * lead.error < -PLAIN_LOSS


def dismissal(rows: Rows, margin: float) -> Lead | None:
    """People's lead, if their ratings of free-form replies leave little hope. It is quick, since those are scarce."""
    ratings = ratings_in(rows[rows["audited"]]) if is_graded(rows) else rows["low"][:0]
    lead = Lead.of(ratings)
    return lead if len(ratings) >= LEAST_GRADED and lead.mean + LIKELY * lead.error < -margin else None


def lead_of(rows: Rows, *, heeded: bool) -> Lead:
    """By people's ratings alone where the judge is not `heeded`, or where they are plainly against what it says."""
    people = Lead.of(ratings_in(rows[rows["audited"]]), UNSEEN)
    lead = Lead.of(likeliest(rows), unseen=float(is_open(rows).sum()))
    return people if not heeded or people.mean + PLAINLY * people.error < lead.mean else lead


def keeps_losing(rows: Rows, rules: RolloutRules, errors: float = PLAINLY, *, heeded: bool) -> bool:
    """Of one segment. Its ratings are enough for that, whatever the judge says."""
    ratings = ratings_in(rows)
    leads = (Lead.of(each, UNSEEN) for each in ((likeliest(rows), ratings) if heeded else (ratings,)))
    return any(
        each.mean < -rules.coarse_margin and each.mean + errors * each.error < -rules.last_margin for each in leads
    )
