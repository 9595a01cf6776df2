"""All that is derived from a member's log up to some position: the policy and the totals."""

from __future__ import annotations

import copy
import hashlib
import zlib
from typing import Any

import msgspec

from whonext.core import scores
from whonext.core.goals import Goal
from whonext.core.policy import Policy
from whonext.core.records import Adoption, Damaged, Episode, Feedback, Judging, Lineup, Release, SetAside
from whonext.core.store import Logged
from whonext.learning.asides import Asides, rolled_back, standing
from whonext.learning.feedback import Story, counting_score
from whonext.learning.tally import Tally
from whonext.learning.trend import BELIEFS_EVERY

SNAPSHOT_FORMAT = 1
"""Part of the learner's key. Raise it when saved state changes shape: the state is then rebuilt from the log."""


def table_of(policy: Policy) -> dict[str, Any]:
    """Its name and settings, as they come back from the log."""
    table: dict[str, Any] = msgspec.json.decode(msgspec.json.encode({"name": policy.name, **policy.settings()}))
    return table


def learner_key(policy: Policy) -> str:
    """Equal for learners that can use each other's snapshots."""
    identity = msgspec.json.encode([SNAPSHOT_FORMAT, policy.settings()], order="sorted")
    return f"{policy.name}-{hashlib.blake2b(identity, digest_size=6).hexdigest()}"


class _Saved(msgspec.Struct):
    position: int
    entries: int
    time: float
    foreseen: set[int]
    honoured: list[int]
    tally: Tally
    policy: dict[str, Any]


class Knowledge:
    def __init__(self, blank: Policy, asides: Asides, snapshot: bytes | None = None) -> None:
        """`asides` are all that the log has, since they reach back over what comes before them."""
        self.policy = copy.deepcopy(blank)
        self.tally = Tally()
        self.position = 0
        self.entries = 0
        self.time = 0.0  # the latest of any entry's
        self.asides = asides
        self.foreseen: set[int] = set()  # revisions further on in the log whose scores are already the ones learned
        self.outdated = False  # it has learned a score that was since replaced or set aside
        self.overruled = False  # the latter, which can't wait
        if snapshot is not None:
            saved = msgspec.json.decode(zlib.decompress(snapshot), type=_Saved)
            self.policy.load(saved.policy)
            self.tally, self.foreseen = saved.tally, saved.foreseen
            self.position, self.entries, self.time = saved.position, saved.entries, saved.time
            self.outdated = any(self._reaches(aside) for made, aside in asides.items() if made not in saved.honoured)

    def save(self) -> bytes:
        state = self.policy.save()
        saved = _Saved(self.position, self.entries, self.time, self.foreseen, [*self.asides], self.tally, state)
        return zlib.compress(msgspec.json.encode(saved), level=1)  # and its checksum shows damage

    def apply(self, logged: Logged, story: Story | None) -> None:
        """Take in the next entry. Feedback comes with its episode's story."""
        self.position, entry = logged
        self.entries += 1
        self.time = max(self.time, entry.time)
        match entry:
            case Episode():
                self.tally.add_episode(entry)
                if entry.learn and not self._rolled_back(self.position):
                    self.policy.observe(entry)
            case Feedback():
                if story is None:
                    raise ValueError("its episode is damaged")
                self._apply_feedback(entry, story)
            case Judging():
                self.tally.add_judging(entry)
            case Lineup():
                self.tally.add_lineup(entry, msgspec.convert(entry.goal, Goal).target)
                self.policy.meet(entry.profiles)
            case Release():
                self.tally.add_release(entry)
            case SetAside() if self.position not in self.asides:
                self.outdated = self.overruled = True
            case SetAside():
                self.tally.reversals += 1
            case Adoption() if entry.learner == learner_key(self.policy) and not self._rolled_back(self.position):
                self.policy.load(entry.state)
                self.tally.reversals += 1
            case Damaged():
                raise ValueError(f"it is damaged: {entry.reason}")

    def _apply_feedback(self, entry: Feedback, story: Story) -> None:
        if entry.follows is None:
            # An episode is learned once, at its first feedback, with the score that counts by now.
            self.foreseen.update(position for position, later in story.feedback.items() if later.revises)
            if (score := counting_score(story, self.asides)) is not None:
                self._learn(story, score, entry.time)
            return
        valid = standing(story.feedback, self.asides)
        self.tally.agreement.add(scores.judged_and_trusted(valid[p] for p in valid if p < self.position), sign=-1)
        self.tally.agreement.add(scores.judged_and_trusted(valid[p] for p in valid if p <= self.position))
        if self.position in self.foreseen:
            self.foreseen.remove(self.position)
        elif entry.revises:
            self.outdated = True

    def _learn(self, story: Story, score: float, time: float) -> None:
        tally = self.tally
        tally.add_score(story.episode, score, time)
        if story.episode.learn and not (self._rolled_back(story.position) or self._rolled_back(self.position)):
            self.policy.learn(story.episode, score)
        if tally.rated % BELIEFS_EVERY == 0:
            calls = {name: made.calls for name, made in tally.calls.items()}
            tally.trend.add_beliefs(self.policy.estimates(None, list(calls)), calls)

    def _rolled_back(self, position: int) -> bool:
        return bool(self.asides) and rolled_back(position, self.asides)

    def _reaches(self, aside: SetAside) -> bool:
        if aside.after is not None:
            return aside.after < self.position
        # A score learned here may be one that was given later on, and foreseen.
        return aside.start <= self.time or bool(self.foreseen)
