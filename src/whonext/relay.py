"""One task's way through a team: who is on offer, who is called, what happens on a failure, and when it ends."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from whonext.agents.caller import Attempt, Caller
from whonext.agents.waiting import Waiter
from whonext.core.errors import TaskFailed
from whonext.core.records import STOP, Ending, Episode, Step
from whonext.core.task import Reply, Task
from whonext.core.text import encodable
from whonext.learning.draft import Choice, Draft
from whonext.learning.loop import Loop

TRIES = 3  # of one model, when no other agent is left
BACKOFF = 0.5  # seconds before its second try, doubling after that
LONGEST_WAIT = 60.0  # seconds, for a rested agent when no other is left


class Relay:
    def __init__(
        self, loop: Loop, callers: Sequence[Caller], task: Task, draft: Draft, waiter: Waiter, max_steps: int
    ) -> None:
        self._loop, self._task, self._draft, self._waiter = loop, task, draft, waiter
        self._steps_left = max_steps
        self._unfit = {caller.name: why for caller in callers if (why := caller.unfit(task))}
        self._fit = {caller.name: caller for caller in callers if caller.name not in self._unfit}
        self._untried = [name for name, caller in self._fit.items() if caller.gate.is_open(caller.agent.timeout)]
        self._attempts: list[Attempt] = []
        self._answers: list[object] = []
        self._acted: int | None = None  # the step of the one agent with side effects that has started

    async def play(self) -> tuple[Episode, Reply]:
        """However this ends, what was spent is logged."""
        try:
            ended = await self._take_steps()
        except BaseException:
            self._loop.finish(self._draft, None, "cancelled")
            raise
        returned = self._loop.best_reply(self._draft)
        if returned is not None and self._acted is not None and self._attempts[self._acted].reply is not None:
            returned = max(returned, self._acted)  # an earlier reply would not tell the caller what was done
        episode = self._loop.finish(self._draft, returned, ended)
        if returned is None:
            raise self._failure(episode) from next((a.failed.__cause__ for a in self._attempts[::-1] if a.failed), None)
        reply = self._attempts[returned].reply
        assert reply is not None
        return episode, reply

    async def _take_steps(self) -> Ending:
        replied = False
        while self._steps_left:
            offered = self._offer()
            if offered:
                choice = self._loop.choose(self._draft, (*offered, STOP) if replied else offered, self._steps_left)
            elif self._acted is not None:
                return "side_effects"
            elif replied or (last_resort := await self._last_resort()) is None:
                return "no_agents"
            else:
                choice = last_resort
            if choice.action == STOP:
                return "policy"
            if await self._step(choice):
                replied = True
                self._steps_left -= 1
        return "max_steps"

    def _offer(self) -> tuple[str, ...]:
        if self._acted is None:
            return tuple(self._untried)
        if self._attempts[self._acted].reply is None:
            return ()
        # The work is done once. Others may build on it, but not do it again.
        profiles = (self._fit[name].profile for name in self._untried)
        return tuple(profile.name for profile in profiles if profile.sees_history and not profile.side_effects)

    async def _last_resort(self) -> Choice | None:
        """With no agent on offer and no reply: one that was sitting out, or a model whose failure may pass."""
        waits = {}
        for name, caller in self._fit.items():
            failures = [step.failure for step in self._draft.steps if step.action == name]
            passing = caller.agent.model is not None and failures[-1:] in (["outage"], ["rate_limit"])
            if not failures or (passing and len(failures) < TRIES):
                waits[name] = caller.gate.rest or (BACKOFF * 2 ** (len(failures) - 1) if failures else 0.0)
        if not waits:
            return None
        name = min(waits, key=waits.__getitem__)
        if waits[name] > min(LONGEST_WAIT, self._fit[name].agent.timeout or LONGEST_WAIT):
            return None
        await self._waiter.sleep(waits[name])
        return Choice.only(name)

    async def _step(self, choice: Choice) -> bool:
        caller, attempt = self._fit[choice.action], Attempt()
        if choice.action in self._untried:
            self._untried.remove(choice.action)
        task = self._task
        if caller.agent.sees_history:
            task = replace(task, history=tuple(step for step in self._draft.steps if step.failure is None))
        try:
            await caller.call(task, attempt, self._waiter)
        finally:
            if caller.profile.side_effects and attempt.started:
                self._acted = len(self._attempts)
            self._attempts.append(attempt)
            self._draft.steps.append(self._record(choice, caller, attempt))
        return attempt.reply is not None

    def _record(self, choice: Choice, caller: Caller, attempt: Attempt) -> Step:
        meter, reply, failed = attempt.meter, attempt.reply, attempt.failed
        answer = None if reply is None else reply.answer
        return Step(
            *choice,
            version=caller.profile.version,
            cost=meter.cost,
            latency=attempt.latency,
            input_tokens=meter.input_tokens,
            output_tokens=meter.output_tokens,
            estimated=meter.estimated,
            failure=failed.failure if failed else None,
            error=encodable(str(failed)) if failed else None,
            text=None if reply is None else encodable(reply.text),
            answer=None if answer is None else encodable(str(answer)),
            answer_id=None if answer is None else self._answer_id(answer),
        )

    def _answer_id(self, answer: object) -> int:
        for index, earlier in enumerate(self._answers):
            if (earlier == answer) is True:
                return index
        self._answers.append(answer)
        return len(self._answers) - 1

    def _failure(self, episode: Episode) -> TaskFailed:
        reasons = {name: f"asked to rest for {caller.gate.rest:.0f} s" for name, caller in self._fit.items()}
        if self._acted is not None:
            reasons = dict.fromkeys(self._fit, "not asked, since an agent with side effects had started")
        reasons |= self._unfit | {step.action: str(step.error) for step in self._draft.steps}
        listed = "; ".join(f"{name}: {why}" for name, why in reasons.items())
        return TaskFailed(f"no agent gave a reply ({listed})", episode.id, episode.cost)
