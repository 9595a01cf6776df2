"""Beginning a process's rollout at a site: afresh, from another's plan, or held back."""

from __future__ import annotations

from collections.abc import Container

from whonext.core.episode import LEARNED
from whonext.core.records import Release
from whonext.learning.aggregates.totals import Aggregates
from whonext.releases.changes import ChangeWriter
from whonext.releases.checkpoints import Checkpoints
from whonext.rollouts.rollout import Rollout
from whonext.rollouts.setup import Setup
from whonext.rollouts.states import Change


def start(change: ChangeWriter, setup: Setup, snapshots: Checkpoints, pinned: Container[str], *, opening: bool) -> None:
    """Unless it is under way. Only a person undoes a rollback."""
    rollouts = change.totals.rollouts
    own, nearest = rollouts.own(setup), rollouts.nearest(setup)
    # A proof that an earlier release made is put aside at once. All else waits for a first task.
    if opening and rollouts.all_at(setup.site) and (nearest is None or nearest.release.setup):
        return
    if own is not None and own.release.rules != setup.rules and not own.stopped:
        why = "the rollout's settings changed"
        change.restart(own.release, own.release.stage, why, rules=setup.rules, site_only=True)
    if not rollouts.should_start(setup):
        return
    if nearest is not None:
        change.start(candidate=LEARNED, **setup.carrying_on(nearest.release))
        return
    if not (setup.site and setup.rules.paired and snapshots.kept()):  # a plan is no part of the policy
        snapshots.take("start")
    fields = setup.fields() | setup.trying_first(_replaced_by(setup.site, change.totals))
    found = rollouts.by_site[setup.site].benchmark if setup.site in rollouts.by_site else None
    if found is not None and (plan := setup.benchmarked_plan(found)) is not None:
        fields |= {"testing": plan, "spread": found.spread, "why": "The plan that a benchmark found is tested first."}
    change.start(candidate=LEARNED, share=setup.rules.stages[0], site_only=True, **fields)
    if (why_held := _why_held(setup.site, change.totals, pinned)) is not None:
        begun = Rollout.begun_by(change.logged[-1], change.totals.sources)
        change.follow(begun, Change("rollback", 0.0, 0, why_held), site_only=True)


def _replaced_by(site: str, totals: Aggregates) -> Release | None:
    """The latest release of the site that it is an edit or a rewrite of, or else the team's from before it had any."""
    if (found := totals.sites.found.get(site)) is None:
        return None
    other = found.resembles or found.replaces
    rollout = totals.rollouts.latest(other or "")
    if rollout is None or rollout.paired is None or (other is None and rollout.paired.ledger.tasks):
        return None
    return rollout.release


def _why_held(site: str, totals: Aggregates, pinned: Container[str]) -> str | None:
    """What a person has kept from a plan stays so in a new site, which may be the same prompt after an edit."""
    if totals.rollouts.halted:
        return "every site was rolled back before this one was found"
    if (other := totals.sites.found[site].resembles if site in totals.sites.found else None) is None:
        return None
    rollout = totals.rollouts.latest(other)
    is_held = other in pinned or (rollout is not None and rollout.stopped)
    return f"its prompt is nearly that of {other}, which is pinned or rolled back" if is_held else None
