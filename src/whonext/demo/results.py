"""The demo's arithmetic: what each way of routing scored and cost, and which won."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from whonext.core.records import Step
from whonext.demo.exercises import KINDS, Exercise

LEARNED = "learned routing"

Plan = tuple[str, ...]  # the agents that were called, in order


@dataclass(frozen=True, slots=True)
class Outcome:
    exercise: Exercise
    id: str
    steps: tuple[Step, ...]
    agent: str  # whose reply was returned
    reply: str
    score: float
    cost: float  # dollars

    @property
    def plan(self) -> Plan:
        return tuple(step.agent for step in self.steps)

    def net(self, answer_value: float) -> float:
        return self.score - self.cost / answer_value


def by_kind(outcomes: Sequence[Outcome]) -> dict[str, list[Outcome]]:
    return {kind: [outcome for outcome in outcomes if outcome.exercise.kind == kind] for kind in KINDS}


def plan_shares(outcomes: Sequence[Outcome]) -> list[tuple[Plan, float]]:
    """The commonest first."""
    return [(plan, count / len(outcomes)) for plan, count in Counter(each.plan for each in outcomes).most_common()]


def showpiece(outcomes: Sequence[Outcome]) -> Outcome:
    """The task to show step by step: one of several steps, and one that ended well, where there is such."""
    return max(outcomes, key=lambda outcome: (len(outcome.steps) > 1, outcome.score))


def means(outcomes: Sequence[Outcome], answer_value: float) -> dict[str, float]:
    """For one task: the score, the dollars, and score − cost / answer_value."""
    return {
        "score": fmean(outcome.score for outcome in outcomes),
        "cost": fmean(outcome.cost for outcome in outcomes),
        "net": fmean(outcome.net(answer_value) for outcome in outcomes),
    }


def compare(contenders: Mapping[str, Sequence[Outcome]], answer_value: float) -> dict[str, Any]:
    """Every contender has done the same tasks in the same order, so the margin's error is that of paired tasks."""
    totals = {name: means(outcomes, answer_value) for name, outcomes in contenders.items()}
    rival = max((name for name in totals if name != LEARNED), key=lambda name: totals[name]["net"])
    pairs = zip(contenders[LEARNED], contenders[rival], strict=True)
    gaps = [ours.net(answer_value) - theirs.net(answer_value) for ours, theirs in pairs]
    kinds = {name: by_kind(outcomes) for name, outcomes in contenders.items()}
    return {
        "tasks": len(gaps),
        "contenders": totals,
        "kinds": {
            kind: {
                "plans": [{"steps": list(plan), "share": share} for plan, share in plan_shares(routed)],
                "contenders": {name: means(kinds[name][kind], answer_value) for name in contenders},
            }
            for kind, routed in kinds[LEARNED].items()
        },
        "winner": LEARNED if fmean(gaps) > 0 else rival,
        "best_single": rival,
        "margin": fmean(gaps),
        "margin_standard_error": stdev(gaps) / math.sqrt(len(gaps)),
    }
