"""What the policy believes now, and the plans that it follows."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from whonext.core.episode import BASELINE
from whonext.core.records import STOP
from whonext.reports.status import status
from whonext.reports.views.context import ViewContext
from whonext.reports.views.means import COST, LATENCY, Measure
from whonext.reports.views.summaries import EpisodeSummary, grouped

ALL = "(all)"
MAX_ROWS = 40
MAX_ACTIONS = 24
MAX_PLANS = 12
MAX_POLICIES = 8


def policy(view: ViewContext) -> dict[str, Any]:
    score, sample = view.score, view.sample
    planned = [summary for summary in view.attempts_of(view.served) if view.priced and summary.release != BASELINE]
    plans = grouped(planned, lambda summary: summary.replied or None)
    ranker = view.config.kind == "ranker"
    kinds = [kind for kind, _ in view.by_type.most_common() if kind == (view.filters.task_type or kind)]
    report = {} if ranker else status(view.journal, view.config, view.reader.releases, kinds[:MAX_ROWS])
    # Of the one type that is asked for, or of all.
    whole = next(iter(report.get("types", ())), report) if view.filters.task_type else report
    return {
        "shadowed": [
            site for site in report.get("shadowed", ()) if whole is report or site["name"] in whole["shadowed"]
        ],
        "heat": _uses(view) if ranker else _values(view, report, len(kinds[MAX_ROWS:])),
        "hand_offs": _hand_offs(view, planned, score),
        "plans": [
            {
                "steps": steps,
                "tasks": sample.count(summaries),
                "share": len(summaries) / len(planned),
                "mean_score": score.plain(summaries),
                "mean_cost": COST.plain(summaries),
                "mean_latency": LATENCY.plain(summaries),
            }
            for steps, summaries in list(plans.items())[:MAX_PLANS]
        ],
        "chains": view.reader.chains() if ranker else None,
        "frontier": _frontier(view, score, whole["agents"]) if view.priced else None,
    }


def _actions(view: ViewContext, known: Sequence[str]) -> tuple[list[str], int]:
    """The busiest of those that the filter admits, and how many are left out."""
    names = [name for name in known if name == (view.filters.agent or name)]
    return sorted(names, key=lambda name: -view.by_agent[name])[:MAX_ACTIONS], len(names[MAX_ACTIONS:])


def _values(view: ViewContext, report: Mapping[str, Any], rows_left_out: int) -> dict[str, Any]:
    actions, left_out = _actions(view, [each["agent"] for each in report["agents"]])

    def row(state: str, told: Mapping[str, Any], within: str | None = None) -> dict[str, Any]:
        named = {each["agent"]: each for each in told["agents"]}
        cells = [_cell(named[action], view) for action in actions]
        tasks = sum(each["tasks"] for each in told["agents"])
        verdict = {key: told[key] for key in ("best", "sure", "depends", "depends_on")}
        return {"state": state, "range": within, "tasks": tasks, **verdict, "cells": cells}

    def has_values(told: Mapping[str, Any]) -> bool:
        return view.thumbs or not told["shadowed"]

    rows = [row(ALL, report)] if has_values(report) and not view.filters.task_type else []
    for each in filter(has_values, report["types"]):
        rows += [row(each["task_type"], each), *(row(each["task_type"], on, on["range"]) for on in each["ranges"])]
    return _heat("thumbs" if view.thumbs else "score", actions, left_out, rows, rows_left_out)


def _cell(agent: Mapping[str, Any], view: ViewContext) -> dict[str, Any]:
    low, high = agent["interval"] or (None, None)
    seen = {"visits": agent["tasks"], "rated": agent["rated"]}
    value = {"value": agent["expected_score"], "low": low, "high": high}
    if view.thumbs:
        given = agent["thumbs"]["ups" if view.score.higher_is_better else "downs"]
        rate = given / agent["tasks"] if agent["tasks"] else None
        value = {"value": rate, "low": None, "high": None, "rates": agent["thumbs"]}
    return {**value, **seen, "cost": agent["expected_cost"] if view.priced else None}


def _uses(view: ViewContext) -> dict[str, Any]:
    """Which tool was used next, after each tool. A ranker's own beliefs depend on the query, and fit no table."""
    summaries = [summary for summary in view.sample.summaries if summary.used]
    used = list(grouped(summaries, lambda summary: summary.used))
    actions, states = used[:MAX_ACTIONS], grouped(summaries, view.state)
    rows = []
    for state, some in [(ALL, summaries), *list(states.items())[:MAX_ROWS]]:
        counts = Counter(summary.used for summary in some)
        cells = []
        for action in actions:
            share, visits = _use_of(action).over(some), round(counts[action] * view.sample.weight)
            cells.append({"value": share.pop("mean"), **share, "cost": None, "visits": visits, "rated": visits})
        best = max(counts, key=counts.__getitem__, default=None)
        tasks = view.sample.count(some)
        rows.append({"state": state, "tasks": tasks, "best": _tool(best), "sure": False, "cells": cells})
    left_out = max(len(states) - MAX_ROWS, 0)
    return _heat("use", [*map(_tool, actions)], len(used[MAX_ACTIONS:]), rows, left_out)


def _use_of(tool: str) -> Measure:
    return Measure("use", tool, "share", True, lambda summary: summary.used == tool)


def _tool(name: str | None) -> str | None:
    return "(done)" if name == STOP else name


def _heat(value: str, actions: object, actions_left_out: int, rows: object, rows_left_out: int) -> dict[str, Any]:
    left_out = {"actions_left_out": actions_left_out, "rows_left_out": rows_left_out}
    return {"value": value, "actions": actions, "rows": rows, **left_out}


def _hand_offs(view: ViewContext, planned: Sequence[EpisodeSummary], score: Measure) -> dict[str, Any]:
    pairs: defaultdict[tuple[str, str], list[EpisodeSummary]] = defaultdict(list)
    involved: Counter[str] = Counter()
    for summary in planned:
        for pair in pairwise(summary.replied):
            pairs[pair].append(summary)
            involved.update(pair)
    agents = [agent for agent, _ in involved.most_common(MAX_ACTIONS)]
    cells = [
        {"from": giver, "to": taker, "tasks": view.sample.count(summaries), "mean_score": score.plain(summaries)}
        for (giver, taker), summaries in pairs.items()
        if giver in agents and taker in agents
    ]
    return {"agents": agents, "agents_left_out": len(involved) - len(agents), "cells": cells}


def _frontier(view: ViewContext, score: Measure, agents: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    cells = {each["agent"]: _cell(each, view) for each in agents}
    attempts = view.attempts_of(view.served)
    served = grouped(attempts, lambda summary: summary.agent)
    policies = grouped(attempts, lambda summary: summary.release)
    return {
        "agents": [
            {
                "agent": name,
                "score": score.over(served.get(name, ()))
                if view.thumbs
                else {"mean": cell["value"], "low": cell["low"], "high": cell["high"]},
                "cost": cell["cost"],
                "share": len(served.get(name, ())) / max(len(attempts), 1),
            }
            for name in _actions(view, view.names)[0]
            if (cell := cells.get(name)) and cell["value"] is not None
        ],
        "policies": [
            {"name": name, "score": score.over(some), "cost": COST.plain(some), "tasks": view.sample.count(some)}
            for name, some in list(policies.items())[:MAX_POLICIES]
        ],
    }
