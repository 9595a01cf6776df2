"""One process's search for sites. What it finds counts once it is in the log, so every worker agrees."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Container
from typing import Any, NamedTuple
from zlib import crc32

from msgspec.structs import replace

from whonext.core.sites import MAX_SITES, Site, Template
from whonext.core.task import Task
from whonext.sites import wording
from whonext.sites.pool import Pool, SitePool, Strays
from whonext.sites.registry import Sites
from whonext.sites.sketch import PLAIN, Prompts, Sketch, Sketcher, pieces_of, prompts_of, user_sentences
from whonext.sites.templates import LEAST, Found, Seen
from whonext.sites.variants import MOST_NAMES, OTHER_NAMES, named_variant, names_in, usual_names

MISSED = 2  # requests that a site would usually have had, before it is taken to have stopped
# A process with so few requests can't find a site by itself. It takes a system prompt that has come so often for one.
YOUNG, LOGGED_OFTEN = 30, 40


class Discovery(NamedTuple):
    """A template that may be a new site, or an edit of one."""

    found: Found
    among: str  # the site that its requests have had so far
    pool: Pool
    sketch: Sketch
    sentences: dict[int, list[str]]
    bigrams: frozenset[int]
    active: frozenset[str]  # sites that have had other requests beside its latest
    span: int  # all requests since the first of those


class Located(NamedTuple):
    site: str
    variant: str = ""
    prompt: int = 0  # as `Episode.prompt`
    new: Discovery | None = None


class Finder:
    def __init__(self, *, keeps_words: bool, notes_variants: bool = True) -> None:
        self._notes_variants = notes_variants  # only a paired rollout has segments
        self._keeps_words, self._sketcher, self._lock = keeps_words, Sketcher(), threading.Lock()
        self._strays, self._pools = Strays(), dict[str, SitePool]()
        self._last: dict[str, int] = {}  # each site's latest request, by their count
        self._tick = 0
        self._weighed: Found | None = None  # so that each search offers it once

    def find(self, task: Task, sites: Sites, users: tuple[str, ...] = ()) -> Located:
        prompts = prompts_of(task)
        if prompts.shape == PLAIN and task.task_type is not None:
            return Located("")  # its type says what it is
        sketch = self._sketcher.sketch(prompts, users)
        name, template = sites.match(sketch)
        if prompts.last is not None and not (template and template.user) and sites.has_user_template(sketch.shape):
            # Some apps fill in their template for the latest message alone.
            other, its = sites.match(sketch._replace(user=pieces_of(user_sentences(prompts.last, []))))
            if its is not None and its.user:
                return Located(other)
        with self._lock:
            self._tick = self._last[name] = self._tick + 1
            pool = self._strays if template is None else self._pool(name, template)
            found = pool.add(sketch, self._tick, lambda each: sites.match(each)[0] == name)
            prompt = 0 if template or not sketch.system else crc32(ascii((sketch.shape, sketch.system)).encode())
            if found is None and isinstance(pool, SitePool):
                if not self._notes_variants:
                    return Located(name)
                usual = sites.found[name].names if name in sites.found else ()
                named = named_variant(names_in(sketch, pool.template), usual)
                variant = ", ".join(filter(None, (named, pool.lines.variant(sketch, prompts))))
                found = _renamed(pool, usual) if named == OTHER_NAMES else None
                return Located(name, variant, new=found and self._discovery(found, name, pool, sketch, prompts))
            if self._tick <= YOUNG and sites.strays.get(prompt, 0) >= LOGGED_OFTEN:
                found = Found(Template(sketch.shape, frozenset(sketch.system)), [Seen(sketch, 0, 0)], is_settled=True)
            new = None
            if found is not None and found is not self._weighed and (found.is_settled or len(found.members) >= LEAST):
                self._weighed, new = found, self._discovery(found, name, pool, sketch, prompts)
        return Located(sites.nearest(sketch), prompt=prompt, new=new)

    def entries(self, task: Task, new: Discovery, sites: Sites, planned: Container[str], **head: Any) -> list[Site]:
        """What to log. `planned` names the sites with a plan or a pin to lose, and `head` has an entry's own fields."""
        template, members = new.found.template, new.found.members
        names = usual_names((seen.sketch for seen in members), template) if len(members) > 1 else ()
        site = Site(**head, name="", template=template, bigrams=new.bigrams, names=names)
        if sites.match(new.sketch)[0] != new.among:
            return []  # another worker has found it
        for each in sites.found.values():
            if each.template == template:
                return [replace(site, name=each.name)] if each.name == new.among and each.names != names else []
        for name, earlier in sites.before_edit.items():
            if earlier.template == template:  # it has come back, so what took its place was another prompt
                other = replace(sites.found[name], **head, name=wording.unique(name, sites.traffic), evicts=None)
                has_room = len(sites.traffic) < MAX_SITES
                return [replace(site, name=name), *([replace(other, resembles=name)] if has_room else [])]
        nearest = sorted(sites.found.values(), key=lambda each: -wording.likeness(each.bigrams, new.bigrams))
        quiet = (each for each in nearest if each.name not in new.active)
        stopped = [each.name for each in quiet if sites.usual_share(each.name) * new.span >= MISSED]
        alike = [each for each in nearest if wording.is_small_edit(each, new.sentences, new.bigrams)]
        edited = [each.name for each in alike if each.template.shape == template.shape]
        if edited and edited[0] in stopped:
            return [replace(site, name=edited[0])]
        if not new.found.is_settled:
            return []
        if len(sites.traffic) >= MAX_SITES:
            idle = (
                name for name, each in sites.traffic.items() if name and name not in planned and each.is_idle(site.time)
            )
            if (evicted := min(idle, key=lambda name: sites.traffic[name].last, default=None)) is None:
                return []
            site = replace(site, evicts=evicted)
        replaces = next((name for name in stopped if name in planned), None)
        name = self._name(task, new, sites, alike)
        return [replace(site, name=name, replaces=replaces, resembles=next(iter(edited), None))]

    def adopt(self, new: Discovery, site: Site) -> None:
        """It has been logged."""
        with self._lock:
            new.pool.forget(new.found)
            self._pools[site.name] = SitePool(site.template, new.found.members)
            self._last[site.name] = self._tick
            if site.evicts is not None:
                self._pools.pop(site.evicts, None)
                self._last.pop(site.evicts, None)

    def _pool(self, name: str, template: Template) -> SitePool:
        if (pool := self._pools.get(name)) is None or (pool.template is not template and pool.template != template):
            pool = self._pools[name] = SitePool(template)
        return pool

    def _discovery(self, found: Found, among: str, pool: Pool, sketch: Sketch, prompts: Prompts) -> Discovery:
        since, members = found.members[-LEAST:][0].first, set(found.members)
        others = (seen.last for seen in pool.seen.values() if seen not in members)
        last = self._last | {among: max(others, default=0)}
        sentences = wording.sentences_of(found.template, prompts)
        active = frozenset(name for name, tick in last.items() if tick > since)
        span = self._tick - since if since else 0
        return Discovery(found, among, pool, sketch, sentences, wording.bigrams_of(sentences), active, span)

    def _name(self, task: Task, new: Discovery, sites: Sites, alike: list[Site]) -> str:
        if not self._keeps_words:
            return wording.wordless_name(new.found.template, sites.traffic)
        for each in alike:
            if each.bigrams == new.bigrams:
                return wording.name_beside(each.name, task, sites.traffic)
        if new.found.is_one_users:  # a name is for good, so it couldn't be forgotten with them
            return wording.wordless_name(new.found.template, sites.traffic)
        members = set(new.found.members)
        with self._lock:
            others = [seen.sketch for seen in new.pool.seen.values() if seen not in members]
        templates = [site.template for site in sites.found.values()]
        shared = Counter(piece for each in others for piece in new.sentences.keys() & (*each.system, *each.user))
        shared.update(piece for each in templates for piece in each.system | each.user)
        return wording.name_for(task, new.sentences, shared, sites.traffic)


def _renamed(pool: SitePool, usual: tuple[int, ...]) -> Found | None:
    """Where one name has taken the usual one's place for good, that is an edit."""
    seen = [*pool.seen.values()]
    names = [names_in(each.sketch, pool.template) for each in seen]
    since = names.index(names[-1])
    for_good = len({*names[since:]}) == 1 and len(names) - since >= LEAST and names[-1] not in usual
    return Found(pool.template, seen[since:], is_settled=False) if for_good and len({*names}) <= MOST_NAMES else None
