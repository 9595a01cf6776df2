"""The first screen: three answers, and then the measures and the traffic behind them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from whonext.core.episode import BASELINE, LEARNED
from whonext.core.policy import Estimate
from whonext.core.sites import DEFAULT
from whonext.reports import standing
from whonext.reports.blocks import Tone
from whonext.reports.filters import Filters
from whonext.reports.reader import Reader
from whonext.reports.summary.quality import LEAST_SCORES
from whonext.reports.summary.report import Summary
from whonext.reports.views import headlines
from whonext.reports.views.context import MemberReader, ViewContext
from whonext.reports.views.means import (
    COMPLETION,
    COST,
    LATENCY,
    SHOWN,
    STEADY_COST,
    Measure,
    TimeBuckets,
    believed,
    randomised,
    thumb_rates,
)
from whonext.reports.views.sample import Sample, Sampler
from whonext.reports.views.summaries import EpisodeSummary, grouped

MAX_AGENTS = 20

Changes = Sequence[Mapping[str, Any]]
Strata = Sequence[tuple[list[EpisodeSummary], list[EpisodeSummary]]]


def summary_shown(reader: Reader) -> Summary:
    """A team's, as the Overview has it: with the alarms that a sample of its scores raises."""
    view = ViewContext(MemberReader.of(reader), Sampler(reader.store), (), Filters(), text=False, latest=False)
    return overview(view)["summary"] if view.rated else reader.summary()


def overview(view: ViewContext) -> dict[str, Any]:
    report, sample = view.reader.health(), view.sample
    score, release = view.score, report["release"]
    history = [each for each in view.reader.releases.history() if each["kind"] == "rollout"]
    rollouts = _until(history, view.filters.until)
    learned = _learned(sample.summaries, rollouts)
    strata = _strata(sample.summaries, rollouts, view.config.baseline)
    shadowed = standing.is_shadowed(release)
    compared = _compared(view, learned, strata, is_shadowed=shadowed)
    agents = grouped(view.attempts, lambda summary: summary.agent)
    answered = sum(map(len, agents.values()))
    buckets = TimeBuckets(sample.summaries)
    windows = buckets.windows(learned, score), buckets.windows(learned, COST)
    everything = _learned(view.sample_of(Filters()).summaries, history) if view.filters.narrow else learned
    progress, fall = headlines.learning(view.config, report, score, everything)
    if view.filters.narrow:  # but what needs a person does so whatever the filters
        report |= _counts(view.sample)
        progress = headlines.learning(view.config, report, score, learned, narrowed=True).answer
    stopped = bool(release and release["reason"] == "rollback" and not release["share"])
    falls, losses = [fall] if fall else [], _losses(view, compared)
    if view.priced:
        summary = _summary(view, falls, losses)
        answers = [summary.saved, summary.quality, summary.next]
    else:
        summary = None
        answers = [
            headlines.rolled_back(release) if stopped else progress,
            headlines.gain(view.config, compared["against"], compared["measures"]),
            headlines.attention(report, [*falls, *losses]),
        ]
    return {
        "answers": answers,
        "summary": summary,
        "learning": progress if view.priced and not (shadowed or stopped) else None,
        "totals": {
            "episodes": report["tasks"],
            **{name: report[name] for name in ("rated", "mean_score")},
            "share_rated": report["rated"] / report["tasks"] if report["tasks"] else None,
            "spent": summary and summary.money.spent,
        },
        **compared,
        "agents": [
            {
                "agent": agent,
                "tasks": sample.count(summaries),
                "share": len(summaries) / answered,
                "score": score.over(summaries),
                "rates": thumb_rates(summaries) if view.thumbs else None,
                "cost": COST.plain(summaries) if view.priced else None,
                "latency": LATENCY.plain(summaries) if view.priced else None,
            }
            for agent, summaries in list(agents.items())[:MAX_AGENTS]
        ],
        "agents_left_out": max(len(agents) - MAX_AGENTS, 0),
        "curve": [
            {
                "time": time,
                "tasks": sample.count(summaries),
                "score": score.over(rated),
                "cost": COST.plain(paid) if view.priced else None,
            }
            for time, summaries, rated, paid in zip(buckets.times, buckets.split(learned), *windows, strict=True)
        ],
        **{name: report[name] for name in ("budget", "goal", "convergence", "judge")},
        "release": release
        and {"stages": release["rules"]["stages"], "shadowed": shadowed, "stopped": stopped}
        | {name: release[name] for name in ("stage", "share", "sites")},
    }


def _summary(view: ViewContext, falls: Sequence[str], losses: Sequence[str]) -> Summary:
    """A tile pools the sites and follows the filters, so it may show a loss that no site's own evidence does."""
    summary = view.reader.summary(view.filters, falls)
    if losses and not {summary.quality.tone, summary.next.tone} <= {Tone.WARN, Tone.BAD}:
        return view.reader.summary(view.filters, [*falls, *losses])
    return summary


def _losses(view: ViewContext, compared: Mapping[str, Any]) -> list[str]:
    with view.journal.replica.read() as learned:
        rollouts = view.reader.releases.following.all(learned.totals(view.config.member))
        margin = min((each.release.margin for each in rollouts), default=0.0)
    loss = headlines.loss(compared["measures"][0], compared["against"]["name"], margin, narrowed=view.filters.narrow)
    return [loss] if loss else []


def _counts(sample: Sample) -> dict[str, Any]:
    """As in health."""
    scores = [summary.score for summary in sample.summaries if summary.score is not None]
    return {
        "episodes": sample.count(sample.summaries),
        "tasks": sample.count(sample.summaries),
        "unanswered": sample.count([summary for summary in sample.summaries if not summary.answered]),
        "rated": round(len(scores) * sample.weight),
        "mean_score": sum(scores) / len(scores) if scores else None,
    }


def _until(changes: Changes, until: float | None) -> Changes:
    return [each for each in changes if until is None or datetime.fromisoformat(each["time"]).timestamp() < until]


def _learned(summaries: Sequence[EpisodeSummary], rollouts: Changes) -> list[EpisodeSummary]:
    """The policy's tasks, less those of one that was rolled back, once another has taken its place."""
    rollbacks = [each for each in rollouts if each["reason"] == "rollback"]
    latest = {each["site"]: each["trial"] for each in rollouts}
    abandoned = {each["trial"] for each in rollbacks if each["trial"] != latest[each["site"]]}
    replaced = any(not each["control"] for each in rollbacks)  # with no baseline, the older policy serves at once
    return [
        summary
        for summary in summaries
        if summary.release == LEARNED
        and not (replaced and summary.unlearned)
        and not (abandoned and any(each.trial in abandoned for each in summary.assignments))
    ]


def _compared(
    view: ViewContext, learned: Sequence[EpisodeSummary], strata: Strata, *, is_shadowed: bool
) -> dict[str, Any]:
    config, summaries, filters = view.config, view.sample.summaries, view.filters
    others = {"team": (STEADY_COST, LATENCY, COMPLETION), "chooser": (), "ranker": (SHOWN,)}[config.kind]
    measures = (view.score, *others)
    rows = [_row(measure, learned) for measure in measures]
    name, basis = None, "none"
    if filters.agent:
        note = "One agent's tasks were not drawn at random, so they are not compared with anything."
    elif strata:
        name, basis = config.baseline, "randomised"
        note = f"Against the baseline, {name}, on tasks that the latest rollout split between the two at random."
        if is_shadowed:
            note = f"Only of the traffic that has moved, against the tasks held back at random for {name}."
        for measure, row in zip(measures, rows, strict=True):
            ours, theirs = randomised(measure, strata)
            if min(ours.size, theirs.size) >= (LEAST_SCORES if measure is view.score else 1):
                gap = measure.apart(ours, theirs)
                row.update(value=measure.at_every_look(ours), baseline=measure.at_every_look(theirs))
                row.update(difference=gap, verdict=measure.verdict(gap))
    elif is_shadowed:
        note = "Only of the traffic that has moved. None of its tasks has yet been held back for the baseline."
    elif config.baseline:
        note = f"The latest rollout has split no tasks here between the policy and the baseline, {config.baseline}."
    elif any(each.continued for each in summaries):  # its estimates are of all the steps to come, the means of one
        note = "There is no baseline to compare with, and these means are for one step of an episode."
    elif config.kind != "ranker" and view.rated and not view.thumbs and (estimates := _alone(view)):
        name, basis = max(estimates, key=lambda agent: estimates[agent].score), "estimate"
        note = (
            f"There is no baseline. This is the policy's own estimate of always using {name}, which it believes best."
        )
        rows[0]["baseline"] = believed(estimates[name])
        if view.priced:
            rows[1]["baseline"] = {"mean": estimates[name].cost, "low": None, "high": None}
    else:
        note = "There is no baseline to compare with."
    return {"measures": rows, "against": {"name": name, "basis": basis, "note": note}}


def _row(measure: Measure, summaries: Sequence[EpisodeSummary]) -> dict[str, Any]:
    named = {name: getattr(measure, name) for name in ("key", "label", "unit", "higher_is_better")}
    value = measure.at_every_look(measure.mean(summaries))
    return {**named, "value": value, "baseline": None, "difference": None, "verdict": None}


def _alone(view: ViewContext) -> dict[str, Estimate]:
    """Beliefs about those that could have served every task. A team's agent may have sat some out."""
    summaries, team = view.served, view.config.kind == "team"
    alike = grouped(summaries, lambda summary: summary.task_type if team else summary.offered).values()
    offers = [set().union(*{summary.offered for summary in some}) for some in alike]
    estimates = view.estimates(view.filters.task_type)
    return {name: estimate for name, estimate in estimates.items() if all(name in offer for offer in offers)}


def _strata(summaries: Sequence[EpisodeSummary], rollouts: Changes, baseline: str | None) -> Strata:
    """The policy's tasks and the baseline's, for each share that each site's latest rollout has had."""
    latest = {each["site"]: each for each in rollouts}.values()
    trials = {each["trial"] for each in latest if each["control"] == baseline or each["site"] != DEFAULT}
    drawn = grouped(
        summaries,
        lambda task: next((f"{one.trial} {one.share}" for one in task.assignments if one.trial in trials), None),
    )
    sides = (grouped(some, lambda summary: summary.release) for some in drawn.values())
    return [(side[LEARNED], side[BASELINE]) for side in sides if LEARNED in side and BASELINE in side]
