"""The first screen: the policy against what it replaced, and who gets the traffic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from whonext.learning.draft import BASELINE, LEARNED
from whonext.reports.health import health
from whonext.reports.views import answers
from whonext.reports.views.facts import Fact, grouped
from whonext.reports.views.filters import Filters
from whonext.reports.views.means import (
    COMPLETION,
    COST,
    LATENCY,
    SHOWN,
    Measure,
    Stretches,
    believed,
    randomised,
    score_measure,
)
from whonext.reports.views.scene import Scene

MAX_AGENTS = 20


def overview(scene: Scene) -> dict[str, Any]:
    report, sample = health(scene.journal, scene.lineup, scene.releases), scene.sample
    score, release = score_measure(scene.lineup.kind, scene.rewards), report["release"]
    compared = _compared(scene, sample.facts, scene.filters)
    narrowed = scene.filters.timed or scene.filters.task_type or scene.filters.agent
    everything = scene.sample_of(Filters()).facts if narrowed else sample.facts
    overall = _compared(scene, everything, Filters()) if narrowed else compared
    agents = grouped(scene.served, lambda fact: fact.agent)
    answered = sum(map(len, agents.values()))
    stretches, learned = Stretches(sample.facts), _learned(sample.facts)
    windows = stretches.windows(learned, score), stretches.windows(learned, COST)
    progress = answers.learning(scene.lineup, report, score, _learned(everything))
    return {
        "answers": {
            "learning": progress,
            "saved": answers.saved(scene.lineup, report, overall["against"], overall["measures"]),
            "attention": answers.attention(report, progress),
        },
        "totals": {
            **{name: report[name] for name in ("episodes", "rated", "mean_score")},
            "share_rated": report["convergence"]["share_rated"],
            "spent": report["spent"] if scene.priced else None,
        },
        **compared,
        "agents": [
            {
                "agent": agent,
                "tasks": sample.count(facts),
                "share": len(facts) / answered,
                "score": score.over(facts),
                "cost": COST.plain(facts) if scene.priced else None,
                "latency": LATENCY.plain(facts) if scene.priced else None,
            }
            for agent, facts in list(agents.items())[:MAX_AGENTS]
        ],
        "agents_left_out": max(len(agents) - MAX_AGENTS, 0),
        "curve": [
            {
                "time": time,
                "tasks": sample.count(facts),
                "score": score.over(rated),
                "cost": COST.plain(paid) if scene.priced else None,
            }
            for time, facts, rated, paid in zip(stretches.times, stretches.split(learned), *windows, strict=True)
        ],
        **{name: report[name] for name in ("budget", "goal", "convergence", "judge")},
        "release": release
        and {"stages": release["rules"]["stages"]}
        | {name: release[name] for name in ("stage", "share", "control", "why")},
    }


def _learned(facts: Sequence[Fact]) -> list[Fact]:
    return [fact for fact in facts if fact.release == LEARNED]


def _compared(scene: Scene, facts: Sequence[Fact], filters: Filters) -> dict[str, Any]:
    lineup, learned = scene.lineup, _learned(facts)
    others = {"team": (COST, LATENCY, COMPLETION), "chooser": (), "ranker": (SHOWN,)}[lineup.kind]
    measures = (score_measure(lineup.kind, scene.rewards), *others)
    rows = [_row(measure, learned) for measure in measures]
    name, basis = None, "none"
    if filters.agent:
        note = "One agent's tasks were not drawn at random, so they are not compared with anything."
    elif lineup.baseline and (strata := _strata(scene, facts)):
        name, basis = lineup.baseline, "randomised"
        note = f"Against the baseline, {name}, on tasks that were split between the two at random."
        for measure, row in zip(measures, rows, strict=True):
            ours, theirs = randomised(measure, strata)
            if ours.size:
                gap = measure.apart(ours, theirs)
                row.update(value=measure.at_every_look(ours), baseline=measure.at_every_look(theirs))
                row.update(difference=gap, verdict=measure.verdict(gap))
    elif lineup.baseline:
        note = f"No tasks here were split at random between the policy and the baseline, {lineup.baseline}."
    elif any(fact.continued for fact in facts):  # its beliefs are of all the steps to come, and the means of one
        note = "There is no baseline to compare with, and these means are for one step of an episode."
    elif lineup.kind != "ranker" and scene.rated and (beliefs := scene.beliefs(filters.task_type)):
        name, basis = max(beliefs, key=lambda agent: beliefs[agent].score), "estimate"
        note = (
            f"There is no baseline. This is the policy's own estimate of always using {name}, which it believes best."
        )
        rows[0]["baseline"] = believed(beliefs[name])
        if scene.priced:
            rows[1]["baseline"] = {"mean": beliefs[name].cost, "low": None, "high": None}
    else:
        note = "There is no baseline to compare with."
    return {"measures": rows, "against": {"name": name, "basis": basis, "note": note}}


def _row(measure: Measure, facts: Sequence[Fact]) -> dict[str, Any]:
    named = {name: getattr(measure, name) for name in ("key", "label", "unit", "higher_is_better")}
    value = measure.at_every_look(measure.mean(facts))
    return {**named, "value": value, "baseline": None, "difference": None, "verdict": None}


def _strata(scene: Scene, facts: Sequence[Fact]) -> list[tuple[list[Fact], list[Fact]]]:
    """The policy's tasks and the baseline's, for each share that a rollout against this baseline has had."""
    changes = scene.releases.history()
    trials = {
        each["trial"] for each in changes if (each["kind"], each["control"]) == ("rollout", scene.lineup.baseline)
    }
    drawn = grouped(facts, lambda fact: next(((a.trial, a.share) for a in fact.assignments if a.trial in trials), None))
    strata = [(_learned(some), [fact for fact in some if fact.release == BASELINE]) for some in drawn.values()]
    return [stratum for stratum in strata if all(stratum)]
