"""A bounded sample of the log, which stays the same as the log grows: all of it, or evenly spaced blocks."""

from __future__ import annotations

import math
import threading
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, groupby, islice
from typing import NamedTuple

from whonext.core.records import Configuration, Episode, Feedback
from whonext.core.store import EpisodeQuery, Store
from whonext.learning.feedback import EpisodeWithFeedback, load_episodes
from whonext.learning.invalidations import Corrections
from whonext.reports.filters import Filters
from whonext.reports.runs import LoggedRun, RunReader
from whonext.reports.views.summaries import EpisodeSummary, LoggedTask, summary_of

BUDGET = 10_000  # episodes in a sample, about
SIEVED = 2  # times the budget: the most that a filter on type or agent has the store look through
FLEET_SIEVED = 16  # the same for one member of a fleet, whose name is cheaper to check
BLOCK = 64  # log positions
PAGE = 400
DISORDER = 1000  # log positions by which an episode may be out of the order of time
LONGEST_TAIL = 20_000  # new scores; past this, reading the sample again is quicker
MAX_CACHED = 8


@dataclass(frozen=True)
class Sample:
    summaries: Sequence[EpisodeSummary]  # oldest first
    weight: float  # the episodes that each stands for
    sampled: bool

    def count(self, some: Sequence[EpisodeSummary]) -> int:
        return round(len(some) * self.weight)


class PopulationSize(NamedTuple):
    """Episodes ever logged, pruned ones included."""

    scope: int
    member: int
    matching: int  # of the member's, by type and agent
    tasks: int  # the member's, with a run as one


class TaskReader:
    """Episodes as tasks, up to a log position. A run is one task, of the time at which it began."""

    def __init__(self, store: Store, head: int) -> None:
        self._store, self._runs = store, RunReader(store, head)

    def matching(
        self, which: EpisodeQuery, filters: Filters, after: int, before: int, *, text: bool, newest: bool = False
    ) -> Iterator[str]:
        """Their ids. A run's is that of its first call that leads to it."""

        @lru_cache(PAGE)
        def first_wanted(run: LoggedRun) -> str | None:
            calls = [call.episode for call in run.calls]
            if not (filters.covers(calls[0].time) and filters.matches(calls, text=text)):
                return None
            return next(call.id for call in calls if filters.leads_to(call, text=text))

        while True:
            page = self._store.episodes(which, after, before, PAGE, newest=newest)
            for entry in (entry for _, entry in page if isinstance(entry, Episode)):
                run = self._runs.of(entry) if entry.run and filters.leads_to(entry, text=text) else None
                if first_wanted(run) == entry.id if run else filters.matches([entry], text=text):
                    yield entry.id
            if len(page) < PAGE:
                return
            after, before = (after, page[-1].position) if newest else (page[-1].position, before)

    def batches(self, ids: Iterable[str]) -> Iterator[list[LoggedTask]]:
        """In the same order, but for any that were pruned meanwhile."""
        waiting = iter(ids)
        while some := list(islice(waiting, PAGE)):
            records = load_episodes(self._store, some)
            yield [self._task(records[id]) for id in some if id in records]

    def load(self, ids: Iterable[str]) -> Iterator[LoggedTask]:
        return chain.from_iterable(self.batches(ids))

    def _task(self, record: EpisodeWithFeedback) -> LoggedTask:
        run = self._runs.of(record.episode)
        return LoggedTask(run.record._replace(position=record.position) if run else record, run, record.episode.id)


def position_at(store: Store, scope: str, time: float, head: int) -> int:
    """About where the scope's episodes reach a time."""

    def time_after(position: int) -> float:
        return next((entry.time for _, entry in store.read(scope, position, 1, "episode")), math.inf)

    return bisect_left(range(head), time, key=time_after)


def bounds(store: Store, scope: str, filters: Filters, head: int) -> tuple[int, int]:
    """The positions between which the episodes of that time lie."""
    if not filters.timed or not store.back(scope, head + 1, BUDGET + 1):
        return 0, head + 1
    after = 0 if filters.since is None else position_at(store, scope, filters.since, head) - DISORDER
    before = head + 1 if filters.until is None else position_at(store, scope, filters.until, head) + DISORDER
    return max(after, 0), min(before, head + 1)


class _Blocks:
    """The blocks that have been read for one member, type and agent."""

    def __init__(self, store: Store, which: EpisodeQuery, filters: Filters, basis: object, *, chooser: bool) -> None:
        self._chooser = chooser
        self._store, self._which, self._filters, self.basis = store, which, filters, basis
        self._summaries: dict[str, EpisodeSummary] = {}
        self._whole: set[int] = set()
        self._head = 0
        self.lock = threading.Lock()

    def read(self, wanted: range, corrections: Corrections) -> list[EpisodeSummary]:
        head = corrections.head
        if len(self._summaries) > 3 * BUDGET:
            self._summaries = {
                id: summary for id, summary in self._summaries.items() if summary.position // BLOCK in wanted
            }
            self._whole.intersection_update(wanted)
        tasks = TaskReader(self._store, head)
        self._learn(tasks, self._changed() if self._summaries and head > self._head else (), corrections)
        self._head = max(self._head, head)
        missing = [block for block in wanted if block not in self._whole]
        self._learn(tasks, (id for id in self._ids(tasks, missing, head) if id not in self._summaries), corrections)
        self._whole.update(block for block in missing if (block + 1) * BLOCK <= head + 1)
        found = (summary for summary in self._summaries.values() if summary.position // BLOCK in wanted)
        return sorted(found, key=lambda summary: summary.position)

    def _ids(self, tasks: TaskReader, blocks: Sequence[int], head: int) -> Iterator[str]:
        for _, pairs in groupby(enumerate(blocks), lambda pair: pair[1] - pair[0]):
            run = [block for _, block in pairs]
            after, before = run[0] * BLOCK - 1, min((run[-1] + 1) * BLOCK, head + 1)
            yield from tasks.matching(self._which, self._filters, after, before, text=False)

    def _changed(self) -> set[str]:
        """Tasks with a new score, runs with a new score or call, and choices that were continued."""
        read, scope = self._store.read, self._which.scope
        runs = {id: summary.run for id, summary in self._summaries.items() if summary.run}
        tail = read(scope, self._head, LONGEST_TAIL, "feedback") + read(scope, self._head, LONGEST_TAIL, "revision")
        tail += read(scope, self._head, LONGEST_TAIL, "episode") if runs or self._chooser else []
        if len(tail) >= LONGEST_TAIL:
            return set(self._summaries)
        scored = {entry.id for _, entry in tail if isinstance(entry, Feedback)}
        tail += self._store.about(*scored) if runs else []
        keys = {entry.run.key for _, entry in tail if isinstance(entry, Episode) and entry.run}
        continued = {entry.after for _, entry in tail if isinstance(entry, Episode) and entry.after}
        return ((scored | continued) & self._summaries.keys()) | {id for id, key in runs.items() if key in keys}

    def _learn(self, tasks: TaskReader, ids: Iterable[str], corrections: Corrections) -> None:
        self._summaries.update((task.found_by, summary_of(task, corrections)) for task in tasks.load(ids))


class Sampler:
    """Safe from threads."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._cached: OrderedDict[object, _Blocks] = OrderedDict()

    def sample(
        self,
        config: Configuration,
        member: str | None,
        filters: Filters,
        size: PopulationSize,
        corrections: Corrections,
        *,
        latest: bool,
    ) -> Sample:
        """Of one member, or with None, of its whole scope. `latest` takes as many blocks from the end."""
        store, scope, head = self._store, config.scope, corrections.head
        horizon, oldest = store.horizon(scope), store.read(scope, 0, 1, "episode")
        if not oldest:
            return Sample([], 1.0, False)
        first, last = oldest[0].position, max(store.back(scope, head + 1, 1), oldest[0].position)
        after, before = bounds(store, scope, filters, head)
        after, before = max(after, first - 1), min(before, last + 1)
        # Pruning leaves the totals as they were, so the episodes that it took are reckoned by their positions.
        part = max(before - after - 1, 0) / (last - (0 if horizon else first - 1))
        stride = _stride(part * max(size.matching, size.member / SIEVED, size.scope / FLEET_SIEVED))
        if latest:
            after, stride = before - (before - after) // stride, 1
        blocks = self._blocks(config, member, filters, (horizon, corrections.invalidations, corrections.weights))
        start = -(-((after + 1) // BLOCK) // stride) * stride
        with blocks.lock:
            summaries = blocks.read(range(start, (before - 1) // BLOCK + 1, stride), corrections)
        summaries = [summary for summary in summaries if filters.covers(summary.time)] if filters.timed else summaries
        known = stride > 1 and summaries and not (filters.narrow or horizon)
        return Sample(summaries, size.tasks / len(summaries) if known else stride, stride > 1)

    def _blocks(self, config: Configuration, member: str | None, filters: Filters, basis: object) -> _Blocks:
        timeless = replace(filters, since=None, until=None, search=None, before=None, skipped=0)
        key = config.scope, member, timeless
        with self._lock:
            blocks = self._cached.pop(key, None)
            if blocks is None or blocks.basis != basis:
                blocks = _Blocks(
                    self._store, timeless.selection(config, member), timeless, basis, chooser=config.kind == "chooser"
                )
            self._cached[key] = blocks
            if len(self._cached) > MAX_CACHED:
                self._cached.popitem(last=False)
            return blocks


def _stride(episodes: float) -> int:
    """A power of two, so that a thinner sample is part of the one before."""
    return 1 << max(math.ceil(episodes / BUDGET) - 1, 0).bit_length()
