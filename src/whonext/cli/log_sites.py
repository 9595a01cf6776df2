"""`whonext sites FILE`: the call sites of an exported log, and what each could save."""

from __future__ import annotations

import gc
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from whonext.cli.options import LogLocation
from whonext.cli.terminal import MISSING, console, figure, note, say, say_json, say_table, say_wrapped
from whonext.core.errors import ConfigError, InputError
from whonext.core.sites import DEFAULT, UNRECOGNISED
from whonext.core.text import counted, printable
from whonext.core.variables import with_variables

if TYPE_CHECKING:
    from whonext.providers.prices import Price

COLLECT_EVERY = 100_000  # allocations. At Python's 700, a fifth of the time goes on scanning the calls that are held
QUOTED = 76  # columns
_AMOUNTS = ("cost", "saving_by_caching", "most_saving_by_cheaper_model")
_NO_TEMPLATE = {DEFAULT: "Plain questions, with no template.", UNRECOGNISED: "Prompts too rare to be sites."}


def show_log(file: Path, where: LogLocation, shown: int, *, as_json: bool) -> None:
    from whonext.benchmark.rates import Rates
    from whonext.benchmark.savings import report_on
    from whonext.datasets.logs import read_log

    if where.overrides:
        raise InputError("a log file is read in place of a store; leave out --store and --name, or the file")
    gc.set_threshold(COLLECT_EVERY)
    report = report_on(read_log(file), Rates(_configured_prices(where)))
    if as_json:
        return say_json(report)
    rows, period = report["sites"], "in the log" if report["months"] is None else "a month"
    dates = f", from {report['since'][:10]} to {report['until'][:10]}" if report["since"] else ""
    by_tokens = " Shares are of tokens, since no call has a price." if report["shares_by"] == "tokens" else ""
    say_wrapped(f"{counted(report['calls'], 'call')}{dates}.{by_tokens}")
    say()
    _show_table(rows, shown, period, "tokens" if by_tokens else "the bill")
    for row in rows[:shown]:
        say()
        console().print(printable(f"{row['name']}: {row['model'] or 'no model is named'}{_cheaper(row)}."))
        for line in _details(row):
            say_wrapped(line, prefix="  ")
    for line in report["notes"]:
        say()
        say_wrapped(line)
    say()
    if any(row["most_saving_by_cheaper_model"] for row in rows):
        say_wrapped(
            "A cheaper model's saving is an upper limit: the cheapest takes every call, however well it answers. "
            "It overlaps with the saving by caching."
        )
        say()
    say("Next, check where a cheaper model is good enough:")
    return say(f"  whonext benchmark {shlex.quote(str(file))}{_how(where, rows)}")


def _configured_prices(where: LogLocation) -> dict[str, Price]:
    """A config that wasn't asked for never stands in the way."""
    if (path := where.config_in_force) is None:
        return {}
    from whonext.config import read_settings
    from whonext.providers.prices import parse_price

    try:
        priced = (agent for agent in read_settings(path).get("agents", ()) if {"model", "price"} <= agent.keys())
        return {with_variables(agent["model"], "model"): parse_price(agent["price"]) for agent in priced}
    except ConfigError as error:
        if where.config is not None:
            raise
        note(f"The config's prices are not used: {error}")
    return {}


def _show_table(rows: Sequence[dict[str, Any]], shown: int, period: str, whole: str) -> None:
    def cells(name: str, rows: Sequence[dict[str, Any]]) -> list[str]:
        share, *amounts = (_sum([row[key] for row in rows]) for key in ("bill_share", *_AMOUNTS))
        cost, *savings = map(_cents, amounts)
        return [name, f"{sum(row['calls'] for row in rows):,}", cost, figure(share, ".0%"), *savings]

    table = [cells(row["name"], [row]) for row in rows[:shown]]
    if len(rows) > shown:
        table.append(cells(f"{len(rows) - shown:,} more, in --json", rows[shown:]))
    if len(rows) > 1:
        table.append(cells("All", rows))
    headings = f"cost\n{period}", f"share of\n{whole}", "caching\nsaves", "cheaper\nmodel saves\nat most"
    say_table(("site", "calls", *headings), table)


def _sum(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _cents(amount: float | None) -> str:
    """A column of figures to ten places would not fit."""
    return MISSING if amount is None else "<$0.01" if 1e-9 < amount < 0.005 else f"${amount:,.2f}"


def _cheaper(row: dict[str, Any]) -> str:
    return f"; cheapest to try: {row['cheaper_model']}" if row["cheaper_model"] else ""


def _details(row: dict[str, Any]) -> Iterator[str]:
    from rich.text import Text

    from whonext.reports.caching import reordering_line

    if row["template"]:
        quoted = Text(printable(row["template"]))
        quoted.truncate(QUOTED, overflow="ellipsis")
        yield f'"{quoted.plain}"'
    elif row["name"] in _NO_TEMPLATE:
        yield _NO_TEMPLATE[row["name"]]
    if row["saving_if_reordered"]:
        yield reordering_line(row["saving_if_reordered"])


def _how(where: LogLocation, rows: Sequence[dict[str, Any]]) -> str:
    """The options that give a benchmark its agents."""
    from whonext.providers.price_list import provider_of
    from whonext.providers.upstream import Lineup

    if where.config_in_force is not None:
        return f" --config {shlex.quote(str(where.config))}" if where.config else ""
    providers = (provider_of(row["model"]) for row in rows if row["model"])
    return next((f" --upstream {each}" for each in providers if each and Lineup(each).models), "")
