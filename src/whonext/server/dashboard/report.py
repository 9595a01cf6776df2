"""The read-only views as one HTML file, which asks nothing of any server."""

from __future__ import annotations

import base64
import hashlib
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from whonext.core.text import moment
from whonext.reports.views import VIEWS, DashboardService, Filters
from whonext.server.dashboard.routes import PAGE, STATIC

_STYLE = re.compile(r'<link rel="stylesheet" href="([\w.-]+)">')
_SCRIPT = re.compile(r'<script defer src="([\w.-]+)"></script>')


def report(
    service: DashboardService, members: Sequence[dict[str, Any]], filters: Filters, *, text: bool, now: float
) -> str:
    views = {
        member["name"]: {
            name: service.view(name, member["name"], filters, text=text) for name in VIEWS if name != "review"
        }
        for member in members
    }
    listed = (row["id"] for each in views.values() for row in each["decisions"]["rows"])
    episodes = {id: service.episode(id, text=text) for id in listed}
    sites = {member["name"]: service.sites(member["name"], filters, text=text) for member in members}
    about = {"members": members, "made": now, "text": text, "only": _only(filters)}
    return _page(about | {"views": views, "sites": sites, "episodes": episodes})


def _only(filters: Filters) -> str:
    times = {"since": filters.since, "until": filters.until}
    parts = [f"{name} {moment(time)}" for name, time in times.items() if time is not None]
    parts += [f"{name} {value}" for name, value in (("type", filters.task_type), ("agent", filters.agent)) if value]
    return ", ".join(parts)


def _page(data: dict[str, Any]) -> str:
    page = _read(PAGE)
    style, script = ("\n".join(map(_read, pattern.findall(page))) for pattern in (_STYLE, _SCRIPT))
    policy = f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; img-src data:"
    head = f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n<style>{style}</style>\n'
    # With no "<" in it, no text can end the element or open a comment.
    held = msgspec.json.encode(data).decode().replace("<", "\\u003c")
    tail = f'<script type="application/json" id="report">{held}</script>\n<script>{script}</script>\n'
    before, _, rest = _SCRIPT.sub("", _STYLE.sub("", page)).partition("</head>")
    body, _, after = rest.partition("</body>")
    return f"{before}{head}</head>{body}{tail}</body>{after}"


def _read(name: str) -> str:
    return (STATIC / name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
