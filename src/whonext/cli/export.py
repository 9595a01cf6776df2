"""`whonext export` and `whonext report`: episodes as JSONL or CSV, or the dashboard as one page."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from whonext.cli.options import CONFIGURED, Agent, LogLocation, Since, TaskType, Until
from whonext.cli.results import csv_writer, jsonl_writer
from whonext.cli.terminal import note
from whonext.cli.times import seconds_of
from whonext.core.errors import InputError
from whonext.core.text import counted, money
from whonext.runtime.files import new_private_file

if TYPE_CHECKING:
    from whonext.reports.views import DashboardService, Filters

MAX_MEMBERS = 20  # in a report
COLUMNS = (
    *("id", "name", "time", "task_type", "state", "release", "agent", "steps", "probability", "used"),
    *("score", "source", "cost", "judge_cost", "latency", "ended", "task", "reply", "answer", "shadow_cost"),
    *("run", "calls"),
)


class Format(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"


def export(
    out: Annotated[Path | None, Option("--out", "-o", metavar="FILE", help="A new file.  [default: stdout]")] = None,
    format: Annotated[
        Format | None, Option(case_sensitive=False, help="[default: by the file's ending, or jsonl]")
    ] = None,
    text: Annotated[bool, Option(help="Whether to include the text of tasks and replies.")] = True,
    since: Since = None,
    until: Until = None,
    task_type: TaskType = None,
    agent: Agent = None,
    where: LogLocation = CONFIGURED,
) -> None:
    """Write episodes as JSONL, with every step, or as CSV, with a row each."""
    ending = "jsonl" if out is None else out.suffix.lower()[1:]
    if format is None and ending not in tuple(Format):
        raise InputError(f"{out} ends in neither .jsonl nor .csv; rename it, or give --format")
    as_csv, filters, written = (format or ending) == Format.CSV, _filters(since, until, task_type, agent), 0
    in_rows = 0.0
    with (
        _views(where, filters) as views,
        nullcontext(sys.stdout) if out is None else new_private_file(out) as file,
    ):
        write = csv_writer(file, ",", COLUMNS) if as_csv else jsonl_writer(file)
        for episode in views.episodes(where.name, filters, text=text):
            write(_flat(episode) if as_csv else episode)
            written += 1
            in_rows += episode["cost"] + episode["judge_cost"] + episode["shadow_cost"]
        spent = views.spent(where.name, filters)
    note(f"Wrote {counted(written, 'episode')}" + (f" to {out}." if out else "."))
    if not math.isclose(in_rows, spent, rel_tol=1e-6, abs_tol=1e-9):
        note(
            f"They cost {money(in_rows)}, and the bill is {money(spent)}. Benchmarks, relayed requests and pruned "
            "tasks have no row, and a run has one row for all its calls."
        )


def report(
    out: Annotated[Path, Option("--out", "-o", metavar="FILE", help="A new file.")] = Path("whonext-report.html"),
    text: Annotated[bool, Option(help="Whether to include the text of tasks and replies.")] = False,
    since: Since = None,
    until: Until = None,
    task_type: TaskType = None,
    agent: Agent = None,
    where: LogLocation = CONFIGURED,
) -> None:
    """Write the dashboard's read-only views as one HTML file to share."""
    from whonext.server.dashboard.report import report as render

    filters = _filters(since, until, task_type, agent)
    with _views(where, filters) as views, new_private_file(out) as file:
        members = [member for member in views.members() if where.name in (None, member["name"])]
        file.write(render(views, members[:MAX_MEMBERS], filters, text=text, now=time.time()))
    if left := members[MAX_MEMBERS:]:
        note(f"{counted(len(left), 'more member')} of the store would not fit; choose one with --name.")
    note(f"Wrote {out}, " + ("with the text of tasks and replies." if text else "with no task text. --text adds it."))


def _filters(since: Since, until: Until, task_type: TaskType, agent: Agent) -> Filters:
    from whonext.reports.views import Filters

    return Filters(seconds_of("--since", since), seconds_of("--until", until, end=True), task_type, agent)


@contextmanager
def _views(where: LogLocation, filters: Filters) -> Iterator[DashboardService]:
    """Of the named member, or else all of them. The store must exist."""
    from whonext.reports.reader import Log
    from whonext.reports.views import DashboardService

    store, first = where.resolve()
    with Log(store, name=where.name) as log:
        _ = log.config  # which says what is wrong with the name
    with DashboardService(store, first=first) as views:
        if filters.task_type or filters.agent:
            views.check(where.name, filters)
        yield views


def _flat(episode: dict[str, Any]) -> dict[str, Any]:
    steps = episode["steps"]
    returned: dict[str, Any] = next((step for step in steps if step["returned"]), {})
    effective: dict[str, Any] = next((given for given in episode["feedback"] if given["counts"]), {})
    return episode | {
        "state": ", ".join(f"{name}={value}" for name, value in episode["state"].items()),
        "steps": " > ".join(step["agent"] for step in steps),
        "probability": steps[0]["probability"] if steps else None,
        "used": (effective.get("used") or {}).get("tool"),
        "source": effective.get("source"),
        "task": episode["text"],
        "reply": returned.get("text"),
        "answer": returned.get("answer"),
        "run": episode["run"] and episode["run"]["name"],
        "calls": episode["run"]["calls"] if episode["run"] else 1,
    }
