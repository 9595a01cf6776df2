"""A supervisor that is a function, driving a team a step at a time."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from time import perf_counter

import msgspec
from msgspec.structs import replace

from whonext.core.errors import CallFailed, ConfigError, InputError, Unanswered
from whonext.core.records import Step
from whonext.core.settings import check_number
from whonext.core.task import Result, Task
from whonext.core.text import encodable
from whonext.execution.stepwise import Progress
from whonext.experiments.environment import Environment
from whonext.experiments.records import Case, Run
from whonext.runtime.redaction import describe, redacted
from whonext.runtime.waiting import BLOCKING, run_sync
from whonext.team import Team


@dataclass(frozen=True, slots=True)
class Decision:
    """What a supervisor returns where an agent's name, or None to stop, is not all that it has to say."""

    agent: str | None
    cost: float = 0.0  # dollars, for making this decision
    returned: int | None = None  # on stopping, the index in task.history of the reply; the default is the last

    def __post_init__(self) -> None:
        check_number("a decision's cost", self.cost, zero=True)


Decide = Callable[[Task], Decision | str | Awaitable[Decision | str | None] | None]


def supervise(environment: Environment, team: Team, decide: Decide, case: Case) -> Run:
    progress = team.begin(case.text, case.task_type, **case.options)
    overhead, thinking, cut_short, error = 0.0, 0.0, None, None
    while True:
        steps = msgspec.convert(progress["draft"]["steps"], tuple[Step, ...])
        replies = [index for index, step in enumerate(steps) if step.failure is None]
        start = perf_counter()
        try:
            decision = _ask(decide, Task(case.text, case.task_type, steps, case.metadata), environment.names, replies)
        except Exception as failed:
            cause = redacted(str(failed)) if isinstance(failed, ConfigError) else describe(failed)
            error = f"the supervisor failed: {cause}"
            decision = Decision(None, (failed.cost or 0.0) if isinstance(failed, CallFailed) else 0.0)
        overhead, thinking = overhead + decision.cost, thinking + perf_counter() - start
        progress = _choose(team, progress, decision, bool(replies))
        if progress["next"] is None:
            break
        progress = team.step(progress)
    if decision.agent is not None:
        asked = any(step.agent == decision.agent for step in steps)
        cut_short = "repeat" if asked else "max_steps" if len(replies) >= environment.max_steps else "unavailable"
    if not steps and error is None:
        why = f"{decision.agent} was not available" if decision.agent else "it stopped before any agent was asked"
        error = f"the supervisor got no reply: {why}"
    returned = replies[-1] if replies and decision.returned is None else decision.returned
    try:
        outcome: Result | Unanswered = team.finish(
            progress, cancelled=bool(error), returned=None if error else returned
        )
    except Unanswered as unanswered:
        outcome = unanswered
    run = environment.run_of(team, case, outcome)
    return replace(
        run,
        cost=sum(step.cost for step in steps) + overhead,
        overhead=overhead,
        seconds=None if run.seconds is None else run.seconds + thinking,
        error=encodable(error) if error else run.error,
        cut_short=cut_short,
    )


def _choose(team: Team, progress: Progress, decision: Decision, can_stop: bool) -> Progress:
    """A choice that is not on offer ends the task."""
    try:
        return (
            team.choose(progress, forced=decision.agent, cost=decision.cost) if decision.agent or can_stop else progress
        )
    except InputError:
        return team.choose(progress, forced=None, cost=decision.cost) if can_stop else progress


def _ask(decide: Decide, task: Task, names: tuple[str, ...], replies: list[int]) -> Decision:
    given = decide(task)
    if inspect.isawaitable(given):
        given = run_sync(BLOCKING.awaitable(given, None))
    decision = given if isinstance(given, Decision) else Decision(given)
    if decision.agent is not None and decision.agent not in names:
        raise ConfigError(f"it must return one of {', '.join(names)}, or None to stop, not {decision.agent!r:.60}")
    if decision.returned is not None and decision.returned not in replies:
        raise ConfigError(f"returned must be the index of a reply in task.history, not {decision.returned!r:.60}")
    return decision
