"""Running a file of tasks: what is skipped, where the results go, and the summary."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from whonext.cli.results import (
    FILE_FIELDS,
    InOrder,
    Write,
    csv_writer,
    jsonl_writer,
    result_record,
    row_record,
    text_writer,
)
from whonext.cli.resume import Job
from whonext.cli.score_file import RESULTS, is_from_log, read_scores
from whonext.cli.terminal import count, dollars, note, progress
from whonext.cli.workers import Workers
from whonext.core.errors import InputError, Unanswered
from whonext.core.scores import USER
from whonext.team import Team

SEPARATORS = {".csv": ",", ".tsv": "\t"}


@dataclass
class Totals:
    tasks: int
    ran: int = 0
    skipped: int = 0  # done in an earlier run
    failed: int = 0
    cost: float = 0.0  # dollars, for this run's finished tasks
    interrupts: int = 0
    capped: bool = False  # daily_cap stopped it

    @property
    def left(self) -> int:
        return self.tasks - self.ran - self.skipped - self.failed


def check_out(out: Path, inputs: Sequence[Path]) -> None:
    if out.exists() and any(file.exists() and out.samefile(file) for file in inputs):
        raise InputError(f"--out would overwrite {out}, which this run reads; name another file")
    if out.suffix.lower() not in (*SEPARATORS, ".jsonl", ".ndjson"):
        raise InputError(f"--out must end in .jsonl, .csv or .tsv, and {out} doesn't")


def check_replaceable(out: Path, team: Team, weights: Mapping[str, float] | None) -> None:
    """It must hold nothing that the log can't give back."""
    if not out.is_file() or not out.stat().st_size:
        return
    try:
        rows, _ = read_scores(out, USER, RESULTS)
    except InputError as error:
        raise InputError(f"{out} exists, and can't be read as results; remove it or name another ({error})") from None
    if typed := next((row for row in rows if not is_from_log(row, team.explain, weights)), None):
        raise InputError(
            f"{out}, line {typed.line}, has a score that is not stored; run `whonext feedback {out}` first, "
            "or remove the file"
        )


def run_jobs(
    team: Team,
    jobs: Sequence[Job],
    *,
    agent: str | None,
    concurrency: int,
    out: Path | None,
    as_json: bool,
    stores_text: bool,
) -> Totals:
    """Where the log keeps no text, the file has the only copy of a reply: it is written at once, and added to."""
    totals = Totals(len(jobs), skipped=sum(job.earlier is not None for job in jobs))
    pending = [job for job in jobs if job.earlier is None and job.refusal is None]

    async def work(job: Job) -> None:
        task = job.task
        try:
            result = await team.arun(
                task.text,
                task.task_type,
                id=job.id,
                agent=agent,
                expected=task.expected,
                match=task.match,
                metadata=task.metadata,
            )
        except Unanswered as failed:
            _fail(job, str(failed), failed.cost, totals, write)
            if failed.daily:
                totals.capped = True
                workers.stop()  # the rest would only fail the same way
        else:
            totals.ran += 1
            totals.cost += result.cost
            write(row_record(task, result_record(result)))
        advance()

    with (
        progress("Running", len(pending)) as advance,
        _destination(out, as_json, append=not stores_text) as destination,
        redirect_stdout(sys.stderr),  # what the user's functions print is no result
    ):
        ordered = InOrder(destination, [job.task.line for job in jobs])
        write: Callable[..., None] = ordered.add if stores_text else destination
        for job in jobs:
            if job.refusal is not None:
                _fail(job, job.refusal, 0.0, totals, write)
            elif job.earlier is not None and stores_text:
                write(row_record(job.task, result_record(job.earlier), skipped=True))
        workers = Workers(pending, work)
        try:
            workers.run(min(concurrency, len(pending)))
        finally:
            ordered.finish()
    totals.interrupts = workers.interrupts
    return totals


def summary(totals: Totals) -> str:
    parts = [f"{totals.ran:,} run for {dollars(totals.cost)}"]
    others = {"skipped (done earlier)": totals.skipped, "failed": totals.failed, "left": totals.left}
    parts += [f"{number:,} {what}" for what, number in others.items() if number]
    lines = [f"{count(totals.tasks, 'task')}: {', '.join(parts)}."]
    if totals.left or totals.failed:
        when = "After 00:00 UTC, or with a higher daily_cap, run" if totals.capped else "Run"
        lines.append(f"{when} the same command again for the rest. What is done is not paid for twice.")
    elif not totals.ran:
        lines.append("To run them all again, add --again.")
    return "\n".join(lines)


def _fail(job: Job, why: str, cost: float, totals: Totals, write: Write) -> None:
    totals.failed += 1
    totals.cost += cost
    note(f"line {job.task.line} failed: {why}")
    write(row_record(job.task, {"id": job.id, "cost": cost, "error": why}))


@contextmanager
def _destination(out: Path | None, as_json: bool, *, append: bool) -> Iterator[Write]:
    if out is None:
        yield jsonl_writer(sys.stdout) if as_json else text_writer(sys.stdout)
        return
    with out.open("a" if append else "w", encoding="utf-8", newline="") as file:
        separator = SEPARATORS.get(out.suffix.lower())
        yield csv_writer(file, separator, FILE_FIELDS, header=not file.tell()) if separator else jsonl_writer(file)
