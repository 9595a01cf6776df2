"""Turning calls that have ended into steps, with their comparable answers and their checks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from msgspec.structs import replace as amended

from whonext.agents.attempt import Attempt
from whonext.agents.client import AgentClient
from whonext.caching.marking import Marking
from whonext.core.episode import EpisodeState, SampledAction
from whonext.core.records import CacheUse, Step
from whonext.core.task import Reply, Task
from whonext.core.text import encodable
from whonext.execution import spans
from whonext.execution.budget import Budget
from whonext.execution.resources import Resources
from whonext.runtime.redaction import describe
from whonext.runtime.waiting import ExecutionMode
from whonext.scoring.answers import Answers, tool_calls
from whonext.scoring.checks import SELF, Checks
from whonext.scoring.forms import Form, answer_in, form_of
from whonext.scoring.grader import GradingInput
from whonext.scoring.verdicts import verdict_of
from whonext.wire.chat import own_completion
from whonext.wire.logprobs import Token
from whonext.wire.prompt_blocks import Markers


class Recorder:
    def __init__(
        self,
        team: Resources,
        task: Task,
        steps: list[Step],
        state: EpisodeState | None = None,
        replies: dict[int, Reply] | None = None,
    ) -> None:
        self._state = state  # a benchmark of tasks has none
        self.steps, self._team, self._task = steps, team, task
        self.replies = replies or {}  # by step
        self._markings: dict[str, Marking] = {}  # by agent, for a call that is under way
        self._last_tokens: Sequence[Token] = ()
        self.broken: set[int] = set()  # steps whose stream broke off after it had begun to speak

    def markers_for(self, client: AgentClient) -> Markers | None:
        """For the agent's next call."""
        if client.cache is None or self._state is None:
            return None
        marking = self._markings[client.name] = self._team.caching.begin(self._state, client)
        return marking.markers(self._state.reuse, client.cache)

    def add(self, choice: SampledAction, attempt: Attempt) -> None:
        client = self._team.clients[choice.action]
        verdict = attempt.reply if client.profile.validator else None
        answer, answer_id = self._compare(attempt) if verdict is None else (None, None)
        meter, reply, failed = attempt.meter, attempt.reply or attempt.empty, attempt.failed
        if reply is not None:
            self.replies[len(self.steps)] = reply
        if failed is not None and attempt.streamed:
            self.broken.add(len(self.steps))
        if attempt.reply is not None and attempt.started:
            client.note_reply(self._task, attempt.latency, comparable=answer_id is not None)
        step = Step(
            *choice,
            version=client.profile.version,
            cost=meter.cost,
            latency=attempt.latency,
            input_tokens=meter.input_tokens,
            output_tokens=meter.output_tokens,
            cached_tokens=meter.cached_tokens,
            cache_write_tokens=meter.cache_write_tokens,
            reasoning_tokens=meter.reasoning_tokens,
            cache=self._cache_use(client, attempt) if self._markings else None,
            estimated=meter.estimated,
            failure=failed.failure if failed else None,
            error=encodable(str(failed)) if failed else None,
            text=None if reply is None else encodable(reply.text),
            answer=answer,
            answer_id=answer_id,
            text_id=self._text_id(attempt.reply) if answer_id is None else None,
            check=None if verdict is None else verdict_of(verdict),
            verdict=client.profile.validator,
        )
        self.steps.append(step)
        self._last_tokens = attempt.tokens

    def reply(self, index: int) -> Reply:
        step = self.steps[index]
        return self.replies.get(index) or Reply(step.text or "", step.answer)

    def copy(self) -> Recorder:
        """To add shadow steps to."""
        other = Recorder(self._team, self._task, [*self.steps], self._state, dict(self.replies))
        other.broken = set(self.broken)
        return other

    def graded(self, index: int) -> GradingInput:
        role = self._team.clients[self.steps[index].action].agent.instructions
        return GradingInput(self._task, self.reply(index), role)

    async def check_last(self, check: Checks, budget: Budget | None, mode: ExecutionMode) -> None:
        value, reason, step, problems = None, None, self.steps[-1], self._team.decisions.journal.problems
        calls: list[Attempt] = []

        def new_attempt() -> Attempt:
            calls.append(Attempt(budget))
            return calls[-1]

        try:
            client, graded = self._team.clients[step.action], self.graded(len(self.steps) - 1)
            with spans.evaluation("check") as span:
                value, reason = await check.value(client, graded, self._last_tokens, new_attempt, mode)
                spans.set_scores(span, [value])
        finally:
            self.steps[-1] = amended(
                step,
                check=value,
                reason=reason and encodable(reason),
                cost=step.cost + sum(call.meter.cost for call in calls),
                latency=step.latency + sum(call.latency for call in calls),
                estimated=step.estimated or any(call.meter.estimated for call in calls),
            )
        topic = f"check of {step.action}" if SELF in check.built_in else "check"  # each model rates itself
        problems.note(topic, "the check failed to run", next((call.failed for call in calls if call.failed), None))
        check.report(self._team.clients.values(), problems)

    def form_of(self, index: int) -> str | None:
        has_answer = self.steps[index].answer_id is not None
        if self._answers.covers(self._task.task_type):
            return self._answers.name_for(self._task.task_type) if has_answer else Form.FREE_TEXT.value
        try:
            form = form_of(self.reply(index))
            return (Form.MARKED if form is Form.FREE_TEXT and has_answer else form).value  # a function gave it one
        except Exception:  # a function's `raw` may be anything, and `_compare` has reported it
            return None

    @property
    def _answers(self) -> Answers:
        state = self._state
        return self._team.answers if state is None else self._team.sites.at(state.site, state.baseline).answers

    def _cache_use(self, client: AgentClient, attempt: Attempt) -> CacheUse | None:
        if (marking := self._markings.pop(client.name, None)) is None or self._state is None:
            return None
        return self._team.caching.use(self._state, client, marking, attempt)

    def _answer_in(self, reply: Reply) -> Any:
        """A site of free text has a short reply now and then, which makes none of its tasks comparable."""
        answers, form = self._answers, self._state and self._state.form
        if form is None or reply.answer is not None or answers.covers(self._task.task_type):
            return answers.of(reply, self._task.task_type)
        return tool_calls(reply) if form == Form.FREE_TEXT else answer_in(reply)

    def _text_id(self, reply: Reply | None) -> int | None:
        """A function's text may be only a note on what it gives as `raw`, and then equal texts show nothing."""
        if reply is None or not reply.text or self._state is None or not self._state.is_shadowed:
            return None
        if not (reply.raw is None or own_completion(reply) is reply.raw):
            return None
        equal = (
            x.text_id for at, x in enumerate(self.steps) if x.text_id is not None and self.reply(at).text == reply.text
        )
        return next(equal, len(self.steps))

    def _compare(self, attempt: Attempt) -> tuple[str | None, int | None]:
        """Give the reply its comparable answer. Returns that as text, and its number within the episode."""
        if attempt.reply is None:
            return None, None
        try:
            answer = self._answer_in(attempt.reply)
            if answer is None:
                return None, None
            if answer is not attempt.reply.answer:
                attempt.reply = replace(attempt.reply, answer=answer)
            written = encodable(str(answer))
            for index, step in enumerate(self.steps):
                if step.answer is not None and (step.answer == written or self.reply(index).answer == answer):
                    return written, step.answer_id
            return written, len({step.answer_id for step in self.steps} - {None})
        except Exception as error:
            self._team.decisions.journal.problems.report("compare", f"a reply could not be compared: {describe(error)}")
            return None, None
