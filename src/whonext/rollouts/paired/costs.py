"""What a plan costs beside the baseline, on the same tasks."""

from __future__ import annotations

import math
from collections.abc import Mapping

from msgspec import Struct, field

from whonext.core.records import Step
from whonext.rollouts.assignment import CYCLE
from whonext.rollouts.paired.pairs import Played
from whonext.stats.sequential import EstimateWithError, Series, one_sample

KEPT = 0.5 ** (1 / 300)  # of the recent sums, at each pair


class Costs(Struct):
    extra: Series = field(default_factory=Series)  # dollars a task over the baseline's, the drift check's included
    # Sums over recent pairs, so that the stated cost follows the true one.
    plan: dict[str, float] = {}  # by agent
    calls: dict[str, float] = {}
    cold: float = 0.0  # the part of the plan's cost that is for caches which have expired
    baseline: float = 0.0
    squares: float = 0.0  # of the plan's cost less the baseline's
    pairs: float = 0.0

    @property
    def share(self) -> float | None:
        return sum(self.plan.values()) / self.baseline if self.baseline else None

    @property
    def baseline_mean(self) -> float:
        return self.baseline / self.pairs if self.pairs else 0.0

    @property
    def overall(self) -> EstimateWithError:
        return one_sample(self.extra.mean(), self.baseline_mean)

    def least_recent_extra(self, cold: float) -> float:
        """Dollars a task over the baseline's, two standard errors down. `cold` is what cold caches do cost a task."""
        pairs = max(self.pairs, 1.0)
        unforeseen = max(cold - self.cold / pairs, 0.0)
        return (sum(self.plan.values()) - self.baseline - 2 * math.sqrt(self.squares)) / pairs + unforeseen

    def add(self, played: Played, held_back: float, verdict_cost: float) -> None:
        """Each agent's cache is as warm as its share of the plan's tasks would keep it."""
        asked, base, self.pairs = {step.action: step for step in played.asked}, played.baseline, KEPT * self.pairs + 1
        self.calls = {name: KEPT * calls for name, calls in self.calls.items()}
        self.calls |= {name: self.calls.get(name, 0.0) + 1 for name in asked}
        costs = {name: step.cost_at(self.calls[name] / self.pairs) for name, step in asked.items()}
        extra, watching = sum(costs.values()) - base.steady_cost, held_back * verdict_cost
        if base.action not in asked:
            watching += held_back * base.steady_cost + _first_of_a_burst(base) / CYCLE
        self.extra.add(extra + watching, None)
        self.plan = {name: KEPT * self.plan.get(name, 0.0) + costs.get(name, 0.0) for name in self.plan | costs}
        self.baseline = KEPT * self.baseline + base.steady_cost
        self.cold = KEPT * self.cold + sum(cost - asked[name].steady_cost for name, cost in costs.items())
        self.squares = KEPT**2 * self.squares + extra**2

    def reprice(self, ratios: Mapping[str, float], baseline: str) -> None:
        """`ratios` are of each agent's new price to its old. A saving must be proven again at those."""
        if any(ratios.get(name, 1.0) != 1 for name in (*self.plan, baseline)):
            self.plan = {name: cost * ratios.get(name, 1.0) for name, cost in self.plan.items()}
            self.baseline *= ratios.get(baseline, 1.0)
            self.extra = Series()


def _first_of_a_burst(step: Step) -> float:
    """Dollars more, for a cache that has expired since the burst before."""
    return step.cache.read_saving if step.cache and step.cache.reach < CYCLE else 0.0
