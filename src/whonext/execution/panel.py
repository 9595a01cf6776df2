"""Asking more agents a task that is in the log already, and scoring their replies. No user sees them."""

from __future__ import annotations

import random
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

from msgspec.structs import replace

from whonext.agents.attempt import Attempt
from whonext.agents.prompt import request_for
from whonext.core.episode import SampledAction
from whonext.core.errors import CallFailed, StoreError
from whonext.core.records import Episode, Fault, Shadow
from whonext.core.task import Reply, Task
from whonext.execution.budget import Budget
from whonext.execution.grading import Grading, Matcher
from whonext.execution.recorder import Recorder
from whonext.execution.resources import Resources
from whonext.execution.sessions import earlier_turns
from whonext.learning.conversations import conversation_of, packed, stored
from whonext.learning.examples import with_repeats_marked
from whonext.learning.feedback import load_episodes
from whonext.runtime.waiting import BLOCKING, run_sync
from whonext.scoring.faults import fault_in, is_unlike
from whonext.scoring.grader import GradingInput
from whonext.wire.chat import Json, calls_in, message_for

TURNS_SEARCHED = 30  # for one whose conversation was kept


class Panel:
    """`ask` some agents, then `log` and `score`. Every method blocks."""

    def __init__(self, team: Resources, id: str, task: Task, recorder: Recorder, budget: Budget | None) -> None:
        self.steps, self._first = recorder.steps, len(recorder.steps)
        self._team, self._id, self._task, self._recorder = team, id, task, recorder
        self._budget = budget
        self.streamed = False  # as the task was, so that a stream which breaks off does so here too
        self.scored_apart = False

    def ask(self, name: str, refusal: CallFailed | None = None) -> None:
        """With a `refusal`, it is recorded as failed without being called."""
        client, attempt = (
            self._team.clients[name],
            Attempt(self._budget, _discard if self.streamed else None, needs_content=True),
        )
        attempt.wants_logprobs, attempt.markers = self._team.wants_logprobs, self._recorder.markers_for(client)
        why = client.unfit(self._task) if client.agent.is_harmless else "it has side effects or tools"
        attempt.failed = refusal or (CallFailed("unfit", why) if why else None)
        try:
            if attempt.failed is None:
                run_sync(client.call(self._task, attempt, BLOCKING))
        finally:
            self._recorder.add(SampledAction.only(name), attempt)
        if self._team.check is not None and attempt.reply is not None:
            run_sync(self._recorder.check_last(self._team.check, self._budget, BLOCKING))

    def log(self, *, panel: bool = True, example: str | None = None, **fields: Any) -> None:
        """`example` is the episode's, and `fields` are more of the `Shadow` entry's."""
        decisions = self._team.decisions
        new = [replace(step, fault=None, scored_apart=self.scored_apart) for step in self.steps[self._first :]]
        if new and example is not None:
            new = with_repeats_marked(decisions.journal, decisions.member, example, new)
        entry = Shadow(member=decisions.member, time=decisions.clock(), id=self._id, steps=decisions.stored(new))
        if new or fields:
            decisions.journal.write(replace(entry, panel=panel, streamed=self.streamed, **fields))
        if self._budget is not None:
            self._budget.close()

    def find_faults(self, baseline: str, *, in_loop: bool) -> dict[int, Fault]:
        """By step: why the app could not use a reply as it uses the baseline's."""
        faults: dict[int, Fault] = dict.fromkeys(self._recorder.broken, "broken")
        if any(step.action == baseline and step.failure is None for step in self.steps):
            faults |= {at: "refusal" for at, step in enumerate(self.steps) if step.failure == "refusal"}
        for at, reply, theirs in self._beside(baseline):
            if fault := fault_in(reply, theirs, self._task.request, in_loop=in_loop):
                faults[at] = fault
        for at, fault in faults.items():
            self.steps[at] = replace(self.steps[at], fault=fault)
        return faults

    def unlike(self, baseline: str) -> tuple[int, ...]:
        return tuple(at for at, reply, theirs in self._beside(baseline) if is_unlike(reply, theirs))

    def for_people(self, baseline: str, served: Episode | None = None) -> dict[str, Any]:
        """The fields of the `Shadow` entry that show a person what the replies rest on."""
        request = request_for(self._team.clients[baseline].agent, self._task)
        calls = {at: calls_in(message_for(self.reply(at))) for at in range(len(self.steps))}
        after, earlier = (None, []) if served is None else self._kept_before(served)
        kept = {"messages": packed(request["messages"], earlier), "after": after}
        return kept | {"calls": {at: stored(each) for at, each in calls.items() if each}}

    def grade_as(self, task: Task) -> None:
        """Once the agents are asked, those who score may be told more than they were."""
        self._task = task

    def reply(self, index: int) -> Reply:
        return self._recorder.reply(index)

    def equal_to(self, index: int) -> list[int]:
        return [at for at, step in enumerate(self.steps) if at == index or step.is_alike(self.steps[index])]

    def distinct(self, indexes: Iterable[int]) -> list[int]:
        """One step for each different answer among these."""
        return sorted({self.equal_to(index)[0] for index in indexes if self.steps[index].failure is None})

    def score(self, grading: Grading, indexes: Collection[int], expected: Matcher | None) -> dict[int, float | None]:
        """By the expected answer, or else the scorer."""
        return {at: run_sync(grading.score(self._id, self.graded(at), expected, BLOCKING, at)) for at in indexes}

    def judge(self, grading: Grading, indexes: Collection[int], rng: random.Random, reference: object = None) -> bool:
        """Blind, and in a random order. Gives whether each got a score."""
        order = rng.sample(sorted(indexes), len(indexes))
        return grading.judge_now(self._id, {index: self.graded(index) for index in order}, reference)

    def graded(self, index: int) -> GradingInput:
        return self._recorder.graded(index)._replace(task=self._task)

    def _kept_before(self, served: Episode) -> tuple[str | None, list[Json]]:
        """The latest turn of the same user's whose conversation was kept: its id, and that."""
        decisions, messages = self._team.decisions, (self._task.request or {}).get("messages", [])
        store = decisions.journal.store
        with suppress(StoreError):
            for turn in islice(earlier_turns(decisions, messages, served.owner), TURNS_SEARCHED):
                is_own = turn is not None and turn.users == served.users and turn.id != served.id
                if turn and is_own and (kept := conversation_of(store, load_episodes(store, [turn.id]).get(turn.id))):
                    return turn.id, kept
        return None, []

    def _beside(self, baseline: str) -> list[tuple[int, Reply, Reply]]:
        """Each other reply's step, that reply, and the baseline's."""
        replied = [at for at, step in enumerate(self.steps) if step.failure is None]
        bases = [at for at in replied if self.steps[at].action == baseline][-1:]
        return [(at, self.reply(at), self.reply(base)) for base in bases for at in replied if at != base]


async def _discard(_chunk: object) -> None:
    """No user is listening."""
