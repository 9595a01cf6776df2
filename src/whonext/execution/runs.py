"""Placing a task in its run. A thread of a run stays with its agent, unless the policy hands it over."""

from __future__ import annotations

import re
from contextlib import ExitStack
from typing import NamedTuple

from msgspec.structs import replace

from whonext.core.episode import BASELINE, CALLER, EpisodeState, new_id, time_of, unit_of
from whonext.core.policy import Trouble
from whonext.core.records import Episode, RunCall
from whonext.core.task import Task
from whonext.core.text import label
from whonext.execution.budget import renew_session
from whonext.execution.resources import Resources
from whonext.execution.sessions import Earlier, lost_cache
from whonext.execution.trouble import signal_in
from whonext.learning.aggregates.runs import MAX_THREADS, Run, Runs, Thread
from whonext.wire.chat import text_of

PROMPT_READ = 2000  # characters of a system prompt, which tell a sub-agent from the others
_DIGITS = re.compile(r"\d+")  # such as a prompt's date and time


class RunName(NamedTuple):
    name: str
    is_session: bool  # a client's, which goes on to other work once a run has passed
    subagent: str | None

    @classmethod
    def given(cls, run: str | None, session: str | None, subagent: str | None) -> RunName | None:
        name = session if run is None else run
        return None if name is None else cls(label(name, "run"), run is None, subagent)

    def key(self, owner: str | None) -> str:
        return unit_of((self.name, owner))


def join(team: Resources, task: Task, state: EpisodeState, named: RunName | None, earlier: Earlier | None) -> bool:
    """Whether the run has settled who may reply. If not, the task is routed as any other."""
    # A grader sees one reply. Only the one that ends the main agent's tool loop speaks for a whole run.
    state.graded = named is None or (named.subagent is None and bool(task.request and task.request.get("tools")))
    decisions, before = team.decisions, earlier.episode.run if earlier else None
    looping = earlier is not None and earlier.in_tool_loop
    key = named.key(state.owner) if named else before.key if before and looping else None
    if key is None:
        return False
    before = before if before and before.key == key else None
    with ExitStack() as afterwards, decisions.journal.replica.read(fresh=True) as learned:
        runs = learned.totals(decisions.member).runs
        run = last = runs.find(key, decisions.clock())
        looping = looping and before is not None
        if named and named.is_session and not looping and decisions.limits.max_run_cost is not None:
            # It writes, which must not be done under the replica's lock.
            afterwards.callback(renew_session, decisions, named.name, key, last and replace(last))
        over = run is not None and run.score is not None and not looping
        retry = run is not None and over and run.failed
        if over and not retry and named and named.is_session:
            run = None
        id = run.id if run and not retry else before.id if before and looping else _new_id(team, named, last)
        name = (named.name if named else None) if decisions.settings.store_text else None
        thread = before.thread if before else _thread(task, named, run)
        state.run = RunCall(id, key, thread, name, retry, asked=unit_of(task.text))
        state.after = run.latest if run else None
        state.pending.run = key
        state.pending.before = run.spent if run else earlier.episode.cost if earlier and looping else 0.0
        own = run.threads.get(thread) if run else None
        if state.is_shadowed:  # a plan serves exactly as it was proven
            if earlier is not None and looping:
                _stay(team, task, state, earlier.episode)
            return True
        if own is None or own.attempt != id:
            _begin_thread(team, state, own if run else None)
            return own is not None
        state.context, state.text = own.first.context, None if own.asked == state.run.asked else state.text
        if earlier is not None and looping:
            _go_on_looping(team, task, state, earlier.episode, own, runs)
        elif state.release not in (BASELINE, CALLER) and state.release == own.first.release:
            state.shortlist, state.explore = (own.agent,), False
        return True


def loop_begun_by(task: Task, state: EpisodeState) -> RunCall:
    """For a task whose reply calls tools, and which is in no run yet."""
    id = unit_of(state.id) + new_id(0)[-16:]
    return RunCall(id, id, "", asked=unit_of(task.text))


def _new_id(team: Resources, named: RunName | None, last: Run | None) -> str:
    """A name's attempts are found in the order of their ids, so no two may begin in one millisecond."""
    prefix, now = unit_of(named and named.name), team.decisions.clock()
    if last is not None and last.id.startswith(prefix):
        now = max(now, time_of(last.id.removeprefix(prefix)) + 0.002)
    return prefix + new_id(now)


def _thread(task: Task, named: RunName | None, run: Run | None) -> str:
    first = task.request["messages"][0] if task.request else {"role": None}
    prompt = _DIGITS.sub("", text_of(first)[:PROMPT_READ]) if first["role"] in ("system", "developer") else ""
    thread = unit_of((named and named.subagent, task.task_type, prompt))
    return thread if run is None or thread in run.threads or len(run.threads) < MAX_THREADS else ""


def _begin_thread(team: Resources, state: EpisodeState, failed: Thread | None) -> None:
    """The policy sees the attempts that failed as steps whose check did."""
    attempts = (
        tuple(step for step in failed.steps if step.check is not None and step.action in team.clients) if failed else ()
    )
    tried = {step.action for step in attempts}
    if len(attempts) < team.max_steps and tried != team.clients.keys():
        state.attempts = attempts
        if attempts and state.release != BASELINE and team.decisions.estimates(state, [*tried]):
            state.shortlist = tuple(name for name in team.clients if name not in tried)
    state.horizon = team.max_steps - len(state.attempts) - 1


def _stay(team: Resources, task: Task, state: EpisodeState, last: Episode) -> bool:
    """Leaves a tool loop with the agent that has it, if it may."""
    agent = last.agent or ""
    if state.release == CALLER or agent not in team.clients or team.clients[agent].unfit(task):
        return False
    if not team.decisions.may_carry_on(last, state):
        return False
    team.decisions.assign_as(state, last)
    state.only = agent
    return True


def _go_on_looping(team: Resources, task: Task, state: EpisodeState, last: Episode, own: Thread, runs: Runs) -> None:
    assert state.run is not None
    assert task.request is not None
    agent, decisions = last.agent or "", team.decisions
    if not _stay(team, task, state, last):
        return
    switched = sum(each.action != each.agent for each in own.handovers)
    if last.release in (BASELINE, CALLER) or switched + 1 >= team.max_steps or agent != own.agent:
        return
    if (signal := signal_in(task.request["messages"], own, runs.costs.get(agent))) is None:
        return
    left = {agent, *(each.agent for each in own.handovers)}
    able = (
        each for name, each in team.clients.items() if name not in left and each.is_available() and not each.unfit(task)
    )
    switches = {each.name: lost_cache(last, each, decisions.clock()) for each in able}
    trouble = Trouble(state.context, agent, signal, own.spent, switches, state.tradeoff, state.explore)
    state.drawn, state.run = decisions.hand_over(state, trouble), replace(state.run, signal=signal)
    if state.drawn.action != agent:  # if the other refuses the history, or can't be afforded, the run goes on as it was
        state.only, state.untried = None, [state.drawn.action, agent]
