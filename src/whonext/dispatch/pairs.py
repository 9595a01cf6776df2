"""Asking two agents at once, where the plan would ask the second whatever the first said."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

from whonext.agents.caller import Attempt, Caller
from whonext.agents.waiting import AWAITING, Waiter
from whonext.core.errors import CallFailed
from whonext.core.task import Task
from whonext.learning.purse import Purse

WORTH_A_THREAD = 0.005  # seconds; a quicker reply is waited for
MAX_TYPES = 10_000  # on which an agent is remembered to give comparable answers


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


def note_reply(caller: Caller, task: Task, latency: float, *, comparable: bool) -> None:
    """What is expected of its next reply."""
    caller.latest_latency = latency
    if not comparable:
        caller.comparable.discard(task.task_type)
    elif len(caller.comparable) < MAX_TYPES:
        caller.comparable.add(task.task_type)


def seconds_for(pair: Sequence[Caller]) -> float:
    """Each may wait for its turn as long as for its reply."""
    return 2 * max(caller.agent.timeout or 0.0 for caller in pair)


async def call_both(pair: Sequence[Caller], attempts: Sequence[Attempt], task: Task, waiter: Waiter) -> None:
    """However this ends, both attempts have an outcome and are settled."""
    exits: list[BaseException] = []

    async def one(caller: Caller, attempt: Attempt) -> None:
        try:
            await caller.call(task, attempt, AWAITING)
        except (SystemExit, KeyboardInterrupt) as error:  # in a task, it would end the loop that all callers share
            exits.append(error)

    async def both() -> None:
        async with asyncio.TaskGroup() as calls:
            for caller, attempt in zip(pair, attempts, strict=True):
                calls.create_task(one(caller, attempt))

    left = CallFailed("cancelled", "the caller cancelled the task")
    try:
        await waiter.awaitable(both(), seconds_for(pair))
    except TimeoutError:
        left = CallFailed("timeout", "no reply within its timeout")
    finally:
        for caller, attempt in zip(pair, attempts, strict=True):
            if attempt.reply is None:
                attempt.failed = attempt.failed or left
            caller.settle(attempt)
    if exits:
        raise exits[0]
