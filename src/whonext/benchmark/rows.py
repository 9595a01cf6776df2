"""A benchmark's rows, and what the log has of each. A row's id comes from its content, so it is paid for once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from whonext.core.episode import content_key, unit_of
from whonext.core.policy import Comparison
from whonext.core.records import Failure, Feedback, JudgeCall, Shadow, Step
from whonext.core.scores import JUDGE, overall
from whonext.core.task import Task
from whonext.datasets.tasks import TaskRow, example_of
from whonext.learning.feedback import EpisodeWithFeedback, load_episodes
from whonext.learning.invalidations import invalidations_of, valid_feedback
from whonext.learning.journal import Journal
from whonext.learning.labels import effective_by_step

NOT_ITS_FAULT: tuple[Failure, ...] = ("budget", "cancelled", "rate_limit", "outage", "denied")  # so it has no score
TRIED_AGAIN: tuple[Failure, ...] = (*NOT_ITS_FAULT, "timeout", "error")  # by the next run


@dataclass(slots=True)
class Row:
    given: TaskRow
    digest: str
    id: str
    agents: Mapping[str, str]  # the versions of those that are to answer it
    logged: tuple[Step, ...] = ()  # the reply that an app's log has, which is its first step
    skipped: frozenset[str] = frozenset()  # agents that are out of the running
    record: EpisodeWithFeedback | None = None
    feedback: list[Feedback] = field(default_factory=list)  # that was not set aside
    passed: bool = False  # the expected answer or the scorer gave no score to one of its latest replies
    judge_passed: bool = False  # the judge gave no verdict on them
    cost: float = 0.0  # dollars, over all runs

    @property
    def task(self) -> Task:
        given = self.given
        return Task(given.text, given.task_type, metadata=given.metadata, request=given.request)

    @property
    def example(self) -> str:
        return unit_of(example_of(self.given))

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.logged if self.record is None else self.record.steps

    @property
    def latest(self) -> dict[str, int]:
        """The place of each agent's last call, unless the agent has changed since. A logged reply always stands."""
        steps, logged = enumerate(self.steps), len(self.logged)
        return {step.action: at for at, step in steps if at < logged or self.agents.get(step.action) == step.version}

    @property
    def unasked(self) -> list[str]:
        steps, latest = self.steps, self.latest
        wanted = (name for name in self.agents if name not in self.skipped)
        return [name for name in wanted if name not in latest or steps[latest[name]].failure in TRIED_AGAIN]

    def comparison(self, weights: Mapping[str, float]) -> Comparison | None:
        """With each agent's last call, where that says something of the agent."""
        steps = self.steps
        places = [at for at in self.latest.values() if steps[at].failure not in NOT_ITS_FAULT]
        if self.record is None or not places:
            return None
        effective = effective_by_step(steps, None, self.feedback)
        wrong = 0.0 if effective or self.given.expected is not None else None  # the score of a call that failed
        scores = [
            overall(effective[at].score, weights) if at in effective else wrong if steps[at].failure else None
            for at in places
        ]
        episode = replace(self.record.episode, steps=tuple(steps[at] for at in places))
        return Comparison(episode, tuple(scores), len(places), panel=True, streamed=False)


def rows_of(tasks: Sequence[TaskRow], member: str, agents: Mapping[str, str]) -> list[Row]:
    """Tasks that are the same are one row."""
    rows: dict[str, Row] = {}
    for task in tasks:
        digest, id = identity_of(task, member)
        rows.setdefault(digest, Row(task, digest, id, agents))
    return [*rows.values()]


def identity_of(task: TaskRow, member: str, *more: object) -> tuple[str, str]:
    """A row's digest and its id. `more` tells it from other rows of the same task."""
    asked = task.text, task.task_type, task.request, sorted(task.metadata.items(), key=lambda item: str(item[0]))
    digest = content_key((*asked, task.expected, task.match, task.reference, *more))
    return digest, f"benchmark-{content_key((member, digest))}"


def read_back(journal: Journal, rows: Sequence[Row]) -> None:
    by_id, store = {row.id: row for row in rows}, journal.store
    records, invalidations = load_episodes(store, [*by_id]), invalidations_of(store, journal.scope)
    for id, record in records.items():
        row = by_id[id]
        row.record, row.feedback, row.cost = record, [*valid_feedback(record.feedback, invalidations).values()], 0.0
    for _, entry in store.about(*records):
        if isinstance(entry, Shadow | JudgeCall):
            row = by_id[entry.id]
            row.cost += entry.cost
            if isinstance(entry, JudgeCall):
                row.passed |= entry.source != JUDGE and entry.outcome == "unreadable"
                row.judge_passed |= entry.source == JUDGE and entry.outcome == "unreadable"
            elif any(step.failure is None for step in entry.steps):
                row.passed = row.judge_passed = False


def failures(rows: Sequence[Row]) -> dict[str, dict[str, Any]]:
    """By agent: how many rows ended with each kind of failure, and one of the errors."""
    found: dict[str, dict[str, Any]] = {}
    for row in rows:
        steps = row.steps
        for step in (steps[at] for at in row.latest.values()):
            if step.failure not in (None, "budget", "cancelled"):
                found.setdefault(step.action, {"kinds": Counter(), "error": step.error})["kinds"][step.failure] += 1
    return {name: each | {"kinds": dict(each["kinds"])} for name, each in found.items()}
