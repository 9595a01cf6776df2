"""The centre and unit of each member's values, so that priors hold for rewards of any size."""

from __future__ import annotations

import numpy as np

from whonext.policies.arrays import Array

SCORE_CENTRE, SCORE_UNIT = 0.5, 0.4  # of scores from 0 to 1, before any are seen
PRIOR = 2.0  # visits
APART = 5.0  # a member whose values are this many times larger or smaller than the usual has its own scale


def scales(member: Array, count: Array, mean: Array, scatter: Array, scores: bool) -> tuple[Array, Array, Array]:
    """From figures by cell: the usual (centre, unit), the members that are apart from it, and their own."""
    visits = np.bincount(member, count)
    present = np.flatnonzero(visits)
    centres = np.bincount(member, count * mean)[present] / visits[present]
    squares = np.bincount(member, scatter + count * (mean - centres[np.searchsorted(present, member)]) ** 2)[present]
    visits = visits[present]
    sizes = np.sqrt(centres**2 + squares / visits)
    apart = np.zeros(len(present), bool)
    if not scores and sizes.any():
        usual = np.sort(sizes[sizes > 0])[(np.count_nonzero(sizes) - 1) // 2]
        # A few small values may be the losses in a game of rare large wins.
        apart = (sizes > APART * usual) | ((sizes < usual / APART) & (sizes > 0) & (visits >= 10))
    own = [_scale(visits[[each]], centres[[each]], squares[[each]], False) for each in np.flatnonzero(apart)]
    return np.array(_scale(visits[~apart], centres[~apart], squares[~apart], scores)), present[apart], np.array(own)


def _scale(visits: Array, centres: Array, squares: Array, scores: bool) -> tuple[float, float]:
    total = visits.sum()
    centre = visits @ centres / total
    scatter = squares.sum() + visits @ (centres - centre) ** 2
    if scores:
        centre += (SCORE_CENTRE - centre) * PRIOR / (total + PRIOR)
    # Equal rewards say nothing of the unit, so their size stands in for it.
    guess = SCORE_UNIT if scores else abs(centre) / (1 + total * (scatter > 0)) or SCORE_UNIT * (scatter == 0)
    return float(centre), max(float(np.sqrt((scatter + PRIOR * guess**2) / (total + PRIOR))), 1e-100)
