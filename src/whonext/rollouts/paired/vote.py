"""Which of a task's answers is right, going by who gave them: a weighted vote, as a conditional logit.

Agents share mistakes, so the vote is no score. It leans on the baseline, and is used only to choose what to test.
"""

from __future__ import annotations

import numpy as np

from whonext.policies.arrays import Array

BASELINE_WEIGHT, OTHER_WEIGHT, NONE_WEIGHT = 2.2, 0.45, 1.0  # the prior; the last is for "no answer given is right"
PRIOR_SPREAD = 0.35
NEWTON_STEPS = 4


def values(answers: Array, scores: Array, baseline: int) -> Array:
    """By [task, agent]: the reply's score where that is known, and else the chance that its answer is right.

    `answers` numbers a task's equal answers alike, with a negative number for none. `scores` is NaN where unknown.
    """
    same = ((answers[:, :, None] == answers[:, None]) & (answers[:, :, None] >= 0)).astype(float)
    rated = ~np.isnan(scores)
    right = np.nan_to_num(scores) * (answers >= 0)
    telling = (rated & (answers >= 0)).any(1)
    weights = _fitted(same[telling], right[telling], rated[telling], baseline)
    chances, none = _chances(same, weights)
    # An answer that was rated gives its share of the vote to the others, or takes theirs.
    open_share = (chances * ~rated / np.maximum(same.sum(2), 1)).sum(1) + none
    return np.where(rated, scores, chances * ((1 - right.max(1, initial=0.0)) / open_share)[:, None])


def _chances(same: Array, weights: Array) -> tuple[Array, Array]:
    voters = same.sum(2)
    odds, none = np.exp(same @ weights[:-1]) * (voters > 0), np.exp(weights[-1])
    total = (odds / np.maximum(voters, 1)).sum(1) + none
    return odds / total[:, None], none / total


def _fitted(same: Array, right: Array, rated: Array, baseline: int) -> Array:
    """The posterior mode, by Newton steps on each weight alone. Only what was rated is in the likelihood."""
    prior = np.append(np.where(np.arange(same.shape[1]) == baseline, BASELINE_WEIGHT, OTHER_WEIGHT), NONE_WEIGHT)
    precision = np.append(np.full(same.shape[1], PRIOR_SPREAD**-2), 1.0)
    weights, voters = prior.copy(), np.maximum(same.sum(2), 1)
    none_right = 1 - right.max(1, initial=0.0)
    for _ in range(NEWTON_STEPS if len(same) else 0):
        chances, none = _chances(same, weights)
        unrated = np.column_stack([chances * ~rated, none])
        rest = none_right / ((unrated[:, :-1] / voters).sum(1) + none)
        seen = np.column_stack([right, np.zeros(len(right))]) + rest[:, None] * unrated
        expected = np.column_stack([chances, none])
        slope = (seen - expected).sum(0) - precision * (weights - prior)
        weights += slope / (precision + 2 * (expected * (1 - expected)).sum(0))
    return weights
