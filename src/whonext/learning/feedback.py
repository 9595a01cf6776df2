"""Putting scores into the log. Any process may rate any episode, with no team at hand."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from whonext.core import scores
from whonext.core.errors import InputError, UnknownEpisode
from whonext.core.records import STOP, Call, Episode, Feedback
from whonext.core.store import Logged, Store
from whonext.core.text import label, moment
from whonext.learning.asides import Asides, asides_of, standing


class Rating(NamedTuple):
    id: str
    score: object
    source: str = scores.USER
    unbounded: bool = False
    done: bool = True
    used: Call | None = None
    of_ranking: bool = False  # so that no `used` means that none of the list served


class Story(NamedTuple):
    """An episode, and its feedback by log position."""

    episode: Episode
    feedback: dict[int, Feedback]
    position: int  # the episode's
    next: str | None  # the id of the choice that continued it


def use_of(ranking: Episode, used: Call | None, source: str) -> Rating:
    """A ranking scores if what came next worked, and was what it had said."""
    said = (*ranking.steps[0].ranking, *([STOP] if ranking.ended == "policy" else []))
    score = float(used is not None and used.worked and used.tool in said)
    return Rating(ranking.id, score, source, used=used, of_ranking=True)


def story_of(store: Store, id: str) -> Story:
    return _known(store, stories_of(store, [label(id, "an id")]), id)


def stories_of(store: Store, ids: Sequence[str]) -> dict[str, Story]:
    """Those that aren't in the log are left out."""
    stories: dict[str, Story] = {}
    wanted = set(ids)
    for position, entry in store.about(*wanted):
        if isinstance(entry, Episode):
            if entry.id in wanted and entry.id not in stories:
                stories[entry.id] = Story(entry, {}, position, None)
            if entry.before is not None and entry.after in stories:
                stories[entry.after] = stories[entry.after]._replace(next=entry.id)
        elif isinstance(entry, Feedback) and entry.id in stories:
            stories[entry.id].feedback[position] = entry
    return stories


def counting_feedback(story: Story, asides: Asides) -> Feedback | None:
    given = standing(story.feedback, asides) if asides else story.feedback
    return scores.counting(given.values()) if given else None


def counting_score(story: Story, asides: Asides, weights: Mapping[str, float]) -> float | None:
    feedback = counting_feedback(story, asides)
    return None if feedback is None else scores.overall(feedback.score, weights)


def ratings_of(given: Iterable[tuple[str, scores.Score] | tuple[str, scores.Score, str]]) -> list[Rating]:
    ratings = []
    for each in given:
        if not isinstance(each, tuple | list) or len(each) not in (2, 3):
            raise InputError("each rating must be (id, score) or (id, score, source)")
        ratings.append(Rating(*each))
    return ratings


def add_first_feedback(store: Store, story: Story, rating: Rating, time: float) -> list[tuple[Logged, Story]]:
    """Log a score without reading the episode back. Nothing is added if the log has more of the story by now."""
    try:
        entry = _entry(store, story, _checked(rating), time)
    except InputError:  # `add_feedback` says what is wrong, from the whole story
        return []
    if entry is None or not (position := store.append_first(entry, story.position)):
        return []
    story.feedback[position] = entry
    return [(Logged(position, entry), story)]


def add_feedback(store: Store, ratings: Iterable[Rating], time: float) -> list[tuple[Logged, Story]]:
    """Log the scores, but for any that its source has already given. Call it inside a transaction."""
    checked = [_checked(rating) for rating in ratings]
    stories = stories_of(store, [rating.id for rating in checked])
    added: list[tuple[Logged, Story]] = []
    waiting: dict[str, Feedback] = {}

    horizon_of = cache(store.horizon)

    def append() -> None:
        for position, entry in zip(store.append_many([*waiting.values()]), waiting.values(), strict=True):
            stories[entry.id].feedback[position] = entry
            added.append((Logged(position, entry), stories[entry.id]))
        waiting.clear()

    def add(rating: Rating) -> None:
        story = _known(store, stories, rating.id)
        if story.next is not None and _has_said(story, rating):
            return
        while story.next is not None:  # a score is for the whole episode, which ends with its last choice
            if rating.unbounded or not rating.done:
                raise InputError(f"{rating.id} was already continued; give a step's reward before the next choice")
            story = stories.get(story.next) or stories.setdefault(story.next, story_of(store, story.next))
        if story.episode.id in waiting:  # a second score must know the position of the first
            append()
        if new := _entry(store, story, rating, time):
            if (horizon := horizon_of(new.scope)) is not None and story.position <= horizon.position:
                pruned = f"the log was pruned up to {moment(horizon.time)}"
                raise InputError(f"episode {new.id} is too old to score: {pruned}, and what came before is final")
            waiting[new.id] = new

    for index, rating in enumerate(checked):
        try:
            add(rating)
        except InputError as error:
            error.index = index
            raise
    append()
    return added


def _has_said(story: Story, rating: Rating) -> bool:
    """Whether a choice that was since continued has this very score, which is then being sent again."""
    said = [(given.score, given.unbounded) for given in story.feedback.values() if given.source == rating.source]
    return said[-1:] == [(rating.score, rating.unbounded)]


def _checked(rating: Rating) -> Rating:
    score = scores.checked_reward(rating.score) if rating.unbounded else scores.checked(rating.score)
    return Rating(label(rating.id, "an id"), score, label(rating.source, "source"), *rating[3:])


def _known(store: Store, stories: Mapping[str, Story], id: str) -> Story:
    if id not in stories:
        cause = "check the id, and that this is the store it was run on"
        if horizons := [*filter(None, map(store.horizon, {lineup.scope for lineup in store.lineups()}))]:
            until = moment(max(horizon.time for horizon in horizons))
            cause = f"episodes up to {until} were pruned and can no longer be scored; if it is newer, {cause}"
        raise UnknownEpisode(f"no episode has the id {id!r}; {cause}")
    return stories[id]


def _entry(store: Store, story: Story, rating: Rating, time: float) -> Feedback | None:
    episode = story.episode
    if episode.returned is None:
        raise InputError(f"episode {episode.id} returned no reply, so there is nothing to score")
    if episode.context.member is None and (rating.unbounded or not rating.done):
        raise InputError(f"episode {episode.id} is no chooser's, so it takes one score from 0 to 1")
    if episode.steps[0].ranking and not rating.of_ranking:
        raise InputError(
            f"{episode.id} is a ranking, which takes no score; tell ToolRanker.feedback which tool was used"
        )
    assert isinstance(rating.score, float | dict)
    new = Feedback(
        member=episode.member,
        fleet=episode.fleet,
        time=time,
        id=episode.id,
        source=rating.source,
        score=rating.score,
        unbounded=rating.unbounded,
        done=rating.done,
        used=rating.used,
    )
    if not story.feedback:
        return new
    earlier = [*standing(story.feedback, asides_of(store, episode.scope)).values()]
    if any(given.unbounded != new.unbounded for given in earlier):
        raise InputError(f"{episode.id} takes a score or a reward, and one would erase the other; give only one kind")
    if next((_says(given) for given in reversed(earlier) if given.source == new.source), None) == _says(new):
        return None
    revises = not earlier or _says(scores.counting([*earlier, new])) != _says(scores.counting(earlier))
    return replace(new, follows=min(story.feedback), revises=revises)


def _says(feedback: Feedback) -> tuple[object, ...]:
    return feedback.score, feedback.unbounded, feedback.done, feedback.used
