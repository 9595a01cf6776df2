"""Each call site: its part of the bill, who serves it, and why."""

from __future__ import annotations

from typing import Any

from whonext.core.records import Benchmarked, Configuration
from whonext.core.sites import MAX_SITES, is_recognised, shown_name
from whonext.learning.aggregates.books.sums import dollars, sums_of
from whonext.learning.aggregates.totals import Aggregates
from whonext.releases.following import Following
from whonext.reports.books import has_baseline
from whonext.reports.caching import caching_at
from whonext.rollouts.paired.effort import monthly_saving
from whonext.rollouts.rollout import Rollout
from whonext.rollouts.states import State, state_of
from whonext.rollouts.wording import status_of
from whonext.sites.registry import Traffic

NEW = "these prompts have not recurred enough to be a site, so the baseline serves them"
FULL = f"there are {MAX_SITES} sites already, so the baseline serves any other prompt"


def sites(totals: Aggregates, config: Configuration, following: Following, now: float) -> list[dict[str, Any]]:
    """The costliest comes first."""
    traffic, sums = totals.sites.traffic, sums_of(totals.books)
    spent = {name: dollars(sums.at(name).row.spent) for name in traffic}
    bill = sum(spent.values())
    rows, pins = [], following.pins(totals)
    for name, each in sorted(traffic.items(), key=lambda item: -spent[item[0]]):
        benchmark = totals.rollouts.by_site[name].benchmark if name in totals.rollouts.by_site else None
        if not each.tasks and benchmark is None:
            continue
        rollout = following.at(totals, name)
        row = {"name": shown_name(name), "tasks": each.tasks, "spent": spent[name]}
        row["saved"] = sums.at(name).saved() if has_baseline(totals, config) else None
        row |= {"bill_share": spent[name] / bill if bill else 0.0, "baseline": each.baseline or config.baseline}
        row |= {"plan": None, "testing": None, "share": 0.0, "monthly_saving": None, "compare": _compared(each)}
        row |= caching_at(totals, name, now)
        if name in pins:
            standing = _pinned(pins[name], by_settings=name in config.pins)
            row["share"] = 0.0 if pins[name] == following.baseline(totals, name) else 1.0
        elif benchmark is not None and not each.tasks:
            standing = _benchmarked(benchmark)
        elif rollout is None or not each.routed:
            standing = _unplanned(totals, config, name)
        else:
            standing = _planned(rollout, each, now)
        idle = {"why": "it has had no task for a week", "action": None} if each.tasks and each.is_idle(now) else {}
        rows.append(row | dict.fromkeys(("cause", "action", "checked_at", "scored_at")) | standing | idle)
    return rows


def _planned(rollout: Rollout, traffic: Traffic, now: float) -> dict[str, Any]:
    release, paired = rollout.release, rollout.paired
    row = {"baseline": release.control, "share": release.share, "state": state_of(release).value}
    if paired is None:
        row["plan"] = "the learned policy" if release.share else None
    else:
        row |= {"plan": release.plan and str(release.plan), "testing": release.testing and str(release.testing)}
        row |= {"checked_at": paired.checked_at or None, "scored_at": paired.scored_at or None}
        if release.plan or release.testing:
            row["monthly_saving"] = monthly_saving(release, paired, traffic, now)
    return row | status_of(rollout.cause(), release)


def _pinned(agent: str, *, by_settings: bool) -> dict[str, Any]:
    why = f"the settings pin it to {agent}" if by_settings else f"it was pinned to {agent} by hand"
    return {"plan": agent, "state": "pinned", "why": why}


def _benchmarked(found: Benchmarked) -> dict[str, Any]:
    row: dict[str, Any] = {"baseline": found.baseline, "state": State.SHADOWING.value}
    if found.promising:
        row |= {"testing": str(found.plan), "monthly_saving": found.monthly_saving}
    first = f"found {found.plan} promising" if found.promising else "found no promising plan"
    return row | {"why": f"it has had no live task yet, and a benchmark {first}"}


def _unplanned(totals: Aggregates, config: Configuration, name: str) -> dict[str, Any]:
    traffic = totals.sites.traffic[name]
    if traffic.relayed:
        uncounted = f", and {traffic.unpriced:,} had no known price" if traffic.unpriced else ""
        why = f"its requests go to the provider as they came{uncounted}"
        return {"baseline": traffic.agent, "state": "passed through", "why": why}
    if not traffic.routed:
        return {"plan": traffic.agent, "state": "pinned", "why": "its requests name their agent"}
    if config.baseline is None:
        why = "there is no baseline, so the learned policy serves it with no proof"
        return {"plan": "the learned policy", "share": 1.0, "state": "learning", "why": why}
    if not is_recognised(name):
        why = FULL if len(totals.sites.traffic) >= MAX_SITES else NEW
        return {"state": "unrecognised", "why": why, "action": "if one is your own prompt, name its site"}
    return {"state": State.SHADOWING.value, "why": "its rollout begins with its next task"}


def _compared(traffic: Traffic) -> str | None:
    forms = (traffic.form(task_type) for task_type in traffic.forms)
    return ", ".join(dict.fromkeys(filter(None, forms))) or None
