"""What the user wants to maximise, as a price on money and time in units of score."""

from __future__ import annotations

from whonext.core.records import Record

DEFAULT_COST_SHARE = 0.03
"""With no goal set, one call of the agent believed best is priced at this much score."""


class Tradeoff(Record, frozen=True):
    """Utility is score − per_dollar × cost − per_second × latency.

    `per_dollar=None` is the default goal: DEFAULT_COST_SHARE over the mean cost of the agent believed best. The
    policy works that out, because only it knows how unsure that belief is. Settling on one agent here would price
    dearer agents out before they had been tried.
    """

    per_dollar: float | None = None
    per_second: float = 0.0
