"""Q-learning and SARSA on CliffWalking, played through `Chooser`."""

from statistics import fmean
from typing import NamedTuple

import gymnasium

from benchmarks.bench import Section
from benchmarks.page import signed, table
from whonext import Chooser

SETTINGS = {"step": 0.25, "epsilon": 0.1, "schedule": "fixed"}
WIDTH, EDGE_ROW, SHORTEST = 12, 2, 13  # the grid's columns, the row beside the cliff, and steps along it
MAX_STEPS = 1000
EARLY = 50  # episodes
LEARNERS = (
    ("Q-learning", "q-learning", False),
    ("SARSA", "sarsa", False),
    ("Q-learning with replay", "q-learning", True),
    ("SARSA with replay", "sarsa", True),
)

METHOD = """\
Gymnasium's `CliffWalking-v1`, through `Chooser`, with `step=0.25`, `epsilon=0.1` and `schedule="fixed"`. A step
costs 1 and a fall 100, and the shortest path has {shortest} steps. Each of {seeds} seeds plays {episodes} episodes.
The return is the mean of the second half, and the path is one walk afterwards without exploring."""


class Walk(NamedTuple):
    earned: float
    steps: int
    on_edge: int  # cells directly above the cliff
    arrived: bool


def walk(chooser, world, limit=MAX_STEPS, **options):
    (cell, _), last, earned, on_edge = world.reset(), None, 0.0, 0
    for steps in range(1, limit + 1):
        choice = chooser.choose({"cell": int(cell)}, after=last, **options)
        cell, reward, arrived, _, _ = world.step(choice.action)
        chooser.feedback(choice.id, reward=float(reward), done=arrived)
        last, earned = choice.id, earned + reward
        on_edge += cell // WIDTH == EDGE_ROW and 0 < cell % WIDTH < WIDTH - 1
        if arrived:
            return Walk(earned, steps, on_edge, True)
    return Walk(earned, limit, on_edge, False)


def train(name, seed, episodes, **settings):
    """Each episode's return, and the walk that was learned."""
    policy = {"name": name, **SETTINGS, **settings}
    with (
        gymnasium.make("CliffWalking-v1") as world,
        Chooser("walker", range(4), store=":memory:", policy=policy, seed=seed) as chooser,
    ):
        returns = [walk(chooser, world).earned for _ in range(episodes)]
        return returns, walk(chooser, world, limit=100, explore=False, learn=False)


def measure(bench):
    seeds, episodes = (range(1), 10) if bench.quick else (range(10), 400)
    rows = []
    for title, name, replay in LEARNERS:
        runs = [train(name, seed, episodes, replay=replay) for seed in seeds]
        returns = [fmean(earned[episodes // 2 :]) for earned, _ in runs]
        paths = [path for _, path in runs if path.arrived]
        rows.append(
            [
                title,
                signed(fmean(fmean(earned[:EARLY]) for earned, _ in runs)),
                *(signed(summary(returns)) for summary in (fmean, min, max)),
                f"{len(paths)} of {len(runs)}",
                f"{fmean(path.steps for path in paths):.1f}" if paths else "-",
                f"{fmean(path.on_edge for path in paths):.1f}" if paths else "-",
            ]
        )
    headings = ["Policy", f"First {EARLY}", "Return", "Lowest", "Highest", "Paths that arrive", "Steps", "By the cliff"]
    method = METHOD.format(shortest=SHORTEST, seeds=len(seeds), episodes=episodes)
    return Section("CliffWalking", "simulated", [method, table(headings, rows)])
