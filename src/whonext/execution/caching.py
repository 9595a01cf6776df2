"""A task's part in the providers' prompt caches: what it repeats, its calls' markers, and what came of them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple
from zlib import crc32

from whonext.agents.attempt import Attempt
from whonext.agents.client import AgentClient
from whonext.caching.history import CacheHistory, SiteCache
from whonext.caching.marking import NO_MARKING, Marking, marking_for
from whonext.caching.outline import STABLE, SYSTEM, TOOLS, StableText, outline_of
from whonext.caching.pricing import expected_of, use_of
from whonext.core.episode import EpisodeState, Reuse
from whonext.core.records import CacheUse, Prefix
from whonext.core.task import Task
from whonext.decisions.service import DecisionService
from whonext.providers.prompt_cache import FIVE_MINUTES
from whonext.wire.errors import MISSHAPEN

_NEW_SITE = SiteCache()


class _Write(NamedTuple):
    """Of a marker of ours, in a call that is under way."""

    site: str
    agent: str
    risk: float  # dollars
    time: float


class Caching:
    """A team's. It reads the replica without its lock, so it never iterates over what that holds."""

    def __init__(self, decisions: DecisionService, clients: Mapping[str, AgentClient]) -> None:
        self._decisions, self._clients, self._stable = decisions, clients, StableText()
        self._writes: dict[tuple[str, str], _Write] = {}  # by episode and agent

    def describe(self, task: Task, state: EpisodeState, named: str | None) -> None:
        """Once its site and its baseline are known, and any agent that is named to serve it."""
        if not (leads := [each.cache.lead for each in [*self._clients.values()] if each.cache]):
            return
        body = task.request or {"messages": [{"role": "user", "content": task.text}]}
        try:
            outline = outline_of(body if task.native is None else task.native.body, max(leads))
        except MISSHAPEN:  # the provider's layer says what is wrong
            return
        if outline is None:
            return
        # With no routing, only the requests that go to the same agent would have kept a cache warm for this one.
        usual, history = named or state.baseline or self._decisions.settings.baseline or "", self._history
        salt = crc32(usual.encode())
        prefixes = {cut: Prefix(each.digest ^ salt, each.size) for cut, each in outline.prefixes.items()}
        if (system := prefixes.get(SYSTEM)) is not None:
            size = system.size
            if system.digest not in history.seen:
                size = prefixes[TOOLS].size + self._stable.size(state.site, outline.system)
            prefixes[STABLE] = Prefix(crc32(state.site.encode()) ^ 3, size)
        seen = {cut: found for cut, prefix in prefixes.items() if (found := history.seen.get(prefix.digest))}
        now = self._decisions.clock()
        ages = {cut: now - each.time for cut, each in seen.items()}
        reuse = state.reuse = Reuse(now, prefixes, seen, ages, outline.marked, outline.lifetime)
        baseline = self._clients.get(usual)
        if baseline is not None and baseline.cache is not None:
            marking = marking_for(reuse, self._site(state), usual, baseline.cache, history.seen)
            reuse.expected = expected_of(reuse, self._site(state), baseline.name, baseline.cache, marking)

    def begin(self, state: EpisodeState, client: AgentClient) -> Marking:
        """For a call that is about to be sent. `use` ends it."""
        if client.cache is None:
            return NO_MARKING
        now, agent, at_risk = self._decisions.clock(), client.name, 0.0
        self._writes.pop((state.id, agent), None)
        for key, write in self._writes.copy().items():
            if now - write.time > FIVE_MINUTES:  # it was never sent, or has long been readable
                self._writes.pop(key, None)
            elif (write.site, write.agent) == (state.site, agent):
                at_risk += write.risk
        marking = marking_for(state.reuse, self._site(state), agent, client.cache, self._history.seen, at_risk)
        if risk := marking.risk(state.reuse, client.cache):
            self._writes[state.id, agent] = _Write(state.site, agent, risk, now)
        return marking

    def use(self, state: EpisodeState, client: AgentClient, marking: Marking, attempt: Attempt) -> CacheUse | None:
        if client.cache is None:
            return None
        self._writes.pop((state.id, client.name), None)
        marking = NO_MARKING if attempt.markers is None else marking
        return use_of(state.reuse, self._site(state), client.name, client.cache, marking, attempt.meter)

    @property
    def _history(self) -> CacheHistory:
        return self._decisions.journal.replica.peek().totals(self._decisions.member).caching

    def _site(self, state: EpisodeState) -> SiteCache:
        totals = self._decisions.journal.replica.peek().totals(self._decisions.member)
        return totals.caching.sites.get(totals.sites.row_of(state.site), _NEW_SITE)
