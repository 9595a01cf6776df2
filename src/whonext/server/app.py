"""The gateway's routes, as one ASGI app."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Collection
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Router
from starlette.types import ASGIApp

from whonext.reports.views import Board
from whonext.server import openapi, ratings
from whonext.server.body import read_json
from whonext.server.chat import Chat
from whonext.server.chat_request import ROUTED, unknown_model
from whonext.server.dashboard.routes import Dashboard
from whonext.server.guard import TRUSTED, BodyLimits, Guard
from whonext.server.metrics import CONTENT_TYPE, Metrics
from whonext.server.responses import Json, Refusal
from whonext.server.routing import endpoint, routes_of
from whonext.team import Team

DASHBOARD = "/dashboard"
PUBLIC = ("/health", "/openapi.json")


def gateway(
    team: Team,
    keys: Collection[str] = (),
    *,
    board: Board | None = None,
    limits: BodyLimits | None = None,
    metrics_pool: str | None = None,
) -> ASGIApp:
    """With a `board`, the dashboard is served too. The caller closes both that and the team."""
    team.refit_aside()
    metrics = Metrics(team, metrics_pool)
    pages = _Pages(team, metrics)
    table: dict[str, tuple[str, ASGIApp]] = {
        "/v1/chat/completions": ("POST", Chat(team, metrics)),
        "/v1/feedback": ("POST", endpoint(pages.feedback)),
        "/v1/models": ("GET", endpoint(pages.models)),
        "/v1/models/{id:path}": ("GET", endpoint(pages.model)),
        "/v1/episodes/{id:path}": ("GET", endpoint(pages.explain)),
        "/v1/status": ("GET", endpoint(pages.status)),
        "/health": ("GET", endpoint(pages.health)),
        "/metrics": ("GET", endpoint(pages.metrics)),
        "/openapi.json": ("GET", Json(openapi.document())),
    }
    public: tuple[str, ...] = PUBLIC
    if board is not None:
        dashboard = Dashboard(board, prefix=DASHBOARD)
        table, public = {**table, **dashboard.table}, (*PUBLIC, *dashboard.public)
    return Guard(Router(routes_of(table), default=endpoint(_not_found)), keys, public=public, limits=limits)


class _Pages:
    """Everything but chat. The team's reports and writes block, so they run on threads."""

    def __init__(self, team: Team, metrics: Metrics) -> None:
        self._team, self._metrics = team, metrics
        self._agents = [agent.name for agent in team.agents]
        about: dict[str, Any] = {"object": "model", "created": int(time.time()), "owned_by": "whonext"}
        self._models = {name: {"id": name, **about} for name in (ROUTED, *self._agents)}

    async def feedback(self, request: Request) -> ASGIApp:
        given = ratings.parse(await read_json(request.receive))
        if len(given) == 1:
            ((id, score, source),) = given
            return Json({"received": 1, "new": int(await self._team.afeedback(id, score, source=source))})
        return Json({"received": len(given), "new": await asyncio.to_thread(self._team.feedback_many, given)})

    async def models(self, _request: Request) -> ASGIApp:
        return Json({"object": "list", "data": list(self._models.values())})

    async def model(self, request: Request) -> ASGIApp:
        name = request.path_params["id"]
        if name not in self._models:
            raise unknown_model(name, self._agents)
        return Json(self._models[name])

    async def explain(self, request: Request) -> ASGIApp:
        return Json(await asyncio.to_thread(self._team.explain, request.path_params["id"]))

    async def status(self, _request: Request) -> ASGIApp:
        return Json(await asyncio.to_thread(self._team.status))

    async def health(self, request: Request) -> ASGIApp:
        """200 even with problems: a probe that restarted the gateway for one would lose what waits in memory."""
        health = await asyncio.to_thread(self._team.health)
        return Json(health if request.scope[TRUSTED] else {"ok": health["ok"]})

    async def metrics(self, _request: Request) -> ASGIApp:
        return Response(await asyncio.to_thread(self._metrics.render), media_type=CONTENT_TYPE)


async def _not_found(request: Request) -> ASGIApp:
    if request.scope["path"].rstrip("/") == DASHBOARD:
        raise Refusal(404, "unknown_url", "the dashboard shows every task's text, so it needs `serve --dashboard`")
    served = "chat is at /v1/chat/completions, so a client's base URL ends in /v1; /openapi.json lists the rest"
    raise Refusal(404, "unknown_url", f"the gateway has no {request.scope['path']!r:.80}: {served}")
