"""Who serves a task: the baseline, the learned policy, or an arm of a test."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable

from whonext.core.policy import Policy
from whonext.core.records import Assignment, Lineup
from whonext.learning.control import SNAPSHOT
from whonext.learning.draft import BASELINE, LEARNED, Draft
from whonext.learning.journal import Journal
from whonext.learning.shelf import Shelf
from whonext.learning.tally import Tally
from whonext.policies import make_policy
from whonext.releases.assignment import point_of


class Arms:
    """Needs the journal's lock."""

    def __init__(
        self, journal: Journal, lineup: Lineup, shelf: Shelf, point: Callable[[], float], *, frozen: bool
    ) -> None:
        self._journal, self._baseline, self._shelf, self._point = journal, lineup.baseline, shelf, point
        self._frozen = copy.deepcopy(journal.follower.knowledge.policy) if frozen else None
        self._others: dict[str, Policy | Journal] = {}

    def assign(self, draft: Draft, tally: Tally, unit: str | None) -> None:
        rollout, test = tally.running("rollout"), tally.running("test")
        if self._baseline is not None:
            draft.release = BASELINE
            if rollout is None or rollout.release.control != self._baseline or not tally.allowance:
                return
            # A retreat that the evidence calls for holds from now, even if the store can't yet be told.
            proposal = rollout.proposal()
            share = min(rollout.release.share, proposal.share if proposal else 1.0)
            if not share or not self._draw(draft, rollout.release.trial, share, unit):
                return
            draft.release = LEARNED
        if test is not None:
            got_candidate = self._draw(draft, test.release.trial, test.release.share, unit)
            draft.release = test.release.candidate if got_candidate else test.release.control
            draft.arm = None if draft.release == LEARNED else draft.release

    def policy(self, arm: str | None) -> Policy:
        if arm is None:
            return self._frozen or self._journal.follower.knowledge.policy
        if arm not in self._others:
            if len(self._others) >= 4:  # those of tests that have ended
                del self._others[next(iter(self._others))]
            self._others[arm] = self._make(arm)
        other = self._others[arm]
        return other.knowledge().policy if isinstance(other, Journal) else other

    def _make(self, arm: str) -> Policy | Journal:
        if arm.startswith(SNAPSHOT):
            return self._shelf.policy(int(arm.removeprefix(SNAPSHOT)))
        blank = make_policy(json.loads(arm) if arm.startswith("{") else arm)
        return Journal(self._journal.store, self._journal.member, blank, self._journal.clock)

    def _draw(self, draft: Draft, trial: int, share: float, unit: str | None) -> bool:
        candidate = (self._point() if unit is None else point_of(trial, unit)) < share
        draft.assignments, draft.unit = (*draft.assignments, Assignment(trial, candidate, share)), unit
        return candidate
