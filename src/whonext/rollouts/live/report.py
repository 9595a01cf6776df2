"""What a trial has shown, as JSON data."""

from __future__ import annotations

import math
from typing import Any

from whonext.core.records import RolloutRules
from whonext.core.text import sentence
from whonext.rollouts.live.criteria import PromotionCriteria
from whonext.rollouts.live.estimates import PhaseEstimates, contradicts
from whonext.rollouts.live.phase import Arm
from whonext.stats.sequential import EstimateWithError, Mean, one_sample, pooled_spread, squared_bound

NOT_KNOWN = "not known yet"
MAX_SAMPLES = 10**7  # a forecast beyond this says only that no difference is in sight


def describe_arm(arm: Arm, level: float) -> dict[str, Any]:
    def positive(mean: Mean) -> dict[str, Any]:
        return one_sample(mean, mean.value).interval(level, 0.0)

    return {
        "samples": arm.scores.count,
        "rated_share": min(arm.rated_share, 1.0) if arm.answered else None,
        "ups": arm.ups.count / arm.answered if arm.answered else None,
        "downs": arm.downs.count / arm.answered if arm.answered else None,
        "score": one_sample(arm.score(), 1.0).interval(level, 0.0, 1.0),
        "cost": positive(arm.costs.mean()),
        "latency": positive(arm.latencies.mean()),
    }


def describe_difference(seen: PhaseEstimates, aim: PromotionCriteria, rules: RolloutRules) -> dict[str, Any]:
    reward, level = aim.reward(seen), rules.level
    deviation = math.sqrt(pooled_spread(seen.candidate_score, seen.control_score))
    varies = deviation > 1e-6 and seen.score.samples > 0 and not seen.thumbs
    lead = abs(reward.value) - (seen.bias_up if reward.value > 0 else seen.bias_down)
    samples = seen.samples if seen.thumbs else int(min(seen.candidate_score.size, seen.control_score.size))
    lacking = max(rules.min_samples - samples, 0)
    large = abs(reward.value) >= rules.min_effect * deviation
    verdict, more = NOT_KNOWN, _more_samples(reward, lead, level, seen.samples)
    tasks = "rated tasks" if seen.thumbs is None else "tasks"
    doubted = seen.trusted is not None and reward.value > 0 and seen.trusted.low(level) < -rules.coarse_margin
    if doubted and seen.trusted is not None and (seen.flowing or contradicts(seen.trusted, rules.margins[-1])):
        more, grounds = None, "the judge favours the candidate, and trusted ratings don't yet bear it out"
    elif lead > reward.radius(level) and large and not lacking:
        verdict, more = "better" if reward.value > 0 else "worse", 0
        grounds = f"on the goal, by {abs(reward.value):.3f} a task"
        if seen.thumbs is not None:  # the scale is assumed, so no figure on it is given
            grounds = "on the goal, going by how often each arm gets a thumb"
    elif lacking:
        more = max(more or 0, lacking)
        grounds = f"it needs about {more:,} more {tasks} an arm"
    elif not large:
        more, grounds = None, "the difference so far is below the minimum effect"
    elif abs(reward.value) > reward.radius(level):
        grounds = "late or missing feedback could explain the difference"
    elif more is None:
        grounds = "no difference is in sight"
    else:
        grounds = f"if the difference holds, it needs about {more:,} more {tasks} an arm"
    if seen.thumbs is None and seen.by_rates and verdict == NOT_KNOWN:
        more, grounds = None, "it is being tested on how often each arm gets a thumbs-down"
    hidden = EstimateWithError() if seen.thumbs else None
    return {
        "basis": seen.basis,
        "difference": {
            "score": (hidden or seen.score).interval(level, -1.0, 1.0),
            "cost": seen.cost.interval(level),
            "latency": seen.latency.interval(level),
            "reward": (hidden or reward).interval(level),
        },
        "cohens_d": seen.score.value / deviation if varies else None,
        "verdict": verdict,
        "more_samples": more,
        "feedback_bias": seen.bias_up,
        "grounds": grounds,
        "summary": sentence(finding(verdict, grounds, "the candidate")),
    }


def finding(verdict: str, grounds: str, candidate: str) -> str:
    return f"{verdict}: {grounds}" if verdict == NOT_KNOWN else f"{candidate} is {verdict} {grounds}"


def _more_samples(reward: EstimateWithError, lead: float, level: float, samples: int) -> int | None:
    """Until the interval would leave out 0, if the lead stayed as it is."""
    if lead <= 0 or not samples or math.isinf(reward.error):
        return None
    growth = 1.05
    while samples * growth < MAX_SAMPLES:
        if reward.error**2 / growth * squared_bound(reward.samples * growth, level) < lead**2:
            return math.ceil(samples * (growth - 1))
        growth *= 1.05
    return None
