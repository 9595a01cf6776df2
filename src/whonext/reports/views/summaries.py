"""An episode cut down to what the views count, with no text."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from whonext.core import scores
from whonext.core.records import Assignment
from whonext.core.text import clipped
from whonext.learning.aggregates.runs import main_thread
from whonext.learning.aggregates.totals import type_of
from whonext.learning.aggregates.trend import strayed
from whonext.learning.feedback import EpisodeWithFeedback, effective_feedback
from whonext.learning.invalidations import Corrections, rolled_back
from whonext.reports.runs import LoggedRun, RunAttempt

K = TypeVar("K")

IN_A_ROW = 300  # characters


class LoggedTask(NamedTuple):
    """An episode, or a whole run at the position of the call by which it was found."""

    record: EpisodeWithFeedback
    run: LoggedRun | None
    found_by: str  # an id


class EpisodeSummary(Struct, frozen=True, gc=False):
    id: str
    position: int
    time: float
    task_type: str
    group: str | None
    agent: str | None  # whose reply was returned, or that ended the run
    plan: tuple[str, ...]  # the agent of each step
    replied: tuple[str, ...]
    offered: tuple[str, ...]  # at the first step
    cost: float
    cold_cost: float  # the part that it would not have had if all tasks were served so
    latency: float
    release: str
    assignments: tuple[Assignment, ...]
    unit: str | None
    explored: bool
    probability: float | None
    score: float | None
    source: str | None
    final: bool  # the score is from 0 to 1, and for a whole episode
    continued: bool  # a chooser made another choice in the same episode
    unlearned: bool  # by a rollback
    teachable: bool  # the policy would learn from a score, unless it is `unlearned`
    calls: int
    run: str | None  # its key
    # The rest is for rankings.
    shown: float | None  # the share of the tools on offer
    doubt: float  # the chance that the head of the list was wrong
    previous: str | None
    used: str | None
    attempts: tuple[EpisodeSummary, ...] | None = None  # of a run: one for each thread of each

    @property
    def thumb(self) -> float | None:
        given = self.final and self.score is not None and scores.kind_of(self.source or "", self.score) == "thumb"
        return self.score if given else None

    @property
    def answered(self) -> bool:
        """An empty reply may be returned, but is no answer."""
        return self.agent in self.replied


def summary_of(task: LoggedTask, corrections: Corrections) -> EpisodeSummary:
    record, run, _ = task
    if run is None:
        return _summary(record, None, corrections)
    threads = (summary for attempt in run.attempts for summary in _threads(attempt, corrections))
    attempts = tuple(replace(summary, time=record.episode.time) for summary in threads)  # as filters date them
    return replace(_summary(record, run, corrections), attempts=attempts)


def attempts_of(summaries: Iterable[EpisodeSummary]) -> list[EpisodeSummary]:
    """What tables by agent, type or plan count, since a run's attempts and threads may each have their own."""
    return [each for summary in summaries for each in ((summary,) if summary.attempts is None else summary.attempts)]


def _threads(attempt: RunAttempt, corrections: Corrections) -> Iterator[EpisodeSummary]:
    episodes, main = {call.position: call.episode for call in attempt.calls}, main_thread(attempt.traces)
    for thread, trace in attempt.traces.items():
        feedback = attempt.record.feedback if attempt.record and thread == main else {}
        first = _summary(
            EpisodeWithFeedback(episodes[trace.position], feedback, trace.position, None), None, corrections
        )
        agents = {"agent": trace.agent, "plan": trace.replied, "replied": trace.replied}
        yield replace(first, **agents, cost=trace.cost, latency=trace.latency)


def _summary(record: EpisodeWithFeedback, run: LoggedRun | None, corrections: Corrections) -> EpisodeSummary:
    episode, given = record.episode, effective_feedback(record, corrections.invalidations)
    first, calls = episode.steps[0] if episode.steps else None, episode.context.calls
    unlearned = rolled_back(episode.member, record.position, corrections.invalidations)
    agent, plan = episode.agent, tuple([step.action for step in episode.steps])
    replied = tuple([step.action for step in episode.steps if step.failure is None])
    is_over = record.next is None and not (run and run.attempts[-1].waiting)
    if run is not None:
        agent, plan, replied = run.agent, run.agents, tuple(dict.fromkeys(replied))
    return EpisodeSummary(
        id=episode.id,
        position=record.position,
        time=episode.time,
        task_type=type_of(episode.context),
        group=episode.context.group,
        agent=agent,
        plan=plan,
        replied=replied,
        offered=first.offered if first else (),
        cost=episode.cost,
        cold_cost=episode.cost - episode.steady_cost,
        latency=episode.latency,
        release=episode.release,
        assignments=episode.assignments,
        unit=episode.unit,
        explored=strayed(episode),
        probability=first.probability if first else None,
        score=scores.overall(given.score, corrections.weights.get(episode.member)) if given else None,
        source=given.source if given else None,
        final=given is not None and given.done and not given.unbounded,
        continued=record.next is not None,
        unlearned=unlearned,
        teachable=episode.learn and episode.returned is not None and is_over,
        calls=len(run.calls) if run else 1,
        run=episode.run.key if episode.run else None,
        shown=len(first.ranking) / len(first.offered) if first and first.ranking else None,
        doubt=1 - max(first.chances[0], episode.stop_probability if calls else 0) if first and first.chances else 0.5,
        previous=calls[-1].tool if calls else None,
        used=given.used.tool if given and given.used else None,
    )


def grouped(
    summaries: Iterable[EpisodeSummary], key: Callable[[EpisodeSummary], K | None]
) -> dict[K, list[EpisodeSummary]]:
    """The largest group first. Those with no key are left out."""
    groups: defaultdict[K, list[EpisodeSummary]] = defaultdict(list)
    for summary in summaries:
        if (name := key(summary)) is not None:
            groups[name].append(summary)
    return dict(sorted(groups.items(), key=lambda group: -len(group[1])))


def row_of(task: LoggedTask, corrections: Corrections, *, text: bool, priced: bool) -> dict[str, Any]:
    summary, (record, run, _) = summary_of(task, corrections), task
    copied = ("id", "position", "time", "task_type", "agent", "plan", "score", "source", "release", "explored")
    return {
        **{name: getattr(summary, name) for name in (*copied, "probability")},
        "text": clipped(record.episode.text, IN_A_ROW if text else 0),
        "failures": run.failures if run else len(summary.plan) - len(summary.replied),
        "run": run
        and {"name": run.main.place.name if text else None, "calls": len(run.calls), "attempts": len(run.attempts)},
        "cost": summary.cost if priced else None,
        "latency": summary.latency if priced else None,
    }
