"""A run, put together from its calls in the log. Whatever counts tasks counts it once."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from whonext.core.episode import unit_of
from whonext.core.records import Episode, RunCall, Step
from whonext.core.store import Store
from whonext.core.task import TOKEN_COUNTS
from whonext.learning.aggregates.runs import Boundary, Trace, boundary_before, main_thread
from whonext.learning.feedback import EpisodeWithFeedback, load_episodes

MAX_CACHED = 200_000  # calls
_NAME_DIGEST = len(unit_of(""))


class Call(NamedTuple):
    episode: Episode
    place: RunCall
    position: int


class Stretch(NamedTuple):
    """One agent's steps in a row, in one thread. Each is a call, and an index into its steps."""

    thread: str
    agent: str
    steps: list[tuple[Call, int]]
    follows: str | None  # the agent that had the thread before


@dataclass
class RunAttempt:
    calls: list[Call] = field(default_factory=list)
    record: EpisodeWithFeedback | None = None  # of the call that holds its score. None if nothing replied

    @property
    def cost(self) -> float:
        return sum(call.episode.cost for call in self.calls)

    @property
    def final(self) -> Step | None:
        """The last reply that called no tool, or else the last."""
        replies = ((call.place.waiting, _reply(call.episode)) for call in reversed(self.calls))
        return min((each for each in replies if each[1]), key=lambda each: each[0], default=(False, None))[1]

    @property
    def waiting(self) -> bool:
        return bool(self.calls) and self.calls[-1].place.waiting

    def boundary_before(self, call: Call) -> Boundary:
        scored = self.record is not None and any(position < call.position for position in self.record.feedback)
        idle = call.episode.time - self.calls[-1].episode.time
        return boundary_before(call.place, self.calls[0].place.id, idle, scored=scored)

    @cached_property
    def traces(self) -> dict[str, Trace]:
        """By thread, of those that had a reply."""
        traces: dict[str, Trace] = {}
        for episode, place, position in self.calls:
            if episode.returned is not None:
                traces[place.thread] = traces.get(place.thread, Trace()).after(episode, place, position)
        return traces

    @cached_property
    def stretches(self) -> list[Stretch]:
        """In the order in which they began."""
        found: list[Stretch] = []
        latest: dict[str, Stretch] = {}
        for call in self.calls:
            thread = call.place.thread
            for index, step in enumerate(call.episode.steps):
                if (last := latest.get(thread)) is None or last.agent != step.agent:
                    latest[thread] = Stretch(thread, step.agent, [], last.agent if last else None)
                    found.append(latest[thread])
                latest[thread].steps.append((call, index))
        return found


@dataclass(eq=False)
class LoggedRun:
    attempts: list[RunAttempt]

    @cached_property
    def calls(self) -> list[Call]:
        return [call for attempt in self.attempts for call in attempt.calls]

    @cached_property
    def main(self) -> Call:
        """The main thread's first call."""
        thread = main_thread(self.attempts[0].traces)
        return next(call for call in self.calls if thread in (None, call.place.thread))

    @property
    def agent(self) -> str | None:
        """The last to reply in the main thread of the last attempt that had a reply."""
        for attempt in reversed(self.attempts):
            if (thread := main_thread(attempt.traces)) is not None:
                return attempt.traces[thread].agent
        return None

    @property
    def stretches(self) -> list[Stretch]:
        return [stretch for attempt in self.attempts for stretch in attempt.stretches]

    @property
    def agents(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(stretch.agent for stretch in self.stretches))

    @property
    def failures(self) -> int:
        return sum(step.failure is not None for call in self.calls for step in call.episode.steps)

    def attempt_of(self, id: str) -> RunAttempt:
        return next(each for each in self.attempts if any(call.episode.id == id for call in each.calls))

    @cached_property
    def record(self) -> EpisodeWithFeedback:
        """The run as one task, with a step for each stretch. Its id and feedback are the last attempt's."""
        first, scored = self.calls[0], self.attempts[-1].record
        final = next(filter(None, (attempt.final for attempt in reversed(self.attempts))), None)
        parts = [[call.episode.steps[at] for call, at in stretch.steps] for stretch in self.stretches]
        returned = next((at for at, part in enumerate(parts) if any(step is final for step in part)), None)
        steps = [merged(part) for part in parts]
        if final is not None and returned is not None:
            steps[returned] = replace(steps[returned], text=final.text, answer=final.answer)
        episode = replace(
            self.main.episode,
            id=(scored.episode if scored else self.attempts[-1].calls[0].episode).id,
            time=first.episode.time,
            steps=tuple(steps),
            returned=returned,
            ended=self.calls[-1].episode.ended,
            overhead=sum(call.episode.overhead for call in self.calls),
        )
        feedback = {at: each for at, each in scored.feedback.items() if each.step is None} if scored else {}
        return EpisodeWithFeedback(episode, feedback, first.position, None)


class RunReader:
    """Reads each name's calls once, up to a log position. Make one for each report."""

    def __init__(self, store: Store, head: int = sys.maxsize) -> None:
        self._store, self._head = store, head
        self._runs: dict[str, LoggedRun] = {}  # by the id of each call

    def of(self, episode: Episode) -> LoggedRun | None:
        """None for a task that is in no run, or that was pruned meanwhile."""
        if episode.run is None:
            return None
        if episode.id not in self._runs:
            if len(self._runs) > MAX_CACHED:
                self._runs.clear()
            for run in self._read(episode, episode.run):
                self._runs.update((call.episode.id, run) for call in run.calls)
        return self._runs.get(episode.id)

    def _read(self, episode: Episode, place: RunCall) -> Iterator[LoggedRun]:
        """Other owners and teams may use the same name."""
        calls = [
            Call(entry, entry.run, position)
            for position, entry in self._store.in_run(place.id[:_NAME_DIGEST], sys.maxsize)
            if isinstance(entry, Episode) and entry.run is not None and position <= self._head
            if (entry.run.key, entry.owner, entry.member) == (place.key, episode.owner, episode.member)
        ]
        calls.sort(key=lambda call: call.position)
        holders = {call.place.id: call.episode.id for call in reversed(calls) if call.episode.returned is not None}
        records = load_episodes(self._store, [*holders.values()])
        return _split(calls, {id: records[holder] for id, holder in holders.items() if holder in records})


def merged(steps: Sequence[Step]) -> Step:
    """The first one's choice, at the cost of them all. It has failed only if they all did."""
    failed = all(step.failure for step in steps)
    return replace(
        steps[0],
        cost=sum(step.cost for step in steps),
        latency=sum(step.latency for step in steps),
        **{name: sum(getattr(step, name) for step in steps) for name in TOKEN_COUNTS},
        estimated=any(step.estimated for step in steps),
        failure=steps[0].failure if failed else None,
        error=steps[0].error if failed else None,
        together=False,
        text=None,
        answer=None,
        answer_id=None,
        check=None,
    )


def _reply(episode: Episode) -> Step | None:
    return None if episode.returned is None else episode.steps[episode.returned]


def _split(calls: Sequence[Call], records: dict[str, EpisodeWithFeedback]) -> Iterator[LoggedRun]:
    runs: list[list[RunAttempt]] = []
    attempts: dict[str, RunAttempt] = {}
    for call in calls:
        if (attempt := attempts.get(call.place.id)) is None:
            boundary = runs[-1][-1].boundary_before(call) if runs else Boundary.RUN
            if boundary is Boundary.RUN:
                runs.append([])
            if boundary is not Boundary.NONE:
                runs[-1].append(RunAttempt())
            attempt = attempts[call.place.id] = runs[-1][-1]
            if (record := records.get(call.place.id)) and not (attempt.record and attempt.record.feedback):
                attempt.record = record if record.feedback else attempt.record or record
        attempt.calls.append(call)
    return map(LoggedRun, runs)
