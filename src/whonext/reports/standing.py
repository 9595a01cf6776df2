"""Where a shadowed rollout stands, in the words that the terminal and the dashboard share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgspec

from whonext.core.records import Plan
from whonext.core.sites import shown_name
from whonext.rollouts.states import Cause
from whonext.rollouts.wording import listed

Report = Mapping[str, Any]

MOSTLY = 0.98  # of a site's tasks, below which a plan is said to have only some
SUSPENDED = (Cause.UNWATCHED, Cause.RETREATING)  # the release still has a share, but the baseline serves it
_KEPT = {"not proven": "Not yet proven, so also the baseline's", "taken out": "Taken out of the plan"}


def is_shadowed(release: Report | None) -> bool:
    return release is not None and release["kind"] == "rollout" and not release["rules"]["stages"][0]


def _is_suspended(release: Report) -> bool:
    return bool(release["share"]) and release["evidence"]["status"]["cause"] in SUSPENDED


def headline(release: Report) -> str:
    if release.get("sites", 1) > 1 and release["reason"] != "rollback":
        return f"Plans serve {100 * release['share']:.3g}% of recent traffic"
    if release["reason"] == "rollback":
        return "Rolled back"
    if _is_suspended(release):
        return "The plan is suspended"
    if release["share"]:
        return f"The plan serves {100 * release['share']:.4g}% of the traffic"
    if release["reason"] == "widen":
        return "Back in shadow"
    return "Testing a plan in shadow" if release["testing"] else "Choosing a plan in shadow"


def pinned(release: Report) -> list[str]:
    pins = [f"{agent} serves {site}" for site, agent in release.get("pins", {}).items()]
    return [f"Pinned sites are the exception: {listed(pins)}."] if pins else []


def plans(release: Report) -> list[str]:
    """Who serves. The summary of the evidence names the plan that it is about."""
    if release.get("sites", 1) > 1:
        return [f"Sites rolled back: {release['sites_rolled_back']:,}."] if release["sites_rolled_back"] else []
    if not release["share"] or _is_suspended(release):
        return [f"The baseline ({release['control']}) serves everything."]
    paired, lines = release["evidence"]["paired"], []
    if paired["covered"] is not None and paired["covered"] < MOSTLY:
        lines.append(f"That share and its cost are of the tasks that it is proven for: {paired['covered']:.0%} lately.")
    lines.append(f"The baseline ({release['control']}) serves the rest.")
    if release["plan"] and release["testing"] not in (None, release["plan"]):
        lines.append(f"Plan: {msgspec.convert(release['plan'], Plan)}.")
    # A change's evidence is from just before it, so the release itself says what is served.
    kept = [each for each in paired["segments"] if each["name"] not in (release["segments"] or [each["name"]])]
    for state, label in _KEPT.items():
        if names := [each["name"] for each in kept if each["state"] == state]:
            lines.append(f"{label}: {listed(names)}.")
    return lines


def needed(health: Report) -> list[str]:
    """What the proof still needs. Among several sites, that is the costliest one's."""
    release = health["release"]
    paired = release["evidence"]["paired"]
    if release["reason"] == "rollback":
        return []
    waiting, site = paired["waiting"], f"{shown_name(release['site'])}: " if release["sites"] > 1 else ""
    return [site + release["evidence"]["summary"], *([f"Waiting for a rating: {waiting:,}."] if waiting else [])]


def figures(release: Report) -> list[tuple[str, str]]:
    """The paired evidence, as labels and values."""
    paired = release["evidence"]["paired"]
    rows = [("Tasks shadowed", f"{paired['shadowed']:,}")]
    if paired["plan"] is None or not paired["tasks"]:
        return rows
    score, level = paired["score"], f"{100 * (1 - release['rules']['level']):.4g}%"
    bounds = "not known yet" if score is None else f"{score['low']:+z.3f} to {score['high']:+z.3f}"
    rows += [
        ("Compared with this plan", f"{paired['tasks']:,}"),
        ("Disagreements", f"{paired['disagreements']:,}, of which {paired['settled']:,} settled"),
        (f"Score minus the baseline's ({level} bounds)", bounds),
    ]
    if paired["cost_share"] is not None:
        rows.append(("Cost", f"{paired['cost_share']:.0%} of the baseline's"))
    return rows
