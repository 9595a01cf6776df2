"""What a team knows after a benchmark, with no exploring and no feedback afterwards."""

from statistics import fmean

import numpy as np

from benchmarks.bench import Section
from benchmarks.page import signed, table
from benchmarks.recorded import recorded_sets
from whonext import Team
from whonext.evaluation.replay import recorded_agents

ROWS = 150
WEIGHT = 0.1

METHOD = """\
`team.benchmark` has every agent answer {rows} rows, drawn anew for each of {seeds} seeds. The team then serves the
other rows with no exploring or feedback. [Points](#choosing-agents) are at w = {weight}, and leave out the
benchmark's cost. That is given in calls of the best-scoring agent, which score and cost are also against."""


def measure(bench):
    seeds, size, rows = range(1 if bench.quick else 5), 30 if bench.quick else ROWS, []
    for recorded in (each for each in recorded_sets(bench) if len(each.outcomes) >= 2 * size):
        points, gaps, costs, paid = zip(*(warm_pass(recorded.outcomes, seed, size) for seed in seeds), strict=True)
        spread = f"{signed(min(points))} to {signed(max(points))}"
        figures = signed(fmean(gaps)), f"{fmean(costs):.0%}", f"{fmean(paid):,.0f}"
        rows.append([recorded.name, signed(fmean(points)), spread, *figures])
    headings = ["Set", "Points", "By seed", "Score", "Cost", "The benchmark's cost"]
    method = METHOD.format(rows=size, seeds=len(seeds), weight=WEIGHT)
    return Section("A warm start", "recorded", [method, table(headings, rows)])


def warm_pass(outcomes, seed, size=ROWS):
    """Points, the gap in score, the share of the cost, and what the benchmark cost."""
    order = np.random.default_rng(seed).permutation(len(outcomes)).tolist()
    known, others = order[:size], order[size:]
    best_cost, columns = outcomes.cost[:, outcomes.best].mean(), {name: at for at, name in enumerate(outcomes.agents)}
    scores = {id(reply): outcomes.score[row, at] for row in known for at, reply in enumerate(outcomes.replies[row])}
    tasks = [
        {"text": outcomes.prompts[row], "task_type": outcomes.task_types[row], "metadata": {"row": row}}
        for row in known
    ]
    settings = {"store": ":memory:", "seed": seed, "answer_value": best_cost / WEIGHT, "explore": False}
    # It has no score for any other row, so nothing more is learned from those.
    with Team(recorded_agents(outcomes), scorer=lambda task, reply: scores.get(id(reply)), **settings) as team:
        paid = team.benchmark(tasks)["spent"]
        results = [
            team.run(outcomes.prompts[row], outcomes.task_types[row], metadata={"row": row}, learn=False)
            for row in others
        ]
    score = outcomes.score[others, [columns[result.agent] for result in results]].mean()
    cost = fmean(result.cost for result in results)
    fixed_scores, fixed_costs = outcomes.score[others].mean(0), outcomes.cost[others].mean(0)
    points = score - WEIGHT * cost / best_cost - (fixed_scores - WEIGHT * fixed_costs / best_cost).max()
    return (
        100 * points,
        100 * (score - fixed_scores[outcomes.best]),
        cost / fixed_costs[outcomes.best],
        paid / best_cost,
    )
