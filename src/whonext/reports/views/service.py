"""The dashboard's one door to a store: its views, and the few things that a person may change."""

from __future__ import annotations

import heapq
import os
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from types import EllipsisType
from typing import Any, Self

import msgspec

from whonext.core.errors import InputError, StoreError
from whonext.core.records import STOP, Configuration, Release, ToolUse
from whonext.core.scores import PERSON, Score
from whonext.core.sites import shown_name
from whonext.core.store import Store
from whonext.core.task import OTHER_TYPES
from whonext.learning.feedback import FeedbackInput, load_episode, use_of
from whonext.learning.invalidations import corrections_of
from whonext.learning.learned import learner_key
from whonext.releases.controller import Releases
from whonext.releases.webhook import WebhookSpec
from whonext.reports.books import books_of
from whonext.reports.explain import explain, explain_all
from whonext.reports.filters import Filters
from whonext.reports.reader import config_named, default_first, journal_of
from whonext.reports.reviewing.queue import next_card, rated_cards
from whonext.reports.reviewing.ratings import Overtaken, save
from whonext.reports.views.context import MemberReader, ViewContext, member_of
from whonext.reports.views.decisions import decisions, shortened
from whonext.reports.views.learning import learning
from whonext.reports.views.overview import overview
from whonext.reports.views.policy import policy
from whonext.reports.views.releases import releases
from whonext.reports.views.review import review
from whonext.reports.views.sample import Sampler, TaskReader
from whonext.reports.views.site import SitePages
from whonext.store import file_of, open_store, shown
from whonext.store.sqlite_watch import StoreReplaced

_VIEWS: dict[str, Callable[[ViewContext], dict[str, Any]]] = {
    view.__name__: view for view in (overview, policy, learning, decisions, releases, review)
}
VIEWS = tuple(_VIEWS)
LONGEST_TEXT = 20_000  # characters
WEBHOOK_SECONDS = 5  # for which closing waits
FAR_BEHIND = 4000  # log positions; past this, starting from a newer snapshot is quicker than reading on


class DashboardService:
    """Safe from threads. A missing SQLite file is an empty store, and one that takes its place is followed."""

    def __init__(
        self, store: str | os.PathLike[str], *, first: str | None = None, webhook: WebhookSpec | None = None
    ) -> None:
        self.name = shown(os.fspath(store))  # with no password
        self.file = (file := file_of(store)) and os.fspath(file.absolute())
        self._location, self.first, self._webhook = store, first, webhook
        self._opening, self._building = threading.Lock(), threading.Lock()
        self._releasing = threading.Lock()
        self._read_to: dict[str, int] = {}  # by scope, the head at its latest view
        self._opened: tuple[Store, Sampler] | None = None
        self._closed = False
        self._head = self._earlier = 0  # the last position seen, and the sum of those of files that were replaced
        self._listed: tuple[int, list[Configuration]] = 0, []  # as of a position
        self._readers: dict[str, MemberReader] = {}
        self._rated: set[str] = set()  # scopes whose policy may yet have to unlearn a score that a person replaced
        self._open()

    def head(self) -> int:
        """Rises whenever anything is logged, or the file is replaced."""
        opened = self._open()
        try:
            self._head = opened[0].head() if opened else 0
        except StoreReplaced as error:
            if error.stale_wal:
                raise
            self._forget(opened)
            return self.head()
        return self._earlier + self._head

    def members(self) -> list[dict[str, Any]]:
        return [member_of(config) for config in self._configs()]

    def view(
        self, name: str, member: str | None = None, filters: Filters | None = None, *, text: bool = True
    ) -> dict[str, Any]:
        if name not in _VIEWS:
            raise InputError(f"there is no view {name!r:.60}; the views are {', '.join(VIEWS)}")
        view = self._context(name, member, filters, text=text)
        return _strict({"view": name, **view.frame(counted=name != "releases"), **_VIEWS[name](view)})

    def sites(
        self, member: str | None = None, filters: Filters | None = None, *, only: str | None = None, text: bool = True
    ) -> dict[str, dict[str, Any]]:
        """Each call site's page, by name."""
        view = self._context("site", member, filters, text=text)
        pages, frame = SitePages(view, only), {"view": "site", **view.frame(counted=False)}
        return _strict({name: frame | pages.page(name) for name in pages.names})

    def check(self, member: str | None, filters: Filters) -> None:
        """Refuse a type or an agent that no task has had, since that is likely a slip."""
        types: dict[str, None] = {}
        agents: dict[str, None] = {}
        for config in self._configs() if member is None else [self._config(member)]:
            with self._reader(config).journal.replica.read() as learned:
                totals = learned.totals(config.member)
                types, agents = types | dict.fromkeys(totals.busiest()), agents | dict.fromkeys(totals.calls)
        for what, wanted, known in (("type", filters.task_type, types), ("agent", filters.agent, agents)):
            if wanted and wanted not in known and OTHER_TYPES not in known:
                raise InputError(f"no task has had the {what} {wanted!r:.60}; there are {', '.join(known):.300}")

    def episode(self, id: str, *, text: bool = True) -> dict[str, Any]:
        return _strict(shortened(explain(self._needed()[0], id), LONGEST_TEXT if text else 0))

    def episodes(
        self, member: str | None = None, filters: Filters | None = None, *, text: bool = True
    ) -> Iterator[dict[str, Any]]:
        """All that match, of one member or of all, oldest first. Those logged meanwhile are left out."""
        configs = self._configs() if member is None else [self._config(member)]
        head, scopes = self._head, {config.scope: config for config in configs}
        streams = [self._explained(config, member, filters or Filters(), head, text=text) for config in scopes.values()]
        return (told if text else shortened(told, 0) for _, told in heapq.merge(*streams))

    def spent(self, member: str | None, filters: Filters) -> float:
        """Dollars, by one member or by all."""
        configs = self._configs() if member is None else [self._config(member)]
        readers = (self._reader(config) for config in configs if config.kind == "team")
        return sum(books_of(each.journal, each.config, each.releases, filters).total.spent for each in readers)

    def card(
        self,
        member: str | None = None,
        *,
        id: str | None = None,
        passed: Collection[str] = (),
        only: str | None = None,
        staying: str | None = None,
    ) -> dict[str, Any]:
        """The next pair to rate, or with `id`, one that has been rated."""
        reader = self._reader(self._config(member))
        with reader.journal.replica.read(fresh=True):  # another worker may have taken the last rating
            head = reader.store.head()
        if id is None:
            card = next_card(reader, passed, only=only, staying=staying)
        else:
            card = next(rated_cards(reader, id=id), None)
        return _strict({"card": card, "head": head})

    def rate(
        self, id: str, *, score: Score | None = None, used: str | EllipsisType | None = ..., seen: int | None = None
    ) -> dict[str, Any]:
        """A person's verdict. A ranking takes `used`: the right tool, None for none, or STOP if the chain was done.

        In every action, `seen` is the `head` of the view that the person acted on.
        """
        store = self._needed()[0]
        rated = load_episode(store, id).episode
        if not (rated.steps and rated.steps[0].ranking):
            if score is None or used is not ...:
                raise InputError(f"{id} takes a score from 0 to 1")
            rating = FeedbackInput(id, score, PERSON)
        elif used is ... or score is not None:
            raise InputError(f"{id} is a ranking, which takes no score; say which tool was right, or that none was")
        elif used is None or used in rated.steps[0].offered or (used == STOP and rated.context.calls):
            rating = use_of(rated, None if used is None else ToolUse(used), PERSON)
        else:
            raise InputError(f"the tool {used!r:.60} was not on offer in {id}")
        done = self._add([rating], seen)
        self._rated.add(rated.scope)
        return done

    def rate_steps(self, id: str, scores: Iterable[tuple[int, float]], seen: int | None = None) -> dict[str, Any]:
        """A person's scores of several replies to one task, by step: all or none."""
        ratings = [FeedbackInput(id, score, PERSON, step=step) for step, score in scores]
        return self._add(ratings, seen)

    def rollback(self, member: str | None = None, seen: int | None = None, site: str | None = None) -> dict[str, Any]:
        with self._releasing:
            return _strict(self._releases(member, seen, site).rollback(why="rolled back from the dashboard", site=site))

    def resume(self, member: str | None = None, seen: int | None = None, site: str | None = None) -> dict[str, Any]:
        with self._releasing:
            return _strict(self._releases(member, seen, site).resume("resumed from the dashboard", site=site))

    def pin(self, member: str | None, seen: int | None, site: str, agent: str) -> dict[str, Any]:
        with self._releasing:
            return _strict(self._releases(member, seen, site).pin(agent, "pinned from the dashboard", site=site))

    def unpin(self, member: str | None, seen: int | None, site: str) -> dict[str, Any]:
        with self._releasing:
            return _strict(self._releases(member, seen, site).unpin("unpinned from the dashboard", site=site))

    def close(self) -> None:
        for reader in [*self._readers.values()]:
            reader.releases.webhook.queue.drain(WEBHOOK_SECONDS)
        with self._opening:
            self._closed = True
            if self._opened:
                self._opened[0].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _add(self, ratings: list[FeedbackInput], seen: int | None) -> dict[str, Any]:
        return save(self._needed()[0], ratings, seen)._asdict()

    def _releases(self, member: str | None, seen: int | None, site: str | None) -> Releases:
        """Refused if a rollback or a pin that bears on the site, or with None on any, came after `seen`."""
        config = self._config(member)
        for _, entry in () if seen is None else self._needed()[0].read(config.scope, seen, sys.maxsize, "release"):
            if not isinstance(entry, Release) or entry.member != config.member:
                continue
            is_ours = site in (None, shown_name(entry.site))
            if entry.rolled_back and (is_ours or not entry.site_only):
                raise Overtaken("it has been rolled back since this page was drawn, so nothing more was done")
            if entry.kind == "pin" and is_ours and site is not None:
                raise Overtaken("it has been pinned or unpinned since this page was drawn, so nothing more was done")
        return self._reader(config).releases

    def _context(self, name: str, member: str | None, filters: Filters | None, *, text: bool) -> ViewContext:
        self._skip_ahead(config := self._config(member))
        reader = self._reader(config)
        scope, sampler = reader.config.scope, self._needed()[1]
        if name == "policy" and scope in self._rated:
            self._rated.discard(scope)
            reader.journal.replica.catch_up(whole=True)
        fleet = [each for each in self._configs() if each.scope == scope]
        return ViewContext(reader, sampler, fleet, filters or Filters(), text=text, latest=name == "review")

    def _skip_ahead(self, config: Configuration) -> None:
        """Beside a busy team, learning every entry a second time would cost a good part of what serving does."""
        scope, reader = config.scope, self._readers.get(config.member)
        far = self._read_to.get(scope, self._head) + FAR_BEHIND
        self._read_to[scope] = self._head
        if reader is not None and self._head > far:
            saved = reader.store.snapshots(scope, learner_key(reader.journal.blank))
            if any(each.position > far for each in saved):
                with self._building:
                    self._readers = {name: each for name, each in self._readers.items() if each.config.scope != scope}

    def _open(self) -> tuple[Store, Sampler] | None:
        with self._opening:
            if self._closed:
                raise StoreError("the dashboard's store is closed")
            if self._opened is None and not _is_missing(self._location):
                store = open_store(self._location, create=False)
                self._opened = store, Sampler(store)
            return self._opened

    def _forget(self, opened: tuple[Store, Sampler] | None) -> None:
        with self._building, self._opening:
            if opened is not None and opened is self._opened:  # or another thread has done it
                opened[0].close()
                self._opened, self._readers = None, {}
                self._earlier += self._head + 1

    def _needed(self) -> tuple[Store, Sampler]:
        self.head()
        if (opened := self._open()) is None:
            raise InputError("the store is empty; run a task first")
        return opened

    def _configs(self) -> list[Configuration]:
        if (head := self.head()) != self._listed[0]:
            listed = default_first(opened[0].configs()) if (opened := self._open()) else []
            self._listed = head, sorted(listed, key=lambda config: config.member != self.first)
        return self._listed[1]

    def _config(self, member: str | None) -> Configuration:
        return config_named(self._configs(), member)

    def _reader(self, config: Configuration) -> MemberReader:
        reader = self._readers.get(config.member)
        if reader is None or reader.config != config:
            store = self._needed()[0]
            with self._building:
                fleet = (each for each in self._readers.values() if each.config.scope == config.scope)
                alike = next((each for each in fleet if each.config.policy == config.policy), None)
                journal = alike.journal if alike else journal_of(store, config)
                reader = MemberReader(journal, config, Releases(journal, config, self._webhook))
                self._readers[config.member] = reader
        return reader

    def _explained(
        self, config: Configuration, member: str | None, filters: Filters, head: int, *, text: bool
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        store = self._needed()[0]
        corrections = corrections_of(store, config.scope)
        tasks = TaskReader(store, head)
        for batch in tasks.batches(tasks.matching(filters.selection(config, member), filters, 0, head + 1, text=text)):
            told = explain_all(store, [(task.record, task.run) for task in batch], corrections)
            yield from zip((task.record.position for task in batch), told, strict=True)


def _is_missing(location: str | os.PathLike[str]) -> bool:
    """A file that is still empty is being made by its first writer."""
    file = file_of(location)
    return file is not None and not (file.exists() and file.stat().st_size)


def _strict(data: dict[str, Any]) -> dict[str, Any]:
    """Plain JSON data, with null for what is infinite or not a number."""
    plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(data, enc_hook=float))
    return plain
