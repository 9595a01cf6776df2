"""`whonext status`: a team's three answers and its sites, and then who is best at what."""

from __future__ import annotations

from collections import Counter
from functools import partial
from typing import Annotated, Any

import msgspec
from typer import Option

from whonext.cli.blocks import show
from whonext.cli.evidence import THUMBS, show_learning, thumbs_cells
from whonext.cli.options import CONFIGURED, Json, LogLocation
from whonext.cli.terminal import MISSING, dollars, figure, say, say_json, say_table, say_wrapped, utc
from whonext.core.text import counted, sentence

MATRIX_SIZE = 8
_EPISODES = {"team": "task", "chooser": "choice", "ranker": "ranking"}


def status(
    details: Annotated[bool, Option("--details", help="Under shadowing too, show each agent on each type.")] = False,
    where: LogLocation = CONFIGURED,
    as_json: Json = False,
) -> None:
    """Show what was saved, whether quality held, what to do next, and who is best at what."""
    from whonext.reports.standing import is_shadowed
    from whonext.reports.thumbs import NOT_QUALITY
    from whonext.reports.views.overview import summary_shown

    with where.open() as log:
        report, health, teams = log.status(), log.health(), log.names()
        chains = log.chains() if report["kind"] == "ranker" else None
        runs = log.latest_runs() if health["runs"]["count"] else []
        summary = summary_shown(log) if report["kind"] == "team" else None
        to_rate = any(len(item.replies) == 1 for item in log.review(1))
    if as_json:
        more = {"health": health, "teams": teams, "chains": chains, "latest_runs": runs}
        return say_json(report | more | {"summary": msgspec.to_builtins(summary)})

    if summary is not None:
        show(summary.blocks())
        say()
    is_brief = is_shadowed(health["release"]) and not details  # plans serve there, and not the policy
    group = f" of the group {report['group']}" if report["group"] else ""
    say_wrapped(f"{report['kind'].capitalize()} {report['name']}{group}, with the {report['policy']} policy")
    if others := [team for team in teams if team != report["name"]]:
        say_wrapped(f"The store also holds {', '.join(others)}; choose with --name.")
    mean = "" if health["mean_score"] is None else f" (mean score {health['mean_score']:.2f})"
    if chosen := (thumbs := health["feedback"])["self_selected"]:
        mean = f" ({thumbs['ups']:,} thumbs-up, {thumbs['downs']:,} down)"
    rated = [f"{health['rated']:,} rated{mean}"] if health["rated"] or not health["rated_pairs"] else []
    rated += [f"{counted(health['rated_pairs'], 'pair')} rated"] if health["rated_pairs"] else []
    say(", ".join([counted(health["tasks"], _EPISODES[report["kind"]]), *rated]))
    if chains is not None:
        _show_chains(chains)
    elif not is_brief:
        if chosen:
            say_wrapped(NOT_QUALITY)
        _show_runs(health["runs"], runs, chosen=chosen)
        _show_actions(report, chosen=chosen)
    if summary is not None:
        say("\nAll calls")
        say_table(("agent", "calls", "failed", "mean time", "spent"), map(_calls, report["agents"]))
    say()
    show_learning(health)
    benchmarked = summary is not None and summary.money.benchmarks > 0
    for line in (*_goal(health), *_judge(health["judge"], benchmarked=benchmarked)):
        say_wrapped(line)
    _show_bias(health["judge"]["bias"])
    if to_rate:
        say("To check the judge, rate a random sample of its tasks: whonext review")
    for line in _caveats(health):
        say_wrapped(line)
    if summary is None:  # a team's are among its next steps
        say_wrapped("\n".join(f"Problem: {sentence(each)}" for each in health["problems"]) or "No problems.")


def _show_runs(totals: dict[str, Any], latest: list[dict[str, Any]], *, chosen: bool) -> None:
    if not totals["count"]:
        return
    score = "" if chosen or totals["mean_score"] is None else f", with a mean score of {totals['mean_score']:.2f}"
    retried = f" {counted(totals['retries'], 'failed attempt')} led to another." if totals["retries"] else ""
    means = f"{totals['mean_calls']:,.1f} calls and {dollars(totals['mean_cost'])}"
    say()
    say_wrapped(f"{counted(totals['count'], 'run')}, of {means} on average{score}.{retried}")
    if latest:
        say_table(("latest runs", "agents", "calls", "cost", "score"), map(_run, latest), left=2)


def _run(row: dict[str, Any]) -> tuple[str, ...]:
    figures = f"{row['calls']:,}", dollars(row["cost"]), figure(row["score"])
    title = ": ".join(filter(None, (row["name"], row["text"]))) or f"begun {utc(row['time'])} UTC"
    return title, " → ".join(row["agents"]), *figures


def _show_chains(chains: dict[str, Any]) -> None:
    tables = {
        "most used tools": [(row["tool"], row) for row in chains["tools"]],
        "chains that work": [(" → ".join(row["chain"]), row) for row in chains["working"]],
        "chains that fail": [(" → ".join(row["chain"]), row) for row in chains["failing"]],
    }
    for title, rows in tables.items():
        if rows:
            say()
            cells = ((name, f"{row['times']:,}", f"{row['worked'] / row['times']:.0%}") for name, row in rows)
            say_table((title, "times", "worked"), cells)
    if chains["loops"]:
        say()
        say_table(("loops", "times"), ((" → ".join(row["cycle"]), f"{row['times']:,}") for row in chains["loops"]))


def _show_actions(report: dict[str, Any], *, chosen: bool) -> None:
    """`chosen`: people choose what to rate, so no mean or estimate is a score."""
    from whonext.reports.status import verdict_in_words

    is_team = report["kind"] == "team"
    scores = THUMBS if chosen else ("rated", "mean", "expected (range)")
    noun = report["counted_in"]
    cost = "cost an attempt" if noun == "attempt" else "cost a task"
    headings = ("agent" if is_team else "action", "share", *scores, cost)
    if noun == "attempt":
        say()
        say_wrapped("Below, each try at a run or at a sub-agent's thread is one attempt, of the agent that ended it.")
    shown = slice(None if is_team else -1)  # a chooser's actions have no cost
    for kind in report["types"]:
        titles = [f"{kind['task_type']}, {counted(kind['tasks'], noun)}"]
        titles += [f"With {each['range']}, {counted(each['tasks'], 'recent task')}" for each in kind["ranges"]]
        for title, part in zip(titles, (kind, *kind["ranges"]), strict=True):
            say()
            say_wrapped(f"{title}: {verdict_in_words(part, thumbs=chosen)}")
            ranked = sorted(part["agents"], key=_rank)
            say_table(headings[shown], (_quality(row, chosen)[shown] for row in ranked))
        if any(len(plan["steps"]) > 1 for plan in kind["plans"]):
            say()
            plans = map(partial(_plan, chosen=chosen), kind["plans"])
            say_table(("common plans", "share", *scores[: 3 if chosen else 2], cost, "time"), plans)
    if report["types_not_shown"]:
        say(f"\n{counted(report['types_not_shown'], 'smaller task type')} not shown.")
    _show_hand_offs(report["hand_offs"], noun)


def _rank(row: dict[str, Any]) -> tuple[bool, float, int]:
    return row["expected_score"] is None, -(row["expected_score"] or 0), -row["tasks"]


def _quality(row: dict[str, Any], chosen: bool) -> tuple[str, ...]:
    expected = "{:.2f} ({:.2f}-{:.2f})".format(row["expected_score"], *row["interval"]) if row["interval"] else MISSING
    guessed = row["mean_cost"] is None and row["expected_cost"]
    cost = f"~{dollars(row['expected_cost'])}" if guessed else dollars(row["mean_cost"])
    scores = thumbs_cells(row["thumbs"]) if chosen else (f"{row['rated']:,}", figure(row["mean_score"]), expected)
    return row["agent"], f"{row['share']:.0%}", *scores, cost


def _plan(row: dict[str, Any], chosen: bool) -> tuple[str, ...]:
    scores = thumbs_cells(row["thumbs"]) if chosen else (f"{row['rated']:,}", figure(row["mean_score"]))
    figures = f"{row['share']:.0%}", *scores, dollars(row["mean_cost"])
    return " → ".join(row["steps"]), *figures, f"{row['mean_task_latency']:.2f} s"


def _show_hand_offs(hand_offs: list[dict[str, Any]], noun: str) -> None:
    """Columns are numbered, since names would not fit. Only the busiest agents get one."""
    if not hand_offs:
        return
    involved: Counter[str] = Counter()
    for row in hand_offs:
        involved.update({row["from"]: row["tasks"], row["to"]: row["tasks"]})
    names = [name for name, _ in involved.most_common(MATRIX_SIZE)]
    cells = {(row["from"], row["to"]): f"{row['tasks']:,}" for row in hand_offs}
    say(f"\nHand-offs, in {noun}s" + (f", among the {MATRIX_SIZE} busiest" if len(involved) > MATRIX_SIZE else ""))
    rows = [(f"{n} {giver}", *(cells.get((giver, to), MISSING) for to in names)) for n, giver in enumerate(names, 1)]
    say_table(("from", *(f"to {n}" for n in range(1, len(names) + 1))), rows)


def _goal(health: dict[str, Any]) -> list[str]:
    goal, budget, lines = health["goal"], health["budget"], []
    if "mean_cost" in goal:
        lines.append(f"Goal: a mean cost of {dollars(goal['mean_cost'])}; so far {dollars(goal.get('so_far'))}.")
    if "min_quality" in goal:
        so_far = (
            "thumbs can't show it" if health["feedback"]["self_selected"] else f"so far {figure(goal.get('so_far'))}"
        )
        lines.append(f"Goal: a mean score of {goal['min_quality']:.2f}; {so_far}.")
    if budget:
        lines.append(f"Today: {dollars(budget['spent_today'])} of a cap of {dollars(budget['daily_cap'])}.")
    return lines


def _calls(row: dict[str, Any]) -> tuple[str, ...]:
    time = MISSING if row["mean_latency"] is None else f"{row['mean_latency']:.2f} s"
    return row["agent"], f"{row['calls']:,}", f"{sum(row['failures'].values()):,}", time, dollars(row["spent"])


def _judge(judge: dict[str, Any], *, benchmarked: bool) -> list[str]:
    lines = []
    if judge["scored"] or judge["unreadable"] or judge["failed"]:
        verdicts = ", ".join(f"{judge[outcome]:,} {outcome}" for outcome in ("scored", "unreadable", "failed"))
        lines.append(
            f"Judge: {verdicts}, {dollars(judge['spent'])} spent{', benchmarks included' if benchmarked else ''}."
        )
    if agreement := judge["agreement"]:
        lines.append(
            f"On {counted(agreement['tasks'], 'task')} with a trusted score too, the judge gave the same verdict on "
            f"{agreement['same_verdict']:.0%} (mean gap {agreement['mean_gap']:.2f}, bias {agreement['bias']:+.2f})."
        )
    return lines


def _show_bias(bias: dict[str, Any]) -> None:
    if bias:
        say("\nThe judge's error against trusted ratings (above 0 is too generous)")
        rows = (
            (name, f"{each['tasks']:,}", f"{each['mean']:+z.2f}", f"{each['standard_error']:.2f}")
            for name, each in bias.items()
        )
        say_table(("agent", "tasks with both", "error", "standard error"), rows)
        say("The means above are not corrected for it.")
        say()


def _caveats(health: dict[str, Any]) -> list[str]:
    lines = []
    if health["spent_estimated"]:
        lines.append(f"{dollars(health['spent_estimated'])} of what was spent is an estimate.")
    if health["unanswered"]:
        lines.append(f"{counted(health['unanswered'], 'request')} got no reply.")
    return lines
