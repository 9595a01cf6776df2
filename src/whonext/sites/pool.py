"""The latest requests of one site, or of none, and when to look for new templates among them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable

from whonext.core.sites import Template
from whonext.sites.sketch import COLON, SIZE, Sketch, fits, size_of
from whonext.sites.templates import SENTENCE, Found, Group, Seen, adds_to, templates_in
from whonext.sites.variants import RecurringLines

# A search is due when a piece at the edge of a slot has come this many times. Among strays it is tried again and again.
LOOK_AT, LOOK_AGAIN = frozenset((*range(4, 17), 20, 24, 30, 40, 50, 64, 96, 128)), 8
SUDDEN = (4, 8, 12, 16)  # times, at which a piece is new
MAX_MARKS = 10_000
# Searching is rationed, in pieces read: what a request costs beside its own, and how many may save up.
OVERHEAD, MOST_SAVED = 10, 4000
MAX_GROUP = 400


class Pool:
    """Each request pays for reading `effort` pieces."""

    def __init__(self, size: int, effort: int) -> None:
        self._size, self._effort, self._credit = size, effort, MOST_SAVED * effort
        self.seen: dict[int, Seen] = {}
        self._marks: dict[int, int] = {}

    def forget(self, found: Found) -> None:
        """It has become a site."""
        for seen in found.members:
            self.seen.pop(_key(seen.sketch), None)

    def _add(self, sketch: Sketch, tick: int) -> bool:
        """False for a repeat."""
        self._credit = min(self._credit + self._effort, MOST_SAVED * self._effort)
        if (seen := self.seen.get(key := _key(sketch))) is not None:
            seen.last, seen.times = tick, seen.times + 1
            seen.note_sender(sketch)
            return False
        self.seen[key] = Seen(sketch, tick, tick)
        if len(self.seen) > self._size:
            del self.seen[next(iter(self.seen))]
        return True

    def _count(self, marks: set[int]) -> list[int]:
        counts = self._marks
        if len(counts) > min(MAX_MARKS, 8 * self._size):
            counts.clear()
        for mark in marks:
            counts[mark] = counts.get(mark, 0) + 1
        return [counts[mark] for mark in marks]

    def _search(self, group: Group, belongs: Callable[[Sketch], bool]) -> list[Found]:
        """Another worker may have found the site of some of them meanwhile."""
        self._credit -= sum(len(seen.sketch.system) + len(seen.sketch.user) + OVERHEAD for seen in group)
        return [*templates_in(seen for seen in group if belongs(seen.sketch))]


class Strays(Pool):
    """Requests that fit no site."""

    def __init__(self) -> None:
        super().__init__(size=1500, effort=200)

    def add(self, sketch: Sketch, tick: int, belongs: Callable[[Sketch], bool]) -> Found | None:
        """The template that the request seems to have."""
        self._add(sketch, tick)
        system = sketch.system
        marks = {system[0], system[len(system) // 2], system[-1]} if system else {0}
        counts = self._count({mark ^ hash(sketch.shape) for mark in marks})
        if self._credit < 0 or not any(times in LOOK_AT or times % LOOK_AGAIN == 0 for times in counts):
            return None
        sentences = {piece for piece in system if piece & SIZE >= SENTENCE}
        related = [
            seen
            for seen in self.seen.values()
            if seen.sketch.shape == sketch.shape
            and (seen.sketch.system == system or not sentences.isdisjoint(seen.sketch.system))
        ]
        self._credit -= len(self.seen) // 4
        return _fitting(self._search(related[-MAX_GROUP:], belongs), sketch)


class SitePool(Pool):
    """A site's requests, among which a prompt that has more text than its template may turn up."""

    def __init__(self, template: Template, members: Iterable[Seen] = ()) -> None:
        super().__init__(size=128, effort=15)
        self.template = template
        self._known, self._due = template.system | template.user, False
        self.lines = RecurringLines(template)
        self._found: list[Found] = []
        self._latest = deque[set[int]](maxlen=32)  # the marks of each request
        self.seen = {_key(seen.sketch): seen for seen in [*members][-self._size :]}

    def add(self, sketch: Sketch, tick: int, belongs: Callable[[Sketch], bool]) -> Found | None:
        """The other template that the request seems to have."""
        sudden = False
        if self._add(sketch, tick):
            known = self._known
            system = [piece for piece in sketch.system if piece not in known] if self.template.slots else []
            user = [
                piece for piece in sketch.user if piece not in known and (piece & SIZE >= SENTENCE or piece & COLON)
            ]
            marks = {*system[:1], *system[-1:], *user[:1], *user[-1:]}
            counts = self._count(marks)
            self._due = self._due or not LOOK_AT.isdisjoint(counts)
            self._latest.append(marks)
            # Passages that recur by chance use up the credit, so half of it is kept for a piece that is new and common.
            sudden = any(
                len([each for each in self._latest if mark in each]) >= min(LOOK_AT)
                for mark, times in zip(marks, counts, strict=True)
                if times in SUDDEN
            )
        if self._due and self._credit >= (0 if sudden else MOST_SAVED * self._effort / 2):
            found, self._due = self._search([*self.seen.values()], belongs), False
            enough = (each for each in found if len(each.members) >= min(LOOK_AT))
            self._found = [each for each in enough if adds_to(each.template, self.template)]
        return _fitting(self._found, sketch) if self._found else None

    def forget(self, found: Found) -> None:
        super().forget(found)
        self._found = [each for each in self._found if each is not found]


def specificity(template: Template) -> tuple[bool, int]:
    """Of the templates that a request fits, the most specific is its own."""
    return bool(template.user), size_of(template.system | template.user) - len(template.slots)


def _fitting(found: Iterable[Found], sketch: Sketch) -> Found | None:
    fitting = (each for each in found if fits(each.template, sketch))
    return max(fitting, key=lambda each: specificity(each.template), default=None)


def _key(sketch: Sketch) -> int:
    return hash((sketch.shape, sketch.asked, sketch.latest, sketch.turns))
