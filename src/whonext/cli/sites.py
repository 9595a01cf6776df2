"""`whonext sites`: the app's call sites, their part of the bill, and who serves each."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from whonext.cli.log_sites import show_log
from whonext.cli.options import CONFIGURED, Json, LogLocation
from whonext.cli.terminal import dollars, say, say_json, say_table, say_wrapped
from whonext.core.text import day, sentence

if TYPE_CHECKING:
    from whonext.reports.summary.report import SiteRow

SHOWN = 30


def sites(
    file: Annotated[
        Path | None, Argument(help="An exported log to read in place of the store. It needs no key, and makes no call.")
    ] = None,
    where: LogLocation = CONFIGURED,
    as_json: Json = False,
) -> None:
    """List the call sites: what each costs, and who serves it or what it could save."""
    from whonext.reports.caching import markers_line, reordering_line

    if file is not None:
        return show_log(file, where, SHOWN, as_json=as_json)
    with where.open() as log:
        if as_json:
            return say_json(log.sites())
        if log.config.kind != "team":
            return say_wrapped(f"{log.config.member} is a {log.config.kind}, and only a team has call sites.")
        found, rows = log.summary().sites, {row["name"]: row for row in log.sites()}
    if not found:
        return say("There have been no tasks, so there are no sites yet.")
    _show_table(found)
    for site in found[:SHOWN]:
        row = rows[site.name]
        say()
        say_wrapped(f"{site.name}: {site.evidence}{' ' + sentence(row['action']) if row['action'] else ''}")
        if details := _details(row):
            say_wrapped(details, prefix="  ")
        if saved := row["saved_by_markers"]:
            say_wrapped(markers_line(saved), prefix="  ")
        if monthly := row["monthly_saving_if_reordered"]:
            say_wrapped(reordering_line(monthly), prefix="  ")
    return None


def _show_table(rows: Sequence[SiteRow]) -> None:
    bill = sum(row.spent for row in rows) or 1.0
    cells = (
        (row.name, row.standing, f"{row.share:.0%}", f"{row.tasks:,}", dollars(row.spent), f"{row.spent / bill:.0%}")
        for row in rows[:SHOWN]
    )
    say_table(("site", "status", "moved", "tasks", "spent", "of the bill"), cells, left=2)
    if len(rows) > SHOWN:
        say(f"{len(rows) - SHOWN:,} smaller sites are listed by `whonext sites --json`.")


def _details(row: dict[str, Any]) -> str:
    told = {
        "Baseline": row["baseline"],
        "Plan": row["plan"],
        "Under test": row["testing"] if row["testing"] != row["plan"] else None,
        "Replies": row["compare"],
        "Last checked": row["checked_at"] and day(row["checked_at"]),
        "Last scored": row["scored_at"] and day(row["scored_at"]),
    }
    return " ".join(f"{label}: {value}." for label, value in told.items() if value)
