"""Who serves a task: the baseline, the learned policy, or an arm of a test."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence

from whonext.core.policy import Policy
from whonext.core.records import Assignment, Lineup, Profile
from whonext.learning.control import SNAPSHOT
from whonext.learning.draft import BASELINE, LEARNED, Draft
from whonext.learning.journal import Journal
from whonext.learning.knowledge import spec_of
from whonext.learning.shelf import Shelf
from whonext.learning.tally import Tally
from whonext.policies import make_policy
from whonext.policies.rule import Rule
from whonext.releases.assignment import point_of
from whonext.releases.trial import Trial


class Arms:
    """Needs the journal's lock."""

    def __init__(
        self, journal: Journal, lineup: Lineup, shelf: Shelf, point: Callable[[], float], *, frozen: bool
    ) -> None:
        self._journal, self._baseline, self._shelf, self._point = journal, lineup.baseline, shelf, point
        self._member, self._for_choosers = lineup.member, lineup.kind == "chooser"
        self._frozen: tuple[int, Policy] | None = None
        self._others: dict[str, Policy | Journal] = {}
        if frozen:
            self._freeze()

    def assign(self, draft: Draft, tally: Tally, unit: str | None) -> None:
        rollout, test = self._rollout(tally, unit), self._draw(tally.running("test"), unit)
        arm = LEARNED
        if test is not None:
            release = tally.trials["test"].release
            arm = release.candidate if test.candidate else release.control
        if self._baseline is not None and not (rollout and rollout.candidate):
            draft.release, test = BASELINE, None
        else:
            draft.release, draft.arm = arm, None if arm == LEARNED else arm
        # A test's other arm is no evidence about the learned policy. Its draw takes out the baseline's tasks alike.
        draft.assignments = tuple(filter(None, (rollout if arm == LEARNED else None, test)))
        draft.unit = unit if draft.assignments else None

    def policy(self, arm: str | None) -> Policy:
        if arm is None:
            knowledge = self._journal.follower.knowledge
            if self._frozen is not None and self._frozen[0] != knowledge.tally(self._member).reversals:
                self._freeze()  # a rollback reaches a frozen policy too
            return knowledge.serving if self._frozen is None else self._frozen[1]
        if arm not in self._others:
            if len(self._others) >= 4:  # those of tests that have ended
                del self._others[next(iter(self._others))]
            self._others[arm] = self._make(arm)
        other = self._others[arm]
        return other.knowledge().serving if isinstance(other, Journal) else other

    def meet(self, profiles: Sequence[Profile]) -> None:
        """Frozen policies read no further in the log, so they are told of new actions."""
        frozen = [] if self._frozen is None else [self._frozen[1]]
        with self._journal.lock:
            for policy in (*frozen, *self._others.values()):
                if not isinstance(policy, Journal):
                    policy.meet(profiles)

    def _make(self, arm: str) -> Policy | Journal:
        if arm.startswith(SNAPSHOT):
            return self._shelf.policy(int(arm.removeprefix(SNAPSHOT)))
        blank = make_policy(spec_of(arm), for_choosers=self._for_choosers)
        if isinstance(blank, Rule):
            return blank
        other = Journal(self._journal.store, self._journal.scope, blank, self._journal.clock)
        if (lock := self._journal.follower.refits.lock) is not None:
            other.follower.refits.put_aside(lock)
        return other

    def _freeze(self) -> None:
        knowledge = self._journal.follower.knowledge
        self._frozen = knowledge.tally(self._member).reversals, copy.deepcopy(knowledge.policy)

    def _rollout(self, tally: Tally, unit: str | None) -> Assignment | None:
        trial = tally.running("rollout")
        if trial is None or trial.release.control != self._baseline:
            return None
        if not tally.allowance and not trial.release.stage:  # with no ratings coming, what is unproven gets no traffic
            return None
        # A retreat that the evidence calls for holds from now, even if the store can't yet be told.
        proposal = trial.proposal()
        return self._draw(trial, unit, proposal.share if proposal else 1.0)

    def _draw(self, trial: Trial | None, unit: str | None, most: float = 1.0) -> Assignment | None:
        if trial is None or not (share := min(trial.release.share, most)):
            return None
        point = self._point() if unit is None else point_of(trial.release.trial, unit)
        return Assignment(trial.release.trial, point < share, share)
