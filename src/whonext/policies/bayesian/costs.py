"""What a reply takes in dollars or seconds: an agent's level times a kind's size, until the pair has its own data."""

from __future__ import annotations

import numpy as np

from whonext.policies.arrays import Array

STATED_WEIGHT = 0.5  # a stated cost counts as this many calls
POOLED_WEIGHT = 3.0  # and so does the guess for one kind that the other kinds and agents give


def scaled_to_bills(stated: Array, typical: Array, replies: Array, totals: Array) -> Array:
    """Where the bills are below the agents' typical costs, the tasks are small, and others' will be lower too.

    They are never raised: a guess that is too low is put right by one call, but one too high may never get it.
    """
    priced = typical > 0
    expected = replies.sum(0)[priced] @ typical[priced]
    return stated * min(1.0, totals.sum(0)[priced].sum() / expected) if expected else stated


def mean_amounts(replies: Array, totals: Array, stated: Array) -> Array:
    """The mean by [kind, agent]. `stated` is NaN where unknown; such an agent is as the cheapest until tried."""
    weight = STATED_WEIGHT * ~np.isnan(stated)
    known = replies.sum(0) + weight > 0
    total, prior = totals.sum(0), weight * np.nan_to_num(stated)
    size = np.ones((len(replies), 1))
    for _ in range(2):
        level = (total + prior) / np.where(known, (replies * size).sum(0) + weight, 1)
        paid = level > 0
        relative = (totals[:, paid] / level[paid]).sum(1, keepdims=True)
        size = (relative + POOLED_WEIGHT) / (replies[:, paid].sum(1, keepdims=True) + POOLED_WEIGHT)
    if known.any():
        level = np.where(known, level, np.maximum(level, level[known].min()))
    means: Array = (totals + POOLED_WEIGHT * level * size) / (replies + POOLED_WEIGHT)
    return means
