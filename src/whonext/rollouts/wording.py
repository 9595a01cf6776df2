"""What each cause says to people. Code decides by the cause, and never by these words."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from whonext.core.records import Release, RolloutRules
from whonext.core.text import counted, sentence
from whonext.rollouts.paired.margins import Basis
from whonext.rollouts.states import Cause

REVIEW = "run `whonext review`"
ON_ITS_PATH = "That proves each step of a tool loop on the baseline's path; scores of live loops can take it back."
UNDER_WAY = (Cause.NEEDS_TASKS, Cause.READY_TO_RATE, Cause.DRIFT, Cause.SERVING)  # with a forecast
NAMED = 5  # segments, in a sentence


class Words(NamedTuple):
    why: str
    action: str | None = None  # where a person can help. Health names each cause that has one


WORDS = {
    Cause.CHOOSING: Words("other agents are answering in shadow, so that a plan can be chosen"),
    Cause.NEEDS_TASKS: Words("the proof needs more tasks"),
    Cause.UNSURE_SAVING: Words("the plan's score is proven, and its saving is not yet"),
    Cause.PROVEN: Words("the proof is complete, and the traffic moves at the next task"),
    Cause.RETREATING: Words("the evidence no longer supports this share, and the baseline has taken the traffic back"),
    Cause.SERVING: Words("it has full traffic, and is watched"),
    Cause.BY_HAND: Words("it was promoted by hand, with no proof, and is watched"),
    Cause.EDITED: Words("its prompt was edited or it was unpinned, so the plan is being checked more closely"),
    Cause.SHARE_SPENT: Words("shadowing has had its share of the bill, and goes on as the bill grows"),
    Cause.OTHERS_FIRST: Words("money for shadowing is short, and goes first to sites that could save more"),
    Cause.TOO_SMALL: Words("it is left alone, since a month of its traffic would not repay a proof"),
    Cause.NO_CANDIDATE: Words("nothing is shadowed, since its model has no known price, or no cheaper one is known"),
    Cause.NEEDS_RATINGS: Words(
        "shadowing is paused, because disagreements wait for a rating", f"{REVIEW}, or set a scorer"
    ),
    Cause.READY_TO_RATE: Words("the proof goes on as people rate its pairs", REVIEW),
    Cause.NEEDS_CHECK: Words(
        "for two weeks the plan's replies have had no rating or verdict, so only their length and format were checked",
        f"{REVIEW}, and see that any judge works",
    ),
    Cause.SUSPECT: Words(
        "the plan's latest replies look worse than before, and are being checked more closely", REVIEW
    ),
    Cause.NEEDS_AUDIT: Words("promotion waits until people have checked a sample of the judge's verdicts", REVIEW),
    Cause.JUDGE_CONFLICT: Words(
        "promotion waits, because trusted ratings conflict with the judge", f"{REVIEW} to settle it"
    ),
    Cause.TOO_SLOW: Words(
        "at this rate of ratings, the rollout would take months to prove a saving",
        "set shadow = true, which compares replies to the same tasks and needs a few dozen",
    ),
    Cause.NO_TEXT: Words(
        "the proof waits for ratings, and with store_text off there is nothing to rate",
        "set a scorer, or a judge with trust_judge",
    ),
    Cause.NO_PLAN: Words(
        "shadowing has stopped, because no plan is both good enough and cheaper",
        "add an agent, widen the margins, change compare if replies hold free text, or roll back and resume",
    ),
    Cause.SMALL_SAVING: Words(
        "shadowing has stopped, because the saving is too small to pay for the drift check", "add a cheaper agent"
    ),
    Cause.NEEDS_OUTCOMES: Words(
        "shadowing has stopped, since other agents keep leaving the baseline's path in its tool loops, "
        "which only outcomes can then compare",
        "set shadow = false for this site, and send each run's score to POST /v1/feedback with any of its replies' ids",
    ),
    Cause.NOT_PROVABLE: Words(
        "the latest tasks are not shadowed, since they use a provider's own tools, or bring tool results "
        "that are over five minutes late or answer no call that whonext saw",
        "send calls back with their ids; to move the rest, set shadow = false and score them",
    ),
    Cause.NOT_COVERED: Words(
        "shadowing has stopped, because the plan under test can't be proven on tasks like the latest",
        "roll back and resume to choose a plan for them, or add an agent",
    ),
    Cause.NO_RIVAL: Words(
        "nothing is shadowed, since the baseline and at least one other agent must have no side effects and no tools",
        "add such an agent, or set shadow = false",
    ),
    Cause.REPEATS: Words(
        "the latest requests are repeats, or are not learned from, and prove nothing", "send more varied traffic"
    ),
    Cause.BUDGET_SPENT: Words("shadowing has stopped, since its budget is spent", "raise the budget"),
    Cause.DAILY_CAP: Words("shadowing is paused until 00:00 UTC, since half of daily_cap is spent", "raise daily_cap"),
    Cause.UNPROVEN_SPEND: Words(
        "shadowing has stopped, since it has cost as much as 3,000 calls to the baseline and proven nothing",
        "roll back and resume to start again",
    ),
    Cause.UNAVAILABLE: Words(
        "shadowing is paused, because an agent is down, limited or busy", "check the agents and their limits"
    ),
    Cause.UNWATCHED: Words(
        "the plan has gone unchecked for too long, so the baseline serves until it has been checked again",
        f"see that its agents and the baseline answer, and {REVIEW}",
    ),
    Cause.DRIFT: Words("the plan seemed to drift from the baseline, and is being tested again"),
    Cause.LIVE_SCORES: Words("live scores suggest a drop, which is being settled"),
    Cause.UNRATABLE: Words(
        "the plan keeps its share and can earn no more, since pairs that waited for a rating were removed",
        "roll back and resume to prove it afresh",
    ),
    Cause.STOPPED: Words("it was rolled back or ended"),
}


def status_of(cause: Cause, release: Release) -> dict[str, Any]:
    why, action = WORDS[cause]
    if release.rolled_back:
        which = f" --site {shlex.quote(release.site)}" if release.site else ""
        why, action = f"it was rolled back: {release.why}", f"run `whonext release resume{which}` to start again"
    return {"cause": cause.value, "why": why, "action": action}


def on_what_basis(bases: Collection[str | None], rules: RolloutRules) -> str:
    if Basis.JUDGE_ALONE in bases:
        return " by the judge alone"
    return f" by the judge, and within {rules.coarse_margin:g} by people" if Basis.AUDITED_JUDGE in bases else ""


def summarise(release: Release, paired: Mapping[str, Any], cause: Cause) -> str:
    """What a paired rollout has shown, and what it still needs."""
    if cause is Cause.STOPPED:
        return "The plan was rolled back."
    why, action = WORDS[cause]
    reason = sentence(f"{why}; {action}" if action else why)
    if paired["plan"] is None:
        so_far = f"So far {paired['shadowed']:,} live tasks have been shadowed."
        return f"No plan is being tested yet. {so_far}" if cause is Cause.CHOOSING else reason
    cost = "" if paired["cost_share"] is None else f" at {paired['cost_share']:.0%} of the baseline's cost"
    if release.testing is not None:
        ahead = still_needed(paired["needs"]) if cause in UNDER_WAY else reason
        return f"Testing a plan ({paired['plan']}){cost}. {ahead}"
    if not paired["proven"] or cause is Cause.RETREATING:
        return f"The plan ({paired['plan']}) runs{cost}. {reason}"
    within = f"within {release.margin:g} of the baseline's{on_what_basis([paired['basis']], release.rules)}"
    proven = f"The plan ({paired['plan']}) serves{cost}. On {paired['tasks']:,} tasks its score was proven {within}."
    proven += f" {ON_ITS_PATH}" if paired["loops"] else ""
    return f"{proven} {reason}" if action else proven


def listed(names: Collection[str]) -> str:
    more = f" and {len(names) - NAMED} more" if len(names) > NAMED else ""
    return ", ".join(sorted(names)[:NAMED]) + more


def still_needed(needs: Mapping[str, Any]) -> str:
    parts = [
        f"{low:,} to {high:,} more {noun}s" if low < high else counted(high, f"more {noun}")
        for noun, (low, high) in (("rating", needs["ratings_range"]), ("task", needs["tasks_range"]))
        if high
    ]
    if not parts:
        return "It needs more tasks of each type."
    days = max(1, round(needs["days"] or 0))
    time = f", or about {counted(days, 'day')}" if needs["days"] else ""
    return f"If it passes, that will likely take {' and '.join(parts)}{time}."
