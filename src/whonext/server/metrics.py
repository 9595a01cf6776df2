"""Prometheus metrics. Any worker gives the same figures: totals come from the log, and HTTP counts are pooled."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from prometheus_client import CollectorRegistry, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector

from whonext.team import Team

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


class Metrics:
    """`pool` is the folder in which several workers keep their counts."""

    def __init__(self, team: Team, pool: str | None = None) -> None:
        self._team, self._registry = team, CollectorRegistry()
        seconds = Histogram(
            "whonext_chat_request_seconds",
            "Chat requests, to their last byte. A broken stream has its error's status, and a hang-up 499.",
            ["status"],
            buckets=_SECONDS,
            registry=None if pool else self._registry,
        )
        self._seconds = cache(seconds.labels)
        if pool:
            MultiProcessCollector(self._registry, pool)  # type: ignore[no-untyped-call]
        self._registry.register(self)

    def observe(self, status: int, seconds: float) -> None:
        self._seconds(status).observe(seconds)

    def render(self) -> bytes:
        """Blocks, since it reads the log."""
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        health = self._team.health()
        for name, meaning, total in (
            ("episodes", "Tasks in the log.", health["episodes"]),
            ("unanswered", "Tasks that got no reply.", health["unanswered"]),
            ("spent_dollars", "All spending, the judge's included.", health["spent"]),
            ("judge_spent_dollars", "The judge's spending.", health["judge"]["spent"]),
        ):
            yield CounterMetricFamily(f"whonext_{name}", meaning, total)
        for name, meaning, level in (
            ("ok", "1 unless /health lists a problem.", health["ok"]),
            ("exploring", "1 while ratings pay for exploring.", health["exploring"]),
            ("rated", "Tasks that have a score.", health["rated"]),
            ("mean_score", "Over the rated tasks.", health["mean_score"]),
            ("cap_left_dollars", "What is left of daily_cap today.", (health["budget"] or {}).get("left_today")),
        ):
            if level is not None:
                yield GaugeMetricFamily(f"whonext_{name}", meaning, level)
        yield from self._by_agent()

    def _by_agent(self) -> Iterator[Metric]:
        rows = self._team.status()["agents"]
        for name, meaning, key in (
            ("calls", "Calls made, failed ones included.", "calls"),
            ("replies", "Tasks on which its reply was returned.", "tasks"),
            ("spent_dollars", "What its calls cost.", "spent"),
            ("input_tokens", "Tokens sent to it.", "input_tokens"),
            ("output_tokens", "Tokens that it wrote.", "output_tokens"),
        ):
            totals = CounterMetricFamily(f"whonext_agent_{name}", meaning, labels=["agent"])
            for row in rows:
                totals.add_metric([row["agent"]], row[key])
            yield totals
        failures = CounterMetricFamily("whonext_agent_failures", "Calls with no reply.", labels=["agent", "failure"])
        for row in rows:
            for failure, count in row["failures"].items():
                failures.add_metric([row["agent"], failure], count)
        yield failures
