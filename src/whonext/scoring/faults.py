"""Whether an app can use a reply as it uses the baseline's, whatever answer is inside."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgspec

from whonext.core.records import Fault
from whonext.core.task import Reply
from whonext.scoring.wrapping import plain
from whonext.wire.chat import is_cut_off, message_for

MAX_BARE = 200  # characters


def fault_in(reply: Reply, baseline: Reply, request: Mapping[str, Any] | None) -> Fault | None:
    """What the baseline's reply has too is no fault."""
    if _refuses(reply) and not _refuses(baseline):
        return "refusal"
    if is_cut_off(reply.raw) and not is_cut_off(baseline.raw):
        return "cut_off"
    if _fits(reply, request) is False and _fits(baseline, request):
        return "invalid"
    if (
        (shape := _json_shape(baseline))
        and _json_shape(reply) is not shape
        and not message_for(reply).get("tool_calls")
    ):
        return "invalid"
    if reply.answer is not None and _is_bare(baseline) and not _is_bare(reply):
        return "wrapped"
    return None


def _refuses(reply: Reply) -> bool:
    match reply.raw:
        case {"choices": [{"finish_reason": "content_filter"}, *_]}:
            return True
    return bool(message_for(reply).get("refusal"))


def _fits(reply: Reply, request: Mapping[str, Any] | None) -> bool | None:
    if not request or not any(map(request.get, ("response_format", "tools", "functions"))):
        return None
    from whonext.scoring.checks_schema import fits  # jsonschema is slow to import

    return fits(request, message_for(reply))


def _json_shape(reply: Reply) -> type | None:
    """As a client would read it, so a code fence or a line before it fails."""
    try:
        value = msgspec.json.decode(reply.text)
    except (ValueError, RecursionError):
        return None
    return type(value) if isinstance(value, dict | list) else None


def _is_bare(reply: Reply) -> bool:
    """Its text is its answer and no more, so an app may well read it as it stands."""
    if reply.answer is None or not reply.text or len(reply.text) > MAX_BARE:
        return False
    try:
        return float(reply.text) == float(reply.answer)
    except (ValueError, TypeError, OverflowError):
        return plain(reply.text) == plain(str(reply.answer))
