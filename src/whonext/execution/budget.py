"""Hard limits on spending. Each call reserves the most that it could cost before it starts."""

from __future__ import annotations

import math
import secrets
from contextlib import suppress
from functools import partial
from time import monotonic

from whonext.core.episode import PendingSpend
from whonext.core.errors import CallFailed, StoreError, UnknownEpisode
from whonext.core.goals import SpendLimits
from whonext.core.records import Episode
from whonext.core.store import Reservation, Store
from whonext.decisions.service import DecisionService
from whonext.learning.aggregates.runs import PASS_MARK, Run
from whonext.learning.feedback import effective_score, latest_in_run, load_episodes
from whonext.learning.journal import Journal
from whonext.runtime.waiting import ExecutionMode

ROUNDING = 1 + 1e-12  # so that three calls at 0.1 fit a cap of 0.3
PATIENCE = 10.0  # seconds to wait for room that other calls have reserved and may not use
GRACE = 30.0  # seconds past a call's time limit, after which its worker is taken for dead
UNTIMED_HOLD = 3600.0  # seconds, for a call with no time limit
FIRST_CALLS = 20  # of an attempt, among which is the first reply, under which its score is kept


class Budget:
    """The money of one episode, or of one judge's call. Its hold in the store stands until its cost is in the log.

    So the hold of a worker that dies stands for good, and is the record of what that worker may have spent.
    """

    def __init__(self, journal: Journal, member: str, limits: SpendLimits, pending: PendingSpend) -> None:
        self._journal, self._member, self._limits, self._pending = journal, member, limits, pending
        # Sub-agents call at once, on any worker. So a run has an account of its own in the store.
        self._run = _account(member, pending.run) if limits.max_run_cost is not None and pending.run else None
        self._shared = limits.daily_cap is not None or self._run is not None
        self.trouble: StoreError | None = None  # why the cap could not be checked

    @classmethod
    def of(cls, decisions: DecisionService, limits: SpendLimits, pending: PendingSpend) -> Budget | None:
        return None if limits == SpendLimits() else cls(decisions.journal, decisions.member, limits, pending)

    def room(self) -> float:
        """What is left, if the calls that others have in flight turn out to cost nothing."""
        if not self._shared:
            return self._task_room()
        pending, cap, today = self._pending, self._limits.daily_cap, math.inf
        try:
            with self._journal.writing() as store:
                if self._run is not None:
                    self._read_run(store, self._run)
                if cap is not None:
                    today = cap * ROUNDING - store.balance(self._member, self._journal.clock(), pending.hold).spent
        except StoreError as error:
            self.trouble = error
            return 0.0
        return min(self._task_room(), max(0.0, today - pending.spent - pending.unconfirmed))

    async def reserve(self, so_far: float, worst: float, seconds: float | None, mode: ExecutionMode) -> None:
        """Hold `worst` for a call, in an attempt that has cost `so_far`. Raises CallFailed if that doesn't fit."""
        if so_far + worst > self._task_room():
            raise self.refusal(worst)
        if not self._shared or not worst:
            return
        self._pending.hold = self._pending.hold or secrets.token_hex(12)
        deadline, pause = monotonic() + PATIENCE, 0.005
        hold = partial(
            self._try, self._pending.hold, self._pending.spent + self._pending.unconfirmed + so_far, worst, seconds
        )
        while not await self._journal.run_write(mode, hold):
            if monotonic() > deadline:
                raise self.refusal(worst)
            await mode.sleep(pause)
            pause = min(2 * pause, 0.1)

    def reserve_if_free(self, worst: float, seconds: float) -> bool:
        """As `reserve`, for a caller that would rather do without than wait."""
        if worst > self.room():
            return False
        if not self._shared or not worst:
            return True
        self._pending.hold = self._pending.hold or secrets.token_hex(12)
        try:
            return self._try(self._pending.hold, self._pending.spent + self._pending.unconfirmed, worst, seconds)
        except CallFailed:
            return False

    def settle(self, cost: float, unconfirmed: float) -> None:
        """`unconfirmed` is what a call may yet be billed, beyond its estimate. The day's cap bears it."""
        self._pending.spent += cost
        self._pending.unconfirmed += unconfirmed

    async def declare(self, mode: ExecutionMode) -> None:
        """Let others see now what was spent with nothing held for it, and not only once it is logged."""
        if self._shared and self._pending.spent:
            self._pending.hold = self._pending.hold or secrets.token_hex(12)
            with suppress(CallFailed):
                spent = self._pending.spent + self._pending.unconfirmed
                await self._journal.run_write(mode, partial(self._try, self._pending.hold, spent, 0.0, None))

    def close(self) -> None:
        """Call it after the cost is logged. If the store is failing, the hold stands until the cost has reached it."""
        pending, later = self._pending, self._journal.after_writes
        store, now, spent = self._journal.store, self._journal.clock(), pending.spent + pending.unconfirmed
        if pending.hold is not None:
            later(partial(store.release, pending.hold, self._member, now, pending.unconfirmed))
        if self._run is not None and (pending.hold is not None or spent):
            id = f"{pending.hold or secrets.token_hex(12)} run"
            if pending.hold is None:  # a charge takes the place of a hold, so that a repeat of it does nothing
                later(partial(self._hold_for_run, id, self._run, spent))
            later(partial(store.charge_run, id, self._run, now, spent))

    def refusal(self, worst: float) -> CallFailed:
        could = f"a call could cost ${worst:.4g}" if worst < math.inf else "a call's cost has no known bound"
        if worst > self._task_room() or self._limits.daily_cap is None:
            task, run, before = self._limits.max_task_cost, self._limits.max_run_cost, self._pending.before
            if task is not None and (run is None or task < run - before):
                return CallFailed("budget", f"{could}, which passes max_task_cost (${task:g})")
            self._pending.of_run = True
            return CallFailed("budget", f"{could}, and the run has spent ${before:.4g} of max_run_cost (${run:g})")
        self._pending.daily = True
        cap = f"daily_cap (${self._limits.daily_cap:g}, renewed at 00:00 UTC)"
        return CallFailed("budget", f"{could}, which is more than is left of {cap}")

    def _task_room(self) -> float:
        task, run = ((limit or math.inf) * ROUNDING for limit in self._limits[1:])
        return max(0.0, min(task, run - self._pending.before) - self._pending.spent - self._pending.unconfirmed)

    def _try(self, id: str, spent: float, worst: float, seconds: float | None) -> bool:
        now, member, cap = self._journal.clock(), self._member, self._limits.daily_cap
        held = Reservation(id, member, spent, 0.0, now + (seconds or UNTIMED_HOLD) + GRACE)
        try:
            with self._journal.writing() as store:
                room = free = math.inf  # once the calls in flight have ended, at best; and now
                if cap is not None:
                    others = store.balance(member, now, id)
                    room = cap * ROUNDING - others.spent - spent
                    free = room - others.held
                if self._run is not None:
                    left = (self._limits.max_run_cost or 0) * ROUNDING - self._read_run(store, self._run)
                    store.hold(of_run := held._replace(id=f"{id} run", member=self._run))
                    room, free = min(room, left - spent), min(free, left - store.unlogged(self._run, math.inf))
                    store.hold(of_run._replace(held=worst if worst <= free else 0.0))
                store.hold(held._replace(held=worst if worst <= free else 0.0))
        except StoreError as error:
            self.trouble = error
            limit = "max_run_cost" if cap is None else "daily_cap"
            raise CallFailed("budget", f"{limit} can't be kept: {error}") from error
        if worst > room:
            raise self.refusal(worst)
        return worst <= free

    def _read_run(self, store: Store, account: str) -> float:
        """Its account lacks what was spent with no limit set, which the log shows for the latest runs."""
        spent = store.open_run(account, self._journal.clock(), self._pending.before)
        self._pending.before = max(self._pending.before, spent)
        return self._pending.before

    def _hold_for_run(self, id: str, account: str, spent: float) -> None:
        with self._journal.store.transaction():
            self._read_run(self._journal.store, account)
            self._journal.store.hold(Reservation(id, account, spent, 0.0, self._journal.clock() + GRACE))


def renew_session(decisions: DecisionService, name: str, key: str, last: Run | None) -> None:
    """Give a session its whole limit again if its last run has passed. `last` is None if that is no longer tracked."""
    journal = decisions.journal
    if last is None:
        passed = _passed_in_log(decisions, name, key)
    else:
        passed = None if last.score is None or last.failed else last.id
    if passed is not None:
        account = _account(decisions.member, key)
        journal.after_writes(partial(journal.store.restart_run, account, journal.clock(), passed))


def _passed_in_log(decisions: DecisionService, name: str, key: str) -> str | None:
    """The id of the session's last attempt, if that is known to have passed."""
    store = decisions.journal.store

    def is_ours(call: Episode) -> bool:
        return call.member == decisions.member and call.run is not None and call.run.key == key

    try:
        attempt = latest_in_run(store, name, is_ours).run
        assert attempt is not None
        calls = [call.id for _, call in store.in_run(attempt.id, FIRST_CALLS) if isinstance(call, Episode)]
        records = load_episodes(store, calls).values()
    except (UnknownEpisode, StoreError):
        return None
    with decisions.journal.replica.read() as learned:
        weights = learned.weights.get(decisions.member, {})
        scores = [effective_score(record, learned.invalidations, weights) for record in records]
    return attempt.id if any(score is not None and score >= PASS_MARK for score in scores) else None


def _account(member: str, key: str) -> str:
    return f"{member} run {key}"
