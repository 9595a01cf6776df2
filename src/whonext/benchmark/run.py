"""A benchmark from start to end: see what the log has, ask for the rest, and compare."""

from __future__ import annotations

import copy
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

from whonext.benchmark import page
from whonext.benchmark.comparison import compare
from whonext.benchmark.estimate import CostEstimate, estimate
from whonext.benchmark.limit import Limit
from whonext.benchmark.marking import Marking
from whonext.benchmark.rows import Row, failures, read_back, rows_of
from whonext.core.episode import BENCHMARK, example_handle, unit_of
from whonext.core.errors import ConfigError, InputError, StoreError
from whonext.core.records import BenchmarkRow, Context
from whonext.core.settings import check_number
from whonext.core.sites import is_recognised
from whonext.core.text import encodable, moment
from whonext.datasets.tasks import TaskRow, example_of, given_tasks, is_short, left_to_scorer, read_tasks
from whonext.embeddings.wordllama import embed
from whonext.execution import spans
from whonext.execution.batch import Batch, alone
from whonext.execution.executor import TaskExecutor
from whonext.execution.grading import Grading
from whonext.execution.panel import Panel
from whonext.execution.recorder import Recorder
from whonext.scoring.grader import Grader

CONCURRENCY = 8
TRIES = 3  # at a call that is rate-limited
STORE_PATIENCE = 20.0  # seconds

Tasks = str | os.PathLike[str] | Iterable[Mapping[str, Any] | str | TaskRow]
Progress = Callable[[str, int], AbstractContextManager[Callable[[], None]]]


class BenchmarkOptions(TypedDict, total=False):
    limit: float | None  # the most dollars that this run may spend
    confirm: Callable[[CostEstimate], object] | None  # asked before the first call; unless it is true, none is made
    html: str | os.PathLike[str] | None  # where to write the report
    concurrency: int | None  # rows at once
    progress: Progress | None  # given a title and the number of rows; what it yields is called after each


def benchmark(
    executor: TaskExecutor,
    store: str,
    tasks: Tasks,
    *,
    limit: float | None = None,
    confirm: Callable[[CostEstimate], object] | None = None,
    html: str | os.PathLike[str] | None = None,
    concurrency: int | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    check_number("limit", limit, zero=True)
    check_number("concurrency", concurrency, whole=True, most=1000)
    if html is not None:
        page.check_path(Path(html))
    given = read_tasks(Path(tasks)) if isinstance(tasks, str | os.PathLike) else given_tasks(tasks)
    run, decisions = BenchmarkRun(executor, given, limit), executor.resources.decisions
    where = f"memory://{os.getpid()}/{id(decisions.journal)}" if store == ":memory:" else store
    with alone(where, decisions.member, "this team's benchmark"):
        pending, before = run.pending(), run.cost
        if pending and confirm is not None and not confirm(run.estimate(pending)):
            run.stop("it was not confirmed")
        elif pending:
            with progress("Benchmarking", len(pending)) if progress else nullcontext(lambda: None) as advance:
                run.play(pending, concurrency or (CONCURRENCY if decisions.settings.seed is None else 1), advance)
        report = run.report(before)
    if html is not None and report["agents"]:
        page.write(report, Path(html))
    return report


class BenchmarkRun:
    def __init__(self, executor: TaskExecutor, tasks: Sequence[TaskRow], limit: float | None) -> None:
        team, grading = executor.resources, executor.grading
        tasks = tasks if grading.scorer is None else left_to_scorer(tasks)
        self._decisions, self._journal = team.decisions, team.decisions.journal
        self._terms = team.decisions.begin(Context())
        agents = {name: client for name, client in team.clients.items() if client.agent.is_harmless}
        if not agents:
            raise ConfigError("a benchmark never runs an agent with side effects or tools, and the team has no other")
        given = {"check": team.check.grader if team.check else None, "scorer": grading.scorer, "judge": grading.judge}
        self._graders = graders = {use: grader for use, grader in given.items() if grader is not None}
        if limit is not None:
            agents = {name: client.under_a_limit() for name, client in agents.items()}
            graders.update({use: _under_a_limit(grader) for use, grader in graders.items() if grader.judge})
        if (checks := copy.copy(team.check)) is not None:
            checks.grader = graders.get("check")
        self._team = replace(team, clients=agents, check=checks)
        versions = {name: client.profile.version for name, client in agents.items()}
        self._limit, self._stopped = Limit(team.decisions, limit, self.stop), ""
        self._batch: Batch[Row] | None = None
        self._marking = marking = Marking(
            team, Grading(team.decisions, graders.get("scorer"), graders.get("judge"), self._limit.budget)
        )
        distinct = rows_of(tasks, team.decisions.member, versions)
        self._rows = [
            row for row in distinct if marking.can_score(row.given) or team.answers.covers(row.given.task_type)
        ]
        remedy = "give expected answers, or set a judge, a scorer or compare"
        if not self._rows:
            raise InputError(f"the replies could be neither scored nor compared, so nothing was run; {remedy}")
        wordy = sum(not (each.match or grading.judge or is_short(each.expected)) for each in tasks)
        notes = {
            "Not run, for having side effects or tools": ", ".join(name for name in team.clients if name not in agents),
            "Rows that repeat another, and count once": len(tasks) - len(distinct),
            f"Rows not run, since their replies could not be scored ({remedy})": len(distinct) - len(self._rows),
            "Rows whose long expected answer must be matched word for word (a judge would allow a paraphrase)": wordy,
        }
        self._notes = [f"{what}: {which}." for what, which in notes.items() if which]

    @property
    def cost(self) -> float:
        return sum(row.cost for row in self._rows)

    def pending(self) -> list[Row]:
        if not self._journal.drain(STORE_PATIENCE):
            raise StoreError("the benchmark stopped, since its results can't be stored")
        read_back(self._journal, self._rows)
        return [row for row in self._rows if row.unasked or self._marking.unscored(row, row.steps)]

    def estimate(self, pending: Sequence[Row]) -> CostEstimate:
        return estimate(pending, len(self._rows) - len(pending), self._team, self._graders, self._marking)

    def stop(self, why: str) -> None:
        self._stopped = self._stopped or why
        if self._batch is not None:
            self._batch.stop()

    def play(self, pending: Sequence[Row], concurrency: int, advance: Callable[[], None]) -> None:
        def work(row: Row) -> None:
            if self._journal.unsaved and not self._journal.drain(STORE_PATIENCE):
                return self.stop("its results can't be stored")
            with spans.part("benchmark", self._decisions, row.id):
                self._play(row)
            return advance()

        for row in pending:  # so that a template's first rows get its site too
            self._decisions.locator.locate(row.task)
        # In an order that has nothing to do with the file's, so that a run which is cut short is a fair sample.
        self._batch = Batch(sorted(pending, key=lambda row: row.digest), concurrency, _tell)
        self._batch.run(work)

    def report(self, cost_before: float) -> dict[str, Any]:
        left = len(self.pending())
        with self._journal.replica.read(fresh=True):  # the next task is decided with all of it
            pass
        config, ordered = self._decisions.config, sorted(self._rows, key=lambda row: row.digest)
        table = [each for row in ordered if (each := row.comparison(config.weights))]
        return {
            "name": self._decisions.member,
            "time": moment(self._decisions.clock()),
            "rows": len(self._rows),
            "left": left,
            "stopped": self._stopped or None,
            "spent": self.cost - cost_before,
            "cost": self.cost,
            **compare(table, self._team, config.baseline, self._terms.tradeoff.per_dollar),
            "failures": failures(self._rows),
            "notes": self._notes,
        }

    def _play(self, row: Row) -> None:
        task = row.task
        if row.record is None:
            self._journal.write(self._entry(row))
        panel = Panel(self._team, row.id, task, Recorder(self._team, task, [*row.steps]), self._limit.budget())
        try:
            for name in row.unasked:
                self._ask(panel, name)
        finally:
            panel.log(example=unit_of(example_of(row.given)))
        self._marking.score(row, panel)

    def _ask(self, panel: Panel, name: str) -> None:
        client = self._team.clients[name]
        if self._stopped or (client.breaker.is_open and not client.breaker.probe_is_due()):
            return
        for _ in range(TRIES):  # the agent's limiter waits for as long as the provider asked
            panel.ask(name)
            if panel.steps[-1].failure != "rate_limit":
                break

    def _entry(self, row: Row) -> BenchmarkRow:
        decisions, task, example = self._decisions, row.given, unit_of(example_of(row.given))
        site = decisions.locator.locate(row.task).site
        task_type = task.task_type or (site if site and is_recognised(site) else None)
        embedded = task_type is None or self._journal.blank.reads_text
        return BenchmarkRow(
            member=decisions.member,
            time=decisions.clock(),
            id=row.id,
            context=Context(task_type, embed(task.text) if embedded else None),
            site=site,
            steps=(),
            returned=None,
            text=encodable(task.text) if decisions.settings.store_text else None,
            policy=decisions.config.policy["name"],
            release=BENCHMARK,
            example=example,
            handle=example_handle(example),
            tradeoff=self._terms.tradeoff,
            learn=self._terms.learn,
        )


def _under_a_limit(grader: Grader) -> Grader:
    limited = copy.copy(grader)
    limited.client = grader.client.under_a_limit()
    return limited


def _tell(note: str) -> None:
    print(note, file=sys.stderr, flush=True)
