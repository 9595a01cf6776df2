"""Keeping the books as the log is applied."""

from __future__ import annotations

from bisect import bisect_left

from msgspec import Struct, field
from msgspec.structs import replace

from whonext.core.episode import BASELINE
from whonext.core.records import BenchmarkRow, Configuration, Entry, Episode, Release, Shadow
from whonext.core.store import DAY
from whonext.core.task import UNTYPED
from whonext.learning.aggregates.books.pages import PAGES, Account, Page, Row, Samples, Stratum, thinned
from whonext.learning.aggregates.books.rules import Posting, Rules, is_priced
from whonext.rollouts.assignment import group_of
from whonext.stats.sequential import Series

LEAST_ENTRIES = 4  # on a page
MAX_OPEN_RUNS = 500
MAX_KNOWN = 10_000


class _OpenRun(Struct, array_like=True):
    """One of the baseline's, whose later calls add to its sample."""

    position: int
    stratum: int
    cost: float
    drawn: bool


class Accounts(Struct, dict=True):
    rules: Rules = field(default_factory=Rules)
    accounts: list[Account] = []
    strata: list[Stratum] = []  # that have samples
    pages: list[Page] = []
    entries: int = 0
    drawn: dict[int, Series] = {}  # by stratum: the samples that a user's, a conversation's or a burst's draw gave
    runs: dict[str, _OpenRun] = {}

    def __post_init__(self) -> None:
        self._accounts = {each: at for at, each in enumerate(self.accounts)}
        self._strata = {each: at for at, each in enumerate(self.strata)}
        self._known: dict[tuple[object, ...], int] = {}  # tasks' accounts, until the rules change

    def copy(self) -> Accounts:
        """To be read without the replica's lock. Only the last page's rows still change."""
        pages = [replace(page, samples=dict(page.samples)) for page in self.pages]
        for last in pages[-1:]:
            last.rows = {at: replace(row) for at, row in last.rows.items()}
        drawn = {at: replace(each, groups=dict(each.groups)) for at, each in self.drawn.items()}
        return Accounts(self.rules, [*self.accounts], [*self.strata], pages, self.entries, drawn)

    def add_task(self, episode: Episode, position: int, site: str, *, typical: bool) -> None:
        """`typical` is false for a kind of request that the plan may not have, which is unlike those that move."""
        if not is_priced(episode):
            return
        # Every task comes this way, so it is kept short.
        trial = episode.assignments[0].trial if episode.assignments else episode.rollout
        task_type, agents = episode.context.task_type, [step.action for step in episode.steps]
        key = (episode.site, site, task_type, trial, episode.release, episode.returned is None, *agents)
        if (at := self._known.get(key)) is None:
            if len(self._known) >= MAX_KNOWN:
                self._known.clear()
            self.rules.open(site, task_type or UNTYPED, position)
            at = self._known[key] = self._number_of(self.rules.account_of(episode, position))
            if self.accounts[at].moved and self.rules.first_moved is None:
                self.rules.first_moved = position
        account, rows = self.accounts[at], self._page_for(episode.time, position).rows
        self.rules.add_to(rows.get(at) or rows.setdefault(at, Row()), episode, position, account)
        stratum = account.stratum
        if not (stratum.baseline and episode.release == BASELINE):
            return
        if stratum.by_run and episode.run is not None and episode.after is not None:
            self._add_to_run(episode, episode.run.key)
        elif typical and episode.returned is not None and episode.steps[0].failure is None:
            cost = episode.steady_cost - episode.expected.input_cost
            at = self._add_sample(stratum, cost, episode)
            if stratum.by_run and episode.run is not None:
                self.runs.pop(episode.run.key, None)
                self.runs[episode.run.key] = _OpenRun(position, at, cost, bool(episode.assignments))
                if len(self.runs) > MAX_OPEN_RUNS:
                    del self.runs[next(iter(self.runs))]

    def add_other(self, entry: Entry, position: int, task: Episode | None, task_position: int) -> None:
        match entry:
            case Release():
                self.rules.add_release(entry, position)
                self._known.clear()
            case Configuration():
                self.rules.add_config(entry, position)
                self._known.clear()
            case BenchmarkRow():
                self.rules.open("", entry.context.task_type or UNTYPED, position)
        if (posting := self.rules.posting(entry, position, task, task_position)) is None:
            return
        self.post(posting, position)
        if isinstance(entry, Shadow) and task is not None and posting.account.moved:
            stratum = posting.account.stratum
            asked = [step for step in entry.steps if step.action == stratum.baseline and step.failure is None]
            if asked:
                self._add_sample(stratum, asked[0].steady_cost - task.expected.input_cost, task)

    def post(self, posting: Posting, position: int) -> None:
        at, rows = self._number_of(posting.account), self._page_for(posting.time, position).rows
        rows[at] = rows[at].plus(posting.row) if at in rows else posting.row

    def add_samples(self, stratum: Stratum, samples: Samples) -> int:
        if (at := self._strata.get(stratum)) is None:
            at = self._strata[stratum] = len(self.strata)
            self.strata.append(stratum)
        known = self.pages[-1].samples
        known[at] = known[at].plus(samples) if at in known else samples
        return at

    def _page_for(self, time: float, position: int) -> Page:
        """The last one, with an entry more."""
        page = self.pages[-1] if self.pages else None
        is_full = page is not None and page.entries >= LEAST_ENTRIES and page.entries >= self.entries / PAGES
        if page is None or is_full or time // DAY > page.last // DAY:
            page = Page(position - 1, position, time, time)
            self.pages = [*thinned(self.pages), page]
        elif time > page.last:
            page.last = time
        elif time < page.first:
            page.first = time
        page.end, page.entries, self.entries = position, page.entries + 1, self.entries + 1
        return page

    def _number_of(self, account: Account) -> int:
        if account not in self._accounts:
            self._accounts[account] = len(self.accounts)
            self.accounts.append(account)
        return self._accounts[account]

    def _add_sample(self, stratum: Stratum, cost: float, episode: Episode) -> int:
        at = self.add_samples(stratum, Samples(1, cost, cost * cost))
        if episode.assignments:
            self._add_drawn(at, cost, episode, 1)
        return at

    def _add_drawn(self, stratum: int, cost: float, episode: Episode, count: int) -> None:
        burst = episode.assignments[0].burst if episode.assignments else None
        if (group := group_of(episode.unit, burst)) is not None:
            self.drawn.setdefault(stratum, Series()).add(cost, group, count)

    def _add_to_run(self, episode: Episode, key: str) -> None:
        if (run := self.runs.pop(key, None)) is None:
            return
        page, more = self.pages[bisect_left(self.pages, run.position, key=lambda each: each.end)], episode.steady_cost
        page.samples[run.stratum] = page.samples[run.stratum].plus(Samples(0, more, more * (2 * run.cost + more)))
        self.runs[key] = replace(run, cost=run.cost + more)
        if run.drawn:
            self._add_drawn(run.stratum, more, episode, 0)
