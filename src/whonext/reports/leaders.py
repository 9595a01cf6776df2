"""Which action is best across a row's states, or what that depends on."""

from __future__ import annotations

import math
import sys
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from whonext.core.records import Context, Episode
from whonext.core.text import told_apart
from whonext.policies.arrays import Array
from whonext.reports.states import Estimates, Probe, mean_estimates, numbers_of

MAX_RANGES = 12
MOSTLY = 0.95  # of a row's tasks, on which its best action must lead, where the others' leads may be chance
DOUBTFUL = 0.2  # of a row's tasks, on which a rival may be within the leader's interval
EVIDENT = 10.0  # in variances of a score: the fall in squared error that shows a change
FEW_SCORES = 5
MAX_COMPARED = 400  # states, in finding what a row depends on
NEEDLESS = 0.02  # of the states: the most whose leaders may go unexplained for want of a number that isn't named


class Range(NamedTuple):
    label: str
    probes: list[Probe]
    episodes: list[Episode]
    verdict: dict[str, Any]


def verdict(probes: Sequence[Probe]) -> dict[str, Any]:
    """The action that leads throughout, and whether its interval is clear of every rival's. Or else it `depends`."""
    told = _leading(probes)
    return depending_on(()) if told["best"] and _is_doubtful(probes) else told


def depending_on(names: Sequence[str]) -> dict[str, Any]:
    """The verdict with no best action."""
    return {"best": None, "sure": False, "depends": bool(names), "depends_on": [*names]}


def _leading(probes: Sequence[Probe]) -> dict[str, Any]:
    told = depending_on(())
    if not (probes := _contests(probes)):
        return told
    leads: Counter[str] = Counter()
    for probe in probes:
        leads[_leader(probe.estimates)] += probe.tasks
    ((best, tasks),) = leads.most_common(1)
    elsewhere = [probe.estimates for probe in probes if _leader(probe.estimates) != best]
    if any(best not in each or each[best].high < each[_leader(each)].score for each in elsewhere):
        return told | {"depends": True, "depends_on": _deciding(probes)}
    if tasks < MOSTLY * leads.total():
        return told
    mean = mean_estimates([probe for probe in probes if len(probe.estimates) > 1])
    all_scored = all(len(probe.estimates) == len(probe.offered) for probe in probes)
    return told | {"best": best, "sure": all_scored and not elsewhere and _leader(mean) == best and _is_clear(mean)}


def ranges_of(
    probes: Sequence[Probe], episodes: Sequence[Episode], scores: Mapping[str, float], names: Sequence[str]
) -> list[Range]:
    """A row cut along whichever of these numbers best tells its leaders apart. `scores` are by episode."""
    probes = _contests(probes)
    _, believed, name = min((*_cuts(probes, name), name) for name in names)
    believed = [*believed, sys.float_info.max]  # past which are the states that lack it
    cuts = [-math.inf, *believed]
    scored = sorted(
        (_value(each.context, name), each.agent or "", scores[each.id]) for each in episodes if each.id in scores
    )
    for at in range(1, len(cuts) - 1):
        cuts[at] = _change_point([each for each in scored if cuts[at - 1] < each[0] < cuts[at + 1]], cuts[at])
    ranges = []
    ordered = sorted(episodes, key=lambda each: _value(each.context, name))
    groups = {
        at: [*some] for at, some in groupby(ordered, lambda each: bisect_left(cuts[1:], _value(each.context, name)))
    }
    written = told_apart([_value(some[end].context, name) for some in groups.values() for end in (0, -1)])
    for at, some in groups.items():
        least, most = (_value(each.context, name) for each in (some[0], some[-1]))
        ends = " to ".join(dict.fromkeys(written[value] for value in (least, most)))
        # Where the scores have moved a cut, they overrule the beliefs in between.
        values = ((probe, _value(probe.context, name)) for probe in probes)
        near = [probe for probe, value in values if least <= value <= most and bisect_left(believed, value) == at]
        label = f"{name} {'not given' if least == math.inf else ends}"
        ranges.append(Range(label, near, some, _within(near, some, scores, names)))
    return ranges if len(ranges) > 1 else []


def _within(
    probes: Sequence[Probe], episodes: Sequence[Episode], scores: Mapping[str, float], names: Sequence[str]
) -> dict[str, Any]:
    """A range's verdict. The policy may have missed a corner of it, which shows in its leader's own scores."""
    told, several = _leading(probes), len(names) > 1
    if told["best"] and (several or _is_doubtful(probes)):
        own = [each for each in episodes if each.agent == told["best"] and each.id in scores]
        if any(_varies([(_value(each.context, name), scores[each.id]) for each in own]) for name in names):
            return depending_on(names)
    return depending_on(names) if several and not (told["best"] or told["depends"]) else told


def _varies(scored: Sequence[tuple[float, float]]) -> bool:
    """Whether the mean score differs on the two sides of some value of a number. With few scores, it may."""
    if len(scored) < FEW_SCORES:
        return True
    values, scores = np.array(sorted(scored)).T
    below = np.flatnonzero(values[:-1] < values[1:]) + 1
    sums = (scores - scores.mean()).cumsum()[below - 1]
    gains = sums**2 * len(scores) / (below * (len(scores) - below))
    return bool(np.ptp(scores) and (gains > EVIDENT * scores.var()).any())


def _value(context: Context | None, name: str) -> float:
    """States that lack the number come last."""
    return numbers_of(context).get(name, math.inf)


def _change_point(scored: Sequence[tuple[float, str, float]], cut: float) -> float:
    """Where the actions' scores change, by least squares, given each task's number, action and score in order.

    A policy reads a number in bins, so its own cut may be some way off.
    """
    values, actions, scores = (np.array([each[part] for each in scored]) for part in range(3))
    below, fits = values <= cut, np.zeros((2, len(scored)))
    for action in set(actions[below]) & set(actions[~below]):
        own = actions == action
        fits[:, own] = [(scores[own] - scores[own & side].mean()) ** 2 for side in (below, ~below)]
    if not fits.any() or len(ends := np.flatnonzero(values[:-1] < values[1:])) < 2:
        return cut
    gains = (fits[1] - fits[0]).cumsum()
    end, noise = ends[gains[ends].argmax()], np.where(below, fits[0], fits[1]).mean()
    return values[end] / 2 + values[end + 1] / 2 if gains[end] - gains[below.sum() - 1] > EVIDENT * noise else cut


def _cuts(probes: Sequence[Probe], name: str) -> tuple[float, list[float]]:
    """The cuts of one number that describe the leaders most briefly, after that description's length in nats.

    This is optimal partitioning. A range costs its leaders' entropy, and a penalty that keeps chance runs from being
    taken for ranges.
    """
    values, rows = np.unique([_value(probe.context, name) for probe in probes], return_inverse=True)
    leaders, columns = np.unique([_leader(probe.estimates) for probe in probes], return_inverse=True)
    counts = np.zeros((len(values) + 1, len(leaders)))
    np.add.at(counts, (rows + 1, columns), [probe.visits for probe in probes])
    counts = counts.cumsum(0)
    penalty = 1.5 * math.log(counts[-1].sum() + 1)
    while True:
        lengths, starts = np.zeros(len(counts)), [tuple[int, ...]()] * len(counts)
        for end in range(1, len(counts)):
            within = counts[end] - counts[:end]
            options = lengths[:end] + _x_log_x(within.sum(1)) - _x_log_x(within).sum(1) + penalty
            start = int(options.argmin())
            lengths[end], starts[end] = options[start], (*starts[start], start)
        if len(starts[-1]) <= MAX_RANGES:
            cuts = [values[at - 1] / 2 + values[at] / 2 for at in starts[-1][1:] if values[at] < math.inf]
            return lengths[-1], cuts
        penalty *= 2


def _x_log_x(counts: Array) -> Array:
    products: Array = counts * np.log(np.maximum(counts, 1))
    return products


def _deciding(probes: Sequence[Probe]) -> list[str]:
    """The parts of the state that tell who leads, by backward elimination with a nearest-neighbour rule."""
    probes = probes[:: math.ceil(len(probes) / MAX_COMPARED)]
    states = [dict(probe.context.state if probe.context else ()) for probe in probes]
    leaders = np.array([_leader(probe.estimates) for probe in probes])
    differ = leaders[:, None] != leaders
    columns = {name: [state.get(name) for state in states] for name in sorted(set().union(*states))}
    columns = {name: values for name, values in columns.items() if len({*values}) > 1}

    def errors(distances: Array) -> float:
        nearest = distances <= distances.min(1, keepdims=True) + 1e-9
        return float(((differ & nearest).sum(1) / nearest.sum(1)).mean())

    # A state that has come only once can't vouch for itself.
    total = np.diag([0.0 if probe.visits > 1 else math.inf for probe in probes]) + sum(
        map(_distances, columns.values())
    )
    least = errors(total)
    for name in sorted(columns, key=lambda name: errors(total - _distances(columns[name])))[:-1]:
        if (lost := errors(without := total - _distances(columns[name]))) <= least + NEEDLESS:
            total, least = without, min(least, lost)
            del columns[name]
    return [*columns]


def _distances(values: Sequence[str | float | None]) -> Array:
    """Squared, between each two: by rank for numbers, as the policy reads them, and 1 between unequal labels."""
    numbers = np.array([isinstance(value, int | float) for value in values])
    order = sorted(dict.fromkeys(values), key=lambda value: value if isinstance(value, int | float) else math.inf)
    rank = {value: at for at, value in enumerate(order)}
    ranks = np.array([rank[value] for value in values])
    gaps = ranks[:, None] - ranks
    distances: Array = np.where(numbers[:, None] & numbers, (gaps / len(order)) ** 2, gaps != 0)
    return distances


def _contests(probes: Sequence[Probe]) -> list[Probe]:
    """An action leads only against another that has scores, or where it alone is on offer."""
    return [probe for probe in probes if len(probe.estimates) > 1 or len(probe.estimates) == len(probe.offered) == 1]


def _leader(estimates: Estimates) -> str:
    return max(estimates, key=lambda name: estimates[name].score, default="")


def _is_doubtful(probes: Sequence[Probe]) -> bool:
    """Numbers spread the scores thin, so a bare lead may be a guess from other states."""
    bare = sum(probe.tasks for probe in probes if numbers_of(probe.context) and not _is_firm(probe.estimates))
    return bare > DOUBTFUL * sum(probe.tasks for probe in probes)


def _is_firm(estimates: Estimates) -> bool:
    best = _leader(estimates)
    return all(name == best or each.score < estimates[best].low for name, each in estimates.items())


def _is_clear(estimates: Estimates) -> bool:
    best = _leader(estimates)
    return all(name == best or each.high < estimates[best].low for name, each in estimates.items())
