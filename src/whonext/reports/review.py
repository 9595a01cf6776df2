"""What is worth a person's rating: the disagreements that a proof is waiting for, and a sample to check the judge."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from itertools import islice
from operator import itemgetter
from typing import Any

from whonext.core.records import Benchmarked, Configuration, Feedback, Step
from whonext.core.scores import PERSON, overall
from whonext.core.settings import check_number
from whonext.core.sites import DEFAULT, shown_name
from whonext.core.store import Store
from whonext.learning.aggregates.totals import Aggregates
from whonext.learning.conversations import conversation_of
from whonext.learning.feedback import EpisodeWithFeedback, load_episodes
from whonext.learning.journal import Journal
from whonext.releases.controller import Releases
from whonext.reports.runs import RunReader
from whonext.rollouts.paired.effort import Prospect, monthly_saving, prospect
from whonext.rollouts.paired.forecast import rests_on_grading
from whonext.rollouts.paired.needs import audit_to_rate
from whonext.rollouts.rollout import Rollout
from whonext.rollouts.states import Cause
from whonext.wire.chat import Json, last_question, with_calls

MAX_ITEMS = 500  # in one reply over HTTP
LOOK_BACK = 20_000  # scores, among which a person's are looked for


@dataclass(frozen=True, slots=True)
class ReviewReply:
    step: int  # for `feedback(item.id, score, step=…)`
    agent: str  # don't show it to whoever rates
    text: str
    answer: str | None
    score: float | None = None  # a person's, once it is rated
    tool_calls: tuple[Json, ...] = ()  # each has `name` and `arguments`. `text` ends with them too, written as calls


@dataclass(frozen=True, slots=True)
class ReviewItem:
    id: str
    text: str
    task_type: str | None
    replies: tuple[ReviewReply, ...]  # in an order that doesn't tell which is the baseline's
    site: str = DEFAULT
    messages: tuple[Json, ...] = ()  # the whole conversation before the replies, as chat messages
    graded: bool = False  # the replies are free-form: say which is better, and not which is right


def review(journal: Journal, member: str, releases: Releases, limit: int, site: str | None) -> list[ReviewItem]:
    """By site, first where a rating can save most. Open disagreements come before the sample that checks the judge."""
    check_number("limit", limit, whole=True, zero=True)
    with journal.replica.read() as learned:
        totals = learned.totals(member)
        rollouts, now = releases.following.all(totals), journal.clock()
        wanted = {} if rollouts else dict(totals.sources.to_rate())
        for rollout, _ in _by_worth(rollouts, totals, now):
            if len(wanted) < limit and site in (None, shown_name(rollout.release.site)):
                wanted |= rollout.to_rate()
        for found, pairs in _benchmarked(totals):
            if len(wanted) < limit and site in (None, shown_name(found.site)):
                wanted |= pairs
    return items_of(journal.store, {id: dict.fromkeys(steps) for id, steps in islice(wanted.items(), limit)})


def waiting(journal: Journal, member: str, releases: Releases) -> list[dict[str, Any]]:
    """The sites that ask for ratings, in the order of `review`."""
    with journal.replica.read() as learned:
        totals, now, rows = learned.totals(member), journal.clock(), []
        for rollout, ahead in _by_worth(releases.following.all(totals), totals, now):
            release, paired, traffic = rollout.release, rollout.paired, totals.sites.traffic.get(rollout.release.site)
            if paired is None or traffic is None or not (asked := len(rollout.to_rate())):
                continue
            row = {"site": shown_name(release.site), "waiting": asked, "left": asked, "purpose": "watch"}
            row |= {"margin": release.margin, "monthly_saving": monthly_saving(release, paired, traffic, now)}
            if ahead is not None and (proof := paired.proof_of(release.testing)) is not None:
                audits = not rests_on_grading(proof) and audit_to_rate(proof, paired.pruned)
                row |= {
                    "left": max(round(ahead.ratings * proof.pairs.rounds_each), 1),
                    "purpose": "judge" if audits else "proof",
                }
                row |= {"margin": release.rules.margin(ahead.stage - 1), "monthly_saving": ahead.saving}
                row["chance"] = ahead.chance
            rows.append(row)
        for found, pairs in _benchmarked(totals):
            row = {"site": shown_name(found.site), "waiting": len(pairs), "left": len(pairs), "purpose": "benchmark"}
            rows.append(row | {"margin": found.margin, "monthly_saving": found.monthly_saving})
        return rows


def _benchmarked(totals: Aggregates) -> list[tuple[Benchmarked, Mapping[str, tuple[int, ...]]]]:
    """Each site's pairs from a replay of the app's log, first where they could save most."""
    sites = totals.rollouts.by_site.values()
    found = [(site.benchmark, pairs) for site in sites if site.benchmark and (pairs := site.benchmark_to_rate)]
    return sorted(found, key=lambda each: -each[0].monthly_saving)


def _by_worth(rollouts: Iterable[Rollout], totals: Aggregates, now: float) -> list[tuple[Rollout, Prospect | None]]:
    """First those whose plan may be going wrong, then proofs by what a rating is worth, then the weekly checks."""
    ranked = []
    for rollout in rollouts:
        release, paired, traffic = rollout.release, rollout.paired, totals.sites.traffic.get(rollout.release.site)
        urgent, ahead = False, None
        if paired is not None and traffic is not None and not rollout.stopped:
            urgent = rollout.cause() in (Cause.SUSPECT, Cause.NEEDS_CHECK, Cause.UNWATCHED, Cause.EDITED)
            ahead = prospect(release, paired, traffic, now) if paired.to_prove(release) else None
        ranked.append(((urgent, -1.0 if ahead is None else ahead.worth), rollout, ahead))
    return [(rollout, ahead) for _, rollout, ahead in sorted(ranked, key=itemgetter(0), reverse=True)]


def reviewed(journal: Journal, config: Configuration, limit: int, site: str | None) -> list[ReviewItem]:
    """Those that a person has rated, the latest first."""
    check_number("limit", limit, whole=True, zero=True)
    latest = partial(journal.store.latest, config.scope, limit=LOOK_BACK, member=config.member)
    given: dict[str, dict[int, float | None]] = {}
    for _, entry in sorted(latest("feedback") + latest("revision"), key=lambda record: -record.position):
        if isinstance(entry, Feedback) and entry.step is not None and entry.source == PERSON:
            given.setdefault(entry.id, {}).setdefault(entry.step, overall(entry.score, config.weights))
    pairs = ((id, dict(islice(steps.items(), 2))) for id, steps in given.items() if len(steps) > 1)
    items: list[ReviewItem] = []
    while len(items) < limit and (page := dict(islice(pairs, limit))):
        items += [item for item in items_of(journal.store, page) if site in (None, item.site)]
    return items[:limit]


def blind(item: ReviewItem) -> dict[str, Any]:
    """JSON data, without the agents' names."""
    replies = [{name: value for name, value in asdict(each).items() if name != "agent"} for each in item.replies]
    fields = {name: getattr(item, name) for name in ("id", "text", "task_type", "site", "messages", "graded")}
    return fields | {"replies": replies}


def items_of(store: Store, scores: Mapping[str, Mapping[int, float | None]]) -> list[ReviewItem]:
    """`scores` is by id and step. Unless it was shadowed, a run is offered once, with its task and its final reply."""
    records, runs = load_episodes(store, [*scores]) if scores else {}, RunReader(store)
    items: dict[object, ReviewItem] = {}
    for id, given in scores.items():
        if (record := records.get(id)) is None:
            continue
        episode, steps = record.episode, dict(enumerate(record.steps))
        if not record.shadows and (run := runs.of(episode)) is not None and episode.returned is not None:
            steps[episode.returned] = run.attempt_of(id).final or steps[episode.returned]
            episode = run.main.episode
        if messages := _messages(store, record, episode.text):
            order = sorted(given, reverse=zlib.crc32(id.encode()) % 2 == 0)
            replies = tuple(_reply(record, at, steps[at], given[at]) for at in order)
            text, graded = episode.text or last_question(messages), any(x.graded for x in record.shadows.values())
            item = ReviewItem(id, text, episode.context.task_type, replies, shown_name(episode.site), messages, graded)
            items.setdefault(episode.id, item)
    return [*items.values()]


def _messages(store: Store, record: EpisodeWithFeedback, text: str | None) -> tuple[Json, ...]:
    if kept := conversation_of(store, record):
        return tuple(kept)
    return () if text is None else ({"role": "user", "content": text},)


def _reply(record: EpisodeWithFeedback, at: int, step: Step, score: float | None) -> ReviewReply:
    calls = json.loads(next((each.calls[at] for each in record.shadows.values() if at in each.calls), "[]"))
    return ReviewReply(at, step.agent, with_calls(step.text or "", calls), step.answer, score, tuple(calls))
