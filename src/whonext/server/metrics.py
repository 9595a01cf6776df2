"""Prometheus metrics. Any worker gives the same figures: totals come from the log, and HTTP counts are pooled."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from prometheus_client import CollectorRegistry, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector

from whonext.team import Team

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_STATES = ("no ratings", "learning", "settled", "stuck", "shadowing")
_MEAN_SCORE = "Over the rated tasks. While self_selected is 1, it is the share that got a thumbs-up, and not quality."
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
        with suppress(OSError):  # a worker's first count makes a file, which a full disk refuses
            self._seconds(status).observe(seconds)

    def render(self) -> bytes:
        """Blocks, since it reads the log."""
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        health = self._team.health()
        for name, meaning, total in (
            ("episodes", "Tasks in the log.", health["episodes"]),
            ("unanswered", "Tasks that got no reply.", health["unanswered"]),
            ("spent_dollars", "All spending, the judge's and shadow calls included.", health["spent"]),
            ("shadow_spent_dollars", "Spent on shadow calls and benchmarks.", health["spent_on_shadow"]),
            ("judge_spent_dollars", "The judge's spending.", health["judge"]["spent"]),
        ):
            yield CounterMetricFamily(f"whonext_{name}", meaning, total)
        for name, meaning, level in (
            ("ok", "1 unless /health lists a problem.", health["ok"]),
            ("exploring", "1 while ratings pay for exploring.", health["exploring"]),
            ("rated", "Tasks that have a score.", health["rated"]),
            ("rated_share", "The share of tasks that have a score.", health["convergence"]["share_rated"]),
            ("mean_score", _MEAN_SCORE, health["mean_score"]),
            ("self_selected", "1 while people choose what to rate.", health["feedback"]["self_selected"]),
            ("cap_left_dollars", "What is left of daily_cap today.", (health["budget"] or {}).get("left_today")),
        ):
            if level is not None:
                yield GaugeMetricFamily(f"whonext_{name}", meaning, level)
        if health["release"]:
            yield from _release(health["release"])
        yield from _convergence(health["convergence"])
        yield from self._by_agent()
        yield from _by_site(self._team.sites())
        bias = GaugeMetricFamily("whonext_judge_bias", "The judge's scores less trusted ones.", labels=["agent"])
        for agent, error in health["judge"]["bias"].items():
            bias.add_metric([agent], error["mean"])
        yield bias

    def _by_agent(self) -> Iterator[Metric]:
        rows = self._team.usage()
        for name, meaning, key in (
            ("calls", "Calls made, failed ones included.", "calls"),
            ("replies", "Tasks on which its reply was returned.", "tasks"),
            ("spent_dollars", "What its calls cost.", "spent"),
            ("input_tokens", "Tokens sent to it.", "input_tokens"),
            ("cached_tokens", "The part of those that it read from its prompt cache.", "cached_tokens"),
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
        meaning = "Thumbs that its replies got. Divide by agent_replies to compare agents."
        thumbs = GaugeMetricFamily("whonext_agent_thumbs", meaning, labels=["agent", "thumb"])  # a thumb can be changed
        for row in rows:
            for thumb in ("up", "down"):
                thumbs.add_metric([row["agent"], thumb], row["thumbs"][f"{thumb}s"])
        yield thumbs


def _by_site(rows: list[dict[str, Any]]) -> Iterator[Metric]:
    for family, name, meaning, key in (
        (CounterMetricFamily, "tasks", "Its requests.", "tasks"),
        (CounterMetricFamily, "spent_dollars", "What it cost, with its shadow calls and judging.", "spent"),
        (GaugeMetricFamily, "bill_share", "Its part of what all sites cost.", "bill_share"),
        (GaugeMetricFamily, "share", "The part of its traffic that its plan has.", "share"),
    ):
        levels = family(f"whonext_site_{name}", meaning, labels=["site"])
        for row in rows:
            levels.add_metric([row["name"]], row[key])
        yield levels
    labels = ["state", "cause", "baseline", "plan"]
    about = GaugeMetricFamily("whonext_site_info", "1, with who serves it and why.", labels=["site", *labels])
    for row in rows:
        about.add_metric([row["name"], *(row[label] or "" for label in labels)], 1)
    yield about


def _release(release: dict[str, Any]) -> Iterator[Metric]:
    share, stopped = "The learned policy's share; 0 in shadow or if rolled back.", release["reason"] == "rollback"
    yield GaugeMetricFamily("whonext_release_share", share, release["share"])
    if paired := release["evidence"]["paired"]:
        needs = paired["needs"] or {}
        for name, meaning, level in (
            ("waiting", "Disagreements that wait for a rating.", paired["waiting"]),
            ("needed_ratings", "Ratings that the proof still needs, as forecast.", needs.get("ratings", 0)),
            ("needed_tasks", "Tasks that it still needs.", needs.get("tasks", 0)),
        ):
            yield GaugeMetricFamily(f"whonext_shadow_{name}", meaning, level)
    stage = 0 if stopped else release["stage"] + 1
    yield GaugeMetricFamily("whonext_release_stage", "From 1; 0 if rolled back.", stage)
    saved = GaugeMetricFamily("whonext_saved_dollars", "Against the baseline, net.", labels=["estimate"])
    for estimate in ("mean", "low", "high"):
        if (dollars := (release["evidence"]["saved"] or {}).get(estimate)) is not None:
            saved.add_metric([estimate], dollars)
    yield saved


def _convergence(progress: dict[str, Any]) -> Iterator[Metric]:
    states = GaugeMetricFamily("whonext_convergence_state", "1 for the state that learning is in.", labels=["state"])
    for state in _STATES:
        states.add_metric([state], state == progress["state"])
    yield states
    for key, meaning in (("value", "Each sign of learning, lately."), ("threshold", "What each sign is held to.")):
        signs = GaugeMetricFamily(f"whonext_convergence_{key}", meaning, labels=["sign"])
        for name, sign in progress.items():
            if isinstance(sign, dict) and sign[key] is not None:
                signs.add_metric([name], sign[key])
        yield signs
