"""Whether an app can use a reply as it uses the baseline's, whatever answer is inside."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgspec

from whonext.core.records import Fault
from whonext.core.task import Reply
from whonext.scoring.answers import tool_calls
from whonext.wire.chat import calls_in, calls_tools, is_cut_off, is_refusal, message_for
from whonext.wire.reasoning import without_reasoning

MAX_BARE = 200  # characters
FENCE = "```"
MARKUP = (FENCE, "\n#", "\n|")  # code, headings and tables
UNLIKE, SHORT = 2.0, 40  # a ratio of lengths, with so many characters added to each


def fault_in(
    reply: Reply, baseline: Reply, request: Mapping[str, Any] | None, *, in_loop: bool = False
) -> Fault | None:
    """What the baseline's reply has too is no fault. In a tool loop, an app takes a call or a reply as it comes."""
    if _refuses(reply) and not _refuses(baseline):
        return "refusal"
    if is_cut_off(reply.raw) and not is_cut_off(baseline.raw):
        return "cut_off"
    if _fits(reply, request) is False and _fits(baseline, request):
        return "invalid"
    if calls_tools(reply) != calls_tools(baseline):
        return "reshaped" if in_loop else "invalid"
    ours, theirs = _json_in(reply), _json_in(baseline)
    fenced = reply.text.lstrip().startswith(FENCE) and FENCE not in baseline.text and _is_bare(baseline)
    if fenced or (theirs is not None and type(ours) is not type(theirs)):
        return "invalid"
    lacks_fields = isinstance(ours, dict) and isinstance(theirs, dict) and not theirs.keys() <= ours.keys()
    wrapped = reply.answer is not None and _is_bare(baseline) and not _is_bare(reply)
    return "reshaped" if lacks_fields or wrapped or _calls(reply) != _calls(baseline) else None


def is_unlike(reply: Reply, baseline: Reply) -> bool:
    """In length, markup or script. One such reply may be as good, but more of them than before is a sign of drift."""
    texts = [without_reasoning(each.text) for each in (reply, baseline)]
    shorter, longer = sorted(len(text) + SHORT for text in texts)
    ours, theirs = (len(text.encode("ascii", "ignore")) / len(text) if text else 1.0 for text in texts)
    marked = [{markup for markup in MARKUP if markup in f"\n{text}"} for text in texts]
    return longer > UNLIKE * shorter or abs(ours - theirs) > 0.5 or marked[0] != marked[1]


def _calls(reply: Reply) -> object:
    """Arguments that are no JSON are compared as they stand."""
    return tool_calls(reply) or calls_in(message_for(reply))


def _refuses(reply: Reply) -> bool:
    return is_refusal(reply) or bool(message_for(reply).get("refusal"))


def _fits(reply: Reply, request: Mapping[str, Any] | None) -> bool | None:
    if not request or not any(map(request.get, ("response_format", "tools", "functions"))):
        return None
    from whonext.scoring.checks_schema import fits  # jsonschema is slow to import

    return fits(request, message_for(reply))


def _json_in(reply: Reply) -> object:
    """As a client would read it, so a code fence or a line before it fails."""
    try:
        value = msgspec.json.decode(reply.text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict | list) else None


def _is_bare(reply: Reply) -> bool:
    """Its text is its answer and no more, so an app may well read it as it stands."""
    if reply.answer is None or not reply.text or len(reply.text) > MAX_BARE:
        return False
    try:
        return float(reply.text) == float(reply.answer)
    except (ValueError, TypeError, OverflowError):
        return _as_typed(reply.text) == _as_typed(str(reply.answer))


def _as_typed(text: str) -> str:
    """Markup and quotes stay, since an app would meet them."""
    return " ".join(text.casefold().split()).rstrip(".")
