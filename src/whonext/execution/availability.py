"""Which agents may go next: those that fit the task, are not sitting out, are affordable, and have calls left."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from whonext.agents.client import AgentClient
from whonext.core.episode import LEARNED, EpisodeState
from whonext.core.errors import CallFailed, StoreError
from whonext.core.records import Profile, Step
from whonext.core.task import Task
from whonext.execution.budget import Budget
from whonext.wire.errors import unfit_for


class Availability:
    def __init__(self, clients: Mapping[str, AgentClient], task: Task, state: EpisodeState) -> None:
        self.task, self._state, self._clients = task, state, clients
        self.able: dict[str, AgentClient] = {}  # those that can take the task, tried or not
        self.failures: dict[str, CallFailed] = {}  # by agent, those that were left out included
        self.trouble: StoreError | None = None  # why an agent with side effects could not be started
        for client in map(clients.__getitem__, (state.roster or clients) if state.only is None else [state.only]):
            if why := client.unfit(task, alone=state.only is not None):
                self.failures[client.name] = unfit_for(why)
            else:
                self.able[client.name] = client
        if state.untried is None:
            untried = [name for name, client in self.able.items() if client.is_available()]
            if state.unrated and state.release == LEARNED:
                untried = [name for name in untried if name not in state.unrated] or untried
        else:
            untried = [name for name in state.untried if name in self.able]
        self.untried = state.untried = untried

    @property
    def over_budget(self) -> bool:
        return self._state.ended == "budget" or any(each.failure == "budget" for each in self.failures.values())

    def agents(self) -> tuple[str, ...]:
        state = self._state
        if state.acted is not None and state.steps[state.acted].failure:
            return ()
        able, asked, acted = self.able, {step.action for step in state.steps}, state.acted is not None
        ready = [
            name
            for name in self.untried
            if not (acted or name in asked or able[name].profile.validator) or self._is_ready(able[name].profile)
        ]
        listed = state.shortlist and not state.steps and [name for name in ready if name in state.shortlist]
        return tuple(listed or ready)

    def _is_ready(self, agent: Profile) -> bool:
        if not (replies := [step for step in self._state.steps if step.failure is None]):
            return not agent.validator
        if agent.name in self._state.plan_left:
            return True
        if agent.validator:  # once for each piece of work
            return not next(step for step in reversed(replies) if step.action == agent.name or not step.verdict).verdict
        if self._state.acted is not None:
            # The work is done once. Others may build on it, but not do it again unless the user has said that they may.
            if agent.side_effects:
                done = (self._clients[step.action].profile for step in replies if not step.verdict)
                repeatable = all(each.max_calls > 1 for each in (agent, *done) if each.side_effects)
                return repeatable and _is_news(replies[-1], agent)
            if not agent.sees_history:
                return False
        return all(step.action != agent.name for step in replies) or _is_news(replies[-1], agent)

    def task_for(self, client: AgentClient) -> Task:
        history = client.agent.sees_history and tuple(step for step in self._state.steps if step.failure is None)
        return replace(self.task, history=history) if history else self.task

    def keep_affordable(self, budget: Budget, room: float) -> None:
        for client in [self.able[name] for name in self.untried]:
            if (worst := client.worst_case(self.task_for(client))) > room:
                self.leave_out(client.name, budget.refusal(worst))

    def leave_out(self, name: str, why: CallFailed) -> None:
        self.able.pop(name, None)
        self.note_tried(name, why)

    def note_tried(self, name: str, failed: CallFailed | None) -> None:
        """Call this once the step is recorded."""
        state = self._state
        allowed = max(self._clients[name].profile.max_calls, (state.plan or ()).count(name))
        if name in self.untried and (failed or sum(step.action == name for step in state.steps) >= allowed):
            self.untried.remove(name)
        if failed is not None:
            self.failures[name] = failed


def _is_news(last: Step, agent: Profile) -> bool:
    """Whether the latest reply gives the agent something new to work from."""
    return agent.sees_history and last.action != agent.name if last.check is None else last.check < 1
