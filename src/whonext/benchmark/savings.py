"""From a log alone: its call sites, what each costs, and what caching or a cheaper model could save there."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from whonext.benchmark.rates import Rates
from whonext.benchmark.survey import SiteSurvey, survey
from whonext.caching.hindsight import Hindsight
from whonext.core.sites import shown_name
from whonext.core.text import moment
from whonext.datasets.logs.calls import LoggedCall, Skipped
from whonext.reports.caching import LEAST_TASKS, WORTH_TELLING
from whonext.sites.unlogged import UnloggedSites


@dataclass(slots=True)
class _Savings:
    """A site's, in dollars for the whole log. None is what the log and the prices can't tell."""

    caching: float | None = None
    reordered: float = 0.0
    cheaper: float | None = None
    cheaper_models: Counter[str] = field(default_factory=Counter)  # with their calls
    caches_unasked: bool = False  # some of its models need no marker


class _Reckoning:
    def __init__(self, rates: Rates, hindsight: Hindsight) -> None:
        self._rates, self._hindsight = rates, hindsight
        self.sites = defaultdict[str, _Savings](_Savings)
        self.unknown_models = Counter[str]()  # of calls whose cost is in the log

    def add(self, name: str, call: LoggedCall) -> None:
        """Savings are in proportion to the logged cost, which may be at other prices than the list's."""
        site, model = self.sites[name], self._rates.model(call.model)
        if call.cost is None or call.tokens is None:
            return
        if model is None:
            self.unknown_models[call.model or "(no model named)"] += 1
            return
        scale = call.cost / listed if (listed := model.cost(call)) else 0.0
        site.cheaper = site.cheaper or 0.0
        if model.cheapest is not None and scale:
            site.cheaper += max(call.cost - scale * (model.cheapest.cost(call) or 0.0), 0.0)
            site.cheaper_models[model.cheapest.name] += 1
        if call.time is not None:
            site.caching = 0.0
            if model.cache is not None:
                site.caches_unasked = site.caches_unasked or model.cache.rules.marker is None
                body = call.request if call.native is None else call.native.body
                self._hindsight.add(name, model.name, model.cache, body, call.tokens, call.time, scale)

    def finish(self) -> None:
        for name, saving in self._hindsight.savings():
            site = self.sites[name]
            site.caching, site.reordered = (site.caching or 0.0) + saving.cached, site.reordered + saving.reordered

    def notes(self) -> Iterable[str]:
        if self.unknown_models:
            names = ", ".join(name for name, _ in self.unknown_models.most_common(5))
            yield (
                f"Savings leave out models with no known price: {names}. "
                "To count one, give it a price as an agent in whonext.toml."
            )
        if any(site.caches_unasked and site.caching for site in self.sites.values()):
            yield (
                "Some of these models cache with no markers, yet the log shows no cached tokens for them. "
                "If it only omits those, you have that saving already."
            )


def report_on(records: Iterable[LoggedCall | Skipped], rates: Rates) -> dict[str, Any]:
    """Dollars are for a month, or for the whole log if `months` is None."""
    found = UnloggedSites()
    with closing(Hindsight()) as hindsight:
        reckoning = _Reckoning(rates, hindsight)
        surveyed = survey(records, found.locate, rates.cost, 1, reckoning.add)
        reckoning.finish()
    bill, tokens = sum(site.cost for site in surveyed.sites), sum(site.tokens for site in surveyed.sites)

    def monthly(dollars: float | None) -> float | None:
        return None if dollars is None else dollars / (surveyed.months or 1.0)

    def row(site: SiteSurvey) -> dict[str, Any]:
        could, is_priced = reckoning.sites[site.name], site.unpriced < site.calls
        is_telling = site.calls >= LEAST_TASKS and could.reordered > WORTH_TELLING * site.cost
        share = site.cost / bill if bill else site.tokens / max(tokens, 1)
        return {
            "name": shown_name(site.name),
            "template": found.excerpt(site.name, site.sample[0][0].task) if site.sample else None,
            "model": site.model,
            "calls": site.calls,
            "unpriced_calls": site.unpriced,
            "tokens": site.tokens,
            "spent": site.cost if is_priced else None,
            "cost": monthly(site.cost if is_priced else None),
            "bill_share": share if is_priced or not bill else None,
            "saving_by_caching": monthly(could.caching),
            "saving_if_reordered": monthly(could.reordered if is_telling else None),
            "cheaper_model": max(sorted(could.cheaper_models), key=could.cheaper_models.__getitem__, default=None),
            "most_saving_by_cheaper_model": monthly(could.cheaper),
        }

    since, until = map(moment, surveyed.period) if surveyed.period else (None, None)
    return {
        "calls": sum(site.calls for site in surveyed.sites),
        "skipped": surveyed.skipped,
        "since": since,
        "until": until,
        "months": surveyed.months,
        "shares_by": "cost" if bill else "tokens",
        "sites": [*map(row, surveyed.sites)],
        "notes": [*surveyed.notes, *reckoning.notes()],
    }
