"""One task's way through a team: who is on offer, who is called, what happens on a failure, and when it ends."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from msgspec.structs import replace as amended

from whonext.agents.answers import Answers
from whonext.agents.caller import Attempt, Caller
from whonext.agents.grader import Grader, Material
from whonext.agents.secrets import describe, shareable
from whonext.agents.waiting import Waiter
from whonext.core.errors import BudgetExceeded, TaskFailed, WhonextError
from whonext.core.records import STOP, Ending, Episode, Step
from whonext.core.scores import overall
from whonext.core.task import Reply, Task
from whonext.core.text import encodable
from whonext.learning.draft import Choice, Draft
from whonext.learning.loop import Loop
from whonext.learning.purse import Limits, Purse

TRIES = 3  # of one model, when no other agent is left
BACKOFF = 0.5  # seconds before its second try, doubling after that
LONGEST_WAIT = 60.0  # seconds, for a rested agent when no other is left


@dataclass(frozen=True, slots=True)
class Rules:
    """What a team's settings say about every task."""

    max_steps: int
    answers: Answers
    check: Grader | None
    limits: Limits


class Relay:
    def __init__(
        self, loop: Loop, rules: Rules, callers: Sequence[Caller], task: Task, draft: Draft, waiter: Waiter
    ) -> None:
        self._loop, self._rules, self._task, self._draft, self._waiter = loop, rules, task, draft, waiter
        self._purse = Purse(loop.journal, rules.limits) if any(limit is not None for limit in rules.limits) else None
        self._left_out = {caller.name: why for caller in callers if (why := caller.unfit(task))}
        self._able = {caller.name: caller for caller in callers if caller.name not in self._left_out}
        self._untried = [name for name, caller in self._able.items() if caller.gate.is_open(caller.agent.timeout)]
        self._attempts: list[Attempt] = []  # one for each step
        self._answers: list[object] = []
        self._replies = 0
        self._acted: int | None = None  # the step of the one agent with side effects that has started
        self._over_budget = False

    async def play(self) -> tuple[Episode, Reply]:
        """However this ends, what was spent is logged."""
        returned = None
        ended: Ending = "cancelled"
        try:
            ended = await self._take_steps()
            returned = self._best_reply()
        finally:
            episode = await self._waiter.stored(partial(self._log, returned, ended))
        reply = None if returned is None else self._attempts[returned].reply
        if episode is None or reply is None:
            causes = (attempt.failed.__cause__ for attempt in reversed(self._attempts) if attempt.failed)
            cause = next(causes, None)
            raise self._failure(episode) from cause and shareable(cause)
        return episode, reply

    def _log(self, returned: int | None, ended: Ending) -> Episode | None:
        episode = self._loop.finish(self._draft, returned, ended) if self._draft.steps else None
        if self._purse is not None:
            self._purse.close()
        return episode

    async def _take_steps(self) -> Ending:
        while self._replies < self._rules.max_steps:
            await self._leave_out_the_unaffordable()
            offered = self._offer()
            if offered:
                offered = (*offered, STOP) if self._replies else offered
                choice = self._loop.choose(self._draft, offered, self._rules.max_steps - self._replies)
            elif self._acted is not None:
                return "side_effects"
            elif self._replies or (last_resort := await self._last_resort()) is None:
                return "budget" if self._over_budget else "no_agents"
            else:
                choice = last_resort
            if choice.action == STOP:
                return "policy"
            await self._step(choice)
        return "max_steps"

    def _offer(self) -> tuple[str, ...]:
        if self._acted is None:
            return tuple(self._untried)
        if self._attempts[self._acted].reply is None:
            return ()
        # The work is done once. Others may build on it, but not do it again.
        profiles = (self._able[name].profile for name in self._untried)
        return tuple(profile.name for profile in profiles if profile.sees_history and not profile.side_effects)

    async def _leave_out_the_unaffordable(self) -> None:
        if self._purse is not None and self._untried:
            room = await self._waiter.stored(self._purse.room)
            for caller in [self._able[name] for name in self._untried]:
                if (worst := caller.worst_case(self._task_for(caller))) > room:
                    self._leave_out(caller.name, str(self._purse.refusal(worst)))

    def _leave_out(self, name: str, why: str) -> None:
        self._left_out[name], self._over_budget = why, True
        del self._able[name]
        self._untried = [other for other in self._untried if other != name]

    async def _last_resort(self) -> Choice | None:
        """With no agent on offer and no reply: one that was sitting out, or a model whose failure may pass."""
        waits = {}
        for name, caller in self._able.items():
            failures = [step.failure for step in self._draft.steps if step.action == name]
            passing = caller.agent.model is not None and failures[-1:] in (["outage"], ["rate_limit"])
            if not failures or (passing and len(failures) < TRIES):
                waits[name] = caller.gate.rest or (BACKOFF * 2 ** (len(failures) - 1) if failures else 0.0)
        if not waits:
            return None
        name = min(waits, key=waits.__getitem__)
        if waits[name] > min(LONGEST_WAIT, self._able[name].agent.timeout or LONGEST_WAIT):
            return None
        await self._waiter.sleep(waits[name])
        return Choice.only(name)

    async def _step(self, choice: Choice) -> None:
        caller, attempt = self._able[choice.action], Attempt(self._purse)
        if choice.action in self._untried:
            self._untried.remove(choice.action)
        try:
            await caller.call(self._task_for(caller), attempt, self._waiter)
        finally:
            if attempt.failed and attempt.failed.failure == "budget" and not attempt.started:
                self._leave_out(caller.name, str(attempt.failed))  # others took the room since it was offered
            else:
                self._record(choice, caller, attempt)
        if attempt.reply is not None:
            self._replies += 1
            # A check on a lone reply that can't be followed by another would change nothing.
            could_matter = self._replies > 1 or (self._replies < self._rules.max_steps and self._offer())
            if self._rules.check is not None and could_matter:
                await self._check(self._rules.check, Material(self._task, attempt.reply, caller.agent.instructions))

    def _task_for(self, caller: Caller) -> Task:
        if not (caller.agent.sees_history and self._replies):
            return self._task
        return replace(self._task, history=tuple(step for step in self._draft.steps if step.failure is None))

    async def _check(self, check: Grader, material: Material) -> None:
        attempt, score = Attempt(self._purse), None
        try:
            score = await check.grade(material, attempt, self._waiter)
        finally:
            step = self._draft.steps[-1]
            self._draft.steps[-1] = amended(
                step,
                check=None if score is None else overall(score),
                cost=step.cost + attempt.meter.cost,
                latency=step.latency + attempt.latency,
                estimated=step.estimated or attempt.meter.estimated,
            )
        self._loop.journal.problems.note("check", "the check failed to run", attempt.failed)

    def _record(self, choice: Choice, caller: Caller, attempt: Attempt) -> None:
        if caller.profile.side_effects and attempt.started:
            self._acted = len(self._attempts)
        self._attempts.append(attempt)
        answer, answer_id = self._compare(attempt)
        meter, reply, failed = attempt.meter, attempt.reply, attempt.failed
        step = Step(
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
            answer=answer,
            answer_id=answer_id,
        )
        self._draft.steps.append(step)

    def _compare(self, attempt: Attempt) -> tuple[str | None, int | None]:
        """Give the reply its comparable answer. Returns that as text, and its number within the episode."""
        if attempt.reply is None:
            return None, None
        try:
            answer = self._rules.answers.of(attempt.reply, self._task.task_type)
            if answer is None:
                return None, None
            if answer is not attempt.reply.answer:
                attempt.reply = replace(attempt.reply, answer=answer)
            if answer not in self._answers:
                self._answers.append(answer)
            return encodable(str(answer)), self._answers.index(answer)
        except Exception as error:
            self._loop.journal.problems.report("compare", f"a reply could not be compared: {describe(error)}")
            return None, None

    def _best_reply(self) -> int | None:
        best = self._loop.best_reply(self._draft)
        if best is not None and self._acted is not None and self._attempts[self._acted].reply is not None:
            return max(best, self._acted)  # an earlier reply would not tell the caller what was done
        return best

    def _failure(self, episode: Episode | None) -> WhonextError:
        if self._purse is not None and self._purse.trouble is not None:
            return self._purse.trouble
        reasons = {name: f"asked to rest for {caller.gate.rest:.0f} s" for name, caller in self._able.items()}
        if self._acted is not None:
            reasons = dict.fromkeys(self._able, "not asked, since an agent with side effects had started")
        reasons |= self._left_out | {step.action: str(step.error) for step in self._draft.steps}
        listed = "; ".join(f"{name}: {why}" for name, why in reasons.items())
        id, cost = (episode.id, episode.cost) if episode else (None, 0.0)
        if self._over_budget or any(step.failure == "budget" for step in self._draft.steps):
            return BudgetExceeded(f"the budget has no room for this task ({listed})", id, cost)
        return TaskFailed(f"no agent gave a reply ({listed})", id, cost)
