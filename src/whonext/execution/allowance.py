"""The limits on what proofs may spend, which all sites share. Where money is short, the largest saving gets it."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from whonext.core.shadow import ShadowSettings
from whonext.decisions.service import DecisionService
from whonext.rollouts.states import Cause

SHARE_OF_CAP = 0.5  # once so much of daily_cap is spent, the rest is left to live traffic and the drift check
OPEN_TO_ALL = 0.5  # of each limit. The rest goes to sites by what they could save
FORGOTTEN = 200  # claims by other sites, after which a site no longer seems to want any


class Claim(NamedTuple):
    site: str
    saving: float  # dollars a month, if its proof passes
    worst: float  # dollars, for this task's calls
    likely: float
    begun: bool = False  # it finishes a pair, so it needs no turn and no room in the share


class Allowance:
    def __init__(self, decisions: DecisionService, settings: ShadowSettings) -> None:
        self._decisions, self._settings, self._lock = decisions, settings, threading.Lock()
        self._in_flight: list[Claim] = []
        self._wanting: dict[str, tuple[float, int]] = {}  # by site: its saving, and the count of claims at its last
        self._claims = 0

    @property
    def daily_cap(self) -> float | None:
        cap = self._decisions.limits.daily_cap
        return None if cap is None else SHARE_OF_CAP * cap

    @property
    def has_budget_left(self) -> bool:
        """False with no `budget` too. Only then is a claim's worst case worth working out."""
        totals = self._decisions.journal.replica.peek().totals(self._decisions.member)
        return self._settings.budget is not None and totals.rollouts.proving < self._settings.budget

    @contextmanager
    def claim(self, claim: Claim) -> Iterator[Cause | None]:
        """Gives why its calls may not be made, or holds their cost while they are."""
        with self._lock:
            if (cause := self._refusal(claim)) is None:
                self._in_flight.append(claim)
        try:
            yield cause
        finally:
            if cause is None:
                with self._lock:
                    self._in_flight.remove(claim)

    def _refusal(self, claim: Claim) -> Cause | None:
        decisions, settings, used = self._decisions, self._settings, dict[Cause, float]()
        with decisions.journal.replica.read() as learned:
            totals = learned.totals(decisions.member)
            proving, shadowing, bill = totals.rollouts.proving, totals.rollouts.shadowing, totals.sites.baseline_bill
        claims = [claim, *self._in_flight]
        if settings.budget is not None:
            cause = Cause.UNAVAILABLE if self._in_flight else Cause.BUDGET_SPENT
            used[cause] = _part(proving + sum(each.worst for each in claims), settings.budget)
        if self.daily_cap is not None:
            today = sum(decisions.journal.store.balance(decisions.member, decisions.clock()))
            used[Cause.DAILY_CAP] = _part(today, self.daily_cap)
        if settings.share is not None and not claim.begun:
            used[Cause.SHARE_SPENT] = _part(shadowing + sum(each.likely for each in claims), settings.share * bill)
        rank = self._rank(claim)
        if spent := [cause for cause, part in used.items() if part > 1]:
            return spent[0]
        crowded = max(used.values(), default=0) > OPEN_TO_ALL + (1 - OPEN_TO_ALL) * rank
        return Cause.OTHERS_FIRST if crowded and not claim.begun else None

    def _rank(self, claim: Claim) -> float:
        """Its saving, as a share of the largest among the sites that want shadow calls."""
        self._claims += 1
        self._wanting[claim.site] = claim.saving, self._claims
        self._wanting = {site: each for site, each in self._wanting.items() if each[1] > self._claims - FORGOTTEN}
        largest = max(saving for saving, _ in self._wanting.values())
        return claim.saving / largest if largest else 1.0


def _part(spent: float, limit: float) -> float:
    return spent / limit if limit else math.inf
