"""Notices that an action's values have shifted, with Page's cumulative sums (1954) on the model's surprises."""

from __future__ import annotations

from msgspec import Struct

SLACK = 0.5  # standard deviations: half the shift that is tested for
ALARM = 11.0
CLIP = 2.5  # so that a few wild values are not taken for a change
MEMORY = 100  # values over which the surprises' own variance is followed


class Watch(Struct, array_like=True):
    variance: float = 1.0  # the model has one noise for all actions, and this one's may be larger
    up: float = 0.0
    down: float = 0.0
    up_since: int = 0
    down_since: int = 0
    witness: str = ""  # the last member seen
    company: int = -1  # the last turn on which that changed

    def add(self, surprise: float, turn: int, member: str) -> int | None:
        """On an alarm, the turn at which the shift seems to have begun."""
        if member != self.witness:
            self.witness, self.company = member, turn
        variance = self.variance
        self.variance += (surprise * surprise - variance) / MEMORY
        if variance > 1:
            surprise /= variance**0.5
        surprise = CLIP if surprise > CLIP else -CLIP if surprise < -CLIP else surprise
        up, down = self.up + surprise - SLACK, self.down - surprise - SLACK
        if up <= 0:
            up, self.up_since = 0.0, turn + 1
        if down <= 0:
            down, self.down_since = 0.0, turn + 1
        if up > ALARM or down > ALARM:
            since = self.up_since if up > ALARM else self.down_since
            self.up, self.down, self.up_since, self.down_since = 0.0, 0.0, turn + 1, turn + 1
            return since
        self.up, self.down = up, down
        return None
