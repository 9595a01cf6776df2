"""Asking two agents at once, where the plan would ask the second whatever the first said."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from whonext.agents.attempt import Attempt
from whonext.agents.client import AgentClient
from whonext.core.episode import EpisodeState, SampledAction
from whonext.core.errors import CallFailed
from whonext.core.records import STOP, Step
from whonext.core.task import Task
from whonext.execution.availability import Availability
from whonext.execution.budget import Budget
from whonext.execution.recorder import Recorder
from whonext.execution.resources import Resources
from whonext.runtime.waiting import AWAITING, ExecutionMode

WORTH_A_THREAD = 0.005  # seconds; a quicker reply is waited for


class ReservedBudget:
    """Funds for calls whose worst cases are already held."""

    def __init__(self, budget: Budget) -> None:
        self.settle, self.declare = budget.settle, budget.declare

    async def reserve(self, so_far: float, worst: float, seconds: float | None, mode: ExecutionMode) -> None:
        pass


class Speculation:
    """With no check, a lone reply tells nothing. So the second choice is drawn before the first reply comes."""

    def __init__(self, team: Resources, state: EpisodeState, available: Availability, recorder: Recorder) -> None:
        self._recorder = recorder
        self._team, self._state, self._available = team, state, available
        self._second: SampledAction | None = None

    async def call_pair(
        self,
        first: SampledAction,
        max_steps: int,
        budget: Budget | None,
        mode: ExecutionMode,
        record: Callable[[SampledAction, Attempt], None],
    ) -> bool:
        """Ask the second agent beside the first. False, with nothing called, where they must go in turn."""
        second = None if self._state.steps else self._draw_second(first, max_steps)
        if second is None or not self._may_join(second):
            return False
        pair, task = [self._available.able[choice.action] for choice in (first, second)], self._available.task
        if min(client.latest_latency for client in pair) < WORTH_A_THREAD:
            return False
        markers = [*map(self._recorder.markers_for, pair)]
        if budget:  # one reservation for both
            worst = sum(client.worst_case(task, markers=its) for client, its in zip(pair, markers, strict=True))
            reserve = partial(budget.reserve_if_free, worst, _seconds_for(pair))
            if not await self._team.decisions.journal.run_write(mode, reserve):
                return False
        attempts, self._second = [Attempt(budget and ReservedBudget(budget), needs_content=True) for _ in pair], None
        attempts[0].choice, attempts[1].choice = first, second
        attempts[0].markers, attempts[1].markers = markers
        try:
            await _call_both(pair, attempts, task, mode)
        finally:
            record(first, attempts[0])
            record(self._as_it_stands(second), attempts[1])
            self._state.steps[-1] = replace(self._state.steps[-1], together=True)
        return True

    def take(self, offered: tuple[str, ...]) -> SampledAction | None:
        """The second choice, if it was drawn early. It stands in any case, so that timing changes no choice."""
        choice, self._second, steps = self._second, None, self._state.steps
        if choice is None or choice.action not in offered or len(steps) != 1:
            return None
        if steps[0].answer_id is None and not self._may_join(choice):
            return None
        self._state.stop = choice if choice.action == STOP else None
        return self._as_it_stands(choice)

    def _draw_second(self, first: SampledAction, max_steps: int) -> SampledAction | None:
        client = self._available.able[first.action]
        comparable = self._available.task.task_type in client.comparable
        if not comparable or max_steps < 2 or self._team.check or not _stands_alone(client):
            return None
        supposed = Step(*first, version=client.profile.version, answer_id=0)
        offered = (*[name for name in self._available.untried if name != first.action], STOP)
        self._second = self._team.decisions.speculate_next(self._state, supposed, offered, max_steps - 1)
        return self._second

    def _may_join(self, choice: SampledAction) -> bool:
        client = self._available.able.get(choice.action)
        return client is not None and _stands_alone(client) and not client.agent.sees_history

    def _as_it_stands(self, second: SampledAction) -> SampledAction:
        """It was drawn for a comparable first reply. After any other first step it is no choice, but a given."""
        return SampledAction.only(second.action) if self._state.steps[0].answer_id is None else second


def _stands_alone(client: AgentClient) -> bool:
    """Its call is one round that changes nothing, and may leave the caller's thread."""
    return client.agent.is_harmless and client.agent.timeout is not None


def _seconds_for(pair: Sequence[AgentClient]) -> float:
    """Each may wait for its turn as long as for its reply."""
    return 2 * max(client.agent.timeout or 0.0 for client in pair)


async def _call_both(pair: Sequence[AgentClient], attempts: Sequence[Attempt], task: Task, mode: ExecutionMode) -> None:
    """However this ends, both attempts have an outcome and are settled."""
    exits: list[BaseException] = []

    async def one(client: AgentClient, attempt: Attempt) -> None:
        try:
            await client.call(task, attempt, AWAITING)
        except (SystemExit, KeyboardInterrupt) as error:  # in a task, it would end the loop that all callers share
            exits.append(error)

    async def both() -> None:
        async with asyncio.TaskGroup() as calls:
            for client, attempt in zip(pair, attempts, strict=True):
                calls.create_task(one(client, attempt))

    left = CallFailed("cancelled", "the caller cancelled the task")
    try:
        await mode.awaitable(both(), _seconds_for(pair))
    except TimeoutError:
        left = CallFailed("timeout", "no reply within its timeout")
    finally:
        for client, attempt in zip(pair, attempts, strict=True):
            if attempt.reply is None:
                attempt.failed = attempt.failed or left
            client.settle(attempt)
    if exits:
        raise exits[0]
