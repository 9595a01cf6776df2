"""Feedback as people and judges give it: one-sided thumbs, and a judge with a bias."""

import random
from statistics import fmean, median

import numpy as np
from msgspec.structs import replace

from benchmarks.bench import Section
from benchmarks.page import signed, table
from benchmarks.parts.routing import WEIGHTS
from benchmarks.recorded import RecordedSet
from whonext import Agent, Reply, Team
from whonext.core.records import Assignment, Context, Episode, Release, Step
from whonext.evaluation.replay import recorded_agents
from whonext.learning.aggregates.totals import Aggregates

QUALITY, COSTS = 0.9, {"old": 0.01, "new": 0.001}
TASKS, TEAM_TASKS = 40_000, 20_000
TRUSTED = 20  # one task in so many

JUDGED = """\
**A judge with a few trusted scores.** On selfcheck-qa, each reply's recorded self-check is the judge's score, at no
cost. Points are as in [Choosing agents](#choosing-agents)."""

ROLLOUTS = """\
**Rollouts**, simulated. The baseline is right on 90% of tasks, and the candidate costs a tenth as much. The judge
gives 0.3 for a right reply, noise of ±0.1, and 0.2 more to one agent, while users score one task in 20. "Rules
alone" tests a fixed candidate for up to {tasks:,} tasks. "Whole team" runs the default policy for up to
{team_tasks:,}. It can also reach full traffic safely, by choosing the baseline's agent."""


def thumbs(up, down):
    return lambda rng, agent, good: (None, float(good) if rng.random() < (up if good else down) else None)


def judge(favoured):
    def rate(rng, agent, good):
        verdict = 0.3 + 0.3 * good + 0.2 * (agent == favoured) + rng.uniform(-0.1, 0.1)
        return verdict, float(good) if rng.random() < 1 / TRUSTED else None

    return rate


# Each gives the judge's score and the user's, or None.
RATERS = {
    "Thumbs-up on 30% of good replies": thumbs(0.3, 0.0),
    "Thumbs-down on 50% of bad replies": thumbs(0.0, 0.5),
    "Both, on 2% and 50%": thumbs(0.02, 0.5),
    "A judge that favours the candidate": judge("new"),
    "A judge that favours the baseline": judge("old"),
}


def measure(bench):
    many, few, whole, tasks = (2, 1, 1, 300) if bench.quick else (200, 20, 2, TASKS)

    limits = {rules_alone: tasks, whole_team: min(tasks, TEAM_TASKS)}

    def reached(play, rater, quality, runs):
        ends = [end for seed in range(runs) if (end := play(rater, quality, seed, limits[play]))]
        return f"{len(ends)} of {runs}" + (f", at {median(ends):,.0f} tasks" if ends else "")

    ways = (rules_alone, 0.8, many), (rules_alone, 0.9, few), (whole_team, 0.8, whole), (whole_team, 0.9, whole)
    rows = [[label, *(reached(play, rater, *rest) for play, *rest in ways)] for label, rater in RATERS.items()]
    headings = ["Reached full traffic", "10 points worse, rules alone", "Equal", "10 points worse, whole team", "Equal"]
    blocks = [ROLLOUTS.format(tasks=tasks, team_tasks=limits[whole_team]), table(headings, rows)]
    if (folder := bench.data / "routing" / "selfcheck-qa").is_dir():
        outcomes = RecordedSet(folder, bench).outcomes
        given = {"The judge alone": (True, 0), "One in 20 trusted": (False, TRUSTED), "Both": (True, TRUSTED)}
        points = [
            fmean(judged_pass(outcomes, w, s, *how) for w in WEIGHTS for s in bench.seeds) for how in given.values()
        ]
        blocks += [JUDGED, table(["", *given, "Best fixed agent"], [["Points", *map(signed, points), "0.0"]])]
    return Section("Thumbs and judges", "simulated, and recorded where it says so", blocks)


def judged_pass(outcomes, weight, seed, judged, trusted_every):
    agents, value, utility = recorded_agents(outcomes), outcomes.answer_value(weight), 0.0

    def judge(task, reply):
        row = task.metadata["row"]
        return outcomes.judge[row, next(at for at, each in enumerate(outcomes.replies[row]) if each is reply)]

    with Team(agents, store=":memory:", seed=seed, answer_value=value, judge=judge if judged else None) as team:
        for turn, row in enumerate(np.random.default_rng(seed).permutation(len(outcomes)).tolist()):
            result = team.run(outcomes.prompts[row], outcomes.task_types[row], metadata={"row": row})
            team.flush()
            score = outcomes.score[row, outcomes.agents.index(result.agent)]
            if trusted_every and turn % trusted_every == 0:
                team.feedback(result.id, score)
            utility += score - result.cost / value
    return 100 * (utility / len(outcomes) - (outcomes.score - outcomes.cost / value).mean(0).max())


def whole_team(rater, quality, seed, tasks):
    """The number of tasks to full traffic, if it gets there."""
    rng, chances = random.Random(seed), {"old": QUALITY, "new": quality}
    agents = [
        Agent(name, call=lambda _, c=c: Reply("a", cost=c), typical_cost=c, timeout=None) for name, c in COSTS.items()
    ]
    with Team(agents, baseline="old", store=":memory:", seed=seed) as team:
        for task in range(1, tasks + 1):
            result = team.run("A task", "any")
            scores = rater(rng, result.agent, rng.random() < chances[result.agent])
            for score, source in zip(scores, ("judge", "user"), strict=True):
                if score is not None:
                    team.feedback(result.id, score, source=source)
            if task % 100 == 0 and (share := team.releases.current()["share"]) in (0, 0.95):
                return task if share else None
    return None


def rules_alone(rater, quality, seed, tasks):
    rng, totals = random.Random(seed), Aggregates()
    arms = {"kind": "rollout", "control": "old", "candidate": "new", "share": 0.1}
    totals.rollouts.add_release(Release(member="", time=0, serial=1, trial=1, reason="start", **arms), totals.sources)
    trial, sources, alike = (
        totals.rollouts.latest(""),
        totals.sources,
        {"member": "", "time": 0, "id": "", "returned": 0},
    )
    episodes = [Episode(context=Context(), steps=(Step(name, 1.0, (), cost=c),), **alike) for name, c in COSTS.items()]
    for task in range(1, tasks + 1):
        arm = Assignment(1, rng.random() < trial.release.share, trial.release.share)
        episode = episodes[arm.candidate]
        sources.add_task()
        trial.add_episode(episode, arm)
        verdict, thumb = rater(rng, episode.agent, rng.random() < (quality if arm.candidate else QUALITY))
        if verdict is not None or thumb is not None:
            score, kind = (verdict, "judge") if thumb is None else (thumb, "thumb")
            sources.add_score(episode, score, kind, judged=verdict is not None, audited=0.0)
            if verdict is not None and thumb is not None:
                sources.add_pair(episode, (verdict, thumb, kind), 1)
            trial.add_score(episode, arm, score, 0, kind)
        if proposal := trial.due():
            if proposal.share in (0, 0.95):
                return task if proposal.share else None
            trial.follow(replace(trial.release, reason=proposal.reason, share=proposal.share, stage=proposal.stage))
    return None
