"""Running many tasks, a few at once, so that whatever was paid for is kept however the batch ends."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from msgspec.structs import replace

from whonext.core.errors import TaskFailed
from whonext.experiments.arena import Arena
from whonext.experiments.folder import Folder
from whonext.experiments.records import Case, Run

Bar = Callable[[str, int], AbstractContextManager[Callable[[], None]]]
"""Given a title and a total, it yields what to call after each task."""

FAILURES_IN_A_ROW = 10


def no_bar(title: str, total: int) -> AbstractContextManager[Callable[[], None]]:
    return nullcontext(lambda: None)


def run_all(
    cases: Sequence[Case],
    work: Callable[[Case], Run],
    keep: Callable[[Run], object],
    concurrency: int,
    enough: Callable[[Run], bool] = lambda run: False,
) -> list[Run]:
    """After an error or an interrupt no task starts, and those in flight end and are kept."""
    stop, failures = threading.Event(), list[str]()

    def one(case: Case) -> Run | None:
        if stop.is_set():
            return None
        try:
            keep(run := work(case))
            if enough(run):
                stop.set()
            elif run.error is None:
                failures.clear()
            else:
                failures.append(run.error)
                if len(failures) >= FAILURES_IN_A_ROW:
                    raise TaskFailed(f"{FAILURES_IN_A_ROW} tasks in a row got no reply, the last because {run.error}")
            return run
        except BaseException:
            stop.set()
            raise

    if concurrency == 1:
        return [run for run in map(one, cases) if run is not None]
    with ThreadPoolExecutor(concurrency) as pool:
        try:
            return [run for run in pool.map(one, cases) if run is not None]
        finally:
            stop.set()


@dataclass(frozen=True)
class Runner:
    arena: Arena
    folder: Folder
    concurrency: int
    bar: Bar

    def once(
        self,
        title: str,
        log: str | None,
        tag: str,
        cases: Sequence[Case],
        work: Callable[[Case], Run],
        *,
        rescore: bool = False,
    ) -> list[Run]:
        """A run for each case, from the log if it is there. One that failed is tried again, unless it had acted."""
        acting = {agent.name for agent in self.arena.agents if agent.has_side_effects}
        runs = {run.key: run for run in (self.folder.runs(log) if log else ()) if run.tag == tag}
        done = {key for key, run in runs.items() if run.error is None or acting.intersection(run.calls)}
        unscored = {key for key in done if rescore and runs[key].unscored and runs[key].error is None}
        left = [case for case in cases if case.key not in done or case.key in unscored]

        def finish(case: Case) -> Run:
            return self.arena.rescored(runs[case.key]) if case.key in unscored else work(case)

        with self.bar(title, len(left)) as tick:

            def keep(run: Run) -> None:
                run = replace(run, tag=tag)
                runs[run.key] = run
                if log:
                    self.folder.append(log, run)
                tick()

            run_all(left, finish, keep, self.concurrency)
        return [runs[case.key] for case in cases]
