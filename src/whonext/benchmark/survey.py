"""One pass over a log: its call sites, what each costs, and a random sample of its requests."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from whonext.core.task import Task
from whonext.datasets.logs.calls import LoggedCall, Skipped

Unit = list[LoggedCall]  # a request, or all the rounds of a tool loop in order


@dataclass(slots=True)
class SiteSurvey:
    name: str  # as the log of whonext has it. All prompts that are no site are one, named UNRECOGNISED
    calls: int = 0
    cost: float = 0.0  # dollars, for those that have a price
    model: str | None = None  # that most of them name
    sample: list[Unit] = field(default_factory=list)  # of distinct ones, in a random order that is the same each time


@dataclass(slots=True)
class Survey:
    sites: list[SiteSurvey]  # the costliest comes first
    months: float | None  # that the log spans, or None if it has no times
    notes: list[str]  # sentences on what was left out or estimated, and why


def survey(
    records: Iterable[LoggedCall | Skipped],
    locate: Callable[[Task], str],
    price: Callable[[LoggedCall], float | None],
    sample: int,
) -> Survey:
    """`locate` gives a task's site, and finds new ones as it goes. `price` is for a call whose log has no cost.

    Each sampled call has its `tokens`, estimated where the log has none, and its `cost` where that is known.
    """
    raise NotImplementedError
