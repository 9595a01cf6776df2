"""The default policy: Thompson sampling over plans. The package's docstring outlines the model."""

from __future__ import annotations

import base64
import operator
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from whonext.core.policy import Comparison, Estimate, Label, RunOutcome, Situation, Trouble
from whonext.core.records import STOP, Context, Episode, ExternalStats, Profile
from whonext.core.scores import kind_of
from whonext.policies.arrays import unpack
from whonext.policies.base import BasePolicy, scored_episodes, unobserved
from whonext.policies.bayesian.buckets import UNSEEN
from whonext.policies.bayesian.handovers import Handovers
from whonext.policies.bayesian.learner import Learner
from whonext.policies.bayesian.loop_planner import LoopState
from whonext.policies.bayesian.moves import best_work, last_word
from whonext.policies.bayesian.planner import PlanningState
from whonext.policies.bayesian.replies import MAX_REPLIES
from whonext.policies.bayesian.state import LearnerState
from whonext.policies.settings import number
from whonext.stats.calibration import JudgeError

FORMAT = 1


class Bayesian(BasePolicy):
    """Learns who is good at what, what agreement and checks are worth, and which orders of agents work.

    `exploration` is the width of its draws as a share of the posterior's. Under 1 suits runs of thousands of tasks.
    """

    name = "default"
    plans_ahead = True
    plans_in_shadow = True

    def __init__(self, exploration: float = 0.55, seed: int | None = None) -> None:
        self.exploration = number(self.name, "exploration", exploration, 0, 3)
        self._seed = (seed or 0) % 2**63
        self._learner = Learner(LearnerState(), self._seed, self.exploration)
        self._handovers = Handovers()
        self._latest: tuple[tuple[int, int, int], Learner] | None = None

    @property
    def large(self) -> bool:
        return self._learner.large

    def settings(self) -> dict[str, Any]:
        return {"exploration": self.exploration}

    def meet(self, profiles: Sequence[Profile]) -> None:
        versions = {each.name: each.version for each in self._learner.state.evidence.profiles}
        for profile in profiles:
            if versions.get(profile.name, profile.version) != profile.version:
                self._handovers.forget(profile.name)
        self._learner.meet(profiles)
        self._learner.set_team(profiles)

    def distribution(self, situation: Situation) -> Mapping[str, float]:
        offered = situation.offered
        steps = [step for step in situation.steps if step.failure is None]
        informed = self._learner.state.scores or self._learner.state.borrowed
        loops = self._loops(situation)
        if len(offered) == 1 or not (loops or (len(steps) < MAX_REPLIES and (situation.explore or informed))):
            return {STOP if STOP in offered else offered[0]: 1.0}
        # What was on offer before tells which draws would have come this way.
        offers = (*(step.offered if step.action in step.offered else (step.action,) for step in steps), offered)
        learner = _knowing(self._learner, *offers)
        kind, rest = _kind(learner, situation.context), (offers, situation.steps_left, situation.tradeoff)
        if loops:
            held = tuple(last_word(steps[:end], best_work(steps[:end])) for end in range(1, len(steps) + 1))
            state = LoopState(kind, learner.played(kind, steps), held, *rest, situation.explore)
            return learner.loops.decide(state).shares.copy()
        question = PlanningState(kind, learner.replies(steps), *rest, situation.explore)
        return self._handovers.with_optimism(learner.planner.decide(question).shares, situation)

    def best_reply(self, situation: Situation) -> int:
        places = [index for index, step in enumerate(situation.steps) if step.failure is None]
        if self._loops(situation):
            return places[best_work([situation.steps[index] for index in places])]
        places = places[-MAX_REPLIES:]
        steps = [situation.steps[index] for index in places]
        learner = _knowing(self._learner, [step.action for step in steps])
        return places[learner.planner.best_reply(_kind(learner, situation.context), learner.replies(steps))]

    def observe(self, episode: Episode) -> None:
        if self._learner.observe(episode):
            self._refit()

    def learn(self, episode: Episode, score: float) -> None:
        if self._learner.learn(episode, score, "sample"):
            self._refit()

    def learn_labels(self, episode: Episode, labels: Sequence[Label]) -> None:
        due = False
        for scored, label in scored_episodes(episode, labels):
            kind = kind_of(label.source, label.value)
            due |= self._learner.learn(
                scored, label.value, "sample" if kind == "thumb" and scored is not episode else kind
            )
        if due:
            self._refit()

    def learn_run(self, outcome: RunOutcome) -> None:
        due, label = bool(outcome.new) and self._learner.observe(unobserved(outcome), in_run=True), outcome.label
        if label is not None:
            score, kind = label.value, kind_of(label.source, label.value)
            if not (kind == "thumb" and self._learner.state.one_sided):
                self._handovers.scored += 1
                for handover in outcome.handovers:
                    self._handovers.add(handover, label.value)
                if len(steps := outcome.episode.steps) == 1 and steps[0].check is None:
                    for handover in outcome.handovers:
                        beliefs = self.estimates(outcome.episode.context, [*{handover.agent, *steps[0].offered}])
                        score = self._handovers.as_if_handled_well(handover, score, beliefs)
                    self._handovers.add_run(outcome.episode.context.task_type, steps[0].action, score, steps[0].cost)
            due |= self._learner.learn(outcome.episode, score, kind if score == label.value else "sample", in_run=True)
        if due:
            self._refit()

    def hand_over(self, trouble: Trouble) -> Mapping[str, float]:
        beliefs = self.estimates(trouble.context, [trouble.agent, *trouble.switches])
        return self._handovers.distribution(trouble, beliefs, self._seed)

    def calibrate(self, errors: Mapping[str, JudgeError]) -> None:
        self._learner.state.judge_errors = dict(errors)

    def compare(self, comparison: Comparison) -> None:
        if comparison.new:  # for their costs, and how often answers agree
            self.observe(replace(comparison.episode, steps=comparison.episode.steps[-comparison.new :], returned=None))

    def borrow(self, source: str, values: Sequence[ExternalStats]) -> None:
        self._learner.borrow(source, values)

    def estimates(self, context: Context | None, actions: Sequence[str]) -> Mapping[str, Estimate]:
        learner = _knowing(self._learner, actions)
        return _estimates(learner, None if context is None else _kind(learner, context), actions)

    def latest_estimates(self, context: Context | None, actions: Sequence[str]) -> Mapping[str, Estimate]:
        """As if a refit came now. It is made on a copy. A context with no type and no text means all untyped tasks."""
        learner, state = self._learner, self._learner.state
        if state.new_scores:
            moment = state.refits, state.new_scores, state.new_tasks
            if self._latest is None or self._latest[0] != moment:
                self._latest = moment, learner.refitted()
            learner = self._latest[1]
        learner = _knowing(learner, actions)
        if context == Context() and (untyped := _untyped(learner)):
            return _estimates(learner, untyped, actions)
        return _estimates(learner, None if context is None else _kind(learner, context), actions)

    def save(self) -> dict[str, Any]:
        packed = zlib.compress(self._learner.saved(), 1)
        handovers = (
            {"handovers": msgspec.json.decode(msgspec.json.encode(self._handovers))} if self._handovers.scored else {}
        )
        return {"format": FORMAT, "seed": self._seed, "state": base64.b64encode(packed).decode(), **handovers}

    def load(self, state: Mapping[str, Any]) -> None:
        if state["format"] != FORMAT:
            raise ValueError(f"the default policy's state has format {state['format']!r}, not {FORMAT}")
        seed = int(state["seed"])
        self._handovers = msgspec.convert(state.get("handovers", {}), Handovers)
        saved = unpack(zlib.decompress(base64.b64decode(state["state"], validate=True)), LearnerState)
        self._learner, self._seed, self._latest = Learner(saved, seed, self.exploration), seed, None

    def _loops(self, situation: Situation) -> bool:
        return bool(self._learner.state.evidence.loops.team) and not situation.in_run

    def _refit(self) -> None:
        self._latest = None
        (self.later if self.large else operator.call)(self._learner.refit)


def _knowing(learner: Learner, *groups: Sequence[str]) -> Learner:
    """The learner, or a copy that has met these names, since being asked must change nothing."""
    if all(map(learner.names.issuperset, groups)):
        return learner
    copy = learner.as_last_fitted()
    strangers = dict.fromkeys(name for names in groups for name in names if name not in copy.names)
    copy.meet([Profile(name) for name in strangers])
    return copy


def _estimates(learner: Learner, kind: int | tuple[int, ...] | None, actions: Sequence[str]) -> Mapping[str, Estimate]:
    actions = [action for action in actions if action != STOP]
    if not actions:
        return {}
    found = learner.planner.posterior.estimates(kind)
    return {action: found[learner.columns[action]] for action in actions}


def _untyped(learner: Learner) -> tuple[int, ...]:
    known, rows = learner.planner.posterior.known, learner.state.kinds.rows.items()
    return tuple(sorted(row for key, row in rows if not isinstance(key, str) and row < len(known) and known[row]))


def _kind(learner: Learner, context: Context) -> int:
    kind, known = learner.state.kinds.find(context), learner.planner.posterior.known
    return kind if kind < len(known) and known[kind] else UNSEEN
