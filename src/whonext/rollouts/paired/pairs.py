"""A pair is what the user would have got from a plan, beside what they would have got from the baseline."""

from __future__ import annotations

import copy
import math
from collections.abc import Collection, Container, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from whonext.core.policy import Comparison
from whonext.core.records import Plan, Step
from whonext.policies.cascade import Cascade

MAX_SEGMENTS = 500
ERASED = 0.0  # the time of a pair whose text is gone. Like all up to a prune, it can't be rated

Rows = NDArray[Any]  # of COLUMNS
Mask = NDArray[np.bool_]


class Pair(NamedTuple):
    """The plan's score less the baseline's lies from `low` to `high`, by all but the judge. Equal ones are settled."""

    low: float
    high: float
    judged: float = math.nan  # the difference by the judge
    size: float = 1.0  # what is known of its absolute value without people's ratings, which sizes later bets
    agreed: bool = False  # the answers are equal, and no score has told them apart
    by_person: bool = False
    baseline: int = 0  # the steps whose replies the two return
    plan: int = 0
    unlike: bool = False  # the plan's reply is unusable, or far from the baseline's in length or format

    @property
    def is_open(self) -> bool:
        return self.low != self.high and math.isnan(self.judged)


TIE, LOST = Pair(0.0, 0.0, size=0.0, agreed=True), Pair(-1.0, -1.0, unlike=True)


class Place(NamedTuple):
    """How a pair came to be in a proof. All of it is fixed before any score is known."""

    segment: int  # an index
    time: float = 0.0
    counts: bool = True  # it came after the plan's trial run, and is evidence
    uniform: bool = True  # it was drawn from all of its cohort's tasks alike
    audited: bool = False  # it is in the sample that people rate, to check the judge or to watch a plan
    served: bool = False  # the plan had traffic of its segment by then
    graded: bool = False  # its replies are free-form


_FORMATS = {"float": "<f8", "bool": "?", "int": "<u2"}
COLUMNS = np.dtype(
    [(name, _FORMATS[kind.__forward_arg__]) for part in (Pair, Place) for name, kind in part.__annotations__.items()]
)


class Played(NamedTuple):
    pair: Pair | None  # None after a failover, since an outage would otherwise look like perfect agreement
    asked: Sequence[Step]  # the plan's calls, those of a failover included
    baseline: Step


def play(plan: Plan, baseline: str, comparison: Comparison, unlike: Collection[int] = ()) -> Played | None:
    """None where the baseline gave no reply, or an agent that the plan needed was not asked. `unlike` is of steps."""
    episode, steps = comparison.episode, comparison.episode.steps
    route = Cascade.of(plan, episode.context.task_type, baseline, streamed=comparison.streamed).route(steps)
    base = Cascade((baseline,)).route(steps).returned
    if base is None or route.returned is None:
        return None
    asked = [steps[at] for at in route.asked]
    if any(step.fault == "broken" for step in asked):  # once a stream has begun, nothing can take its place
        own = [step for step in asked if step.action != baseline]
        return Played(LOST._replace(baseline=base, plan=base), own, steps[base])
    failover = route.returned == base and any(step.failure for step in asked)
    pair = None if failover else _pair(comparison, route.returned, base)
    if failover and any(step.fault == "refusal" for step in asked):  # that is the plan's own doing, and no outage
        pair = LOST._replace(baseline=base, plan=base)
    if pair is not None and pair.plan in unlike:
        pair = pair._replace(unlike=True)
    # The check is of use only to the plan, but a step's cost includes it.
    return Played(pair, asked, steps[base])


def _pair(comparison: Comparison, ours: int, base: int) -> Pair:
    steps = comparison.episode.steps
    reply, theirs = steps[ours], steps[base]
    if ours == base:
        return TIE._replace(baseline=base, plan=base)
    if reply.is_unusable:
        return LOST._replace(baseline=base, plan=ours)
    agreed = reply.is_alike(theirs)
    rated, scored, verdicts = (
        (scores[ours], scores[base]) if scores else (None, None)
        for scores in (comparison.rated, comparison.scored, comparison.judged)
    )
    # A scorer that has scored only one of the two has yet to score the other, or has failed to.
    if agreed and scored == (None, None) and (None in rated or rated[0] == rated[1]):
        return TIE._replace(baseline=base, plan=ours)
    # A scorer's scale is not a person's, so a pair is of one kind where it can be.
    whole = [both for both in (rated, scored) if None not in both]
    score, base_score = whole[0] if whole else (comparison.trusted[ours], comparison.trusted[base])
    low = (0.0 if score is None else score) - (1.0 if base_score is None else base_score)
    high = (1.0 if score is None else score) - (0.0 if base_score is None else base_score)
    verdict, base_verdict = verdicts
    judged = math.nan if agreed or verdict is None or base_verdict is None else verdict - base_verdict
    automatic = judged if scored[0] is None or scored[1] is None else scored[0] - scored[1]
    size = abs(automatic) if not math.isnan(automatic) else 0.0 if agreed else 1.0
    return Pair(low, high, judged, size, agreed and low <= 0 <= high, None not in rated, base, ours)


class Pairs(Struct):
    """In the order that they came. A rating, or a correction of one, replaces a pair where it stands."""

    packed: bytearray = bytearray()
    ids: list[str] = []  # the episodes', and for a tool loop, its first round's
    rounds: dict[str, Pairs] = {}  # by tool loop: those that are no ties

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def rows(self) -> Rows:
        return np.frombuffer(bytes(self.packed), COLUMNS)

    @property
    def rounds_each(self) -> float:
        """That there are to rate, in a pair that is no tie."""
        counts = [len(rounds) for rounds in self.rounds.values() if len(rounds)]
        return sum(counts) / len(counts) if counts else 1.0

    @property
    def worst(self) -> Pair:
        """Of a loop's rounds. The judge has settled the loop only if it, or a rating, has settled each of them."""
        if not len(rows := self.rows[~self.rows["agreed"]]):
            return TIE
        judged = lowest(rows).min() if is_judged(rows).any() and not is_open(rows).any() else math.nan
        low, high, size = rows["low"].min(), rows["high"].min(), rows["size"].max()
        by_person, unlike = bool(rows["by_person"].any()), bool(rows["unlike"].any())
        return Pair(float(low), float(high), float(judged), float(size), by_person=by_person, unlike=unlike)

    def add(self, id: str, pair: Pair | Pairs, place: Place) -> None:
        """A tool loop is given as its rounds."""
        if isinstance(pair, Pairs):
            self.rounds[id], pair = copy.deepcopy(pair), pair.worst
        self.packed += np.array((*pair, *place), COLUMNS).tobytes()
        self.ids.append(id)

    def amend(self, id: str, pair: Pair, round: str | None = None) -> Pair:
        """`round` is an episode's id, if `id` is a loop's. Gives the pair as it now stands."""
        if round is not None and id in self.rounds:
            self.rounds[id].note_round(round, pair)
            pair = self.rounds[id].worst
        rows = np.frombuffer(self.packed, COLUMNS)
        at = self.ids.index(id)
        rows[at] = (*pair, *rows[at].item()[len(pair) :])
        return pair

    def note_round(self, id: str, pair: Pair) -> None:
        if id in self.ids:
            self.amend(id, pair)
        elif not pair.agreed:
            self.add(id, pair, Place(0))

    def erase(self, ids: Container[str]) -> None:
        rows = np.frombuffer(self.packed, COLUMNS)
        rows["time"][np.array([id in ids for id in self.ids], bool) & ~is_rated(rows)] = ERASED

    def remove(self, at: int) -> None:
        self.rounds.pop(self.ids[at], None)
        del self.packed[at * COLUMNS.itemsize : (at + 1) * COLUMNS.itemsize], self.ids[at]

    def steps_to_rate(self, places: Iterable[int]) -> dict[str, tuple[int, ...]]:
        """By episode. Each round of a loop is rated by itself."""
        rows, steps = self.rows, dict[str, tuple[int, ...]]()
        for at in places:
            if (rounds := self.rounds.get(self.ids[at])) is None:
                steps[self.ids[at]] = int(rows[at]["baseline"]), int(rows[at]["plan"])
            else:
                steps |= rounds.steps_to_rate(np.flatnonzero(~is_rated(rounds.rows)).tolist())
        return steps


def whole(pair: Pair | Pairs) -> Pair:
    return pair.worst if isinstance(pair, Pairs) else pair


def among(segments: NDArray[np.uint16], wanted: Collection[int]) -> Mask:
    """As `np.isin`, which is slow to set up."""
    table = np.zeros(MAX_SEGMENTS, bool)
    table[[*wanted]] = True
    return table[segments]


def is_judged(rows: Rows) -> Mask:
    judged: Mask = ~np.isnan(rows["judged"])
    return judged


def is_rated(rows: Rows) -> Mask:
    """It is a tie, or is settled by better than the judge."""
    rated: Mask = rows["low"] == rows["high"]
    return rated


def is_open(rows: Rows) -> Mask:
    return ~(is_rated(rows) | is_judged(rows))


def is_graded(rows: Rows) -> bool:
    """Most of them are."""
    return bool(2 * rows["graded"].sum() > len(rows))


def reached(rows: Rows) -> Rows:
    """As far as people have come in rating them, with those that they skipped on the way.

    Past that, only ties and unusable replies are settled, which are no fair sample.
    """
    rated = is_rated(rows)
    in_turn = is_judged(rows) if is_judged(rows).any() else ~rows["agreed"]  # what the judge missed is offered early
    last = np.flatnonzero(rated & rows["by_person"] & in_turn).max(initial=-1)
    waiting = last + 1 + np.flatnonzero(~rated[last + 1 :])
    return rows[: waiting[0]] if len(waiting) else rows


def ratings_in(rows: Rows) -> NDArray[np.float64]:
    """The differences that are settled by better than the judge."""
    rows = reached(rows) if is_graded(rows) else rows
    ratings: NDArray[np.float64] = rows["low"][is_rated(rows)]
    return ratings


def lowest(rows: Rows) -> NDArray[np.float64]:
    """What a proof counts: the judge's verdict where there is one, and an open pair as lost."""
    return np.where(is_judged(rows), rows["judged"], rows["low"])


def likeliest(rows: Rows) -> NDArray[np.float64]:
    """What steers: a rating before a verdict, and an open pair as even, so that late ratings cost no plan its place."""
    unrated = np.where(is_judged(rows), rows["judged"], np.clip(0.0, rows["low"], rows["high"]))
    return np.where(is_rated(rows), rows["low"], unrated)
