"""The start and the end of every task, whichever way it comes in: its options, its state, its scores and its result."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import cache, partial
from time import sleep
from typing import Any, TypedDict

from whonext.core.episode import BASELINE, CALLER, EpisodeState, unit_of
from whonext.core.errors import InputError, StoreError, Unanswered
from whonext.core.records import Context, Episode, Step
from whonext.core.settings import check_flag
from whonext.core.sites import is_recognised, shown_name
from whonext.core.task import Reply, Result, Task
from whonext.core.text import label
from whonext.core.users import serving, users_of
from whonext.embeddings.wordllama import embed
from whonext.execution import runs, spans
from whonext.execution.grading import Grading, Matcher
from whonext.execution.resources import Resources
from whonext.execution.runner import AgentChunk, EpisodeRunner
from whonext.execution.sessions import Earlier, keep_or_switch
from whonext.execution.shadow import Shadowing
from whonext.execution.shadow_calls import Served
from whonext.execution.sites import SiteTerms
from whonext.learning.feedback import effective_score, load_episodes
from whonext.learning.invalidations import invalidations_of
from whonext.runtime import tracing
from whonext.runtime.waiting import AWAITING, ExecutionMode
from whonext.scoring.expected import Match, scorer_for
from whonext.scoring.grader import GradingInput
from whonext.wire.chat import calls_tools, completion_for, copied, is_prewarm

CLOSING_POLL = 0.01  # seconds

_in_task = ContextVar("in_task", default=False)  # an agent's function inherits it


class RunOptions(TypedDict, total=False):
    expected: str | float | None  # the right answer, to score the reply at once
    match: Match | None
    metadata: Mapping[str, Any] | None  # passed to functions as task.metadata
    agent: str | None  # ask this agent and no other
    site: str | None  # the name of its call site, in place of the one that would be found
    id: str | None  # the episode's id, where the caller must find it again after a crash
    user: str | None  # a user's or conversation's key, for `forget` and to keep its tasks on one side of a trial
    example: str | None  # tasks with the same key are runs of one example, and one unit of evidence
    owner: str | None  # stored as it is; a conversation goes on only with its own owner
    run: str | None  # tasks with the same name are calls of one run, which has one score
    session: str | None  # as `run`, but a call after a run that passed begins the next
    subagent: str | None  # calls of a run with different ones are routed apart
    explore: bool | None
    learn: bool | None


class TaskExecutor:
    def __init__(self, resources: Resources, grading: Grading, shadowing: Shadowing | None) -> None:
        self.resources, self.grading, self.shadowing = resources, grading, shadowing
        self._journal = resources.decisions.journal
        self._running: dict[str, tuple[int, int]] = {}  # each task's process and thread
        self._closings: list[Callable[[], None]] | None = None  # a list, so that only one thread can pop it

    def begin(
        self, task: Task, options: RunOptions, *, conversation: Earlier | bool = False, streamed: bool = False
    ) -> EpisodeState:
        """Everything that can be wrong with a task is raised here, before anything is spent.

        `conversation` is the turn before, or True for a first turn.
        """
        if unknown := options.keys() - RunOptions.__optional_keys__:
            raise TypeError(f"a task has no option {min(unknown)!r}; it has {', '.join(RunOptions.__annotations__)}")
        agent, id = options.get("agent"), options.get("id")
        check_flag("explore", options.get("explore"))
        check_flag("learn", options.get("learn"))
        _matcher(options)
        if agent is not None and agent not in self.resources.clients:
            raise InputError(f"the team has no agent {agent!r}; it has {', '.join(self.resources.clients)}")
        if id is not None and self._journal.knows(id := label(id, "id")):
            raise InputError(f"the id {id!r} is already in use")
        baseline = None if agent else self.resources.sites.baseline_for((task.request or {}).get("model"))
        decisions, user, context = self.resources.decisions, options.get("user"), Context(task.task_type)
        state = decisions.begin(context, task.text, id=id, explore=options.get("explore"), learn=options.get("learn"))
        state.baseline = baseline
        if (example := options.get("example")) is not None:
            state.example = unit_of(example)
        if (owner := options.get("owner")) is not None:
            state.owner = label(owner, "owner")
        named = runs.RunName.given(options.get("run"), options.get("session"), options.get("subagent"))
        earlier = conversation if isinstance(conversation, Earlier) else None
        state.users = users_of(user, task) or (earlier.episode.users if earlier else ())
        site, variant, state.prompt, _ = decisions.locator.locate(task, options.get("site"), state.users)
        state.site = site
        terms = self.resources.sites.at(site, state.baseline)
        agent = agent or terms.pinned or self._pinned(state)
        self.resources.caching.describe(task, state, agent)
        if task.task_type is None and site and is_recognised(site):
            decisions.learn_by_site(state)
            context = state.context
        if warms := is_prewarm(task.request or {}):
            agent, named, earlier = agent or self._agent_to_warm(task, state, terms), None, None
        if agent is not None:
            state.only, state.release, state.explore = agent, CALLER, False
        else:
            if self.shadowing is not None and terms.is_shadowed:
                self.shadowing.describe(task, state, terms, variant, earlier, streamed=streamed)
            unit = named.key(state.owner) if named and user is None else _unit(state, user, conversation)
            decisions.assign(state, unit, terms.setup, streamed=streamed)
            state.roster = _roster(state, terms)
        placed = runs.join(self.resources, task, state, named, earlier)
        if warms:
            state.learn = state.graded = False
        if state.context is context and (context.task_type is None or decisions.reads_text(state)):
            state.context = Context(context.task_type, embed(task.text))
        if earlier is not None and agent is None and not placed:
            clients = self.resources.clients
            able = {name: clients[name] for name in state.roster or clients if not clients[name].unfit(task)}
            keep_or_switch(decisions, able, state, earlier)
        return state

    def _pinned(self, state: EpisodeState) -> str | None:
        """The agent that a person has pinned the task's site to. If this process lacks it, the baseline stands in."""
        decisions, topic = self.resources.decisions, f"pin {state.site}"
        pin = self._journal.replica.peek().totals(decisions.member).rollouts.pins.get(state.site)
        agent = None if pin is None else self.resources.sites.agent_named(pin.candidate)
        if pin is None or agent is not None:
            self._journal.problems.clear(topic)
            return agent
        lack = f"the site {shown_name(pin.site)} is pinned to {pin.candidate}, which this team doesn't have; unpin it"
        self._journal.problems.report(topic, lack)
        return state.baseline or decisions.settings.baseline

    def _agent_to_warm(self, task: Task, state: EpisodeState, terms: SiteTerms) -> str | None:
        """The one that has been serving the site, whose cache the next request is likely to need."""
        decisions, clients = self.resources.decisions, self.resources.clients
        traffic = self._journal.replica.peek().totals(decisions.member).sites.traffic.get(state.site)
        baseline = state.baseline or decisions.settings.baseline
        able = [name for name in terms.roster or [*clients] if not clients[name].unfit(task)]
        return next((name for name in (traffic and traffic.agent, baseline, *able) if name in able), None)

    async def run(
        self,
        task: Task,
        state: EpisodeState,
        options: RunOptions,
        mode: ExecutionMode,
        on_chunk: AgentChunk | None = None,
    ) -> Result:
        where = os.getpid(), threading.get_ident()
        if self._running.setdefault(state.id, where) is not where:
            raise InputError(f"the id {state.id!r} is already in use")
        outside, others = _in_task.get(), serving.get()
        _in_task.set(True)
        serving.set(state.users)
        try:
            if self._closings is not None:
                raise StoreError(f"{self.resources.decisions.member} is closed")
            if state.kind is not None or self.grading.judge is not None:
                task = _as_sent(task, state.site)
            elif state.site and self.grading.scorer is not None:
                task = replace(task, site=state.site)
            runner = EpisodeRunner(self.resources, task, state, mode, on_chunk)
            try:
                if tracing.is_on():
                    return await self.traced(runner, runner.run, options)
                return await self.score_and_return(runner, *await runner.run(), options)
            except Unanswered:  # a stream that broke off is part of a plan's result
                if runner.episode is not None and runner.recorder.broken:
                    self._shadow(runner, runner.episode, None, None)
                raise
        finally:
            _in_task.set(outside)
            serving.set(others)
            del self._running[state.id]
            if self._closings and (closing := self._closing_if_idle()):
                threading.Thread(target=closing, name="whonext-close", daemon=False).start()  # it waits for the judge

    async def traced(
        self, runner: EpisodeRunner, play: Callable[[], Awaitable[tuple[Episode, Reply]]], options: RunOptions
    ) -> Result:
        with spans.task(self.resources.decisions, runner.task, runner.state) as span:
            result = await self.score_and_return(runner, *await play(), options)
            spans.set_result(span, result)
            return result

    def close(self, closing: Callable[[], None]) -> None:
        """Take no more tasks, wait until those in flight, which are paid for, are logged, and run `closing`.

        A task on this thread can't end while it waits, and nor can one that calls this. The last of those closes.
        """
        self._closings, process, thread = [], os.getpid(), threading.get_ident()
        for id, (theirs, _) in self._running.copy().items():
            if theirs != process:  # inherited by a fork
                del self._running[id]
        while not _in_task.get() and any(theirs != thread for _, theirs in self._running.copy().values()):
            sleep(CLOSING_POLL)
        self._closings = [closing]
        if now := self._closing_if_idle():
            now()

    def _closing_if_idle(self) -> Callable[[], None] | None:
        with suppress(IndexError):
            if self._closings is not None and not self._running:
                return self._closings.pop()
        return None

    async def score_and_return(
        self, runner: EpisodeRunner, episode: Episode, reply: Reply, options: RunOptions
    ) -> Result:
        task, matcher, score = runner.task, _matcher(options), None
        is_answer = task.request is None or not calls_tools(reply)
        if is_answer and (runner.state.graded or matcher is not None):
            graded = GradingInput(task, reply, self.resources.clients[episode.agent or ""].agent.instructions)
            score = await self.grading.score(episode.id, graded, matcher, runner.mode)
            if not runner.state.is_shadowed:  # there a verdict is of use only beside another, on a shadow reply
                await self.grading.judge_later(episode.id, graded, runner.mode)
        self._shadow(runner, episode, matcher, score)
        raw = reply.raw if task.request is None else completion_for(episode, reply)
        return _result(episode, tuple(runner.state.steps), reply, score, raw)

    def _shadow(self, runner: EpisodeRunner, episode: Episode, matcher: Matcher | None, score: float | None) -> None:
        if self.shadowing is not None and runner.state.is_shadowed and runner.state.rollout:
            loop, recorder = asyncio.get_running_loop() if runner.mode is AWAITING else None, runner.recorder.copy()
            self.shadowing.add(
                Served(runner.task, episode, recorder, runner.state, runner.streamed, matcher, score, loop)
            )

    def load_results(self, ids: Sequence[str]) -> dict[str, Result]:
        """Those that are not in the log, or gave no reply, are left out."""
        store, weights, results = self._journal.store, self.resources.decisions.config.weights, {}
        invalidations = cache(partial(invalidations_of, store))
        for id, record in load_episodes(store, ids).items():
            if (episode := record.episode).returned is not None:
                step = episode.steps[episode.returned]
                score = effective_score(record, invalidations(episode.scope), weights)
                results[id] = _result(episode, episode.steps, Reply(step.text or "", step.answer), score, None)
        return results


def _roster(state: EpisodeState, terms: SiteTerms) -> tuple[str, ...] | None:
    """An app that named its model gets that model's error, and no reply from one that was never proven."""
    if state.baseline is None:
        return None
    if state.release == BASELINE:
        return (state.baseline,)
    return terms.roster if state.proven is None else tuple(dict.fromkeys((*state.proven.agents, state.baseline)))


def _unit(state: EpisodeState, user: str | None, conversation: Earlier | bool) -> str | None:
    """What stays on one side of a rollout or a test, where that is more than the task.

    The task's own id stands for a conversation that has no side yet.
    """
    if user is not None:
        return unit_of(user)
    if state.example is None and isinstance(conversation, Earlier):
        return conversation.episode.unit or state.id
    return state.example or (state.id if conversation else None)


def _as_sent(task: Task, site: str) -> Task:
    """Work in the background outlasts the call, and by then the app has added the reply to its list of messages."""
    if task.request is None and not task.metadata and not site:
        return task
    return replace(task, request=copied(task.request), metadata=copied(task.metadata), site=site)


def _matcher(options: RunOptions) -> Matcher | None:
    expected = options.get("expected")
    return None if expected is None else scorer_for(expected, options.get("match"))


def _result(episode: Episode, steps: tuple[Step, ...], reply: Reply, score: float | None, raw: Any) -> Result:
    agent, cost, latency = episode.agent or "", episode.cost, episode.latency
    release, step, site = episode.release, episode.returned or 0, shown_name(episode.site)
    return Result(episode.id, reply.text, reply.answer, agent, steps, cost, latency, release, score, raw, step, site)
