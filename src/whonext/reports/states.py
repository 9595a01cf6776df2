"""The states behind one row of a report. A row is named by labels alone, but a policy reads the numbers too."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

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
MAX_PROBES, MAX_PROBES_A_ROW, MIN_PROBES_A_ROW = 1200, 400, 24
MAX_UNLISTED = 50  # actions

Estimates = Mapping[str, Estimate]


class Probe(Struct, frozen=True):
    """A state to ask the policy about, which stands for some of a row's episodes."""

    context: Context | None
    offered: Sequence[str]
    tasks: int = 1
    visits: int = 1  # those of them that had this very state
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
    return [Probe(context, [name for name in names if name in offered], tasks, tasks)]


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
        tasks = sum(len(alike[state]) for state in near)
        probes.append(Probe(middle, [name for name in names if name in offered], tasks, len(alike[middle])))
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
        weights = np.array([tasks for tasks, _ in parts])
        found[name] = Estimate(*(weights / weights.sum() @ figures).tolist())
    return found
