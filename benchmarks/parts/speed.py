"""CPU time to choose, store and learn one task, as a ratio to Vowpal Wabbit's in the same run."""

import random
import tempfile
import time
from functools import partial
from importlib.metadata import version
from pathlib import Path

import vowpalwabbit

from benchmarks.bench import Section
from benchmarks.page import table
from whonext import Agent, Chooser, Reply, Team

QUALITY = {f"agent-{n}": 0.55 + 0.03 * n for n in range(12)}
PRICE = {name: 0.0002 * (n + 1) for n, name in enumerate(QUALITY)}
SLICES = 20  # the two take turns, so that both meet the same load on the machine

METHOD = """\
Twelve agents that answer at once, and every task rated. whonext runs through `Team.run` and `Team.feedback`, with
default settings and a SQLite file. Vowpal Wabbit {version} only chooses and learns, in memory, and makes one choice a
task in every row. Replies that can be compared lead to plans of several calls, each with its own choice and its own
time limit. The last row is `Chooser.choose` and `Chooser.feedback`. The two take turns over {window:,} tasks in each
row. Times are CPU time, with that of the thread that refits; only the ratio carries over to other machines. The
targets are 2.8 for one call and 3 for a plan."""


def plain_replies(store, types, rng):
    agents = [Agent(name, call=lambda task: "reply", typical_cost=price) for name, price in PRICE.items()]
    team = Team(agents, store=store)

    def task():
        result = team.run("a task", rng.choice(types))
        team.feedback(result.id, float(rng.random() < QUALITY[result.agent]))
        return len(result.steps)

    return team, task


def comparable_replies(store, types, rng):
    def answer(name, task):
        said = "right" if rng.random() < QUALITY[name] else rng.choice(("wrong", "also wrong", "far off"))
        return Reply("reply", answer=said, cost=PRICE[name])

    team = Team([Agent(name, call=partial(answer, name)) for name in QUALITY], store=store)

    def task():
        result = team.run("a task", rng.choice(types))
        team.feedback(result.id, float(result.answer == "right"))
        return len(result.steps)

    return team, task


def choices(store, types, rng):
    chooser = Chooser("chooser", QUALITY, store=store)

    def task():
        choice = chooser.choose({"type": rng.choice(types)})
        chooser.feedback(choice.id, float(rng.random() < QUALITY[choice.action]))
        return 1

    return chooser, task


def peer(types, rng):
    model = vowpalwabbit.Workspace("--cb_explore_adf --squarecb -q TA --quiet")
    names = list(QUALITY)
    arms = [f"|A {name}" for name in names]

    def task():
        shared = f"shared |T {rng.choice(types)}"
        odds = model.predict([shared, *arms])
        (index,) = rng.choices(range(len(arms)), odds)
        loss = -float(rng.random() < QUALITY[names[index]])
        model.learn([shared, *arms[:index], f"0:{loss}:{odds[index]} {arms[index]}", *arms[index + 1 :]])

    return task


def timed(task, count):
    """CPU seconds, and what the tasks returned."""
    start = time.process_time()
    returned = [task() for _ in range(count)]
    return time.process_time() - start, returned


def rows_of(name, build, type_count, sizes, window):
    types, done = [f"type-{n}" for n in range(type_count)], 0
    with tempfile.TemporaryDirectory() as folder:
        member, ours = build(Path(folder) / "speed.db", types, random.Random(0))
        theirs = peer(types, random.Random(1))
        with member:
            for size in sizes:
                timed(ours, size - done)
                turns = [(*timed(ours, window // SLICES), timed(theirs, window // SLICES)[0]) for _ in range(SLICES)]
                mine, calls, peers = zip(*turns, strict=True)
                micros = [f"{1e6 * sum(seconds) / window:,.0f}" for seconds in (mine, peers)]
                ratio = f"{sum(mine) / sum(peers):.1f}"
                yield [name, str(type_count), f"{size:,}", f"{sum(map(sum, calls)) / window:.1f}", *micros, ratio]
                done = size + window


def measure(bench):
    (small, large), window = ((20, 200), 100) if bench.quick else ((10_000, 100_000), 5000)
    rows = [
        *rows_of("Plain replies", plain_replies, 2, (small, large), window),
        *rows_of("Plain replies", plain_replies, 20, (small,), window),
        *rows_of("Comparable replies", comparable_replies, 2, (small,), window),
        *rows_of("A chooser", choices, 2, (small,), window),
    ]
    heads = ["Case", "Task types", "Episodes in the log", "Calls a task", "whonext, µs", "Vowpal Wabbit, µs", "Ratio"]
    method = METHOD.format(version=version("vowpalwabbit"), window=window)
    return Section("Speed", "simulated", [method, table(heads, rows)])
