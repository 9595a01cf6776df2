"""Any agent, with equal chances."""

from __future__ import annotations

from collections.abc import Mapping

from whonext.core.policy import Situation
from whonext.core.records import STOP
from whonext.policies.rule import Rule


class Random(Rule):
    """Asks one agent at random and stops. It has no best choice, so `explore` changes nothing."""

    name = "random"

    def distribution(self, situation: Situation) -> Mapping[str, float]:
        if STOP in situation.offered:
            return {STOP: 1.0}
        return dict.fromkeys(situation.offered, 1 / len(situation.offered))
