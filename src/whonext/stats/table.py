"""A paired table: what several contenders made of the same rows, and how each compares with the baseline."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean, median
from typing import Any, NamedTuple

from whonext.stats.paired import interval


class Outcome(NamedTuple):
    """What a contender made of one row."""

    score: float | None
    cost: float
    latency: float = 0.0
    answer: int | None = None  # the same for replies that agree
    failed: bool = False


Outcomes = Mapping[str, Outcome]  # by the row's id


def measured(ours: Outcomes, baseline: Outcomes) -> dict[str, Any]:
    """`difference`, `saving` and `agreement` are over the rows that both have, and None for the baseline itself."""
    pairs = [] if ours is baseline else [(each, baseline[id]) for id, each in ours.items() if id in baseline]
    gaps = [one.score - other.score for one, other in pairs if one.score is not None and other.score is not None]
    return {
        "rows": len(ours),
        **means(ours.values()),
        "baseline_score": _mean(other.score for one, other in pairs if one.score is not None),
        "latency": median(each.latency for each in ours.values()),
        "failed": sum(each.failed for each in ours.values()),
        "unscored": sum(each.score is None for each in ours.values()),
        "difference": _interval(gaps, 1.0, least=-1.0),
        "saving": _interval(_savings(pairs), 0.0, least=-float("inf")),
        "agreement": _mean(one.answer == other.answer for one, other in pairs if other.answer is not None),
    }


def means(outcomes: Collection[Outcome]) -> dict[str, Any]:
    """A missing score is left out, and the mean of nothing is None."""
    return {"score": _mean(each.score for each in outcomes), "cost": _mean(each.cost for each in outcomes)}


def by_type(
    types: Mapping[str, str], contenders: Mapping[str, Outcomes]
) -> dict[str, tuple[int, dict[str, dict[str, Any]]]]:
    """Each type's number of rows and each contender's `means`, the commonest first. `types` is by the row's id."""
    rows: dict[str, list[str]] = {}
    for id, kind in types.items():
        rows.setdefault(kind, []).append(id)
    return {
        kind: (len(ids), {name: means([own[id] for id in ids if id in own]) for name, own in contenders.items()})
        for kind, ids in sorted(rows.items(), key=lambda item: (-len(item[1]), item[0]))
    }


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _savings(pairs: Sequence[tuple[Outcome, Outcome]]) -> list[float]:
    """Values with the mean and the standard error of the share that is saved: the delta method for a ratio."""
    if not (theirs := sum(other.cost for _, other in pairs)):
        return []
    ratio = sum(one.cost for one, _ in pairs) / theirs
    return [1 - ratio - (one.cost - ratio * other.cost) * len(pairs) / theirs for one, other in pairs]


def _interval(values: Sequence[float], unseen: float, least: float) -> dict[str, float] | None:
    if len(values) < 2:
        return None
    return {end: min(1.0, max(least, value)) for end, value in interval(values, unseen=unseen).items()}
