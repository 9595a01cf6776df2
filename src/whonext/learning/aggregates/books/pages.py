"""The books' sums. A page covers a stretch of the log, and neighbours are merged so that there are never many."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise
from operator import add, neg
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import astuple

from whonext.core.store import DAY

PAGES, MAX_PAGES, FEWEST_PAGES = 120, 160, 16
MAX_ROWS = 24_000  # of all pages. Many types and agents make for fewer pages


class Stratum(NamedTuple):
    """Tasks on which the baseline's cost is taken to be alike."""

    site: str | None  # None for what no site has
    task_type: str
    baseline: str = ""
    by_run: bool = False  # a whole run is priced at once, since another agent takes it along another path
    listing: str = ""  # the baseline's version and list price at the time


class Account(NamedTuple):
    stratum: Stratum
    agents: tuple[str, ...] = ()  # that took part
    moved: bool = False  # the baseline would have served these tasks, and did not


class Row(Struct, array_like=True, gc=False):
    """Sums for one account. The amounts are dollars."""

    tasks: int = 0  # with a run as one
    calls: int = 0
    drawn: int = 0  # calls that a rollout could have moved
    unpriced: int = 0  # moved tasks, for each of which the baseline's mean cost is yet to be added to `baseline`
    served: float = 0.0
    baseline: float = 0.0
    markers: float = 0.0  # what ours saved
    shadowing: float = 0.0
    judging: float = 0.0
    benchmarks: float = 0.0
    watching: float = 0.0  # the part of shadowing and judging for the drift check
    scoring: float = 0.0  # the part of judging for replies that were served

    @classmethod
    def total(cls, rows: Iterable[Row]) -> Row:
        return cls(*map(sum, zip(*map(astuple, rows), strict=True)))

    @property
    def spent(self) -> float:
        return self.served + self.shadowing + self.judging + self.benchmarks

    def plus(self, other: Row) -> Row:
        return Row(*map(add, astuple(self), astuple(other)))

    def negated(self) -> Row:
        return Row(*map(neg, astuple(self)))


class Samples(Struct, frozen=True, array_like=True, gc=False):
    """Of what the baseline did cost, beyond what was expected from the request alone."""

    size: int = 0
    total: float = 0.0
    squares: float = 0.0

    def plus(self, other: Samples) -> Samples:
        return Samples(self.size + other.size, self.total + other.total, self.squares + other.squares)


class Page(Struct):
    after: int  # it covers the log past this position
    end: int
    first: float  # Unix seconds
    last: float
    entries: int = 0
    rows: dict[int, Row] = {}  # by account
    samples: dict[int, Samples] = {}  # by stratum
    variance: float = 0.0  # of a saving that was brought forward from an earlier format

    def joined(self, later: Page) -> Page:
        rows = {key: row.plus(later.rows[key]) for key, row in self.rows.items() if key in later.rows}
        samples = {key: each.plus(later.samples[key]) for key, each in self.samples.items() if key in later.samples}
        return Page(
            self.after,
            later.end,
            min(self.first, later.first),
            max(self.last, later.last),
            self.entries + later.entries,
            self.rows | later.rows | rows,
            self.samples | later.samples | samples,
            self.variance + later.variance,
        )


def thinned(pages: list[Page]) -> list[Page]:
    """Once there are too many, those that are shortest in entries and in time are merged."""
    rows = sum([len(page.rows) for page in pages])
    if len(pages) <= FEWEST_PAGES or (len(pages) < MAX_PAGES and rows <= MAX_ROWS):
        return pages
    kept = min(PAGES, max(int(0.9 * len(pages) * MAX_ROWS / rows), FEWEST_PAGES))
    entries = sum(page.entries for page in pages)
    seconds = max(page.last for page in pages) - min(page.first for page in pages) or 1.0

    def weights(some: Sequence[Page]) -> list[float]:
        """Of each pair of neighbours."""
        return [
            ((one.entries + other.entries) / entries + abs(other.last - one.first) / seconds)
            * (1 if one.first // DAY == other.last // DAY else 2)
            for one, other in pairwise(some)
        ]

    pages, pairs = [*pages], weights(pages)
    while len(pages) > kept:
        at = pairs.index(min(pairs))
        pages[at : at + 2] = [pages[at].joined(pages[at + 1])]
        start = max(at - 1, 0)
        pairs[start : at + 2] = weights(pages[start : at + 2])
    return pages
