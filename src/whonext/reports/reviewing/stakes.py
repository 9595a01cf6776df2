"""Why a site asks for ratings, in plain words. A site is a row of `Reader.review_sites`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from whonext.core.text import counted, roughly
from whonext.reports.reviewing.scale import allowance

Site = Mapping[str, Any]

MANY = 120  # ratings, or an hour
SKIPPING = "A skipped pair counts against the cheaper model."
_PURPOSES = {  # what the ratings do, and how the saving depends on them
    "proof": ("to test a cheaper model", "It could save about {} a month."),
    "judge": ("to check the judge", "The cheaper model could save about {} a month."),
    "benchmark": ("for the benchmark's verdict", "The cheaper model could save about {} a month."),
    "watch": ("to check the plan that serves", "It saves about {} a month."),
}


def progress(site: Site) -> str:
    """How many ratings are left, and what they could save."""
    aim, saves = _PURPOSES[site["purpose"]]
    left, saving = max(round(site["left"]), 1), site["monthly_saving"]
    about = "At most" if site["purpose"] == "benchmark" else "About"
    ratings = f"{about} {counted(left, 'rating')} left, {aim}."
    if site["purpose"] == "proof" and left > MANY:
        ratings += " A poor one is given up much sooner."
    if saving <= 0:
        return ratings
    return f"{ratings} {saves.format(roughly(saving))}"


def terms(site: Site, *, graded: bool) -> str:
    return f"{allowance(site['margin'], graded=graded)} {SKIPPING}"
