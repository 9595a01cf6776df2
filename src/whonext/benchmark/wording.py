"""A benchmark's report in words and tables, for the terminal and for the page alike."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from whonext.benchmark.comparison import FEWEST_ROWS
from whonext.core.text import money

Report = Mapping[str, Any]

CAVEAT = (
    "This proves nothing about live traffic, which may differ from these rows. "
    "Shadowing proves a plan on real requests before it serves any."
)


def headline(report: Report) -> tuple[str, str]:
    """What was found, and how sure that is. It is about the plan that came first before the held-out rows were seen."""
    baseline, margin = report["baseline"], f"{100 * report['margin']:g} points"
    if not report["agents"]:
        return "No agent has replied yet.", ""
    if len(report["agents"]) < 2:
        return f"Only {baseline} has replied.", "It takes two agents to compare them."
    if not report["chosen_on"]:
        return "There are too few rows to choose a plan.", f"That takes {FEWEST_ROWS}, and a sure one takes hundreds."
    if not report["plans"]:
        return (
            f"No plan looks better than {baseline}.",
            "On these rows, each of the others may lose too much, or saves too little.",
        )
    plan = report["plans"][0]
    gap, saving = plan["difference"], plan["saving"] and plan["saving"]["mean"]
    cost = f"costs {abs(saving):.0%} {'less' if saving > 0 else 'more'} than" if saving else "costs the same as"
    found = f"The best plan {cost} {baseline}: {plan['name']}."
    if gap is None:
        agrees = "" if plan["agreement"] is None else f"It gave the same answer on {plan['agreement']:.0%} of them. "
        return found, f"The {plan['rows']:,} held-out rows have no scores. {agrees}Its quality is unknown."
    if gap["low"] > 0:
        verdict = "It is better on such rows."
    elif gap["low"] >= -report["margin"]:
        verdict = f"A loss of more than {margin} is unlikely on such rows."
    elif gap["high"] < -report["margin"]:
        verdict = f"It loses more than {margin} on such rows."
    else:
        verdict = f"These rows can't rule out a loss of more than {margin}."
    ours, theirs = share(plan["score"]), share(plan["baseline_score"])
    scores = f"On {plan['rows']:,} held-out rows it scored {ours}, against {theirs}"
    ends = f"95% interval {points(gap['low'])} to {points(gap['high'])}"
    return found, f"{scores}: {points(gap['mean'])} points ({ends}). {verdict}"


def table(title: str, entries: Sequence[Report], *, wide: bool) -> tuple[list[str], list[list[str]]]:
    """Headings and rows. A narrow one fits a terminal."""
    scored = any(each["score"] is not None for each in entries)
    columns = {
        title: [each["name"] for each in entries],
        "Rows": [f"{each['rows']:,}" for each in entries],
        "Score": [share(each["score"]) for each in entries],
        "Points (95%)": [_ranged(each["difference"], "{:+.1f}") for each in entries],
        "Same answer": [share(each["agreement"]) for each in entries],
        "Per 1,000": [money(1000 * each["cost"]) for each in entries],
        "Saving, % (95%)": [_ranged(each["saving"], "{:.0f}") for each in entries],
        "Saving": [f"{each['saving']['mean']:.0%}" if each["saving"] else "-" for each in entries],
        "Time": [f"{each['latency']:.2f} s" for each in entries],
    }
    hidden = ["Same answer"] * scored + (["Saving"] if wide else ["Saving, % (95%)", "Time"])
    shown = {name: cells for name, cells in columns.items() if name not in hidden and set(cells) != {"-"}}
    return [*shown], [[*cells] for cells in zip(*shown.values(), strict=True)]


def remarks(report: Report) -> list[str]:
    """Whatever bears on the figures. No task, reply or error is quoted, since the page is passed on."""
    found = []
    if report["left"]:
        why = f" The run stopped, since {report['stopped']}." if report["stopped"] else ""
        found.append(f"{report['left']:,} of the {report['rows']:,} rows lack a reply or a score.{why}")
    for name, failed in report["failures"].items():
        kinds = ", ".join(f"{kind} on {rows:,}" for kind, rows in failed["kinds"].items())
        found.append(f"{name} failed on some rows: {kinds}.")
    unscored = [f"{each['unscored']:,} by {each['name']}" for each in report["agents"] if each["unscored"]]
    if unscored and "sites" not in report:  # a site's interval allows for them
        found.append(f"Replies with no score are left out of the scores: {', '.join(unscored)}.")
    return [*found, *report["notes"]]


def share(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def points(value: float) -> str:
    return f"{round(100 * value, 1) + 0.0:+.1f}"


def _ranged(found: Mapping[str, float] | None, form: str) -> str:
    if found is None:
        return "-"
    mean, low, high = (form.format(round(100 * found[end], 1) + 0.0) for end in ("mean", "low", "high"))
    return mean if (found["low"], found["high"]) == (-1, 1) else f"{mean} ({low} to {high})"
