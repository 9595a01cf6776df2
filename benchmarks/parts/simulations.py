"""Learning an order of work, and following change."""

import tempfile
from pathlib import Path
from statistics import fmean

from benchmarks import scenarios
from benchmarks.bench import Section
from benchmarks.page import table

METHOD = """\
All agents cost the same, and every task is scored 0 or 1. There are {seeds} seeds.

- **Pipeline.** Each of four kinds of task needs one or two of five agents, in order. Exactly those steps succeed
  90% of the time, and any others 20%.
- **The favourite drops.** Three agents succeed 90%, 75% and 60% of the time. After {before:,} tasks the first falls
  to 40%.
- **A newcomer.** Three agents succeed 75%, 60% and 50% of the time. After {before:,} tasks, one at 90% joins."""


def measure(bench):
    seeds, before, lessons = (range(1), 50, 10) if bench.quick else (range(10), 3000, 250)
    with tempfile.TemporaryDirectory() as folder:
        shares = {
            f"Pipeline: tasks that take exactly the right steps, of the 50 after {lessons} of their kind": [
                scenarios.pipeline(seed, lessons=lessons) for seed in seeds
            ],
            "The favourite drops: tasks 100 to 200 after, on which it is still asked": [
                scenarios.favourite_drops(seed, before=before) for seed in seeds
            ],
            "A newcomer: its tasks 100 to 200 that it answers": [
                scenarios.newcomer(seed, Path(folder) / f"{seed}.db", before=before) for seed in seeds
            ],
        }
    rows = [[name, *(f"{summary(found):.0%}" for summary in (fmean, min, max))] for name, found in shares.items()]
    figures = table(["Share of tasks", "Mean", "Lowest", "Highest"], rows)
    return Section("Pipelines and change", "simulated", [METHOD.format(seeds=len(seeds), before=before), figures])
