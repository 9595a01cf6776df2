"""Simulated teams whose right behaviour is known. Each scenario returns a share of tasks, for one seed."""

import random
from statistics import fmean

from whonext import Agent, Team

COST = 0.01  # dollars a call, for every agent
ROLES = ("researcher", "coder", "validator", "summariser", "translator")
PLANS = {
    "question": ("researcher",),
    "program": ("coder", "validator"),
    "report": ("researcher", "summariser"),
    "letter": ("translator",),
}
WINDOW = slice(100, 200)  # the tasks after a change that are counted


def pipeline(seed, *, right=0.9, wrong=0.2, lessons=250, counted=50):
    """The share that take exactly their kind's plan, after `lessons` tasks of each kind."""
    rng, exact = random.Random(seed), []
    with Team(_agents(ROLES, sees_history=True), store=":memory:", seed=seed) as team:
        for _ in range(lessons + counted):
            for kind, plan in PLANS.items():
                result = team.run("a task", kind)
                exact.append(tuple(step.agent for step in result.steps) == plan)
                team.feedback(result.id, float(rng.random() < (right if exact[-1] else wrong)))
    return fmean(exact[lessons * len(PLANS) :])


def favourite_drops(seed, *, before=3000):
    """The share on which the fallen favourite is asked at all."""
    rng, quality = random.Random(seed), {"favourite": 0.9, "second": 0.75, "third": 0.6}
    with Team(_agents(quality), store=":memory:", seed=seed) as team:
        _serve(team, quality, before, rng)
        after = _serve(team, quality | {"favourite": 0.4}, WINDOW.stop, rng)
    return fmean(any(step.agent == "favourite" for step in result.steps) for result in after[WINDOW])


def newcomer(seed, store, *, before=3000):
    """The share that the newcomer answers. It joins as it would in use: the team restarts on the same store."""
    rng, quality = random.Random(seed), {"favourite": 0.75, "second": 0.6, "third": 0.5}
    with Team(_agents(quality), store=store, seed=seed) as team:
        _serve(team, quality, before, rng)
    quality["newcomer"] = 0.9
    with Team(_agents(quality), store=store, seed=seed) as team:
        after = _serve(team, quality, WINDOW.stop, rng)
    return fmean(result.agent == "newcomer" for result in after[WINDOW])


def _agents(names, **settings):
    return [Agent(name, call=lambda task: "reply", typical_cost=COST, timeout=None, **settings) for name in names]


def _serve(team, quality, tasks, rng):
    results = []
    for _ in range(tasks):
        results.append(result := team.run("a task", "work"))
        team.feedback(result.id, float(rng.random() < quality[result.agent]))
    return results
