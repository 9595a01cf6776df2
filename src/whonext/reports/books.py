"""What was spent and what was saved. Every report takes its dollars from here."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

from msgspec import Struct

from whonext.core.records import Configuration, Episode, JudgeCall, Shadow
from whonext.core.sites import shown_name
from whonext.core.store import Store
from whonext.core.task import OTHER_TYPES, UNTYPED
from whonext.learning.aggregates.books.keeping import Accounts
from whonext.learning.aggregates.books.pages import PAGES, Account, Page, Row
from whonext.learning.aggregates.books.rules import Posting
from whonext.learning.aggregates.books.sums import Line, Sum, Sums, dollars, lines_of, sums_of
from whonext.learning.aggregates.totals import Aggregates
from whonext.learning.journal import Journal
from whonext.releases.controller import Releases
from whonext.reports.filters import Filters

NO_SITE = "(no site)"  # benchmarks, dropped entries, and sites that have made room for others
READ_AT_ONCE = 5000  # entries
LATELY = 1000  # calls of a site, on which its forecast rests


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
    sites: dict[str, Money]  # by the name that people see. They add up to the total, with NO_SITE's
    bill: list[BillPoint] = []
    paid_off: float | None = None  # since when the bill has stayed below the baseline's, after having been above it
    monthly_saving: float | None = None  # from now on, at today's traffic and shares, net of the checks that go on


def books_of(journal: Journal, config: Configuration, releases: Releases, filters: Filters) -> Books:
    with journal.replica.read(fresh=True) as learned:
        totals, now = learned.totals(config.member), journal.clock()
        books, whole, listed = totals.books.copy(), sums_of(totals.books), {*totals.sites.traffic}
        paces = {name: each.monthly_tasks(now) for name, each in totals.sites.traffic.items() if not each.is_idle(now)}
        running = ((name, each.release) for name in paces if (each := releases.following.at(totals, name)))
        shares = {name: release.share for name, release in running if not totals.is_starved(release)}
        shares |= {pin.site: 1.0 for pin in releases.pins_off_baseline(totals)}
        is_measured = has_baseline(totals, config) and not filters.agent
    sums = Sums(books, _admitted(books, journal.store, config, filters)) if filters.narrow else whole
    sites: defaultdict[str, list[Sum]] = defaultdict(list)
    for name, own in sums.sites.items():
        if own.row.calls or dollars(own.row.spent):
            sites[shown_name(name) if name is not None and name in listed else NO_SITE].append(own)
    bill = _bill(books.pages, sums, filters, is_measured=is_measured)
    forecasts = (is_measured or whole.total.row.markers) and not (filters.task_type or filters.agent)
    return Books(
        money_of(sums.total, is_measured=is_measured),
        {name: money_of(Sum.of(parts), is_measured=is_measured) for name, parts in sites.items()},
        bill[:1] + bill[: 0 : -math.ceil(len(bill) / PAGES) or -1][::-1],
        _paid_off(bill),
        _monthly_saving(whole, paces, shares) if forecasts else None,
    )


def has_baseline(totals: Aggregates, config: Configuration) -> bool:
    return config.baseline is not None or bool(totals.books.rules.trials)


def money_of(found: Sum, *, is_measured: bool) -> Money:
    row, saved = found.row, found.saved()
    return Money(
        tasks=row.tasks,
        spent=dollars(row.spent),
        shadowing=saved["shadowing"],
        judging=saved["judging"],
        benchmarks=saved["benchmarks"],
        baseline=dollars(row.baseline) if is_measured else None,
        saved=Saving(saved["mean"], saved["low"], saved["high"]) if is_measured else None,
        by_markers=saved["by_markers"],
    )


def _admitted(books: Accounts, store: Store, config: Configuration, filters: Filters) -> Iterator[Line]:
    """Whole pages go by their first entry's time. The log is read to put right those that a filter cuts through.

    So what was pruned counts at the start of its page, and adjacent periods still add up.
    """

    def admits(account: Account, task_type: str | None = None) -> bool:
        is_of_type = not filters.task_type or filters.task_type == (task_type or account.stratum.task_type)
        return is_of_type and (not filters.agent or filters.agent in account.agents)

    covered = [filters.covers(page.first) for page in books.pages]
    yield from (line for line in lines_of(books, [*map(admits, books.accounts)]) if covered[line[0]])
    lumps = {at for at, each in enumerate(books.accounts) if each.stratum.task_type == OTHER_TYPES}
    for number, page in enumerate(books.pages):
        cuts = [time for time in (filters.since, filters.until) if time is not None and page.first < time <= page.last]
        is_lumped = filters.task_type and (cuts or covered[number]) and not lumps.isdisjoint(page.rows)
        if not (cuts or is_lumped):
            continue
        wrong: defaultdict[tuple[Account, bool], list[Row]] = defaultdict(list)
        for (time, account, row), task_type in _reread(books, store, config, page, None if is_lumped else cuts[0]):
            belongs = filters.covers(time) and admits(account, task_type if is_lumped else None)
            if belongs != (covered[number] and admits(account)):
                wrong[account, belongs].append(row)
        for (account, belongs), rows in wrong.items():
            yield number, account, Row.total(rows) if belongs else Row.total(rows).negated()


def _reread(
    books: Accounts, store: Store, config: Configuration, page: Page, since: float | None
) -> Iterator[tuple[Posting, str]]:
    """Each with its task's type."""
    position = page.after
    while logged := store.spending(config.scope, config.member, position, page.end, since, READ_AT_ONCE):
        position = logged[-1].position
        tasks = {entry.id: (entry, at) for at, entry in logged if isinstance(entry, Episode)}
        earlier = {entry.id for _, entry in logged if isinstance(entry, Shadow | JudgeCall)} - tasks.keys()
        tasks |= {x.id: (x, at) for at, x in store.about(*earlier) if isinstance(x, Episode) and x.id in earlier}
        for at, entry in logged:
            task, task_at = tasks.get(getattr(entry, "id", ""), (None, 0))
            task = task if task_at <= at else None
            if (posting := books.rules.posting(entry, at, task, task_at)) is not None:
                yield posting, (task and task.context.task_type) or UNTYPED


def _bill(pages: Sequence[Page], sums: Sums, filters: Filters, *, is_measured: bool) -> list[BillPoint]:
    by_page: defaultdict[int, list[Row]] = defaultdict(list)
    for _, _, rows in sums.priced:
        for number, row in rows.items():
            by_page[number].append(row)
    if not by_page:
        return []
    since, until = filters.since or -math.inf, math.inf if filters.until is None else filters.until
    order = sorted(by_page, key=lambda number: pages[number].last)
    running = accumulate((Row.total(by_page[number]) for number in order), Row.plus)
    totals = {min(pages[number].last, until): row for number, row in zip(order, running, strict=True)}
    start = max(min(pages[number].first for number in order), since)
    return [
        BillPoint(time, dollars(row.spent), dollars(row.baseline) if is_measured else None)
        for time, row in [(start, Row()), *totals.items()]
    ]


def _paid_off(bill: Sequence[BillPoint]) -> float | None:
    """Between the last point that is behind and the next, the gap is taken to close evenly."""
    gaps = [(each.time, each.spent - each.baseline) for each in bill if each.baseline is not None]
    behind = [at for at, (_, gap) in enumerate(gaps) if gap > 0]
    if not behind or gaps[-1][1] >= 0:
        return None
    (start, above), (end, below) = gaps[behind[-1] : behind[-1] + 2]
    return start + (end - start) * above / (above - below)


def _monthly_saving(sums: Sums, paces: Mapping[str, float], shares: Mapping[str, float]) -> float:
    """`paces` are calls a month, and `shares` what each site's plan has now."""
    sides: defaultdict[str | None, defaultdict[int, tuple[list[Row], list[Row]]]]
    sides = defaultdict(lambda: defaultdict(lambda: ([], [])))
    for stratum, moved, rows in sums.priced:
        for number, row in rows.items():
            sides[stratum.site][number][moved].append(row)
    return dollars(sum(pace * _saving_a_call(sides[name], shares.get(name, 0.0)) for name, pace in paces.items()))


def _saving_a_call(pages: Mapping[int, tuple[list[Row], list[Row]]], share: float) -> float:
    """Of one site. Each page has the rows of its tasks that stayed, and of those that moved."""
    stayed = moved = live = Row()  # the last is of both, while its plan has had traffic
    for number in sorted(pages, reverse=True):
        kept, gone = map(Row.total, pages[number])
        stayed, moved = stayed.plus(kept), moved.plus(gone)
        live = live.plus(kept).plus(gone) if gone.calls else live
        if stayed.calls + moved.calls >= LATELY:
            break
    calls = max(stayed.calls + moved.calls, 1)
    if not (share and moved.calls):
        return (stayed.markers / max(stayed.calls, 1)) - (stayed.scoring + moved.scoring) / calls
    moving = 1.0 if share == 1 else share * live.drawn / live.calls
    by_moving = (moved.baseline - moved.served) / moved.calls
    by_staying = (live.baseline - live.served - by_moving * moved.calls) / max(live.calls - moved.calls, 1)
    return moving * by_moving + (1 - moving) * by_staying - (live.watching + live.scoring) / live.calls
