"""What a plan costs beside the baseline, on the same tasks."""

from __future__ import annotations

import math
from collections.abc import Mapping

from msgspec import Struct, field

from whonext.rollouts.paired.pairs import Played
from whonext.stats.sequential import EstimateWithError, Series, one_sample

KEPT = 0.5 ** (1 / 300)  # of the recent sums, at each pair


class Costs(Struct):
    extra: Series = field(default_factory=Series)  # dollars a task over the baseline's, the drift check's included
    # Sums over recent pairs, so that the stated cost follows the true one.
    plan: dict[str, float] = {}  # by agent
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

    @property
    def least_recent_extra(self) -> float:
        """Dollars a task over the baseline's, two standard errors down."""
        return (sum(self.plan.values()) - self.baseline - 2 * math.sqrt(self.squares)) / max(self.pairs, 1.0)

    def add(self, played: Played, baseline: str, held_back: float, verdict_cost: float) -> None:
        extra = sum(played.costs.values()) - played.baseline_cost
        watching = held_back * (verdict_cost + (0.0 if baseline in played.costs else played.baseline_cost))
        self.extra.add(extra + watching, None)
        self.plan = {
            name: KEPT * self.plan.get(name, 0.0) + played.costs.get(name, 0.0) for name in self.plan | played.costs
        }
        self.baseline = KEPT * self.baseline + played.baseline_cost
        self.squares, self.pairs = KEPT**2 * self.squares + extra**2, KEPT * self.pairs + 1

    def reprice(self, ratios: Mapping[str, float], baseline: str) -> None:
        """`ratios` are of each agent's new price to its old. A saving must be proven again at those."""
        if any(ratios.get(name, 1.0) != 1 for name in (*self.plan, baseline)):
            self.plan = {name: cost * ratios.get(name, 1.0) for name, cost in self.plan.items()}
            self.baseline *= ratios.get(baseline, 1.0)
            self.extra = Series()
