"""The rollout, the test and their history."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from whonext.reports import standing
from whonext.reports.thumbs import thumbs_by_arm
from whonext.reports.views.context import ViewContext

MAX_CHANGES = 100


def releases(view: ViewContext) -> dict[str, Any]:
    controller = view.reader.releases
    rollout, test = controller.current(), controller.test()
    summary = view.reader.summary(view.filters) if view.priced and view.config.baseline is not None else None
    several = rollout is not None and rollout["sites"] > 1  # its evidence is then of one of them
    if rollout:
        can = rollout["reason"] != "rollback"
        baseline = "each site's baseline" if several else f"the baseline, {rollout['control']}"
        does = f"All traffic goes back to {baseline}, until you resume."
        does += " The policy goes back to its snapshot from the latest start or promotion."
    else:
        can = controller.earlier() is not None
        does = "The policy goes back to its latest earlier snapshot, and unlearns what came after that."
    with view.journal.replica.read() as learned:
        if controller.pins_off_baseline(learned.totals(view.config.member)):
            can, does = True, f"{does} Pins to other agents end, but for those in the settings."
    if test and test["reason"] != "end":
        does += " The running test ends."
    return {
        "rollout": rollout,
        "several": rollout and several and [standing.headline(rollout), *standing.plans(rollout)],
        "shadow": _shadow(view.reader.health()) if standing.is_shadowed(rollout) and not several else None,
        "pinned": standing.pinned(rollout) if rollout else [],
        "saved": summary and summary.saved,
        "sites": summary.sites if summary else [],
        "test": test,
        "rates": {
            name: thumbs_by_arm(trial["evidence"], {"self_selected": view.thumbs})
            for name, trial in (("rollout", rollout), ("test", test))
            if trial and "arms" in trial["evidence"]
        },
        **listed_history(view, controller.history()),
        "can": {"rollback": can, "resume": bool(rollout and rollout["sites_rolled_back"])},
        "rollback_does": does,
        "resume_does": rollout and resume_does(rollout["rules"]["stages"][0]),
    }


def listed_history(view: ViewContext, changes: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The latest first."""
    covered = [change for change in reversed(changes) if view.filters.covers(_seconds(change["time"]))]
    return {"history": covered[:MAX_CHANGES], "history_left_out": len(covered[MAX_CHANGES:])}


def resume_does(share: float) -> str:
    again = (
        f"The learned policy starts again on {100 * share:.4g}% of the traffic" if share else "Shadowing starts again"
    )
    return f"{again}, with no evidence carried over."


def _shadow(health: dict[str, Any]) -> dict[str, Any]:
    release = health["release"]
    return {
        "headline": standing.headline(release),
        "plans": standing.plans(release),
        "lines": standing.needed(health),
        "figures": standing.figures(release),
    }


def _seconds(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp()
