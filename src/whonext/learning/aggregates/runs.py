"""The latest runs, as a fold of the log: where each stands, and when its outcome is ready to be learned.

A run never says that it is over. It is taken to be once it has a score, and another run has begun since. It waits
longer where scored runs have been seen to go on, and a failed one does where failed runs are tried again.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from whonext.core.erasure import steps_without_text
from whonext.core.policy import Handover, Label, RunOutcome
from whonext.core.records import Episode, RunCall, Step
from whonext.core.store import DAY

MAX_RUNS = 1000  # a score for an older one is learned from its first call
MAX_THREADS = 64
MAX_OVERLAP = 50
MAX_ATTEMPTS = 3  # the latest of a thread's, which are all that count
PASS_MARK = 0.5
RETRIED = 0.3  # from this share of failed runs on, a retry is expected
MEMORY = 0.98  # for each failed run


class Boundary(Enum):
    NONE = auto()
    ATTEMPT = auto()
    RUN = auto()


def boundary_before(call: RunCall, attempt: str, idle: float, *, scored: bool) -> Boundary:
    """What a call begins, given the latest attempt under its key, which has been `idle` for so many seconds.

    Calls that set out together have ids of their own, so a new id begins something only after a score.
    """
    if idle >= DAY:
        return Boundary.RUN
    if call.id == attempt or not scored:
        return Boundary.NONE
    return Boundary.ATTEMPT if call.retry else Boundary.RUN


class Trace(Struct, frozen=True):
    """One thread's replies in one attempt. Tables by agent, type or plan count it once, as they would a lone task."""

    agent: str = ""  # whose reply was the last
    replied: tuple[str, ...] = ()  # in the order in which they first did
    cost: float = 0.0
    latency: float = 0.0
    position: int = 0  # of its first call
    calls_tools: bool = False

    def after(self, episode: Episode, call: RunCall, position: int) -> Trace:
        replied = [step.action for step in episode.steps if step.failure is None and step.action not in self.replied]
        return Trace(
            agent=episode.agent or self.agent,
            replied=(*self.replied, *replied),
            cost=self.cost + episode.cost,
            latency=self.latency + episode.latency,
            position=self.position or position,
            calls_tools=self.calls_tools or call.waiting,
        )


def main_thread(traces: Mapping[str, Trace]) -> str | None:
    """The one that has its attempt's score. A client may make small calls of its own before the agent's."""
    return min(traces, key=lambda thread: (not traces[thread].calls_tools, traces[thread].position), default=None)


class Thread(Struct):
    """Its first call stands for it. `steps` has one for each attempt, at that attempt's cost so far."""

    first: Episode
    steps: list[Step]
    attempt: str  # the id of the last
    agent: str  # who has it now
    calls: int = 0  # by that agent
    spent: float = 0.0
    signals: list[str] = []  # on which it was left with that agent
    handovers: list[Handover] = []  # each with the attempt's cost before it
    asked: str = ""
    observed: int = 0  # steps
    trace: Trace = Trace()
    rating: tuple[float, bool] | None = None  # its attempt's score, and whether that is a thumb, if it is the main one


class Run(Struct):
    id: str  # of the latest attempt
    first: Episode
    position: int  # in the log
    latest: str  # the id of its last episode
    time: float
    threads: dict[str, Thread] = {}
    spent: float = 0.0  # by all attempts
    score: Label | None = None  # of the latest attempt
    scored_at: int = 0  # so many runs had begun by then
    active_at: int = 0  # and by its last call
    counted: bool = False  # by a trial
    taught: bool = False

    @property
    def failed(self) -> bool:
        return self.score is not None and self.score.value < PASS_MARK

    def boundary_before(self, episode: Episode, call: RunCall) -> Boundary:
        return boundary_before(call, self.id, episode.time - self.time, scored=self.score is not None)


class Settled(NamedTuple):
    run: Run
    outcomes: list[RunOutcome]


class RunTotals(Struct):
    """Of all runs, for reports."""

    calls: int = 0
    cost: float = 0.0
    rated: int = 0  # attempts
    score: float = 0.0
    retried: int = 0  # those of them that another attempt followed, whose score is no longer their run's
    retried_score: float = 0.0
    further_threads: int = 0  # past the first of each run


class Runs(Struct):
    totals: RunTotals = field(default_factory=RunTotals)
    count: int = 0  # with their retries as one
    latest: dict[str, Run] = {}  # by key, the longest idle first
    ready: dict[str, None] = {}  # keys of those that may be over
    costs: dict[str, float] = {}  # of a thread, by the agent that began it: a running mean
    failures: float = 0.0
    retries: float = 0.0
    patience: float = 0.0  # runs that may begin between a failure and its retry
    overlap: int = 0  # and between two calls of a run that has a score already

    @property
    def are_retried(self) -> bool:
        return self.retries > RETRIED * self.failures

    def find(self, key: str, now: float) -> Run | None:
        run = self.latest.get(key)
        return run if run is not None and now - run.time < DAY else None

    def begins_anew(self, episode: Episode, call: RunCall) -> bool:
        run = self.latest.get(call.key)
        return run is None or run.boundary_before(episode, call) is Boundary.RUN

    def scored_thread(self, call: RunCall) -> Thread | None:
        """None if the run is forgotten, or this attempt is not the one that awaits a score."""
        run = self._awaiting(call)
        threads = {name: each for name, each in run.threads.items() if each.attempt == run.id} if run else {}
        main = main_thread({name: each.trace for name, each in threads.items()})
        return None if main is None else threads[main]

    def settle(self, ending: str, now: float) -> Iterator[Settled]:
        """Before a run begins under the key `ending`."""
        self.count += 1
        for key in [*self.ready]:
            run = self.latest[key]
            awaited = run.failed and self.are_retried and self.count - run.scored_at <= 2 * self.patience
            if not (awaited or self.count - run.active_at <= self.overlap):
                del self.ready[key]
                yield self._settled(run)
        while (key := ending if ending in self.latest else next(iter(self.latest), "")) and (
            key == ending or len(self.latest) >= MAX_RUNS or not self.find(key, now)
        ):
            self.ready.pop(key, None)
            yield self._settled(self.latest.pop(key))

    def add(self, episode: Episode, call: RunCall, position: int) -> tuple[Thread, Trace] | None:
        """Gives the call's thread and what its trace was before, unless it has had no reply in this attempt."""
        run = self.latest.pop(call.key, None) or Run(call.id, _bare(episode), position, episode.id, episode.time)
        self.latest[call.key] = run
        self.totals.calls += 1
        self.totals.cost += episode.cost
        if run.score is not None and run.boundary_before(episode, call) is Boundary.ATTEMPT:
            self.totals.retried += 1
            self.totals.retried_score += run.score.value
            self.retries += 1
            self.patience = max(MEMORY * self.patience, self.count - run.scored_at)
            self.ready.pop(call.key, None)
            run.id, run.score, run.taught = call.id, None, False
        if run.score is not None:
            self.overlap = min(max(self.overlap, 2 * (self.count - run.active_at)), MAX_OVERLAP)
        run.active_at = self.count
        run.latest, run.time, run.spent = episode.id, episode.time, run.spent + episode.cost
        thread = run.threads.get(call.thread)
        going_on = thread is not None and thread.attempt == run.id
        if episode.returned is not None and not going_on:
            (step,) = steps_without_text([episode.steps[episode.returned]])
            step = replace(step, cost=0.0, latency=0.0, answer_id=None, check=None, failure=None, rivals=())
            steps = [*(thread.steps[1 - MAX_ATTEMPTS :] if thread else ()), step]
            unseen = len(thread.steps) - thread.observed if thread else 0
            thread = Thread(_bare(episode), steps, run.id, step.action, observed=max(len(steps) - 1 - unseen, 0))
            if run.threads and call.thread not in run.threads:
                self.totals.further_threads += 1
            run.threads[call.thread] = thread
        if thread is None or thread.attempt != run.id:
            return None
        _go_on(thread, episode, call)
        if run.taught and thread.observed == len(thread.steps):  # it was not over, so its cost is observed again
            thread.observed, self.ready[call.key] = thread.observed - 1, None
        if call.key == call.id and not call.waiting:  # a tool loop with no name has ended
            self.ready[call.key] = None
        before = thread.trace
        if episode.returned is not None:
            thread.trace = before.after(episode, call, position)
        return thread, before

    def add_score(self, call: RunCall, label: Label) -> Run | None:
        """None if the run is forgotten, or has gone on to another attempt."""
        if (run := self._awaiting(call)) is None:
            return None
        run.score, run.scored_at, self.ready[call.key] = label, self.count, None
        if run.failed:
            self.failures, self.retries = MEMORY * self.failures + 1, MEMORY * self.retries
        for thread in run.threads.values():
            if thread.attempt == run.id:
                thread.steps[-1] = replace(thread.steps[-1], check=label.value)
        return run

    def _awaiting(self, call: RunCall) -> Run | None:
        run = self.latest.get(call.key)
        return None if run is None or run.score is not None or call.id < run.id else run

    def _settled(self, run: Run) -> Settled:
        outcomes = []
        for thread in run.threads.values():
            # Where failures are tried again, an attempt's score is a check that says whether to go on.
            steps = [replace(step, check=step.check if self.are_retried else None) for step in thread.steps]
            new, thread.observed, last = len(steps) - thread.observed, len(steps), steps[-1]
            scored = run.score is not None and not run.taught and thread.attempt == run.id
            label = replace(run.score, step=len(steps) - 1) if run.score and scored else None
            handovers = tuple(replace(each, cost=last.cost - each.cost) for each in thread.handovers)
            if new:
                usual = self.costs.get(last.action, last.cost)
                self.costs[last.action] = usual + 0.1 * (last.cost - usual)
            if new or label:
                episode = replace(thread.first, steps=tuple(steps), returned=len(steps) - 1)
                outcomes.append(RunOutcome(episode, new, label, handovers))
        run.taught = run.score is not None
        return Settled(run, outcomes)


def _bare(episode: Episode) -> Episode:
    steps = () if episode.agent is None else (Step(episode.agent, 1.0, ()),)
    episode = replace(episode, text=None, transcript=None, users=(), erased=False, handle=None, run=None)
    return replace(episode, steps=steps, returned=0 if steps else None, stop_offered=())


def _go_on(thread: Thread, episode: Episode, call: RunCall) -> None:
    step, agent = thread.steps[-1], episode.agent or thread.agent
    if call.signal is not None:
        thread.signals.append(call.signal)
        thread.handovers.append(Handover(thread.agent, call.signal, agent, step.cost))
    if agent != thread.agent:
        thread.agent, thread.calls, thread.spent, thread.signals = agent, 0, 0.0, []
    thread.steps[-1] = replace(step, cost=step.cost + episode.cost, latency=step.latency + episode.latency)
    thread.calls, thread.spent, thread.asked = thread.calls + 1, thread.spent + episode.cost, call.asked
