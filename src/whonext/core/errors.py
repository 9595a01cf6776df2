"""Every error that whonext raises on purpose. Each message names the cause and what to do next."""

from __future__ import annotations

from collections.abc import Mapping
from typing import get_args

from whonext.core.records import Failure


def how_to_install(extra: str) -> str:
    """Never by the package's name: whonext is not on PyPI, so that would fetch whoever takes the name."""
    return f"Install the {extra} extra: pip install '.[{extra}]' in whonext's clone, or see Install in its README"


class WhonextError(Exception):
    """The base of all of whonext's own errors."""


class ConfigError(WhonextError, ValueError):
    """A setting is wrong or missing. Raised before any money is spent."""


class InputError(WhonextError, ValueError):
    """A task, a score or a file is not acceptable. Nothing was changed."""

    def __init__(self, message: str, *, param: str | None = None) -> None:
        super().__init__(message)
        self.param = param  # the field of a request that is at fault
        self.index: int | None = None  # the item of a batch that is


class UnknownEpisode(InputError, LookupError):
    """No episode in the store has this id."""


class StoreError(WhonextError):
    """The store can't be opened, read or written."""


class CallFailed(WhonextError):
    """One call gave no reply. That is never evidence about the quality of the agent's answers."""

    def __init__(
        self,
        failure: Failure,
        message: str,
        *,
        retry_after: float | None = None,
        status: int | None = None,
        cost: float | None = None,
        code: str | None = None,
        param: str | None = None,
        said: Mapping[str, object] | None = None,
    ) -> None:
        if failure not in get_args(Failure):
            raise ValueError(f"a failure must be one of {', '.join(get_args(Failure))}, not {failure!r}")
        super().__init__(message)
        self.cost = None if cost is None else max(0.0, float(cost))  # dollars, where a function knows what it spent
        self.failure = failure
        self.retry_after = None if retry_after is None else float(retry_after)  # seconds that we were asked to wait
        self.code, self.param = code, param  # as the provider gave them
        self.status = status  # the provider's HTTP status, where there was one
        self.said = said  # the `message` and any `details` of its refusal, as it gave them


class Unanswered(WhonextError):
    """A task ended with no reply. If any call was made, its cost is in the log under `id`."""

    def __init__(
        self,
        message: str,
        id: str | None = None,
        cost: float = 0.0,
        failures: Mapping[str, CallFailed] | None = None,
        *,
        daily: bool = False,
        of_run: bool = False,
    ) -> None:
        super().__init__(message)
        self.id = id
        self.cost = cost
        self.failures = failures or {}  # by agent, those that were left out included
        self.daily = daily  # daily_cap was in the way, so the next task will fare no better
        self.of_run = of_run  # max_run_cost was


class TaskFailed(Unanswered):
    """Every agent that could take the task failed."""


class BudgetExceeded(Unanswered):
    """`daily_cap`, `max_task_cost` or `max_run_cost` leaves no room for a call."""
