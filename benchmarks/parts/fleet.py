"""What choosers gain by sharing a fleet, and what it costs them when they have nothing in common."""

import random
from contextlib import ExitStack
from dataclasses import astuple, dataclass, replace
from statistics import fmean
from tempfile import TemporaryDirectory

from benchmarks.bench import Section
from benchmarks.page import table
from whonext import Chooser

MEMBERS, GROUPS = 18, 3

METHOD = """\
{members} choosers in {groups} groups choose in random states, over {seeds} seeds. The best action succeeds 50% of
the time plus half the gap, and the others 50% less half the gap. *Related* members share a best action with their
group, and *unrelated* ones each have their own. The last two columns give the fleet's wrong choices as a share of
those made alone."""


@dataclass(frozen=True)
class Scenario:
    actions: int = 4
    states: int = 4
    gap: float = 0.3
    choices: int = 150  # by each member
    related: bool = True

    @property
    def names(self):
        return [f"action-{index}" for index in range(self.actions)]

    def member(self, index, seed, **settings):
        settings = {"store": ":memory:", "seed": seed * MEMBERS + index, **settings}
        return Chooser(f"member-{index}", self.names, group=f"group-{index % GROUPS}", **settings)

    def play(self, members, seed, after_round=lambda done: None):
        """The share of these choosers' choices that are wrong. The seed alone sets the states and the luck."""
        rng = random.Random(seed)
        best = [[rng.choice(self.names) for _ in range(self.states)] for _ in members]
        wrong = 0
        for done in range(1, self.choices + 1):
            for index, member in enumerate(members):
                state = rng.randrange(self.states)
                choice = member.choose({"kind": f"kind-{state}"})
                right = choice.action == best[index % GROUPS if self.related else index][state]
                member.feedback(choice.id, score=float(rng.random() < 0.5 + (right - 0.5) * self.gap))
                wrong += not right
            after_round(done)
        return wrong / (self.choices * len(members))

    def wrong(self, seed, **settings):
        with ExitStack() as stack:
            members = [stack.enter_context(self.member(index, seed, **settings)) for index in range(MEMBERS)]
            return self.play(members, seed)


SCENARIOS = [
    Scenario(3, 1, 0.3, 30),
    Scenario(4, 1, 0.5, 200),
    Scenario(3, 3, 0.2, 200),
    Scenario(4, 4, 0.3, 150),
    Scenario(4, 6, 0.4, 100),
    Scenario(6, 12, 0.5, 150),
    Scenario(6, 12, 0.2, 30),
]


def measure(bench):
    scenarios, seeds = ([Scenario(choices=5)], range(1)) if bench.quick else (SCENARIOS, range(20))
    rows = []
    with TemporaryDirectory() as folder:
        for number, scenario in enumerate(scenarios):
            alone, shared = {}, {}
            for related in (True, False):
                world, stem = replace(scenario, related=related), f"{folder}/{number}-{related}"
                alone[related] = fmean(world.wrong(seed, fleet=None) for seed in seeds)
                shared[related] = fmean(world.wrong(seed, store=f"{stem}-{seed}.db") for seed in seeds)
            shares = alone[True], shared[True], shared[True] / alone[True], shared[False] / alone[False]
            rows.append([*astuple(scenario)[:4], *(f"{share:.0%}" for share in shares)])
    headings = ["Actions", "States", "Gap", "Choices each", "Wrong alone", "Wrong in a fleet", "Related", "Unrelated"]
    target = ["Target", "", "", "", "", "", "60% or less", "under 110%"]
    method = METHOD.format(members=MEMBERS, groups=GROUPS, seeds=len(seeds))
    thin = "In the last scenario a group sees each action only 2.5 times in each state."
    return Section("Fleets", "simulated", [method, table(headings, [*rows, target]), thin])
