"""Write, test, repair: on simulated coders, and on recorded repairs."""

import gzip
import itertools
import json
import random
from statistics import fmean, stdev

from benchmarks.bench import Section
from benchmarks.page import signed, table
from benchmarks.parts.routing import WEIGHTS
from benchmarks.recorded import RecordedSet
from whonext import Agent, Reply, Team

CODERS = {"cheap": (0.4, 0.01), "strong": (0.7, 0.06)}  # the chance that an attempt passes, and its dollars
ANSWER_VALUE, MAX_STEPS = 0.5, 6

SIMULATED = """\
A cheap coder passes 40% of its attempts, and one at six times the price 70%. The check is the score, and
`max_steps` is 6. Utility is score − cost / the price of 50 cheap calls, with its standard error over {seeds} seeds.
Fixed plans stop at the first pass."""

RECORDED = """\
On [ldb-repair's](#the-sets-with-a-check) {tasks} tasks, an agent's later calls give its recorded repairs, at their
recorded cost. A repair with no recorded score counts as 0. Repairs here are expensive and seldom help, so this
measures the cost of finding that out. Points are as in [Choosing agents](#choosing-agents), over {seeds} seeds. The
loop model's priors were chosen with this set in view."""


def measure(bench):
    seeds, tasks = (range(2), 20) if bench.quick else (range(10), 400)
    blocks = [SIMULATED.format(seeds=len(seeds)), _simulated(seeds, tasks)]
    if (folder := bench.data / "routing" / "ldb-repair").is_dir():
        blocks += ["### Recorded repairs", *_recorded(RecordedSet(folder, bench), folder, seeds)]
    return Section("Loops", "simulated", blocks)


def play_coders(seed, tasks, max_calls, *, rate_every=1):
    """Each task's result and utility."""
    rng = random.Random(seed)

    def coder(name, chance, cost):
        def write(task):
            return Reply("passes" if rng.random() < chance else "fails", cost=cost)

        return Agent(name, call=write, typical_cost=cost, sees_history=True, max_calls=max_calls, timeout=None)

    def passes(task, reply):
        return reply.text == "passes"

    agents = [coder(name, *traits) for name, traits in CODERS.items()]
    with Team(
        agents, store=":memory:", check=passes, max_steps=MAX_STEPS, answer_value=ANSWER_VALUE, seed=seed
    ) as team:
        for turn in range(tasks):
            result = team.run("Fix it.", "code")
            if turn % rate_every == 0:
                team.feedback(result.id, float(passes(None, result)))
            yield result, passes(None, result) - result.cost / ANSWER_VALUE


def _simulated(seeds, tasks):
    rows = []
    for name, calls, rate_every in (
        ("`max_calls=6`", 6, 1),
        ("`max_calls=6`, 1 task in 20 rated", 6, 20),
        ("no loops", 1, 1),
    ):
        runs = [
            [utility for _, utility in play_coders(seed, 2 * tasks, calls, rate_every=rate_every)] for seed in seeds
        ]
        halves = ([fmean(run[:tasks]) for run in runs], [fmean(run[tasks:]) for run in runs])
        rows.append(
            [f"whonext, {name}", *(f"{fmean(each):.3f} ± {stdev(each) / len(each) ** 0.5:.3f}" for each in halves)]
        )
    best = max(itertools.product(CODERS, repeat=MAX_STEPS), key=_utility)
    for name, plan in (
        ("The cheap coder, six times", ["cheap"] * MAX_STEPS),
        (f"Best fixed plan: {', '.join(best)}", best),
    ):
        rows.append([name, *[f"{_utility(plan):.3f}"] * 2])
    return table(["Utility", f"First {tasks} tasks", f"Next {tasks}"], rows)


def _utility(plan):
    total, unsolved = 0.0, 1.0
    for chance, cost in map(CODERS.get, plan):
        total, unsolved = total + unsolved * (chance - cost / ANSWER_VALUE), unsolved * (1 - chance)
    return total


def play_repairs(rows, seed, answer_value, max_calls, max_steps):
    """The mean utility of one shuffled pass."""

    def agent(name):
        def write(task):
            attempts, made = task.metadata["outcomes"][name]["attempts"], task.metadata["made"]
            made.append(name)
            attempt = attempts[min(made.count(name), len(attempts)) - 1]
            return Reply("code", cost=attempt["cost"], raw=attempt)

        cost = fmean(row["outcomes"][name]["cost"] for row in rows)
        return Agent(name, call=write, typical_cost=cost, sees_history=max_calls > 1, max_calls=max_calls, timeout=None)

    agents, utilities = [agent(name) for name in rows[0]["outcomes"]], []
    settings = {"answer_value": answer_value, "max_steps": max_steps, "seed": seed}
    with Team(agents, store=":memory:", check=lambda task, reply: reply.raw["check"], **settings) as team:
        for row in random.Random(seed).sample(rows, len(rows)):
            result = team.run(row["prompt"], row["task_type"], metadata={"outcomes": row["outcomes"], "made": []})
            team.feedback(result.id, score := result.raw["score"] or 0.0)
            utilities.append(score - result.cost / answer_value)
    return fmean(utilities)


def _fixed(rows, plan, answer_value):
    total = 0.0
    for row in rows:
        for place, name in enumerate(plan):
            attempt = row["outcomes"][name]["attempts"][plan[:place].count(name)]
            total -= attempt["cost"] / answer_value
            if attempt["check"]:
                break
        total += attempt["score"] or 0.0
    return total / len(rows)


def _recorded(recorded, folder, seeds):
    with gzip.open(folder / "outcomes.jsonl.gz", "rt", encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    values, names = [recorded.outcomes.answer_value(weight) for weight in WEIGHTS], list(rows[0]["outcomes"])

    def best_fixed(most):
        plans = [plan for length in range(1, most + 1) for plan in itertools.product(names, repeat=length)]
        return [max(_fixed(rows, plan, value) for plan in plans) for value in values]

    def ours(*limits):
        return [fmean(play_repairs(rows, seed, value, *limits) for seed in seeds) for value in values]

    found = {
        "whonext, no loops, `max_steps=3`": ours(1, 3),
        "whonext, `max_calls=3`, `max_steps=3`": ours(3, 3),
        "whonext, `max_calls=6`, `max_steps=6`": ours(6, 6),
        "Best fixed plan of up to four steps, in hindsight": best_fixed(4),
    }
    alone = best_fixed(1)
    points = {name: [100 * (a - b) for a, b in zip(each, alone, strict=True)] for name, each in found.items()}
    lines = [[name, *map(signed, [*each, fmean(each)])] for name, each in points.items()]
    return (
        RECORDED.format(tasks=len(rows), seeds=len(seeds)),
        table(["Points", *(f"w = {weight}" for weight in WEIGHTS), "Mean"], lines),
    )
