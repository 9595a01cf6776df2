"""The keyless demo: a shop's app on two small local models, on this machine's CPU."""

import asyncio
import sys
from itertools import islice
from statistics import fmean

from rich.console import Console

from benchmarks.bench import Section
from benchmarks.page import table
from whonext import Team
from whonext.demo import TASKS
from whonext.demo.jobs import jobs
from whonext.demo.run import BASELINE, MODELS, agents, run_demo
from whonext.demo.shop import request_for

SEEDS, ALONE = 5, 120


def measure(bench):
    seeds, tasks, sample = (range(1), 3, 3) if bench.quick else (range(SEEDS), TASKS, ALONE)
    runs = [run_demo(Console(file=sys.stderr), store=":memory:", seed=seed, tasks=tasks) for seed in seeds]
    fixed = alone([job for seed in seeds for job in islice(jobs(seed), sample)])
    method = (
        f"Each seed is `whonext demo --seed N`, with {tasks:,} requests and nominal prices. Its cost is the report's, "
        f"as a share\nof the baseline's. Each model also answers every seed's first {sample} requests alone."
    )
    rows = [
        [
            f"Seed {run.seed}",
            f"{run.right / tasks:.1%}",
            f"{run.summary.money.spent / run.summary.money.baseline:.0%}",
            sum(site.share > 0 for site in run.summary.sites),
            run.ratings,
            f"{run.seconds:.0f}",
        ]
        for run in runs
    ]
    rows += [
        [f"Always {MODELS[name]}", f"{right:.1%}", f"{cost / fixed[BASELINE][1]:.0%}", "", "", ""]
        for name, (right, cost) in fixed.items()
    ]
    headings = ["Run", "Right", "Cost", "Sites moved, of 3", "Ratings", "Seconds"]
    return Section("The demo", "live", [method, table(headings, rows)])


def alone(work):
    """Each model's share of right replies, and its bill."""
    fixed = {}
    with Team(agents(), store=":memory:", learn=False) as team:
        for name in MODELS:
            results = [asyncio.run(team.achat(request_for(job.prompt, job.text), agent=name)) for job in work]
            right = fmean(job.is_right(result.text) for job, result in zip(work, results, strict=True))
            fixed[name] = right, sum(result.cost for result in results)
    return fixed
