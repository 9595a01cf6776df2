"""Finding sites with no store, as a gateway that began with none would."""

from __future__ import annotations

from whonext.core.task import Task
from whonext.sites.finder import Finder
from whonext.sites.registry import Sites


class UnloggedSites:
    def __init__(self) -> None:
        self._finder, self.sites = Finder(keeps_words=True, notes_variants=False), Sites()

    def locate(self, task: Task) -> str:
        located = self._finder.find(task, self.sites)
        if (new := located.new) is None:
            return located.site
        if not (entries := self._finder.entries(task, new, self.sites, (), member="", time=0.0)):
            return located.site
        for entry in entries:
            self.sites.add_site(entry)
        self._finder.adopt(new, entries[0])
        return entries[0].name
