"""Adding up rows of the books, with the baseline's cost filled in."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from whonext.core.records import Release
from whonext.learning.aggregates.books.estimating import BaselineCosts, Doubt, radius
from whonext.learning.aggregates.books.keeping import Accounts
from whonext.learning.aggregates.books.pages import Account, Row, Stratum

Line = tuple[int, Account, Row]  # with its page


class Sum(NamedTuple):
    """Its row's `baseline` is whole."""

    row: Row
    doubts: list[Doubt]

    @classmethod
    def of(cls, parts: Iterable[Sum]) -> Sum:
        parts = [*parts]
        return cls(Row.total(each.row for each in parts), [doubt for each in parts for doubt in each.doubts])

    def saved(self) -> dict[str, Any]:
        """As JSON, with its 95% interval, and what it is net of."""
        row, reach = self.row, radius(self.doubts)
        mean = dollars(row.baseline - row.spent)
        low, high = (None, None) if reach is None else (dollars(mean - reach), dollars(mean + reach))
        costs = {"judging": row.judging, "shadowing": row.shadowing, "benchmarks": row.benchmarks}
        parts = {name: dollars(each) for name, each in (costs | {"by_markers": row.markers}).items()}
        return {"mean": mean, "low": low, "high": high, **parts}


class Sums:
    """Of some lines, or of all the books."""

    def __init__(self, books: Accounts, lines: Iterable[Line] | None = None) -> None:
        groups: defaultdict[tuple[Stratum, bool], defaultdict[int, list[Row]]] = defaultdict(lambda: defaultdict(list))
        for page, account, row in lines_of(books) if lines is None else lines:
            groups[account.stratum, account.moved][page].append(row)
        costs, parts = BaselineCosts(books), defaultdict[str | None, list[Sum]](list)
        self.priced: list[tuple[Stratum, bool, dict[int, Row]]] = []  # whether they moved, and their sums by page
        for (stratum, moved), pages in groups.items():
            rows, doubts = {page: Row.total(some) for page, some in pages.items()}, []
            if moved:
                more, doubt = costs.price(stratum, rows)
                doubts = [doubt]
                for page, row in rows.items():
                    row.baseline += more[page]
            self.priced.append((stratum, moved, rows))
            parts[stratum.site].append(Sum(Row.total(rows.values()), doubts))
        # Formats 1 and 2 had one site, and kept no type with a saving.
        carried = {page for stratum, moved, rows in self.priced if moved and stratum.site == "" for page in rows}
        if variance := sum(books.pages[page].variance for page in carried):
            parts[""].append(Sum(Row(), [Doubt(variance)]))
        self.sites = {site: Sum.of(some) for site, some in parts.items()}
        self.total = Sum.of(self.sites.values())

    def at(self, site: str | None) -> Sum:
        return self.sites.get(site) or Sum(Row(), [])


def lines_of(books: Accounts, admitted: Sequence[bool] | None = None) -> Iterable[Line]:
    """`admitted` is by account."""
    lines = ((number, at, row) for number, page in enumerate(books.pages) for at, row in page.rows.items())
    return ((number, books.accounts[at], row) for number, at, row in lines if admitted is None or admitted[at])


def dollars(total: float) -> float:
    """Without the dust of adding and subtracting many floats."""
    return float(f"{round(total, 12):z.12g}")


def sums_of(books: Accounts) -> Sums:
    """Of all time. Call it while reading the replica."""
    known: tuple[int, Sums] | None = vars(books).get("sums")
    if known is None or known[0] != books.entries:
        known = vars(books)["sums"] = books.entries, Sums(books)
    return known[1]


def saved_by(books: Accounts, release: Release) -> dict[str, Any] | None:
    """At a rollout's site, or for a team-wide one, at them all. None for an A/B test."""
    if release.kind != "rollout":
        return None
    sums = sums_of(books)
    return (sums.at(release.site) if release.site or release.rules.paired else sums.total).saved()
