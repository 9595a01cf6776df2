"""Putting scores into the log. Any process may rate any episode, with no team at hand."""

from __future__ import annotations

from typing import NamedTuple

from msgspec.structs import replace

from whonext.core import scores
from whonext.core.errors import InputError, UnknownEpisode
from whonext.core.records import Episode, Feedback
from whonext.core.store import Logged, Store
from whonext.core.text import label
from whonext.learning.asides import Asides, asides_of, standing


class Story(NamedTuple):
    """An episode, and its feedback by log position."""

    episode: Episode
    feedback: dict[int, Feedback]
    position: int  # the episode's


def story_of(store: Store, id: str) -> Story:
    logged = store.about(label(id, "an id"))
    if not logged or not isinstance(logged[0].entry, Episode):
        raise UnknownEpisode(f"no episode has the id {id!r}; check the id, and that this is the store it was run on")
    return Story(
        logged[0].entry,
        {position: entry for position, entry in logged if isinstance(entry, Feedback)},
        logged[0].position,
    )


def counting_score(story: Story, asides: Asides) -> float | None:
    given = standing(story.feedback, asides) if asides else story.feedback
    return scores.overall(scores.counting(given.values()).score) if given else None


def add_feedback(store: Store, id: str, score: object, source: str, time: float) -> tuple[Logged, Story] | None:
    """Log a score, unless this source has already given the same one. Call it inside a transaction."""
    value, source = scores.checked(score), label(source, "source")
    story = story_of(store, id)
    if story.episode.returned is None:
        raise InputError(f"episode {id} returned no reply, so there is nothing to score")
    earlier = [*standing(story.feedback, asides_of(store, story.episode.member)).values()] if story.feedback else []
    if next((given.score for given in reversed(earlier) if given.source == source), None) == value:
        return None
    new = Feedback(member=story.episode.member, time=time, id=id, source=source, score=value)
    if story.feedback:
        revises = not earlier or scores.counting([*earlier, new]).score != scores.counting(earlier).score
        new = replace(new, follows=min(story.feedback), revises=revises)
    position = store.append(new)
    story.feedback[position] = new
    return Logged(position, new), story
