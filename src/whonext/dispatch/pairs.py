"""Asking two agents at once, where the plan would ask the second whatever the first said."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

from whonext.agents.caller import Attempt, Caller
from whonext.agents.waiting import AWAITING, Waiter
from whonext.core.errors import CallFailed
from whonext.core.task import Task
from whonext.learning.journal import Journal
from whonext.learning.purse import Purse

WORTH_A_THREAD = 0.005  # seconds; a quicker reply is waited for


class Prepaid:
    """Funds for calls whose worst cases are already held."""

    def __init__(self, purse: Purse) -> None:
        self.settle, self.declare = purse.settle, purse.declare

    async def reserve(self, so_far: float, worst: float, seconds: float | None, waiter: Waiter) -> None:
        pass


def stands_alone(caller: Caller) -> bool:
    """Its call is one round that changes nothing, and may leave the caller's thread."""
    agent = caller.agent
    return not (agent.has_side_effects or agent.tools or agent.servers) and agent.timeout is not None


async def hold_for(pair: Sequence[Caller], task: Task, purse: Purse, journal: Journal, waiter: Waiter) -> bool:
    """Reserve for both, since a purse has one hold. False if there is room only for one at a time."""
    worst = sum(caller.worst_case(task) for caller in pair)
    seconds = 2 * max(caller.agent.timeout or 0.0 for caller in pair)  # each may wait as long again for its turn
    if worst > await journal.soon(waiter, purse.room):
        return False
    try:
        await purse.reserve(0.0, worst, seconds, waiter)
    except CallFailed:
        return False
    return True


async def call_both(pair: Sequence[Caller], attempts: Sequence[Attempt], task: Task, waiter: Waiter) -> None:
    async def both() -> None:
        async with asyncio.TaskGroup() as calls:
            for caller, attempt in zip(pair, attempts, strict=True):
                calls.create_task(caller.call(task, attempt, AWAITING))

    await waiter.awaitable(both(), None)
