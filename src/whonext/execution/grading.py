"""Scores that a team gets by itself: from an expected answer or its scorer at once, and from its judge later."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Literal

from msgspec.structs import replace

from whonext.agents.attempt import Attempt
from whonext.core.episode import PendingSpend
from whonext.core.errors import CallFailed
from whonext.core.goals import SpendLimits
from whonext.core.records import JudgeCall, ShadowPurpose
from whonext.core.scores import EXPECTED, JUDGE, SCORER, Score, overall
from whonext.core.task import Reply
from whonext.decisions.service import DecisionService
from whonext.execution import spans
from whonext.execution.budget import Budget
from whonext.learning.feedback import FeedbackInput
from whonext.runtime.background import BackgroundQueue
from whonext.runtime.redaction import describe
from whonext.runtime.waiting import BLOCKING, ExecutionMode, run_sync
from whonext.scoring.grader import Grader, GradingInput

JUDGE_TRIES = 3  # when it is rate-limited

Matcher = Callable[[Reply], float | None]
Outcome = Literal["scored", "unreadable", "failed"]


class Grading:
    def __init__(
        self,
        decisions: DecisionService,
        scorer: Grader | None,
        judge: Grader | None,
        benchmark: Callable[[], Budget | None] | None = None,  # gives the budget of each of a benchmark's calls
    ) -> None:
        self._benchmark = benchmark
        self._shadow: ShadowPurpose | None = None
        self._decisions, self._journal, self.scorer, self.judge = decisions, decisions.journal, scorer, judge
        self._problems = decisions.journal.problems
        self.queue = BackgroundQueue(lambda error: self._problems.report(JUDGE, f"the judge failed: {describe(error)}"))

    def in_shadow(self, purpose: ShadowPurpose, judge: Grader | None) -> Grading:
        """The same, with what it spends counted as shadowing."""
        other = copy.copy(self)
        other._shadow, other.judge = purpose, judge
        return other

    async def score(
        self, id: str, graded: GradingInput, expected: Matcher | None, mode: ExecutionMode, step: int | None = None
    ) -> float | None:
        """The score that is known at once, if any. `expected` matches a reply with the expected answer."""
        score: Score | None = None
        if expected is not None:
            score = expected(graded.reply)
            scores = None if score is None else [score]
            await self._journal.run_write(
                mode, partial(self._log, id, graded.task.site, EXPECTED, Attempt(started=True), [step], scores)
            )
        elif self.scorer is not None:
            score = (await self._grade(self.scorer, SCORER, id, {step: graded}, mode))[0].get(step)
        return None if score is None else overall(score, self._decisions.config.weights)

    async def judge_later(self, id: str, graded: GradingInput, mode: ExecutionMode) -> None:
        if self.judge is None or not (self.judge.sample == 1 or self._decisions.chance(self.judge.sample)):
            return
        if not self.queue.add(partial(self.judge_now, id, {None: graded})):
            self._problems.report("backlog", "the judge can't keep up, and results go unrated; lower its sample")
            await self._journal.run_write(mode, self._journal.drop)

    def judge_now(self, id: str, graded: Mapping[int | None, GradingInput], reference: object = None) -> bool:
        """By step. A `Judge` sees shadow replies side by side, in the order given. Gives whether each got a score."""
        assert self.judge is not None
        client, verdicts = self.judge.client, dict[int | None, Score]()
        if why := self.judge.blind_to([*graded.values()]):
            self._problems.report(JUDGE, f"the judge was not asked, since it could not see the whole task: {why}")
            return False
        for batch in [graded] if self.judge.judge else ({step: each} for step, each in graded.items()):
            for _ in range(JUDGE_TRIES):
                if client.agent.model is not None and client.breaker.is_open and not client.is_available():
                    self._journal.drop()
                    return False
                given, failed = run_sync(self._grade(self.judge, JUDGE, id, batch, BLOCKING, reference))
                verdicts |= given
                if failed is None or failed.failure != "rate_limit":
                    break
            if self._shadow is not None and not verdicts:  # the rest would have nothing to be compared with
                break
        return len(verdicts) == len(graded)

    async def _grade(
        self,
        grader: Grader,
        source: str,
        id: str,
        graded: Mapping[int | None, GradingInput],
        mode: ExecutionMode,
        reference: object = None,
    ) -> tuple[dict[int | None, Score], CallFailed | None]:
        limits = SpendLimits(self._decisions.limits.daily_cap)
        budget = self._benchmark() if self._benchmark else Budget.of(self._decisions, limits, PendingSpend())
        attempt, inputs = Attempt(budget), [*graded.values()]
        scores: Sequence[Score] | None = None
        try:
            with spans.evaluation(source) as span:
                if grader.judge is not None and None not in graded:
                    scores = await grader.grade_side_by_side(inputs, reference, attempt, mode)
                elif (score := await grader.grade(inputs[0], attempt, mode)) is not None:
                    scores = [score]
                spans.set_scores(span, (overall(each, self._decisions.config.weights) for each in scores or ()))
                span.fail(attempt.failed)
        finally:
            await self._journal.run_write(
                mode, partial(self._log, id, inputs[0].task.site, source, attempt, [*graded], scores, budget)
            )
        self._problems.note(source, f"the {source} failed, and a result went unrated", attempt.failed)
        return dict(zip(graded, scores or (), strict=False)), attempt.failed

    def _log(
        self,
        id: str,
        site: str,
        source: str,
        attempt: Attempt,
        steps: Sequence[int | None],
        scores: Sequence[Score] | None,
        budget: Budget | None = None,
    ) -> None:
        journal, meter = self._journal, attempt.meter
        unscored = scores is None and (source != SCORER or attempt.failed)  # a scorer may pass, which is no fault
        if attempt.started and (source == JUDGE or meter.cost or unscored):
            outcome: Outcome = "failed" if attempt.failed else "unreadable" if scores is None else "scored"
            call = JudgeCall(member=self._decisions.member, time=journal.clock(), id=id, cost=meter.cost, source=source)
            call = replace(call, benchmark=self._benchmark is not None, site=site, shadow=self._shadow)
            journal.write(replace(call, estimated=meter.estimated, target=self._decisions.target, outcome=outcome))
        if budget is not None:
            budget.close()
        # In the order of the steps, so that the reply that was served comes first.
        for step, score in sorted(zip(steps, scores or (), strict=False), key=lambda each: each[0] or 0):
            journal.write(FeedbackInput(id, score, source, step=step))
