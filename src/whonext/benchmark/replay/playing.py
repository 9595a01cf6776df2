"""Sending one logged request again, and scoring the replies that differ from the baseline's."""

from __future__ import annotations

import json
import random
from collections.abc import Sequence
from dataclasses import replace

from msgspec.structs import replace as amended

from whonext.benchmark.caller import Caller
from whonext.benchmark.estimate import Work
from whonext.benchmark.replay.rows import ReplayRow, logged_reply
from whonext.core.records import Step
from whonext.core.scores import JUDGE
from whonext.core.task import Reply
from whonext.execution.panel import Panel
from whonext.execution.recorder import Recorder
from whonext.learning.labels import effective_by_step
from whonext.scoring.forms import FREE_FORM
from whonext.scoring.grader import Grader, GradingInput
from whonext.wire.chat import calls_tools

SIDE_BY_SIDE = 7  # replies in one question to the judge, beside the baseline's


class Player:
    """With `own_judge`, a site's baseline judges its free-form replies, as it does in the gateway."""

    def __init__(self, caller: Caller, *, own_judge: bool) -> None:
        self._caller, self._scorer, self._judge = caller, caller.graders.get("scorer"), caller.graders.get("judge")
        models = {name: each for name, each in caller.team.clients.items() if own_judge and each.agent.model}
        self._own_judges = {name: Grader.by_model_of(client) for name, client in models.items()}

    @property
    def scores_free_form(self) -> bool:
        return bool(self._scorer or self._judge or self._own_judges)

    def is_pending(self, row: ReplayRow) -> bool:
        if row.unasked:
            return True
        graded = row.record is not None and any(each.graded for each in row.record.shadows.values())
        replies = _earlier_replies(row)
        return bool(self._unscored(row, row.steps, replies) or self._unjudged(row, row.steps, replies, graded=graded))

    def work(self, row: ReplayRow) -> Work:
        """A logged call of a tool is taken to be made again, which needs no score."""
        clients, reply = self._caller.team.clients, logged_reply(row.call)
        asked = [name for name in row.unasked if not clients[name].unfit(row.task)]
        replies = 0 if row.unasked and not asked else len(row.agents.keys() - row.skipped)
        judge = self._judge_for(row, graded=row.round is not None or row.state.form in (*FREE_FORM, ""))
        grader = None if reply is not None and calls_tools(reply) else self._scorer or judge
        return Work(asked, row.tokens, [] if grader is None else [(grader, replies)])

    def play(self, row: ReplayRow) -> None:
        caller, task, baseline = self._caller, row.task, row.baseline
        if row.record is None:
            caller.journal.write(amended(caller.entry(row, task.site, row.call.user), logged=True, round=row.round))
        steps = [*row.logged, *row.steps[len(row.logged) :]]  # the log may lack the logged reply's text
        recorder = Recorder(caller.team, task, steps, row.state, _earlier_replies(row))
        panel = Panel(caller.team_for(row.tokens.output), row.id, task, recorder, caller.limit.budget())
        panel.streamed, panel.scored_apart = bool(row.call.request.get("stream")), self._scorer is not None
        try:
            for name in row.unasked:
                if name == baseline or _baseline_in(panel.steps, baseline) is not None:
                    caller.ask(panel, name, task)
        finally:
            graded = self._log(row, panel, recorder)
        if row.given.reference is not None:  # for functions that score
            panel.grade_as(replace(task, metadata={"reference": row.given.reference, **task.metadata}))
        grading, replies = caller.grading(self._judge_for(row, graded=graded)), recorder.replies
        scores = panel.score(grading, self._unscored(row, panel.steps, replies), None)
        if scores and None not in scores.values() and not any(map(calls_tools, replies.values())):
            return
        if unjudged := self._unjudged(row, panel.steps, replies, graded=graded):
            base, *others = unjudged
            for start in range(0, len(others), SIDE_BY_SIDE):
                panel.judge(grading, [base, *others[start : start + SIDE_BY_SIDE]], random.Random(row.digest))

    def _log(self, row: ReplayRow, panel: Panel, recorder: Recorder) -> bool:
        """Gives whether its replies are free-form."""
        base, in_loop = _baseline_in(panel.steps, row.baseline), row.round is not None
        form = row.state.form or (None if base is None else recorder.form_of(base))
        graded = self._scorer is None and (in_loop or form in FREE_FORM)
        if len(panel.steps) == len(row.steps):
            panel.log()
            return graded
        faults = {at: x for at, x in panel.find_faults(row.baseline, in_loop=in_loop).items() if at >= len(row.steps)}
        differ = len(panel.distinct(range(len(panel.steps)))) > 1 and self._caller.decisions.settings.store_text
        panel.log(
            example=row.example, faults=faults, graded=graded, **(panel.for_people(row.baseline) if differ else {})
        )
        return graded

    def _judge_for(self, row: ReplayRow, *, graded: bool) -> Grader | None:
        """A model would side with its own answer, so it judges only replies that have none."""
        return self._judge or (self._own_judges.get(row.baseline) if graded else None)

    def _unscored(self, row: ReplayRow, steps: Sequence[Step], replies: dict[int, Reply]) -> list[int]:
        if self._scorer is None or (row.passed and len(steps) == len(row.steps)) or len(steps) <= len(row.logged):
            return []
        scored = {each.step for each in row.feedback if each.source != JUDGE}
        return [at for at in _usable(steps, replies) if at not in scored and not calls_tools(replies[at])]

    def _unjudged(self, row: ReplayRow, steps: Sequence[Step], replies: dict[int, Reply], *, graded: bool) -> list[int]:
        """The baseline's reply and then each different one, if any of those lacks a score that the judge could give."""
        judge, base = self._judge_for(row, graded=graded), _baseline_in(steps, row.baseline)
        if judge is None or base not in replies or (row.judge_passed and len(steps) == len(row.steps)):
            return []
        distinct = [base]
        for at in _usable(steps, replies):
            if at != base and not any(steps[at].is_alike(steps[other]) for other in distinct):
                distinct.append(at)
        if len(distinct) < 2 or effective_by_step(steps, None, row.feedback).keys() >= {*distinct}:
            return []
        return [] if judge.blind_to([GradingInput(row.task, replies[at], None) for at in distinct]) else distinct


def _baseline_in(steps: Sequence[Step], baseline: str) -> int | None:
    return max((at for at, step in enumerate(steps) if step.action == baseline and step.failure is None), default=None)


def _usable(steps: Sequence[Step], replies: dict[int, Reply]) -> list[int]:
    return [at for at, step in enumerate(steps) if at in replies and step.failure is None and not step.is_unusable]


def _earlier_replies(row: ReplayRow) -> dict[int, Reply]:
    """By step, as far as their text was stored. One that is like the logged reply is taken to be it."""
    steps, logged = row.steps, logged_reply(row.call)
    logged = logged and replace(logged, answer=row.logged[0].answer)
    shadows = row.record.shadows.values() if row.record else ()
    calls = {at: json.loads(made) for shadow in shadows for at, made in shadow.calls.items()}
    replies = {} if logged is None else {0: logged}
    for at, step in [*enumerate(steps)][len(row.logged) :]:
        if logged is not None and calls_tools(logged) and step.is_alike(steps[0]):
            replies[at] = logged
        elif step.text is not None:
            made = [{"id": f"call_{n}", "type": "function", "function": x} for n, x in enumerate(calls.get(at, ()))]
            message = {"role": "assistant", "content": step.text} | ({"tool_calls": made} if made else {})
            replies[at] = Reply(step.text, step.answer, raw={"choices": [{"index": 0, "message": message}]})
    return replies
