"""A task taken a step at a time, for hosts that run the agents themselves and keep its progress as data."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import EllipsisType
from typing import Any, NamedTuple

import msgspec

from whonext.agents.attempt import Attempt
from whonext.agents.spans import begin_agent, end_agent
from whonext.core.episode import SUPERVISOR, EpisodeState, SampledAction
from whonext.core.errors import CallFailed, InputError, TaskFailed, Unanswered
from whonext.core.records import STOP, Ending, Step
from whonext.core.settings import check_number
from whonext.core.task import Reply, Result, Task
from whonext.core.text import encodable
from whonext.core.users import serving
from whonext.execution import spans
from whonext.execution.executor import RunOptions, TaskExecutor
from whonext.execution.runner import EpisodeRunner
from whonext.runtime.redaction import redacted
from whonext.runtime.waiting import BLOCKING, run_sync

Progress = dict[str, Any]
"""JSON data. Its "id" is the episode's, its "next" is the agent to run, or None, and its "reason" is what the check
said of the latest reply, or None. The rest is whonext's own."""


class _ProgressData(msgspec.Struct, rename={"state": "draft"}):
    id: str
    state: EpisodeState
    options: dict[str, Any]
    next: str | None = None
    choice: SampledAction | None = None
    ceiling: float = 0.0
    reason: str | None = None


class Stepwise:
    def __init__(self, executor: TaskExecutor) -> None:
        self._executor, self._resources = executor, executor.resources

    def begin(self, task: Task, options: RunOptions) -> Progress:
        state = self._executor.begin(task, options)
        state.text = encodable(task.text)
        return _put_down(_ProgressData(state.id, state, dict(options)))

    def choose(self, progress: Progress, forced: str | EllipsisType | None, cost: float) -> Progress:
        check_number("cost", cost, zero=True)
        data, runner = self._take_up(progress)
        state, wanted = data.state, None
        if forced is not ...:
            wanted = STOP if forced is None else forced
            state.release, state.assignments, state.explore = SUPERVISOR, (), False
            state.arm = state.proven = None
        state.overhead += cost
        state.pending.spent += cost
        while data.choice is None and state.ended is None and (choice := run_sync(runner.decide(wanted))):
            client, attempt = self._resources.clients[choice.action], Attempt(runner.budget)
            try:
                run_sync(client.reserve(runner.available.task_for(client), attempt, BLOCKING))
                if client.profile.side_effects:
                    run_sync(runner.log_start(client))
                data.next, data.choice, data.ceiling = choice.action, choice, attempt.ceiling
            except CallFailed as refusal:
                runner.available.leave_out(client.name, refusal)
        return _put_down(data)

    def report(self, progress: Progress, outcome: Reply | str | CallFailed, latency: float) -> Progress:
        data, runner = self._take_up(progress)
        if data.choice is None:
            raise InputError("there is no step to report on; call choose first")
        attempt = Attempt(runner.budget, latency=float(latency), started=True, ceiling=data.ceiling, needs_content=True)
        if isinstance(outcome, CallFailed):
            attempt.failed, outcome.args = outcome, (redacted(str(outcome)),)
        else:
            attempt.reply = Reply(outcome) if isinstance(outcome, str) else outcome
        client, attempt.choice = self._resources.clients[data.choice.action], data.choice
        client.settle(attempt, reported=True)
        with spans.part("step", self._resources.decisions, data.id, attempt.latency):
            end_agent(begin_agent(client.agent, runner.task, attempt, attempt.latency), attempt, with_usage=False)
            run_sync(runner.record(data.choice, attempt))
        if runner.budget is not None:  # the host may be slow to go on, and others must see the true cost meanwhile
            run_sync(runner.budget.declare(BLOCKING))
        data.next = data.choice = None
        return _put_down(data)

    def step(self, progress: Progress) -> Progress:
        data, runner = self._take_up(progress)
        if data.choice is None:
            raise InputError("there is no step to take; call choose first")
        outside = serving.set(data.state.users)
        try:
            with spans.part("step", self._resources.decisions, data.id):
                run_sync(runner.call(data.choice))
        except BaseException:  # the host never gets this progress, so what was spent is logged now
            with suppress(Unanswered):
                self.finish(_put_down(data), True, None)
            raise
        finally:
            serving.reset(outside)
        data.next = data.choice = None
        return _put_down(data)

    def finish(self, progress: Progress, cancelled: bool, returned: int | None) -> Result:
        data, runner = self._take_up(progress)
        if cancelled:
            data.state.ended = "cancelled"
        if not self._resources.decisions.journal.has(data.id):
            options: Any = data.options
            return run_sync(self._executor.traced(runner, partial(runner.finish, returned), options))
        if (result := self._executor.load_results([data.id]).get(data.id)) is None:
            raise TaskFailed("no agent gave a reply", data.id, sum(step.cost for step in data.state.steps))
        chosen = data.state.steps[result.step]
        return replace(result, text=chosen.text or "", answer=chosen.answer, steps=tuple(data.state.steps))

    def _take_up(self, progress: Progress) -> tuple[_ProgressData, EpisodeRunner]:
        try:
            data = msgspec.convert(progress, _ProgressData)
        except msgspec.ValidationError as error:
            raise InputError(f"that is not progress from Team.begin: {error}") from None
        state = data.state
        if gone := {state.only, data.next, *(step.agent for step in state.steps)} - {None, *self._resources.clients}:
            raise InputError(f"this task was begun with the agent {gone.pop()!r}, which the team no longer has")
        task_type = None if state.context.task_type == state.site else state.context.task_type
        task = Task(state.text or "", task_type, metadata=data.options.get("metadata") or {}, site=state.site)
        return data, EpisodeRunner(self._resources, task, state, BLOCKING)


def history_of(progress: Progress) -> list[Step]:
    """The steps that have replied."""
    return [step for step in msgspec.convert(progress, _ProgressData).state.steps if step.failure is None]


class Standing(NamedTuple):
    step: int  # the number of the next one
    next: str | None
    probability: float | None
    ended: Ending | None
    reason: str | None


def standing_of(progress: Progress) -> Standing:
    data = msgspec.convert(progress, _ProgressData)
    probability = None if data.choice is None else data.choice.probability
    return Standing(len(data.state.steps), data.next, probability, data.state.ended, data.reason)


def _put_down(data: _ProgressData) -> Progress:
    data.reason = next((step.reason for step in reversed(data.state.steps) if step.failure is None), None)
    try:
        progress: Progress = msgspec.json.decode(msgspec.json.encode(data))
    except TypeError as error:
        raise InputError(f"metadata must be JSON data, since it is kept with the progress: {error}") from None
    return progress
