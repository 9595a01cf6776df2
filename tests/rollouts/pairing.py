"""Feeds a paired rollout's evidence simulated pairs, with no team around it."""

import math
import random

from msgspec.structs import replace

from whonext.core.records import Plan, Release, RolloutRules
from whonext.rollouts.paired import needs
from whonext.rollouts.paired.evidence import Paired
from whonext.rollouts.paired.pairs import TIE, Pair


def unrated(judged=math.nan):
    return Pair(-1.0, 1.0, judged, size=1.0 if math.isnan(judged) else abs(judged))


class Pairing:
    def __init__(self, seed=0, graded=False, **rules):
        self.rng, self.truth, self.graded = random.Random(seed), {}, graded
        rules = RolloutRules(**{"stages": (0.0, 0.5, 0.95), **rules})
        names = {"member": "team", "kind": "rollout", "trial": 1, "control": "large", "candidate": "learned"}
        self.release = Release(time=0, serial=1, reason="start", share=0.0, rules=rules, spread=0.1, **names)
        self.paired = Paired.begun_by(self.release)
        self.next_plan()

    def next_plan(self):
        before, serial = self.release, self.release.serial + 1
        self.release = replace(before, serial=serial, reason="propose", testing=Plan((f"agent {serial}",)))
        self.paired.follow(before, self.release)
        self.proof = self.paired.proof_of(self.release.testing)

    def add(self, difference, segment="work", judged=math.nan):
        """A difference of None is a tie. Gives the id of any other, which waits for `rate`."""
        id = f"{self.release.serial}/{len(self.proof.pairs)}"
        self.paired.add_pair(
            self.proof,
            id,
            segment,
            TIE if difference is None else unrated(judged),
            1.0,
            uniform=True,
            graded=self.graded,
        )
        if difference is None:
            return None
        self.truth[id] = difference, segment, judged
        return id

    def draw(self, lost, won, segment="work"):
        point = self.rng.random()
        return self.add(-1.0 if point < lost else 1.0 if point < lost + won else None, segment)

    def rate(self, id, given=None):
        difference, segment, judged = self.truth[id]
        difference = difference if given is None else given
        self.proof.amend(id, segment, unrated(judged)._replace(low=difference, high=difference, by_person=True))

    def play(self, pairs, lost, won, segment="work"):
        """Each disagreement is rated at once."""
        for _ in range(pairs):
            if id := self.draw(lost, won, segment):
                self.rate(id)
        return self

    def audit(self, most=math.inf):
        """Rates what is asked for, and gives the number of ratings."""
        count = 0
        while count < most and (asked := needs.audit_to_rate(self.proof, 0.0)):
            for row in asked:
                self.rate(self.proof.pairs.ids[row])
            count += len(asked)
        return count
