"""What the log says of prompt caches: which prefixes came lately, and what each site's agents got from their caches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from whonext.caching.outline import MARKABLE, STABLE, TURN, WHOLE
from whonext.core.episode import BASELINE, LEARNED
from whonext.core.records import CacheUse, Episode, Prefix, Sighting, Step
from whonext.providers.prompt_cache import HOUR, LIFETIMES

MAX_PREFIXES, MAX_AGENTS = 4000, 100
KEPT = 0.98  # of a recent sum, at each request
STAKE = 0.01  # of an agent's bill, which our markers may lose in finding out whether they pay
MATTERS = 0.2  # the share by which a cold cache raises the cost of a call to the baseline
MOST_CREDIT = 10  # calls


def is_within(age: float | None, lifetime: int) -> bool:
    return age is not None and age < lifetime


def readable(prefixes: Mapping[str, Prefix], ages: Mapping[str, float], cut: str, lifetime: int) -> int | None:
    """The bytes that a request would read, if every request had a marker at this cut."""
    cuts = (*MARKABLE, TURN) if cut == WHOLE else (cut,)
    return max([prefixes[each].size for each in cuts if is_within(ages.get(each), lifetime)], default=None)


class Volume(Struct, array_like=True):
    """A recent sum."""

    requests: float = 0.0
    size: float = 0.0  # bytes

    def add(self, size: int | None) -> None:
        self.requests, self.size = KEPT * self.requests, KEPT * self.size
        if size is not None:
            self.requests, self.size = self.requests + 1, self.size + size


class Repeats(Struct, array_like=True):
    """Of one cut: what was sent, and what each lifetime would have let a cache read."""

    sent: Volume = field(default_factory=Volume)
    read: dict[int, Volume] = field(default_factory=lambda: {each: Volume() for each in LIFETIMES})


class Ratio(Struct, array_like=True):
    """Of two recent sums."""

    top: float = 0.0
    bottom: float = 0.0

    def add(self, top: float, bottom: float) -> None:
        self.top, self.bottom = KEPT * self.top + top, KEPT * self.bottom + bottom

    @property
    def value(self) -> float:
        return self.top / self.bottom if self.bottom else 0.0


class AgentCache(Struct):
    tokens_per_byte: Ratio = field(default_factory=Ratio)
    reads: dict[str, Ratio] = {}  # by stratum: tokens over their basis, where it was as warm as with all the traffic
    credit: float = 0.0  # dollars that our markers may yet lose
    missed: bool = False  # the latest call that should have gained by what our marker wrote did not

    def add(self, step: Step, use: CacheUse) -> None:
        if use.size:
            self.tokens_per_byte.add(step.input_tokens, use.size)
        if use.stratum:
            self.reads.setdefault(use.stratum, Ratio()).add(step.cached_tokens, use.basis)
        plain = step.cost + use.marker_saving
        self.credit = min(self.credit + use.marker_saving + STAKE * plain, MOST_CREDIT * plain)
        if use.expected_read:
            self.missed = not step.cached_tokens or use.marker_saving < 0


class SiteCache(Struct):
    repeats: dict[str, Repeats] = {}  # by cut
    agents: dict[str, AgentCache] = {}
    read_saving: Ratio = field(default_factory=Ratio)  # what the baseline's cache saves, over what the baseline costs
    forgone: Ratio = field(default_factory=Ratio)  # dollars a task, for a system prompt that changes

    def add_request(self, prefixes: Mapping[str, Prefix], ages: Mapping[str, float]) -> None:
        for cut in (*MARKABLE, WHOLE, STABLE):
            prefix = prefixes.get(cut)
            if repeats := self.repeats.get(cut) or (prefix and self.repeats.setdefault(cut, Repeats())):
                repeats.sent.add(None if prefix is None else prefix.size)
                for lifetime, read in repeats.read.items():
                    read.add(readable(prefixes, ages, cut, lifetime))

    def add_reads(self, episode: Episode) -> None:
        uses, first = [step.cache for step in episode.steps if step.cache], episode.steps[0]
        if episode.release == BASELINE and first.cache:
            self.read_saving.add(first.cache.read_saving, first.steady_cost)
        self.forgone.add(uses[0].forgone if uses else 0.0, 1)

    def add_calls(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if step.cache and (step.action in self.agents or len(self.agents) < MAX_AGENTS):
                self.agents.setdefault(step.action, AgentCache()).add(step, step.cache)


class CacheHistory(Struct):
    """Sites share a provider's cache, so prefixes are the member's."""

    seen: dict[int, Sighting] = {}  # by digest, the oldest first
    sites: dict[str, SiteCache] = {}

    def matters_at(self, site_name: str) -> bool:
        return site_name in self.sites and self.sites[site_name].read_saving.value > MATTERS

    def cooled_by(self, episode: Episode) -> int:
        """The rollout, or 0, that left a cache cold for a task which it had no part in."""
        if episode.assignments or not (episode.steps and episode.steps[0].cold_cost):
            return 0
        longest_first = sorted(episode.prefixes.values(), key=lambda prefix: -prefix.size)
        return next(
            (seen.rollout for each in longest_first if (seen := self.seen.get(each.digest)) and seen.rollout), 0
        )

    def add_episode(self, episode: Episode, site_name: str) -> None:
        if not (episode.steps and (episode.prefixes or any(step.cache for step in episode.steps))):
            return
        site = self.sites.get(site_name) or self.sites.setdefault(site_name, SiteCache())
        began = _start_of(episode)
        known = ((cut, self.seen.get(prefix.digest)) for cut, prefix in episode.prefixes.items())
        site.add_request(episode.prefixes, {cut: began - seen.time for cut, seen in known if seen})
        site.add_reads(episode)
        site.add_calls(episode.steps)
        for digest in {prefix.digest for cut, prefix in episode.prefixes.items() if cut != TURN}:
            self._sight(digest, began, episode.rollout if episode.release == LEARNED else 0)
        self._note_callers(episode, episode.steps, began)
        while self.seen and (len(self.seen) > MAX_PREFIXES or began - self._oldest.time > HOUR):
            del self.seen[next(iter(self.seen))]

    def add_shadow(self, episode: Episode, steps: Sequence[Step], time: float, site_name: str) -> None:
        if (site := self.sites.get(site_name)) is not None:
            site.add_calls(steps)
            self._note_callers(episode, steps, time)

    def remove(self, site_name: str) -> None:
        self.sites.pop(site_name, None)

    @property
    def _oldest(self) -> Sighting:
        return next(iter(self.seen.values()))

    def _sight(self, digest: int, time: float, rollout: int) -> None:
        if (last := self.seen.pop(digest, None)) is None:
            self.seen[digest] = Sighting(time, rollout=rollout)
        else:
            gap = max(time - last.time, 0.0)
            gap = gap if last.gap is None else 0.9 * last.gap + 0.1 * gap
            self.seen[digest] = Sighting(time, gap, (), last.marked, rollout or last.rollout)

    def _note_callers(self, episode: Episode, steps: Sequence[Step], time: float) -> None:
        uses = {step.action: step.cache for step in steps if step.cache}
        for digest in {prefix.digest for prefix in episode.prefixes.values()} if uses else ():
            if (seen := self.seen.get(digest)) is not None:
                agents = (*seen.agents, *uses) if seen.time == _start_of(episode) else seen.agents
                marked = {name: time for name, use in uses.items() if digest in use.marked}
                self.seen[digest] = replace(seen, agents=agents, marked=seen.marked | marked)


def _start_of(episode: Episode) -> float:
    """A provider counts a lifetime from the start of a call."""
    return episode.time - episode.latency
