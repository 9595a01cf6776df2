"""What prompt caches have saved, which is apart from routing's saving, and what more they could."""

from __future__ import annotations

from typing import Any

from whonext.core.sites import is_recognised, shown_name
from whonext.core.text import money
from whonext.learning.aggregates.books.sums import dollars, sums_of
from whonext.learning.aggregates.totals import Aggregates

LEAST_TASKS = 20
WORTH_TELLING = 0.1  # of what a site's task costs


def caching_at(totals: Aggregates, name: str, now: float) -> dict[str, Any]:
    site, traffic = totals.caching.sites.get(name), totals.sites.traffic[name]
    if site is None:
        return {"saved_by_markers": 0.0, "monthly_saving_if_reordered": None}
    forgone = site.forgone.value
    is_telling = is_recognised(name) and traffic.tasks >= LEAST_TASKS and not traffic.is_idle(now)
    is_large = forgone > WORTH_TELLING * traffic.spent / max(traffic.tasks, 1)
    monthly = forgone * traffic.monthly_tasks(now) if is_telling and is_large else None
    return {
        "saved_by_markers": dollars(sums_of(totals.books).at(name).row.markers),
        "monthly_saving_if_reordered": monthly,
    }


def caching(totals: Aggregates, now: float) -> dict[str, Any]:
    monthly = {name: caching_at(totals, name, now)["monthly_saving_if_reordered"] for name in totals.caching.sites}
    return {
        "saved_by_markers": dollars(sums_of(totals.books).total.row.markers),
        "monthly_saving_if_reordered": {shown_name(name): each for name, each in monthly.items() if each},
    }


def markers_line(saved: float) -> str:
    if saved < 0:
        return f"Cache markers have cost {money(-saved)} more than they saved. They stop unless they pay."
    return f"Cache markers have saved {money(saved)}, apart from any saving by routing."


def reordering_line(monthly: float) -> str:
    return (
        "Part of its system prompt changes between requests, such as the time, and voids the prompt cache. "
        f"Moving that part to the user's message would save about {money(monthly)} a month."
    )
