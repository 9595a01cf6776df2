"""A team: agents, a goal, and the loop that learns which of them should go next."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, TypedDict, Unpack

from whonext.agents.agent import Agent
from whonext.agents.answers import Answers, CompareSpec
from whonext.agents.caller import Caller
from whonext.agents.expected import Match, scorer_for
from whonext.agents.grader import Grader, GraderSpec, Material, ScoreFunction
from whonext.agents.waiting import AWAITING, BLOCKING, Waiter, finish
from whonext.core import scores
from whonext.core.errors import ConfigError, InputError, StoreError, UnknownEpisode
from whonext.core.goals import Goal
from whonext.core.policy import Policy
from whonext.core.records import Context, Episode, Step
from whonext.core.scores import Score
from whonext.core.settings import check_flag, check_number
from whonext.core.task import Reply, Result, Task
from whonext.core.text import label
from whonext.learning.draft import CALLER, Draft
from whonext.learning.embedding import embed
from whonext.learning.feedback import story_of
from whonext.learning.loop import Loop
from whonext.learning.purse import Limits
from whonext.learning.scoring import Scoring
from whonext.policies import Fixed, make_policy
from whonext.relay import Relay, Rules
from whonext.reports.explain import explain
from whonext.reports.health import health
from whonext.reports.status import status
from whonext.store import DEFAULT_STORE, open_store

DEFAULT_NAME = "default"
MAX_STEPS = 50


class RunOptions(TypedDict, total=False):
    expected: str | float | None  # the right answer, to score the reply at once
    match: Match | None
    metadata: Mapping[str, Any] | None  # passed to functions as task.metadata
    agent: str | None  # ask this agent and no other
    id: str | None  # the episode's id, where the caller must find it again after a crash
    explore: bool | None
    learn: bool | None


class Team:
    """Safe from threads and inside an event loop. docs/reference.md describes each setting."""

    def __init__(
        self,
        agents: Iterable[Agent],
        *,
        store: str | os.PathLike[str] = DEFAULT_STORE,
        name: str = DEFAULT_NAME,
        answer_value: float | None = None,
        mean_cost: float | None = None,
        min_quality: float | None = None,
        latency_price: float | None = None,
        daily_cap: float | None = None,
        max_task_cost: float | None = None,
        max_steps: int = 3,
        compare: CompareSpec | None = None,
        check: GraderSpec | None = None,
        judge: GraderSpec | None = None,
        scorer: ScoreFunction | None = None,
        policy: Policy | str | Mapping[str, Any] = "default",
        explore: bool = True,
        learn: bool = True,
        seed: int | None = None,
        store_text: bool = True,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.name, self.agents = label(name, "name"), _checked(agents)
        goal = Goal.checked(answer_value, mean_cost, min_quality, latency_price)
        check_number("daily_cap", daily_cap, zero=True)
        check_number("max_task_cost", max_task_cost)
        check_number("max_steps", max_steps or 0, whole=True, most=MAX_STEPS)
        check_number("seed", seed, whole=True, zero=True)
        for setting, flag in (("explore", explore), ("learn", learn), ("store_text", store_text)):
            check_flag(setting, flag)
        limits, capped = Limits(daily_cap, max_task_cost), (daily_cap, max_task_cost) != (None, None)
        self._callers = {agent.name: Caller(agent, clock, capped=capped) for agent in self.agents}
        given = {"check": check, "scorer": scorer, "judge": judge}
        self._graders = {
            use: Grader(spec, use, clock, capped=capped) for use, spec in given.items() if spec is not None
        }
        self._rules = Rules(max_steps, Answers(compare), self._graders.get("check"), limits)
        blank = make_policy(policy, seed)
        if isinstance(blank, Fixed) and blank.agent not in (None, *self._callers):
            raise ConfigError(f"policy is fixed on {blank.agent!r}, but the agents are {', '.join(self._callers)}")
        self._loop = Loop(
            open_store(store),
            self.name,
            blank,
            [caller.profile for caller in self._callers.values()],
            goal=goal,
            limits=limits,
            explore=explore,
            learn=learn,
            store_text=store_text,
            seed=seed,
            clock=clock,
        )
        self._journal = self._loop.journal
        self._running: dict[str, Draft] = {}  # by the id that the caller gave
        self._scoring = Scoring(self._loop, self._graders.get("scorer"), self._graders.get("judge"))

    def run(self, text: str, task_type: str | None = None, **options: Unpack[RunOptions]) -> Result:
        """Give a task to the agents that the policy picks. Raises TaskFailed if none of them replies."""
        return finish(self._play(BLOCKING, Task(text, task_type, metadata=options.get("metadata") or {}), options))

    async def arun(self, text: str, task_type: str | None = None, **options: Unpack[RunOptions]) -> Result:
        """As `run`. If it is cancelled, the call in progress stops and what was spent is logged."""
        return await self._play(AWAITING, Task(text, task_type, metadata=options.get("metadata") or {}), options)

    def feedback(self, id: str, score: Score, *, source: str = scores.USER) -> bool:
        """Score a result, now or days later. Once this returns it is stored. False if it was there already."""
        return self._journal.rate([(id, score, source)]) == 1

    async def _play(self, waiter: Waiter, task: Task, options: RunOptions) -> Result:
        expected = options.get("expected")
        matcher = None if expected is None else scorer_for(expected, options.get("match"))
        draft, callers = self._begin(task, options)
        try:
            episode, reply = await Relay(self._loop, self._rules, callers, task, draft, waiter).play()
        finally:
            self._running.pop(draft.id, None)
        material = Material(task, reply, self._callers[episode.agent or ""].agent.instructions)
        score = await self._scoring.score(episode.id, material, matcher(reply) if matcher else None, waiter)
        return _result(episode, tuple(draft.steps), reply, score)

    def result(self, id: str) -> Result | None:
        """What an earlier run returned, from the log. None if it has no such episode, or that one gave no reply."""
        try:
            episode, given = story_of(self._journal.store, id)
        except UnknownEpisode:
            return None
        if episode.returned is None:
            return None
        step = episode.steps[episode.returned]
        score = scores.overall(scores.counting(given.values()).score) if given else None
        return _result(episode, episode.steps, Reply(step.text or "", step.answer), score)

    def health(self) -> dict[str, Any]:
        """Totals, and whatever needs attention. Quick enough to poll."""
        callers = [*self._callers.values(), *(grader.caller for grader in self._graders.values())]
        loop = self._loop
        return health(self._journal, loop.lineup, learns=loop.learn, explores=loop.explore, callers=callers)

    def status(self) -> dict[str, Any]:
        """Who is best at what, how sure that is, and at what cost."""
        return status(self._journal, self._loop.lineup)

    def explain(self, id: str) -> dict[str, Any]:
        """An episode's steps, the alternatives at each, why it ended, and its scores."""
        return explain(self._journal.store, id)

    def flush(self, timeout: float | None = None) -> bool:
        """Wait until the judge has rated what it was given. False if the time ran out."""
        return self._scoring.backlog.drain(timeout)

    def close(self) -> None:
        self.flush()
        self._journal.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _begin(self, task: Task, options: RunOptions) -> tuple[Draft, Sequence[Caller]]:
        agent, id, explore, learn = (
            options.get("agent"),
            options.get("id"),
            options.get("explore"),
            options.get("learn"),
        )
        if unknown := options.keys() - RunOptions.__optional_keys__:
            raise TypeError(f"run has no option {min(unknown)!r}; it has {', '.join(RunOptions.__annotations__)}")
        check_flag("explore", explore)
        check_flag("learn", learn)
        if self._journal.closed:
            raise StoreError("this team is closed")
        if agent is not None and agent not in self._callers:
            raise InputError(f"the team has no agent {agent!r}; it has {', '.join(self._callers)}")
        context = Context(task.task_type, embed(task.text) if task.task_type is None else None)
        draft = self._loop.begin(context, task.text, id=id, explore=explore, learn=learn)
        if id is not None and (
            self._journal.store.about(label(id, "id")) or self._running.setdefault(id, draft) is not draft
        ):
            raise InputError(f"the id {id!r} is already in use")
        if agent is None:
            return draft, list(self._callers.values())
        draft.release, draft.explore = CALLER, False
        return draft, [self._callers[agent]]


def _result(episode: Episode, steps: tuple[Step, ...], reply: Reply, score: float | None) -> Result:
    agent, cost, latency = episode.agent or "", episode.cost, episode.latency
    return Result(episode.id, reply.text, reply.answer, agent, steps, cost, latency, episode.release, score, reply.raw)


def _checked(agents: Iterable[Agent]) -> tuple[Agent, ...]:
    listed = tuple(agents) if isinstance(agents, Iterable) else ()
    if not listed or not all(isinstance(agent, Agent) for agent in listed):
        raise ConfigError('agents must be a list of one or more, such as [Agent("small", model="openai:gpt-4o-mini")]')
    names = [agent.name for agent in listed]
    for name in names:
        if names.count(name) > 1:
            raise ConfigError(f"two agents are named {name!r}; give each its own name")
    return listed
