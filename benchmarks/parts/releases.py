"""How often a rollout errs, how soon it promotes, and how soon it rolls back."""

import math
import random

import numpy as np

from benchmarks.bench import Section
from benchmarks.page import table
from whonext import Agent, Reply, Team
from whonext.core.records import Assignment, Context, Episode, Release, RolloutRules, Step
from whonext.rollouts import rollout
from whonext.rollouts.live.sources import FeedbackSources

QUALITY, COST = 0.8, 0.002
NULL_RUNS, NULL_TASKS = 500, 2000
LONG_NULL = 5000  # tasks an arm
HALF, FULL = 0.5, 0.95
ASK_EVERY = 10  # tasks between looks at the history, which is the resolution of the delays


class Rollout:
    """A team of two agents whose baseline is "old". Scores are 0 or 1, given at once."""

    def __init__(self, seed, *, old=QUALITY, new=QUALITY, new_cost=COST, stages=None, policy="default"):
        self.rng, self.chances = random.Random(f"scores {seed}"), {"old": old, "new": new}
        self.tasks = self.learned = 0
        agents = [
            Agent("old", call=lambda _: Reply("a", cost=COST), timeout=None),
            Agent("new", call=lambda _: Reply("b", cost=new_cost), timeout=None),
        ]
        rollout = {"stages": stages} if stages else None
        self.team = Team(agents, baseline="old", rollout=rollout, policy=policy, store=":memory:", seed=seed)

    def reasons(self):
        return [release["reason"] for release in self.team.releases.history()]

    def run(self, tasks):
        for _ in range(tasks):
            result = self.team.run("A task", task_type="any")
            self.team.feedback(result.id, score=float(self.rng.random() < self.chances[result.agent]))
            self.tasks += 1
            self.learned += result.release != "baseline"
        return self

    def reaches(self, reason, most, times=1):
        """Runs until that change has been logged so many times, or `most` tasks have been run in all."""
        while self.reasons().count(reason) < times:
            if self.tasks >= most or "rollback" in self.reasons():
                return False
            self.run(ASK_EVERY)
        return True


def measure(bench):
    def runs(full):
        return range(1 if bench.quick else full)

    def tasks(full):
        return full // 10 if bench.quick else full

    method = (
        "Scores are 0 or 1, and every task is rated at once. The baseline is one of two agents. "
        "[Releases](releases.md#the-evidence) has the method."
    )
    blocks = [method, *_errors(runs(NULL_RUNS), tasks), *_promotions(runs, tasks), *_rollbacks(runs(30), tasks)]
    return Section("Releases", "simulated", blocks)


def _errors(seeds, tasks):
    def row(name, runs):
        return [name, *(f"{sum(reason in run for run in runs) / len(runs):.1%}" for reason in ("promote", "rollback"))]

    short, long = tasks(NULL_TASKS), tasks(LONG_NULL)
    rows = [
        row(
            f"whonext through `Team`, {short:,} tasks from the start", [Rollout(s).run(short).reasons() for s in seeds]
        ),
        row(f"whonext's rules alone, {long:,} tasks an arm at 50%", [_rules_alone(seed, long) for seed in seeds]),
        *(row(f"{name}, {long:,} an arm", [rule(seed, long) for seed in seeds]) for name, rule in NAIVE.items()),
    ]
    headings = [f"No real difference: both score {QUALITY}, {len(seeds)} runs", "Promoted", "Rolled back"]
    return ["### False alarms", table(headings, rows)]


def _promotions(runs, tasks):
    cases = {
        "0.85 against the baseline's 0.70": (runs(50), tasks(8000), {"old": 0.7, "new": 0.85}),
        f"The same {QUALITY} at half the cost": (runs(11), tasks(40000), {"new_cost": COST / 2}),
    }
    rows = []
    for name, (seeds, most, agents) in cases.items():
        reached = [
            [rollout.tasks if rollout.reaches("promote", most, times) else math.inf for times in (1, 2)]
            for rollout in (Rollout(seed, **agents) for seed in seeds)
        ]
        rows.append([name, len(seeds), *map(_delays, zip(*reached, strict=True))])
    return [
        "### Promotion",
        "Tasks from a cold start: the median, and the 90th percentile.",
        table(["The other agent", "Runs", "To 50%", "To full traffic"], rows),
    ]


def _rollbacks(seeds, tasks):
    def delay(seed, share, history, points):
        rollout = Rollout(seed, stages=(share,), policy={"name": "fixed", "agent": "new"}).run(tasks(history))
        rollout.chances["new"], rollout.learned = QUALITY - points / 100, 0
        return rollout.learned if rollout.reaches("rollback", rollout.tasks + tasks(10000)) else math.inf

    cases = {"50%, from the start": (HALF, 0), "50%, after 2,000 tasks": (HALF, 2000), "95%, after 1,000": (FULL, 1000)}
    rows = [
        [name, *(_delays([delay(seed, *case, points) for seed in seeds]) for points in (30, 10))]
        for name, case in cases.items()
    ]
    return [
        "### Rollback",
        f"A fixed policy's agent drops from the baseline's {QUALITY}. The figures are the policy's rated tasks until "
        f"the rollback:\nthe median of {len(seeds)} runs, and the 90th percentile. At 95% they include the wait for "
        "the hold-back to widen.",
        table(["Share, and when it drops", "30 points worse", "10 points worse"], rows),
    ]


def _delays(delays):
    ordered = sorted(delays)
    picked = (ordered[len(ordered) // 2], ordered[math.ceil(0.9 * len(ordered)) - 1])
    return "{} ({})".format(*("not reached" if math.isinf(delay) else f"{delay:,}" for delay in picked))


def _rules_alone(seed, samples):
    """The reasons that a trial proposes at the 50% stage. Without a team around it, long runs are cheap."""
    arms = {"kind": "rollout", "control": "old", "candidate": "new", "share": HALF, "stage": 1, "rules": RolloutRules()}
    start, rng = Release(member="", time=0, serial=1, trial=1, reason="start", **arms), random.Random(seed)
    trial = rollout.Rollout.begun_by(start, FeedbackSources())
    episode = Episode(member="", time=0, id="", context=Context(), steps=(Step("agent", 1.0, ()),), returned=0)
    assignments, reasons = [Assignment(1, arm, HALF) for arm in (False, True)], set()
    for _ in range(2 * samples):
        assignment = assignments[rng.random() < HALF]
        trial.add_episode(episode, assignment)
        trial.add_score(episode, assignment, float(rng.random() < QUALITY), 0)
        if proposal := trial.due():
            reasons.add(proposal.reason)
    return reasons


def _running_means(seed, samples):
    counts = np.arange(1, samples + 1)
    return *(np.random.default_rng(seed).random((2, samples)) < QUALITY).cumsum(1) / counts, counts


def _peeking(seed, samples):
    old, new, counts = (each[99:] for each in _running_means(seed, samples))
    z = (new - old) / np.sqrt((old * (1 - old) + new * (1 - new)) / counts)
    return ["promote" if first > 0 else "rollback" for first in z[abs(z) > 1.96][:1]]


def _dipping(seed, samples):
    old, new, _ = (each[29:] for each in _running_means(seed, samples))
    return ["rollback"] if (new < 0.9 * old).any() else []


NAIVE = {"p < 0.05 at any look from 100 samples": _peeking, "Success down by 10% from 30 samples": _dipping}
