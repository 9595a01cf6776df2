"""A run as people read it: its attempts, who had each thread, and every call."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from whonext.core.text import clipped, moment
from whonext.learning.feedback import EpisodeWithFeedback, effective_score
from whonext.learning.invalidations import Corrections
from whonext.reports.reasons import sign_of, why_chosen
from whonext.reports.runs import Call, LoggedRun, Stretch

OPENING = 60  # characters of a run's task, in its outline


def outline(run: LoggedRun, corrections: Corrections) -> dict[str, Any]:
    """What fits on a line."""
    episode = run.record.episode
    return {
        "id": episode.id,
        "name": run.main.place.name,
        "time": moment(episode.time),
        "task_type": episode.context.task_type,
        "text": episode.text and clipped(" ".join(episode.text[: 10 * OPENING].split()), OPENING),
        "agents": list(run.agents),
        "calls": len(run.calls),
        "cost": episode.cost,
        "latency": episode.latency,
        "score": _score(run.record, corrections),
    }


def timeline(run: LoggedRun, corrections: Corrections, judging: Mapping[str, float]) -> dict[str, Any]:
    """`judging` is in dollars, by id. Threads are numbered as they began, and 0 is the main one."""
    episode = run.record.episode
    threads = dict.fromkeys(call.place.thread for call in (run.main, *run.calls))
    numbers = {thread: number for number, thread in enumerate(threads)}
    order = {call.position: number for number, call in enumerate(run.calls, 1)}
    return outline(run, corrections) | {
        "text": episode.text,
        "reply": None if episode.returned is None else episode.steps[episode.returned].text,
        "waiting": run.attempts[-1].waiting,
        "judge_cost": sum(judging.get(call.episode.id, 0.0) for call in run.calls),
        "attempts": [
            {
                "calls": len(attempt.calls),
                "cost": attempt.cost,
                "score": _score(attempt.record, corrections),
                "stretches": [_stretch(each, numbers[each.thread], order) for each in attempt.stretches],
            }
            for attempt in run.attempts
        ],
    }


def _score(record: EpisodeWithFeedback | None, corrections: Corrections) -> float | None:
    if record is None:
        return None
    return effective_score(record, corrections.invalidations, corrections.weights.get(record.episode.member, {}))


def _stretch(stretch: Stretch, thread: int, order: Mapping[int, int]) -> dict[str, Any]:
    (first, index), calls = stretch.steps[0], [_call(call, at, order[call.position]) for call, at in stretch.steps]
    return {
        "thread": thread,
        "task_type": first.episode.context.task_type,
        "agent": stretch.agent,
        "from": stretch.follows,
        "why": why_chosen(first.episode, index),
        "cost": sum(call["cost"] for call in calls),
        "latency": sum(call["latency"] for call in calls),
        "calls": calls,
    }


def _call(call: Call, index: int, number: int) -> dict[str, Any]:
    episode, step, signal = call.episode, call.episode.steps[index], None if index else call.place.signal
    copied = ("cost", "latency", "input_tokens", "output_tokens", "failure")
    return {
        "id": episode.id,
        "number": number,
        "time": moment(episode.time),
        "waiting": call.place.waiting,
        **{name: getattr(step, name) for name in copied},
        "sign": signal and sign_of(signal),
        "text": None if index else episode.text,  # only where it is new to the thread
        "reply": step.text,
    }
