"""A row of an eval set is one unit of evidence about each agent, however often it is run or benchmarked."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from whonext.core.episode import CALLER, example_handle
from whonext.core.errors import StoreError
from whonext.core.records import BenchmarkRow, Episode, Feedback, Step
from whonext.learning.feedback import EpisodeWithFeedback, load_episodes
from whonext.learning.journal import Journal
from whonext.learning.labels import effective_by_step


def counted_once(journal: Journal, episode: Episode) -> Episode:
    """The episode, less what earlier runs of its example have shown: its agent's score, and its place in a trial."""
    try:
        records = _records(journal, episode.member, episode.example)
    except StoreError:
        return replace(episode, rerun=True, repeat=True, assignments=())
    author = None if episode.returned is None else episode.steps[episode.returned]
    repeat = author is not None and (author.action, author.version) in _taught(records)
    if any(isinstance(record.episode, BenchmarkRow) for record in records):
        # A plan may have been chosen on this example, which then can't help to prove it.
        return replace(episode, rerun=True, repeat=repeat, assignments=())
    earlier = [record.episode for record in records if record.feedback]
    trials = {assignment.trial for each in earlier for assignment in each.assignments}
    assignments = tuple(each for each in episode.assignments if each.trial not in trials)
    rerun = any(each.release != CALLER for each in earlier)
    return replace(episode, rerun=rerun, repeat=repeat, assignments=assignments)


def with_repeats_marked(journal: Journal, member: str, example: str, steps: Sequence[Step]) -> list[Step]:
    """For replies that are logged beside an episode. If the store can't say, they teach nothing."""
    try:
        taught = _taught(_records(journal, member, example))
    except StoreError:
        return [replace(step, repeat=True) for step in steps]
    return [replace(step, repeat=(step.action, step.version) in taught) for step in steps]


def _records(journal: Journal, member: str, example: str | None) -> list[EpisodeWithFeedback]:
    found = journal.store.about(example_handle(example))
    ids = [entry.id for _, entry in found if isinstance(entry, Episode | Feedback) and entry.member == member]
    return [*load_episodes(journal.store, ids).values()]


def _taught(records: Iterable[EpisodeWithFeedback]) -> set[tuple[str, str]]:
    """The name and version of each agent whose reply was scored and learned from."""
    scored = (
        record.steps[at]
        for record in records
        if record.episode.learn and not record.episode.repeat
        for at in effective_by_step(record.steps, record.episode.returned, record.feedback.values())
    )
    return {(step.action, step.version) for step in scored}
