"""Each agent and the best plans against the baseline, on the same rows. Plans are measured on held-out rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from statistics import fmean, median
from typing import Any, NamedTuple

from whonext.core.policy import Comparison
from whonext.core.records import Plan
from whonext.execution.resources import Resources
from whonext.policies.cascade import Cascade
from whonext.rollouts.paired.choosing import PlanSearch, PlanTerms
from whonext.rollouts.paired.table import MAX_ROWS, PanelTable
from whonext.stats.paired import interval

PLANS = 3
FEWEST_ROWS = 20  # for choosing plans on half of them
MAX_TYPES = 30


class Outcome(NamedTuple):
    """What an agent or a plan made of one row."""

    score: float | None
    cost: float
    latency: float
    answer: int | None
    failed: bool


Outcomes = Mapping[str, Outcome]  # by the row's id


def compare(
    table: Sequence[Comparison], team: Resources, baseline: str | None, per_dollar: float | None
) -> dict[str, Any]:
    """`table` is in a random order. With no `baseline`, the best agent stands for it."""
    chosen_on = min(len(table) // 2, MAX_ROWS) if len(table) >= FEWEST_ROWS else 0
    alone = {name: found for name in team.clients if (found := _outcomes(table, Plan((name,)), None))}
    margin = team.decisions.settings.rules.last_margin
    report: dict[str, Any] = {"baseline": None, "margin": margin, "chosen_on": chosen_on, "agents": [], "plans": []}
    report |= {"held_out": len(table) - chosen_on, "by_type": {}}
    if not alone:
        return report
    if baseline not in alone:
        baseline = _best(alone, table[:chosen_on] or table)
    assert baseline is not None
    agents = [{"name": name, **_measured(each, alone[baseline], own=name == baseline)} for name, each in alone.items()]
    plans = [
        {"name": str(plan), "agents": [*plan.agents], "by_type": {kind: [*each] for kind, each in plan.by_type.items()}}
        | _measured(held_out, alone[baseline], own=False)
        for plan in _plans(table[:chosen_on], team, [*alone], baseline, margin, per_dollar)
        if (held_out := _outcomes(table[chosen_on:], plan, baseline))
    ]
    agents.sort(key=lambda each: (each["name"] != baseline, -(each["score"] or 0.0), each["cost"]))
    return report | {"baseline": baseline, "agents": agents, "plans": plans, "by_type": _by_type(table, alone)}


def _outcomes(table: Sequence[Comparison], plan: Plan, fallback: str | None) -> Outcomes:
    found = {}
    for episode, scores in ((each.episode, each.scores) for each in table):
        route = Cascade(plan.cascade(episode.context.task_type), fallback, plan.pass_mark).route(episode.steps)
        if route.wants is None and route.asked:
            asked, last = [episode.steps[at] for at in route.asked], route.returned
            last = route.asked[-1] if last is None else last
            cost, latency = sum(step.cost for step in asked), sum(step.latency for step in asked)
            found[episode.id] = Outcome(
                scores[last], cost, latency, episode.steps[last].answer_id, route.returned is None
            )
    return found


def _best(alone: Mapping[str, Outcomes], table: Sequence[Comparison]) -> str:
    """The highest score, and among equals the most expensive."""

    def merit(name: str) -> tuple[float, float]:
        own = [alone[name][each.episode.id] for each in table if each.episode.id in alone[name]]
        return sum(each.score or 0.0 for each in own), sum(each.cost for each in own)

    return max(alone, key=merit)


def _plans(
    table: Sequence[Comparison],
    team: Resources,
    names: Sequence[str],
    baseline: str,
    margin: float,
    per_dollar: float | None,
) -> list[Plan]:
    """An agent that sees history would reply otherwise within a plan."""
    rows = PanelTable()
    for each in table:
        rows.add(each)
    profiles = [p for name in names if not (p := team.clients[name].profile).sees_history or name == baseline]
    versions, costs = {p.name: p.version for p in profiles}, {p.name: p.typical_cost for p in profiles}
    steps = 1 if team.clients[baseline].profile.sees_history else team.max_steps
    terms = PlanTerms(baseline, versions, costs, steps, margin, per_dollar)
    return PlanSearch([*rows.rows.values()], terms).leaders(PLANS) if table else []


def _measured(ours: Outcomes, baseline: Outcomes, *, own: bool) -> dict[str, Any]:
    pairs = [] if own else [(each, baseline[id]) for id, each in ours.items() if id in baseline]
    gaps = [one.score - other.score for one, other in pairs if one.score is not None and other.score is not None]
    agreed = [one.answer == other.answer for one, other in pairs if other.answer is not None]
    return {
        "rows": len(ours),
        "score": _mean_score([*ours.values()]),
        "baseline_score": _mean_score([other for one, other in pairs if one.score is not None]),
        "cost": fmean(each.cost for each in ours.values()),
        "latency": median(each.latency for each in ours.values()),
        "failed": sum(each.failed for each in ours.values()),
        "unscored": sum(each.score is None for each in ours.values()),
        "difference": _interval(gaps, 1.0, least=-1.0),
        "saving": _interval(_savings(pairs), 0.0, least=-float("inf")),
        "agreement": fmean(agreed) if agreed else None,
    }


def _savings(pairs: Sequence[tuple[Outcome, Outcome]]) -> list[float]:
    """Values with the mean and the standard error of the share that is saved: the delta method for a ratio."""
    if not (theirs := sum(other.cost for _, other in pairs)):
        return []
    ratio = sum(one.cost for one, _ in pairs) / theirs
    return [1 - ratio - (one.cost - ratio * other.cost) * len(pairs) / theirs for one, other in pairs]


def _interval(values: Sequence[float], unseen: float, least: float) -> dict[str, float] | None:
    if len(values) < 2:
        return None
    return {end: min(1.0, max(least, value)) for end, value in interval(values, unseen=unseen).items()}


def _mean_score(outcomes: Sequence[Outcome]) -> float | None:
    scores = [each.score for each in outcomes if each.score is not None]
    return fmean(scores) if scores else None


def _by_type(table: Sequence[Comparison], alone: Mapping[str, Outcomes]) -> dict[str, Any]:
    ids: dict[str, list[str]] = {}
    for each in table:
        if (kind := each.episode.context.task_type) is not None:
            ids.setdefault(kind, []).append(each.episode.id)
    return {
        kind: {
            "rows": len(ids[kind]),
            "scores": {name: _mean_score([own[id] for id in ids[kind] if id in own]) for name, own in alone.items()},
        }
        for kind in sorted(ids, key=lambda kind: (-len(ids[kind]), kind))[:MAX_TYPES]
    }
