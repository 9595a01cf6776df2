"""How many more tasks and ratings a plan needs for a stage, if it gets there.

The differences so far are resampled (a Bayesian bootstrap). Each resample gives the wealth a drift and a variance, and
so a time to reach its goal, which is inverse Gaussian.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from whonext.rollouts.paired.margins import AUDIT_STAKES, Bets, audited, spreads
from whonext.rollouts.paired.needs import awaits_audit, judge_is_against, ratable
from whonext.rollouts.paired.pairs import Rows, is_graded, is_judged, is_open, is_rated, lowest, reached
from whonext.rollouts.paired.proof import TRIAL_RUN, Cohort, Proof
from whonext.stats.betting import Floats, log_returns, mixture, stakes_for

DRAWS = 400
RANGE = (0.1, 0.5, 0.9)  # quantiles
PRIOR_PAIRS = 40  # of a plan as good as the baseline, with the spread that was expected of this one
GRADED_SPREAD, GRADED_STAKE = (
    0.02,
    0.8,
)  # what people's ratings of an equal plan are like, and the stake that gains most
LONGEST = 5000  # pairs; a plan that takes more has been given up by then


def progress(proof: Proof) -> float:
    """The share that it has of the evidence for the last margin, if its open disagreements turn out even."""
    margin = proof.release.rules.last_margin
    return max((_hoped_wealth(each, margin) / each.finding.shown.needed for each in proof.cohorts), default=0.0)


def rests_on_grading(proof: Proof) -> bool:
    """Its replies are free-form, and there is no judge to prove it."""
    cohort = _main_cohort(proof)
    if cohort is None or not is_graded(cohort.included):
        return False
    return not is_judged(cohort.rows).any() or (judge_is_against(cohort) and not proof.release.rules.trust_judge)


def forecast(proof: Proof, pruned: float, stage: int) -> dict[str, Any]:
    """JSON data: the medians, and ranges that hold the outcome about eight times in ten."""
    rng, cohort = np.random.default_rng(0), _main_cohort(proof)
    rows = proof.pairs.rows if cohort is None else cohort.included
    if cohort is not None and rests_on_grading(proof):
        pairs, ratings = _by_grading(rng, cohort, stage)
    else:
        pairs, ratings = _by_scores(rng, proof, cohort, pruned, stage)
    pairs = np.maximum(pairs, proof.release.rules.min_samples - len(rows))
    tasks = pairs * max(proof.tasks / len(proof.pairs), 1.0) if len(rows) >= 10 else pairs
    seconds = float(np.ptp(rows["time"])) if len(rows) >= 10 else 0.0
    days = float(np.median(pairs)) * seconds / len(rows) / 86_400 if seconds >= 3600 else None
    (few, typical, many), (fewest, usual, most) = (
        np.ceil(np.quantile(each, RANGE)).astype(int).tolist() for each in (tasks, ratings)
    )
    return {
        "tasks": typical,
        "ratings": usual,
        "days": days,
        "tasks_range": [few, many],
        "ratings_range": [fewest, most],
    }


def _main_cohort(proof: Proof) -> Cohort | None:
    return max(proof.cohorts, key=lambda each: len(each.included), default=None)


def _by_grading(rng: np.random.Generator, cohort: Cohort, stage: int) -> tuple[Floats, Floats]:
    """Draws of the pairs and the ratings that are yet to come."""
    rows, margin = cohort.included, cohort.terms.rules.margin(stage - 1)
    seen = reached(rows)
    differences = np.where(is_rated(seen), seen["low"], 0.0)  # those that were skipped are offered again
    wealth = Bets(differences, seen["segment"], np.ones(len(seen)), seen["graded"]).final_wealth(margin)
    more = _passage(
        rng, differences, GRADED_SPREAD, margin, np.array([GRADED_STAKE]), cohort.finding.shown.needed - wealth
    )
    ratings = more * (~rows["agreed"]).mean() + (~is_rated(seen)).sum()
    return np.maximum(more - (len(rows) - len(seen)), 0.0), ratings


def _by_scores(
    rng: np.random.Generator, proof: Proof, cohort: Cohort | None, pruned: float, stage: int
) -> tuple[Floats, Floats]:
    rules, rows = proof.release.rules, proof.pairs.rows if cohort is None else cohort.included
    margin, hoped = rules.margin(stage - 1), _hoped(rows)
    lacking = -math.log(rules.level) if cohort is None else cohort.finding.shown.needed - _hoped_wealth(cohort, margin)
    pairs = _passage(rng, hoped, proof.spread, margin, stakes_for(margin, spreads(rows, proof.spread)[-1]), lacking)
    if cohort is not None and cohort.finding.shown.stage >= stage:
        pairs = np.zeros(DRAWS)
    trial_run = 0 if proof.level or not len(rows) else max(TRIAL_RUN - len(rows), 0)
    pairs = np.maximum(pairs + trial_run, rules.min_samples - len(rows))

    # A scorer's and a judge's scores are no ratings. With few pairs, the share that people settle is the spread's.
    by_people = is_open(rows) | (rows["by_person"] & ~rows["agreed"] & np.isnan(rows["judged"]))
    prior = 0.0 if (~rows["agreed"] & ~by_people).any() else min(proof.spread, 1.0) * 5
    rate = rng.beta(by_people.sum() + prior + 1e-9, (~by_people).sum() + 5 - prior + 1e-9, DRAWS)
    ratings = ratable(rows, pruned).sum() + rng.binomial(pairs.astype(int), rate)
    if cohort is not None and awaits_audit(cohort):
        ratings = ratings + _audit_ratings(rng, cohort, hoped, proof.spread)
    return pairs, ratings


def _hoped(rows: Rows) -> Floats:
    """Open disagreements are won and lost by turns."""
    waiting = is_open(rows)
    return np.where(waiting & (waiting.cumsum() % 2 == 1), rows["high"], lowest(rows))


def _hoped_wealth(cohort: Cohort, margin: float) -> float:
    rows = cohort.included
    counts, spread = rows["counts"], spreads(rows, cohort.terms.spread)[:-1]
    bets = Bets(_hoped(rows)[counts], rows["segment"][counts], spread[counts], np.zeros(counts.sum(), bool))
    return bets.final_wealth(margin)


def _audit_ratings(rng: np.random.Generator, cohort: Cohort, hoped: Floats, spread: float) -> Floats:
    sample, margin = audited(cohort.rows, cohort.finding.shown.left_out), cohort.terms.rules.coarse_margin
    wealth = mixture(log_returns(sample["low"], -margin, AUDIT_STAKES).sum(axis=0))
    lacking, stakes = -math.log(cohort.terms.level) - float(wealth), np.array(AUDIT_STAKES)
    rated = sample["low"][is_rated(sample)]
    pairs = _passage(rng, rated if len(rated) >= 20 else hoped, spread, margin, stakes, lacking)
    ratings: Floats = np.maximum(pairs * (~cohort.rows["agreed"]).mean(), 1.0)
    return ratings


def _passage(
    rng: np.random.Generator,
    differences: Floats,
    spread: float,
    margin: float,
    stakes: Floats,
    lacking: float,
) -> Floats:
    """Draws of the number of pairs until so much more log wealth has been gained."""
    if lacking <= 0:
        return np.zeros(DRAWS)
    values, counts = np.unique(np.round(differences, 2), return_counts=True)
    size = float(np.abs(values).max(initial=0.0)) or 1.0
    unlike = min(spread / size**2, 1.0)
    prior = PRIOR_PAIRS * np.array([unlike / 2, 1 - unlike, unlike / 2]) + 1e-3
    values, weights = np.append(values, [-size, 0.0, size]), rng.dirichlet(np.append(counts, prior), 4 * DRAWS)
    returns = log_returns(values, -margin, stakes).mean(axis=1)
    drift = weights @ returns
    variance = np.maximum(weights @ returns**2 - drift**2, 1e-12)
    # A path that reaches its goal against the drift looks like one that had the drift with it.
    reaches = rng.random(len(drift)) < np.exp(2 * np.minimum(drift, 0.0) * lacking / variance)
    pairs = rng.wald(lacking / np.maximum(np.abs(drift), 1e-6), lacking**2 / variance)
    pairs = pairs[reaches & (pairs < LONGEST)]
    return np.resize(pairs, DRAWS) if len(pairs) else np.full(DRAWS, float(LONGEST))
