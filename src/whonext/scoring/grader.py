"""One way to get a score for a reply, from a function or from a judge."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from whonext.agents.agent import Agent
from whonext.agents.attempt import Attempt
from whonext.agents.client import AgentClient
from whonext.agents.limits import RateLimiter
from whonext.core import scores
from whonext.core.errors import ConfigError
from whonext.core.scores import Score
from whonext.core.task import Reply, Task
from whonext.runtime.waiting import ExecutionMode
from whonext.scoring.judge import Judge
from whonext.scoring.material import asking
from whonext.wire.chat import calls_in, message_for, with_calls

MAX_REASON = 8000  # characters


@dataclass(frozen=True, slots=True)
class Verdict:
    """What a scoring function returns when its work cost money, or a check when it has a reason for the next agent.

    Under a cap, give such a function a `max_cost` attribute. Without one, its most expensive call so far is reserved.
    """

    score: Score | None
    cost: float = 0.0
    reason: str | None = None


ScoreFunction = Callable[[Task, Reply], Score | Verdict | Awaitable[Score | Verdict | None] | None]
GraderSpec = Judge | Agent | str | ScoreFunction


class GradingInput(NamedTuple):
    task: Task
    reply: Reply
    role: str | None  # the instructions of the agent that replied


class Grader:
    """A judge is an agent that is asked for a verdict, and a function is made into one, so both are called alike."""

    def __init__(self, spec: GraderSpec, setting: str, clock: Callable[[], float], *, capped: bool) -> None:
        self.judge = Judge(spec) if isinstance(spec, Agent | str) else spec if isinstance(spec, Judge) else None
        self.sample = self.judge.sample if self.judge else 1.0
        self._first = RateLimiter(1, None, clock) if self.judge is None and not hasattr(spec, "max_cost") else None
        if self.judge is not None:
            agent = self.judge.agent
            if isinstance(agent, Agent) and agent.servers:
                raise ConfigError(f"a {setting} can't use MCP servers; take mcp off {agent.name!r}")
            self.client = AgentClient(
                Agent(setting, model=agent) if isinstance(agent, str) else agent, clock, capped=capped
            )
        elif callable(spec) and _takes_two(spec):
            self.client = AgentClient(
                Agent(setting, call=_as_agent(spec), max_cost=getattr(spec, "max_cost", 0.0)), clock
            )
        else:
            raise ConfigError(f"{setting} must be a Judge, a model's name, or a function of (task, reply)")

    @classmethod
    def by_model_of(cls, client: AgentClient) -> Grader:
        """A judge that shares the agent's connection and limits, and has none of its instructions."""
        grader = cls.__new__(cls)
        grader.client = client.bare()
        grader.judge, grader.sample, grader._first = Judge(grader.client.agent), 1.0, None
        return grader

    def task_for(self, graded: GradingInput) -> Task:
        if self.judge is not None:
            return _asking(self.judge.question(*graded), graded.task)
        if calls := calls_in(message_for(graded.reply)):
            graded = graded._replace(reply=replace(graded.reply, text=with_calls(graded.reply.text, calls)))
        return Task("grade", metadata={"material": graded})

    def tasks_for(self, graded: Sequence[GradingInput], reference: object = None) -> list[Task]:
        """For several replies to one task. A `Judge` sees them side by side."""
        if self.judge is None:
            return [*map(self.task_for, graded)]
        task, _, role = graded[0]
        return [_asking(self.judge.side_by_side(task, [each.reply for each in graded], role, reference), task)]

    def blind_to(self, graded: Sequence[GradingInput]) -> str | None:
        """Why a `Judge` can't be shown all that the replies rest on."""
        if self.judge is None:
            return None
        if (native := graded[0].task.native) is not None and native.lost:
            return f"{native.lost} can't be shown to it"
        return self.client.unfit(self.tasks_for(graded)[0])

    async def grade(
        self, graded: GradingInput, attempt: Attempt, mode: ExecutionMode
    ) -> float | dict[str, float] | None:
        """None is no score: the call failed (see the attempt), the verdict is unreadable, or the function passed."""
        # Until a function has run once under a cap, its cost is unknown, so only one such call is risked at a time.
        first = self._first if attempt.funds is not None else None
        if first is not None:
            await first.enter(mode, None)
            if self._first is None:
                first.leave()
                first = None
        try:
            await self.client.call(self.task_for(graded), attempt, mode)
            if first is not None and attempt.funds is not None:
                await attempt.funds.declare(mode)
        finally:
            self._first = None
            if first is not None:
                first.leave()
        if attempt.reply is None:
            return None
        return attempt.reply.answer if self.judge is None else self.judge.read(attempt.reply)

    async def grade_side_by_side(
        self, graded: Sequence[GradingInput], reference: object, attempt: Attempt, mode: ExecutionMode
    ) -> list[float | dict[str, float]] | None:
        """Only a `Judge` can."""
        assert self.judge is not None
        await self.client.call(self.tasks_for(graded, reference)[0], attempt, mode)
        return None if attempt.reply is None else self.judge.read_each(attempt.reply, len(graded))


def _asking(question: str, about: Task) -> Task:
    request = asking(question, about)
    return Task(question, request=None if request["messages"][0]["content"] is question else request)


def _shortened(reason: str) -> str:
    """Its two ends, since a test runner starts with the first failure and ends with a summary."""
    half = MAX_REASON // 2
    return reason if len(reason) <= MAX_REASON else f"{reason[: half - 3]}\n…\n{reason[-half:]}"


def _takes_two(function: Callable[..., object]) -> bool:
    """Found out now, since a wrong signature would otherwise only show as results that go unrated."""
    try:
        inspect.signature(function).bind(None, None)
    except ValueError:  # some built-in functions have no signature
        return True
    except TypeError:
        return False
    return True


def _as_agent(function: ScoreFunction) -> Callable[[Task], Any]:
    def as_reply(given: Any) -> Reply:
        verdict = given if isinstance(given, Verdict) else Verdict(given)
        if not isinstance(verdict.reason, str | None):
            raise TypeError(f"a verdict's reason must be text, not {type(verdict.reason).__name__}")
        score = None if verdict.score is None else scores.checked(verdict.score)
        return Reply(_shortened(verdict.reason or ""), score, verdict.cost)

    async def later(given: Awaitable[Any]) -> Reply:
        return as_reply(await given)

    def call(task: Task) -> Reply | Awaitable[Reply]:
        graded = task.metadata["material"]
        given = function(graded.task, graded.reply)
        return later(given) if inspect.isawaitable(given) else as_reply(given)

    return call
