"""The gateway's routes, as one ASGI app."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Collection, Sequence
from functools import partial
from typing import Annotated, Any, cast

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp

from whonext.chooser import Chooser
from whonext.core.scores import PERSON, Score
from whonext.member import Member
from whonext.reports.review import MAX_ITEMS, blind
from whonext.reports.views import DashboardService
from whonext.server import openapi, ratings
from whonext.server.body import read_json
from whonext.server.choosers import Choosers
from whonext.server.dashboard.routes import Dashboard
from whonext.server.guard import CLIENT, BodyLimits, Guard, needs_operator, operator_only
from whonext.server.handler import Handler
from whonext.server.http import MESSAGES_PATH, ApiError, JsonResponse, invalid
from whonext.server.keys import Keys
from whonext.server.metrics import CONTENT_TYPE, Metrics
from whonext.server.model_names import ModelNames
from whonext.server.ownership import Ownership
from whonext.server.protocols.chat import ChatCompletions
from whonext.server.protocols.messages import Messages, TokenCounter
from whonext.server.protocols.responses import Responses
from whonext.server.relay import API, PassThrough, not_passed
from whonext.server.routing import Table, endpoint, router_of
from whonext.server.tasks import Tasks
from whonext.team import Team

DASHBOARD = "/dashboard"
PUBLIC = ("/health", "/openapi.json")


def gateway(
    team: Team | None,
    keys: Keys | Collection[str] = (),
    *,
    choosers: Sequence[Chooser] = (),
    board: DashboardService | None = None,
    limits: BodyLimits | None = None,
    metrics_pool: str | None = None,
) -> ASGIApp:
    """A list of keys is of clients. With a `board`, the dashboard is served too. The caller closes what it gave."""
    members: list[Member] = [*([] if team is None else [team]), *choosers]
    for member in members:
        member.refit_aside()
    relay = None if team is None else team.relay
    table: dict[str, tuple[str, ASGIApp]] = {
        **({} if team is None else _team_table(team, metrics_pool)),
        **Choosers(choosers).table,
        "/health": ("GET", endpoint(partial(_health, members))),
        "/openapi.json": ("GET", JsonResponse(openapi.document(None if relay is None else relay.upstream.provider))),
    }
    public: tuple[str, ...] = PUBLIC
    if board is not None:
        dashboard = Dashboard(board, prefix=DASHBOARD)
        table, public = {**table, **dashboard.table}, (*PUBLIC, *dashboard.public)
    keys = keys if isinstance(keys, Keys) else Keys(keys)
    app = router_of(table, default=endpoint(_not_found if relay is None else _not_passed))
    if team is not None and relay is not None:
        app = PassThrough(app, team, relay)
    return Guard(app, keys, public=public, limits=limits)


def _team_table(team: Team, metrics_pool: str | None) -> Table:
    metrics = Metrics(team, metrics_pool)
    ownership = Ownership(team)
    pages = _Pages(team, metrics, ownership)
    return {
        "/v1/chat/completions": ("POST", Handler(ChatCompletions(), team, metrics, ownership)),
        MESSAGES_PATH: ("POST", Handler(Messages(team), team, metrics, ownership)),
        f"{MESSAGES_PATH}/count_tokens": ("POST", endpoint(TokenCounter(ModelNames(team)))),
        "/v1/responses": ("POST", Handler(Responses(team), team, metrics, ownership)),
        "/v1/feedback": ("POST", endpoint(pages.feedback)),
        "/v1/models": ("GET", endpoint(pages.models)),
        "/v1/models/{id:path}": ("GET", endpoint(pages.model)),
        "/v1/episodes/{id:path}": ("GET", endpoint(pages.explain)),
        "/v1/review": ("GET", operator_only(endpoint(pages.review))),
        "/v1/status": ("GET", operator_only(endpoint(pages.status))),
        "/v1/sites": ("GET", operator_only(endpoint(pages.sites))),
        "/metrics": ("GET", operator_only(endpoint(pages.metrics))),
        **Tasks(team).table,
    }


class _ReviewQuery(msgspec.Struct):
    limit: Annotated[int, msgspec.Meta(ge=0, le=MAX_ITEMS)] = 20
    rated: bool = False
    site: str | None = None


class _Pages:
    """Everything but chat. The team's reports and writes block, so they run on threads."""

    def __init__(self, team: Team, metrics: Metrics, ownership: Ownership) -> None:
        self._team, self._metrics, self._ownership = team, metrics, ownership
        self._names = ModelNames(team)
        self._about = {"object": "model", "created": int(time.time()), "owned_by": "whonext"}

    async def feedback(self, request: Request) -> ASGIApp:
        given, client = ratings.parse(await read_json(request.receive)), request.scope[CLIENT]
        if not client.is_operator and any(each.source.strip().lower() == PERSON for each in given):
            raise needs_operator(f"the source {PERSON!r}, which outranks all others,", "source")
        if not client.is_operator and any(each.step is not None for each in given):
            raise needs_operator("a score of a step, which may settle a proof,", "step")
        if any(each.run for each in given):
            given = await asyncio.to_thread(lambda: [self._ownership.by_id(client, each) for each in given])
        await self._ownership.require(client, (each.id for each in given))
        if len(given) == 1:
            (one,) = given
            new = await self._team.afeedback(one.id, cast(Score, one.score), source=one.source, step=one.step)
            return JsonResponse({"received": 1, "new": int(new)})
        return JsonResponse({"received": len(given), "new": await asyncio.to_thread(self._team.feedback_many, given)})

    async def models(self, _request: Request) -> ASGIApp:
        return JsonResponse({"object": "list", "data": [{"id": name, **self._about} for name in self._names.listed]})

    async def model(self, request: Request) -> ASGIApp:
        self._names.agent_for(name := request.path_params["id"])
        return JsonResponse({"id": name, **self._about})

    async def explain(self, request: Request) -> ASGIApp:
        id = request.path_params["id"]
        await self._ownership.require(request.scope[CLIENT], [id])
        told = await asyncio.to_thread(self._team.explain, id)
        unseen: dict[str, Any] = {} if request.scope[CLIENT].is_operator else {"shadow_steps": [], "step_feedback": []}
        return JsonResponse(told | unseen)

    async def review(self, request: Request) -> ASGIApp:
        try:
            asked = msgspec.convert(dict(request.query_params), _ReviewQuery, strict=False)
        except msgspec.ValidationError as error:
            raise invalid(str(error)[:200]) from None
        items = await asyncio.to_thread(self._team.review, asked.limit, rated=asked.rated, site=asked.site)
        return JsonResponse({"object": "list", "data": [blind(item) for item in items]})

    async def status(self, _request: Request) -> ASGIApp:
        return JsonResponse(await asyncio.to_thread(self._team.status))

    async def sites(self, _request: Request) -> ASGIApp:
        return JsonResponse({"object": "list", "data": await asyncio.to_thread(self._team.sites)})

    async def metrics(self, _request: Request) -> ASGIApp:
        return Response(await asyncio.to_thread(self._metrics.render), media_type=CONTENT_TYPE)


async def _health(members: Sequence[Member], request: Request) -> ASGIApp:
    """200 even with problems: a probe that restarted the gateway for one would lose what waits in memory."""
    health, *others = await asyncio.to_thread(lambda: [member.health() for member in members])
    for member, other in zip(members[1:], others, strict=True):
        health["ok"] = health["ok"] and other["ok"]
        health["problems"] = [*health["problems"], *(f"{member.name}: {each}" for each in other["problems"])]
    return JsonResponse(health if request.scope[CLIENT].is_operator else {"ok": health["ok"]})


async def _not_passed(request: Request) -> ASGIApp:
    path = request.scope["path"]
    if path.startswith(API) and not path.startswith(f"/v1{API}"):  # which is a mistake in the base URL
        raise not_passed(request.scope)
    return await _not_found(request)


async def _not_found(request: Request) -> ASGIApp:
    if request.scope["path"].rstrip("/") == DASHBOARD:
        raise ApiError(404, "unknown_url", "the dashboard shows every task's text, so it needs `serve --dashboard`")
    served = "an OpenAI client's base URL ends in /v1, and an Anthropic client's doesn't; /openapi.json lists the paths"
    raise ApiError(404, "unknown_url", f"the gateway has no {request.scope['path']!r:.80}: {served}")
