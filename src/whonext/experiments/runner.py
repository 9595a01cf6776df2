"""Running an experiment's tasks, and finding in its folder those that have been paid for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from whonext.core.errors import TaskFailed
from whonext.execution.batch import Batch, Progress
from whonext.experiments.environment import Environment
from whonext.experiments.folder import RunDirectory
from whonext.experiments.records import Case, Run

FAILURES_IN_A_ROW = 10
STARTED = "started.jsonl"  # each try at a task that may have side effects, from before it begins


@dataclass(frozen=True)
class Runner:
    environment: Environment
    folder: RunDirectory
    concurrency: int
    bar: Progress
    note: Callable[[str], object]
    repeat_side_effects: bool

    def run_all(
        self,
        cases: Sequence[Case],
        work: Callable[[Case], Run],
        keep: Callable[[Run], object],
        enough: Callable[[Run], bool] = lambda run: False,
    ) -> list[Run]:
        batch, runs, failures = Batch(enumerate(cases), self.concurrency, self.note), dict[int, Run](), list[str]()

        def one(job: tuple[int, Case]) -> None:
            runs[job[0]] = run = work(job[1])
            keep(run)
            if enough(run):
                batch.stop()
            elif run.error is None:
                failures.clear()
            else:
                failures.append(run.error)
                if len(failures) >= FAILURES_IN_A_ROW:
                    raise TaskFailed(f"{FAILURES_IN_A_ROW} tasks in a row got no reply, the last because {run.error}")

        batch.run(one)
        return [runs[index] for index in sorted(runs)]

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
        """A run for each case, from the log if it is there. A failed one is retried, unless it may have acted."""
        acting = {agent.name for agent in self.environment.agents if agent.has_side_effects}
        logged = [run for run in (self.folder.runs(log) if log else ()) if run.tag == tag]
        runs, tries = {run.key: run for run in logged}, Counter(run.key for run in logged)
        done = {key for key, run in runs.items() if run.error is None}
        unscored = {key for key in done if rescore and runs[key].unscored}

        def start_of(case: Case) -> Run:
            return Run(case, 0.0, tag=f"{log} {tag} {tries[case.key] + 1}")

        if not self.repeat_side_effects:
            started = {(run.key, run.tag) for run in self.folder.runs(STARTED)}
            for case in cases:
                if (case.key, start_of(case).tag) in started and case.key not in done:
                    runs[case.key] = Run(case, 0.0)  # with neither a score nor an error, it counts for no side
                elif case.key in done or case.key not in runs or acting.isdisjoint(runs[case.key].calls):
                    continue
                done.add(case.key)
                self.note(
                    f"{case.text!r:.60} may have had side effects already. To run it again, pass "
                    "--repeat-side-effects (repeat_side_effects=True)."
                )
        left = [case for case in cases if case.key not in done or case.key in unscored]

        def finish(case: Case) -> Run:
            if case.key in unscored:
                return self.environment.rescored(runs[case.key])
            if acting and log:
                self.folder.append(STARTED, start_of(case))
            return work(case)

        with self.bar(title, len(left)) as tick:

            def keep(run: Run) -> None:
                run = replace(run, tag=tag)
                runs[run.key] = run
                if log:
                    self.folder.append(log, run)
                tick()

            self.run_all(left, finish, keep)
        return [runs[case.key] for case in cases]
