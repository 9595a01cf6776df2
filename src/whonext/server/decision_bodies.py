"""What the endpoints for tasks and choosers take and give. The OpenAPI description is made from these types."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.types import ASGIApp

from whonext.core import scores
from whonext.core.records import Ending, Failure
from whonext.core.text import MAX_LABEL
from whonext.runtime import tracing
from whonext.server.body import read_json
from whonext.server.guard import CLIENT, needs_operator
from whonext.server.http import ApiError, JsonResponse, invalid
from whonext.server.routing import endpoint

MAX_BYTES = 1 << 20  # of a request, since a task is stored again at each of its calls

Name = Annotated[str, Meta(min_length=1, max_length=MAX_LABEL)]
Key = Annotated[Name, Meta(description="A request with a key that this client has used is a repeat of that request.")]
Dollars = Annotated[float, Meta(ge=0, le=1e6)]
Seconds = Annotated[float, Meta(ge=0, le=1e6)]
Count = Annotated[int, Meta(ge=0, le=10**9)]


class Body(Struct, forbid_unknown_fields=True):
    pass


class Begin(Body):
    text: str
    task_type: Name | None = None
    agent: Name | None = None
    user: Name | None = None
    run: Name | None = None
    session: Name | None = None
    subagent: Name | None = None
    metadata: dict[str, Any] | None = None
    explore: bool | None = None
    learn: bool | None = None
    idempotency_key: Key | None = None


class Choose(Body):
    """For the operator: `forced` is a supervisor's choice, or null to stop, and `cost` is what that choice cost."""

    forced: Name | UnsetType | None = UNSET
    cost: Dollars = 0.0


class Report(Body):
    """Give `text` for a reply, or `failure` for none. Without `cost`, the agent's typical cost is an estimate."""

    step: Count
    text: str | None = None
    answer: str | int | float | bool | None = None
    cost: Dollars | None = None
    latency: Seconds = 0.0
    input_tokens: Count = 0
    output_tokens: Count = 0
    cached_tokens: Count = 0
    cache_write_tokens: Count = 0
    reasoning_tokens: Count = 0
    failure: Failure | None = None
    error: Annotated[str, Meta(max_length=2000)] | None = None
    retry_after: Annotated[float, Meta(ge=0, le=3600)] | None = None


class Finish(Body):
    """For the operator: `returned` is the step whose reply was used, in place of the policy's pick."""

    cancelled: bool = False
    returned: Count | None = None


class TaskState(Struct):
    """`next` is the agent to run, and `step` numbers its report. `reason` is the check's, on the latest reply."""

    id: str
    step: int
    next: str | None
    probability: float | None
    ended: Ending | None
    reason: str | None


class TaskResult(Struct):
    """The reply to use. `agent` is null if there is none."""

    id: str
    ended: Ending
    cost: float
    agent: str | None = None
    step: int | None = None
    text: str | None = None
    answer: str | None = None
    score: float | None = None


class ChoiceRequest(Body):
    state: dict[str, str | float | bool | None] | None = None
    actions: list[str | int] | None = None
    after: Name | None = None
    user: Name | None = None
    explore: bool | None = None
    learn: bool | None = None
    idempotency_key: Key | None = None


class ChoiceFeedback(Body):
    """Give a score from 0 to 1, or a reward of any size."""

    id: Name
    score: float | bool | dict[str, float | bool] | None = None
    reward: float | None = None
    done: bool = True
    source: Name = scores.USER


B = TypeVar("B", bound=Body)


def route(kind: type[B], call: Callable[..., object]) -> ASGIApp:
    """`call` is given the client, the body and the path's parameters."""

    async def page(request: Request) -> ASGIApp:
        body = await _read(request, kind)
        if getattr(body, "explore", None) and not request.scope[CLIENT].is_operator:
            raise needs_operator("explore = true, which overrides the config,", "explore")
        # Not on asyncio's few threads, where calls that wait for a check or a cap would hold up all other pages.
        with tracing.continuing(dict(request.scope["headers"])):
            return JsonResponse(await run_in_threadpool(call, request.scope[CLIENT], body, **request.path_params))

    return endpoint(page)


async def _read(request: Request, kind: type[B]) -> B:
    """No body is an empty object."""
    length = request.headers.get("content-length", "0")
    content = await read_json(request.receive) if int(length) or "transfer-encoding" in request.headers else {}
    if len(msgspec.json.encode(content)) > MAX_BYTES:
        raise ApiError(413, "request_too_large", f"the body is past this endpoint's limit of {MAX_BYTES:,} bytes")
    try:
        return msgspec.convert(content, kind)
    except msgspec.ValidationError as error:
        raise invalid(f"{error!s:.200}; the fields are {', '.join(kind.__struct_fields__)}") from None
