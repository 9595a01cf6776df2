"""Ratings that people chose to give. Where nearly all are of one kind, their rate is the evidence, and not their mean.

A good reply gets a thumbs-up with some chance, and a bad one a thumbs-down with another. Neither chance is known, but
they are the same for every agent. So two agents' rates of ups are as their shares of good replies, and their rates of
downs as their shares of bad ones. Turning that into a difference in score takes an assumed level of quality.
"""

from __future__ import annotations

from typing import NamedTuple

from msgspec import Struct

LEAST_THUMBS = 10
NEARLY_ALL_RATED = 0.8  # from here on, there is little room to choose
MIXED = 0.15, 0.95  # shares of ups between which the mean of the rated replies shows differences well enough
FEW_GRADED = 0.1
ASSUMED_QUALITY = 0.9


class ThumbScale(NamedTuple):
    """A task's score is `quality`, plus `per_up` and less `per_down` for each thumb beyond the usual rates."""

    quality: float
    per_up: float
    per_down: float
    worth: float  # of one task, in right-or-wrong scores
    from_ups: float  # the share of the information that the ups give


class Thumbs(Struct):
    tasks: float = 0.0
    ups: float = 0.0
    downs: float = 0.0
    graded: float = 0.0  # scores between 0 and 1 from the same people, whose 0s and 1s are then no thumbs

    def on_fewer_than(self, share: float) -> bool:
        """Whether people give thumbs, and to less than that share of the tasks."""
        count = self.ups + self.downs
        return 0 < count < share * self.tasks and self.graded <= FEW_GRADED * count

    @property
    def are_mixed(self) -> bool:
        return MIXED[0] <= self.ups / (self.ups + self.downs) <= MIXED[1]

    @property
    def self_selected(self) -> bool:
        return self.ups + self.downs >= LEAST_THUMBS and self.on_fewer_than(NEARLY_ALL_RATED)

    @property
    def one_sided(self) -> bool:
        return self.self_selected and not self.are_mixed

    def scale(self) -> ThumbScale:
        """Ups and downs are weighed by their Fisher information about quality."""
        ups, downs = self.ups / self.tasks, self.downs / self.tasks
        bad = min(max(1 - ASSUMED_QUALITY, min(2 * downs, (1 + downs) / 2)), max(1 - ups, 0.01))
        good = 1 - bad
        information = ups / good**2 + downs / bad**2
        worth = min(good * bad * information, 1.0)
        return ThumbScale(good, 1 / good / information, 1 / bad / information, worth, ups / good**2 / information)
