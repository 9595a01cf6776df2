"""Working out the templates of a pool of recent requests.

What a group of requests all have is its core. Where a few texts take turns beside the core, the group forks into
prompts. Where many do, or each comes once and goes, that place is a slot. A group with no fork is one template.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise, takewhile
from typing import NamedTuple

from whonext.core.sites import Template
from whonext.sites.sketch import COLON, LINE, SIZE, START, Sketch, size_of, slots_in

# Distinct requests that make a site: at any pace, with slots in its system prompt, and spread over SPAN requests.
ENOUGH, ENOUGH_WITH_SLOTS, LEAST, SPAN = 12, 30, 5, 100
INSIDE = -1  # as an anchor, anywhere
MAX_BRANCHES = 16  # more texts than this at one place are passages, and not prompts
COVER = 0.8  # of a group, by the texts that take turns
STANDS_OUT = 4  # times as often as any other text at its place
LARGE, LEFT_OVER = 0.04, 0.1  # of a group: that has a text with a slot on both sides, and that has no such text
# Sizes in bytes. People repeat greetings and questions, so a template in their message must be longer, or set apart.
SENTENCE, LONG_SENTENCE = 16, 22
OWN_SYSTEM, OWN_USER, OWN_USER_ALONE, INNER_SENTENCE = 12, 40, 20, 32
SET_APART = {COLON: 31, LINE: 18}


@dataclass(slots=True, eq=False)
class Seen:
    sketch: Sketch
    first: int  # by the count of requests
    last: int
    times: int = 1
    sender: frozenset[str] | None = None  # the names that all who sent it have in common. None if nobody gave one

    def __post_init__(self) -> None:
        self.note_sender(self.sketch)

    def note_sender(self, sketch: Sketch) -> None:
        if sketch.users:
            self.sender = frozenset(sketch.users) if self.sender is None else self.sender.intersection(sketch.users)


Group = list[Seen]
Part = Callable[[Seen], Sequence[int]]


class Branch(NamedTuple):
    members: Group
    own: frozenset[int] = frozenset()  # the text of the user's message that sets it apart


class Found(NamedTuple):
    template: Template
    members: Group
    is_settled: bool  # it has recurred enough to be a site

    @property
    def is_one_users(self) -> bool:
        """All of its requests that name a user name the same one, so its words may be that user's own."""
        named = [seen.sender for seen in self.members if seen.sender is not None]
        return bool(named and frozenset.intersection(*named))


def templates_in(pool: Iterable[Seen]) -> Iterator[Found]:
    """`pool` is oldest first."""
    waiting = [(group, frozenset[int]()) for group in _grouped(pool, lambda seen: seen.sketch.shape)]
    while waiting:
        group, forked_on = waiting.pop()
        if not group:
            continue
        system, user = _core(group, _system), _core(group, _user)
        if branches := _unrelated(group, system) or _fork(group, system, user):
            waiting += [(each.members, forked_on | each.own) for each in branches]
        else:
            yield _found(group, system, _user_template(group, user, forked_on))


def adds_to(template: Template, other: Template) -> bool:
    """It has enough text that the other lacks to be another prompt."""
    system, user = template.system - other.system, template.user - other.user
    return size_of(system) >= OWN_SYSTEM or _is_a_template(user, alone=not template.system)


def _found(group: Group, system: frozenset[int], user: frozenset[int]) -> Found:
    slots = frozenset[int]().union(*(slots_in(each, system) for each in {*map(_system, group)}))
    distinct = _variety(group, _asked if not user else _as_written)
    span = group[-1].last - group[0].first
    repeated = not user and max(seen.times for seen in group) >= ENOUGH_WITH_SLOTS
    is_settled = distinct >= (ENOUGH_WITH_SLOTS if slots else ENOUGH) or (distinct >= LEAST and span >= SPAN)
    return Found(Template(group[0].sketch.shape, system, slots, user), group, is_settled or repeated)


def _user_template(group: Group, core: frozenset[int], forked_on: frozenset[int]) -> frozenset[int]:
    """A short piece is often a slot's usual value, above all between two slots. It counts where there are no others."""
    ends, alone = _ends(group, core), not group[0].sketch.system
    inner = {piece for piece in core if piece & SIZE >= INNER_SENTENCE}
    options = (_long(ends | forked_on) | inner, ends | forked_on | inner, _long(core))
    chosen = next((each for each in options if _is_a_template(each, alone=alone)), frozenset[int]())
    return chosen if _variety(group, _as_written) > 1 else frozenset()


def _long(pieces: Iterable[int]) -> frozenset[int]:
    return frozenset(piece for piece in pieces if piece & SIZE >= LONG_SENTENCE)


def _ends(group: Group, core: frozenset[int]) -> frozenset[int]:
    """The part of the core with which the user's messages begin and end."""
    pieces = _user(group[0])
    return frozenset([*takewhile(core.__contains__, pieces), *takewhile(core.__contains__, reversed(pieces))])


def _is_a_template(user: frozenset[int], *, alone: bool) -> bool:
    size = size_of(user)
    apart = max((bonus for mark, bonus in SET_APART.items() if any(piece & mark for piece in user)), default=0)
    return size + apart >= OWN_USER or (alone and size >= OWN_USER_ALONE)


def _unrelated(group: Group, core: frozenset[int]) -> list[Branch]:
    """System prompts with no sentence in common are never one. Each goes with its commonest sentence."""
    systems = Counter(map(_system, group))
    if len(systems) == 1 or any(piece & SIZE >= SENTENCE for piece in core):
        return []
    counts = Counter[int]()
    for pieces in systems:
        counts.update({*pieces})

    def commonest(pieces: Sequence[int]) -> Hashable:
        return max(((counts[piece], piece) for piece in pieces if piece & SIZE >= SENTENCE), default=pieces)

    keys = {pieces: commonest(pieces) for pieces in systems}
    return [*map(Branch, _grouped(group, lambda seen: keys[seen.sketch.system]))]


def _fork(group: Group, system: frozenset[int], user: frozenset[int]) -> list[Branch]:
    """The one with the largest branch. Its last has the requests that are in no other. Empty where there is none."""
    forks = chain(_forks(group, _system, system), _forks(group, _user, user)) if len(group) >= STANDS_OUT else ()
    branches: list[Branch] = max(forks, key=lambda fork: max(len(each.members) for each in fork), default=[])
    taken = {seen for each in branches for seen in each.members}
    return [*branches, Branch([seen for seen in group if seen not in taken])] if branches else []


def _forks(group: Group, part: Part, core: frozenset[int]) -> Iterator[list[Branch]]:
    if len({*map(part, group)}) == 1:
        return
    holders = Counter(chain.from_iterable({*part(seen)} for seen in group))
    templated = part is _user and _is_a_template(_ends(group, core), alone=False)

    def wanders(piece: int, members: Group) -> bool:
        """It comes at other places too, as a passage in a list does."""
        return holders[piece] + holders[piece ^ LINE] > len(members)

    def branch(piece: int, members: Group) -> Branch | None:
        if len(members) < 2 or wanders(piece, members):
            return None
        own, pieces = _core(members, part) - core, part(members[0])
        at = pieces.index(piece)
        run = frozenset([*takewhile(own.__contains__, pieces[at:]), *takewhile(own.__contains__, pieces[at::-1])])
        if part is _system:
            return Branch(members) if size_of(run) >= OWN_SYSTEM else None
        enough = _long(run) if templated else _is_a_template(run, alone=not members[0].sketch.system)
        return Branch(members, run) if enough and _variety(members, _as_written) > 1 else None

    places = _places(group, part, core)
    places[INSIDE, 0] = _apart(group, part, holders)
    for (anchor, _), values in places.items():
        outermost = part is _user and anchor == START
        is_a_list = 2 * sum(len(each) for piece, each in values.items() if wanders(piece, each)) > len(group)
        pieces = [] if is_a_list else _taking_turns(group, values, outermost=outermost)
        if not pieces and (outermost or not templated):
            pieces = _standing_out(values)
        fork = [*filter(None, (branch(piece, values[piece]) for piece in pieces))]
        if len(fork) > 1 or (fork and (outermost or not templated)):  # inside a template, one is a slot's usual value
            yield fork


def _places(group: Group, part: Part, core: frozenset[int]) -> dict[tuple[int, int], dict[int, Group]]:
    """By a piece of the core, or an end, and a direction: the requests, by the other piece that comes next.

    In a user's message, only the first such place from each end counts.
    """
    places: dict[tuple[int, int], dict[int, Group]] = defaultdict(lambda: defaultdict(list))
    for seen in group:
        for step in (1, -1):
            pieces = part(seen)[::step]
            pairs = (
                (before, piece)
                for before, piece in zip((START, *pieces), pieces, strict=False)
                if piece not in core and (before in core or before == START)
            )
            for anchor, piece in dict(islice(pairs, 1 if part is _user else None)).items():
                places[anchor, step][piece].append(seen)
    return places


def _taking_turns(group: Group, values: dict[int, Group], *, outermost: bool) -> list[int]:
    """The pieces at one place, if they are few and recur. One that soon came and went is a slot's value."""
    if len(values) > MAX_BRANCHES:
        return []
    least = 2 if outermost else ENOUGH
    lasting = [
        piece
        for piece, members in values.items()
        if len(members) >= least or group.index(members[-1]) - group.index(members[0]) >= len(members)
    ]
    passing = sum(len(values[piece]) for piece in values.keys() - lasting)
    return lasting if passing <= (1 - COVER) * len(group) else []


def _standing_out(values: dict[int, Group]) -> list[int]:
    ranked = sorted(values, key=lambda piece: -len(values[piece]))[: MAX_BRANCHES + 1]
    sizes = pairwise(len(values[piece]) for piece in ranked)
    return ranked[: next((at for at, (size, below) in enumerate(sizes, 1) if size >= STANDS_OUT * below), 0)]


def _apart(group: Group, part: Part, holders: Counter[int]) -> dict[int, Group]:
    """Common sentences that never come together, wherever they stand, if they cover the group."""
    chosen, left = {}, len(group)
    taken = set[Seen]()
    for piece, times in holders.most_common():
        if times < max(LEAST, LARGE * len(group)):
            break
        if piece & SIZE >= SENTENCE and times <= left and times < len(group):
            members = [seen for seen in group if piece in part(seen)]
            if taken.isdisjoint(members):
                chosen[piece], left = members, left - times
                taken.update(members)
    return {} if left > LEFT_OVER * len(group) else chosen


def _core(group: Group, part: Part) -> frozenset[int]:
    first, *others = {*map(part, group)}
    return frozenset(first).intersection(*others)


def _variety(group: Group, key: Callable[[Seen], Hashable]) -> int:
    """The turns of one conversation differ in length, and count once. Requests with the same examples don't."""
    distinct = {(seen.sketch.turns, key(seen), seen.sketch.latest) for seen in group}
    return max(len({opening for _, opening, _ in distinct}), *Counter(turns for turns, _, _ in distinct).values())


def _grouped(pool: Iterable[Seen], key: Callable[[Seen], Hashable]) -> list[Group]:
    groups = defaultdict(list)
    for seen in pool:
        groups[key(seen)].append(seen)
    return [*groups.values()]


def _system(seen: Seen) -> Sequence[int]:
    return seen.sketch.system


def _user(seen: Seen) -> Sequence[int]:
    return seen.sketch.user


def _asked(seen: Seen) -> Hashable:
    return seen.sketch.asked


def _as_written(seen: Seen) -> Hashable:
    """A popular question is no template. A long message that never changes is, if the system prompt does."""
    sketch = seen.sketch
    return sketch.user, sketch.is_long and sketch.system
