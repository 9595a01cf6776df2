"""A benchmark of tasks: every agent answers each, and their replies are scored."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from whonext.benchmark.caller import Caller
from whonext.benchmark.comparison import compare
from whonext.benchmark.estimate import CostEstimate, Work, estimate
from whonext.benchmark.marking import Marking
from whonext.benchmark.rows import Row, rows_of
from whonext.core.errors import InputError
from whonext.datasets.tasks import TaskRow, is_short, left_to_scorer
from whonext.execution.panel import Panel
from whonext.execution.recorder import Recorder
from whonext.providers.prices import TYPICAL_TOKENS, Tokens
from whonext.providers.sizes import measure


class TaskRun:
    def __init__(self, caller: Caller, tasks: Sequence[TaskRow], notes: Sequence[str] = ()) -> None:
        self.caller, team, judge = caller, caller.team, caller.graders.get("judge")
        tasks = left_to_scorer(tasks) if "scorer" in caller.graders else tasks
        self._marking = marking = Marking(team, caller.grading(judge))
        distinct = rows_of(tasks, caller.decisions.member, caller.versions)
        scorable = (row for row in distinct if marking.can_score(row.given) or team.answers.covers(row.given.task_type))
        # In an order that has nothing to do with the file's, so that a run which is cut short is a fair sample.
        self.rows = sorted(scorable, key=lambda row: row.digest)
        remedy = "give expected answers, or set a judge, a scorer or compare"
        if not self.rows:
            raise InputError(f"the replies could be neither scored nor compared, so nothing was run; {remedy}")
        wordy = sum(not (each.match or judge or is_short(each.expected)) for each in tasks)
        counts = {
            "Rows that repeat another, and count once": len(tasks) - len(distinct),
            f"Rows not run, since their replies could not be scored ({remedy})": len(distinct) - len(self.rows),
            "Rows whose long expected answer must be matched word for word (a judge would allow a paraphrase)": wordy,
        }
        self.notes = [*caller.notes, *notes, *(f"{what}: {rows}." for what, rows in counts.items() if rows)]

    def pending(self) -> list[Row]:
        self.caller.read_back(self.rows)
        return [row for row in self.rows if row.unasked or self._marking.unscored(row, row.steps)]

    def estimate(self, pending: Sequence[Row]) -> CostEstimate:
        return estimate([*map(self._work, pending)], len(self.rows) - len(pending), self.caller.team, self.notes)

    def play(self, pending: Sequence[Row], concurrency: int, advance: Callable[[], None]) -> None:
        for row in sorted(pending, key=lambda row: row.given.line):  # so that a template's first rows get its site too
            self.caller.decisions.locator.locate(row.task)
        self.caller.run(pending, self._play, concurrency, advance)

    def conclude(self) -> dict[str, Any]:
        caller, config = self.caller, self.caller.decisions.config
        table = [each for row in self.rows if (each := row.comparison(config.weights))]
        return compare(table, caller.team, config.baseline, caller.terms.tradeoff.per_dollar)

    def _work(self, row: Row) -> Work:
        task, graders = row.given, self.caller.graders
        tokens = measure(task.request or {"messages": [{"content": task.text}]}).likely_tokens
        replies = len(row.unasked) + len(self._marking.unscored(row, row.steps))
        uses = {"scorer": task.expected is None, "judge": self._marking.may_be_judged(task)}
        scoring = [(graders[use], replies) for use, is_used in uses.items() if is_used and use in graders]
        return Work(row.unasked, Tokens(tokens, TYPICAL_TOKENS.output), scoring)

    def _play(self, row: Row) -> None:
        caller, task = self.caller, row.task
        if row.record is None:
            caller.journal.write(caller.entry(row, caller.decisions.locator.locate(task).site))
        panel = Panel(caller.team, row.id, task, Recorder(caller.team, task, [*row.steps]), caller.limit.budget())
        try:
            for name in row.unasked:
                caller.ask(panel, name, task)
        finally:
            panel.log(example=row.example)
        self._marking.score(row, panel)
