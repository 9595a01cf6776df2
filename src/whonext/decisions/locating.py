"""Giving each task its call site, and logging the sites that are found."""

from __future__ import annotations

from time import monotonic

from whonext.core.errors import StoreError
from whonext.core.sites import logged_name
from whonext.core.task import Task
from whonext.core.users import Users, users_of
from whonext.decisions.settings import MemberSettings
from whonext.learning.journal import Journal
from whonext.sites.finder import Discovery, Finder, Located

RETRY_SECONDS = 2


class Locator:
    def __init__(self, journal: Journal, settings: MemberSettings) -> None:
        self._journal, self._member, self._pinned = journal, settings.name, settings.pins
        self._finder = Finder(keeps_words=settings.store_text, notes_variants=settings.shadows_somewhere)
        self._retry_at = 0.0

    def locate(self, task: Task, named: str | None = None, users: Users | None = None) -> Located:
        """`users` are by default those that its request names."""
        journal = self._journal
        sites = journal.replica.peek().totals(self._member).sites
        if named is not None:
            return Located(name if (name := logged_name(named)) in self._pinned else sites.row_of(name))
        located = self._finder.find(task, sites, users_of(None, task) if users is None else users)
        if located.new is None or journal.unsaved or journal.replica.rebuilding or monotonic() < self._retry_at:
            return located
        try:
            found = self._log(task, located.new)
        except StoreError:  # the task is served all the same, and a later one tries again
            self._retry_at, found = monotonic() + RETRY_SECONDS, None
        return located if found is None else Located(found)

    def _log(self, task: Task, new: Discovery) -> str | None:
        with self._journal.transaction() as learned:
            totals = learned.totals(self._member)
            planned = {each.release.site for each in totals.rollouts if each.release.plan or each.release.testing}
            planned |= totals.rollouts.pins.keys()
            entries = self._finder.entries(
                task, new, totals.sites, planned, member=self._member, time=self._journal.clock()
            )
            for entry in entries:
                self._journal.store.append(entry)
        if not entries:
            return None
        with self._journal.replica.read(fresh=True):
            self._finder.adopt(new, entries[0])
        return entries[0].name
