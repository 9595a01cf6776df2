"""Passing on a request that is not for a reply, within the cap, and logging what it cost."""

from __future__ import annotations

import asyncio
import math
from functools import partial
from typing import TYPE_CHECKING

from whonext.core.episode import PendingSpend, new_id
from whonext.core.errors import BudgetExceeded, CallFailed, TaskFailed
from whonext.core.records import Relayed
from whonext.decisions.service import DecisionService
from whonext.execution.budget import Budget
from whonext.providers.stateless import RelayRequest
from whonext.providers.upstream import TIMEOUT, Upstream
from whonext.runtime.waiting import AWAITING

if TYPE_CHECKING:
    from whonext.providers.forwarding import Receiver


class Relay:
    def __init__(self, upstream: Upstream, decisions: DecisionService) -> None:
        self.upstream, self._decisions = upstream, decisions

    async def send(self, request: RelayRequest, receiver: Receiver, run: str | None = None) -> None:
        """Raises `BudgetExceeded` before sending, or `TaskFailed` if no whole reply came. `run` is a run's key."""
        # A team with no upstream is spared these imports.
        from whonext.providers.bill import Bill
        from whonext.providers.forwarding import Forwarding

        decisions, pending = self._decisions, PendingSpend(run=run)
        bill, call = Bill(self.upstream, request), Forwarding(self.upstream, request)
        budget = Budget.of(decisions, decisions.limits, pending)
        worst, entry = bill.worst_case() if budget else 0.0, None
        try:
            if budget is not None:
                await _reserve(budget, pending, worst, request.path)
            try:
                async with asyncio.timeout(TIMEOUT):
                    await call.run(receiver, bill.read)
            except (CallFailed, TimeoutError) as error:
                late = CallFailed("timeout", f"{self.upstream.address}: no whole reply within {TIMEOUT:g} s")
                failed = error if isinstance(error, CallFailed) else late
                raise TaskFailed(str(failed), failures={self.upstream.provider: failed}) from None
            finally:
                entry = self._entry(request, *(bill.total() if call.billed else (0.0, False)))
        finally:
            await decisions.journal.run_write(AWAITING, partial(self._settle, entry, budget, worst))

    def _entry(self, request: RelayRequest, cost: float | None, estimated: bool) -> Relayed:
        now = self._decisions.clock()
        return Relayed(
            member=self._decisions.member,
            time=now,
            id=new_id(now),
            endpoint=request.path,
            model=request.model,
            cost=cost or 0.0,
            estimated=estimated,
            priced=cost is not None,
        )

    def _settle(self, entry: Relayed | None, budget: Budget | None, worst: float) -> None:
        if entry is not None:
            self._decisions.journal.write(entry)
            if budget is not None:
                budget.settle(entry.cost, max(0.0, worst - entry.cost) if entry.estimated else 0.0)
        if budget is not None:
            budget.close()


async def _reserve(budget: Budget, pending: PendingSpend, worst: float, path: str) -> None:
    try:
        await budget.reserve(0.0, worst, TIMEOUT, AWAITING)
    except CallFailed as refused:
        if budget.trouble is not None:
            raise budget.trouble from None
        fix = ". Send it straight to the provider, or remove that limit" if worst == math.inf else ""
        message = f"/v1/{path} was not passed on: {refused}{fix}"
        raise BudgetExceeded(message, daily=pending.daily, of_run=pending.of_run) from None
