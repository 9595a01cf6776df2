"""What a person can say of an item, the scores that it gives, and what a margin allows on that scale."""

from __future__ import annotations

from typing import NamedTuple

from msgspec import Struct

from whonext.reports.review import ReviewItem

A_LITTLE_WORSE = 0.75  # the other reply scores 1


class Verdict(Struct, frozen=True):
    key: str
    label: str
    scores: tuple[float, ...]  # of the replies, in the order shown


class Scale(NamedTuple):
    question: str
    titles: tuple[str, ...]  # of the replies
    verdicts: tuple[Verdict, ...]


RIGHT_OR_WRONG = Scale("Is this reply right?", ("Reply",), (Verdict("r", "Right", (1,)), Verdict("w", "Wrong", (0,))))
WHICH_IS_RIGHT = Scale(
    "Which is right?",
    ("First", "Second"),
    (
        Verdict("1", "First is right", (1, 0)),
        Verdict("2", "Second is right", (0, 1)),
        Verdict("b", "Both", (1, 1)),
        Verdict("n", "Neither", (0, 0)),
    ),
)
WHICH_IS_BETTER = Scale(
    "Which is better?",
    ("First", "Second"),
    (
        Verdict("1", "First much better", (1, 0)),
        Verdict("2", "First a little better", (1, A_LITTLE_WORSE)),
        Verdict("3", "The same", (1, 1)),
        Verdict("4", "Second a little better", (A_LITTLE_WORSE, 1)),
        Verdict("5", "Second much better", (0, 1)),
        Verdict("n", "Both bad", (0, 0)),
    ),
)


def scale_of(item: ReviewItem) -> Scale:
    if len(item.replies) == 1:
        return RIGHT_OR_WRONG
    return WHICH_IS_BETTER if item.graded else WHICH_IS_RIGHT


def given(item: ReviewItem) -> str | None:
    """Its rating, in words. Scores that came through the API may be off the scale."""
    scores = tuple(reply.score for reply in item.replies)
    if all(score is None for score in scores):
        return None
    figures = " and ".join("no score" if score is None else f"{score:g}" for score in scores)
    return next((verdict.label for verdict in scale_of(item).verdicts if verdict.scores == scores), figures)


def allowance(margin: float, *, graded: bool) -> str:
    allows, most = f"The margin of {margin:g} allows at most", 100 * margin
    replies = "reply" if most == 1 else "replies"
    if not graded:
        return f"{allows} {most:.3g} more wrong {replies} in 100 than the baseline gives."
    slightly = most / (1 - A_LITTLE_WORSE)
    many = "all of them" if slightly >= 100 else f"{slightly:.3g} in 100"
    return f"{allows} {most:.3g} {replies} in 100 much worse, or {many} a little worse. Better ones make up for worse."
