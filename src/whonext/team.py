"""A team: agents, a goal, and the loop that learns which of them should go next."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Literal, Unpack

from msgspec.structs import replace

from whonext.agents.agent import Agent
from whonext.agents.client import AgentClient
from whonext.agents.mcp.toolset import McpToolset, Ranker
from whonext.core import scores
from whonext.core.aliases import REQUESTED, Aliases, checked_aliases
from whonext.core.errors import CallFailed, ConfigError, StoreError
from whonext.core.goals import DEFAULT_MAX_STEPS, Goal, SpendLimits
from whonext.core.policy import Policy
from whonext.core.records import Episode, Profile
from whonext.core.scores import Score
from whonext.core.settings import check_number
from whonext.core.shadow import ShadowSettings
from whonext.core.sites import checked_sites
from whonext.core.store import DAY
from whonext.core.task import Native, Reply, Result, Task
from whonext.core.text import label
from whonext.decisions.service import DecisionService
from whonext.decisions.settings import MemberSettings
from whonext.embeddings.wordllama import described, embed
from whonext.execution.baseline import Baseline, BaselineSpec
from whonext.execution.caching import Caching
from whonext.execution.chat import OnLast, chat
from whonext.execution.executor import RunOptions, TaskExecutor
from whonext.execution.grading import Grading
from whonext.execution.lineup import lineup_of
from whonext.execution.relay import Relay
from whonext.execution.requested import RequestedModels
from whonext.execution.resources import Resources
from whonext.execution.runner import AgentChunk
from whonext.execution.shadow import Shadowing
from whonext.execution.sites import SiteTermsBook
from whonext.execution.stepwise import Progress, Stepwise
from whonext.learning.feedback import latest_in_run, rating_of
from whonext.member import Member
from whonext.policies import Fixed, make_policy
from whonext.providers.upstream import Upstream
from whonext.releases.webhook import WebhookSpec
from whonext.rollouts.setup import Lineup
from whonext.rollouts.wording import listed
from whonext.runtime.waiting import AWAITING, BLOCKING, run_sync
from whonext.scoring.answers import Answers, CompareSpec
from whonext.scoring.checks import Checks, CheckSpec
from whonext.scoring.grader import Grader, GraderSpec, ScoreFunction
from whonext.store import DEFAULT_STORE, anchored

if TYPE_CHECKING:
    from whonext.benchmark.run import BenchmarkOptions, Tasks

DEFAULT_NAME = "default"
MAX_STEPS = 50


class Team(Member):
    """Safe from threads and inside an event loop. docs/reference.md describes each setting."""

    def __init__(
        self,
        agents: Iterable[Agent] = (),
        *,
        store: str | os.PathLike[str] = DEFAULT_STORE,
        name: str = DEFAULT_NAME,
        answer_value: float | None = None,
        mean_cost: float | None = None,
        min_quality: float | None = None,
        latency_price: float | None = None,
        daily_cap: float | None = None,
        max_task_cost: float | None = None,
        max_run_cost: float | None = None,
        max_steps: int = DEFAULT_MAX_STEPS,
        compare: CompareSpec | None = None,
        check: CheckSpec | None = None,
        judge: GraderSpec | Literal[False] | None = None,
        scorer: ScoreFunction | None = None,
        weights: Mapping[str, float] | None = None,
        baseline: BaselineSpec | None = None,
        shadow: bool | Mapping[str, float] | None = None,
        rollout: Mapping[str, Any] | None = None,
        webhook: WebhookSpec | None = None,
        keep_snapshots: int = 168,
        convergence: Mapping[str, float] | None = None,
        policy: Policy | str | Mapping[str, Any] = "default",
        explore: bool = True,
        learn: bool = True,
        seed: int | None = None,
        store_text: bool = True,
        aliases: Aliases = (),
        upstream: str | None = None,
        sites: Mapping[str, Mapping[str, Any]] | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.agents = () if upstream is not None and not agents else _checked(agents)
        self.aliases = checked_aliases(aliases, [agent.name for agent in self.agents])
        goal = Goal.checked(answer_value, mean_cost, min_quality, latency_price)
        check_number("daily_cap", daily_cap, zero=True)
        check_number("max_task_cost", max_task_cost)
        check_number("max_run_cost", max_run_cost)
        check_number("max_steps", max_steps or 0, whole=True, most=MAX_STEPS)
        limits = SpendLimits(daily_cap, max_task_cost, max_run_cost)
        capped = limits != SpendLimits()
        store = anchored(store)  # an agent's ranker opens it later
        self._location = str(store)
        ranking = {"store": store, "seed": seed, "store_text": store_text, "clock": clock}

        def client_of(agent: Agent) -> AgentClient:
            toolset = _toolset(agent, name, ranking)
            return AgentClient(agent, clock, capped=capped, toolset=toolset, upstream=upstream is not None)

        provider = models = None
        if upstream is not None:
            provider = Upstream(upstream)
            models = RequestedModels(provider, self.agents, client_of, capped=capped)
        self._clients = models.clients if models else {agent.name: client_of(agent) for agent in self.agents}
        if models is not None and isinstance(baseline, str):
            models.roster(baseline := models.agent_for(baseline) or baseline)
        by_site = checked_sites(sites, None if models else self._clients)
        given = {"scorer": scorer, "judge": None if judge is False else judge}
        self._graders = {
            use: Grader(spec, use, clock, capped=capped) for use, spec in given.items() if spec is not None
        }
        checks = None if check is None else Checks(check, clock, capped=capped)
        if checks is not None and checks.grader is not None:
            self._graders["check"] = checks.grader
        answers = Answers(compare)
        blank = make_policy(policy, seed)
        if isinstance(blank, Fixed) and blank.agent not in (None, *self._clients):
            raise ConfigError(f"policy is fixed on {blank.agent!r}, but the agents are {', '.join(self._clients)}")
        today = None if baseline is None else Baseline(baseline, self._clients)
        shadowing = ShadowSettings.checked(shadow, upstream=models is not None)
        somewhere = shadowing or (ShadowSettings() if any(each.shadow for each in by_site.values()) else None)
        if somewhere is not None and not (isinstance(baseline, str) or (models and baseline is None)):
            raise ConfigError("shadow compares other agents with one that serves today; set baseline to its name")
        settings = MemberSettings(
            shadow=shadowing,
            shadows_somewhere=somewhere is not None,
            lineup=Lineup() if shadowing is None else lineup_of(self._clients, compare, check, max_steps),
            name=name,
            goal=goal,
            limits=limits,
            baseline=today.name if today else REQUESTED if models else None,
            pins={site: each.agent for site, each in by_site.items() if each.agent is not None},
            upstream=models is not None,
            rollout=rollout,
            convergence=convergence,
            weights=weights,
            webhook=webhook,
            keep_snapshots=keep_snapshots,
            explore=explore,
            learn=learn,
            store_text=store_text,
            seed=seed,
            clock=clock,
        )
        terms = SiteTermsBook(settings, by_site, self._clients, models, answers, (check, max_steps))
        decisions = DecisionService(store, blank, self._profiles(reads_text=blank.reads_text), settings)
        super().__init__(decisions, [*self._clients.values(), *(grader.client for grader in self._graders.values())])
        if models is not None:
            models.on_new = partial(self._meet, models)
        caching = Caching(decisions, self._clients)
        resources = Resources(decisions, self._clients, max_steps, answers, checks, today, terms, caching)
        if checks is not None:
            checks.report(self._clients.values(), decisions.journal.problems)
        grading = Grading(decisions, self._graders.get("scorer"), self._graders.get("judge"))
        own_judge = judge is None and upstream is not None
        shadows = None if somewhere is None else Shadowing(resources, grading, somewhere, own_judge=own_judge)
        self.relay = None if provider is None else Relay(provider, decisions)
        self._executor = TaskExecutor(resources, grading, shadows)
        self._queues = [grading.queue, *([shadows.queue] if shadows else [])]  # in the order that a task meets them

    def run(self, text: str, task_type: str | None = None, **options: Unpack[RunOptions]) -> Result:
        """Give a task to the agents that the policy picks. Raises TaskFailed if none of them replies."""
        task = _task(text, task_type, options)
        return run_sync(self._executor.run(task, self._executor.begin(task, options), options, BLOCKING))

    async def arun(self, text: str, task_type: str | None = None, **options: Unpack[RunOptions]) -> Result:
        """As `run`. If it is cancelled, the call in progress stops and what was spent is logged."""
        task = _task(text, task_type, options)
        state = await self._journal.replica.run_read(AWAITING, lambda: self._executor.begin(task, options))
        return await self._executor.run(task, state, options, AWAITING)

    async def achat(
        self,
        request: dict[str, Any],
        task_type: str | None = None,
        *,
        on_chunk: AgentChunk | None = None,
        on_last: OnLast | None = None,
        deliberate: bool = False,
        native: Native | None = None,
        on_begin: Callable[[str, str], None] | None = None,
        **options: Unpack[RunOptions],
    ) -> Result:
        """As `arun`, for an OpenAI chat request. `result.raw` is the completion.

        `on_chunk(agent, chunk)` streams one agent's reply, or with `deliberate`, the reply that a whole plan chose.
        The closing chunks wait until the task is logged. `on_last(result, chunks)`, if given, then gets them.
        `on_begin(id, site)` is told the episode and its call site before any chunk.
        """
        return await chat(self._executor, request, task_type, options, on_chunk, on_last, deliberate, native, on_begin)

    def benchmark(self, tasks: Tasks, **options: Unpack[BenchmarkOptions]) -> dict[str, Any]:
        """Ask every agent each task, and compare them and the best plans. A log gets a verdict for each call site.

        Replies that are in the log already are not paid for again. docs/benchmark-your-agents.md describes the report.
        """
        from whonext.benchmark.run import benchmark

        return benchmark(self._executor, self._location, self.aliases, tasks, **options)

    def feedback(
        self,
        id: str | None = None,
        score: Score | None = None,
        *,
        source: str = scores.USER,
        step: int | None = None,
        run: str | None = None,
    ) -> bool:
        """Score a result, now or days later. Once this returns it is stored. False if it was there already.

        `step` scores another of the task's replies, such as one from `review`. A run is scored by any of its ids, or by
        its name as `run`.
        """
        if run is not None and id is None:
            id, run = self.latest_in_run(run).id, None
        return self._journal.add_feedback([rating_of(id, run, score, source, step)]) == 1

    async def afeedback(
        self,
        id: str | None = None,
        score: Score | None = None,
        *,
        source: str = scores.USER,
        step: int | None = None,
        run: str | None = None,
    ) -> bool:
        """As `feedback`, without holding up the event loop while the store is busy."""
        return await self._journal.run_write(
            AWAITING, lambda: self.feedback(id, score, source=source, step=step, run=run)
        )

    def begin(self, text: str, task_type: str | None = None, **options: Unpack[RunOptions]) -> Progress:
        """Start a task whose agents you run yourself. Then `choose` and `report` by turns, and `finish`."""
        return Stepwise(self._executor).begin(_task(text, task_type, options), options)

    def choose(self, progress: Progress, *, forced: str | EllipsisType | None = ..., cost: float = 0.0) -> Progress:
        """Sets "next" to the agent to run, or to None when the task should end.

        `forced` records a supervisor's choice in place of the policy's, and `cost` what the supervisor spent on it.
        """
        return Stepwise(self._executor).choose(progress, forced, cost)

    def step(self, progress: Progress) -> Progress:
        """Call the chosen agent and report on it, for a host that only wants to steer."""
        return Stepwise(self._executor).step(progress)

    def report(self, progress: Progress, outcome: Reply | str | CallFailed, latency: float = 0.0) -> Progress:
        return Stepwise(self._executor).report(progress, outcome, latency)

    def finish(self, progress: Progress, *, cancelled: bool = False, returned: int | None = None) -> Result:
        """Log the task, once however often this is called, and give its result. A cancelled one has none."""
        return Stepwise(self._executor).finish(progress, cancelled, returned)

    def result(self, id: str) -> Result | None:
        """What an earlier run returned, from the log. None if it has no such episode, or that one gave no reply."""
        return self.results([id]).get(id)

    def results(self, ids: Iterable[str]) -> dict[str, Result]:
        """As `result`, for many at once, by id."""
        return self._executor.load_results([label(id, "an id") for id in ids])

    def knows_any(self, ids: Iterable[str]) -> bool:
        """Whether a task was logged, or at least started, under one of these ids."""
        return self._journal.knows(*ids)

    def latest_in_run(self, name: str, owners: Container[str | None] | None = None) -> Episode:
        """The last call of the run with this name. With `owners`, others' runs are passed over."""

        def wanted(call: Episode) -> bool:
            return call.member == self.name and (owners is None or call.owner in owners)

        return latest_in_run(self._journal.store, name, wanted)

    def interrupted(self, id: str) -> str | None:
        """The agent with side effects that started on this task, if the task itself was never logged."""
        return self._journal.interrupted(id)

    def add_episode(self, episode: Episode) -> bool:
        """Log a task that was played elsewhere, so that it can be scored and learned from. False if its id is known."""
        if episode.context.task_type is not None and not self._journal.blank.reads_text:
            episode = replace(episode, context=replace(episode.context, embedding=None))
        if new := not self._journal.has(episode.id):
            # Dated a day back, so that its cost is not taken from today's cap.
            self._decisions.log(replace(episode, member=self.name, time=self._decisions.clock() - DAY))
        return new

    def warm(self) -> None:
        """Load now what the first task would otherwise wait for."""
        embed("a task")
        for client in self._clients.values():
            with client.agent.blamed():
                client.prepare()
                if client.toolset is not None:
                    client.toolset.renew()

    def flush(self, timeout: float | None = None) -> bool:
        """Wait for the judge, shadow calls, the webhook and a failing store. False if the time ran out."""
        return all(queue.drain(timeout) for queue in self._queues) and super().flush(timeout)

    def close(self) -> None:
        """Take no more tasks, wait for those in flight, and close the store."""
        self._executor.close(self._close)

    def _profiles(self, *, reads_text: bool) -> list[Profile]:
        return [
            replace(each.profile, embedding=described(each.name, each.agent.instructions))
            if reads_text
            else each.profile
            for each in self._clients.values()
        ]

    def _meet(self, models: RequestedModels) -> None:
        """A request has named a model, or one has become a candidate."""
        self._watched = [*self._clients.values(), *(grader.client for grader in self._graders.values())]
        if models.unpriced:
            uncounted = f"no price is known for {listed(models.unpriced)}, so those calls count as free"
            self._journal.problems.report("price", f"{uncounted}; give each an [[agents]] table with a price")
        with suppress(StoreError):  # the next model to join brings this one along
            self._decisions.meet(self._profiles(reads_text=self._journal.blank.reads_text))
        self.config = self._decisions.config

    def _close(self) -> None:
        with ExitStack() as closing:
            closing.callback(super().close)
            for queue in self._queues:
                if (shadowing := self._executor.shadowing) and queue is shadowing.queue:
                    shadowing.wind_down()
                queue.drain(None)
            for client in self._clients.values():
                if client.toolset is not None:
                    closing.callback(client.toolset.close)


def _toolset(agent: Agent, team: str, settings: Mapping[str, Any]) -> McpToolset | None:
    def ranker() -> Ranker:
        from whonext.tools import ToolRanker  # slow to import, and most teams need none

        return ToolRanker([], name=f"{team}/{agent.name}/tools", **settings)

    return McpToolset(agent.servers, agent.max_tools, ranker) if agent.servers else None


def _task(text: str, task_type: str | None, options: RunOptions) -> Task:
    return Task(text, task_type, metadata=options.get("metadata") or {})


def _checked(agents: Iterable[Agent]) -> tuple[Agent, ...]:
    listed = tuple(agents) if isinstance(agents, Iterable) else ()
    if not listed or not all(isinstance(agent, Agent) for agent in listed):
        raise ConfigError('agents must be a list of one or more, such as [Agent("small", model="openai:gpt-6-luna")]')
    if all(agent.validator for agent in listed):
        raise ConfigError("every agent is a validator, whose reply is never returned; add one that does the work")
    names = [agent.name for agent in listed]
    for name in names:
        if names.count(name) > 1:
            raise ConfigError(f"two agents are named {name!r}; give each its own name")
    return listed
