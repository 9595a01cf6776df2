"""The dashboard over HTTP. Every view is worked out on a thread, one at a time, so that serving goes on beside it."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import PurePath
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import UNSET, Struct, UnsetType
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp

from whonext.core.errors import ConfigError
from whonext.reports.reviewing.ratings import Overtaken
from whonext.reports.views import VIEWS, DashboardService, Filters
from whonext.server.body import read_json
from whonext.server.dashboard.pacing import Pacer
from whonext.server.guard import BodyLimits, Guard, operator_only
from whonext.server.http import ApiError, JsonResponse, invalid
from whonext.server.keys import OPERATOR_VARIABLE, Keys
from whonext.server.routing import Table, endpoint, router_of

T = TypeVar("T")

STATIC = files("whonext.server.dashboard") / "static"
PAGE = "index.html"

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff", "referrer-policy": "no-referrer"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"  # or another site could frame a rollback's button
)


_Position = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class _StepScore(Struct, forbid_unknown_fields=True):
    step: int
    score: float


class _RatingBody(Struct, forbid_unknown_fields=True):
    id: str
    score: float | None = None
    used: str | UnsetType | None = UNSET
    steps: list[_StepScore] = []
    seen: _Position | None = None


class _MemberBody(Struct, forbid_unknown_fields=True):
    member: str
    seen: _Position | None = None


class _RolloutBody(_MemberBody):
    site: str | None = None


class _SiteBody(_MemberBody, kw_only=True):
    site: str


class _PinBody(_SiteBody, kw_only=True):
    agent: str


class _CardBody(Struct, forbid_unknown_fields=True):
    member: str
    id: str | None = None
    passed: frozenset[str] = frozenset()
    only: str | None = None
    staying: str | None = None


class Dashboard:
    """`table` holds its routes under `prefix`. Those in `public` are the page itself, which holds no data."""

    def __init__(self, service: DashboardService, *, prefix: str = "", read_only: bool = False) -> None:
        self._service, self._read_only = service, read_only
        self._views = ThreadPoolExecutor(1, "whonext-dashboard")
        self._pacer = Pacer()
        page: dict[str, ASGIApp] = {
            f"{prefix}/{'' if file.name == PAGE else file.name}": _file(file.name) for file in STATIC.iterdir()
        }
        if prefix:  # the page's URLs are relative
            page[prefix] = RedirectResponse(f".{prefix}/")
        self.public = tuple(page)
        api = {
            "members": ("GET", self._members),
            "head": ("GET", self._head),
            "views/{name}": ("GET", self._view),
            "site": ("GET", self._site),
            "episode": ("GET", self._episode),
            "card": ("POST", self._card),  # it changes nothing, but the skipped ids may not fit in an address
            "rate": ("POST", self._rate),
            "rollback": ("POST", self._change(service.rollback, _RolloutBody)),
            "resume": ("POST", self._change(service.resume, _RolloutBody)),
            "pin": ("POST", self._change(service.pin, _PinBody)),
            "unpin": ("POST", self._change(service.unpin, _SiteBody)),
        }
        self.table: Table = {path: ("GET", app) for path, app in page.items()} | {
            f"{prefix}/api/{path}": (method, operator_only(endpoint(answer))) for path, (method, answer) in api.items()
        }

    def alone(self, keys: Keys) -> ASGIApp:
        if keys and not keys.operators:
            raise ConfigError(f"a client's key doesn't open the dashboard; set {OPERATOR_VARIABLE} to a long secret")
        router = router_of(self.table, default=ApiError(404, "unknown_url", "the dashboard is at /").response())
        return Guard(router, keys, public=self.public, limits=BodyLimits(size=1 << 16))

    async def _members(self, _request: Request) -> ASGIApp:
        service = self._service
        return await _answer(
            lambda: {
                "members": service.members(),
                "head": service.head(),
                "store": service.name,
                "file": service.file,
                "team": service.first,
                "read_only": self._read_only,
            }
        )

    async def _head(self, _request: Request) -> ASGIApp:
        return await _answer(lambda: {"head": self._service.head(), "rest": self._pacer.rest()})

    async def _view(self, request: Request) -> ASGIApp:
        if (name := request.path_params["name"]) not in VIEWS:
            raise ApiError(404, "unknown_url", f"the views are {', '.join(VIEWS)}")
        member, filters = _shown(request)
        return await _answer(self._paced(request, lambda: self._service.view(name, member, filters)), self._views)

    async def _site(self, request: Request) -> ASGIApp:
        (member, filters), site = _shown(request), request.query_params.get("site", "")
        work = self._paced(request, lambda: self._service.sites(member, filters, only=site)[site])
        return await _answer(work, self._views)

    async def _episode(self, request: Request) -> ASGIApp:
        return await _answer(self._paced(request, lambda: self._service.episode(request.query_params.get("id", ""))))

    async def _card(self, request: Request) -> ASGIApp:
        asked = msgspec.structs.asdict(await _body(request, _CardBody))
        return await _answer(self._paced(request, lambda: self._service.card(**asked)))

    def _paced(self, request: Request, work: Callable[[], object]) -> Callable[[], object]:
        """What a person asks for is free. What a page reloads by itself delays the next reload of every page."""
        return (lambda: self._pacer.charged(work)) if request.query_params.get("polled") else work

    async def _rate(self, request: Request) -> ASGIApp:
        rating = await self._action(request, _RatingBody)
        if (rating.score is not None) + (rating.used is not UNSET) + bool(rating.steps) != 1:
            raise invalid("give a score, or for a ranking the tool that was right, or the scores of steps")
        if steps := [(each.step, each.score) for each in rating.steps]:
            return await _answer(lambda: self._service.rate_steps(rating.id, steps, rating.seen))
        verdict: dict[str, Any] = {"score": rating.score} if rating.used is UNSET else {"used": rating.used}
        return await _answer(lambda: self._service.rate(rating.id, **verdict, seen=rating.seen))

    def _change(self, change: Callable[..., object], shape: type[Struct]) -> Callable[[Request], Awaitable[ASGIApp]]:
        async def answer(request: Request) -> ASGIApp:
            asked = msgspec.structs.asdict(await self._action(request, shape))
            return await _answer(lambda: change(**asked))

        return answer

    async def _action(self, request: Request, shape: type[T]) -> T:
        if self._read_only:
            raise ApiError(403, "read_only", "this dashboard was started with --read-only")
        return await _body(request, shape)


def _shown(request: Request) -> tuple[str, Filters]:
    """The member that a view is asked of, and its filters."""
    given = {key: value for key, value in request.query_params.items() if value}
    if any("\0" in value for value in given.values()):
        raise invalid("a parameter can't hold a NUL")
    member = _parsed({key: given[key] for key in given if key == "member"}, _MemberBody).member
    return member, _parsed(given, Filters, strict=False)


async def _body(request: Request, shape: type[T]) -> T:
    # Beside the guard: no form can send this type, and a script on another site must first ask, and is refused.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise ApiError(415, "unsupported_type", "send the body as application/json")
    return _parsed(await read_json(request.receive), shape)


async def _answer(work: Callable[[], object], threads: ThreadPoolExecutor | None = None) -> ASGIApp:
    loop = asyncio.get_running_loop()
    try:
        return await loop.run_in_executor(threads, lambda: JsonResponse(work(), headers=_HEADERS))
    except Overtaken as error:
        raise ApiError(409, "overtaken", str(error)) from None


def _parsed(given: object, shape: type[T], *, strict: bool = True) -> T:
    try:
        return msgspec.convert(given, shape, strict=strict)
    except msgspec.ValidationError as error:
        raise invalid(str(error)[:200]) from None


def _file(name: str) -> Response:
    headers = _HEADERS | {"content-security-policy": _POLICY}
    return Response((STATIC / name).read_bytes(), media_type=_TYPES.get(PurePath(name).suffix), headers=headers)
