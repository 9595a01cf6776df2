"""CPU time to choose, store and learn one task, as a ratio to Vowpal Wabbit's in the same run.

    python -m benchmarks.speed [--episodes 100000]

Twelve simulated agents that answer at once, two task types, every task rated. whonext runs through `Team.run` and
`Team.feedback` with default settings and a SQLite file. Vowpal Wabbit only chooses and learns, in memory.
"""

import argparse
import json
import random
import tempfile
import time
from pathlib import Path

import vowpalwabbit

from whonext import Agent, Team

QUALITY = {f"agent-{n}": 0.55 + 0.03 * n for n in range(12)}
PRICE = {name: 0.0002 * (n + 1) for n, name in enumerate(QUALITY)}
TYPES = ("first", "second")
WINDOW = 5000  # tasks timed at each size
SLICE = 250  # the two take turns, so that both meet the same load on the machine


def ours(store, rng):
    agents = [Agent(name, call=lambda task: "reply", typical_cost=price) for name, price in PRICE.items()]
    team = Team(agents, store=store, seed=0)

    def task():
        result = team.run("a task", rng.choice(TYPES))
        team.feedback(result.id, float(rng.random() < QUALITY[result.agent]))

    return task


def peer(rng):
    model = vowpalwabbit.Workspace("--cb_explore_adf --squarecb -q TA --quiet")
    names = list(QUALITY)
    arms = [f"|A {name}" for name in names]

    def task():
        shared = f"shared |T {rng.choice(TYPES)}"
        odds = model.predict([shared, *arms])
        (index,) = rng.choices(range(len(arms)), odds)
        loss = -float(rng.random() < QUALITY[names[index]])
        model.learn([shared, *arms[:index], f"0:{loss}:{odds[index]} {arms[index]}", *arms[index + 1 :]])

    return task


def cpu_seconds(task, count):
    start = time.process_time()
    for _ in range(count):
        task()
    return time.process_time() - start


def measure(episodes):
    rows, done, rng = [], 0, random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        tasks = ours(Path(folder) / "speed.db", rng), peer(rng)
        for size in (episodes // 10, episodes):
            cpu_seconds(tasks[0], size - done)
            turns = [[cpu_seconds(task, SLICE) for task in tasks] for _ in range(WINDOW // SLICE)]
            mine, theirs = (1e6 * sum(column) / WINDOW for column in zip(*turns, strict=True))
            rows.append({"episodes": size, "whonext_us": mine, "vowpal_wabbit_us": theirs, "ratio": mine / theirs})
            done = size + WINDOW
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--episodes", type=int, default=100_000)
    for row in measure(parser.parse_args().episodes):
        print(json.dumps({key: round(value, 2) for key, value in row.items()}))
