"""What a call would have cost if its agent had had all the traffic, and so the cache that goes with that.

A call is as warm as it would be with all the traffic if its agent had the latest request with the same prefix. Such
calls show how much a cache really reads, in each stratum of cut, age and lifetime. The others are priced by them.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from whonext.caching.history import AgentCache, SiteCache, is_within
from whonext.caching.marking import Marking, forgone
from whonext.caching.outline import APPS_OWN, MARKABLE, OPENING, TURN, WHOLE
from whonext.core.episode import Reuse
from whonext.core.records import CacheUse, Expected
from whonext.providers.model import Meter
from whonext.providers.prompt_cache import LIFETIMES, AgentsCache


class Reading(NamedTuple):
    """What a request could read from the cache of an agent that had all the traffic."""

    lifetime: int
    size: int  # bytes of the whole request, with the agent's own
    marked: int  # and of what is written if it is not read
    cut: str | None = None
    stratum: str = ""
    shared: int = 0  # bytes up to the cut
    is_fresh: bool = False  # that prefix came within the lifetime

    def basis(self, input_tokens: float) -> float:
        """What the tokens read are in proportion to. Earlier turns differ in tokens a byte, and a prefix doesn't."""
        return input_tokens * self.shared / self.size if self.cut == TURN else self.shared

    def read(self, input_tokens: float, cacheable: float, past: AgentCache) -> float | None:
        """Tokens, or None if there is no telling."""
        if (learned := past.reads.get(self.stratum)) is not None:
            return min(learned.value * self.basis(input_tokens), input_tokens)
        return cacheable * min(self.shared / self.marked, 1.0) if self.is_fresh and self.marked else None


def use_of(
    reuse: Reuse | None, site: SiteCache, agent: str, cache: AgentsCache, marking: Marking, meter: Meter
) -> CacheUse | None:
    """For a call that has ended. One that ran tools is several requests, which are taken as they were billed."""
    if not meter.input_tokens or meter.estimated or (reuse is None and not marking.cuts):
        return None
    cache, tokens, read = cache.at(meter.price), meter.input_tokens, meter.cached_tokens
    cacheable = read + meter.cache_write_tokens
    reading = Reading(marking.lifetime, 0, 0) if reuse is None else _reading(reuse, cache, marking)
    paid = cache.input_cost(tokens, read, cacheable, reading.lifetime)
    saving = _marker_saving(cache, reading, tokens, read, cacheable) if marking.cuts else 0.0
    if reuse is None or cache.runs_tools:
        return CacheUse(marker_saving=saving)
    seen = None if reading.cut is None else reuse.seen[reading.cut]
    was_unmarked = bool(marking.cuts) and reading.is_fresh and not (marking.expects_read or read)
    is_warmest, steady = seen is not None and agent in seen.agents and not was_unmarked, float(read)
    if seen is not None and not is_warmest and (cacheable or cache.rules.marker is None):
        learned = reading.read(tokens, cacheable, site.agents.get(agent) or AgentCache())
        steady = steady if learned is None else min(learned, cacheable) if cache.rules.marker else learned
    steady_cost = cache.input_cost(tokens, steady, cacheable, reading.lifetime)
    gap = None if seen is None or reading.cut == TURN else seen.gap
    return CacheUse(
        cold_cost=paid - steady_cost,
        read_saving=cache.input_cost(tokens, 0, cacheable, reading.lifetime) - steady_cost,
        reach=1.0 if gap is None else round(max(reading.lifetime / max(gap, 1e-3), 1.0), 1),
        marker_saving=saving,
        forgone=forgone(reuse, site, cache, cache.input_cost(tokens, 0, 0, 0) - steady_cost),
        marked=tuple(reuse.prefixes[cut].digest for cut in marking.cuts) if cacheable else (),
        expected_read=marking.expects_read,
        size=reading.size,
        stratum=reading.stratum if is_warmest else "",
        basis=reading.basis(tokens) if is_warmest else 0.0,
    )


def expected_of(reuse: Reuse, site: SiteCache, agent: str, cache: AgentsCache, marking: Marking) -> Expected:
    """From the request alone, for an agent that may not get it."""
    if (past := site.agents.get(agent)) is None or cache.runs_tools:
        return Expected()
    reading, per_byte = _reading(reuse, cache, marking), past.tokens_per_byte.value
    tokens, cacheable = reading.size * per_byte, reading.marked * per_byte
    read = reading.read(tokens, cacheable, past) or 0.0
    cost = cache.input_cost(tokens, read, cacheable, reading.lifetime)
    return Expected(cost, _marker_saving(cache, reading, tokens, read, cacheable) if marking.cuts else 0.0)


def _marker_saving(cache: AgentsCache, reading: Reading, tokens: float, read: float, cacheable: float) -> float:
    cost = partial(cache.as_billed.input_cost, tokens, lifetime=reading.lifetime)
    if not cache.rules.writes_unasked:
        return cost(0, 0) - cost(read, cacheable)
    # With no marker, only a conversation's previous request is read.
    return 0.0 if reading.cut == TURN else cost(0, max(cacheable, read)) - cost(read, cacheable)


def _reading(reuse: Reuse, cache: AgentsCache, marking: Marking) -> Reading:
    prefixes, rules, ages = reuse.prefixes, cache.rules, reuse.ages
    asked = marking.lifetime or reuse.lifetime
    lifetime = asked if asked in rules.lifetimes else rules.lifetimes[0]
    marked = max([reuse.marked, *(prefixes[cut].size for cut in marking.cuts)])
    is_marked, size = bool(marking.cuts or reuse.marked), prefixes[WHOLE].size + cache.lead
    if rules.marker is None:
        cuts, written = [*MARKABLE, *APPS_OWN, OPENING, TURN], 0
    else:
        cuts = [*APPS_OWN, *(cut for cut in marking.cuts if cut != WHOLE)]
        written = size if rules.writes_unasked else marked + cache.lead if is_marked else 0
        if TURN in prefixes and written > prefixes[TURN].size + cache.lead:
            cuts.append(TURN)
    known = [cut for cut in cuts if cut in ages and prefixes[cut].size + cache.lead]
    if not known:
        return Reading(lifetime, size, written)
    cut = max(known, key=lambda each: (is_within(ages[each], lifetime), prefixes[each].size))
    age = next((each for each in LIFETIMES if is_within(ages[cut], each)), 0)
    shared, is_fresh = prefixes[cut].size + cache.lead, is_within(ages[cut], lifetime)
    return Reading(lifetime, size, written, cut, f"{cut}/{age}/{lifetime}", shared, is_fresh)
