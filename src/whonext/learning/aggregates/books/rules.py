"""Where each entry of the log goes in the books. An entry that is read again later goes to the same place."""

from __future__ import annotations

import math
from typing import NamedTuple

from msgspec import Struct

from whonext.core.episode import BASELINE, CALLER, SUPERVISOR
from whonext.core.records import (
    BenchmarkRow,
    Configuration,
    Dropped,
    Entry,
    Episode,
    JudgeCall,
    Relayed,
    Release,
    Shadow,
)
from whonext.core.sites import UNRECOGNISED
from whonext.core.task import MAX_TYPES, OTHER_TYPES, UNTYPED
from whonext.learning.aggregates.books.pages import Account, Row, Stratum

MAX_NAMES = 2000  # of sites, with those that have made room for others
MAX_TRIALS, MAX_LISTINGS = 5000, 100
NO_SITE = Stratum(None, UNTYPED)


class Posting(NamedTuple):
    time: float
    account: Account
    row: Row


class Pin(Struct, frozen=True, array_like=True):
    since: int  # a log position
    agent: str | None  # None where the pin ends, or is to the baseline
    baseline: str
    splits: bool  # the site's rollout does


class Rules(Struct):
    """What is needed of the log before an entry. Whatever changes has the log position from which it holds."""

    trials: dict[int, tuple[str, bool]] = {}  # the baseline of each, and whether it splits the traffic
    listings: dict[str, list[tuple[int, str]]] = {}  # by agent
    splits: dict[str, bool] = {}  # the same of each site's latest
    pins: dict[str, list[Pin]] = {}  # by site
    sites: dict[str, int] = {}
    types: dict[str, dict[str, int]] = {}  # by site
    typed: int = 0
    first_moved: int | None = None

    def add_release(self, release: Release, position: int) -> None:
        if release.kind == "pin":
            moves = release.reason == "start" and release.control not in ("", release.candidate)
            splits = self.splits.get(release.site, self.splits.get("", False))
            pin = Pin(position, release.candidate if moves else None, release.control, splits)
            self.pins[release.site] = [*self.pins.get(release.site, [])[1 - MAX_LISTINGS :], pin]
        if release.reason != "start" or release.kind == "pin":
            return
        if release.kind == "rollout":
            self.trials[release.trial] = release.control, not release.rules.paired
            if release.site in self.splits or len(self.splits) < MAX_NAMES:
                self.splits[release.site] = not release.rules.paired
        elif self.trials:  # up to format 2, a test's tasks named no rollout
            self.trials[release.trial] = self.trials[next(reversed(self.trials))]
        if len(self.trials) > MAX_TRIALS:
            del self.trials[next(iter(self.trials))]

    def add_config(self, config: Configuration, position: int) -> None:
        for profile in config.profiles if config.kind == "team" else ():
            listing, known = f"{profile.version} {profile.typical_cost}", self.listings.get(profile.name, [])
            if not known or known[-1][1] != listing:
                self.listings[profile.name] = [*known[1 - MAX_LISTINGS :], (position, listing)]

    def open(self, site: str, task_type: str, position: int) -> None:
        """Give them accounts of their own from here on, while there is room."""
        if site not in self.sites:
            if len(self.sites) >= MAX_NAMES:
                return
            self.sites[site], self.types[site] = position, {}
        if task_type not in self.types[site] and self.typed < MAX_TYPES:
            self.types[site][task_type], self.typed = position, self.typed + 1

    def posting(self, entry: Entry, position: int, task: Episode | None, task_position: int) -> Posting | None:
        """`task` is what a shadow call or a verdict is about. Those go by its time, and the rest by their own."""
        match entry:
            case BenchmarkRow():
                return None
            case Episode() if is_priced(entry):
                account, row = self.account_of(entry, position), Row()
                self.add_to(row, entry, position, account)
                return Posting(entry.time, account, row)
            case Relayed():
                account = Account(Stratum(f"/v1/{entry.endpoint}", UNTYPED))
                return Posting(entry.time, account, Row(served=entry.cost, baseline=entry.cost))
            case Dropped() if entry.cost:
                return Posting(entry.time, Account(NO_SITE), Row(served=entry.cost, baseline=entry.cost))
            case Shadow() if entry.cost:
                row = Row(shadowing=entry.cost, watching=entry.cost if entry.watch else 0.0)
                is_benchmark = not entry.serial
            case JudgeCall() if entry.cost:
                row = Row(judging=entry.cost, watching=entry.cost if entry.shadow == "watch" else 0.0)
                row.scoring, is_benchmark = entry.cost if entry.shadow is None else 0.0, entry.benchmark
            case _:
                return None
        if task is None:
            return Posting(entry.time, Account(NO_SITE), Row(benchmarks=entry.cost) if is_benchmark else row)
        if is_benchmark:
            task_type = self._type_in("", task, task_position)
            return Posting(entry.time, Account(Stratum(None, task_type)), Row(benchmarks=entry.cost))
        return Posting(min(task.time, entry.time), self.account_of(task, task_position), row)

    def account_of(self, episode: Episode, position: int) -> Account:
        site = episode.site if self.sites.get(episode.site, math.inf) <= position else UNRECOGNISED
        task_type, agents = self._type_in(site, episode, position), tuple(sorted({x.action for x in episode.steps}))
        trial = self.trials.get(episode.assignments[0].trial if episode.assignments else episode.rollout)
        if episode.release == CALLER:
            pin = next((each for each in reversed(self.pins.get(site, ())) if each.since <= position), None)
            trial = (pin.baseline, pin.splits) if pin is not None and agents == (pin.agent,) else None
        if trial is None or episode.release == SUPERVISOR:
            return Account(Stratum(site, task_type), agents)
        listing = next((each for since, each in reversed(self.listings.get(trial[0], ())) if since <= position), "")
        moved = episode.release != BASELINE and episode.returned is not None  # to give no reply saves nothing
        return Account(Stratum(site, task_type, *trial, listing), agents, moved)

    def add_to(self, row: Row, episode: Episode, position: int, account: Account) -> None:
        cost, begins = episode.cost, episode.run is None or episode.after is None
        if account.moved:
            markers, baseline = episode.expected.marker_saving, 0.0
            if begins or not account.stratum.by_run:
                row.unpriced, baseline = row.unpriced + 1, episode.expected.input_cost
        elif episode.release not in (BASELINE, CALLER):
            markers, baseline = sum([step.cache.marker_saving for step in episode.steps if step.cache]), cost
        elif episode.steps and (use := episode.steps[0].cache):
            # With no other agent to take its requests, its cache would have been warm.
            cold = use.cold_cost if self.first_moved is not None and self.first_moved < position else 0.0
            markers, baseline = use.marker_saving + (cold if use.marked else 0.0), cost - cold
        else:
            markers, baseline = 0.0, cost
        if begins:
            row.tasks += 1
        if episode.assignments:
            row.drawn += 1
        row.calls += 1
        row.served += cost
        row.markers += markers
        row.baseline += baseline + markers

    def _type_in(self, site: str, episode: Episode, position: int) -> str:
        task_type = episode.context.task_type or UNTYPED
        return task_type if self.types.get(site, {}).get(task_type, math.inf) <= position else OTHER_TYPES


def is_priced(episode: Episode) -> bool:
    """Choosers and rankers spend nothing."""
    return episode.context.member is None and not (episode.steps and episode.steps[0].ranking)
