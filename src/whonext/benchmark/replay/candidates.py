"""A plan beside the baseline on a site's replayed requests, and which of several leads."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from whonext.agents.client import AgentClient
from whonext.benchmark.replay.rows import ReplayRow
from whonext.benchmark.replay.verdicts import Basis, Verdict, finding_of
from whonext.benchmark.rows import NOT_ITS_FAULT
from whonext.core.policy import Comparison
from whonext.core.records import Plan, Step
from whonext.learning.labels import comparison_of
from whonext.providers.prices import Tokens
from whonext.rollouts.paired.choosing import STRENGTH
from whonext.rollouts.paired.pairs import Pair, Pairs, Place, Played, is_open, is_rated, likeliest, play, whole
from whonext.stats.table import Outcome, measured

AUDIT = 20  # pairs that are offered at a time, to check a verdict of the judge's
OPEN_LOSS = 0.25  # that is expected where answers differ and have no score. It only ranks plans


class Replies:
    """What the log has of one request or loop by now."""

    def __init__(self, rows: Sequence[ReplayRow], weights: Mapping[str, Mapping[str, float]]) -> None:
        self.rows, self.comparisons = rows, [_comparison(row, weights) for row in rows if row.record is not None]
        self.graded = any(each.graded for row in rows if row.record for each in row.record.shadows.values())
        # Those with a reply to every round, or a failure that is their own.
        self.agents = set.intersection(*map(_answered, rows))


class Candidate:
    def __init__(
        self, plan: Plan, baseline: str, units: Iterable[Replies], clients: Mapping[str, AgentClient], margin: float
    ) -> None:
        self.plan, self.pairs, self._clients = plan, Pairs(), clients
        self.ours: dict[str, Outcome] = {}
        self.theirs: dict[str, Outcome] = {}
        scored = False
        for unit in (unit for unit in units if plan.members(baseline) <= unit.agents):
            rounds = [found for each in unit.comparisons if (found := play(plan, baseline, each))]
            if len(rounds) == len(unit.rows):
                self._add(unit, rounds)
                scored = scored or any(score is not None for score in unit.comparisons[-1].scored)
        self.verdict, self.basis, self.difference = finding_of(self.pairs.rows, margin, scored=scored)
        self.figures: dict[str, Any] = measured(self.ours, self.theirs) if self.ours else {"rows": 0, "saving": None}
        self.ratings = int(self.pairs.rows["by_person"].sum())

    @property
    def saving(self) -> float | None:
        """As a share of the baseline's cost, where that is known."""
        return self.figures["saving"] and float(self.figures["saving"]["mean"])

    @property
    def may_save(self) -> bool:
        return self.saving is None or self.saving > 0

    @property
    def spread(self) -> float:
        """The expected square of a pair."""
        rows = self.pairs.rows
        return round(float((np.where(is_open(rows), 1.0, likeliest(rows) ** 2).sum() + 1) / (len(rows) + 2)), 4)

    def to_rate(self) -> dict[str, tuple[int, ...]]:
        """By row, in the sample's order. None is worth rating once people or equal replies have decided."""
        unrated = np.flatnonzero(~is_rated(self.pairs.rows)).tolist()
        if self.verdict is Verdict.UNSURE:
            return self.pairs.steps_to_rate(unrated)
        return self.pairs.steps_to_rate(unrated[:AUDIT]) if self.basis is Basis.JUDGE else {}

    def report(self) -> dict[str, Any]:
        found, difference = self.difference, None
        if found is not None:
            difference = {"mean": found.least if found.least == found.most else None, "low": found.low}
            difference["high"] = found.high
        return {
            "plan": str(self.plan),
            "agents": [*self.plan.agents],
            "verdict": self.verdict.value,
            "basis": self.basis and self.basis.value,
            "judge_alone": self.basis is Basis.JUDGE and not self.ratings,
            "rows": self.figures["rows"],
            "ratings": self.ratings,
            "agreement": self.figures.get("agreement"),
            "difference": difference,
            "saving": self.figures["saving"],
        }

    def _add(self, unit: Replies, rounds: Sequence[Played]) -> None:
        """A round that failed over costs both calls, and has no pair. A loop is as bad as its worst round."""
        id, loop, pair = unit.rows[0].id, Pairs(), rounds[0].pair
        for row, each in zip(unit.rows, rounds, strict=True):
            if each.pair is not None:
                loop.note_round(row.id, each.pair)
        is_paired = any(each.pair is not None for each in rounds)
        compared = pair if pair is not None and len(rounds) == 1 else loop
        if is_paired:
            self.pairs.add(id, compared, Place(0, graded=unit.graded))
        scores = _scores(whole(compared), unit, rounds[-1]) if is_paired else (None, None)
        cost = sum(self._cost(step, each.baseline) for each in rounds for step in each.asked)
        latency = sum(step.latency for each in rounds for step in each.asked)
        agreed = is_paired and whole(compared).agreed
        self.ours[id] = Outcome(scores[0], cost, latency, 0 if agreed else 1, failed=not is_paired)
        theirs = [each.baseline for each in rounds]
        cost, latency = sum(self._cost(step, step) for step in theirs), sum(step.latency for step in theirs)
        self.theirs[id] = Outcome(scores[1], cost, latency, None if unit.graded else 0)

    def _cost(self, step: Step, baseline: Step) -> float:
        """At standard prices, with as much cached as the baseline had. A replay's pace is not the traffic's."""
        price = self._clients[step.action].price
        if price is None or price.hour or not (step.input_tokens and baseline.input_tokens):
            return step.cost
        billed = Tokens(step.input_tokens, step.output_tokens, step.cached_tokens, step.cache_write_tokens)
        checking = 0.0 if step.check is None else max(step.cost - price.cost(billed), 0.0)
        read, written = billed.input, billed.output
        if baseline.estimated:  # a provider's count beside our estimate would show a saving that is only our error
            longer = len(step.text) / len(baseline.text) if step.text and baseline.text else 1.0
            read, written = baseline.input_tokens, round(longer * baseline.output_tokens) + step.reasoning_tokens
        cached = (
            round(x * read / baseline.input_tokens) for x in (baseline.cached_tokens, baseline.cache_write_tokens)
        )
        return price.cost(Tokens(read, written, *cached)) + checking or step.cost


def leader(candidates: Iterable[Candidate]) -> Candidate | None:
    """The promising one that saves most, or else the likeliest to be good enough. People finish one that they began."""

    def merit(each: Candidate) -> tuple[float, ...]:
        saving, rows = each.saving or 0.0, each.pairs.rows
        if each.verdict is Verdict.PROMISING:
            return 2, saving
        likely = np.where(is_open(rows) & ~rows["graded"], -OPEN_LOSS, likeliest(rows)).mean()
        if each.verdict is Verdict.WORSE:
            return 0, likely
        return 1, min(each.ratings, 1), round(likely, 2), len(rows), saving * (1 - saving) ** STRENGTH

    return max((each for each in candidates if each.may_save and len(each.pairs)), key=merit, default=None)


def _scores(pair: Pair, unit: Replies, last: Played) -> tuple[float | None, float | None]:
    """The plan's and the baseline's: by the scorer, or else with the baseline's reply taken to be right."""
    scored = unit.comparisons[-1].scored
    if last.pair is not None and None not in (both := (scored[last.pair.plan], scored[last.pair.baseline])):
        return both
    if pair.is_open:
        return None if unit.graded else 0.0, 1.0
    return 1 + min(pair.low if pair.low == pair.high else pair.judged, 0.0), 1.0


def _answered(row: ReplayRow) -> set[str]:
    steps = row.steps
    return {name for name, at in row.latest.items() if row.record and steps[at].failure not in NOT_ITS_FAULT}


def _comparison(row: ReplayRow, weights: Mapping[str, Mapping[str, float]]) -> Comparison:
    assert row.record is not None
    episode = replace(row.record.episode, steps=row.steps)
    return comparison_of(episode, row.feedback, weights, 0, panel=True, streamed=bool(row.call.request.get("stream")))
