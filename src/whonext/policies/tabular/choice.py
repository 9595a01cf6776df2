"""From values to a choice: the best action, and epsilon-greedy probabilities around it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from whonext.core.goals import DEFAULT_COST_SHARE
from whonext.core.records import STOP, Tradeoff
from whonext.policies.tabular.states import handoff_key
from whonext.policies.tabular.table import UNKNOWN, Row, Table


def priced(tradeoff: Tradeoff, table: Table) -> tuple[float, float]:
    """Score for a dollar, and for a second."""
    if tradeoff.per_dollar is not None:
        return tradeoff.per_dollar, tradeoff.per_second
    cost = max(table.rows.get(handoff_key(()), {}).values(), default=UNKNOWN).cost
    return DEFAULT_COST_SHARE / cost if cost else 0.0, tradeoff.per_second


def greedy(
    values: Row, offered: Sequence[str], prices: tuple[float, float], *, untried: bool, bonus: float = 0.0
) -> str:
    """With `untried`, an action that has no value counts as 0. Without, it is taken only if none has one."""
    per_dollar, per_second = prices
    ordered = [STOP, *offered[:-1]] if offered[-1] == STOP else offered  # STOP goes first, to win a tie
    best, most = ordered[0], -math.inf
    for action in ordered:
        if untried or action in values:
            score, cost, latency, visits, _ = values.get(action, UNKNOWN)
            # The form of MBIE-EB's bonus (Strehl and Littman, 2008).
            utility = score - per_dollar * cost - per_second * latency + bonus / math.sqrt(1 + visits)
            if utility > most:
                best, most = action, utility
    return best


def epsilon_greedy(best: str, offered: Sequence[str], epsilon: float) -> dict[str, float]:
    if epsilon == 0:
        return {best: 1.0}
    shares = dict.fromkeys(offered, epsilon / len(offered))
    shares[best] += 1 - epsilon
    return shares
