"""One call site: who serves it, its template, its history, some settled pairs, and what a person may change."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import islice
from typing import Any

from msgspec.structs import replace

from whonext.core.errors import InputError
from whonext.core.records import Episode, Step
from whonext.core.sites import is_recognised, name_in_log, shown_name
from whonext.core.store import EpisodeQuery
from whonext.learning.aggregates.totals import Aggregates
from whonext.learning.feedback import EpisodeWithFeedback, load_episodes
from whonext.reports import standing
from whonext.reports.review import MAX_ITEMS, ReviewItem, items_of
from whonext.reports.reviewing.cards import card_of
from whonext.reports.reviewing.queue import PEERS
from whonext.reports.summary.quality import if_pinned
from whonext.reports.summary.report import SiteRow
from whonext.reports.template import Wording, wording_of
from whonext.reports.views.context import ViewContext
from whonext.reports.views.releases import listed_history, resume_does
from whonext.rollouts.paired.pairs import is_rated
from whonext.rollouts.rollout import Rollout

EXAMPLES = 4
LATEST, SCANNED = 100, 50_000  # a site's episodes that are read, and the team's among which those are looked for

HIDDEN = "A report holds no text unless it is made with --text."
NO_SITE = "These requests are no call site, so they have no template."


class SitePages:
    """What all of a team's sites share is read once."""

    def __init__(self, view: ViewContext, only: str | None) -> None:
        self._view, self._following, self._only = view, view.reader.releases.following, only

    @property
    def names(self) -> list[str]:
        return [*self._rows] if self._only is None else [self._only]

    @cached_property
    def _rows(self) -> dict[str, SiteRow]:
        """Of every site, with the money of the tasks that the filters admit."""
        reader, filters = self._view.reader, self._view.filters
        if self._view.config.kind != "team":
            return {}
        rows = {row.name: row for row in reader.summary(filters).sites}
        others = reader.summary().sites if filters.narrow else ()
        return {row.name: replace(row, tasks=0, spent=0.0, saved=None) for row in others} | rows

    def page(self, site: str) -> dict[str, Any]:
        if site not in self._rows:
            raise InputError(f"{self._view.config.member} has no site named {site!r:.60}")
        view, name = self._view, name_in_log(site)
        with view.journal.replica.read() as learned:
            totals = learned.totals(view.config.member)
            is_site = _is_site(totals, name)
            rollout = self._following.at(totals, name) if is_site else None
            controls = self._controls(totals, name, rollout) if is_site else {}
            found, baseline = totals.sites.found.get(name), self._following.baseline(totals, name)
            settled, waiting = _pairs_at(totals, name)
        records = self._records(name, [*islice(waiting, LATEST), *settled]) if view.text and is_site else {}
        template = Wording(missing=HIDDEN if is_site else NO_SITE)
        if view.text and is_site:
            template = wording_of(view.store, found, [*records.values()])
        followed = {site} if rollout is None else {site, shown_name(rollout.release.site)}
        history = [
            each
            for each in self._history
            if (each["kind"] == "pin" and each["site"] == site)
            or (each["kind"] == "rollout" and each["site"] in followed)
        ]
        return {
            "site": self._rows[site],
            "figures": standing.figures(view.reader.releases.current(site) or {}) if rollout and rollout.paired else [],
            "template": template,
            **listed_history(view, history),
            "examples": [*islice(self._examples(site, baseline, records, settled, waiting), EXAMPLES)],
            "no_examples": HIDDEN
            if not view.text
            else "Pairs appear here once they are rated, or where replies agree.",
            "controls": controls,
        }

    @cached_property
    def _history(self) -> list[dict[str, Any]]:
        return self._view.reader.releases.history()

    @cached_property
    def _rated(self) -> list[ReviewItem]:
        return self._view.reader.review(MAX_ITEMS, rated=True) if self._view.text else []

    @cached_property
    def _latest(self) -> dict[str, list[str]]:
        """The ids of each site's latest tasks."""
        store, config, end = self._view.store, self._view.config, self._view.corrections.head + 1
        with self._view.journal.replica.read() as learned:
            totals, names = learned.totals(config.member), map(name_in_log, self.names)
            latest: dict[str, list[str]] = {name: [] for name in names if _is_site(totals, name)}
        which = EpisodeQuery(config.scope, config.member, mentions=tuple(filter(None, latest)) if self._only else ())
        start = store.back(config.scope, end, SCANNED)
        while any(len(ids) < LATEST for ids in latest.values()) and (
            page := store.episodes(which, start, end, 10 * LATEST, newest=True)
        ):
            end = page[-1].position
            for _, entry in page:
                if isinstance(entry, Episode) and entry.site in latest:
                    latest[entry.site].append(entry.id)
        return {name: ids[:LATEST] for name, ids in latest.items()}

    def _controls(self, totals: Aggregates, name: str, rollout: Rollout | None) -> dict[str, Any]:
        """Each says what it would do, or is None if it can't be done."""
        following, site = self._following, shown_name(name)
        if (agent := self._view.config.pins.get(name)) is not None:
            return {"note": f"The settings pin it to {agent}, and they come first. Change agent under [sites.{site}]."}
        pinned, own = following.pins(totals).get(name), rollout and (rollout.release.site or rollout.paired)
        controls: dict[str, Any] = {
            "pin": [
                {
                    "agent": each,
                    "does": f"{each} serves all of it, in every worker. {if_pinned(totals, following, name, each)}",
                }
                for each in following.agents(totals, name)
                if each != pinned
            ],
            "unpin": pinned and "Its rollout goes on. A plan that served must pass some checks before it serves again.",
        }
        if rollout is not None and not own:
            controls["note"] = "It follows the team's rollout, which is rolled back from Releases."
        elif rollout is not None and rollout.stopped:
            controls["resume"] = resume_does(rollout.release.rules.stages[0])
        elif rollout is not None:
            back = f"Its traffic goes back to the baseline, {rollout.release.control}, until you resume."
            controls["rollback"] = f"{back} Its proof is lost, and the other sites stay as they are."
        return controls

    def _records(self, name: str, ids: list[str]) -> dict[str, EpisodeWithFeedback]:
        """Its latest tasks, and those of its pairs, which have the whole conversation. The latest comes first."""
        rated = [item.id for item in self._rated if item.site == shown_name(name)][:LATEST]
        loaded = load_episodes(self._view.store, [*dict.fromkeys((*self._latest[name], *rated, *ids))]).values()
        return {each.episode.id: each for each in sorted(loaded, key=lambda each: -each.position)}

    def _examples(
        self,
        site: str,
        baseline: str | None,
        records: Mapping[str, EpisodeWithFeedback],
        settled: Mapping[str, tuple[int, int]],
        waiting: Mapping[str, tuple[int, ...]],
    ) -> Iterator[dict[str, Any]]:
        """The latest that people rated, and then those that needed no rating. None that may yet be rated blind."""
        filters, rated = self._view.filters, [item for item in self._rated if item.site == site]
        shown = {
            id
            for id, record in records.items()
            if id not in waiting and filters.covers(record.episode.time) and filters.admits(record.episode)
        }
        items = {item.id: item for item in rated if item.id in shown}
        others = [id for id in settled if id in shown and id not in items][: EXAMPLES + PEERS]
        unrated = items_of(self._view.store, {id: dict.fromkeys(settled[id]) for id in others})
        peers = [*rated, *unrated]
        for item in (*items.values(), *unrated):
            replies = sorted(item.replies, key=lambda reply: reply.agent != baseline)
            if [reply.agent == baseline for reply in replies] != [True, False]:
                continue
            in_order = ReviewItem(item.id, item.text, item.task_type, (*replies,), site, item.messages, item.graded)
            card = card_of(in_order, islice((each for each in peers if each.id != item.id), PEERS), None)
            for reply, title in zip(card.replies, (f"Baseline: {baseline}", f"Plan: {replies[1].agent}"), strict=True):
                reply.title = title
            steps = records[item.id].steps
            yield {"card": card, "outcome": _outcome(in_order, steps[replies[0].step], steps[replies[1].step])}


def _is_site(totals: Aggregates, name: str) -> bool:
    return is_recognised(name) and not totals.sites.traffic[name].relayed


def _pairs_at(totals: Aggregates, name: str) -> tuple[dict[str, tuple[int, int]], dict[str, tuple[int, ...]]]:
    """The steps of a site's latest settled pairs, and of those that wait for a rating, by episode."""
    settled: dict[str, tuple[int, int]] = {}
    rollouts = totals.rollouts.by_site.get(name)
    waiting = {} if rollouts is None else dict(rollouts.unrated)
    for rollout in reversed(totals.rollouts.all_at(name).values()):
        waiting |= rollout.to_rate()
        for proof in rollout.paired.proofs if rollout.paired else ():
            for pairs in (proof.latest, proof.pairs):
                rows = pairs.rows
                for id, row, is_settled in zip(pairs.ids[::-1], rows[::-1], is_rated(rows)[::-1], strict=True):
                    steps = int(row["baseline"]), int(row["plan"])
                    if not is_settled:
                        waiting[id] = steps
                    elif len(settled) < LATEST and steps[0] != steps[1]:
                        settled.setdefault(id, steps)
    return settled, waiting


def _outcome(item: ReviewItem, baseline: Step, plan: Step) -> str:
    theirs, ours = (reply.score for reply in item.replies)
    if theirs is not None and ours is not None:
        if ours == theirs:
            return "Rated the same" if ours else "Both were rated bad"
        return f"The plan's reply was rated {'better' if ours > theirs else 'worse'}: {ours:g} against {theirs:g}"
    if plan.is_unusable:
        return "The plan's reply could not be used"
    return "They agree" if plan.is_alike(baseline) else "They differ, and a score settled it"
