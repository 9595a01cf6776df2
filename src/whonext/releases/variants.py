"""Who serves a task: the baseline, the learned policy, or an arm of a test."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import lru_cache

from whonext.core.episode import BASELINE, LEARNED, EpisodeState
from whonext.core.records import Assignment, Configuration, Plan, Profile
from whonext.learning.aggregates.totals import Aggregates
from whonext.learning.journal import Journal
from whonext.learning.learned import spec_of
from whonext.policies import make_policy
from whonext.policies.base import BasePolicy
from whonext.policies.cascade import Cascade
from whonext.policies.rule import Rule
from whonext.releases.checkpoints import Checkpoints
from whonext.releases.controller import SNAPSHOT
from whonext.rollouts.assignment import burst_of, placed, point_in_cycle, point_of
from whonext.rollouts.paired.evidence import UNWATCHED
from whonext.rollouts.rollout import Rollout
from whonext.rollouts.setup import Setup
from whonext.rollouts.states import State, state_of


class VariantRouter:
    """Call it while reading the replica."""

    def __init__(
        self,
        journal: Journal,
        config: Configuration,
        checkpoints: Checkpoints,
        point: Callable[[], float],
        *,
        frozen: bool,
    ) -> None:
        self._journal, self._checkpoints, self._point = journal, checkpoints, point
        self._baseline = config.baseline
        self._member, self._for_choosers = config.member, config.kind == "chooser"
        self._frozen: tuple[int, BasePolicy] | None = None
        self._others: dict[str, BasePolicy | Journal] = {}
        if frozen:
            self._freeze()

    def assign(
        self, state: EpisodeState, totals: Aggregates, setup: Setup | None, unit: str | None, *, streamed: bool
    ) -> None:
        rollout, test = totals.rollouts.own(setup), totals.rollouts.running_test
        place = None if rollout is None else _place_in_cycle(rollout, totals, state)
        state.in_bursts = place is not None
        if unit == state.id and (rollout or test):  # a conversation's unit is drawn, since no seed repeats an id
            drawn = self._point().hex()
            unit = drawn if place is None else placed(drawn, place)
        assigned = None if rollout is None else self._draw(rollout, unit, self._most(rollout, totals, state), place)
        tested, arm = None if test is None else self._draw(test, unit), LEARNED
        if test is not None and tested is not None:
            arm = test.release.candidate if tested.candidate else test.release.control
        state.rollout = 0 if rollout is None else rollout.release.trial
        if setup is not None and setup.rules.paired:
            state.explore = False
        if setup is not None and not (assigned and assigned.candidate):
            state.release, tested = BASELINE, None
        else:
            state.release, state.arm = arm, None if arm == LEARNED else arm
            if rollout is not None and (plan := rollout.release.plan) and arm == LEARNED:  # exactly what was proven
                cascade = Cascade.of(plan, state.context.task_type, rollout.release.control, streamed=streamed)
                state.proven = Plan(cascade.agents, pass_mark=cascade.pass_mark)
        # A test's other arm is no evidence about the learned policy. Its draw takes out the baseline's tasks alike.
        state.assignments = tuple(filter(None, (assigned if arm == LEARNED else None, tested)))
        state.unit = unit if state.assignments else None

    def policy(self, state: EpisodeState) -> BasePolicy:
        if state.proven is not None:
            return _cascade(state.proven.agents, state.baseline or self._baseline, state.proven.pass_mark)
        arm = state.arm
        if arm is None:
            learned = self._journal.replica.peek()
            if self._frozen is not None and self._frozen[0] != learned.totals(self._member).reversals:
                self._freeze()  # a rollback reaches a frozen policy too
            return learned.serving if self._frozen is None else self._frozen[1]
        if arm not in self._others:
            if len(self._others) >= 4:  # those of tests that have ended
                del self._others[next(iter(self._others))]
            self._others[arm] = self._make(arm)
        other = self._others[arm]
        if not isinstance(other, Journal):
            return other
        with other.replica.read() as learned:
            return learned.serving

    def meet(self, profiles: Sequence[Profile]) -> None:
        """Frozen policies read no further in the log, so they are told of new actions."""
        frozen = [] if self._frozen is None else [self._frozen[1]]
        with self._journal.replica.as_is:
            for policy in (*frozen, *self._others.values()):
                if not isinstance(policy, Journal):
                    policy.meet(profiles)

    def _make(self, arm: str) -> BasePolicy | Journal:
        if arm.startswith(SNAPSHOT):
            return self._checkpoints.policy(int(arm.removeprefix(SNAPSHOT)))
        blank = make_policy(spec_of(arm), for_choosers=self._for_choosers)
        if isinstance(blank, Rule):
            return blank
        other = Journal(self._journal.store, self._journal.scope, blank, self._journal.clock)
        other.replica.start_background(beside=self._journal.replica)
        return other

    def _freeze(self) -> None:
        learned = self._journal.replica.peek()
        self._frozen = learned.totals(self._member).reversals, copy.deepcopy(learned.policy)

    def _most(self, rollout: Rollout, totals: Aggregates, state: EpisodeState) -> float:
        """The largest share of such tasks that the candidate may have now."""
        release = rollout.release
        if totals.is_starved(release):
            return 0.0
        if rollout.paired is not None:
            watched = self._journal.unsaved < UNWATCHED  # no check reaches a store that is failing
            if not (watched and rollout.paired.serves(release, state)):
                return 0.0
        # A retreat that the evidence calls for holds from now, even if the store can't yet be told.
        due = rollout.due()
        return 1.0 if due is None else due.share

    def _draw(
        self, rollout: Rollout, unit: str | None, most: float = 1.0, place: int | None = None
    ) -> Assignment | None:
        if not (share := min(rollout.release.share, most)):
            return None
        trial = rollout.release.trial
        if unit is not None:
            point = point_of(trial, unit)
        else:
            point = self._point() if place is None else point_in_cycle(trial, place)
        is_candidate = point < share
        return Assignment(trial, is_candidate, share, None if is_candidate else burst_of(trial, unit, place))


def _place_in_cycle(rollout: Rollout, totals: Aggregates, state: EpisodeState) -> int | None:
    """None where tasks are drawn one by one, as they must be while a split of the traffic is the evidence."""
    release, site = rollout.release, totals.sites.row_of(state.site)
    if not (totals.caching.matters_at(site) and (release.rules.paired or state_of(release) is State.FULL)):
        return None
    # Tasks in a row are alike, so a burst with many scores could make an equal candidate look worse.
    if rollout.arms.recent_scores * (1 - release.share) > 1:
        return None
    return totals.sites.traffic[site].tasks


_cascade = lru_cache(maxsize=256)(Cascade)  # a plan has one for each type, and none has any state
