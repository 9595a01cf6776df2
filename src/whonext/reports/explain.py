"""One episode: what was chosen, against what, and what came of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

from whonext.core import scores
from whonext.core.episode import BASELINE, BENCHMARK, SUPERVISOR
from whonext.core.records import STOP, Ending, Episode, JudgeCall, Shadow, Step, ToolUse
from whonext.core.sites import shown_name
from whonext.core.store import Store
from whonext.core.task import TOKEN_COUNTS
from whonext.core.text import moment
from whonext.learning.feedback import EpisodeWithFeedback, effective_feedback, load_episode
from whonext.learning.invalidations import Corrections, corrections_of, valid_feedback
from whonext.learning.labels import effective_by_step
from whonext.reports.reasons import why_chosen
from whonext.reports.runs import LoggedRun, RunReader
from whonext.reports.timeline import timeline

_ENDINGS: dict[Ending, str] = {
    "policy": "the policy expected another step to cost more than it would gain",
    "max_steps": "it had taken as many steps as max_steps allows",
    "no_agents": "no other agent was left to ask",
    "side_effects": "an agent with side effects had run, and that work is never repeated",
    "streamed": "its reply had begun to reach the caller, so no other could take its place",
    "budget": "the budget had no room for another call",
    "cancelled": "the caller cancelled it",
}


def explain(store: Store, id: str) -> dict[str, Any]:
    """A call of a run has its own steps and cost, with its thread's text and its attempt's score."""
    record = load_episode(store, id)
    episode, run = record.episode, RunReader(store).of(record.episode)
    corrections, (judging, _) = corrections_of(store, episode.scope), _later_costs(store, [(record, run)])
    told = _explained(record, corrections, judging[id])
    if run is None or episode.run is None:
        return told
    own = (call for call in run.calls if call.place.thread == episode.run.thread and call.position <= record.position)
    texts = [call.episode.text for call in own if call.episode.text is not None]
    scored = _explained(run.attempt_of(id).record or record, corrections, 0.0)
    shared = {"text": texts[-1] if texts else None, "score": scored["score"], "feedback": scored["feedback"]}
    return told | shared | {"run": timeline(run, corrections, judging)}


def explain_all(
    store: Store, tasks: Sequence[tuple[EpisodeWithFeedback, LoggedRun | None]], corrections: Corrections
) -> Iterator[dict[str, Any]]:
    """A run is one task here, at its whole cost, with a step for each stretch."""
    judging, shadowing = _later_costs(store, tasks)
    for record, run in tasks:
        told = _explained(record, corrections, judging[record.episode.id])
        if run is not None:
            whole = timeline(run, corrections, judging)
            stretches = (stretch for attempt in whole["attempts"] for stretch in attempt["stretches"])
            steps = [step | {"why": each["why"]} for step, each in zip(told["steps"], stretches, strict=True)]
            told |= {"run": whole, "judge_cost": whole["judge_cost"], "steps": steps, "why_ended": None}
            told["shadow_cost"] = sum(shadowing[call.episode.id] for call in run.calls)
        yield told


def _later_costs(
    store: Store, tasks: Sequence[tuple[EpisodeWithFeedback, LoggedRun | None]]
) -> tuple[defaultdict[str, float], defaultdict[str, float]]:
    """Dollars for verdicts and for shadow calls, by id."""
    ids = [call.episode.id for record, run in tasks for call in (run.calls if run else [record])]
    judging, shadowing = defaultdict[str, float](float), defaultdict[str, float](float)
    for _, entry in store.about(*ids):
        if isinstance(entry, JudgeCall):
            judging[entry.id] += entry.cost
        elif isinstance(entry, Shadow):
            shadowing[entry.id] += entry.cost
    return judging, shadowing


def _explained(record: EpisodeWithFeedback, corrections: Corrections, judge_cost: float) -> dict[str, Any]:
    episode, given, _, continued, _ = record
    valid, weights = valid_feedback(given, corrections.invalidations), corrections.weights.get(episode.member)
    counting, steps = effective_feedback(record, corrections.invalidations), record.steps
    by_step = effective_by_step(steps, episode.returned, valid.values())
    return {
        "id": episode.id,
        "name": episode.member,
        "time": moment(episode.time),
        "task_type": episode.context.task_type,
        "site": shown_name(episode.site),
        "text": episode.text,
        "state": dict(episode.context.state),
        "calls": [_call(call) for call in episode.context.calls],
        "after": episode.after,
        "next": continued,
        "run": None,
        "policy": episode.policy,
        "release": episode.release,
        "agent": episode.agent,
        "cost": episode.cost,
        "judge_cost": judge_cost,
        "latency": episode.latency,
        "steps": [_step(episode, index) for index in range(len(episode.steps))],
        "ended": episode.ended,
        "why_ended": _why_ended(episode),
        "stop_probability": episode.stop_probability,
        "stop_attention": list(episode.stop_attention),
        "supervisor_cost": episode.overhead,
        "score": counting and scores.overall(counting.score, weights),
        "feedback": [
            {
                "source": each.source,
                "score": each.score,
                "used": each.used and _call(each.used),
                "time": moment(each.time),
                "counts": each is counting,
                "set_aside": position not in valid,
            }
            for position, each in given.items()
            if each.step is None
        ],
        "shadow_cost": sum(shadow.cost for shadow in record.shadows.values()),
        "shadow_steps": [{"step": at, **_outcome(steps[at])} for at in range(len(episode.steps), len(steps))],
        # These are given where replies disagree, so they are no sample of quality, and never the episode's score.
        "step_feedback": [
            {
                "step": each.step,
                "agent": steps[each.step].agent,
                "source": each.source,
                "score": each.score,
                "time": moment(each.time),
                "counts": each is by_step.get(each.step),
                "set_aside": position not in valid,
            }
            for position, each in given.items()
            if each.step is not None
        ],
    }


def _call(call: ToolUse) -> dict[str, Any]:
    """The tool is None where the chain was done."""
    return {"tool": None if call.tool == STOP else call.tool, "worked": call.worked, "arguments": dict(call.arguments)}


def _why_ended(episode: Episode) -> str | None:
    if episode.steps and episode.steps[0].ranking:
        return f"the chain had a {episode.stop_probability:.0%} chance of being done" if episode.context.calls else None
    if episode.release == BENCHMARK:
        return "it is a row of a benchmark, so nobody was served"
    if episode.context.member is not None:
        return None  # a chooser's caller ends its episodes
    if episode.run is not None and episode.ended in ("policy", "max_steps", "no_agents") and episode.agent:
        return "its reply calls tools" if episode.run.waiting else "a call of a run gets one reply"
    if (episode.release, episode.ended) == (SUPERVISOR, "policy"):
        return "the supervisor stopped"
    followed = (episode.release, episode.ended) == (BASELINE, "policy")
    return "the baseline had no further step" if followed else _ENDINGS[episode.ended]


def _outcome(step: Step) -> dict[str, Any]:
    spent = ("cost", "estimated", "latency", *TOKEN_COUNTS)
    said = ("text", "answer", "check", *["reason"] * bool(step.reason), *["verdict"] * step.verdict)
    return {name: getattr(step, name) for name in ("agent", *spent, "failure", "error", *said)}


def _step(episode: Episode, index: int) -> dict[str, Any]:
    step = episode.steps[index]
    return {
        **_outcome(step),
        "why": why_chosen(episode, index),
        "alternatives": {"stop" if name == STOP else name: probability for name, probability in step.rivals},
        "ranking": [{"tool": name, "chance": chance} for name, chance in zip_longest(step.ranking, step.chances)],
        "attention": list(step.attention),  # on each earlier step
        "offered": [name for name in step.offered if name != STOP],
        "probability": step.probability,
        "together": step.together,
        "returned": index == episode.returned,
    }
