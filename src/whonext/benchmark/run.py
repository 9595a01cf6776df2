"""A benchmark from start to end: see what the log has, ask for the rest, and compare."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypedDict, TypeVar

from whonext.benchmark import page
from whonext.benchmark.caller import Caller
from whonext.benchmark.estimate import CostEstimate
from whonext.benchmark.replay.reading import as_tasks, survey_of
from whonext.benchmark.replay.run import Replay
from whonext.benchmark.rows import Row, failures
from whonext.benchmark.task_run import TaskRun
from whonext.core.settings import check_number
from whonext.core.text import moment
from whonext.datasets.logs import is_log
from whonext.datasets.tasks import TaskRow, given_tasks, read_tasks
from whonext.execution.batch import Progress, alone, no_progress
from whonext.execution.executor import TaskExecutor

CONCURRENCY = 8
SAMPLE = 150  # at which a cheaper model that nearly always agrees is shown to be within 5 points

Tasks = str | os.PathLike[str] | Iterable[Mapping[str, Any] | str | TaskRow]
R = TypeVar("R", bound=Row)


class BenchmarkOptions(TypedDict, total=False):
    limit: float | None  # the most dollars that this run may spend
    confirm: Callable[[CostEstimate], object] | None  # asked before the first call; unless it is true, none is made
    html: str | os.PathLike[str] | None  # where to write the report
    concurrency: int | None  # rows at once
    progress: Progress | None  # given a title and the number of rows; what it yields is called after each
    sample: int | None  # the most requests, or tool loops, that are replayed for each site of a log
    task_type: str | None  # for the rows of a file that have none


class Run(Protocol[R]):
    caller: Caller
    rows: list[R]
    notes: list[str]

    def pending(self) -> list[R]:
        """Reads the rows back from the log, and gives those that have work left."""

    def estimate(self, pending: Sequence[R]) -> CostEstimate: ...

    def play(self, pending: Sequence[R], concurrency: int, advance: Callable[[], None]) -> None: ...

    def conclude(self) -> dict[str, Any]:
        """Its own part of the report."""


def benchmark(
    executor: TaskExecutor,
    store: str,
    aliases: Mapping[str, str],
    tasks: Tasks,
    *,
    limit: float | None = None,
    confirm: Callable[[CostEstimate], object] | None = None,
    html: str | os.PathLike[str] | None = None,
    concurrency: int | None = None,
    progress: Progress | None = None,
    sample: int | None = None,
    task_type: str | None = None,
) -> dict[str, Any]:
    check_number("limit", limit, zero=True)
    check_number("concurrency", concurrency, whole=True, most=1000)
    check_number("sample", sample, whole=True, most=100_000)
    if html is not None:
        page.check_path(Path(html))
    decisions = executor.resources.decisions
    where = f"memory://{os.getpid()}/{id(decisions.journal)}" if store == ":memory:" else store
    with alone(where, decisions.member, "this team's benchmark"):
        run = _run_of(executor, aliases, tasks, limit, sample or SAMPLE, task_type)
        pending = run.pending()
        before = sum(row.cost for row in run.rows)
        if pending and confirm is not None and not confirm(run.estimate(pending)):
            run.caller.stop("it was not confirmed")
        elif pending:
            with (progress or no_progress)("Benchmarking", len(pending)) as advance:
                run.play(pending, concurrency or (CONCURRENCY if decisions.settings.seed is None else 1), advance)
        report = _report(run, before)
    if html is not None and report["agents"]:
        page.write(report, Path(html))
    return report


def _run_of(
    executor: TaskExecutor,
    aliases: Mapping[str, str],
    tasks: Tasks,
    limit: float | None,
    sample: int,
    task_type: str | None,
) -> Run[Any]:
    if not isinstance(tasks, str | os.PathLike):
        return TaskRun(Caller(executor, limit), given_tasks(tasks))
    if not is_log(path := Path(tasks)):
        return TaskRun(Caller(executor, limit), read_tasks(path, task_type=task_type))
    log = survey_of(path, executor.resources, aliases, sample, task_type)
    caller = Caller(executor, limit)  # after the survey, in which an upstream provider's models join the team
    if not log.baselines:
        note = "No agent is the log's model, and no baseline is set, so its replies are references for all sites alike."
        return TaskRun(caller, as_tasks(log.survey), [*log.survey.notes, note])
    return Replay(caller, log, own_judge=executor.shadowing is not None and executor.shadowing.own_judge)


def _report(run: Run[Any], cost_before: float) -> dict[str, Any]:
    left, findings, decisions = len(run.pending()), run.conclude(), run.caller.decisions
    with decisions.journal.replica.read(fresh=True):  # the next task is decided with all of it
        pass
    rows = [row for row in run.rows if row.record is not None or row.unasked]
    cost = sum(row.cost for row in rows)
    return {
        "name": decisions.member,
        "time": moment(decisions.clock()),
        "rows": len(rows),
        "left": left,
        "stopped": run.caller.stopped or None,
        "spent": cost - cost_before,
        "cost": cost,
        **findings,
        "failures": failures(rows),
        "notes": run.notes,
    }
