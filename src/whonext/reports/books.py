"""What was spent and what was saved. Every report takes its dollars from here."""

from __future__ import annotations

from msgspec import Struct

from whonext.core.records import Configuration
from whonext.core.sites import shown_name
from whonext.learning.journal import Journal
from whonext.releases.controller import Releases
from whonext.reports.filters import Filters


class Saving(Struct, frozen=True):
    """Dollars, with a 95% interval once there is one. It is exact while the baseline serves everything."""

    mean: float
    low: float | None = None
    high: float | None = None


class Money(Struct, frozen=True):
    """Dollars, for some tasks."""

    tasks: int = 0
    spent: float = 0.0  # all that the providers billed, of which the next three are parts
    shadowing: float = 0.0
    judging: float = 0.0
    benchmarks: float = 0.0
    baseline: float | None = None  # what the same tasks would have cost without whonext. None with no baseline
    saved: Saving | None = None  # `baseline` less `spent`
    by_markers: float = 0.0  # the part of that which is due to our cache markers


class BillPoint(Struct, frozen=True):
    """Running totals, up to a time."""

    time: float
    spent: float
    baseline: float | None


class Books(Struct, frozen=True):
    total: Money
    sites: dict[str, Money]  # by the name that people see. They add up to the total, but for what no site has
    bill: list[BillPoint] = []
    paid_off: float | None = None  # since when the bill has stayed below the baseline's, after having been above it
    monthly_saving: float | None = None  # from now on, at today's traffic and shares, net of the checks that go on


def books_of(journal: Journal, config: Configuration, releases: Releases, filters: Filters) -> Books:
    with journal.replica.read(fresh=True) as learned:
        totals = learned.totals(config.member)
        release = releases.report(totals, "rollout")
        found = release and release["evidence"]["saved"]
        saved = Saving(found["mean"], found["low"], found["high"]) if found and found["mean"] is not None else None
        baseline = None if saved is None else totals.spent + saved.mean
        total = Money(totals.tasks, totals.spent, totals.shadow_spent, totals.judge_spent, 0.0, baseline, saved)
        return Books(total, {shown_name(name): Money(x.tasks, x.spent) for name, x in totals.sites.traffic.items()})
