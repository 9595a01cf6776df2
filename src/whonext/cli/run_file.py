"""Running a file of tasks: what is skipped, where the results go, and the summary."""

from __future__ import annotations

import asyncio
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from whonext.cli.results import InOrder, ResultRow, Write, jsonl_writer, result_record, row_record, text_writer
from whonext.cli.results_file import ResultsFile, SavedRow
from whonext.cli.resume import Job, episode_of
from whonext.cli.terminal import dollars, note, progress
from whonext.core.errors import InputError, StoreError, TaskFailed, Unanswered
from whonext.core.task import Result
from whonext.core.text import counted
from whonext.datasets.tasks import example_of
from whonext.execution.batch import STORE_PATIENCE, Batch
from whonext.execution.executor import RunOptions
from whonext.team import Team

POLL_SECONDS = 0.2


@dataclass
class Totals:
    tasks: int
    ran: int = 0
    skipped: int = 0  # done in an earlier run
    failed: int = 0
    held: int = 0  # of those that failed: not run again, since an agent with side effects had started
    unscored: int = 0  # replies that could not be compared with the expected answer
    cost: float = 0.0  # dollars, for this run's finished tasks
    interrupts: int = 0
    capped: bool = False  # daily_cap stopped it

    @property
    def left(self) -> int:
        return self.tasks - self.ran - self.skipped - self.failed


class FileRun:
    def __init__(self, team: Team, jobs: Sequence[Job], agent: str | None, concurrency: int) -> None:
        self.totals = Totals(len(jobs))
        self._team, self._jobs, self._agent, self._paused = team, jobs, agent, False
        self._pending = [job for job in jobs if job.earlier is None and job.refusal is None]
        self._batch = Batch(self._pending, concurrency, note)

    def run(self, out: Path | None, *, as_json: bool, stores_text: bool) -> None:
        """The summary is given however the run ends."""

        async def work(job: Job) -> None:
            try:
                if (result := await self._play(job)) is not None:
                    self.totals.ran += 1
                    self.totals.cost += result.cost
                    write(self._answered(job, result))
            except Unanswered as failed:
                if failed.daily:
                    self.totals.capped = True
                    self._batch.stop()  # the rest would only fail the same way
                write(self._failed(job, str(failed), failed.cost))
            advance()

        destination = self._to_stdout(as_json, stores_text) if out is None else self._to_file(out, stores_text)
        with progress("Running", len(self._pending)) as advance, destination as write, redirect_stdout(sys.stderr):
            try:
                self._batch.run_async(work)
            finally:
                self.totals.interrupts = self._batch.interrupts
                note(summary(self.totals))

    async def _play(self, job: Job) -> Result | None:
        """Nothing more is paid for while results can't be stored. None if the batch was stopped meanwhile."""
        task, team, deadline = job.task, self._team, time.monotonic() + STORE_PATIENCE
        refused: StoreError | None = None
        while not self._batch.stopped:
            try:
                if not team.unsaved:
                    options = RunOptions(
                        id=job.id,
                        agent=self._agent,
                        expected=task.expected,
                        match=task.match,
                        metadata=task.metadata,
                        example=example_of(task),
                    )
                    if task.request is None:
                        result = await team.arun(task.text, task.task_type, **options)
                    else:
                        result = await team.achat(task.request, task.task_type, **options)
                    self._paused &= bool(team.unsaved)
                    return result
            except StoreError as error:
                refused = error
            except InputError:
                if refused is None:
                    raise
                raise TaskFailed(str(refused)) from None  # the try that the store cut short has used up the id
            if time.monotonic() > deadline:
                raise StoreError(f"the run stopped, since its results can't be stored. {refused or ''}".strip())
            if not self._paused:
                self._paused = True
                note(f"The store is failing. Waiting up to {STORE_PATIENCE:g} seconds for it before the next task.")
            await asyncio.sleep(POLL_SECONDS)
        return None

    def _known(self, stores_text: bool) -> Iterator[ResultRow]:
        """The rows that need no call."""
        for job in self._jobs:
            if job.refusal is not None:
                self.totals.held += 1
                yield self._failed(job, job.refusal, 0.0)
            elif job.earlier is not None:
                self.totals.skipped += 1
                row = self._answered(job, job.earlier)
                if stores_text:
                    yield row

    def _answered(self, job: Job, result: Result) -> ResultRow:
        self.totals.unscored += job.task.expected is not None and result.score is None
        return row_record(job.task, result_record(result), skipped=job.earlier is not None)

    def _failed(self, job: Job, why: str, cost: float) -> ResultRow:
        self.totals.failed += 1
        self.totals.cost += cost
        note(f"line {job.task.line} failed: {why}")
        return row_record(job.task, {"id": job.id, "cost": cost, "error": why})

    @contextmanager
    def _to_stdout(self, as_json: bool, stores_text: bool) -> Iterator[Write]:
        """Where the log keeps no text, this is the only copy of a reply, so it is written at once."""
        at_once = jsonl_writer(sys.stdout) if as_json else text_writer(sys.stdout)
        ordered = InOrder(at_once, [job.task.line for job in self._jobs])
        write = ordered.add if stores_text else at_once
        for row in self._known(stores_text):
            write(row)
        try:
            yield write
        finally:
            ordered.finish()

    @contextmanager
    def _to_file(self, out: Path, stores_text: bool) -> Iterator[Write]:
        answered = {job.id for job in self._jobs if job.earlier is not None and job.earlier.text}
        coming = {job.id for job in self._pending}

        def replaceable(row: SavedRow) -> bool:
            """Not the only copy of a reply."""
            if row.failed or row.id in coming:
                return True
            return stores_text and (row.id in answered or episode_of(self._team, row.id) is not None)

        file = ResultsFile(out, {job.id.partition("-")[0]: place for place, job in enumerate(self._jobs)})
        if edited := file.begin(self._known(stores_text), replaceable):
            kept = f"Keeping {counted(edited, 'row')} of {out} that you may have edited."
            note(f"{kept} `whonext feedback {out}` stores the scores that you typed.")
        yield file.add
        file.finish()


def summary(totals: Totals) -> str:
    parts = [f"{totals.ran:,} run for {dollars(totals.cost)}"]
    others = {"skipped (done earlier)": totals.skipped, "failed": totals.failed, "left": totals.left}
    parts += [f"{number:,} {what}" for what, number in others.items() if number]
    lines = [f"{counted(totals.tasks, 'task')}: {', '.join(parts)}."]
    if totals.unscored:
        lines.append(f"{counted(totals.unscored, 'task')} got no score, since the reply gave no one clear answer.")
    if totals.held:
        lines.append(
            f"{counted(totals.held, 'task')} may have had side effects already. Check the lines named above. "
            "To run them again, add --repeat-side-effects."
        )
    if totals.left or totals.failed > totals.held:
        when = "After 00:00 UTC, or with a higher daily_cap, run" if totals.capped else "Run"
        lines.append(f"{when} the same command again for the rest. What is done is not paid for twice.")
    elif not totals.ran and not totals.held:
        lines.append("To run them all again, add --again.")
    return "\n".join(lines)
