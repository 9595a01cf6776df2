"""A rollout's states, the changes that move it between them, and why it is where it is."""

from __future__ import annotations

from enum import StrEnum, auto
from typing import NamedTuple

from whonext.core.records import Plan, Reason, Release


class State(StrEnum):
    SHADOWING = "shadowing"  # the baseline serves everything, while a plan is chosen and tested
    TESTING = "testing"  # the candidate has a share, and must earn the next
    FULL = "full"  # it has the last stage's share, and is watched
    WIDENED = "widened"  # a split rollout's control has more traffic, to settle a suspected drop
    ROLLED_BACK = "rolled back"  # until a person resumes, which starts a new trial
    ENDED = "ended"  # an A/B test


SHADOWING, TESTING, FULL, WIDENED, ROLLED_BACK, ENDED = State

# Where each change may lead. "propose" starts or ends a plan's test, "cover" changes what a plan serves, and "widen"
# gives the baseline more traffic. Every state can also be rolled back.
TRANSITIONS: dict[State, dict[Reason, set[State]]] = {
    SHADOWING: {"propose": {SHADOWING}, "promote": {TESTING, FULL}},
    TESTING: {
        "promote": {TESTING, FULL},
        "cover": {TESTING},
        "alert": {TESTING},
        "widen": {TESTING, SHADOWING},
        "propose": {SHADOWING},
        "end": {ENDED},
    },
    FULL: {
        "propose": {FULL, SHADOWING},
        "promote": {FULL},
        "cover": {FULL},
        "alert": {FULL},
        "widen": {WIDENED, TESTING, SHADOWING},
    },
    WIDENED: {"settle": {FULL}, "alert": {WIDENED}},
    ROLLED_BACK: {},
    ENDED: {},
}


def state_of(release: Release) -> State:
    if release.reason in ("rollback", "end"):
        return ROLLED_BACK if release.rolled_back else ENDED
    if not release.share:
        return SHADOWING
    if release.kind == "test" or release.stage < release.rules.last_stage:
        return TESTING
    return WIDENED if release.share < release.rules.stages[-1] else FULL


def may_follow(last: Release, release: Release) -> bool:
    return release.rolled_back or state_of(release) in TRANSITIONS[state_of(last)].get(release.reason, ())


class Cause(StrEnum):
    """Why a rollout is where it is. `wording.py` has each one's sentence, and its action if a person can help."""

    # It goes on by itself.
    CHOOSING = auto()
    NEEDS_TASKS = auto()
    UNSURE_SAVING = auto()
    PROVEN = auto()
    RETREATING = auto()
    SERVING = auto()
    BY_HAND = auto()
    EDITED = auto()
    SHARE_SPENT = auto()
    OTHERS_FIRST = auto()
    # It waits for ratings.
    NEEDS_RATINGS = auto()
    READY_TO_RATE = auto()
    NEEDS_CHECK = auto()
    SUSPECT = auto()
    NEEDS_AUDIT = auto()
    JUDGE_CONFLICT = auto()
    TOO_SLOW = auto()
    NO_TEXT = auto()
    # There is nothing to prove.
    NO_PLAN = auto()
    SMALL_SAVING = auto()
    NEEDS_OUTCOMES = auto()
    NOT_PROVABLE = auto()
    NOT_COVERED = auto()
    NO_RIVAL = auto()
    NO_CANDIDATE = auto()
    TOO_SMALL = auto()
    REPEATS = auto()
    # It may not spend, or can't call.
    BUDGET_SPENT = auto()
    DAILY_CAP = auto()
    UNPROVEN_SPEND = auto()
    UNAVAILABLE = auto()
    # Traffic was taken back.
    UNWATCHED = auto()
    DRIFT = auto()
    LIVE_SCORES = auto()
    UNRATABLE = auto()
    STOPPED = auto()


# These may be true of one task and not of the next.
PASSING = (
    Cause.NOT_PROVABLE,
    Cause.NOT_COVERED,
    Cause.REPEATS,
    Cause.UNAVAILABLE,
    Cause.SHARE_SPENT,
    Cause.OTHERS_FIRST,
    Cause.NEEDS_RATINGS,
    Cause.NEEDS_AUDIT,
)
RETESTS = (Cause.DRIFT, Cause.LIVE_SCORES, Cause.UNRATABLE)  # after these, a plan's proof begins again


class Change(NamedTuple):
    """The next release. What is None stays as it is."""

    reason: Reason
    share: float
    stage: int
    why: str  # one plain sentence
    plans: tuple[Plan | None, Plan | None] | None = None  # to serve and to test
    segments: tuple[str, ...] | None = None  # that the plan serves
    left_out: tuple[str, ...] | None = None
    cause: Cause | None = None
