"""Giving each call of a log its site, though a site is found only after its first calls have gone by."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from whonext.benchmark.units import Round
from whonext.core.sites import UNRECOGNISED, is_recognised
from whonext.core.task import Task

HELD, STRAYS_HELD = 64_000_000, 16_000_000  # bytes of calls that may yet get another site
PASSES = 3  # over the calls that are held, each of which may find more sites


@dataclass(slots=True)
class _Held:
    round: Round
    site: str = UNRECOGNISED
    known: int = -1  # how many sites there were when it was given that one


class Sorter:
    """Calls are located in a random order, so that a file sorted by prompt looks like live traffic."""

    def __init__(self, locate: Callable[[Task], str]) -> None:
        self._locate, self._names = locate, set[str]()

    def sort(self, rounds: Iterable[Round]) -> Iterator[tuple[str, Round]]:
        """Each of them once. A call of no site waits longer than the others, for one that is rare."""
        strays, size = deque[_Held](), 0
        for held in self._located(rounds):
            if held.site not in ("", UNRECOGNISED):
                yield held.site, held.round
                continue
            strays.append(held)
            size += held.round.size
            while size > STRAYS_HELD:
                size -= (oldest := strays.popleft()).round.size
                self._update([oldest])
                yield oldest.site, oldest.round
        self._update(strays)
        yield from ((held.site, held.round) for held in strays)

    def site_of(self, round: Round) -> str:
        if not is_recognised(name := self._locate(round.opening)):
            return UNRECOGNISED
        self._names.add(name)
        return name

    def _located(self, rounds: Iterable[Round]) -> Iterator[_Held]:
        """When the buffer is full its older half leaves, so a call gains by the sites that are found soon after it."""
        buffer, size = deque[_Held](), 0
        for each in rounds:
            buffer.append(_Held(each))
            size += each.size
            if size > HELD:
                self._settle(buffer)
                while size > HELD / 2:
                    size -= buffer[0].round.size
                    yield buffer.popleft()
        self._settle(buffer)
        while buffer:
            yield buffer.popleft()

    def _settle(self, buffer: Iterable[_Held]) -> None:
        shuffled = sorted(buffer, key=lambda held: held.round.key)
        for _ in range(PASSES):
            self._update(shuffled)

    def _update(self, calls: Iterable[_Held]) -> None:
        """Only a new site can change a call's: it takes calls that had none, or splits off from theirs."""
        last: _Held | None = None
        for held in calls:
            if held.known == len(self._names):
                continue
            if last is not None and last.round.key == held.round.key and last.site not in ("", UNRECOGNISED):
                held.site = last.site
            else:
                held.site = self.site_of(held.round)
            held.known, last = len(self._names), held
