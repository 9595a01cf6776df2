"""The default policy: Thompson sampling over plans. docs/policies.md explains the model."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

from whonext.core.policy import Estimate, Situation
from whonext.core.records import STOP, Borrowed, Context, Episode, Profile
from whonext.policies.arrays import pack, unpack
from whonext.policies.bayesian.kinds import UNSEEN
from whonext.policies.bayesian.learner import Learner, State
from whonext.policies.bayesian.planner import Question
from whonext.policies.bayesian.replies import MAX_REPLIES
from whonext.policies.settings import number

FORMAT = 1


class Bayesian:
    """Learns who is good at what, what agreement and checks are worth, and which orders of agents work.

    `exploration` is the width of its draws as a share of the posterior's. Under 1 suits runs of thousands of tasks.
    """

    name = "default"
    plans_ahead = True

    def __init__(self, exploration: float = 0.55, seed: int | None = None) -> None:
        self.exploration = number(self.name, "exploration", exploration, 0, 3)
        self._seed = (seed or 0) % 2**63
        self._learner = Learner(State(), self._seed, self.exploration)

    def settings(self) -> dict[str, Any]:
        return {"exploration": self.exploration}

    def meet(self, profiles: Sequence[Profile]) -> None:
        self._learner.meet(profiles)

    def distribution(self, situation: Situation) -> Mapping[str, float]:
        offered = situation.offered
        steps = [step for step in situation.steps if step.failure is None]
        informed = self._learner.state.scores or self._learner.state.borrowed
        if len(offered) == 1 or len(steps) >= MAX_REPLIES or not (situation.explore or informed):
            return {STOP if STOP in offered else offered[0]: 1.0}
        # What was on offer before tells which draws would have come this way.
        offers = (*(step.offered if step.action in step.offered else (step.action,) for step in steps), offered)
        learner = self._knowing(*offers)
        question = Question(
            _kind(learner, situation.context),
            learner.replies(steps),
            offers,
            situation.steps_left,
            situation.tradeoff,
            situation.explore,
        )
        return learner.planner.decide(question).shares.copy()

    def best_reply(self, situation: Situation) -> int:
        places = [index for index, step in enumerate(situation.steps) if step.failure is None][-MAX_REPLIES:]
        steps = [situation.steps[index] for index in places]
        learner = self._knowing([step.action for step in steps])
        return places[learner.planner.best_reply(_kind(learner, situation.context), learner.replies(steps))]

    def observe(self, episode: Episode) -> None:
        self._learner.observe(episode)

    def learn(self, episode: Episode, score: float) -> None:
        self._learner.learn(episode, score)

    def borrow(self, source: str, values: Sequence[Borrowed]) -> None:
        self._learner.borrow(source, values)

    def estimates(self, context: Context | None, actions: Sequence[str]) -> Mapping[str, Estimate]:
        actions = [action for action in actions if action != STOP]
        if not actions:
            return {}
        learner = self._knowing(actions)
        found = learner.planner.beliefs.estimates(None if context is None else _kind(learner, context))
        return {action: found[learner.columns[action]] for action in actions}

    def save(self) -> dict[str, Any]:
        packed = zlib.compress(pack(self._learner.state), 1)
        return {"format": FORMAT, "seed": self._seed, "state": base64.b64encode(packed).decode()}

    def load(self, state: Mapping[str, Any]) -> None:
        if state["format"] != FORMAT:
            raise ValueError(f"the default policy's state has format {state['format']!r}, not {FORMAT}")
        seed = int(state["seed"])
        saved = unpack(zlib.decompress(base64.b64decode(state["state"], validate=True)), State)
        self._learner, self._seed = Learner(saved, seed, self.exploration), seed

    def _knowing(self, *groups: Sequence[str]) -> Learner:
        """The learner, or a copy that has met these names, since being asked must change nothing."""
        known = self._learner.names
        if all(map(known.issuperset, groups)):
            return self._learner
        strangers = dict.fromkeys(name for names in groups for name in names if name not in known)
        learner = Learner(deepcopy(self._learner.state), self._seed, self.exploration)
        learner.meet([Profile(name) for name in strangers])
        return learner


def _kind(learner: Learner, context: Context) -> int:
    kind = learner.state.kinds.find(context)
    return kind if learner.planner.beliefs.known[kind] else UNSEEN
