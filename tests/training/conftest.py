import random

import pytest

from whonext.core.policy import Situation
from whonext.core.records import STOP, Context, Episode, Profile, Step
from whonext.policies import Fixed

COSTS = {"dear": 1.0, "ann": 0.02, "bob": 0.02}


class Quiz:
    """Two cheap agents, each right on 70% of tasks and wrong in its own way, and a dear one that is always right."""

    def __init__(self, seed=0):
        self._random = random.Random(seed)
        self.profiles = [Profile(name, typical_cost=cost) for name, cost in COSTS.items()]

    def play(self, policy, count, explore=True):
        odds = {}  # there are few situations, and working each out once keeps the tests quick
        return [self._task(policy, explore, odds) for _ in range(count)]

    def traces(self, count):
        return [episode for episode, _ in self.play(Fixed("dear"), count)]

    def _task(self, policy, explore, odds):
        steps, offered = (), tuple(COSTS)
        while True:
            situation = Situation(Context(), offered, steps, explore=explore)
            shares = odds.get(situation) or odds.setdefault(situation, policy.distribution(situation))
            if (name := self._random.choices([*shares], [*shares.values()])[0]) == STOP:
                break
            answer = 0 if name == "dear" or self._random.random() < 0.7 else len(steps) + 1
            steps += (Step(name, shares[name], offered, cost=COSTS[name], answer_id=answer),)
            offered = (*(each for each in offered if each not in (name, STOP)), STOP)
        returned = policy.best_reply(situation)
        head = {"member": "", "time": 0.0, "id": "", "context": Context(), "policy": policy.name, "explored": explore}
        return Episode(**head, steps=steps, returned=returned, stop_offered=offered), float(
            not steps[returned].answer_id
        )


@pytest.fixture
def quiz():
    return Quiz()
