"""Feeds a trial simulated tasks, and logs its proposals, as the loop does."""

import heapq
import random

from whonext.core.records import Assignment, Context, Episode, Release, RolloutRules, Step, Tradeoff
from whonext.rollouts.assignment import point_of
from whonext.rollouts.live.sources import FeedbackSources
from whonext.rollouts.rollout import Rollout

CONTEXT = Context()


class Traffic:
    def __init__(self, seed=0, *, stage=0, kind="rollout", rules=None, tradeoff=None, target="", explored=False):
        rules = rules or RolloutRules()
        self.rng, self.seed, self.now, self.due = random.Random(seed), seed, 0, []
        self.played = {"tradeoff": tradeoff or Tradeoff(), "target": target, "explored": explored}
        self.names = {"member": "team", "kind": kind, "trial": 1, "control": "old", "candidate": "new", "rules": rules}
        share = 0.5 if kind == "test" else rules.stages[stage]
        start = Release(time=0, serial=1, reason="start", share=share, stage=stage, **self.names)
        self.trial = Rollout.begun_by(start, FeedbackSources())
        self.changes = []

    @property
    def reasons(self):
        return [release.reason for release in self.changes]

    def log(self, reason, share, stage, why="", *_):
        given = {"reason": reason, "share": share, "stage": stage, "why": why, "evidence": self.trial.report()}
        self.changes.append(Release(time=self.now, serial=len(self.changes) + 2, **given, **self.names))
        self.trial.follow(self.changes[-1])

    def run(self, tasks, control, candidate, *, costs=(0.0, 0.0), unit=None, delay=None, fails=(0, 0), until=()):
        """A chance or a cost may be a function of the unit. `delay(arm, score)` is in tasks, or None for never."""
        rng = self.rng
        for _ in range(tasks):
            if proposal := self.trial.due():
                self.log(*proposal)
                if proposal.reason in until:
                    break
            self.now += 1
            share, user = self.trial.release.share, unit and f"{self.seed}/{unit()}"
            arm = (point_of(1, user) if user else rng.random()) < share
            chance, cost = (each(user) if callable(each) else each for each in ((control, candidate)[arm], costs[arm]))
            returned = None if rng.random() < fails[arm] else 0
            steps, assignment = (Step("agent", 1.0, (), cost=cost, latency=1.0),), Assignment(1, arm, share)
            task = {"id": "", "context": CONTEXT, "steps": steps, "returned": returned, "unit": user}
            episode = Episode(member="team", time=self.now, **task, **self.played)
            self.trial.add_episode(episode, assignment)
            score = float(rng.random() < chance)
            wait = delay(arm, score) if delay else 0
            if wait is not None and returned is not None:
                heapq.heappush(self.due, (self.now + wait, self.now, episode, assignment, score))
            while self.due and self.due[0][0] <= self.now:
                self.trial.add_score(*heapq.heappop(self.due)[2:], self.now)
        return self
