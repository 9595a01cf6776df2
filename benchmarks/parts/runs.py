"""Whole agent runs: their length, handing them over, and trying them again."""

import asyncio
from functools import partial
from statistics import fmean

import httpx
import numpy as np

from benchmarks.agent_runs import Worker, play, team_of
from benchmarks.bench import Section
from benchmarks.page import signed, table
from benchmarks.parts.routing import WEIGHTS, Entry, ours
from benchmarks.recorded import RecordedSet
from whonext import Agent, Reply, Team
from whonext.evaluation.replay import Pass, summarise
from whonext.server.app import gateway

MEASURED = 100  # runs, after those that a case learns from
ATTEMPTS = 3
CASES = {  # so many runs to learn from, and the agents
    "30 calls, or 5 at twice the price": (70, {"long": Worker(30, 0.001), "short": Worker(5, 0.002)}),
    "Cheap gets stuck on 30%": (300, {"cheap": Worker(6, 0.001, stuck=0.3), "strong": Worker(6, 0.01)}),
    "The same, and recovers": (300, {"cheap": Worker(6, 0.001, stuck=0.3, recovers=5), "strong": Worker(6, 0.01)}),
}

RETRIES = """\
Each of openhands-index's {tasks} coding tasks is sent to the gateway as a named run, and scored by its own tests. A
failed run is sent again, up to {attempts} attempts in all, and the last is the result. A recorded run counts as one
call, so there are no handovers. Points are as in [Choosing agents](#choosing-agents). Only the library can stop
after a failure."""
LOOPS = """\
Simulated agents work in a tool loop, whose last reply is scored. The client gives up after 40 calls. A stuck agent
shows it only by failing tests, and the strong one costs ten times as much. Figures are for {measured} runs after
the learning, with the worst of {seeds} seeds in brackets. The best fixed agent is the cheapest that passes most."""


def measure(bench):
    recorded = RecordedSet(bench.data / "routing" / "openhands-index", bench)
    outcomes = recorded.outcomes

    def served(weight=None):
        goal = weight and outcomes.answer_value(weight)
        return [asyncio.run(retried(outcomes, seed, goal)) for seed in bench.seeds]

    def row(name, entry, passes):
        found = summarise(outcomes, passes, outcomes.answer_value(WEIGHTS[0]))
        gain, cost = 100 * (found.score - recorded.best_score), found.cost / recorded.best_cost
        return [name, signed(entry.points), signed(gain), f"{cost:.0%}"]

    rows = [
        row("Gateway, with retries", Entry(recorded, served), served()),
        row("Library, with a check", ours(recorded, check_by="score"), recorded.ours(check_by="score")),
        ["Best fixed agent", "0.0", "0.0", "100%"],
    ]
    headings = ["Case", "Runs to learn", "Passed", "Cost against the best fixed agent", "Handed over"]
    blocks = [
        RETRIES.format(tasks=len(outcomes), attempts=ATTEMPTS),
        table(["", "Points", "No goal: score against the best model", "No goal: cost"], rows),
        LOOPS.format(measured=MEASURED, seeds=len(bench.seeds)),
        table(headings, [_case(bench, name, *case) for name, case in CASES.items()]),
    ]
    return Section("Agent runs", "recorded, or simulated where it says so", blocks)


def _case(bench, name, learning, workers):
    learning, measured = (5, 5) if bench.quick else (learning, MEASURED)

    def figures(team, seed, skipped):
        with team:
            runs = play(team, skipped + measured, seed)[skipped:]
        moved = fmean(len(set(run.agents)) > 1 for run in runs)
        return fmean(run.passed for run in runs), fmean(run.cost for run in runs), moved

    fixed = [figures(team_of({each: worker}), 0, 0) for each, worker in workers.items()]
    best = max(fixed, key=lambda found: (found[0], -found[1]))[1]
    passed, cost, moved = np.array([figures(team_of(workers, seed=seed), seed, learning) for seed in bench.seeds]).T
    spans = f"{passed.mean():.0%} ({passed.min():.0%})", f"{cost.mean() / best:.2f} ({cost.max() / best:.2f})"
    return [name, learning, *spans, f"{moved.mean():.0%}"]


async def retried(outcomes, seed, answer_value):
    def reply(column, task):
        return Reply("Done.", cost=float(outcomes.cost[int(task.metadata["row"]), column]))

    agents = [
        Agent(name, call=partial(reply, column), typical_cost=float(outcomes.cost[:, column].mean()), timeout=None)
        for column, name in enumerate(outcomes.agents)
    ]
    order = np.random.default_rng(seed).permutation(len(outcomes))
    agent, steps, cost = np.zeros_like(order), np.zeros_like(order), np.zeros(len(order))
    with Team(agents, store=":memory:", seed=seed, answer_value=answer_value) as team:
        async with httpx.AsyncClient(transport=httpx.ASGITransport(gateway(team)), base_url="http://127.0.0.1") as http:
            for turn, row in enumerate(order.tolist()):
                request = {"model": "whonext", "messages": [{"role": "user", "content": outcomes.prompts[row]}]}
                request["metadata"] = {"row": str(row), "task_type": outcomes.task_types[row]}
                score, name = 0.0, f"task-{row}"
                while score < 0.5 and steps[turn] < ATTEMPTS:
                    answer = await http.post("/v1/chat/completions", json=request, headers={"x-whonext-run": name})
                    agent[turn] = outcomes.agents.index(answer.raise_for_status().headers["x-whonext-agent"])
                    steps[turn], cost[turn] = steps[turn] + 1, cost[turn] + float(answer.headers["x-whonext-cost"])
                    score = float(outcomes.score[row, agent[turn]])
                    (await http.post("/v1/feedback", json={"run": name, "score": score})).raise_for_status()
    return Pass(order, agent, outcomes.score[order, agent], cost, steps)
