"""What a site's proof could save, which decides where shadow calls and people's ratings go first."""

from __future__ import annotations

from statistics import NormalDist
from typing import NamedTuple

from whonext.core.records import Release
from whonext.core.store import DAY
from whonext.rollouts.paired.choosing import ENOUGH_ROWS
from whonext.rollouts.paired.evidence import Paired
from whonext.rollouts.paired.forecast import forecast, rests_on_grading
from whonext.rollouts.paired.futility import Lead
from whonext.rollouts.paired.pairs import is_judged, ratings_in
from whonext.rollouts.paired.proof import Proof
from whonext.sites.registry import Traffic

PROOF_TASKS, LEAST_LEFT = 200, 50  # that a plan's test usually takes
FEWEST_RATINGS = 5
# What is expected of a plan's lead on free-form replies before people rate: with no judge, and how far off that is.
USUAL_LEAD, DOUBT = -0.03, 0.08
UNSEEN = 0.2  # a squared difference that a few ratings can't rule out


class Prospect(NamedTuple):
    """What rating a site's pairs leads to."""

    stage: int
    ratings: int  # that are likely to be left
    saving: float  # dollars a month more than now, at that stage
    chance: float

    @property
    def worth(self) -> float:
        """Of one rating."""
        return self.saving * self.chance / max(self.ratings, FEWEST_RATINGS)


def monthly_saving(release: Release, paired: Paired, traffic: Traffic, now: float) -> float:
    """Dollars, if the plan under test, or else the cheapest agent, had full traffic."""
    return traffic.monthly_tasks(now) * traffic.baseline_cost * _saved_share(release, paired)


def is_too_small(release: Release, paired: Paired, traffic: Traffic, now: float) -> bool:
    """A month of its tasks would not finish the proof and repay it. It takes a day to tell."""
    if release.share or now - traffic.since < DAY:
        return False
    proof, saved = paired.proof_of(release.testing), _saved_share(release, paired)
    tasks = max(PROOF_TASKS - (0 if proof is None else len(proof.pairs)), LEAST_LEFT)
    choosing = 0.0 if proof is not None else ENOUGH_ROWS * sum(_price_ratios(release))
    calls = choosing + tasks * (1 - saved)  # in calls to the baseline
    return (traffic.monthly_tasks(now) - tasks) * saved < calls


def prospect(release: Release, paired: Paired, traffic: Traffic, now: float) -> Prospect | None:
    """None with no plan under test. Where people grade every pair, the next stage is a goal of its own."""
    if (proof := paired.proof_of(release.testing)) is None:
        return None
    rules = release.rules
    stage = min(release.stage + 1, rules.last_stage) if rests_on_grading(proof) else rules.last_stage
    if (key := ("ratings", stage, paired.pruned)) not in proof.memo:
        proof.memo[key] = forecast(proof, paired.pruned, stage)["ratings"]
    gained = (rules.stages[stage] - release.share) / rules.stages[-1]
    saving = monthly_saving(release, paired, traffic, now) * gained
    return Prospect(
        stage, proof.memo[key], saving, _chance(proof, rules.margin(stage - 1)) / (1 + len(paired.rejected))
    )


def _chance(proof: Proof, margin: float) -> float:
    """That it is well within the margin. A plan whose answers can be compared was chosen because it seemed to be."""
    if not proof.is_graded:
        return 1.0
    rows = proof.standing
    verdicts, people = rows["judged"][is_judged(rows)], Lead.of(ratings_in(rows), UNSEEN)
    prior, weight = float(verdicts.mean()) if len(verdicts) else USUAL_LEAD, DOUBT**2 / (DOUBT**2 + people.error**2)
    lead = NormalDist(prior + weight * (people.mean - prior), DOUBT * (1 - weight) ** 0.5)
    return 1 - lead.cdf(-margin / 2)


def _saved_share(release: Release, paired: Paired) -> float:
    proof = paired.proof_of(release.testing or release.plan)
    measured = None if proof is None else proof.costs.share
    cost = min(_price_ratios(release), default=0.0) if measured is None else measured
    return max(1 - cost, 0.0) * release.rules.stages[-1]


def _price_ratios(release: Release) -> list[float]:
    """Of the agents that are listed as cheaper than the baseline."""
    own = release.prices.get(release.control, 0.0)
    return [price / own for price in release.prices.values() if price < own]
