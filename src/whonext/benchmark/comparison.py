"""Each agent and the best plans against the baseline, on the same rows. Plans are measured on held-out rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from whonext.core.policy import Comparison
from whonext.core.records import Plan
from whonext.execution.resources import Resources
from whonext.policies.cascade import Cascade
from whonext.rollouts.paired.choosing import PlanSearch, PlanTerms
from whonext.rollouts.paired.table import MAX_ROWS, PanelTable
from whonext.stats.table import Outcome, Outcomes, by_type, measured

PLANS = 3
FEWEST_ROWS = 20  # for choosing plans on half of them
MAX_TYPES = 30


def compare(
    table: Sequence[Comparison], team: Resources, baseline: str | None, per_dollar: float | None
) -> dict[str, Any]:
    """`table` is in a random order. With no `baseline`, the best agent stands for it."""
    chosen_on = min(len(table) // 2, MAX_ROWS) if len(table) >= FEWEST_ROWS else 0
    alone = {name: found for name in team.clients if (found := outcomes(table, Plan((name,)), None))}
    margin = team.decisions.settings.rules.last_margin
    report: dict[str, Any] = {"baseline": None, "margin": margin, "chosen_on": chosen_on, "agents": [], "plans": []}
    report |= {"held_out": len(table) - chosen_on, "by_type": {}}
    if not alone:
        return report
    if baseline not in alone:
        baseline = _best(alone, table[:chosen_on] or table)
    assert baseline is not None
    agents = [{"name": name, **measured(each, alone[baseline])} for name, each in alone.items()]
    plans = [
        {"name": str(plan), "agents": [*plan.agents], "by_type": {kind: [*each] for kind, each in plan.by_type.items()}}
        | measured(held_out, alone[baseline])
        for plan in leading_plans(table[:chosen_on], team, [*alone], baseline, margin, per_dollar)
        if (held_out := outcomes(table[chosen_on:], plan, baseline))
    ]
    agents.sort(key=lambda each: (each["name"] != baseline, -(each["score"] or 0.0), each["cost"]))
    return report | {"baseline": baseline, "agents": agents, "plans": plans, "by_type": _by_type(table, alone)}


def outcomes(table: Sequence[Comparison], plan: Plan, fallback: str | None) -> Outcomes:
    """What the plan would have returned, on the rows that have every reply it needs."""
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


def leading_plans(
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


def _by_type(table: Sequence[Comparison], alone: Mapping[str, Outcomes]) -> dict[str, Any]:
    types = {each.episode.id: kind for each in table if (kind := each.episode.context.task_type) is not None}
    return {
        kind: {"rows": rows, "scores": {name: each["score"] for name, each in means.items()}}
        for kind, (rows, means) in [*by_type(types, alone).items()][:MAX_TYPES]
    }
