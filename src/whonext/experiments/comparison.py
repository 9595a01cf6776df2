"""The figures of the last step, and the verdict that they support.

Differences are paired by task, with 95% t intervals and sign-flip p-values. The intervals for accuracy and utility
allow for one unseen win and one unseen loss. The p-values and the test for higher utility make no such allowance.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from whonext.core.policy import Policy, Situation
from whonext.core.records import STOP, Episode
from whonext.core.task import UNTYPED
from whonext.experiments.records import Run
from whonext.stats import paired
from whonext.stats.table import Outcome, by_type

LEAST_TASKS = 30
MAX_HANDICAPPED = 0.05  # the share of tasks on which the supervisor may have been cut short or left out


def compared(
    theirs: Sequence[Run], ours: Sequence[Run], names: Sequence[str], answer_value: float, margin: float, left_out: int
) -> dict[str, Any]:
    """The two lists are of the same tasks, in the same order. Differences are ours minus the supervisor's."""
    their, our = _measures(theirs, answer_value), _measures(ours, answer_value)
    gaps = {name: [a - b for a, b in zip(our[name], their[name], strict=True)] for name in our if name in their}
    differences = {
        name: paired.difference(gap, unseen=float(name in ("score", "utility"))) for name, gap in gaps.items()
    }
    # Without the allowance for unseen differences in score, which the margin already answers for.
    gain = paired.difference(gaps["utility"])
    cut_short = sum(run.cut_short is not None for run in theirs)
    return {
        "tasks": len(ours),
        "left_out": left_out,
        "answer_value": answer_value,
        "margin": margin,
        "verdict": _verdict(differences, gain, len(ours), margin, cut_short, left_out),
        "supervisor": side(theirs, names, answer_value) | {"cut_short": cut_short},
        "learned": side(ours, names, answer_value),
        "differences": differences,
        "wins": {name: paired.wins(gaps[name]) for name in ("score", "utility")},
        "by_type": _by_type(theirs, ours),
    }


def side(runs: Sequence[Run], names: Sequence[str], answer_value: float) -> dict[str, Any]:
    """Means over tasks. `use` is the share of tasks on which each agent was asked."""
    asked = Counter(name for run in runs for name in set(run.calls))
    means = {name: fmean(values) for name, values in _measures(runs, answer_value).items()}
    return {
        "seconds": None,
        **means,
        "own_cost": fmean(run.overhead for run in runs),
        "unanswered": sum(run.error is not None for run in runs),
        "repeats": sum(run.repeats for run in runs),
        "use": {name: asked[name] / len(runs) for name in names},
    }


def match(policy: Policy, episodes: Sequence[Episode], max_steps: int) -> float | None:
    """The share of the episodes' choices, stop included, that the policy would have made in their place."""
    agreed = []
    for episode in episodes:
        choices = [*((step.action, step.offered) for step in episode.steps), (STOP, episode.stop_offered)]
        for index, (action, offered) in enumerate(choices):
            if len(offered) > 1:
                steps = episode.steps[:index]
                left = max_steps - sum(step.failure is None for step in steps)
                odds = policy.distribution(Situation(episode.context, offered, steps, left, episode.tradeoff, False))
                agreed.append(odds.get(action, 0.0))
    return fmean(agreed) if agreed else None


def _measures(runs: Sequence[Run], answer_value: float) -> dict[str, list[float]]:
    seconds = [run.seconds for run in runs if run.seconds is not None]
    return {
        "score": [run.score or 0.0 for run in runs],
        "cost": [run.cost for run in runs],
        **({"seconds": seconds} if len(seconds) == len(runs) else {}),
        "calls": [float(len(run.calls)) for run in runs],
        "utility": [(run.score or 0.0) - run.cost / answer_value for run in runs],
    }


def _by_type(theirs: Sequence[Run], ours: Sequence[Run]) -> dict[str, Any]:
    types = {str(at): run.case.task_type or UNTYPED for at, run in enumerate(theirs)}
    sides = {
        name: {str(at): Outcome(run.score or 0.0, run.cost) for at, run in enumerate(runs)}
        for name, runs in (("supervisor", theirs), ("learned", ours))
    }
    return {kind: {"tasks": tasks, **means} for kind, (tasks, means) in by_type(types, sides).items()}


def _verdict(
    differences: Mapping[str, Mapping[str, float]],
    gain: Mapping[str, float],
    tasks: int,
    margin: float,
    cut_short: int,
    left_out: int,
) -> dict[str, Any]:
    score, cost, points = differences["score"], differences["cost"], f"{100 * margin:g} points"
    answer = "unsure"
    if tasks < LEAST_TASKS:
        why = f"There are only {tasks} unseen tasks, and a verdict takes at least {LEAST_TASKS}."
    elif score["high"] < -margin:
        answer, why = "unsafe", f"The learned policy's accuracy is lower by more than the margin of {points}."
    elif differences["utility"]["high"] < 0:
        answer, why = "unsafe", "With accuracy and cost taken together, the learned policy is worse."
    elif score["low"] < -margin:
        why = f"Its accuracy could be as much as {-100 * score['low']:.1f} points lower, and the margin is {points}."
        if score["mean"] > -margin:
            needed = tasks * ((score["mean"] - score["low"]) / (score["mean"] + margin)) ** 2
            why += f" About {math.ceil(needed / 10) * 10:,} unseen tasks should settle it." * (needed < 1e6)
    elif cut_short > MAX_HANDICAPPED * tasks:
        why = (
            f"On {cut_short} tasks the supervisor was stopped before it was done, by a repeat of an agent or by "
            "max_steps, so it may be better than it looks here."
        )
    elif left_out > MAX_HANDICAPPED * (tasks + left_out):
        why = (
            f"{left_out} unseen tasks were left out for want of a reply or a score. Run it again to retry them; "
            "an imported trace needs a score of its own."
        )
    elif gain["low"] > 0 or (cost["high"] < 0 and gain["mean"] > 0):
        better = "costs less" if cost["high"] < 0 else "is better with accuracy and cost taken together"
        answer, why = (
            "safe",
            f"The learned policy's accuracy is within {points} of the supervisor's or above, and it {better}.",
        )
    else:
        why = f"Its accuracy is within {points} of the supervisor's, but there is no clear gain to switch for."
    return {"safe": answer == "safe", "answer": answer, "why": why}
