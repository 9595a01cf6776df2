"""Watches the latest outcomes for a drop that may have begun at any time.

The evidence is a likelihood ratio averaged over when the drop began and how large it is (Shiryaev's statistic). The
weights of all beginnings add up to 1, so by Ville's inequality it ever passes 1 / level with a chance of at most level.
"""

from __future__ import annotations

import math
import struct
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Floats = NDArray[np.float64]

ROW = struct.Struct("<H?ef")
COLUMNS = np.dtype([("unit", "<u2"), ("candidate", "?"), ("share", "<f2"), ("value", "<f4")])
LARGEST = 1e30  # fits the column
STEP = 16  # rows between the beginnings that are tried
SIZES = np.array([[0.24], [0.65], [1.5]])  # of a drop, in standard deviations
SIZE_WEIGHTS = np.array([0.75, 0.22, 0.03])
AT_ONCE = 0.1  # the weight of a drop that is there from the first row
AT_MARKS = 0.25  # the weight kept for the rows at which the traffic as a whole is seen to fall
MARKED = 3.7  # the z-score of such a fall
HALF_BY = 6000  # rows, within which lies half of the remaining weight
LEAST_DEVIATION = 0.05
HEAVIEST = 3.0  # times the median unit's rows, or 2% of all rows if that is more: the most that one unit weighs


class GapVsControl(NamedTuple):
    """The likeliest run of latest rows in which the candidate is below the control."""

    evidence: float = 0.0  # the e-value, over all beginnings
    strength: float = 0.0  # the log likelihood ratio of this beginning alone
    candidate: float = 0.0  # the arms' means in it
    control: float = 0.0
    rows: int = 0
    error: float = 0.0  # of the gap between the means

    def passes(self, share: float, excused: float = 0.0) -> bool:
        """Whether the gap, less what is excused, is over this share of the control's mean."""
        gap, limit = self.control - self.candidate - excused, share * abs(self.control)
        # The evidence was for the whole gap. If much is excused, the rest must stand out by itself.
        return gap > limit and (excused <= limit or gap > 3 * self.error)


class DropVsHistory(NamedTuple):
    """The likeliest point at which the arms fell below their own past. Each pair is (control, candidate)."""

    z: tuple[float, float] = (0.0, 0.0)
    before: tuple[float, float] = (0.0, 0.0)
    after: tuple[float, float] = (0.0, 0.0)  # NaN for an arm with no rows
    rows: int = 0

    def passes(self, candidate: bool, share: float, z: float) -> bool:
        before = self.before[candidate]
        return self.z[candidate] > z and before - self.after[candidate] > share * abs(before)


class RegressionDetector(Struct):
    size: int  # rows kept
    seen: int = 0
    rows: bytearray = bytearray()
    marks: int = 0
    mark: int = -1  # the row at which the latest fall began
    marked_at: int = 0  # and the one at which it was seen

    def add(self, value: float, candidate: bool, share: float, unit: int | None) -> None:
        self.rows += ROW.pack(0 if unit is None else unit % 65535 + 1, candidate, share, _clipped(value))
        self.seen += 1
        if len(self.rows) > self.size * ROW.size:
            del self.rows[: STEP * ROW.size]

    def latest(self, count: int) -> tuple[float, float]:
        """The control's and the candidate's means, since the candidate's last `count` rows began."""
        rows = np.frombuffer(bytes(self.rows), COLUMNS)[::-1]
        rows = rows[rows["candidate"].cumsum() <= count]
        control, candidate = rows["value"][~rows["candidate"]], rows["value"][rows["candidate"]]
        return float(control.sum()) / max(len(control), 1), float(candidate.sum()) / max(len(candidate), 1)

    def look(self) -> tuple[GapVsControl, DropVsHistory]:
        count = len(self.rows) // ROW.size // STEP * STEP
        if count < 2 * STEP:
            return GapVsControl(), DropVsHistory()
        rows = np.frombuffer(bytes(self.rows), COLUMNS, count)[::-1]  # newest first: a window is a prefix
        value, arm, share = (rows[name].astype(np.float64) for name in ("value", "candidate", "share"))
        if value.min() == value.max():
            return GapVsControl(), DropVsHistory()
        weight = _weights(rows["unit"])
        centre = float(weight @ value / weight.sum())
        value -= centre
        deviation = max(math.sqrt(value @ value / count), LEAST_DEVIATION)
        counts = _windows(np.array([weight * (1 - arm), weight * arm]))
        totals = _windows(np.array([weight * (1 - arm) * value, weight * arm * value]))
        mean = totals.sum(0) / counts.sum(0)

        # The sum of (share − arm) × value has mean 0 under the random assignment, whatever the traffic does.
        sign = weight * (share - arm)
        lead = _windows(sign * value) - mean * _windows(sign)
        # Its variance as observed or as designed, whichever is larger: either alone is too small for some skew.
        designed = weight**2 * share * (1 - share)
        variance = np.maximum(_scatter(sign**2, value, mean), _scatter(designed, value, mean))
        shared = np.zeros_like(variance)
        if rows["unit"].any():
            variance += np.maximum(_windows(_pairs(sign * value, rows["unit"])), 0)
            shared = np.maximum(_windows(_pairs(weight * value, rows["unit"])), 0)
        bet = SIZES / deviation
        ratios = SIZE_WEIGHTS @ np.exp(np.clip(bet * lead - bet**2 * variance / 2, -200, 200))
        ratios[counts.min(0) == 0] = 0.0

        begins = self.seen - len(self.rows) // ROW.size + count - STEP * np.arange(1, len(ratios) + 1)
        self._mark(begins, counts.sum(0), totals.sum(0), deviation)
        best = int(ratios.argmax())
        control, candidate = (centre + totals[:, best] / np.maximum(counts[:, best], 1e-9)).tolist()
        strength = math.log(max(ratios[best], 1.0))
        error = deviation * math.sqrt((1 / np.maximum(counts[:, best], 1)).sum())
        drop = GapVsControl(float(self._prior(begins) @ ratios), strength, candidate, control, STEP * (best + 1), error)
        squares = _windows((weight * value) ** 2) + 1e-12
        return drop, _fall(counts, totals, deviation**2 * (1 + shared / squares), centre)

    def _mark(self, begins: NDArray[np.int_], counts: Floats, totals: Floats, deviation: float) -> None:
        """Notes where both arms together fell. That is blind to the arms, so it may steer the weights."""
        earlier = counts[-1] - counts
        z = -totals / (deviation * np.sqrt(np.maximum(counts * earlier / counts[-1], STEP)))  # values are centred
        best = int(z.argmax())
        if z[best] > MARKED and begins[best] >= self.marked_at:
            self.marks, self.mark, self.marked_at = self.marks + 1, int(begins[best]), self.seen

    def _prior(self, begins: NDArray[np.int_]) -> Floats:
        prior: Floats = (1 - AT_ONCE - AT_MARKS) * HALF_BY * STEP / (HALF_BY + begins) / (HALF_BY + begins + STEP)
        prior[begins == 0] += AT_ONCE
        if self.marks:
            prior[begins == self.mark] += AT_MARKS / (self.marks * (self.marks + 1))
        return prior


def _clipped(value: float) -> float:
    return value if -LARGEST < value < LARGEST else math.copysign(LARGEST, value)


def _windows(values: Floats) -> Floats:
    """Sums over the latest STEP, 2 × STEP, ... rows."""
    sums: Floats = (values.reshape(*values.shape[:-1], -1, STEP) @ np.ones(STEP)).cumsum(-1)
    return sums


def _scatter(weight: Floats, value: Floats, mean: Floats) -> Floats:
    """The weighted sum of squares of each window about its own mean."""
    return _windows(weight * value**2) - 2 * mean * _windows(weight * value) + mean**2 * _windows(weight)


def _weights(units: NDArray[np.uint16]) -> Floats:
    if not units.any():
        return np.ones(len(units))
    _, index, sizes = np.unique(units, return_inverse=True, return_counts=True)
    cap = max(HEAVIEST * float(np.median(sizes)), len(units) / 50)
    return np.where(units == 0, 1.0, np.minimum(cap / sizes[index], 1.0))


def _pairs(terms: Floats, units: NDArray[np.uint16]) -> Floats:
    """Twice each term times the earlier ones of its unit: what squaring units' totals adds to squaring terms."""
    order = np.argsort(units, kind="stable")
    sorted_units, sorted_terms = units[order], terms[order]
    before = sorted_terms.cumsum() - sorted_terms
    heads = np.concatenate(([True], sorted_units[1:] != sorted_units[:-1]))
    before -= before[heads][heads.cumsum() - 1]
    pairs = np.empty_like(terms)
    pairs[order] = 2 * sorted_terms * before * (sorted_units != 0)
    return pairs


def _fall(counts: Floats, totals: Floats, spread: Floats, centre: float) -> DropVsHistory:
    earlier = counts[:, -1:] - counts
    with np.errstate(divide="ignore", invalid="ignore"):
        before, after = (totals[:, -1:] - totals) / earlier, totals / counts
        z = (before - after) / np.sqrt(spread * (1 / earlier + 1 / counts))
    z = np.where((counts >= STEP / 2) & (earlier >= STEP), z, 0.0)
    best = int((z * np.abs(z)).sum(0).argmax())
    control, candidate = np.array([z[:, best], before[:, best] + centre, after[:, best] + centre]).T.tolist()
    return DropVsHistory(
        (control[0], candidate[0]), (control[1], candidate[1]), (control[2], candidate[2]), STEP * (best + 1)
    )
