"""How much of the gain from sharing a store is kept by syncing summaries, exact or private."""

from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from benchmarks.bench import Section
from benchmarks.page import table
from benchmarks.parts.fleet import GROUPS, MEMBERS, Scenario
from whonext.sync import Sync

CHOICES = 300  # by each member
SYNC_EVERY = 10  # of them

METHOD = """\
{members} related choosers in {groups} groups make {scenario.choices} choices each, with {scenario.actions} actions,
{scenario.states} states and a gap of {scenario.gap}. Groups are spread evenly over the stores, which sync every
{every} choices a member at ε = 1. The range of {seeds} seeds is in brackets. The privacy noise has no seed."""


def ways(scenario):
    public = {
        "action": scenario.names,
        "group": [f"group-{index}" for index in range(GROUPS)],
        "state.kind": [f"kind-{index}" for index in range(scenario.states)],
    }
    return {
        "No sync": None,
        "Exact sync": {"private": False},
        "Private sync, names public": {"public": public},
        "Private sync, nothing declared": {},
    }


def wrong(scenario, seed, stores, settings):
    """The share of wrong choices, when the members are dealt out over so many stores."""
    with TemporaryDirectory() as folder, ExitStack() as stack:
        paths = [Path(folder, f"{index}.db") for index in range(stores)]
        members = [
            stack.enter_context(scenario.member(index, seed, store=paths[index * stores // MEMBERS]))
            for index in range(MEMBERS)
        ]
        peers = [] if settings is None else [stack.enter_context(Sync(path, **settings)) for path in paths]

        def exchange(done):
            if done % SYNC_EVERY == 0:
                for step in (Sync.push, Sync.pull):
                    for peer in peers:
                        step(peer, Path(folder, "central.db"))

        return scenario.play(members, seed, exchange)


def measure(bench):
    scenario = Scenario(choices=SYNC_EVERY if bench.quick else CHOICES)

    def runs(stores, settings):
        return [wrong(scenario, seed, stores, settings) for seed in bench.seeds]

    shared = runs(1, None)
    rows = [["One store", 1, _spread(shared), "100%"]]
    for stores in (3,) if bench.quick else (3, MEMBERS):
        found = {way: runs(stores, settings) for way, settings in ways(scenario).items()}
        apart = fmean(found["No sync"])
        gain = apart - fmean(shared)
        for way, shares in found.items():
            kept = f"{round(100 * (apart - fmean(shares)) / gain)}%".replace("-", "−") if gain > 0 else "-"
            rows.append([way, stores, _spread(shares), kept])
    method = METHOD.format(members=MEMBERS, groups=GROUPS, scenario=scenario, every=SYNC_EVERY, seeds=len(bench.seeds))
    headings = ["Sharing", "Stores", "Wrong choices", "Share of one store's gain"]
    return Section("Sync", "simulated", [method, table(headings, rows)])


def _spread(shares):
    return f"{fmean(shares):.1%} ({min(shares):.1%} to {max(shares):.1%})"
