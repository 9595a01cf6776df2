"""What plans of several steps cost in time, and what asking two agents at once gives back."""

import asyncio
import random
from functools import partial

import numpy as np

from benchmarks.bench import Section
from benchmarks.page import table
from benchmarks.recorded import RecordedSet
from whonext import Agent, Team

SET = "mmlu-pro"
MEDIAN_SECONDS = 0.1
AT_A_TIME = 16


def measure(bench):
    recorded = RecordedSet(bench.data / "routing" / SET, bench)
    outcomes = recorded.outcomes
    plans = {"The best agent alone": {"policy": f"fixed:{outcomes.agents[outcomes.best]}"}, "whonext": {}}
    results = {name: asyncio.run(_play(outcomes, settings)) for name, settings in plans.items()}
    times = {name: [result.latency for result, _ in played] for name, played in results.items()}
    results["whonext, were its steps taken in turn"] = results["whonext"]
    times["whonext, were its steps taken in turn"] = [
        sum(step.latency for step in result.steps) for result, _ in results["whonext"]
    ]
    alone = np.mean(times["The best agent alone"])
    rows = [
        [
            name,
            f"{np.mean([score for _, score in played]):.3f}",
            f"{np.mean([result.cost for result, _ in played]) / recorded.best_cost:.0%}",
            f"{np.mean([len(result.steps) for result, _ in played]):.2f}",
            *(f"{figure / alone:.2f}" for figure in (np.mean(times[name]), np.quantile(times[name], 0.95))),
        ]
        for name, played in results.items()
    ]
    method = (
        f"One pass over {len(outcomes):,} tasks of {SET}, {AT_A_TIME} at a time. Each call's time is simulated, as "
        "log-normal with σ = 0.5.\nLatency is a multiple of one call's mean."
    )
    headings = ["", "Score", "Share of the best agent's cost", "Mean steps", "Mean latency", "95th percentile"]
    return Section("The latency of plans", "recorded", [method, table(headings, rows)])


async def _play(outcomes, settings):
    rng, played = random.Random(0), []

    async def reply(column, task):
        await asyncio.sleep(MEDIAN_SECONDS * rng.lognormvariate(0, 0.5))
        return outcomes.replies[task.metadata["row"]][column]

    async def work(team, rows):
        for row in rows:
            result = await team.arun(outcomes.prompts[row], outcomes.task_types[row], metadata={"row": row})
            score = float(outcomes.score[row, outcomes.agents.index(result.agent)])
            await team.afeedback(result.id, score)
            played.append((result, score))

    agents = [
        Agent(name, call=partial(reply, column), typical_cost=float(outcomes.cost[:, column].mean()))
        for column, name in enumerate(outcomes.agents)
    ]
    rows = iter(np.random.default_rng(0).permutation(len(outcomes)).tolist())
    with Team(agents, store=":memory:", seed=0, **settings) as team:
        await asyncio.gather(*(work(team, rows) for _ in range(AT_A_TIME)))
    return played
