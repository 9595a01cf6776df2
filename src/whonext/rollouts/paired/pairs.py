"""One plan against the baseline, on the same tasks."""

from __future__ import annotations

import math
from typing import NamedTuple

from msgspec import Struct, field

from whonext.core.policy import Comparison
from whonext.core.records import Plan
from whonext.policies.cascades.policy import Cascade
from whonext.stats.betting import Differences
from whonext.stats.sequential import EstimateWithError, Series, one_sample

FIRST_AUDITS, AUDIT_EVERY, MAX_AUDITS = 10, 20, 40  # of the pairs that the judge has settled, for a person to rate too
OFF = 2.5  # standard errors of the judge's error
MAX_TYPES = 2000
MAX_OPEN = 500  # older disagreements stay losses for good


class Pair(NamedTuple):
    """The plan's score less the baseline's lies from `low` to `high`. They are equal once it is settled."""

    low: float
    high: float
    baseline: int  # the steps whose replies the two return
    plan: int
    agreed: bool
    judged: float | None = None  # the difference by the judge
    trusted: bool = False  # it is settled by better than the judge


def pair_of(plan: Plan, baseline: str, comparison: Comparison) -> tuple[Pair, float, float] | None:
    """With the plan's cost and the baseline's. None where that is no evidence about the plan's replies.

    A failed call hands the task to the baseline, so an outage would otherwise look like perfect agreement.
    """
    episode, steps = comparison.episode, comparison.episode.steps
    route = Cascade.of(plan, episode.context.task_type, baseline, streamed=comparison.streamed).route(steps)
    base = Cascade((baseline,)).route(steps).returned
    if base is None or route.returned is None:
        return None
    if any(
        steps[at].failure not in (None, "empty")
        or plan.versions.get(steps[at].action, steps[at].version) != steps[at].version
        for at in (*route.asked, base)
    ):
        return None
    # A judge's score and a person's are on different scales, so a pair is of one kind where it can be.
    trusted, judged = (
        (scores[route.returned], scores[base]) if scores else (None, None)
        for scores in (comparison.trusted, comparison.judged)
    )
    whole = [both for both in (trusted, judged) if None not in both]
    ours, theirs = whole[0] if whole else (comparison.scores[route.returned], comparison.scores[base])
    by_judge, answer = None if judged[0] is None or judged[1] is None else judged[0] - judged[1], steps[base].answer_id
    agreed = route.returned == base or (answer is not None and steps[route.returned].answer_id == answer)
    low = 0.0 if agreed else (0.0 if ours is None else ours) - (1.0 if theirs is None else theirs)
    high = 0.0 if agreed else (1.0 if ours is None else ours) - (0.0 if theirs is None else theirs)
    # The check is of use only to the plan, but a step's cost includes it.
    pair = Pair(low, high, base, route.returned, agreed, by_judge, None not in trusted)
    return pair, sum(steps[at].cost for at in route.asked), steps[base].cost


class Pairs(Struct):
    since: int = 0  # the serial of the release from which tasks count
    worst: Differences = field(default_factory=Differences)  # with every open disagreement lost
    best: Differences = field(default_factory=Differences)  # the baseline's lead, with every one of them won
    open: dict[str, Pair] = {}  # by episode id
    disagreements: int = 0
    settled: int = 0  # of those
    settled_total: float = 0.0
    extra_costs: Series = field(default_factory=Series)
    baseline_cost: float = 0.0
    types: dict[str, int] = {}  # how many pairs each task type has had
    judged: int = 0  # disagreements that the judge has scored
    by_judge: int = 0  # and that nobody else has
    audits: dict[str, Pair] = {}  # a sample of those
    errors: Series = field(
        default_factory=Series
    )  # of that sample, once rated: the trusted difference less the judge's

    @property
    def size(self) -> int:
        return self.extra_costs.count

    @property
    def mean(self) -> float:
        """The difference in score, if the open disagreements go as the settled ones did."""
        return self.settled_total / max(self.settled, 1) * self.disagreements / max(self.size, 1)

    @property
    def extra_cost(self) -> EstimateWithError:
        return one_sample(self.extra_costs.mean(), self.baseline_cost / max(self.size, 1))

    @property
    def audited(self) -> EstimateWithError | None:
        """The difference in score, with the judge's part corrected by its error in the sample."""
        if not (self.errors.count and self.by_judge):
            return None
        error, share = one_sample(self.errors.mean(), 1.0), self.by_judge / self.size
        spread = min(self.worst.moment(2), self.best.moment(2)) / self.size
        return error._replace(value=self.mean + share * error.value, error=math.hypot(share * error.error, spread**0.5))

    @property
    def judge_is_off(self) -> bool:
        error = one_sample(self.errors.mean(), 1.0)
        return bool(self.by_judge) and abs(error.value) > OFF * error.error

    def audit(self, id: str, pair: Pair) -> None:
        if pair.trusted and pair.judged is not None:
            del self.audits[id]
            self.errors.add(pair.low - pair.judged, None)

    def add(self, id: str, kind: str, pair: Pair, cost: float, baseline_cost: float) -> None:
        if kind in self.types or len(self.types) < MAX_TYPES:
            self.types[kind] = self.types.get(kind, 0) + 1
        self.extra_costs.add(cost - baseline_cost, None)
        self.baseline_cost += baseline_cost
        self.disagreements += not pair.agreed
        self._count(id, pair)

    def settle(self, id: str, pair: Pair) -> None:
        """Take in more scores for an open disagreement."""
        old = self.open[id]
        self.worst.add(old.low, -1)
        self.best.add(-old.high, -1)
        self._count(id, pair)

    def _count(self, id: str, pair: Pair) -> None:
        self.worst.add(pair.low)
        self.best.add(-pair.high)
        if not math.isclose(pair.low, pair.high):
            self.open[id] = pair
            if len(self.open) > MAX_OPEN:
                del self.open[next(iter(self.open))]
        elif not pair.agreed:
            self.open.pop(id, None)
            self.settled, self.settled_total = self.settled + 1, self.settled_total + pair.low
            if pair.judged is not None:
                self.judged, self.by_judge = self.judged + 1, self.by_judge + (not pair.trusted)
                if self.judged <= FIRST_AUDITS or self.judged % AUDIT_EVERY == 0:
                    self.audits[id] = pair
                    self.audit(id, pair)
                    if len(self.audits) > MAX_AUDITS:
                        del self.audits[next(iter(self.audits))]
