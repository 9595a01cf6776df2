"""Finding the tools that their descriptions hide.

A tool that is never shown is never used, and so never learned. What gives it away is a run of similar needs that
nothing served. Near those, the tools that were tried give way and the little-used ones come forward, so that the
candidates get their turn. Needs that are being served are left alone.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from whonext.policies.arrays import Array

KEPT = 512
NEAR = 0.4  # the cosine from which two needs count as alike
GIVE_WAY = 2.0  # logits, for each miss on the very same need
COME_FORWARD = 3.0  # logits, for a tool that has never served
PROVEN = 10  # a tool that has served this many needs gives way half as far


class Misses(Struct):
    needs: Array  # a ring
    tried: list[list[int]] = []  # rows, for each need
    count: int = 0

    def add(self, need: Array, tried: Sequence[int]) -> None:
        if not self.count:
            self.needs = np.zeros((KEPT, len(need)), np.float32)
        place = self.count % KEPT
        self.needs[place], self.tried[place : place + 1] = need, [[*tried]]
        self.count += 1

    def settle(self, need: Array) -> None:
        """A tool has served this need, so the search for one is over, for this need and its paraphrases."""
        if self.count:
            self.needs[self.needs @ need > 0.9] = 0

    def nudges(self, need: Array, counts: Array) -> Array:
        """A logit for every row."""
        nudges = np.zeros(len(counts))
        if self.count:
            likeness = np.maximum(self.needs @ need - NEAR, 0) / (1 - NEAR)
            for place in np.flatnonzero(likeness).tolist():
                nudges[self.tried[place]] -= GIVE_WAY * likeness[place]
            nudges = nudges / (1 + counts / PROVEN) + COME_FORWARD * min(1.0, likeness.sum() / 2) / (1 + counts)
        return nudges
