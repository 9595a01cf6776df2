"""Means of independent or grouped observations, and intervals for them that hold at every look."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from msgspec import Struct

from whonext.stats.intervals import Z, student

GROUPS = 64
"""Units are hashed into this many groups an arm. Groups of independent units are independent, whatever their size."""

TIGHTEST_AT = 60.0  # the mixture's prior, in samples: the interval is tightest at about ten times this
HEAVIEST = 3.0  # times the median group: the most that one group weighs
WIDEST = 10.0  # standard errors: a radius past this, and past the value itself, says nothing
UNSEEN = 2.0  # observations a whole scale away that a run of equal values can't rule out


class Mean(NamedTuple):
    """One arm's mean."""

    value: float = 0.0
    variance: float = math.inf  # of the mean
    spread: float = 0.0  # the variance of one observation
    size: float = 0.0
    units: float = 0.0  # Kish's effective number of independent observations


class EstimateWithError(NamedTuple):
    """A mean, or a difference of two, with its error."""

    value: float = 0.0
    error: float = math.inf  # the standard error
    samples: float = 0.0  # the information, as observations of one mean
    freedom: float = 0.0  # degrees of freedom of the error

    def radius(self, level: float) -> float:
        """Half the width of a two-sided confidence sequence: Robbins's normal mixture (Howard et al. 2021, eq. 14)."""
        return self.half_width(squared_bound(self.samples, level)) if self.samples else math.inf

    def half_width(self, squared_z: float) -> float:
        """Half the width of the interval that a z-score stands for."""
        if self.freedom < 2 or math.isinf(self.error):
            return math.inf
        return self.error * student(squared_z, self.freedom)

    def interval(self, level: float | None, least: float = -math.inf, most: float = math.inf) -> dict[str, Any]:
        """As JSON. With no level, it is an ordinary 95% interval, on which no verdict may rest.

        One that says nothing has no ends: it covers the whole scale, or rests on so few values that it is vast.
        """
        radius = self.half_width(Z**2) if level is None else self.radius(level)
        if math.isfinite(most - least):
            known = self.value - radius > least or self.value + radius < most
        else:
            known = math.isfinite(radius) and radius <= max(WIDEST * self.error, abs(self.value))
        return {
            "mean": self.value if self.samples else None,
            "low": max(self.value - radius, least) if known else None,
            "high": min(self.value + radius, most) if known else None,
        }

    def low(self, level: float) -> float:
        return self.value - self.radius(level)

    def high(self, level: float) -> float:
        return self.value + self.radius(level)

    def less(self, price: float, other: EstimateWithError) -> EstimateWithError:
        """This minus a multiple of another. Errors add, which holds however the two are correlated."""
        if not price or not (other.value or other.error):
            return self
        value, error = self.value - price * other.value, self.error + price * other.error
        return EstimateWithError(value, error, self.samples, min(self.freedom, other.freedom))


def squared_bound(samples: float, level: float) -> float:
    """The square of the z-score that is ever passed with a chance of at most `level`."""
    return (1 + TIGHTEST_AT / samples) * (math.log1p(samples / TIGHTEST_AT) - 2 * math.log(level))


def one_sample(mean: Mean, scale: float) -> EstimateWithError:
    if not mean.size:
        return EstimateWithError()
    variance = max(mean.variance, UNSEEN * (scale / mean.size) ** 2)
    return EstimateWithError(mean.value, math.sqrt(variance), mean.size, mean.units - 1)


def difference(candidate: Mean, control: Mean, scale: float) -> EstimateWithError:
    """`scale` is the size of a value that may not have been seen yet."""
    if not (candidate.size and control.size):
        return EstimateWithError()
    samples = 1 / (1 / candidate.size + 1 / control.size)
    apart = one_sample(candidate, scale).error ** 2 + one_sample(control, scale).error ** 2
    # A small arm that has missed a skewed tail looks both better and steadier than it is; the other arm shows the tail.
    pooled = pooled_spread(candidate, control) / samples
    freedom = min(candidate.units, control.units) - 1
    return EstimateWithError(candidate.value - control.value, math.sqrt(max(apart, pooled)), samples, freedom)


def pooled_spread(one: Mean, other: Mean) -> float:
    return (one.spread * one.size + other.spread * other.size) / max(one.size + other.size, 1)


class Series(Struct):
    """Running sums of one measure in one arm."""

    count: int = 0
    total: float = 0.0
    squares: float = 0.0
    groups: dict[int, list[float]] = {}  # the count and total of the observations that have a unit

    def add(self, value: float, group: int | None, count: int = 1) -> None:
        """With a count of 0, the value is more of an earlier observation."""
        self.count += count
        self.total += value
        self.squares += value * value
        if group is not None:
            sums = self.groups.setdefault(group, [0.0, 0.0])
            sums[0] += count
            sums[1] += value

    def mean(self) -> Mean:
        if not self.count:
            return Mean()
        plain = self.total / self.count
        spread = max(self.squares - self.total * plain, 0.0) / max(self.count - 1, 1)
        groups = sorted(sums for sums in self.groups.values() if sums[0])
        if not groups:
            return Mean(plain, spread / self.count, spread, self.count, self.count)
        cap = HEAVIEST * groups[(len(groups) - 1) // 2][0]
        weighed = [(min(count, cap), total / count) for count, total in groups]
        loose = self.count - sum(count for count, _ in groups)
        mass = loose + sum(weight for weight, _ in weighed)
        value = (self.total + sum((cap / count - 1) * total for count, total in groups if count > cap)) / mass
        units = mass**2 / (loose + sum(weight**2 for weight, _ in weighed))
        # The jackknife over groups, which doesn't let a large one hide by pulling the mean towards itself.
        between = sum((weight * (mean - value) / max(mass - weight, 1)) ** 2 for weight, mean in weighed)
        return Mean(value, max(between + spread * loose / mass**2, spread / self.count), spread, self.count, units)
