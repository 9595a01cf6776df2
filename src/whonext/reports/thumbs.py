"""Thumbs that people chose to give, in the words and figures that every report shares."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from whonext.learning.aggregates.totals import Aggregates, Served
from whonext.stats.thumbs import NEARLY_ALL_RATED

ALL_RATED = 0.95  # where thumbs are of one kind alone, the replies without one may be just those of the other

NOT_QUALITY = (
    "People choose which replies to rate, so the share of rated replies that got a thumbs-up is not quality. "
    "Compare the thumbs per 100 replies. To measure quality, set a scorer or a judge."
)


def feedback_of(totals: Aggregates) -> dict[str, Any]:
    """With `self_selected`, a mean score is the share of the rated replies that got a thumbs-up, and is not quality.

    Learning waits for enough thumbs to be sure of that. A report can't, since the first one would read as a score.
    """
    thumbs, rows = totals.sources.thumbs, [row for agents in totals.served.values() for row in agents.values()]
    ups, downs = sum(row.ups for row in rows), sum(row.downs for row in rows)
    chosen = ups + downs > totals.rated / 2 and thumbs.on_fewer_than(NEARLY_ALL_RATED if ups and downs else ALL_RATED)
    return {"ups": ups, "downs": downs, "self_selected": chosen, "one_sided": chosen and not thumbs.are_mixed}


def thumbs_of(served: Sequence[Served]) -> dict[str, Any]:
    ups, downs = sum(part.ups for part in served), sum(part.downs for part in served)
    return {"ups": ups, "downs": downs, **rates(ups, downs, sum(part.tasks for part in served))}


def rates(ups: float, downs: float, replies: float) -> dict[str, Any]:
    return {
        "up_share": ups / (ups + downs) if ups + downs else None,
        "ups_per_100": 100 * ups / replies if replies else None,
        "downs_per_100": 100 * downs / replies if replies else None,
    }


def thumbs_by_arm(evidence: Mapping[str, Any], feedback: Mapping[str, Any]) -> dict[str, dict[str, Any]] | None:
    """The control's and then the candidate's, where a trial's mean scores are not quality."""
    if not (feedback["self_selected"] or evidence["basis"] == "thumbs"):
        return None
    arms = {name: evidence["arms"][name] for name in ("control", "candidate")}
    return {name: rates(arm["ups"] or 0, arm["downs"] or 0, arm["ups"] is not None) for name, arm in arms.items()}
