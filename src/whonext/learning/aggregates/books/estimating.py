"""What the baseline would have cost for the tasks that moved off it. This is the only estimate in the books.

A moved task is priced at what its request alone leads one to expect, plus the mean by which the baseline passed that
on the nearest tasks of the same stratum. That price is the same under every filter, so savings add up.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from msgspec.structs import astuple

from whonext.learning.aggregates.books.keeping import Accounts
from whonext.learning.aggregates.books.pages import Row, Samples, Stratum
from whonext.stats.intervals import Z, student
from whonext.stats.sequential import Series

NEAREST = 12  # samples, or more where one page has them
FEWEST = 5  # that say how much costs vary
ROUGH = 0.5  # the error of a price that rests on fewer, or on other strata, as a share of it
UNKNOWN = math.inf

_Samples = dict[int, Samples]  # by page


class Doubt(NamedTuple):
    variance: float = 0.0
    freedom: float = math.inf  # degrees of it


class Priced(NamedTuple):
    dollars: dict[int, float]  # by page, to add to the rows' `baseline`
    doubt: Doubt


def radius(doubts: Iterable[Doubt]) -> float | None:
    """Of the 95% interval of a sum, with Welch and Satterthwaite's degrees of freedom. None if it is unknown."""
    doubts = [*doubts]
    if (variance := sum(each.variance for each in doubts)) == UNKNOWN:
        return None
    weight = sum(each.variance**2 / each.freedom for each in doubts)
    return math.sqrt(variance) * (student(Z**2, variance**2 / weight) if weight else Z)


class BaselineCosts:
    def __init__(self, books: Accounts) -> None:
        self._pages = len(books.pages)
        self._drawn = {books.strata[at]: series for at, series in books.drawn.items()}
        self._own: defaultdict[Stratum, _Samples] = defaultdict(dict)
        for number, page in enumerate(books.pages):
            for at, samples in page.samples.items():
                self._own[books.strata[at]][number] = samples
        self._pooled: dict[tuple[object, ...], _Samples] = {}

    def price(self, stratum: Stratum, moved: Mapping[int, Row]) -> Priced:
        """`moved` is by page. With no sample of their baseline, they count at their own cost."""
        own = self._own.get(stratum)
        if (samples := own or self._borrowed(stratum)) is None:
            return Priced({at: row.served + row.markers - row.baseline for at, row in moved.items()}, Doubt(UNKNOWN))
        windows = _Windows([samples.get(number, Samples()) for number in range(self._pages)])
        dollars = {at: windows.price(at, row.unpriced) for at, row in moved.items()}
        tasks, size = sum(row.unpriced for row in moved.values()), windows.whole.size
        if not tasks:
            doubt = Doubt()
        elif own and size >= FEWEST:
            doubt = max(windows.doubt(), _clustered(self._drawn.get(stratum), tasks))
        else:
            whole = sum(dollars.values()) + sum(row.baseline for row in moved.values())
            doubt = Doubt(max((ROUGH * whole) ** 2, tasks**2 * _spread(windows.whole)))
        return Priced(dollars, doubt)

    def _borrowed(self, stratum: Stratum) -> _Samples | None:
        """The same baseline's: at its other prices, or else on the site's other types, or else at other sites."""
        if not self._pooled:
            for other, samples in self._own.items():
                for key in _wider(other):
                    pool = self._pooled.setdefault(key, {})
                    pool |= {at: each.plus(pool.get(at, Samples())) for at, each in samples.items()}
        return next(filter(None, map(self._pooled.get, _wider(stratum))), None)


class _Windows:
    """One stratum's samples, and the weight that each page's have in the prices asked for so far."""

    def __init__(self, pages: Sequence[Samples]) -> None:
        self._pages = pages
        self._sizes, self._totals, self._squares = (
            [*accumulate(each, initial=0)] for each in zip(*map(astuple, pages), strict=True)
        )
        self.whole = self._between(0, len(pages))
        self._steps = [0.0] * (len(pages) + 1)  # by which each page's weight differs from the one before
        self._tasks, self._spread = 0, 0.0

    def price(self, page: int, tasks: int) -> float:
        """As many samples are taken from each side, so that a drift is followed even where one side has far more."""
        sizes, wanted = self._sizes, max(NEAREST - self._pages[page].size, 0) / 2
        start = min(max(bisect_right(sizes, sizes[page] - wanted) - 1, 0), page)
        end = max(min(bisect_left(sizes, sizes[page + 1] + wanted), len(self._pages)), page + 1)
        near = self._between(start, end)
        self._steps[start] += tasks / near.size
        self._steps[end] -= tasks / near.size
        self._tasks, self._spread = self._tasks + tasks, self._spread + tasks * _spread(near)
        return tasks * near.total / near.size

    def doubt(self) -> Doubt:
        """The cost is unsure twice over: in its mean, and in what these very tasks would have drawn."""
        weights = sum(weight**2 * each.size for weight, each in zip(accumulate(self._steps), self._pages, strict=False))
        # A few samples that have missed a skewed tail look steadier than they are.
        spread = max(self._spread / self._tasks, _spread(self.whole))
        return Doubt(spread * (weights + self._tasks), max(self._tasks**2 / weights - 1, 1.0))

    def _between(self, start: int, end: int) -> Samples:
        sizes, totals, squares = self._sizes, self._totals, self._squares
        return Samples(sizes[end] - sizes[start], totals[end] - totals[start], squares[end] - squares[start])


def _spread(samples: Samples) -> float:
    """The variance of one sample. What rounding leaves of equal ones is none."""
    size, total, squares = astuple(samples)
    around = squares - total**2 / size
    return around / (size - 1) if size > 1 and around > 1e-9 * squares else 0.0


def _clustered(drawn: Series | None, tasks: int) -> Doubt:
    """The tasks of one user, or of one burst, are alike, so they say less than their number."""
    if drawn is None or drawn.count < NEAREST or not _spread(Samples(drawn.count, drawn.total, drawn.squares)):
        return Doubt()
    mean = drawn.mean()
    unweighted = drawn.total / drawn.count - mean.value
    return Doubt(tasks**2 * (mean.variance + unweighted**2), max(mean.units - 1, 1.0))


def _wider(stratum: Stratum) -> list[tuple[object, ...]]:
    baseline = stratum.baseline, stratum.by_run
    return [(*baseline, stratum.site, stratum.task_type), (*baseline, stratum.site), baseline]
