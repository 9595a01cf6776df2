"""The change that a paired rollout's proofs call for. Taking traffic back comes before giving any."""

from __future__ import annotations

import math

import numpy as np

from whonext.core.records import Release
from whonext.rollouts.live.criteria import LEAST_SAVING
from whonext.rollouts.paired import needs
from whonext.rollouts.paired.futility import FUTILE_AFTER, PROBABLY, dismissal, is_plain, keeps_losing, lead_of
from whonext.rollouts.paired.pairs import among, is_judged, is_rated, lowest
from whonext.rollouts.paired.proof import MAX_PAIRS, Proof
from whonext.rollouts.paired.segments import name_of
from whonext.rollouts.states import Cause, Change
from whonext.rollouts.wording import ON_ITS_PATH, listed, on_what_basis
from whonext.stats.betting import log_returns, lower_bound, mixture

HARM_STAKES = (0.1, 0.3, 0.6)
PLAIN_AFTER = 40  # pairs, from which a plan that plainly loses is given up, to save people's ratings


def retreat(release: Release, proof: Proof, price: float, cold: float) -> Change | None:
    """For the plan that serves. `price` is of a dollar, in score, and `cold` is as `Ledger.cold_cost`."""
    if proof.drifted:
        why = "The plan no longer seems to match the baseline, so it goes back to shadow until that is settled."
        return Change("widen", 0.0, 0, why, (None, proof.plan), cause=Cause.DRIFT)
    extra, share = proof.costs.least_recent_extra(cold), proof.costs.share
    if (
        extra > 0
        and share
        and not release.by_hand
        and lead_of(proof.standing, heeded=proof.heeds_judge).mean < price * extra
    ):
        share = max(share, 1 + extra / proof.costs.baseline_mean)
        why = f"The plan now costs {share:.0%} of what the baseline does, so it is given up."
        return Change("propose", 0.0, 0, why, (None, None), cause=Cause.SMALL_SAVING)
    if proof.stage >= release.stage or release.by_hand:
        return None
    stage, share = proof.stage, release.rules.stages[proof.stage]
    where = f"{share:.0%} of the traffic" if stage else "shadow"
    why = f"With the ratings and settings as they now stand, the evidence takes the plan back to {where}."
    if not stage and set(release.segments or ()) <= set(proof.names(proof.dropped)):
        why = "Every segment that the plan served has been taken out, so it goes back to shadow."
    plans = proof.plan if stage else None, proof.plan
    return Change("widen", share, stage, why, plans, proof.proven_for(stage), proof.left_out)


def cover(release: Release, proof: Proof) -> Change | None:
    """The plan serves the segments that are proven for its stage, and those that a person gave it."""
    if release.segments is None and not proof.dropped:
        return None
    served = set(proof.segments if release.segments is None else release.segments)
    segments = {*proof.proven_for(release.stage), *(served if release.by_hand else ())} - {*proof.names(proof.dropped)}
    if segments == served:
        return None
    gone, new = (listed([*map(name_of, each)]) for each in (served - segments, segments - served))
    why = f"The baseline takes back {gone}." if gone else f"The plan is now proven on {new} too."
    return Change("cover", release.share, release.stage, why, None, tuple(sorted(segments)), proof.left_out)


def promotion(release: Release, proof: Proof, price: float) -> Change | None:
    """For the plan under test. One that would replace another must meet the last margin at once."""
    rules, stage = release.rules, proof.stage
    least = release.stage + 1 if release.plan in (None, proof.plan) else rules.last_stage
    if stage < least or (gain := proven_gain(proof, price)) is None:
        return None
    basis = on_what_basis([each.finding.basis for each in proof.cohorts if each.finding.stage == stage], rules)
    why = f"On {len(proof.pairs):,} tasks the plan {gain}, and its score is within {rules.margin(stage - 1):g}{basis}."
    why += f" {ON_ITS_PATH}" if proof.loops else ""
    plans = proof.plan, None if stage == rules.last_stage else proof.plan
    return Change("promote", rules.stages[stage], stage, why, plans, proof.proven_for(stage), proof.left_out)


def proven_gain(proof: Proof, price: float) -> str | None:
    level, costs, rows = proof.release.rules.level * proof.level, proof.costs, proof.standing
    extra = costs.overall.high(level)
    if extra < -LEAST_SAVING * costs.baseline_mean and costs.share is not None:
        return f"costs {min(1 - costs.share, 0.99):.0%} less"
    differences = lowest(rows[rows["uniform"]])
    if len(differences) and differences.mean() > 0 and lower_bound(differences, level) > price * max(extra, 0.0):
        return f"scores {differences.mean():.3f} more"
    return None


def giving_up(release: Release, proof: Proof, price: float, pruned: float, *, demoted: bool) -> Change | None:
    """For the plan under test. A `demoted` one has served, and seemed to drift."""
    rows, rules, serves = proof.standing, release.rules, release.plan == proof.plan
    share, stage, plan = (0.0, 0, None) if serves else (release.share, release.stage, release.plan)
    if needs.stays_at_its_stage(proof, pruned):
        return None
    if needs.is_unratable(proof, pruned):
        why = "Pairs that waited for a rating were pruned or forgotten, so the plan's test begins again."
        return Change("propose", share, stage, why, (plan, proof.plan), cause=Cause.UNRATABLE)
    heeded = proof.heeds_judge
    if demoted and len(rows):
        highest = np.where(is_judged(rows) & ~is_rated(rows) & heeded, rows["judged"], rows["high"])
        if mixture(log_returns(-highest, rules.last_margin, HARM_STAKES).sum(axis=0)) >= -math.log(rules.level):
            loss = -lead_of(rows, heeded=heeded).mean
            why = f"On {len(rows):,} shadowed tasks the plan {_lost(loss)}."
            return Change("rollback", 0.0, 0, why, (None, None))
    plain = (heeded and is_plain(rows)) or (
        len(proof.pairs) >= PLAIN_AFTER and not is_judged(rows).any() and keeps_losing(rows, rules, 3.0, heeded=True)
    )
    margin = rules.margin(0) if release.plan in (None, proof.plan) else rules.last_margin
    if len(proof.pairs) < FUTILE_AFTER and not plain and dismissal(rows, margin) is None:
        return None
    # A segment that is about to be taken out is not held against the others.
    losing = [
        at
        for at in np.unique(rows["segment"][~rows["agreed"]]).tolist()
        if keeps_losing(rows[rows["segment"] == at], rules, PROBABLY, heeded=heeded)
    ]
    rest = rows[~among(rows["segment"], losing)]
    rest = rest if len(rest) >= len(rows) / 4 else rows
    lead, extra = lead_of(rest, heeded=heeded), proof.costs.overall
    least_saving = LEAST_SAVING * proof.costs.baseline_mean
    if (people := dismissal(rest, margin)) is not None:
        cause, lack = Cause.NO_PLAN, f"{_lost(-people.mean)}, by people's ratings"
    elif lead.is_futile(rules.last_margin):
        cause, lack = Cause.NO_PLAN, _lost(-lead.mean)
    elif len(proof.pairs) < FUTILE_AFTER:
        return None
    elif extra.value - extra.error > -least_saving and lead.mean + lead.error <= price * max(extra.value, least_saving):
        cause, lack = Cause.SMALL_SAVING, "saved too little to pay for its drift check"
    elif len(proof.pairs) >= MAX_PAIRS and not serves:
        cause, lack = Cause.NO_PLAN, "stayed too close to the margin"
    else:
        return None
    why = f"On {len(proof.pairs):,} shadowed tasks the plan {lack}, so it is given up."
    return Change("propose", share, stage, why, (plan, None), cause=cause)


def _lost(score: float) -> str:
    return f"did worse than the baseline by {100 * score:.0f} replies in 100"
