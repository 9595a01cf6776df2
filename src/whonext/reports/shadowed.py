"""Sites whose plans are proven on pairs. The policy's beliefs decide nothing there, so reports show the pairs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from whonext.core.records import Configuration, Episode
from whonext.core.sites import name_in_log, shown_name
from whonext.core.task import UNTYPED
from whonext.learning.aggregates.totals import Aggregates
from whonext.releases.following import Following
from whonext.reports.sites import sites
from whonext.reports.summary.quality import TONES, finding_at

_OF_PAIRS = ("plan", "tasks", "disagreements", "ratings", "score", "cost_share")


def shadowed_sites(totals: Aggregates, config: Configuration, following: Following, now: float) -> list[dict[str, Any]]:
    """`pairs` are of the plan under test, or else of the one that serves."""
    rows = []
    for site in sites(totals, config, following, now):
        rollout = following.at(totals, name_in_log(site["name"]))
        if site["cause"] is None or rollout is None or rollout.paired is None:
            continue
        finding, pairs = finding_at(totals, following, site, now), rollout.paired.described(rollout.release)
        rows.append(
            {key: site[key] for key in ("name", "tasks", "baseline", "plan", "share")}
            | {"served_by": finding.served_by, "evidence": finding.evidence}
            | {"standing": finding.standing.value, "tone": TONES[finding.standing].value}
            | {"pairs": pairs["plan"] and {key: pairs[key] for key in _OF_PAIRS}}
        )
    return rows


def sites_of(totals: Aggregates, kind: str, recent: Sequence[Episode]) -> set[str]:
    """Those that have tasks of this type. A task with no type of its own has its site's name for one."""
    own = "" if kind == UNTYPED else kind
    names = {name for name, traffic in totals.sites.traffic.items() if name == own or own in traffic.forms}
    return {shown_name(name) for name in names.union(totals.sites.row_of(episode.site) for episode in recent)}
