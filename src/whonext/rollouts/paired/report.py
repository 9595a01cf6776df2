"""What a plan's pairs have shown, as JSON data."""

from __future__ import annotations

from typing import Any

import numpy as np

from whonext.core.records import Release
from whonext.rollouts.paired.forecast import forecast
from whonext.rollouts.paired.margins import GRADED_STAKES, Basis, spreads
from whonext.rollouts.paired.pairs import (
    Pairs,
    Rows,
    is_graded,
    is_judged,
    is_open,
    is_rated,
    likeliest,
    lowest,
    reached,
)
from whonext.rollouts.paired.proof import Proof
from whonext.rollouts.paired.segments import name_of, parts_of
from whonext.stats.betting import lower_bound, stakes_for


def describe(release: Release, proof: Proof | None, serving: Proof | None, pruned: float) -> dict[str, Any]:
    """`proof` is of the plan under test, or else of the one that serves."""
    rows = Pairs().rows if proof is None else proof.pairs.rows
    disagreed = rows[~rows["agreed"]]
    found = [each.finding for each in serving.cohorts] if serving else []
    bases = {each.basis for each in found if each.proven and each.stage >= release.stage}
    return {
        "plan": None if proof is None else str(proof.plan),
        "serving": None if serving is None else str(serving.plan),
        "proven": release.testing is None and serving is not None and serving.stage >= release.stage,
        "basis": next((each.value for each in reversed(Basis) if each in bases), None),
        "tasks": len(rows),
        "loops": 0 if proof is None else proof.loops,
        "disagreements": len(disagreed),
        "settled": int((~is_open(disagreed)).sum()),
        "ratings": int((is_rated(disagreed) & disagreed["by_person"]).sum()),
        "score": None if proof is None else _score(proof),
        "cost_share": None if proof is None else proof.costs.share,
        "needs": forecast(proof, pruned, release.rules.last_stage)
        if proof is not None and release.testing is not None
        else None,
        "segments": segments_of(serving or proof),
    }


def _score(proof: Proof) -> dict[str, float] | None:
    """Over the even sample of the segments that are in its test, by the scores that decide."""
    rules, samples = proof.release.rules, list[tuple[Rows, Any]]()
    for cohort in proof.cohorts:
        rows = cohort.included
        if cohort.finding.basis is Basis.SCORES and is_graded(rows):  # those that still wait say nothing yet
            rows = reached(rows).copy()
            rows["judged"] = np.nan
        elif cohort.finding.basis is Basis.SCORES and is_judged(rows).any():  # people have overruled the judge
            rows = rows[rows["audited"] & is_rated(rows)].copy()
            rows["judged"] = np.nan
        if len(rows) and (cohort.finding.proven or not proof.stage):
            samples.append((rows, lowest(rows)))
    if not samples:
        return None
    rows, low = (np.concatenate(each) for each in zip(*samples, strict=True))
    high = np.where(is_judged(rows), rows["judged"], rows["high"])
    by_people = is_graded(rows) and not is_judged(rows).any()
    stakes = GRADED_STAKES if by_people else stakes_for(rules.last_margin, spreads(rows, proof.spread)[-1])
    return {
        "mean": float(likeliest(rows).mean()),
        "low": lower_bound(low, rules.level, stakes),
        "high": -lower_bound(-high, rules.level),
    }


def segments_of(proof: Proof | None) -> list[dict[str, Any]]:
    if proof is None:
        return []
    counts, described = np.bincount(proof.pairs.rows["segment"], minlength=len(proof.segments)).tolist(), []
    for index, segment in enumerate(proof.segments):
        task_type, kind = parts_of(segment)
        state = "taken out" if index in proof.dropped else "served" if proof.serves(segment) else "not proven"
        described.append(
            {"name": name_of(segment), "task_type": task_type, "kind": kind, "tasks": counts[index], "state": state}
        )
    return sorted(described, key=lambda each: each["name"])
