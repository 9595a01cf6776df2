"""`whonext run`: one task, or a file of them."""

from __future__ import annotations

import gc
import re
import sys
from contextlib import redirect_stdout, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from whonext.cli.options import CONFIGURED, Json, LogLocation
from whonext.cli.results import ResultRow, byline, result_record
from whonext.cli.terminal import INTERRUPTED, note, say, say_json
from whonext.core.errors import InputError
from whonext.core.settings import DEFAULT_CONFIG
from whonext.core.text import MAX_TEXT

if TYPE_CHECKING:
    from whonext.datasets.tasks import TaskRow
    from whonext.team import Team

_FILE_ENDING = re.compile(r"\.(csv|tsv|jsonl?|ndjson|txt|xlsx?|ods|parquet|gz)$", re.IGNORECASE)
_WORDS_IN_A_FILE_NAME = 3  # "my new tasks.csv" is a file; "How do I read data.csv" is a task
_PATH_START = re.compile(r"\.{0,2}[/\\]|~/|[A-Za-z]:\\")


def run(
    task: Annotated[
        str | None, Argument(help="The task, or a CSV, JSONL or xlsx file of tasks. Left out or -, the task is stdin.")
    ] = None,
    task_type: Annotated[str | None, Option("--type", metavar="TYPE", help="The type of task.")] = None,
    expected: Annotated[
        str | None, Option(metavar="ANSWER", help="The right answer, to score the reply at once.")
    ] = None,
    match: Annotated[str | None, Option(metavar="HOW", help="exact, contains or numeric.")] = None,
    agent: Annotated[str | None, Option(metavar="NAME", help="Ask this agent and no other.")] = None,
    literal: Annotated[bool, Option("--literal", help="TASK is the task itself, though it looks like a file.")] = False,
    out: Annotated[
        Path | None, Option("--out", "-o", metavar="FILE", help="Write a file's results to this .jsonl or .csv.")
    ] = None,
    concurrency: Annotated[int, Option("--concurrency", "-j", min=1, max=1000, metavar="N", help="Tasks at once.")] = 8,
    again: Annotated[bool, Option("--again", help="Run a finished file again, and pay for it again.")] = False,
    repeat: Annotated[
        bool, Option("--repeat-side-effects", help="Retry the tasks on which an agent with side effects had started.")
    ] = False,
    where: LogLocation = CONFIGURED,
    as_json: Json = False,
) -> None:
    """Run one task, or a file of tasks."""
    from whonext.cli import results_file, resume, run_file
    from whonext.config import load_team, read_settings
    from whonext.datasets.tasks import doubts, left_to_scorer, read_tasks
    from whonext.execution.batch import alone

    config = where.config or Path(DEFAULT_CONFIG)
    settings: dict[str, Any] = read_settings(config) | where.overrides
    file = None if task is None or literal else _task_file(task)
    if file is None:
        if out is not None:
            raise InputError("--out is for a file of tasks; for one task, redirect stdout")
        tasks = [_one_task(task, task_type, expected, match)]
    else:
        if expected is not None:
            raise InputError("--expected is for one task; give the file a column named expected")
        gc.set_threshold(100_000)  # the rows stay to the end, and sweeping them again and again frees nothing
        tasks = read_tasks(file, task_type=task_type, match=match)
        if has_scorer := "scorer" in settings:
            tasks = left_to_scorer(tasks)
        if out is not None:
            results_file.check_out(out, [file, config, Path(settings["store"])])
        for doubt in doubts(tasks, has_scorer=has_scorer):
            note(doubt)

    with redirect_stdout(sys.stderr):  # what the user's modules print is no result
        team = load_team(config, **where.overrides)
    if agent is not None and agent not in (names := [each.name for each in team.agents]):
        raise InputError(f"the team has no agent {agent!r}; it has {', '.join(names)}")
    if file is None:
        return _run_one(team, tasks[0], agent, as_json)

    with alone(str(settings["store"]), team.name, file.name):
        jobs = resume.plan(team, file.name, tasks, agent=agent, again=again, repeat=repeat)
        if again and any(job.ended or job.refusal for job in jobs):
            note("The file is not finished, so this run finishes it. After that, --again starts afresh.")
        running = run_file.FileRun(team, jobs, agent, concurrency)
        totals = running.totals
        try:
            running.run(out, as_json=as_json, stores_text=bool(settings.get("store_text", True)))
            if as_json and out is not None:
                say_json({**asdict(totals), "left": totals.left, "file": str(out)})
        finally:
            if totals.interrupts < 2:
                _close(team)
    raise Exit(INTERRUPTED if totals.left and totals.interrupts else 1 if totals.failed else 0)


def _task_file(argument: str) -> Path | None:
    """The file that the argument names. A mistyped name is an error, and is not sent to a model as a task."""
    with suppress(OSError, RuntimeError):  # a task may be too long for a path, or start with a ~
        if argument and (path := Path(argument).expanduser()).exists():
            if path.is_dir():
                raise InputError(f"{argument} is a folder; name a file of tasks, or add --literal if that is the task")
            return path
    short = len(argument.split()) <= _WORDS_IN_A_FILE_NAME and "://" not in argument
    if _FILE_ENDING.search(argument) and (short or _PATH_START.match(argument)):
        raise InputError(f"there is no file {argument}; if that is the task itself, add --literal")
    return None


def _one_task(text: str | None, task_type: str | None, expected: str | None, match: str | None) -> TaskRow:
    from whonext.datasets.tasks import TaskRow, untyped_match

    if match is not None and expected is None:
        raise InputError("--match says how to compare the reply with --expected; give that too")
    if text is None and (sys.stdin is None or sys.stdin.isatty()):
        raise InputError('give a task, such as: whonext run "What is 6 × 7?"')
    if text is None or text == "-":
        try:
            with open(0, encoding="utf-8-sig", closefd=False) as stdin:
                text = stdin.read(MAX_TEXT + 1).removesuffix("\n")
        except UnicodeDecodeError:
            raise InputError("stdin is not UTF-8 text") from None
    return TaskRow(1, text, task_type, expected, match or (expected and untyped_match(expected)) or None)


def _run_one(team: Team, task: TaskRow, agent: str | None, as_json: bool) -> None:
    from whonext.execution.batch import Batch

    records: list[ResultRow] = []

    async def work(task: TaskRow) -> None:
        options: dict[str, Any] = {"expected": task.expected, "match": task.match, "agent": agent}
        records.append(result_record(await team.arun(task.text, task.task_type, **options)))

    with redirect_stdout(sys.stderr):
        Batch([task], 1, note).run_async(work)
    if not records:
        raise KeyboardInterrupt
    if as_json:
        say_json(records[0])
    else:
        say(records[0]["text"].replace("\r\n", "\n"))
        note(byline(records[0]))
    _close(team)


def _close(team: Team) -> None:
    with redirect_stdout(sys.stderr):
        if not team.flush(timeout=1) and not team.unsaved:
            note("Waiting for the judge. Ctrl-C leaves the rest unrated.")
        while not team.flush(timeout=1) and not team.unsaved:  # close decides how long to wait for a failing store
            pass
        with team:
            problems = team.health()["problems"]
    for problem in problems:
        note(f"warning: {problem}")
