"""The tests that a plan must pass. Nothing else can give a plan traffic.

docs/shadow.md states what they guarantee. Each is a betting test that has passed if the wealth was ever high enough, so
it can be worked out again after any rating or correction, in whatever order those came.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from whonext.core.records import RolloutRules
from whonext.rollouts.paired.pairs import Mask, Rows, among, is_judged, is_open, is_rated, lowest, reached
from whonext.stats.betting import Floats, log_returns, mixture, nth_share, stakes_for

WHOLE_COHORT = 0.9  # of its level; the rest is shared among all the ways of leaving some segments out
EXPECTED_PAIRS = 50  # that the expected spread is worth, beside the pairs' own
AUDIT_STAKES = (0.55, 0.9, 0.95)  # from ratings of right or wrong to graded ones that vary little
GRADED_STAKES = (0.3, 0.6, 0.9, 0.99)  # people's ratings of free-form replies mostly vary little, but some don't
LEAST_AUDITED = 20  # ratings, unless the judge has had fewer to settle in `min_samples` pairs

Segments = frozenset[int]


class Basis(StrEnum):
    SCORES = "scores"  # ties, and scores from anyone but the judge
    AUDITED_JUDGE = "audited judge"
    JUDGE_ALONE = "judge alone"


class Terms(NamedTuple):
    rules: RolloutRules
    spread: float  # the expected square of a difference, which sizes the bets
    level: float  # the plan's share
    dropped: Segments
    gaps: Mapping[int, slice]  # by segment, the rows that came while it was dropped
    # The proof that is in force must go on counting, whatever has come since.
    served: Segments
    left_out: Segments


class Bets(NamedTuple):
    """The pairs that one fine test is made on."""

    differences: Floats
    segments: NDArray[np.uint16]
    spreads: Floats
    graded: Mask  # those that people grade, whose spread nothing foretells

    def returns(self, margin: float) -> Floats:
        stakes = stakes_for(margin, self.spreads)
        if self.graded.any():
            stakes = np.where(self.graded[:, None], GRADED_STAKES, stakes.repeat(2, axis=1))
        return log_returns(self.differences, -margin, stakes)

    def wealth(self, margin: float) -> Floats:
        """In logs, after each pair."""
        return mixture(self.returns(margin).cumsum(axis=0))

    def final_wealth(self, margin: float) -> float:
        return float(self.wealth(margin)[-1]) if len(self.differences) else 0.0


class Shown(NamedTuple):
    """What one kind of score shows of a cohort."""

    stage: int  # whose margin the mean is within
    left_out: Segments
    close: Segments  # those that are themselves within the coarse margin
    proven: Segments  # those of them that the mean was of
    needed: float  # log wealth
    lacking: float  # of that, for the last margin


class Finding(NamedTuple):
    """What a cohort's pairs prove."""

    stage: int
    proven: Segments  # that may be served at that stage
    basis: Basis
    shown: Shown  # by the scores that decide, before any audit
    audit: int | None = None  # the stage that people's ratings bear out, where the judge has had a say
    conflict: bool = False  # they go against the judge


def examine(rows: Rows, members: Segments, terms: Terms) -> Finding:
    """`rows` are those of the cohort's `members`."""
    rules = terms.rules
    if not is_judged(rows).any():
        shown = _show(rows, rows["counts"], members, terms, by_judge=False)
        return Finding(shown.stage, shown.proven, Basis.SCORES, shown)
    shown = _show(rows, rows["counts"], members, terms, by_judge=True)
    sample = audited(rows, shown.left_out)
    even = rows[rows["uniform"] & ~is_open(rows) & ~among(rows["segment"], shown.left_out)]
    by_judge = float(lowest(even).mean()) if len(even) else 0.0
    conflict = _conflicts(sample[is_rated(sample)], by_judge, rules.last_margin)
    audit = _audit(sample, by_judge, terms, _level_without(shown.left_out, members, terms.level))
    if rules.trust_judge and not conflict:
        return Finding(shown.stage, shown.proven, Basis.JUDGE_ALONE, shown, rules.last_stage)
    stage = min(shown.stage, audit)
    people = _show(rows, rows["audited"], members, terms, by_judge=False)  # whatever the judge says
    if people.proven and people.stage > (stage if shown.proven else 0):
        return Finding(people.stage, people.proven, Basis.SCORES, people, people.stage)
    return Finding(stage, shown.proven if stage else frozenset(), Basis.AUDITED_JUDGE, shown, audit, conflict)


def audited(rows: Rows, left_out: Segments) -> Rows:
    """The audit's sample, as far as people have come in it. One that they skipped on the way is in it, and is lost."""
    return reached(rows[rows["audited"] & rows["uniform"] & ~among(rows["segment"], left_out)])


def spreads(rows: Rows, expected: float) -> Floats:
    """Before each pair, and after the last. No rating has a say, or choosing what to rate could steer the bets."""
    squares = np.concatenate(([EXPECTED_PAIRS * expected], rows["size"] ** 2))
    running: Floats = squares.cumsum() / (EXPECTED_PAIRS + np.arange(len(squares)))
    return running


def _show(rows: Rows, counted: Mask, members: Segments, terms: Terms, *, by_judge: bool) -> Shown:
    differences, graded = (lowest(rows), np.zeros(len(rows), bool)) if by_judge else (rows["low"], rows["graded"])
    segments, rules, spread, found = rows["segment"], terms.rules, spreads(rows, terms.spread)[:-1], []
    every = Bets(differences[counted], segments[counted], spread[counted], graded[counted])
    close = _close(every, rows["size"][counted] ** 2, terms)
    for left_out in _ways_to_leave_out(every.differences, every.segments, members, terms):
        kept = rows["uniform"] & ~among(segments, [*left_out])
        for segment in terms.gaps.keys() - left_out:  # it was not shadowed then, so a mean that has it would be skewed
            kept[terms.gaps[segment]] = False
        staked, own = kept & counted, spreads(rows[kept], terms.spread)[:-1][counted[kept]]
        bets = Bets(differences[staked], segments[staked], own, graded[staked])
        needed, stage, proven = -math.log(_level_without(left_out, members, terms.level)), 0, frozenset[int]()
        for number in range(rules.last_stage, 0, -1) if kept.sum() >= rules.min_samples else ():
            if (within := _within(bets, rules.margin(number - 1), needed, close, terms.served)) is not None:
                stage, proven = number, within
                break
        found.append(Shown(stage, left_out, close, proven, needed, needed - bets.final_wealth(rules.last_margin)))
    return max(found, key=lambda each: (each.stage, len(each.proven), terms.dropped <= each.left_out, -each.lacking))


def _close(bets: Bets, squares: Floats, terms: Terms) -> Segments:
    """The coarse test, for each segment on its own pairs. Its own spread takes over from the cohort's as they come."""
    segments = bets.segments
    earlier, count = _sums_within(np.column_stack([squares, np.ones(len(squares))]), segments).T
    own = (EXPECTED_PAIRS * bets.spreads + earlier - squares) / (EXPECTED_PAIRS + count - 1)
    wealth = mixture(_sums_within(bets._replace(spreads=own).returns(terms.rules.coarse_margin), segments))
    return frozenset(segments[wealth >= -math.log(terms.level)].tolist()).difference(terms.dropped)


def _within(bets: Bets, margin: float, needed: float, close: Segments, served: Segments) -> Segments | None:
    """The fine test: None if the mean is not within the margin, and otherwise the segments that may be served.

    Those must pass it again with ties in place of the others' pairs, so that gains which no user gets pay for nothing.
    """
    if not (passing := bets.wealth(margin) >= needed).any():
        return None
    for some in (close, close & served):
        as_served = bets._replace(differences=np.where(among(bets.segments, [*some]), bets.differences, 0.0))
        if len(both := np.flatnonzero(passing & (as_served.wealth(margin) >= needed))):
            return some.intersection(bets.segments[: both[-1] + 1].tolist())
    return None


def _ways_to_leave_out(
    differences: Floats, segments: NDArray[np.uint16], members: Segments, terms: Terms
) -> Iterable[Segments]:
    """The level covers every way, so only the likely ones need to be tried."""
    totals, counts, dropped = np.bincount(segments, differences), np.bincount(segments), terms.dropped
    failing = [at for at in np.argsort(totals).tolist() if totals[at] < -terms.rules.coarse_margin * counts[at]]
    ways = {terms.left_out & members, dropped, dropped | {*failing[:1]}, dropped | {*failing}}
    return sorted(ways - {members}, key=sorted) or [frozenset()]


def _level_without(left_out: Segments, members: Segments, level: float) -> float:
    return level * nth_share(len(left_out) + 1, WHOLE_COHORT) / math.comb(len(members), len(left_out))


def _audit(sample: Rows, by_judge: float, terms: Terms, level: float) -> int:
    rules, ratings = terms.rules, int((is_judged(sample) & is_rated(sample)).sum())
    if not ratings or (ratings < LEAST_AUDITED and len(sample) < rules.min_samples):
        return 0
    wealth = mixture(log_returns(sample["low"], -rules.coarse_margin, AUDIT_STAKES).cumsum(axis=0))
    if wealth.max() < -math.log(level):
        return 0
    mean = _peoples_mean(sample, by_judge)
    return max((stage + 1 for stage in range(rules.last_stage) if mean > -rules.margin(stage)), default=0)


def _peoples_mean(sample: Rows, by_judge: float) -> float:
    """A regression estimate. Where the judge's mean over all pairs shows that the sample was unlucky, and as far as the
    judge agrees with people, it allows for that. So ratings that agree with the judge never hold a proof up."""
    ratings, verdicts = sample["low"], lowest(sample)
    slope = np.cov(ratings, verdicts, bias=True)[0, 1] / (verdicts.var() + 1e-12)
    return float(ratings.mean() + np.clip(slope, 0.0, 1.0) * (by_judge - verdicts.mean()))


def _conflicts(rated: Rows, by_judge: float, margin: float) -> bool:
    if len(rated) < 5 or not is_judged(rated).any() or by_judge <= -margin:
        return False
    return bool(_peoples_mean(rated, by_judge) + rated["low"].std(ddof=1) / math.sqrt(len(rated)) < -margin)


def _sums_within(values: Floats, segments: NDArray[np.uint16]) -> Floats:
    """Each row added to the earlier rows of its own segment."""
    order = np.argsort(segments, kind="stable")
    ordered, totals = segments[order], values[order].cumsum(axis=0)
    heads = np.searchsorted(ordered, ordered)
    sums = np.empty_like(values)
    sums[order] = totals - (totals[heads] - values[order][heads])
    return sums
