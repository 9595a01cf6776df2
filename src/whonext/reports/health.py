"""Totals, and whatever needs attention."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from whonext.agents.gate import Gate
from whonext.learning.journal import Journal
from whonext.learning.tally import Agreement


def health(
    journal: Journal, *, learns: bool = True, explores: bool = True, gates: Mapping[str, Gate] | None = None
) -> dict[str, Any]:
    with journal.lock:
        tally = journal.knowledge(fresh=True).tally
        problems = journal.problems.current()
        if learns and explores and not tally.allowance:
            problems.append("exploring has stopped because no ratings are coming in; send feedback, or set a judge")
        for name, gate in (gates or {}).items():
            if gate.down:
                problems.append(f"the agent {name!r} keeps failing, and is being passed over")
            elif gate.rest:
                problems.append(f"the agent {name!r} is resting for {gate.rest:.0f} s, as its provider asked")
        return {
            "name": journal.member,
            "ok": not problems,
            "problems": problems,
            "episodes": tally.episodes,
            "unanswered": tally.unanswered,
            "rated": tally.rated,
            "mean_score": tally.score / tally.rated if tally.rated else None,
            "spent": tally.spent,
            "spent_estimated": tally.estimated,
            "failed_calls": sum(sum(calls.failures.values()) for calls in tally.calls.values()),
            "learning": learns,
            "exploring": learns and explores and tally.allowance > 0,
            "judge": {
                "spent": tally.judge_spent,
                **{outcome: tally.verdicts.get(outcome, 0) for outcome in ("scored", "unreadable", "failed")},
                "agreement": _agreement(tally.agreement),
            },
        }


def _agreement(sums: Agreement) -> dict[str, Any] | None:
    """How the judge's scores compare with trusted ones, on the tasks that have both."""
    count = sums.count
    if not count:
        return None
    spread_x, spread_y = sums.xx - sums.x**2 / count, sums.yy - sums.y**2 / count
    varies = min(spread_x, spread_y) > 1e-9
    return {
        "tasks": count,
        "same_verdict": sums.same_side / count,  # both at least 0.5, or both below
        "mean_gap": max(0.0, sums.gap / count),
        "bias": (sums.x - sums.y) / count,  # above 0: the judge is the more generous
        "correlation": (sums.xy - sums.x * sums.y / count) / math.sqrt(spread_x * spread_y) if varies else None,
    }
