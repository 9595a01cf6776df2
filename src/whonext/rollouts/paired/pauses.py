"""When shadowing stops, because it could prove nothing more for its money."""

from __future__ import annotations

from whonext.core.records import Release
from whonext.rollouts.paired.proof import Proof

# These three are in calls to the baseline, at its mean cost.
UNRATED = 130  # spent since a disagreement was last settled, or if it is more, this share of all tasks:
UNRATED_SHARE = 0.07
UNPROVEN = 3000  # spent on one plan and its rivals
MAX_WAITING = 40  # disagreements


def budget_is_spent(budget: float, release: Release) -> str:
    unchecked = ", so the plan is no longer checked against the baseline" * bool(release.share)
    return f"shadowing has stopped, since its budget of ${budget:g} is spent{unchecked}"


def why_paused(proof: Proof, release: Release, tasks: int) -> str | None:
    """`tasks` is how many the rollout has seen. The hold-back's check of a plan that serves goes on in any case."""
    if proof.unproven > UNPROVEN * proof.baseline_cost > 0:
        return f"it has spent ${proof.unproven:.4g} without proving a plan; roll back and resume to start again"
    pairs = proof.testing
    if release.testing is None or not pairs.open:
        return None
    # A plan that nearly always agrees may be proven with its disagreements lost.
    on_course = pairs.worst.moment(1) > -release.rules.margin(len(release.rules.stages) - 2) / 3
    unrated = proof.unrated > max(UNRATED, UNRATED_SHARE * tasks) * proof.baseline_cost
    if (unrated or len(pairs.open) >= MAX_WAITING) and not on_course:
        waiting = f"{len(pairs.open):,} disagreement{'s wait' if len(pairs.open) > 1 else ' waits'}"
        return f"{waiting} for a rating; run `whonext review`, or set a judge"
    return None
