"""What a long log, many agents and many task types cost, as ratios between sizes in the same run."""

import multiprocessing
import os
import random
import resource
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.bench import Section
from benchmarks.big_store import HOW_BUILT, TYPES, agents, big_store, play
from benchmarks.page import table
from whonext import Team

MEGABYTE = 2**20 if sys.platform == "darwin" else 2**10  # in the unit of ru_maxrss

METHOD = """\
A fresh process opens each SQLite store, then runs and rates {window:,} tasks with instant agents. CPU time includes
refits. Start-up is the time to the first reply, less imports, and memory is the peak. Ratios to the first row are
in brackets."""

WAITS = """\
Milliseconds for a task and its rating, with no pause between tasks. With a `seed`, refits run [inside the
request](architecture.md#the-request-path)."""

COSTS = {
    "CPU a task, µs": ("cpu", 1e6, 0),
    "Start-up, ms": ("start", 1e3, 0),
    "Memory, MB": ("memory", 1, 0),
    "Snapshot, kB": ("snapshot", 1e-3, 0),
    "`health`, ms": ("health", 1e3, 2),
    "`status`, ms": ("status", 1e3, 0),
}


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def serve(path, team_size, type_count, tasks, seed):
    rng, types = random.Random(f"{tasks} {seed}"), [f"type-{n}" for n in range(type_count)]
    start = time.perf_counter()
    with Team(agents(team_size), store=path, seed=seed) as team:
        play(team, rng, types)
        started, cpu = time.perf_counter() - start, time.process_time()
        waits = [seconds(lambda: play(team, rng, types)) for _ in range(tasks - 1)]
        team.policy  # noqa: B018 (it waits for the thread, whose work must be counted)
        cpu, memory = time.process_time() - cpu, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / MEGABYTE
        health, status = min(seconds(team.health) for _ in range(5)), seconds(team.status)
        assert team.health()["ok"], team.health()["problems"]
        with team._journal.replica.read() as learned:
            saved = learned.save()
    return {
        "cpu": cpu / len(waits),
        "start": started,
        "memory": memory,
        "snapshot": len(saved.result()),
        "health": health,
        "status": status,
        "waits": [np.mean(waits), np.quantile(waits, 0.999), max(waits)],
    }


def afresh(*arguments):
    # A process that is spawned instead reports its parent's peak memory as its own.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(serve, *arguments).result()


def costs(heading, runs):
    first = next(iter(runs.values()))

    def cell(run, key, unit, digits):
        return f"{run[key] * unit:,.{digits}f}" + ("" if run is first else f" ({run[key] / first[key]:.1f}×)")

    return table([heading, *COSTS], [[name, *(cell(run, *c) for c in COSTS.values())] for name, run in runs.items()])


def measure(bench):
    # Each window ends half-way between two snapshots, so that the next start-up has an average tail to read.
    logs, played, window = ((30, 60), 20, 20) if bench.quick else ((100_000, 1_000_000), 10_000, 5500)
    shapes = [(12, 20), (120, 20), (12, 2000), (120, 2000)] if not bench.quick else [(3, 2), (6, 20)]
    by_log, by_shape, waits = {}, {}, []

    def both(name, path, shape):
        seeded, default = afresh(path, *shape, window, 0), afresh(path, *shape, window, None)
        waits.append([name, *(f"{1e3 * wait:,.1f}" for wait in (*default["waits"], *seeded["waits"][1:]))])
        return default

    with tempfile.TemporaryDirectory() as folder:
        for episodes in logs:
            path = Path(shutil.copy(big_store(bench, episodes), Path(folder) / f"{episodes}.db"))
            os.sync()  # or SQLite's first flush would wait for the whole copy
            by_log[f"{episodes:,}"] = both(f"{episodes:,} episodes", path, (len(agents()), len(TYPES)))
            path.unlink()
        for shape in shapes:
            path, name = Path(folder) / "{}-{}.db".format(*shape), "{} × {:,}".format(*shape)
            afresh(path, *shape, played, 0)
            by_shape[name] = both(name, path, shape)
    blocks = [
        METHOD.format(window=window),
        "### A long log",
        HOW_BUILT,
        costs("Episodes", by_log),
        "### Many agents and task types",
        f"Each store had {played + window:,} played episodes, spread evenly over the types.",
        costs("Agents × types", by_shape),
        "### What a request waits",
        WAITS,
        table(["Store", "Mean", "99.9%", "Worst", "99.9% with a seed", "Worst with a seed"], waits),
    ]
    return Section("Scale", "simulated", blocks)
