"""Which HTTP status each of whonext's errors gets, and whether a client should try again."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import Collection, Set

from whonext.core.errors import (
    BudgetExceeded,
    CallFailed,
    InputError,
    StoreError,
    TaskFailed,
    Unanswered,
    UnknownEpisode,
)
from whonext.core.store import DAY
from whonext.runtime.redaction import describe, redacted, shareable, without_keys
from whonext.server.http import ApiError, invalid
from whonext.wire.errors import TOO_LONG

# Unless told this, OpenAI's clients repeat a request that got 408, 409, 429 or 5xx.
FINAL = {"x-should-retry": "false"}

_log = logging.getLogger("whonext.server")


def refusal_for(error: BaseException, acting: Set[str] = frozenset(), *, as_upstream: bool = False) -> ApiError:
    """`acting` names the agents with side effects that the request could have reached."""
    if as_upstream and isinstance(error, TaskFailed):
        for call in error.failures.values():
            if call.status == 404:  # the app named the model, and handles the provider's own answer to that
                param = "model" if call.failure == "denied" else call.param
                return ApiError(404, call.code or "model_not_found", str(call), param)
    if isinstance(error, ApiError):
        return error
    if isinstance(error, UnknownEpisode):
        return ApiError(404, "episode_not_found", str(error), "id")
    if isinstance(error, InputError):
        return invalid(str(error), error.param)
    if isinstance(error, Unanswered):
        return _unanswered(error, acting)
    again = FINAL if acting else {"retry-after": "1"}
    if isinstance(error, asyncio.CancelledError):
        return ApiError(503, "shutting_down", "the gateway was stopped before the reply was complete", headers=again)
    if isinstance(error, StoreError):
        return ApiError(503, "store_unavailable", redacted(str(error)), headers=again)
    _log.error("A request failed with %s", describe(error), exc_info=shareable(error))
    return ApiError(500, "internal_error", "whonext failed unexpectedly; its stderr has the cause", headers=FINAL)


def _unanswered(error: Unanswered, acting: Set[str]) -> ApiError:
    if isinstance(error, BudgetExceeded) and error.daily:
        renewal = {"retry-after": str(math.ceil(DAY - time.time() % DAY))}
        refusal = ApiError(429, "daily_cap_exceeded", str(error), headers=renewal | FINAL)
    elif isinstance(error, TaskFailed):
        refusal = _failed(str(error), error.failures.values())
        refusal.said = _said(refusal.status, error.failures.values())
        if any(name in acting and call.failure != "unfit" for name, call in error.failures.items()):
            refusal.headers |= FINAL
    else:  # no wait can make this request cheaper
        limit = "max_run_cost" if error.of_run else "max_task_cost"
        refusal = ApiError(400, f"{limit}_exceeded", str(error))
    if error.id is not None:
        refusal.headers |= {"x-whonext-episode": error.id, "x-whonext-cost": dollars(error.cost)}
    return refusal


def _failed(message: str, calls: Collection[CallFailed]) -> ApiError:
    """The status follows the most hopeful failure: one agent's 400 says nothing of another that was merely down."""
    kinds = {call.failure for call in calls}
    if kinds == {"unfit"}:
        if any(call.code == TOO_LONG for call in calls):
            return ApiError(400, TOO_LONG, message)
        code, param = next(((call.code, call.param) for call in calls if call.code), ("no_agent_fits", None))
        return ApiError(400, code, message, param)
    if "rejected" in kinds and kinds <= {"rejected", "unfit"}:
        first = next(call for call in calls if call.failure == "rejected")
        return ApiError(400, first.code or "upstream_rejected", message, first.param)
    passing = kinds - {"rejected", "unfit", "denied"}
    if passing == {"rate_limit"}:
        wait = min((call.retry_after or 1) for call in calls if call.failure == "rate_limit")
        return ApiError(429, "rate_limit_exceeded", message, headers={"retry-after": str(math.ceil(wait))})
    if passing == {"empty"}:
        return ApiError(502, "upstream_empty", message)
    if passing == {"timeout"}:
        return ApiError(504, "upstream_timeout", message)
    if kinds and not passing:  # the gateway's own key or model name is wrong, and the client's is fine
        return ApiError(502, "upstream_denied", message, headers=FINAL)
    return ApiError(502, "upstream_failed", message)


def _said(status: int, calls: Collection[CallFailed]) -> dict[str, object]:
    """The words of a provider whose failure gave this status. A rejection says more than a bad fit."""
    kinds = {400: ("rejected", "unfit"), 429: ("rate_limit",)}.get(status, ("outage",))
    said = next((call.said for kind in kinds for call in calls if call.failure == kind and call.said), None)
    return {**said, "message": without_keys(str(said["message"]))} if said else {}


def dollars(cost: float) -> str:
    """With no exponent, which a shell script or a spreadsheet would misread."""
    return f"{cost:.12f}".rstrip("0").rstrip(".")
