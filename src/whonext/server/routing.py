"""Routes whose every error is a refusal in JSON."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping

from starlette.requests import Request
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from whonext.server.http import ApiError
from whonext.server.statuses import refusal_for

Table = Mapping[str, tuple[str, ASGIApp]]  # by path: the method, and what answers it


def router_of(table: Table, default: ASGIApp) -> ASGIApp:
    """A path with no parameter is looked up, since Starlette tries each route's pattern in turn."""
    apps = {path: _Only(method, app) for path, (method, app) in table.items()}
    fixed: dict[str | None, ASGIApp] = {path: app for path, app in apps.items() if "{" not in path}
    patterns = Router([Route(path, app) for path, app in apps.items()], default=default)

    def route(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        return fixed.get(scope.get("path"), patterns)(scope, receive, send)

    return route


def endpoint(page: Callable[[Request], Awaitable[ASGIApp]]) -> ASGIApp:
    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await page(Request(scope, receive))
        except Exception as error:
            response = refusal_for(error).response()
        await response(scope, receive, send)

    return app


class _Only:
    """Starlette's own 405 is plain text."""

    def __init__(self, method: str, app: ASGIApp) -> None:
        self._methods, self._app = ("GET", "HEAD") if method == "GET" else (method,), app
        allow = {"allow": ", ".join(self._methods)}
        self._refused = ApiError(405, "method_not_allowed", f"use {method} here", headers=allow).response()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._app if scope["method"] in self._methods else self._refused)(scope, receive, send)
