"""One plan's pairs, from the moment that it was chosen, and what they prove.

Segments that were met together form a cohort, whose mean is tested on an even sample of its tasks. One that comes
later can't inherit that test, and joins the next cohort. A segment may be:

- dropped: it kept losing or drifted, and is no longer shadowed. It is always left out.
- left out: its cohort's mean is tested without it, at a stricter level.
- close: it has passed the coarse test on its own pairs.
- proven: it is close, and its cohort's mean has passed the fine test with it in.
- served: a release has given the plan its traffic, which `changes.py` calls for once it is proven.
"""

from __future__ import annotations

from collections.abc import Collection, Container
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from whonext.core.records import Plan, Release
from whonext.rollouts import audit
from whonext.rollouts.paired.costs import Costs
from whonext.rollouts.paired.drift import SUSPICION, signs_of_drift, usual_disagreement
from whonext.rollouts.paired.futility import PLAINLY, heeds_judge, keeps_losing
from whonext.rollouts.paired.margins import Finding, Segments, Terms, examine, spreads
from whonext.rollouts.paired.pairs import MAX_SEGMENTS, Pair, Pairs, Place, Rows, among, is_graded, whole

FIRST_PLAN = 0.75  # of the level; each later plan gets less of what is left, so that trying many proves nothing
COHORT_PAIRS = 200  # after which no segment joins it
TRIAL_RUN = 30  # pairs
EXAMINED_EVERY = 40  # new pairs are tested once they are one in so many, so the work for each stays flat
MAX_PAIRS = 10_000
WATCHED_PAIRS = 1000
LEAST_LOOPS = 10  # among the pairs with some kind of later round, before the plan may have such rounds
BLAMED = 4  # a drift is one segment's alone if it has had so many of the latest disagreements in a row


class Cohort(NamedTuple):
    members: Segments
    where: NDArray[np.intp]  # its rows' places among the proof's
    rows: Rows
    terms: Terms
    finding: Finding

    @property
    def included(self) -> Rows:
        rows: Rows = self.rows[self.rows["uniform"] & ~among(self.rows["segment"], self.finding.shown.left_out)]
        return rows


class Proof(Struct, dict=True):
    plan: Plan
    release: Release  # the one in force
    since: int  # the serial of the one that began this test
    spread: float
    level: float = 0.0  # its share of the rollout's, which it is given when its pairs begin to count
    pairs: Pairs = field(default_factory=Pairs)
    examined: int = 0  # the first so many of those are what the tests are made on
    segments: list[str] = []
    cohort_of: list[int] = []  # by segment
    dropped: dict[int, int] = {}  # segments that kept losing or drifted, with the number of pairs until then
    losing: set[int] = set()  # those of them that a corrected rating can bring back
    gaps: dict[int, tuple[int, int]] = {}  # for those that came back, the pairs that they missed
    disputed: dict[str, bool] = {}  # requests on which it did not match the baseline, which keeps their repeats
    costs: Costs = field(default_factory=Costs)
    latest: Pairs = field(default_factory=Pairs)  # of the segments that it serves, for the drift check
    drifted: bool = False
    suspect: bool = False  # it may be drifting, so it is checked more closely
    loops: int = 0  # pairs of several rounds
    lone_calls: int = 0  # and those that were a call of tools, and no more
    later_rounds: dict[str, int] = {}  # the loops that had one, by kind
    tasks: int = 0  # that came while it was being shadowed

    def follow(self, release: Release) -> None:
        self.release = release
        self._forget()

    def erase(self, ids: Container[str]) -> None:
        self.pairs.erase(ids)
        self.latest.erase(ids)
        self._forget()

    def serves(self, segment: str) -> bool:
        """The release gives it the segment, and nothing has taken that out since."""
        return self._is_released_for(segment) and all(self.segments[at] != segment for at in self.dropped)

    def _is_released_for(self, segment: str) -> bool:
        release = self.release
        covered = release.segments is None or segment in release.segments
        return release.plan == self.plan and release.share > 0 and covered

    def covers_round(self, kind: str) -> bool:
        """A proof on calls whose results never came back says nothing of what the plan would make of results."""
        return self.later_rounds.get(kind, 0) >= LEAST_LOOPS and self.loops > self.lone_calls

    def count_rounds(self, later: Collection[str], *, ends_in_call: bool) -> None:
        """Of a pair. `later` has the kinds of its rounds after the first."""
        if later:
            self.loops += 1
        elif ends_in_call:
            self.lone_calls += 1
        for kind in later:
            if kind in self.later_rounds or len(self.later_rounds) < MAX_SEGMENTS:
                self.later_rounds[kind] = self.later_rounds.get(kind, 0) + 1

    @property
    def is_graded(self) -> bool:
        return is_graded(self.standing)

    @property
    def is_past_its_trial_run(self) -> bool:
        """Until then a better plan may well take its place, so people are asked for no audit. Unless it is the first
        plan, those pairs also prove nothing, so that it uses up none of the level."""
        return len(self.pairs) >= min(TRIAL_RUN, self.release.rules.min_samples // 3)

    def has_room_for(self, segment: str) -> bool:
        return len(self.pairs) < MAX_PAIRS and (segment in self.segments or len(self.segments) < MAX_SEGMENTS)

    def cohort_for(self, segment: str) -> Cohort | None:
        """The one that it is in, or would join. None if it would begin the next."""
        number = self._cohort_number(segment)
        return self.cohorts[number] if number < len(self.cohorts) else None

    def add(self, id: str, segment: str, pair: Pair | Pairs, time: float, *, uniform: bool, graded: bool) -> None:
        if not self.has_room_for(segment):
            return
        index, earlier = self._index(segment), self.pairs.rows["agreed"]
        # Where most pairs tie, people see every one that the judge has settled.
        share = 1.0 if 2 * earlier.sum() > len(earlier) else audit.FOR_A_PROOF
        counts = self.level > 0
        sampled = graded or (self.is_past_its_trial_run and audit.is_drawn(str(self.since), len(self.pairs), share))
        self.pairs.add(id, pair, Place(index, time, counts, uniform, counts and sampled, self.serves(segment), graded))
        if len(self.pairs) > self.examined + self.examined // EXAMINED_EVERY:
            self._examine()
        self._check_losses(index, whole(pair))

    def watch(self, id: str, segment: str, pair: Pair | Pairs, time: float, *, graded: bool, ratable: bool) -> None:
        if segment in self.segments or len(self.segments) < MAX_SEGMENTS:
            self.latest.add(id, pair, Place(index := self._index(segment), time, audited=ratable, graded=graded))
            if len(self.latest) > WATCHED_PAIRS:
                sampled = self.latest.rows["audited"]  # ratings are few, so they must outlast a busy day
                self.latest.remove(int(sampled.argmin()) if sampled.sum() < WATCHED_PAIRS // 10 else 0)
            self._check_drift(index, whole(pair))

    def drop(self, segment: str) -> None:
        self.dropped.setdefault(self.segments.index(segment), len(self.pairs))
        self._forget()

    def note_request(self, request: str, pair: Pair) -> None:
        """A request counts once in the proof, however popular it is, so its loss must not be served again."""
        known = pair.low if pair.low == pair.high or pair.is_open else pair.judged
        self.disputed.pop(request, None)
        if known < -self.release.rules.coarse_margin:
            self.disputed[request] = True
        if len(self.disputed) > MAX_PAIRS:
            del self.disputed[next(iter(self.disputed))]

    def has(self, id: str) -> bool:
        return id in self.pairs.ids or id in self.latest.ids

    def amend(self, id: str, segment: str, pair: Pair, round: str | None = None) -> Pair:
        """Take in a score, or a correction of one, as `Pairs.amend` does."""
        amended = pair
        if id in self.pairs.ids:
            amended = self.pairs.amend(id, pair, round)
            if pair.by_person or self.pairs.ids.index(id) < self.examined:
                self._examine()
            self._check_losses(self.segments.index(segment), amended)
        if id in self.latest.ids:
            amended = self.latest.amend(id, pair, round)
            self._check_drift(self.segments.index(segment), amended)
        return amended

    @cached_property
    def memo(self) -> dict[object, Any]:
        """For what others work out from `cohorts`. It is forgotten with them."""
        return {}

    @property
    def has_news(self) -> bool:
        return "cohorts" not in self.__dict__

    @cached_property
    def cohorts(self) -> list[Cohort]:
        rows, release, found = self.pairs.rows[: self.examined], self.release, []
        left_out = self._indexes(release.left_out if release.plan == self.plan else ())
        for number in range(max(self.cohort_of, default=-1) + 1):
            members = frozenset(at for at, cohort in enumerate(self.cohort_of) if cohort == number)
            where = among(rows["segment"], members)
            missed = self.gaps | {at: (self.gaps.get(at, (first,))[0], len(rows)) for at, first in self.dropped.items()}
            gaps = {at: slice(*(int(where[:end].sum()) for end in gap)) for at, gap in missed.items() if at in members}
            level = release.rules.level * (self.level or FIRST_PLAN)  # before then no pair counts, and it is a forecast
            spread = float(spreads(rows[: where.argmax() if where.any() else len(rows)], self.spread)[-1])
            terms = Terms(release.rules, spread, level, members.intersection(self.dropped), gaps, self.served, left_out)
            found.append(
                Cohort(members, np.flatnonzero(where), rows[where], terms, examine(rows[where], members, terms))
            )
        return found

    @property
    def stage(self) -> int:
        """The highest at which it may serve anything."""
        return max((each.finding.stage for each in self.cohorts if each.finding.proven), default=0)

    def proven_for(self, stage: int) -> tuple[str, ...]:
        return self.names({at for each in self.cohorts if each.finding.stage >= stage for at in each.finding.proven})

    @property
    def left_out(self) -> tuple[str, ...]:
        return self.names({at for each in self.cohorts if each.finding.stage for at in each.finding.shown.left_out})

    @property
    def standing(self) -> Rows:
        """The pairs of the segments that have not been taken out."""
        rows = self.pairs.rows
        return rows[~among(rows["segment"], self.dropped)]

    @property
    def heeds_judge(self) -> bool:
        return heeds_judge(self.pairs.rows, self.release.rules)

    @property
    def sees_disagreement(self) -> bool:
        """Whether the drift check can do without scores."""
        return usual_disagreement(self._before_serving(self.served)) is not None

    def names(self, indexes: Collection[int]) -> tuple[str, ...]:
        return tuple(sorted(self.segments[at] for at in indexes))

    def _indexes(self, segments: Collection[str]) -> Segments:
        return frozenset(at for at, segment in enumerate(self.segments) if segment in segments)

    @cached_property
    def served(self) -> Segments:
        return frozenset(
            at for at, each in enumerate(self.segments) if self._is_released_for(each) and at not in self.dropped
        )

    def _index(self, segment: str) -> int:
        if segment not in self.segments:
            self.cohort_of.append(self._cohort_number(segment))
            self.segments.append(segment)
            self._forget()
        return self.segments.index(segment)

    def _cohort_number(self, segment: str) -> int:
        if segment in self.segments:
            return self.cohort_of[self.segments.index(segment)]
        newest = max(self.cohort_of, default=0)
        members = [at for at, cohort in enumerate(self.cohort_of) if cohort == newest]
        full = among(self.pairs.rows["segment"], members).sum() >= COHORT_PAIRS
        return newest + 1 if full or any(self._is_released_for(self.segments[at]) for at in members) else newest

    def _check_losses(self, index: int, pair: Pair) -> None:
        """A lone segment's losses are the whole plan's, which `changes.py` gives up."""
        others = len(self.segments) - len(self.dropped) > 1
        if pair.agreed or not (index in self.losing or (others and index not in self.dropped)):
            return
        rows, errors = self.pairs.rows, 0.0 if index in self.losing else PLAINLY
        if keeps_losing(rows[rows["segment"] == index], self.release.rules, errors, heeded=self.heeds_judge):
            self.losing.add(index)
            self.drop(self.segments[index])
        elif index in self.losing:
            self.losing.remove(index)
            self.gaps[index] = self.gaps.get(index, (self.dropped[index],))[0], len(self.pairs)
            del self.dropped[index]
            self._forget()

    def _check_drift(self, index: int, pair: Pair) -> None:
        if (pair.agreed and not self.suspect) or index not in (served := self.served):
            return
        rows, rules = self.latest.rows, self.release.rules
        own, everything = rows[rows["segment"] == index], rows[among(rows["segment"], served)]
        all_before = self._before_serving(
            served | {*range(len(self.segments))} - {*self.dropped, *self._indexes(self.release.left_out)}
        )
        signs = signs_of_drift(everything, self._before_serving(served), all_before, self.release.margin)
        self.suspect = signs.now > SUSPICION and is_graded(everything)
        if signs.alarms and (
            len(served) == 1 or (everything["segment"][~everything["agreed"]][-BLAMED:] != index).any()
        ):
            self.drifted = True
            self._forget()
        elif signs.alarms or (
            len(served) > 1
            and signs_of_drift(own, self._before_serving({index}), all_before, rules.coarse_margin).alarms
        ):
            self.drop(self.segments[index])

    def _before_serving(self, indexes: Collection[int]) -> Rows:
        rows = self.pairs.rows
        before: Rows = rows[among(rows["segment"], indexes) & ~rows["served"]]
        return before

    def _examine(self) -> None:
        self.examined = len(self.pairs)
        self._forget()

    def _forget(self) -> None:
        self.__dict__.clear()
