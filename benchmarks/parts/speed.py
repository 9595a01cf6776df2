"""CPU time to choose, store and learn one task, as a ratio to Vowpal Wabbit's in the same run."""

import random
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import vowpalwabbit

from benchmarks.bench import Section
from benchmarks.page import table
from whonext import Agent, Team

QUALITY = {f"agent-{n}": 0.55 + 0.03 * n for n in range(12)}
PRICE = {name: 0.0002 * (n + 1) for n, name in enumerate(QUALITY)}
TYPES = ("first", "second")
SLICES = 20  # the two take turns, so that both meet the same load on the machine

METHOD = """\
Twelve agents that answer at once, two task types, every task rated. whonext runs through `Team.run` and
`Team.feedback`, with default settings and a SQLite file. Vowpal Wabbit {version} only chooses and learns, in memory.
The two take turns over {window:,} tasks at each size of the log. Times are CPU time; only the ratio carries over to
other machines."""


def ours(team, rng):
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


def measure(bench):
    sizes, window = ((20, 200), 100) if bench.quick else ((10_000, 100_000), 5000)
    agents = [Agent(name, call=lambda task: "reply", typical_cost=price) for name, price in PRICE.items()]
    rows, done, rng = [], 0, random.Random(0)
    with tempfile.TemporaryDirectory() as folder, Team(agents, store=Path(folder) / "speed.db", seed=0) as team:
        tasks = ours(team, rng), peer(rng)
        for size in sizes:
            cpu_seconds(tasks[0], size - done)
            turns = [[cpu_seconds(task, window // SLICES) for task in tasks] for _ in range(SLICES)]
            mine, theirs = (1e6 * sum(column) / window for column in zip(*turns, strict=True))
            rows.append([f"{size:,}", f"{mine:,.0f}", f"{theirs:,.0f}", f"{mine / theirs:.1f}"])
            done = size + window
    figures = table(["Episodes in the log", "whonext, µs a task", "Vowpal Wabbit, µs a task", "Ratio"], rows)
    return Section("Speed", "simulated", [METHOD.format(version=version("vowpalwabbit"), window=window), figures])
