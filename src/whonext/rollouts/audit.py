"""The one sampler that picks what people rate to check a judge, with pairs or without."""

from __future__ import annotations

from whonext.rollouts.assignment import point_of

FIRST = 5  # of a stream, which are all drawn
TRICKLE = 0.05  # the share that keeps a judge corrected
FOR_A_PROOF = 0.5  # and the share while a promotion rests on it


def is_drawn(stream: str, position: int, share: float) -> bool:
    """At random, and alike in every process. Nothing about the reply or its score has any bearing on it."""
    return position < FIRST or point_of(position, stream) < share
