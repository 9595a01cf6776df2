"""Finding sites with no store, as a gateway that began with none would."""

from __future__ import annotations

import re

from whonext.core.sites import Template
from whonext.core.task import Task
from whonext.sites.finder import Finder
from whonext.sites.registry import Sites
from whonext.sites.sketch import SYSTEM_READ, USER_READ, pieces_of, prompts_of, system_sentences

EXCERPT = 200  # characters
_BREAK = re.compile(r"(?<=[.!?:])\s+|(?<=[。！？：])|\n")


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

    def excerpt(self, name: str, task: Task) -> str | None:
        """A few words of a site's template as one of its tasks has it, from where it differs from the others."""
        if (site := self.sites.found.get(name)) is None:
            return None
        prompts, own = prompts_of(task), _digests(site.template)
        others = [_digests(each.template) for each in self.sites.found.values() if each is not site]
        sentences = _BREAK.split(f"{prompts.system[:SYSTEM_READ]}\n{prompts.first[:USER_READ]}")
        digests = {each: {piece >> 10 for piece in pieces_of(system_sentences(each, []))} for each in sentences}
        constant = [each for each, has in digests.items() if has and has <= own]
        telling = [each for each in constant if not any(digests[each] <= other for other in others)]
        return " ".join(" ".join(telling or constant).split())[:EXCERPT] or None


def _digests(template: Template) -> set[int]:
    """Of its sentences, without the marks that say what stands beside each."""
    return {piece >> 10 for piece in template.system | template.user}
