"""`whonext benchmark`: every agent on a file of tasks, or a replay of an app's log."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from whonext.cli.blocks import show
from whonext.cli.options import CONFIGURED, Json, LogLocation, Upstream
from whonext.cli.terminal import INTERRUPTED, dollars, note, progress, say_json, say_wrapped
from whonext.core.errors import InputError
from whonext.core.text import counted, printable

if TYPE_CHECKING:
    from whonext.benchmark.estimate import CostEstimate

_RESUME = "Run the same command again for the rest. What is done is not paid for twice."


def benchmark(
    file: Annotated[Path, Argument(help="An export of your app's log, or tasks as CSV, JSONL or xlsx.")],
    upstream: Upstream = None,
    sample: Annotated[
        int | None, Option(min=1, max=100_000, metavar="N", help="Requests for each site of a log.  [default: 150]")
    ] = None,
    limit: Annotated[float | None, Option(min=0, metavar="DOLLARS", help="The most that this run may spend.")] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Start without asking about the cost.")] = False,
    out: Annotated[
        Path | None, Option("--out", "-o", metavar="FILE", help="The HTML report.  [default: NAME-benchmark.html]")
    ] = None,
    task_type: Annotated[str | None, Option("--type", metavar="TYPE", help="For the rows that have none.")] = None,
    match: Annotated[str | None, Option(metavar="HOW", help="exact, contains or numeric.")] = None,
    concurrency: Annotated[int, Option("--concurrency", "-j", min=1, max=1000, metavar="N", help="Rows at once.")] = 8,
    where: LogLocation = CONFIGURED,
    as_json: Json = False,
) -> None:
    """Replay old logs for a verdict on each call site, or compare the agents on an eval set."""
    from whonext.config import load_team
    from whonext.datasets.logs import is_log
    from whonext.datasets.tasks import read_tasks

    tasks = file if match is None and is_log(file) else read_tasks(file, task_type=task_type, match=match)
    config, overrides = where.with_upstream(upstream)
    out = out or Path(f"{file.name.lstrip('.').partition('.')[0]}-benchmark.html")
    confirm = partial(_confirm, limit=limit, yes=yes)
    try:
        with redirect_stdout(sys.stderr), load_team(config, **overrides) as team:
            report = team.benchmark(
                tasks,
                limit=limit,
                confirm=confirm,
                html=out,
                concurrency=concurrency,
                progress=progress,
                sample=sample,
                task_type=task_type,
            )
            problems = team.health()["problems"] if report["left"] else []
    except KeyboardInterrupt:
        note(f"Interrupted. {_RESUME}")
        raise Exit(INTERRUPTED) from None
    written = str(out) if report["agents"] else None
    if as_json:
        say_json(report | {"file": written})
    else:
        _show(report)
    errors = [f"{name} failed: {each['error']:.300}" for name, each in report["failures"].items() if each["error"]]
    for problem in (*errors, *problems):
        note(f"warning: {problem}")
    note(f"Spent {dollars(report['spent'])}.{f' The report is in {written}.' if written else ''}")
    if report["left"]:
        note(_RESUME)
        raise Exit(1)


def _confirm(estimate: CostEstimate, *, limit: float | None, yes: bool) -> bool:
    for each in estimate.notes:
        note(printable(each))
    done = f" The log has {counted(estimate.done, 'more row')} already." if estimate.done else ""
    work = f"{counted(estimate.rows, 'row')} to run, with {counted(estimate.calls, 'call')} of agents"
    note(f"{work}: about {dollars(estimate.cost)}.{done}")
    if estimate.unpriced:
        note(f"That leaves out {', '.join(estimate.unpriced)}, with no typical_cost.")
    note("Long replies cost more; --limit sets a maximum." if limit is None else f"It stops within {dollars(limit)}.")
    if yes:
        return True
    if sys.stdin is None or not sys.stdin.isatty():
        raise InputError("nothing was run, since there is no terminal to ask in; add --yes to spend that")
    print("Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        note("Nothing was run.")
        raise Exit(1)
    return True


def _show(report: dict[str, Any]) -> None:
    from whonext.benchmark.blocks import blocks_of

    show(blocks_of(report, wide=False))
    sites = report.get("sites", ())
    if waiting := sum(site["waiting"] for site in sites):
        say_wrapped(f"\nFor surer verdicts, rate {counted(waiting, 'pair')} in `whonext review`, and run this again.")
    if any(site["plan"] for site in sites):
        say_wrapped("`whonext serve`, with the same settings, can start now from these sites and any promising plans.")
