"""The states behind one row of a report. A row is named by labels alone, but a policy reads the numbers too."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import groupby, pairwise
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from whonext.core.errors import StoreError
from whonext.core.policy import Estimate
from whonext.core.records import Configuration, Context, Episode
from whonext.core.store import EpisodeQuery, EventLog
from whonext.learning.aggregates.totals import Aggregates, type_of
from whonext.learning.learned import everything

RECENT = 2000  # episodes of one member
SCANNED = 50_000  # episodes of its fleet, in looking for those
MAX_PROBES, MAX_PROBES_A_ROW, MIN_PROBES_A_ROW = 400, 40, 4
MAX_RANGES = 4
MAX_UNLISTED = 50  # actions
MOSTLY = 0.9  # of a row's tasks, on which an action must lead to be called its best

Estimates = Mapping[str, Estimate]


class Probe(Struct, frozen=True):
    """A state to ask the policy about, which stands for some of a row's episodes."""

    context: Context | None
    offered: Sequence[str]
    tasks: int = 1
    estimates: Estimates = {}  # only those that rest on scores
    costs: Mapping[str, float] = {}


def recent_by_type(store: EventLog, config: Configuration) -> dict[str, list[Episode]]:
    """Empty while the store is failing, since the totals can still be reported."""
    found: defaultdict[str, list[Episode]] = defaultdict(list)
    with suppress(StoreError):
        end = store.head() + 1
        which, start = EpisodeQuery(config.scope, config.member), store.back(config.scope, end, SCANNED)
        for _, entry in store.episodes(which, start, end, RECENT, newest=True):
            if isinstance(entry, Episode) and entry.steps:
                found[type_of(entry.context)].append(entry)
    return dict(found)


def on_offer(episodes: Sequence[Episode]) -> set[str]:
    return set().union(*{step.offered or (step.action,) for episode in episodes for step in episode.steps})


def actions_of(config: Configuration, recent: Mapping[str, Sequence[Episode]]) -> list[str]:
    """Those listed, and then the commonest others that a chooser has been offered since."""
    names = dict.fromkeys(profile.name for profile in config.profiles)
    since = (each for some in recent.values() for each in some if config.kind == "chooser" and each.time >= config.time)
    others = Counter(name for episode in since for name in episode.steps[0].offered if name not in names)
    return [*names, *(name for name, _ in others.most_common(MAX_UNLISTED))]


def numbers_of(context: Context | None) -> dict[str, float]:
    return {name: value for name, value in (context.state if context else ()) if not isinstance(value, str)}


def probes_for(
    config: Configuration,
    names: Sequence[str],
    totals: Aggregates,
    kind: str | None,
    recent: Mapping[str, Sequence[Episode]],
    rows: int = 1,
) -> list[Probe]:
    """For one row of so many, or with None for all traffic. They ask only about what has been on offer there."""
    if kind is None and config.kind != "chooser":  # a team's new agent has its first guess here
        return [Probe(None, names)]
    kinds = [*totals.served] if kind is None else [kind]
    context = (kind and totals.context(kind)) or everything(config.context)
    episodes = [episode for each in kinds for episode in recent.get(each, ())]
    if kind and episodes and any(numbers_of(episode.context) for episode in episodes):
        return _spaced(episodes, names, rows)
    offered = on_offer(episodes).union(*(totals.served.get(each, ()) for each in kinds)) or names
    tasks = len(episodes) or 1
    return [Probe(context, [name for name in names if name in offered], tasks)]


def _spaced(episodes: Sequence[Episode], names: Sequence[str], rows: int) -> list[Probe]:
    """Evenly, among the distinct states."""
    alike: defaultdict[Context, list[Episode]] = defaultdict(list)
    for episode in episodes:
        alike[episode.context].append(episode)
    states = sorted(alike, key=lambda context: [*numbers_of(context).items()])
    count = min(len(states), MAX_PROBES_A_ROW, max(MAX_PROBES // rows, MIN_PROBES_A_ROW))
    probes = []
    for place in range(count):
        near = states[place * len(states) // count : (place + 1) * len(states) // count]
        middle = near[len(near) // 2]
        offered = on_offer(alike[middle])
        probes.append(Probe(middle, [name for name in names if name in offered], sum(len(alike[n]) for n in near)))
    return probes


def answered(probes: Sequence[Probe], ask: Callable[[Context | None, Sequence[str]], Estimates]) -> list[Probe]:
    found = []
    for probe in probes:
        answers = ask(probe.context, probe.offered).items()
        scored = {name: each for name, each in answers if each.scored}
        found.append(replace(probe, estimates=scored, costs={name: each.cost for name, each in answers}))
    return found


def mean_estimates(probes: Sequence[Probe]) -> dict[str, Estimate]:
    """Of each action, over the states in which it was on offer."""
    found = {}
    for name in dict.fromkeys(name for probe in probes for name in probe.estimates):
        parts = [(probe.tasks, probe.estimates[name]) for probe in probes if name in probe.estimates]
        figures = np.array([(each.score, each.low, each.high, each.cost) for _, each in parts])
        found[name] = Estimate(*np.average(figures, 0, [tasks for tasks, _ in parts]).tolist())
    return found


def verdict(probes: Sequence[Probe]) -> dict[str, Any]:
    """The action that leads throughout, and whether its interval is clear of every rival's. Or else it `depends`."""
    probes = [
        probe for probe in probes if len(probe.estimates) >= min(len(probe.offered), 2)
    ]  # one score is no contest
    if not (leads := _leads(probes)):
        return {"best": None, "sure": False, "depends": False}
    ((best, tasks),) = leads.most_common(1)
    elsewhere = [probe.estimates for probe in probes if probe.estimates and _leader(probe.estimates) != best]
    if tasks < MOSTLY * leads.total() or any(best not in each or _is_clear(each) for each in elsewhere):
        return {"best": None, "sure": False, "depends": True}
    contested = [probe for probe in probes if len(probe.estimates) > 1]
    mean, known = mean_estimates(contested), all(len(probe.estimates) == len(probe.offered) for probe in probes)
    return {
        "best": best,
        "sure": known and not elsewhere and _leader(mean) == best and _is_clear(mean),
        "depends": False,
    }


def ranges_of(probes: Sequence[Probe], episodes: Sequence[Episode]) -> list[tuple[str, list[Probe], list[Episode]]]:
    """A row cut along the number that best tells its leaders apart. Empty where one action leads throughout."""
    if len({_leader(probe.estimates) for probe in probes}) < 2:
        return []
    names = dict.fromkeys(name for probe in probes for name in numbers_of(probe.context))
    cuts = min((_cuts(probes, name) for name in names), key=lambda each: (each.misfits(probes), len(each.values)))
    ranges = []
    for place, near in sorted(cuts.split(probes).items()):
        some = [episode for episode in episodes if cuts.place(episode.context) == place]
        values = sorted(numbers_of(episode.context)[cuts.name] for episode in some if place <= len(cuts.values))
        ends = " to ".join(dict.fromkeys(f"{value:,.10g}" for value in values[:1] + values[-1:]))
        ranges.append((f"{cuts.name} {ends or 'not given'}", near, some))
    return ranges if len(ranges) > 1 else []


class _Cuts(Struct):
    """Between the ranges of one number. States that lack it come last."""

    name: str
    values: list[float]

    def place(self, context: Context | None) -> int:
        value = numbers_of(context).get(self.name)
        return len(self.values) + 1 if value is None else bisect_left(self.values, value)

    def split(self, probes: Sequence[Probe]) -> dict[int, list[Probe]]:
        parts: defaultdict[int, list[Probe]] = defaultdict(list)
        for probe in probes:
            parts[self.place(probe.context)].append(probe)
        return parts

    def misfits(self, probes: Sequence[Probe]) -> int:
        """The tasks on which their range's usual leader does not lead."""
        return sum(leads.total() - max(leads.values(), default=0) for leads in map(_leads, self.split(probes).values()))


def _cuts(probes: Sequence[Probe], name: str) -> _Cuts:
    """Where the leader changes with that number, or is in dispute."""
    points = sorted(
        (numbers_of(p.context)[name], _leader(p.estimates)) for p in probes if name in numbers_of(p.context)
    )
    leaders = [(value, {leader for _, leader in same}) for value, same in groupby(points, lambda point: point[0])]
    values = [low / 2 + high / 2 for (low, one), (high, other) in pairwise(leaders) if len(one | other) > 1]
    if len(values) >= MAX_RANGES:
        values = [values[place * len(values) // MAX_RANGES] for place in range(1, MAX_RANGES)]
    return _Cuts(name, values)


def _leads(probes: Sequence[Probe]) -> Counter[str]:
    """The tasks on which each action leads."""
    leads: Counter[str] = Counter()
    for probe in probes:
        if probe.estimates:
            leads[_leader(probe.estimates)] += probe.tasks
    return leads


def _leader(estimates: Estimates) -> str:
    return max(estimates, key=lambda name: estimates[name].score, default="")


def _is_clear(estimates: Estimates) -> bool:
    best = _leader(estimates)
    return all(name == best or each.high < estimates[best].low for name, each in estimates.items())
