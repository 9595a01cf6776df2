"""Who serves a task: the baseline, the learned policy, or an arm of a test."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from whonext.core.episode import BASELINE, LEARNED, EpisodeState
from whonext.core.records import Assignment, Configuration, Profile
from whonext.learning.aggregates.totals import Aggregates
from whonext.learning.journal import Journal
from whonext.learning.learned import spec_of
from whonext.policies import make_policy
from whonext.policies.base import BasePolicy
from whonext.policies.cascades.policy import Cascade
from whonext.policies.rule import Rule
from whonext.releases.checkpoints import Checkpoints
from whonext.releases.controller import SNAPSHOT
from whonext.rollouts.assignment import point_of
from whonext.rollouts.rollout import Trial


class TaskShape(NamedTuple):
    """What a paired rollout needs to know of a task."""

    provable: bool = False  # other agents may answer it in shadow
    streamed: bool = False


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
        self._journal, self._baseline, self._checkpoints, self._point = journal, config.baseline, checkpoints, point
        self._member, self._for_choosers = config.member, config.kind == "chooser"
        self._profiles = config.profiles
        self._frozen: tuple[int, BasePolicy] | None = None
        self._others: dict[str, BasePolicy | Journal] = {}
        if frozen:
            self._freeze()

    def assign(self, state: EpisodeState, totals: Aggregates, unit: str | None, shape: TaskShape) -> None:
        rollout, test = self._rollout(totals, unit), self._draw(totals.running("test"), unit)
        trial = totals.running("rollout") if self._baseline is not None else None
        paired = trial.release if trial is not None and trial.release.rules.paired else None
        if trial is not None and trial.proof is not None:
            state.explore, plan = False, trial.release.plan
            covered = shape.provable and trial.proof.covers(state.context.task_type)
            rollout = rollout if covered and plan is not None and not plan.changed(self._profiles) else None
        arm = LEARNED
        if test is not None:
            release = totals.trials["test"].release
            arm = release.candidate if test.candidate else release.control
        if self._baseline is not None and not (rollout and rollout.candidate):
            state.release, test = BASELINE, None
        else:
            state.release, state.arm = arm, None if arm == LEARNED else arm
            if paired is not None and paired.plan is not None and arm == LEARNED:  # exactly what was proven serves
                cascade = Cascade.of(paired.plan, state.context.task_type, paired.control, streamed=shape.streamed)
                state.arm = json.dumps({"name": cascade.name, **cascade.settings()})
        # A test's other arm is no evidence about the learned policy. Its draw takes out the baseline's tasks alike.
        state.assignments = tuple(filter(None, (rollout if arm == LEARNED else None, test)))
        state.unit = unit if state.assignments else None

    def policy(self, arm: str | None) -> BasePolicy:
        if arm is None:
            learned = self._journal.replica.peek()
            if self._frozen is not None and self._frozen[0] != learned.totals(self._member).reversals:
                self._freeze()  # a rollback reaches a frozen policy too
            return learned.serving if self._frozen is None else self._frozen[1]
        if rule := _rule(arm):
            return rule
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

    def _rollout(self, totals: Aggregates, unit: str | None) -> Assignment | None:
        trial = totals.running("rollout")
        if trial is None or trial.release.control != self._baseline:
            return None
        if not totals.allowance and not trial.release.stage:  # with no ratings coming, what is unproven gets no traffic
            return None
        # A retreat that the evidence calls for holds from now, even if the store can't yet be told.
        proposal = trial.proposal()
        return self._draw(trial, unit, proposal.share if proposal else 1.0)

    def _draw(self, trial: Trial | None, unit: str | None, most: float = 1.0) -> Assignment | None:
        if trial is None or not (share := min(trial.release.share, most)):
            return None
        point = self._point() if unit is None else point_of(trial.release.trial, unit)
        return Assignment(trial.release.trial, point < share, share)


@lru_cache(maxsize=256)
def _rule(arm: str) -> BasePolicy | None:
    """A plan has a cascade for each type, so there may be many, and none has any state."""
    spec = spec_of(arm)
    return make_policy(spec) if isinstance(spec, dict) and spec.get("name") == Cascade.name else None
