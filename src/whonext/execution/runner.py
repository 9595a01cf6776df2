"""The loop of one task: see who is available, decide, call, record, and finish.

All that must be remembered between steps is in the `EpisodeState`, so another process can take a task up.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial

from msgspec.structs import replace

from whonext.agents.attempt import Attempt
from whonext.agents.client import AgentClient
from whonext.core.episode import BASELINE, EpisodeState, SampledAction, unit_of
from whonext.core.errors import CallFailed, InputError, StoreError
from whonext.core.records import RETURNABLE, STOP, Ending, Episode
from whonext.core.task import Reply, Task
from whonext.execution import retries
from whonext.execution.availability import Availability
from whonext.execution.budget import GRACE, UNTIMED_HOLD, Budget
from whonext.execution.parallel import Speculation
from whonext.execution.recorder import Recorder
from whonext.execution.resources import Resources
from whonext.execution.runs import loop_begun_by
from whonext.execution.sessions import handle_of
from whonext.runtime.waiting import ExecutionMode
from whonext.wire.chat import Json, is_prewarm, message_for, own_completion, tools_called

AgentChunk = Callable[[str, Json], Awaitable[None]]


class EpisodeRunner:
    def __init__(
        self, team: Resources, task: Task, state: EpisodeState, mode: ExecutionMode, on_chunk: AgentChunk | None = None
    ) -> None:
        self.task, self.state, self.mode = task, state, mode
        self._team, self._decisions, self._journal = team, team.decisions, team.decisions.journal
        self._on_chunk = on_chunk
        # A stream can't wait for a second opinion, and the policy keeps a run with one agent.
        in_turns = state.run is None or state.release == BASELINE or state.proven is not None
        self._warms = task.request is not None and is_prewarm(task.request)  # and so asks for no reply
        self._max_steps = team.max_steps if on_chunk is None and in_turns and not self._warms else 1
        self.budget = Budget.of(team.decisions, team.decisions.limits, state.pending)
        self.available = Availability(team.clients, task, state)
        self.recorder = Recorder(team, task, state.steps, state)
        self.streamed = on_chunk is not None
        self.episode: Episode | None = None  # once it is logged
        self._speculation = Speculation(team, state, self.available, self.recorder)

    async def run(self) -> tuple[Episode, Reply]:
        """However this ends, what was spent is logged."""
        try:
            while choice := await self.decide():
                if not await self._speculation.call_pair(choice, self._max_steps, self.budget, self.mode, self._record):
                    await self.call(choice)
        except BaseException:
            await self._journal.run_write(self.mode, partial(self._log, None, "cancelled"))
            raise
        return await self.finish()

    async def decide(self, forced: str | None = None) -> SampledAction | None:
        """The next agent to call. With None, the state says why the task has ended. `forced` is an agent, or STOP."""
        state, replies = self.state, self.state.replies
        if replies >= self._max_steps:
            return self._end("max_steps")
        if state.release == BASELINE and state.plan is None and state.baseline is not None:
            state.plan = (state.baseline,)
        if state.release == BASELINE and state.plan is None and (baseline := self._team.baseline) is not None:
            state.plan = (
                (state.only,) if state.only else await baseline.plan(self.task, self.mode, self._journal.problems)
            )
        if self.budget is not None and self.available.untried:
            self.available.keep_affordable(self.budget, await self._journal.run_write(self.mode, self.budget.room))
        if not (offered := self.available.agents()):
            return await self._with_none_available()
        offered = (*offered, STOP) if replies else offered
        if forced is not None:
            return self._as_forced(forced, offered)
        choice = self._speculation.take(offered) or self._decisions.choose(state, offered, self._max_steps - replies)
        return self._end("policy") if choice.action == STOP else choice

    async def call(self, choice: SampledAction) -> None:
        client, state = self._team.clients[choice.action], self.state
        on_chunk = self._on_chunk and partial(self._on_chunk, client.name)
        on_start = partial(self.log_start, client) if client.profile.side_effects else None
        attempt = Attempt(
            self.budget, on_chunk, state.explore, state.learn, on_start, needs_content=not self._warms, choice=choice
        )
        attempt.wants_logprobs = self._team.wants_logprobs if state.plan is None else None
        attempt.choose_markers = partial(self.recorder.markers_for, client)
        try:
            await client.call(self.available.task_for(client), attempt, self.mode)
        except BaseException:
            self._record(choice, attempt)
            raise
        if attempt.failed and attempt.failed.failure == "budget" and not attempt.started:
            self.available.leave_out(client.name, attempt.failed)  # others took the room since it was offered
        else:
            await self.record(choice, attempt)

    async def record(self, choice: SampledAction, attempt: Attempt) -> None:
        """Add a call that has ended to the steps, and check its reply."""
        self._record(choice, attempt)
        if self._team.check and attempt.reply and self.state.plan is None and not self.state.steps[-1].verdict:
            replies, again = self.state.replies, choice.action in self.available.untried
            # A check on a lone reply that can't be followed by another would change nothing.
            if replies > 1 or (replies < self._max_steps and (again or self.available.agents())):
                await self.recorder.check_last(self._team.check, self.budget, self.mode)

    async def finish(self, returned: int | None = None) -> tuple[Episode, Reply]:
        """Log the episode, and give the reply to return. Raises if there is none."""
        state = self.state
        returned = self._returned(returned)
        reply = None if returned is None else self.recorder.reply(returned)
        if (
            returned is not None
            and state.notes_form
            and state.release == BASELINE
            and not state.steps[returned].failure
        ):
            state.reply_form = self.recorder.form_of(returned)
        if reply is not None and self.task.request is not None:
            state.handle = handle_of(self.task.request["messages"], message := message_for(reply), state.owner)
            if message.get("tool_calls"):
                state.run = replace(state.run or loop_begun_by(self.task, state), waiting=True)
                state.round = state.round and replace(state.round, calls=tuple(map(unit_of, tools_called(message))))
            if (keeper := self.task.native and self.task.native.keeper) and keeper.stores:
                state.transcript = keeper.transcript(state.id, own_completion(reply))
        episode = await self._journal.run_write(self.mode, partial(self._log, returned, state.ended or "policy"))
        if episode is None or reply is None:
            retries.give_up(self.available, state, self.budget, episode)
        return episode, reply

    async def log_start(self, client: AgentClient) -> None:
        """Side effects must be on record before they happen, or a crash would have them happen again."""
        seconds = (client.agent.timeout or UNTIMED_HOLD) + GRACE
        try:
            await self._journal.run_write(self.mode, partial(self._decisions.start, self.state, client.name, seconds))
        except StoreError as error:
            trouble = StoreError(f"{client.name!r} has side effects, and was not started, because {error}")
            self.available.trouble = trouble
            raise CallFailed("budget", str(trouble)) from error

    async def _with_none_available(self) -> SampledAction | None:
        if self.state.acted is not None:
            return self._end("streamed" if self._on_chunk else "side_effects")
        retry = None if self.state.replies else await retries.last_resort(self.available, self.state, self.mode)
        return retry or self._end("budget" if self.available.over_budget else "no_agents")

    def _as_forced(self, forced: str, offered: tuple[str, ...]) -> SampledAction | None:
        if forced in offered:
            choice = SampledAction(forced, 1.0, offered)
            self.state.stop = choice if forced == STOP else None
            return self._end("policy") if forced == STOP else choice
        if (failed := self.available.failures.get(forced)) and failed.failure == "budget":
            return self._end("budget")
        raise InputError(f"{forced!r:.60} is not on offer; the choices are {', '.join(offered)}")

    def _end(self, ending: Ending) -> SampledAction | None:
        self.state.ended = ending
        return None

    def _record(self, choice: SampledAction, attempt: Attempt) -> None:
        client = self._team.clients[choice.action]
        if client.has_acted(attempt) and not client.profile.validator:  # what a validator does is not the task's work
            self.state.acted = len(self.state.steps)
        self.recorder.add(choice, attempt)
        self.available.note_tried(choice.action, attempt.failed)

    def _returned(self, wanted: int | None) -> int | None:
        state, steps = self.state, self.state.steps
        if wanted is not None and (wanted not in range(len(steps)) or steps[wanted].failure):
            raise InputError(f"step {wanted!r} gave no reply, so it can't be the one returned")
        if wanted is not None and steps[wanted].verdict:
            raise InputError(f"step {wanted!r} is a validator's verdict, so it can't be the one returned")
        returned = wanted if wanted is not None or state.ended == "cancelled" else self._decisions.best_reply(state)
        while returned is not None and (steps[returned].verdict or steps[returned].failure):
            returned -= 1  # to the work that was judged
        if returned is not None or state.acted is not None:
            for step in steps:
                if step.failure:
                    self._team.clients[step.action].breaker.blame(step.failure)
        if returned is not None:
            # An earlier reply would not tell the caller what was done.
            return returned if state.acted is None or steps[state.acted].failure else max(returned, state.acted)
        left = [
            index for index, step in enumerate(steps) if step.failure in RETURNABLE and state.acted in (None, index)
        ]
        best = max(left, key=lambda index: (steps[index].failure == "refusal", index), default=None)
        return None if state.ended == "cancelled" else best

    def _log(self, returned: int | None, ended: Ending) -> Episode | None:
        state = self.state
        self.episode = self._decisions.finish(state, returned, ended) if state.steps or state.overhead else None
        if self.budget is not None:
            self.budget.close()
        return self.episode
