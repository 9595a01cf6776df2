"""Putting scores into the log. Any process may rate any episode, with no team at hand."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from numbers import Integral
from types import MappingProxyType
from typing import NamedTuple

from msgspec.structs import replace

from whonext.core import scores
from whonext.core.episode import example_handle, unit_of
from whonext.core.erasure import use_without_text
from whonext.core.errors import InputError, UnknownEpisode
from whonext.core.records import RETURNABLE, STOP, Episode, Feedback, Shadow, Step, ToolUse
from whonext.core.store import LogRecord, Store
from whonext.core.text import label, moment
from whonext.learning.invalidations import Invalidations, invalidations_of, valid_feedback
from whonext.learning.labels import changes_a_label

PAGE = 500  # entries


class FeedbackInput(NamedTuple):
    id: str
    score: object
    source: str = scores.USER
    unbounded: bool = False
    done: bool = True
    used: ToolUse | None = None
    of_ranking: bool = False  # so that no `used` means that none of the list served
    step: int | None = None
    run: str | None = None  # a name, in place of the id


class EpisodeWithFeedback(NamedTuple):
    """An episode, and its feedback by log position."""

    episode: Episode
    feedback: dict[int, Feedback]
    position: int  # the episode's
    next: str | None  # the id of the choice that continued it
    shadows: Mapping[int, Shadow] = MappingProxyType({})  # by log position

    @property
    def steps(self) -> tuple[Step, ...]:
        """The episode's own, and then those of its shadow calls."""
        steps = [*self.episode.steps]
        for shadow in self.shadows.values():
            steps += shadow.steps
            for index, fault in shadow.faults.items():
                steps[index] = replace(steps[index], fault=fault)
        return tuple(steps)

    def until(self, position: int) -> EpisodeWithFeedback:
        """Without the shadow calls that were logged later."""
        return self._replace(shadows={at: shadow for at, shadow in self.shadows.items() if at <= position})


def use_of(ranking: Episode, used: ToolUse | None, source: str) -> FeedbackInput:
    """A ranking scores if what came next worked, and was what it had said."""
    said = (*ranking.steps[0].ranking, *([STOP] if ranking.ended == "policy" else []))
    score = float(used is not None and used.worked and used.tool in said)
    return FeedbackInput(ranking.id, score, source, used=used, of_ranking=True)


def rating_of(id: str | None, run: str | None, score: object, source: str, step: int | None) -> FeedbackInput:
    if (id is None) == (run is None):
        raise InputError("give the id of a result, or run= with the name of a run")
    return FeedbackInput(id or "", score, source, step=step, run=run)


def latest_in_run(store: Store, name: str, wanted: Callable[[Episode], bool] = bool) -> Episode:
    """The last call of the latest attempt under that name."""
    prefix, below = unit_of(label(name, "run")), None
    while (found := store.in_run(prefix, 1, newest=True, below=below)) and isinstance(last := found[0].entry, Episode):
        if wanted(last):
            return last
        below = last.run.id if last.run else prefix
    raise UnknownEpisode(f"no run is named {name!r:.80}; check the name, and that this is the store it was run on")


def _scored_for(store: Store, episode: Episode) -> str:
    """The id under which an attempt's one score is kept: that of its first reply."""
    after, limit = 0, 1
    while episode.run is not None and (page := store.in_run(episode.run.id, limit, after=after)):
        for _, entry in page:
            if isinstance(entry, Episode) and entry.returned is not None:
                return entry.id
        after, limit = page[-1].position, PAGE
    return episode.id


def load_episode(store: Store, id: str) -> EpisodeWithFeedback:
    return _known(store, load_episodes(store, [label(id, "an id")]), id)


def load_episodes(store: Store, ids: Sequence[str]) -> dict[str, EpisodeWithFeedback]:
    """Those that aren't in the log are left out."""
    records: dict[str, EpisodeWithFeedback] = {}
    wanted = set(ids)
    for position, entry in store.about(*wanted):
        if isinstance(entry, Episode):
            if entry.id in wanted and entry.id not in records:
                records[entry.id] = EpisodeWithFeedback(entry, {}, position, None)
            if entry.before is not None and entry.after in records:
                records[entry.after] = records[entry.after]._replace(next=entry.id)
        elif isinstance(entry, Feedback) and entry.id in records:
            records[entry.id].feedback[position] = entry
        elif isinstance(entry, Shadow) and entry.id in records:
            records[entry.id] = records[entry.id]._replace(shadows={**records[entry.id].shadows, position: entry})
    return records


def effective_feedback(record: EpisodeWithFeedback, invalidations: Invalidations) -> Feedback | None:
    """On the reply that was returned."""
    given = valid_feedback(record.feedback, invalidations) if invalidations else record.feedback
    served = [each for each in given.values() if each.step is None]
    return scores.most_trusted(served) if served else None


def effective_score(
    record: EpisodeWithFeedback, invalidations: Invalidations, weights: Mapping[str, float]
) -> float | None:
    feedback = effective_feedback(record, invalidations)
    return None if feedback is None else scores.overall(feedback.score, weights)


def ratings_of(given: Iterable[tuple[str, scores.Score] | tuple[str, scores.Score, str]]) -> list[FeedbackInput]:
    ratings = []
    for each in given:
        if not isinstance(each, tuple | list) or len(each) not in (2, 3):
            raise InputError("each rating must be (id, score) or (id, score, source)")
        ratings.append(FeedbackInput(*each))
    return ratings


def load_unrated(store: Store, rating: FeedbackInput) -> EpisodeWithFeedback | None:
    """The episode that it scores, if nothing refers to that yet."""
    try:
        found = [] if rating.run is not None else store.about(label(rating.id, "an id"))
    except InputError:  # `add_feedback` says what is wrong
        return None
    if len(found) == 1 and isinstance(episode := found[0].entry, Episode) and episode.id == rating.id:
        return EpisodeWithFeedback(episode, {}, found[0].position, None)
    return None


def add_first_feedback(
    store: Store, record: EpisodeWithFeedback, rating: FeedbackInput, time: float
) -> list[tuple[LogRecord, EpisodeWithFeedback]]:
    """Log a score without reading the episode back. Nothing is added if the log has more of the record by now."""
    if record.episode.run is not None or (rating.used and rating.used.arguments):  # it may have been erased since
        return []
    try:
        entry = _entry(store, record, _checked(rating), time)
    except InputError:  # `add_feedback` says what is wrong, from the whole record
        return []
    if entry is None or not (position := store.append_first(entry, record.position)):
        return []
    record.feedback[position] = entry
    return [(LogRecord(position, entry), record)]


def add_feedback(
    store: Store, ratings: Iterable[FeedbackInput], time: float
) -> list[tuple[LogRecord, EpisodeWithFeedback]]:
    """Log the scores, but for any that its source has already given. Call it inside a transaction."""
    named = (each if each.run is None else each._replace(id=latest_in_run(store, each.run).id) for each in ratings)
    checked = [_checked(rating) for rating in named]
    records = load_episodes(store, [rating.id for rating in checked])
    added: list[tuple[LogRecord, EpisodeWithFeedback]] = []
    waiting: dict[str, Feedback] = {}

    horizon_of = cache(store.horizon)

    def append() -> None:
        for position, entry in zip(store.append_many([*waiting.values()]), waiting.values(), strict=True):
            records[entry.id].feedback[position] = entry
            added.append((LogRecord(position, entry), records[entry.id]))
        waiting.clear()

    def add(rating: FeedbackInput) -> None:
        record = _known(store, records, rating.id)
        of_a_pair = rating.step is not None and bool(record.shadows)
        if not of_a_pair and (id := _scored_for(store, record.episode)) != record.episode.id:
            record, rating = (
                records.get(id) or records.setdefault(id, load_episode(store, id)),
                rating._replace(step=None),
            )
        if record.next is not None and _has_said(record, rating):
            return
        while record.next is not None:  # a score is for the whole episode, which ends with its last choice
            if rating.unbounded or not rating.done:
                raise InputError(f"{rating.id} was already continued; give a step's reward before the next choice")
            record = records.get(record.next) or records.setdefault(record.next, load_episode(store, record.next))
        if record.episode.id in waiting:  # a second score must know the position of the first
            append()
        if new := _entry(store, record, rating, time):
            if (horizon := horizon_of(new.scope)) is not None and record.position <= horizon.position:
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


def _has_said(record: EpisodeWithFeedback, rating: FeedbackInput) -> bool:
    """Whether a choice that was since continued has this very score, which is then being sent again."""
    said = [(given.score, given.unbounded) for given in record.feedback.values() if given.source == rating.source]
    return said[-1:] == [(rating.score, rating.unbounded)]


def _checked(rating: FeedbackInput) -> FeedbackInput:
    score = scores.checked_reward(rating.score) if rating.unbounded else scores.checked(rating.score)
    return FeedbackInput(label(rating.id, "an id"), score, label(rating.source, "source"), *rating[3:])


def _known(store: Store, records: Mapping[str, EpisodeWithFeedback], id: str) -> EpisodeWithFeedback:
    if id not in records:
        cause = "check the id, and that this is the store it was run on"
        if horizons := [*filter(None, map(store.horizon, {config.scope for config in store.configs()}))]:
            until = moment(max(horizon.time for horizon in horizons))
            cause = f"episodes up to {until} were pruned and can no longer be scored; if it is newer, {cause}"
        raise UnknownEpisode(f"no episode has the id {id!r}; {cause}")
    return records[id]


def _entry(store: Store, record: EpisodeWithFeedback, rating: FeedbackInput, time: float) -> Feedback | None:
    episode = record.episode
    step = None if rating.step is None else _checked_step(record, rating.step)
    if episode.returned is None and step is None:
        raise InputError(f"episode {episode.id} returned no reply, so there is nothing to score")
    if episode.context.member is None and (rating.unbounded or not rating.done):
        raise InputError(f"episode {episode.id} is no chooser's, so it takes one score from 0 to 1")
    if episode.steps and episode.steps[0].ranking and not rating.of_ranking:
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
        used=use_without_text(rating.used) if rating.used and episode.erased else rating.used,
        step=step,
    )
    if not record.feedback:
        counts = episode.example is not None and (episode.assignments or not episode.repeat)  # so few are looked up
        return replace(new, handle=example_handle(episode.example)) if counts else new
    earlier = [*valid_feedback(record.feedback, invalidations_of(store, episode.scope)).values()]
    if any(given.unbounded != new.unbounded for given in earlier):
        raise InputError(f"{episode.id} takes a score or a reward, and one would erase the other; give only one kind")
    same = [given for given in earlier if given.step == step]
    if next((_says(given) for given in reversed(same) if given.source == new.source), None) == _says(new):
        return None
    revises = step is None and (
        not same or _teaches(scores.most_trusted([*same, new])) != _teaches(scores.most_trusted(same))
    )
    if step is not None or record.shadows:
        revises = revises or changes_a_label(record.steps, episode.returned, earlier, new)
    return replace(new, follows=min(record.feedback), revises=revises)


def _checked_step(record: EpisodeWithFeedback, step: object) -> int | None:
    """None for the reply that a task returned, unless it is being compared with shadow replies."""
    replies = [index for index, each in enumerate(record.steps) if each.failure in (None, *RETURNABLE)]
    if not isinstance(step, Integral) or isinstance(step, bool) or int(step) not in replies:
        known = ", ".join(map(str, replies)) or "none"
        raise InputError(f"step {step!r:.60} of {record.episode.id} gave no reply; those that did are: {known}")
    return None if int(step) == record.episode.returned and not record.shadows else int(step)


def _says(feedback: Feedback) -> tuple[object, ...]:
    return feedback.score, feedback.unbounded, feedback.done, feedback.used


def _teaches(feedback: Feedback) -> tuple[object, ...]:
    return *_says(feedback), scores.kind_of(feedback.source, scores.overall(feedback.score))


def feedback_pages(store: Store, scope: str, after: int = 0) -> Iterator[dict[int, Feedback]]:
    """By log position: the first scores past a position, and then the revisions."""
    for kind in ("feedback", "revision"):
        position = after
        while page := store.read(scope, position, PAGE, kind):
            yield {at: entry for at, entry in page if isinstance(entry, Feedback)}
            position = page[-1].position
