"""Tool loops that are being shadowed. Each becomes one pair, in the order that they began.

In the order that they ended, a proof would meet short loops first, and could pass on those.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from msgspec import Struct

from whonext.core.records import Drawn, Episode, Round, Shadow
from whonext.rollouts.paired.pairs import LOST, Pair, Pairs
from whonext.rollouts.paired.segments import segment_of

MAX_TOOLS = 1000
MAX_PAUSE = 300  # seconds between rounds. What comes later is not shadowed, so no plan may have it
QUIET = 2 * MAX_PAUSE  # with no round, after which a loop is taken to have ended
MAX_PASSED = 500  # loops that are remembered, in case their draw is logged after their rounds
MAX_BEHIND = 50  # loops that have ended, and wait for one that began before them
DIVERGED = 4  # rounds of a loop with other calls than the baseline's. Nobody would rate more, so it is lost
LATEST, TOO_MANY = 10, 4  # loops, and those of them that diverged


class Sample(NamedTuple):
    """A task or a loop that was shadowed."""

    id: str
    segment: str
    request: str
    time: float
    serial: int
    proofs: dict[int, bool]
    watch: bool
    panel: bool
    graded: bool
    ratable: bool  # its conversation was kept

    @classmethod
    def of(cls, episode: Episode, shadow: Shadow) -> Sample:
        id = episode.round.loop if shadow.in_loop and episode.round else episode.id
        about = id, segment_of(episode.context.task_type, shadow.kind), shadow.request, episode.time, shadow.serial
        return cls(*about, shadow.proofs, shadow.watch, shadow.panel, shadow.graded, shadow.messages is not None)


class Loop(Struct):
    drawn: Drawn
    time: float  # of its latest round
    sample: Sample | None = None
    last: int = 0  # the number of that round
    waits: bool = True  # its reply called a tool whose results do come back
    calls: bool = True  # it called any
    shadowed: set[int] = set()
    kinds: set[str] = set()  # of its later rounds
    differing: int = 0  # rounds in which no other agent made the baseline's calls
    rounds: dict[int, Pairs] = {}  # by proof
    gaps: set[int] = set()  # proofs that got no pair from some round

    @property
    def has_diverged(self) -> bool:
        return self.differing >= DIVERGED

    @property
    def is_whole(self) -> bool:
        return len(self.shadowed) > self.last

    @property
    def has_ended(self) -> bool:
        return self.has_diverged or (self.is_whole and not self.waits)

    def pairs(self) -> dict[int, Pairs]:
        """By proof. With a round missing, the others can count against the plan, and never for it."""
        found = {}
        for since, rounds in self.rounds.items():
            is_whole = self.is_whole and since not in self.gaps
            if self.has_diverged:
                rounds.note_round("", LOST)
            elif len(rounds) and not is_whole:
                rounds.note_round("", Pair(0.0, 0.0, size=0.0))
            if len(rounds) or is_whole:
                found[since] = rounds
        return found


class Loops(Struct):
    answered: dict[str, None] = {}  # tools whose results have come back. A call of any other is a task's last word
    open: dict[str, Loop] = {}  # by id, oldest first
    passed: dict[str, int] = {}  # the latest round of others, by id
    diverged: list[bool] = []  # for each of the latest, since a plan last changed
    length: float = 1.0  # rounds, lately

    @property
    def keep_diverging(self) -> bool:
        return sum(self.diverged) >= TOO_MANY

    @property
    def owed(self) -> float:
        """Rounds that the open loops, and one more, are likely to have yet."""
        going = (loop for loop in self.open.values() if not loop.has_ended)
        return self.length + sum(max(self.length - len(loop.shadowed), 1.0) for loop in going)

    def begin(self, drawn: Drawn) -> None:
        self.open[drawn.id] = Loop(drawn, drawn.time, last=self.passed.pop(drawn.id, 0))

    def add_task(self, round: Round, time: float) -> None:
        """Whether or not it will be shadowed."""
        if len(self.answered) < MAX_TOOLS:
            self.answered |= dict.fromkeys(round.results)
        if self._note_round(round, time) is None and round.number:
            self.passed[round.loop] = round.number
            if len(self.passed) > MAX_PASSED:
                del self.passed[next(iter(self.passed))]
        if not round.calls:
            step = 0.5 if round.number >= self.length else 0.1  # too low a guess would overspend
            self.length += step * (round.number + 1 - self.length)

    def _note_round(self, round: Round, time: float) -> Loop | None:
        if (loop := self.open.get(round.loop)) is not None and round.number >= loop.last:
            loop.last, loop.time, loop.calls = round.number, max(loop.time, time), bool(round.calls)
            loop.waits = not self.answered.keys().isdisjoint(round.calls) or len(self.answered) >= MAX_TOOLS
        return loop

    def add_shadow(self, episode: Episode, shadow: Shadow, pairs: Mapping[int, Pair | None]) -> None:
        """`episode` has the shadow steps after its own, and `pairs` is by proof."""
        if episode.round is None or (loop := self._note_round(episode.round, episode.time)) is None:
            return
        sample = Sample.of(episode, shadow)
        loop.sample = sample if loop.sample is None or sample.ratable else loop.sample
        loop.shadowed.add(episode.round.number)
        if episode.round.number and None not in pairs.values():
            loop.kinds.add(episode.round.own_kind)
        replies = [step for step in episode.steps if step.failure is None]
        if episode.round.calls and len(replies) > 1 and not any(each.is_alike(replies[0]) for each in replies[1:]):
            loop.differing += 1
        for since, pair in pairs.items():
            rounds = loop.rounds.setdefault(since, Pairs())
            if pair is None:
                loop.gaps.add(since)
            else:
                rounds.note_round(episode.id, pair)

    def ended(self, now: float) -> Iterator[Loop]:
        """Takes out those whose turn it is."""
        behind = len([loop for loop in self.open.values() if loop.has_ended]) if len(self.open) > MAX_BEHIND else 0
        for id, loop in [*self.open.items()]:
            if loop.has_ended or now - loop.time > QUIET:
                del self.open[id]
                self.diverged = [*self.diverged[1 - LATEST :], loop.has_diverged]
                behind -= 1
                yield loop
            elif behind < MAX_BEHIND:
                return
