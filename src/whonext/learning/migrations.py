"""Bringing what an earlier release learned to today's shape. The folds of a pruned log can't be made again."""

from __future__ import annotations

from typing import Any

import msgspec

from whonext.core.records import Release
from whonext.rollouts.paired.evidence import Paired
from whonext.rollouts.paired.ledger import Ledger
from whonext.rollouts.setup import key_of

SHAPE = 3  # of a snapshot's aggregates, numbered as the store's formats are. Formats 1 and 2 had one shape

_ARMS = ("previous", "counts", "aim", "savings", "judging", "exploring")
_WATCH = ("scores", "answers", "uneasy", "failures_due", "last_failure", "settled_at", "quiet_until", "padded")


def from_format_2(aggregates: dict[str, Any], policy: dict[str, Any]) -> dict[str, Any]:
    """`aggregates` is by member. The default policy used to keep the panel's table."""
    for totals in aggregates.values():
        trials = totals.pop("trials", {})
        rollouts = {"drifted_at": totals.pop("drifted_at", 0.0), "outside": totals.pop("outside_rollout", 0)}
        if "rollout" in trials:
            release = msgspec.convert(trials["rollout"]["release"], Release)
            rollouts["by_key"] = {key_of(release): _rollout(trials["rollout"])}
        if "test" in trials:
            rollouts["test"] = _rollout(trials["test"])
        if policy.get("state") and isinstance(table := policy.get("table"), dict):
            rollouts["table"] = table
        totals["rollouts"] = rollouts
    return aggregates


def _rollout(trial: dict[str, Any]) -> dict[str, Any]:
    def taken(*names: str) -> dict[str, Any]:
        return {name: trial[name] for name in names if name in trial}

    rollout = {
        "release": trial["release"],
        "arms": {"phase": trial["stretch"], **taken(*_ARMS)},
        "watch": taken(*_WATCH, "padding_due", "watched"),
    }
    if not (proof := trial.get("proof")):
        return rollout | taken("pending") | {"method": {"type": "split", **taken("tries", "next_comparison")}}
    # Its pairs were made under rules that let too much through, so they prove nothing. What they cost is kept.
    paired = Paired.begun_by(msgspec.convert(trial["release"], Release))
    paired.ledger = Ledger(spent=proof["spent"], shadowed=proof["tasks"], baseline_cost=proof["baseline_cost"])
    return rollout | {"method": paired}
