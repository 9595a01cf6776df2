"""Means over a sample. What a verdict rests on has an interval that holds however often the page is looked at."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from whonext.core.policy import Estimate
from whonext.reports.thumbs import rates
from whonext.reports.views.summaries import EpisodeSummary
from whonext.rollouts.assignment import group_of
from whonext.stats.sequential import Mean, Series, difference, one_sample

LEVEL = 0.05
LEAST_IN_A_WINDOW, MAX_IN_A_WINDOW = 60, 400  # values; between these, a sixth of the curve's
BUCKETS = 40
LEAST_IN_A_BUCKET = 25  # episodes, on average

Interval = dict[str, Any]


class Measure(NamedTuple):
    key: str
    label: str
    unit: str
    higher_is_better: bool
    of: Callable[[EpisodeSummary], float | None]

    def mean(self, summaries: Iterable[EpisodeSummary]) -> Mean:
        series, of = Series(), self.of
        for summary in summaries:
            if (value := of(summary)) is not None:
                series.add(value, group_of(summary.unit))
        return series.mean()

    def plain(self, summaries: Iterable[EpisodeSummary]) -> float | None:
        values = [value for value in map(self.of, summaries) if value is not None]
        return sum(values) / len(values) if values else None

    def over(self, summaries: Iterable[EpisodeSummary]) -> Interval:
        """With an ordinary interval, on which no verdict may rest."""
        mean = self.mean(summaries)
        return one_sample(mean, self._scale(mean)).interval(None, *self._limits)

    def at_every_look(self, mean: Mean) -> Interval:
        return one_sample(mean, self._scale(mean)).interval(LEVEL, *self._limits)

    def apart(self, one: Mean, other: Mean) -> Interval:
        most = 1.0 if self._bounded else math.inf
        return difference(one, other, max(self._scale(one), self._scale(other))).interval(LEVEL, -most, most)

    def verdict(self, gap: Interval) -> str:
        if gap["low"] is None or gap["low"] <= 0 <= gap["high"]:
            return "unclear"
        return "better" if (gap["low"] > 0) == self.higher_is_better else "worse"

    @property
    def _bounded(self) -> bool:
        return self.unit in ("score", "share", "rate")

    @property
    def _limits(self) -> tuple[float, float]:
        return -math.inf if self.unit == "reward" else 0.0, 1.0 if self._bounded else math.inf

    def _scale(self, mean: Mean) -> float:
        return 1.0 if self._bounded else abs(mean.value)


QUALITY = Measure("quality", "Quality", "score", True, lambda summary: summary.score if summary.final else None)
REWARD = Measure("quality", "Reward", "reward", True, lambda summary: summary.score)
HIT_RATE = QUALITY._replace(key="hit_rate", label="Hit rate", unit="share")
# A rate is a share of all replies, rated or not, and is shown per 100.
THUMBS_UP = Measure("thumbs_up", "Thumbs-up per 100 replies", "rate", True, lambda summary: _got(summary, 1))
THUMBS_DOWN = Measure("thumbs_down", "Thumbs-down per 100 replies", "rate", False, lambda summary: _got(summary, 0))
COST = Measure("cost", "Cost a task", "dollars", False, lambda summary: summary.cost)
# For comparing the sides of a split, since each cools the other's prompt cache.
STEADY_COST = Measure(COST.key, COST.label, COST.unit, False, lambda summary: summary.cost - summary.cold_cost)
LATENCY = Measure("latency", "Latency", "seconds", False, lambda summary: summary.latency)
COMPLETION = Measure("completion", "Completion rate", "share", True, lambda summary: summary.answered)
SHOWN = Measure("shown", "Tools shown, of those offered", "share", False, lambda summary: summary.shown)
EXPLORED = Measure("explored", "Exploration", "share", False, lambda summary: summary.explored)


def score_measure(kind: str, rewards: int, feedback: Mapping[str, Any]) -> Measure:
    """Of thumbs that people chose to give, the commoner kind leads."""
    if kind == "ranker" or rewards:
        return HIT_RATE if kind == "ranker" else REWARD
    if feedback["self_selected"]:
        return THUMBS_UP if feedback["ups"] >= feedback["downs"] else THUMBS_DOWN
    return QUALITY


def _got(summary: EpisodeSummary, thumb: int) -> bool | None:
    return None if summary.agent is None else summary.thumb == thumb


def thumb_rates(summaries: Sequence[EpisodeSummary]) -> dict[str, Any]:
    thumbs = [summary.thumb for summary in summaries]
    return rates(thumbs.count(1), thumbs.count(0), len(thumbs))


def believed(estimate: Estimate) -> Interval:
    return {"mean": estimate.score, "low": estimate.low, "high": estimate.high}


def randomised(
    measure: Measure, strata: Iterable[tuple[Sequence[EpisodeSummary], Sequence[EpisodeSummary]]]
) -> tuple[Mean, Mean]:
    """The candidate's mean and the control's, each stratum weighing by the candidate's tasks in both.

    A stratum has one share of the traffic. Pooling them would set the control's early tasks against the candidate's
    late ones.
    """
    means = [(len(ours), measure.mean(ours), measure.mean(theirs)) for ours, theirs in strata]
    means = [each for each in means if each[1].size and each[2].size]
    weights = [tasks / sum(each[0] for each in means) for tasks, _, _ in means]
    return _blend(weights, [each[1] for each in means]), _blend(weights, [each[2] for each in means])


def _blend(weights: Sequence[float], means: Sequence[Mean]) -> Mean:
    if not means:
        return Mean()
    parts = list(zip(weights, means, strict=True))
    return Mean(
        value=sum(weight * mean.value for weight, mean in parts),
        variance=sum(weight**2 * mean.variance for weight, mean in parts),
        spread=sum(weight * mean.spread for weight, mean in parts),
        size=1 / sum(weight**2 / mean.size for weight, mean in parts),
        units=1 / sum(weight**2 / mean.units for weight, mean in parts),
    )


class TimeBuckets:
    """Equal stretches of time that cover some episodes."""

    def __init__(self, summaries: Sequence[EpisodeSummary]) -> None:
        times = [summary.time for summary in summaries]
        self._start, span = min(times, default=0.0), max(times, default=0.0) - min(times, default=0.0)
        count = min(BUCKETS, math.ceil(len(summaries) / LEAST_IN_A_BUCKET)) if span else min(len(summaries), 1)
        self.step = span / count if span else 1.0
        self.times = [self._start + index * self.step for index in range(count)]

    def split(self, summaries: Iterable[EpisodeSummary]) -> list[list[EpisodeSummary]]:
        parts: list[list[EpisodeSummary]] = [[] for _ in self.times]
        for summary in summaries:
            if 0 <= (place := (summary.time - self._start) / self.step) <= len(parts) + 1e-6 and parts:
                parts[min(int(place), len(parts) - 1)].append(summary)
        return parts

    def windows(self, summaries: Iterable[EpisodeSummary], measure: Measure) -> list[list[EpisodeSummary]]:
        """For a moving mean: each stretch's episodes that have a value, and enough from the stretches before it."""
        parts = self.split(summary for summary in summaries if measure.of(summary) is not None)
        enough = min(max(sum(map(len, parts)) // 6, LEAST_IN_A_WINDOW), MAX_IN_A_WINDOW)
        last = max((index for index, part in enumerate(parts) if part), default=-1)
        windows: list[list[EpisodeSummary]] = []
        window: list[EpisodeSummary] = []
        for index, part in enumerate(parts):
            window = (window + part)[-max(enough, len(part)) :]
            windows.append(window if index <= last else [])
        return windows
