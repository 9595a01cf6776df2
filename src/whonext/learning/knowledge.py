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
from whonext.core.records import Damaged, Episode, Feedback, Judging, Lineup
from whonext.core.store import Logged
from whonext.learning.feedback import Story
from whonext.learning.tally import Agreement, Tally

SNAPSHOT_FORMAT = 1
"""Part of the learner's key. Raise it when saved state changes shape: the state is then rebuilt from the log."""


def learner_key(policy: Policy) -> str:
    """Equal for learners that can use each other's snapshots."""
    identity = msgspec.json.encode([SNAPSHOT_FORMAT, policy.settings()], order="sorted")
    return f"{policy.name}-{hashlib.blake2b(identity, digest_size=6).hexdigest()}"


class _Saved(msgspec.Struct):
    position: int
    entries: int
    foreseen: set[int]
    tally: Tally
    policy: dict[str, Any]


class Knowledge:
    def __init__(self, blank: Policy, snapshot: bytes | None = None) -> None:
        self.policy = copy.deepcopy(blank)
        self.tally = Tally(Agreement())
        self.position = 0
        self.entries = 0
        self.foreseen: set[int] = set()  # revisions further on in the log whose scores are already the ones learned
        self.outdated = False  # it has learned a score that was since replaced
        if snapshot is not None:
            saved = msgspec.json.decode(zlib.decompress(snapshot), type=_Saved)
            self.policy.load(saved.policy)
            self.tally, self.foreseen = saved.tally, saved.foreseen
            self.position, self.entries = saved.position, saved.entries

    def save(self) -> bytes:
        saved = _Saved(self.position, self.entries, self.foreseen, self.tally, self.policy.save())
        return zlib.compress(msgspec.json.encode(saved), level=1)  # and its checksum shows damage

    def apply(self, logged: Logged, story: Story | None) -> None:
        """Take in the next entry. Feedback comes with its episode's story."""
        self.position, entry = logged
        self.entries += 1
        match entry:
            case Episode():
                self.tally.add_episode(entry)
                if entry.learn:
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
            case Damaged():
                raise ValueError(f"it is damaged: {entry.reason}")

    def _apply_feedback(self, entry: Feedback, story: Story) -> None:
        if entry.follows is None:
            # An episode is learned once, at its first feedback, with the score that counts by now.
            self.foreseen.update(position for position, later in story.feedback.items() if later.revises)
            score = scores.overall(scores.counting(story.feedback.values()).score)
            self.tally.add_score(story.episode, score)
            if story.episode.learn:
                self.policy.learn(story.episode, score)
            return
        so_far = [given for position, given in story.feedback.items() if position <= self.position]
        self.tally.agreement.add(scores.judged_and_trusted(so_far[:-1]), sign=-1)
        self.tally.agreement.add(scores.judged_and_trusted(so_far))
        if self.position in self.foreseen:
            self.foreseen.remove(self.position)
        elif entry.revises:
            self.outdated = True
