"""What a proof still needs: which tasks to shadow, and which pairs people should rate."""

from __future__ import annotations

import math
from enum import Enum, auto

import numpy as np

from whonext.core.store import DAY
from whonext.rollouts.paired.futility import FUTILE_AFTER, Lead, lead_of
from whonext.rollouts.paired.margins import audited
from whonext.rollouts.paired.pairs import Mask, Rows, among, is_graded, is_judged, is_open, is_rated, lowest, reached
from whonext.rollouts.paired.proof import COHORT_PAIRS, Cohort, Proof
from whonext.rollouts.states import Cause

MAX_WAITING, MAX_WAITING_OF_A_SEGMENT = 40, 10  # disagreements, past which more pairs would only be more to rate
MAX_TO_GRADE = 120  # or free-form pairs, while the baseline serves them all: an hour's rating, and enough for a proof
MAX_PAIRS_OF_A_SEGMENT = 600  # after which it is too close to the coarse margin to be worth more
MOST_UNRATABLE = 3  # disagreements that were pruned, and stay losses for good
AUDIT, AUDIT_STEP = 40, 5  # ratings that are asked for at first, and then at a time
FIRST_TO_GRADE = 15  # that are offered at once. The number grows with the ratings, since a poor plan needs few
JUDGED_AFTER = 30  # free-form pairs, from which the judge is seen to be for the plan or against it
WEEK, WEEKLY = 7 * DAY, 5  # ratings, by which a plan with no judge is watched


class Draw(Enum):
    COHORT = auto()  # as one of all its cohort's tasks
    SEGMENT = auto()  # for its own segment's test


def draw_for(proof: Proof, segment: str, *, pruned: float, saves: bool, neglected: bool) -> Draw | Cause | None:
    """How to draw a task of this segment, or what that waits for. None if the proof has no use for it.

    `saves` says that the saving is proven, and `neglected` that much was spent since a disagreement was last settled.
    """
    if not proof.has_room_for(segment):
        return None
    key = segment, pruned, saves, neglected
    if key not in proof.memo:
        proof.memo[key] = _draw_for(proof, segment, pruned, saves, neglected)
    draw: Draw | Cause | None = proof.memo[key]
    return draw


def _draw_for(proof: Proof, segment: str, pruned: float, saves: bool, neglected: bool) -> Draw | Cause | None:
    index = proof.segments.index(segment) if segment in proof.segments else None
    if index in proof.dropped or stays_at_its_stage(proof, pruned):
        return None
    if (cohort := proof.cohort_for(segment)) is None:
        return Draw.COHORT
    finding, included = cohort.finding, cohort.included
    if _is_given_up(proof, cohort):
        return None
    if _needs_all_tasks(proof, cohort, pruned) or not saves:
        waiting = int(ratable(included, pruned).sum())
        most = MAX_TO_GRADE if is_graded(included) and not proof.served else MAX_WAITING
        # A plan that nearly always agrees may be proven with its disagreements lost.
        on_course = not len(included) or lowest(included).mean() > -cohort.terms.rules.last_margin / 3
        if not on_course and (waiting >= most or (waiting and neglected)):
            return Cause.NEEDS_RATINGS
        unaudited = _unaudited(cohort, pruned).sum() >= most
        return Cause.NEEDS_AUDIT if unaudited and judge_is_against(cohort) and awaits_audit(cohort) else Draw.COHORT
    if index in finding.shown.close or proof.serves(segment):
        return Cause.NEEDS_AUDIT if awaits_audit(cohort) else None
    own = cohort.rows[cohort.rows["segment"] == index]
    if ratable(own, pruned).sum() >= MAX_WAITING_OF_A_SEGMENT:
        return Cause.NEEDS_RATINGS
    return Draw.SEGMENT if len(own) < MAX_PAIRS_OF_A_SEGMENT else None


def to_rate(proof: Proof, pruned: float) -> list[int]:
    """Rows. Free-form pairs come in the order of the test, and no more of them than it is likely to need."""
    wanted = [*disagreements_to_rate(proof, pruned), *audit_to_rate(proof, pruned)]
    if not proof.is_graded:
        return wanted
    if stays_at_its_stage(proof, pruned):
        return []
    seen = reached(proof.standing)
    return sorted(wanted)[: max(FIRST_TO_GRADE, int(seen["by_person"].sum())) + int((~is_rated(seen)).sum())]


def disagreements_to_rate(proof: Proof, pruned: float) -> list[int]:
    """Rows, oldest first."""
    wanted: set[int] = set()
    for cohort in proof.cohorts:
        if not _is_given_up(proof, cohort):
            wanted |= cohort.members - (set() if _needs_all_tasks(proof, cohort, pruned) else _finished(proof, cohort))
    rows = proof.pairs.rows
    return np.flatnonzero(ratable(rows, pruned) & among(rows["segment"], wanted.difference(proof.dropped))).tolist()


def watch_to_rate(proof: Proof, pruned: float, *, closely: bool) -> list[int]:
    """Rows of `latest`, newest first."""
    rows = proof.latest.rows
    sampled = rows["audited"] & (rows["time"] > rows["time"].max(initial=0.0) - WEEK)
    wanted = ratable(rows, pruned) & np.where(rows["graded"], sampled, not proof.sees_disagreement)
    newest: list[int] = np.flatnonzero(wanted)[::-1].tolist()
    return newest[: FIRST_TO_GRADE if closely else WEEKLY]


def wants_a_rating(proof: Proof, now: float, *, closely: bool) -> bool:
    """Of the next free-form pair that is drawn for the drift check."""
    rows = proof.latest.rows
    sampled = rows[rows["audited"] & (rows["time"] > now - WEEK)]
    return bool(is_open(sampled).sum() < FIRST_TO_GRADE) if closely else len(sampled) < WEEKLY


def audit_to_rate(proof: Proof, pruned: float) -> list[int]:
    """Rows, in the sample's order."""
    wanted: list[int] = []
    for cohort in proof.cohorts:
        if awaits_audit(cohort) and not _is_given_up(proof, cohort) and _finished(proof, cohort) != cohort.members:
            rated = int((is_judged(cohort.rows) & is_rated(cohort.rows)).sum())
            skipped = int((~is_rated(audited(cohort.rows, cohort.finding.shown.left_out))).sum())
            wanted += cohort.where[_unaudited(cohort, pruned)][: max(AUDIT - rated, AUDIT_STEP) + skipped].tolist()
    return wanted


def is_unratable(proof: Proof, pruned: float) -> bool:
    """Pairs that the proof was waiting for have been pruned."""
    audits = (
        _unaudited(each, -math.inf) & (each.rows["time"] <= pruned) for each in proof.cohorts if awaits_audit(each)
    )
    rows = proof.standing
    return bool((is_open(rows) & (rows["time"] <= pruned)).sum() + sum(each.sum() for each in audits) > MOST_UNRATABLE)


def stays_at_its_stage(proof: Proof, pruned: float) -> bool:
    """Free-form pairs nearly always wait, and to lose them is no reason to take back what people have proven."""
    return bool(proof.served) and proof.is_graded and is_unratable(proof, pruned)


def awaits_audit(cohort: Cohort) -> bool:
    """People have yet to bear the judge out, or may yet prove what it denies."""
    finding, last = cohort.finding, cohort.terms.rules.last_stage
    if finding.audit is None or finding.stage == last:
        return False
    return finding.audit < last or (judge_is_against(cohort) and not cohort.terms.rules.trust_judge)


def ratable(rows: Rows, pruned: float) -> Mask:
    waiting: Mask = is_open(rows) & (rows["time"] > pruned)
    return waiting


def _unaudited(cohort: Cohort, pruned: float) -> Mask:
    rows = cohort.rows
    sampled = rows["audited"] & (rows["uniform"] | judge_is_against(cohort))
    kept = ~among(rows["segment"], [*cohort.finding.shown.left_out, *cohort.terms.dropped])
    waiting: Mask = sampled & kept & is_judged(rows) & ~is_rated(rows) & (rows["time"] > pruned)
    return waiting


def _needs_all_tasks(proof: Proof, cohort: Cohort, pruned: float) -> bool:
    shown = cohort.finding.shown
    if _finished(proof, cohort) == cohort.members:
        return False
    if shown.stage < cohort.terms.rules.last_stage or shown.close - shown.proven:
        return True
    return awaits_audit(cohort) and _unaudited(cohort, pruned).sum() < AUDIT


def _finished(proof: Proof, cohort: Cohort) -> frozenset[int]:
    """The segments that have all the traffic they can get, or have been taken out."""
    full = proof.release.stage == proof.release.rules.last_stage
    return cohort.members & {*proof.dropped, *(proof.served if full else ())}


def _is_given_up(proof: Proof, cohort: Cohort) -> bool:
    rows, rules = cohort.included, cohort.terms.rules
    unproven = cohort.finding.shown.stage < rules.last_stage or cohort.finding.conflict
    return (
        unproven and len(rows) >= COHORT_PAIRS and lead_of(rows, heeded=proof.heeds_judge).is_futile(rules.last_margin)
    )


def judge_is_against(cohort: Cohort) -> bool:
    """It won't prove the plan in any reasonable time."""
    rows = cohort.included
    if is_graded(rows) and len(verdicts := lowest(rows[~is_open(rows)])) >= JUDGED_AFTER and is_judged(rows).any():
        lead = Lead.of(verdicts)
        return lead.mean + lead.error < -cohort.terms.rules.last_margin / 2
    enough = len(rows) >= FUTILE_AFTER and bool(is_judged(rows).any())
    return enough and Lead.of(lowest(rows[~is_open(rows)])).is_futile(cohort.terms.rules.last_margin)
