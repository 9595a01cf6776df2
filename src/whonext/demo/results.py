"""The demo's arithmetic: what the team scored and cost, against the baseline."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from whonext.demo.exercises import KINDS, Exercise
from whonext.stats.table import Outcome, Outcomes, by_type, means

TEAM = "whonext"


@dataclass(frozen=True, slots=True)
class Attempt:
    exercise: Exercise
    id: str
    asked: tuple[str, ...]  # the agents that were called for the user, in order
    agent: str  # whose reply was returned
    reply: str
    cost: float  # dollars, with the task's shadow calls

    @property
    def score(self) -> float:
        return self.exercise.score(self.reply)


@dataclass(frozen=True, slots=True)
class Progress:
    """Where the rollout stands after a task."""

    attempt: Attempt
    done: int  # tasks
    release: Mapping[str, Any]

    @property
    def proven(self) -> bool:
        return bool(self.release["evidence"]["paired"]["proven"])


def compare(contenders: Mapping[str, Sequence[Attempt]], baseline: str) -> dict[str, Any]:
    """Every contender has done the same tasks, in the same order."""
    table, served = {name: _outcomes(attempts) for name, attempts in contenders.items()}, contenders[TEAM]
    totals, kinds = {name: means(each.values()) for name, each in table.items()}, by_type(_kinds(served), table)
    return {
        "tasks": len(served),
        "contenders": totals,
        "kinds": {
            kind: {
                "agent": Counter(each.agent for each in served if each.exercise.kind == kind).most_common(1)[0][0],
                "scores": {name: each["score"] for name, each in kinds[kind][1].items()},
            }
            for kind in KINDS
            if kind in kinds
        },
        "points": 100 * (totals[TEAM]["score"] - totals[baseline]["score"]),
        "cost_share": totals[TEAM]["cost"] / totals[baseline]["cost"],
    }


def whole_run(served: Sequence[Attempt], alone: Sequence[Attempt], cost_share: float) -> dict[str, Any]:
    """All that the team served. What the baseline would have cost is estimated from `alone`, its tasks of each kind.

    `cost_share` is the team's at the end, from which follows how many more tasks would pay for the proof.
    """
    baseline = _outcomes(alone)
    usual = {kind: each["alone"]["cost"] for kind, (_, each) in by_type(_kinds(alone), {"alone": baseline}).items()}
    spent, baseline_cost = sum(each.cost for each in served), sum(usual[each.exercise.kind] for each in served)
    saving = (1 - cost_share) * means(baseline.values())["cost"]
    return {
        "tasks": len(served),
        "score": means(_outcomes(served).values())["score"],
        "spent": spent,
        "cost_share": spent / baseline_cost,
        "tasks_to_break_even": math.ceil(max(spent - baseline_cost, 0) / saving) if saving > 0 else None,
    }


def _outcomes(attempts: Sequence[Attempt]) -> Outcomes:
    return {str(at): Outcome(each.score, each.cost) for at, each in enumerate(attempts)}


def _kinds(attempts: Sequence[Attempt]) -> dict[str, str]:
    return {str(at): each.exercise.kind for at, each in enumerate(attempts)}
