"""How scores, traffic and exploration have moved over time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from whonext.core.episode import BASELINE, CALLER
from whonext.reports.states import Probe, answered, mean_estimates, probes_for
from whonext.reports.views.context import ViewContext
from whonext.reports.views.means import (
    COST,
    EXPLORED,
    LATENCY,
    Measure,
    TimeBuckets,
    believed,
)
from whonext.reports.views.policy import MAX_ACTIONS
from whonext.reports.views.sample import Sample
from whonext.reports.views.summaries import EpisodeSummary, grouped

MAX_CURVES = 8
MAX_ROLES = 40
MAX_STATES = 12
UNKNOWN = dict.fromkeys(("mean", "low", "high"))
STRANGER = "\n"  # no member or group has this name

_ROLES = {"team": "task type", "chooser": "group", "ranker": "place in the chain"}


def learning(view: ViewContext) -> dict[str, Any]:
    sample, chooser = view.sample, view.config.kind == "chooser"
    score, buckets = view.score, TimeBuckets(sample.summaries)
    wide = view.sample_of(view.filters, whole_fleet=True) if chooser else sample
    roles = grouped(view.attempts_of(summary for summary in wide.summaries if summary.release != CALLER), view.role)
    agents, parts = grouped(view.attempts, lambda summary: summary.agent), buckets.split(view.attempts)
    chosen = [summary for summary in view.served if summary.release != BASELINE]
    groups = {"policies": grouped(sample.summaries, lambda summary: summary.release), "agents": agents, "roles": roles}
    return {
        "times": buckets.times,
        "step": buckets.step,
        "unit": score.unit,
        "tasks": [sample.count(part) for part in buckets.split(sample.summaries)],
        "curves": {
            by: _curves(found, wide if by == "roles" else sample, buckets, score) for by, found in groups.items()
        },
        "left_out": {by: max(len(found) - MAX_CURVES, 0) for by, found in groups.items()},
        "traffic": _traffic(list(agents), parts),
        "exploration": [EXPLORED.plain(window) for window in buckets.windows(chosen, EXPLORED)],
        "cost": [COST.plain(window) for window in buckets.windows(view.traffic, COST)] if view.priced else None,
        "role": _ROLES[view.config.kind],
        "roles": [
            {"role": role, "tasks": wide.count(summaries), **_efficiency(summaries, score, priced=view.priced)}
            for role, summaries in list(roles.items())[:MAX_ROLES]
        ],
        "roles_left_out": max(len(roles) - MAX_ROLES, 0),
        "levels": _levels(view) if chooser and not view.thumbs else None,
    }


def _curves(
    groups: Mapping[str, Sequence[EpisodeSummary]], sample: Sample, buckets: TimeBuckets, score: Measure
) -> list[dict[str, Any]]:
    curves = []
    for name, summaries in list(groups.items())[:MAX_CURVES]:
        windows = buckets.windows(summaries, score)
        points = [score.over(window) for window in windows]
        lines = {key: [point[key] for point in points] for key in ("mean", "low", "high")}
        curves.append({"name": name, "tasks": sample.count(summaries), **lines, "rated": [*map(len, windows)]})
    return curves


def _traffic(agents: Sequence[str], parts: Sequence[Sequence[EpisodeSummary]]) -> list[dict[str, Any]]:
    counts = [Counter(summary.agent for summary in part if summary.agent is not None) for part in parts]
    bands = [(agent, [agent]) for agent in agents[:MAX_CURVES]]
    if others := list(agents[MAX_CURVES:]):
        bands.append(("(others)", others))
    return [
        {
            "name": name,
            "share": [sum(each[agent] for agent in band) / each.total() if each else None for each in counts],
        }
        for name, band in bands
    ]


def _efficiency(summaries: Sequence[EpisodeSummary], score: Measure, *, priced: bool) -> dict[str, Any]:
    quality, cost = score.over(summaries), COST.plain(summaries) if priced else None
    return {
        "score": quality,
        "cost": cost,
        "latency": LATENCY.plain(summaries) if priced else None,
        "steps": sum(len(summary.plan) for summary in summaries) / len(summaries),
        "score_per_dollar": quality["mean"] / cost
        if cost and score.unit != "rate" and quality["mean"] is not None
        else None,
        "best": next(iter(grouped(summaries, lambda summary: summary.agent)), None),
    }


def _levels(view: ViewContext) -> dict[str, Any]:
    """In this member's commonest states: the beliefs about it, a newcomer to its group, and one to the fleet."""
    config, group = view.config, view.config.context.group
    actions = [name for name in view.actions if name == (view.filters.agent or name)][:MAX_ACTIONS]
    kinds = [each for each in view.by_type.most_common() if each[0] == (view.filters.task_type or each[0])]
    peers = [each for each in view.fleet if each.context.group == group]
    levels: list[tuple[str, str | None, Sequence[Any], dict[str, Any]]] = [
        ("member", config.member, [config], {}),
        ("group", group or "(no group)", peers, {"member": STRANGER}),
        ("fleet", config.fleet or "(no fleet)", view.fleet, {"member": STRANGER, "group": STRANGER, "transfer": ()}),
    ]
    rows, recent, shown = [], view.recent, [kind for kind, _ in kinds[:MAX_STATES]]
    with view.journal.replica.read() as learned:
        totals = learned.totals(config.member)
        probes = [probe for kind in shown for probe in probes_for(config, actions, totals, kind, recent, MAX_ROLES)]
        probes = probes or [Probe(config.context, actions)]
        for level, name, members, stranger in levels:
            theirs = [replace(probe, context=replace(probe.context or config.context, **stranger)) for probe in probes]
            found = mean_estimates(answered(theirs, learned.policy.latest_estimates))
            cells = [believed(found[action]) if action in found else UNKNOWN for action in actions]
            tasks = sum(view.by_member.get(each.member, 0) for each in members)
            rows.append({"level": level, "name": name, "members": len(members), "tasks": tasks, "cells": cells})
    return {"actions": actions, "rows": rows}
