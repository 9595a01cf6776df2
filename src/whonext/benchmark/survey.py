"""One pass over a log: its call sites, what each costs, and a random sample of its requests."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from whonext.benchmark.sorting import Sorter
from whonext.benchmark.units import Round, Sample
from whonext.benchmark.units import Unit as Unit
from whonext.core.errors import InputError
from whonext.core.store import DAY
from whonext.core.task import Task
from whonext.core.text import MAX_LABEL, MAX_TEXT, counted, full_stop
from whonext.datasets.logs.calls import LoggedCall, Skipped
from whonext.providers.prices import Tokens
from whonext.providers.sizes import measure, written_tokens
from whonext.sites.registry import MONTH
from whonext.wire.errors import MISSHAPEN

WEEK = 7 * DAY  # traffic rises and falls over one, so less says little of a month
MODELS_NAMED = 5


@dataclass(slots=True)
class SiteSurvey:
    name: str  # as the log of whonext has it. All prompts that are no site are one, named UNRECOGNISED
    calls: int = 0
    cost: float = 0.0  # dollars, for those that have a price
    model: str | None = None  # that most of them name
    sample: list[Unit] = field(default_factory=list)  # of distinct ones, in a random order that is the same each time
    tokens: int = 0  # read and written
    unpriced: int = 0  # calls


@dataclass(slots=True)
class Survey:
    sites: list[SiteSurvey]  # the costliest comes first
    months: float | None  # that the log spans, or None if it has no times. Less than a day counts as one
    notes: list[str]  # sentences on what was left out or estimated, and why
    period: tuple[float, float] | None = None  # the first and last times, in Unix seconds
    skipped: int = 0  # records


def survey(
    records: Iterable[LoggedCall | Skipped],
    locate: Callable[[Task], str],
    price: Callable[[LoggedCall], float | None],
    sample: int,
    watch: Callable[[str, LoggedCall], None] | None = None,
) -> Survey:
    """`locate` gives a task's site, and finds new ones as it goes. `price` is for a call whose log has no cost.

    Each sampled call has its `tokens`, estimated where the log has none, and its `cost` where that is known. So has
    each call that `price` or `watch` is given. `watch` gets every call once with its site, in no set order.
    """
    intake, sorter, sites = _Intake(price), Sorter(locate), dict[str, SiteSurvey]()
    models, samples = defaultdict[str, Counter[str]](Counter), defaultdict[str, Sample](lambda: Sample(sample))
    for name, round in sorter.sort(intake.rounds(records)):
        call, site = round.call, sites.get(name) or sites.setdefault(name, SiteSurvey(name))
        site.calls += 1
        site.tokens += call.tokens.input + call.tokens.output if call.tokens else 0
        if call.cost is None:
            site.unpriced += 1
        else:
            site.cost += call.cost
        if call.model:
            models[name][call.model] += 1
        samples[name].add(round)
        if watch is not None:
            watch(name, call)
    if not sites:
        raise InputError(" ".join(["the log has no call of a model that can be read.", *intake.skips()]))
    for name, units in _resorted(samples, sorter, sample).items():
        if name in sites:
            sites[name].sample = [[each.call for each in unit] for unit in units]
    for name, counts in models.items():
        sites[name].model = max(sorted(counts), key=counts.__getitem__)
    period = (intake.first, intake.last) if intake.first <= intake.last else None
    months = period and max(intake.last - intake.first, DAY) / MONTH
    ranked = sorted(sites.values(), key=lambda site: (-site.cost, -site.tokens, site.name))
    return Survey(ranked, months, [*intake.skips(), *intake.caveats()], period, intake.skipped.total())


def _resorted(samples: dict[str, Sample], sorter: Sorter, size: int) -> dict[str, Sample]:
    """A site may have split since a unit was drawn. It belongs where the gateway would now put it."""
    final = defaultdict[str, Sample](lambda: Sample(size))
    for unit in sorted((unit for each in samples.values() for unit in each), key=lambda unit: unit[0].key):
        sample = final[sorter.site_of(unit[0])]
        for round in unit:
            sample.add(round)
    return final


class _Intake:
    """Completes each call, and keeps count of what the log lacks."""

    def __init__(self, price: Callable[[LoggedCall], float | None]) -> None:
        self._price, self.first, self.last = price, math.inf, -math.inf
        self.skipped, self._first_lines = Counter[str](), dict[str, int]()  # by cause
        self._unpriced, self._estimated, self._untimed = Counter[str](), 0, 0

    def rounds(self, records: Iterable[LoggedCall | Skipped]) -> Iterator[Round]:
        for record in records:
            if isinstance(read := record if isinstance(record, Skipped) else self._round(record), Round):
                yield read
            else:
                self.skipped[read.cause] += 1
                self._first_lines.setdefault(read.cause, read.line)

    def skips(self) -> list[str]:
        return [
            f"Left out {counted(times, 'record')} ({'first ' if times > 1 else ''}at line {self._first_lines[cause]}): "
            f"{full_stop(cause)}"
            for cause, times in self.skipped.most_common()
        ]

    def caveats(self) -> Iterator[str]:
        if self._unpriced:
            named = ", ".join(model for model, _ in self._unpriced.most_common(MODELS_NAMED))
            more = len(self._unpriced) - MODELS_NAMED
            yield (
                f"Costs leave out {counted(self._unpriced.total(), 'call')} with no cost in the log and no known "
                f"price: {named}{f' and {more:,} more' if more > 0 else ''}."
            )
        if self._estimated:
            yield f"Tokens are estimated from the text for {counted(self._estimated, 'call')} with no count in the log."
        if (span := self.last - self.first) < 0:
            yield "The log has no times, so figures are for the whole log, and not for a month."
            return
        if span < DAY:
            yield "The log spans less than a day, and is taken for one day's traffic. A month may be far from this."
        elif span < WEEK:
            yield f"The log spans only {span / DAY:.1f} days, so figures for a month are rough."
        if self._untimed:
            yield f"The log has no time for {counted(self._untimed, 'call')}, taken to be within the span of the rest."

    def _round(self, given: LoggedCall) -> Round | Skipped:
        try:
            round = Round.of(given if given.tokens else replace(given, tokens=_estimate(given), estimated=True))
        except InputError:
            limits = f"{MAX_TEXT:,} characters, or its task type is not 1 to {MAX_LABEL} printable ones"
            return Skipped(given.line, f"the user's message is over {limits}")
        except MISSHAPEN:
            return Skipped(given.line, "a message has a part that is not in the form of a chat's")
        if given.cost is None:
            round.call = replace(round.call, cost=self._price(round.call))
        if round.call.cost is None:
            self._unpriced[(given.model or "(no model named)")[:MAX_LABEL]] += 1
        if given.tokens is None:
            self._estimated += 1
        if given.time is None:
            self._untimed += 1
        else:
            self.first, self.last = min(self.first, given.time), max(self.last, given.time)
        return round


def _estimate(call: LoggedCall) -> Tokens:
    return Tokens(measure(call.request).likely_tokens, written_tokens(call.reply["choices"]) if call.reply else 0)
