"""Where a marker pays: by what a site's recent requests would have read and written, at one agent's prices."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from whonext.caching.history import KEPT, AgentCache, SiteCache, is_within, readable
from whonext.caching.outline import MARKABLE, SMALLEST, STABLE, TOOLS, TURN, WHOLE
from whonext.core.episode import Reuse
from whonext.core.records import Sighting
from whonext.providers.prompt_cache import HOUR, AgentsCache
from whonext.providers.sizes import BYTES_PER_TOKEN
from whonext.wire.prompt_blocks import Markers

WORTH_AN_HOUR = 3  # writes at its rate, which the longer lifetime must have saved beyond the default
LEAST_STABLE = 4096  # bytes, which most models can cache


class Marking(NamedTuple):
    """Our markers for one call."""

    cuts: tuple[str, ...] = ()
    lifetime: int = 0
    expects_read: bool = False  # an earlier marker of ours has written one of them for this agent

    def markers(self, reuse: Reuse | None, cache: AgentsCache) -> Markers | None:
        if not self.cuts or cache.rules.marker is None:
            return None
        stable = next((cut for cut in self.cuts if cut != WHOLE), None)
        offset = reuse.prefixes[stable].size - reuse.prefixes[TOOLS].size if reuse and stable else None
        return Markers(cache.rules.marker, cache.rules.marker_for(self.lifetime), offset, WHOLE in self.cuts)

    def risk(self, reuse: Reuse | None, cache: AgentsCache) -> float:
        """Dollars that it loses if what it writes is never read. None are at risk where it is expected to read."""
        if reuse is None or not self.cuts or self.expects_read or cache.rules.writes_unasked:
            return 0.0
        return _tokens(reuse.prefixes[self.cuts[-1]].size + cache.lead) * cache.as_billed.write_premiums[self.lifetime]


NO_MARKING = Marking()


def marking_for(
    reuse: Reuse | None,
    site: SiteCache,
    agent: str,
    cache: AgentsCache,
    seen: Mapping[int, Sighting],
    at_risk: float = 0.0,
) -> Marking:
    """What markers really save is counted too, and once they have lost their credit, none is set until it is back.

    `at_risk` is of the calls under way, whose writes no other call can read yet.
    """
    if cache.rules.marker is None or (reuse is not None and reuse.lifetime is not None):
        return NO_MARKING
    marking = NO_MARKING if reuse is None else _best(reuse, site, cache.as_billed)
    if cache.runs_tools and not cache.rules.writes_unasked and WHOLE not in marking.cuts:  # no log has its rounds
        marking = Marking((*marking.cuts, WHOLE), marking.lifetime or cache.rules.lifetimes[0])
    if reuse is not None:
        prefixes = (reuse.prefixes.get(TURN if cut == WHOLE else cut) for cut in marking.cuts)
        written = (seen.get(prefix.digest) for prefix in prefixes if prefix)
        ages = (reuse.time - each.marked[agent] for each in written if each and agent in each.marked)
        marking = marking._replace(expects_read=any(is_within(age, marking.lifetime) for age in ages))
    past = site.agents.get(agent) or AgentCache()
    return marking if past.credit >= at_risk or (marking.expects_read and not past.missed) else NO_MARKING


def forgone(reuse: Reuse, site: SiteCache, cache: AgentsCache, saved: float) -> float:
    """Dollars a task that the system prompt would save more, if what changes in it came later. It has `saved` now."""
    stable, repeats = reuse.prefixes.get(STABLE), site.repeats.get(STABLE)
    if stable is None or repeats is None or stable.size < LEAST_STABLE:
        return 0.0
    gains = {cut: max(_gain(reuse, site, cache, cut, x) for x in cache.rules.lifetimes) for cut in (*MARKABLE, STABLE)}
    requests = KEPT * repeats.sent.requests + 1
    possible, now = gains.pop(STABLE) / requests, max(0.0, *gains.values()) / requests
    return max(possible - max(now, saved), 0.0) if possible > 2 * now else 0.0


def _best(reuse: Reuse, site: SiteCache, cache: AgentsCache) -> Marking:
    prefixes, rules, best, most = reuse.prefixes, cache.rules, NO_MARKING, 0.0
    stable = [cut for cut in MARKABLE if cut in prefixes and prefixes[cut].size + cache.lead >= SMALLEST]
    for lifetime in rules.lifetimes:
        # A prefix is written in any case where the whole request is, so a marker on it can't lose.
        if not (gains := {cut: _gain(reuse, site, cache, cut, lifetime, written=True) for cut in stable}):
            gains = {TOOLS: 0.0}
        free: tuple[str, ...] = (cut,) if gains[cut := max(gains, key=gains.__getitem__)] > 0 else ()
        options = [(free, gains[cut])]
        if not rules.writes_unasked:
            options = [((cut,), _gain(reuse, site, cache, cut, lifetime)) for cut in stable]
            options.append(((*free, WHOLE), _gain(reuse, site, cache, WHOLE, lifetime)))
        for cuts, gain in options:
            if lifetime == HOUR:
                gain -= WORTH_AN_HOUR * _tokens(prefixes[cuts[-1]].size + cache.lead) * cache.write_premiums[HOUR]
            if gain > most:
                best, most = Marking(cuts, lifetime), gain
    return best


def _gain(
    reuse: Reuse, site: SiteCache, cache: AgentsCache, cut: str, lifetime: int, *, written: bool = False
) -> float:
    """Dollars, had the recent requests and this one been marked at the cut."""
    if cut not in reuse.prefixes:
        return 0.0
    own = readable(reuse.prefixes, reuse.ages, cut, lifetime)
    sent, read = float(reuse.prefixes[cut].size + cache.lead), 0.0 if own is None else own + cache.lead
    if cut == WHOLE and read < SMALLEST:
        read = 0.0
    if (repeats := site.repeats.get(cut)) is not None:
        before = repeats.read[lifetime]
        sent += KEPT * (repeats.sent.size + cache.lead * repeats.sent.requests)
        read += KEPT * (before.size + cache.lead * before.requests)
    unread = 0.0 if written else sent - read
    return _tokens(read) * cache.read_discount - _tokens(unread) * cache.write_premiums[lifetime]


def _tokens(size: float) -> float:
    return size / BYTES_PER_TOKEN
