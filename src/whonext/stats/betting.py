"""A test by betting on paired differences, which is valid however often it is read (Waudby-Smith and Ramdas, 2024).

A gambler stakes a share of their wealth, task after task, on the difference being above some mean. If it is not,
they ever multiply it by 1 / level with a chance of at most `level` (Ville's inequality). The wealth only grows with
each difference, so the test stays valid where one that is not known yet is given its lowest possible value.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

BINS = 1000  # for each unit of difference, in an interval
MOST_STAKED = 0.9
HEAVY_TAIL = 0.7  # Kelly's margin / spread is too bold where a difference may be a whole point, and this allows for it
HEDGES = (0.8, 1.25)
ANY_STAKES = (0.02, 0.05, 0.1, 0.2, 0.4, 0.7, MOST_STAKED)  # for an interval, which has no one mean to aim at


def stakes_for(margin: float, spread: float | Floats) -> Floats:
    """Around Kelly's stake, on a new last axis. `spread` is the expected square of a difference.

    It may differ from task to task, if it is known before each.
    """
    margin = max(margin, 0.01)
    stakes: Floats = np.minimum(np.multiply.outer(margin / (spread + HEAVY_TAIL * margin), HEDGES), MOST_STAKED)
    return stakes


def log_returns(differences: Floats, mean: float, stakes: ArrayLike) -> Floats:
    """By [task, stake], for differences from -1 to 1 and a bet that their true mean is above `mean`."""
    room = max(1 + mean, 1e-9)  # the most that one task can lose
    returns: Floats = np.log1p(((differences - mean) / room)[:, None] * np.asarray(stakes))
    return returns


def mixture(log_wealths: Floats) -> Floats:
    """The log wealth of a gambler who began with an equal part on each stake. The stakes are the last axis."""
    mixed: Floats = np.logaddexp.reduce(log_wealths, axis=-1) - math.log(log_wealths.shape[-1])
    return mixed


def lower_bound(differences: Floats, level: float, stakes: ArrayLike = ANY_STAKES) -> float:
    values, counts = np.unique(np.floor(differences * BINS + 1e-6) / BINS, return_counts=True)
    low, high = -1.0, float(differences.mean())
    for _ in range(14):
        middle = (low + high) / 2
        above = mixture(counts @ log_returns(values, middle, stakes)) >= -math.log(level)
        low, high = (middle, high) if above else (low, middle)
    return low


def nth_share(number: int, first: float) -> float:
    """Of a level, for one of an unknown number of tests, counted from 1. All the shares add up to 1."""
    return first if number <= 1 else (1 - first) / (number * (number - 1))
