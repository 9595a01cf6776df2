"""A request's prompt-cache markers, in the field that its model takes: Anthropic's, OpenAI's or none.

Markers move from turn to turn, so the text around them must not depend on where they are. Where a translation joins
a message's blocks into one string, it lists their markers under WITHIN, each with the offset of its block's `end`.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import Any

from whonext.wire.chat import Json
from whonext.wire.turn_order import SYSTEM_ROLES

CACHE_CONTROL, BREAKPOINT = MARKER_FIELDS = "cache_control", "prompt_cache_breakpoint"
OPTIONS = "prompt_cache_options"
WITHIN = "whonext.markers"
MOST_MARKERS = 4  # Anthropic refuses more, and OpenAI writes no more

_KEYS = frozenset((*MARKER_FIELDS, WITHIN))
_LISTS = ("tools", "system", "messages", "input", "content", "output", "tool_calls")  # in any of the three protocols
_HOURS = ("1h", "12h")  # OpenAI's 30 minutes are nearer to Anthropic's five than to its hour, and cost as much


def marker_of(holder: Json) -> Json:
    """The field of a block, part or tool that marks it, to be merged into its translation."""
    return {field: holder[field] for field in MARKER_FIELDS if holder.get(field) and isinstance(holder[field], dict)}


def joined(parts: list[Json], between: str) -> Json:
    """A message's fields for these parts. Every server takes a string, and not all take parts."""
    if any(part["type"] != "text" for part in parts):
        return {"content": parts}
    end, markers = -len(between), []
    for part in parts:
        end += len(between) + len(part["text"])
        if marker := marker_of(part):
            markers.append(marker | {"end": end})
    text = {"content": between.join(part["text"] for part in parts)}
    return text | {WITHIN: markers} if markers else text


def has_markers(holder: Any) -> bool:
    """Of a request in any protocol, or of a piece of one. A tool's schema and a call's arguments are not read."""
    if not isinstance(holder, dict):
        return False
    for key, value in holder.items():
        if key in _KEYS or (key == "function" and isinstance(value, dict) and CACHE_CONTROL in value):
            return True
        if isinstance(value, list) and key in _LISTS and any(map(has_markers, value)):
            return True
    return False


def marker_in(holder: Json) -> Json | None:
    """Its own, or else the last of those inside it."""
    found: Json | None = holder.get(CACHE_CONTROL) or holder.get(BREAKPOINT)
    lists = (holder[key] for key in _LISTS if isinstance(holder.get(key), list))
    for each in reversed([holder.get("function"), *chain.from_iterable(lists)]):
        if not found and isinstance(each, dict):
            found = marker_in(each)
    return found


def without_markers(holder: Json) -> Json:
    """Of what `has_markers` reads."""
    kept = {key: value for key, value in holder.items() if key not in _KEYS}
    for key in _LISTS:
        if isinstance(kept.get(key), list):
            kept[key] = [without_markers(each) if isinstance(each, dict) else each for each in kept[key]]
    if isinstance(kept.get("function"), dict):
        kept["function"] = without_markers(kept["function"])
    return kept


def set_apart(request: Json) -> tuple[Json, Json]:
    """A translated request without its markers, and the fields that put them back."""
    if not has_markers(request):
        return request, {}
    return without_markers(request), {
        key: request[key] for key in ("messages", "tools", CACHE_CONTROL) if key in request
    }


def with_markers_in(request: Json, field: str | None) -> Json:
    """A chat request, with no marker but those that a model which reads this field takes."""
    lifetime = (request.get(OPTIONS) or {}).get("ttl")  # of the breakpoints that name none
    if OPTIONS in request and field != BREAKPOINT:
        request = {key: value for key, value in request.items() if key != OPTIONS}
    if not has_markers(request):
        return request
    if field is None:
        request = without_markers(request)
        return request | {"messages": [_with_plain_text(message) for message in request["messages"]]}
    request = request | {
        "messages": [_split(message) if WITHIN in message else message for message in request["messages"]]
    }
    fitted = without_markers(request)
    places = list(_places(request, fitted, field))
    if field == CACHE_CONTROL or any(BREAKPOINT not in marker for _, marker in places):
        del places[1 : 1 - MOST_MARKERS]  # the first is shared with other conversations, and the last are the longest
    for holder, marker in places:
        _mark(holder, field, _converted(marker, field, lifetime))
    return fitted


def order_lifetimes(body: Json) -> None:
    """Anthropic refuses a marker that outlives one before it. All before the last hour's is billed as that anyway."""
    markers = list(_cache_controls(body))
    last = max((at for at, marker in enumerate(markers) if marker.get("ttl") == "1h"), default=0)
    for marker in markers[:last]:
        marker["ttl"] = "1h"


def _cache_controls(holder: Json) -> Iterator[Json]:
    """In the order of the prompt."""
    for key in _LISTS:
        if isinstance(pieces := holder.get(key), list):
            for piece in pieces:
                yield from _cache_controls(piece)
    if CACHE_CONTROL in holder:
        yield holder[CACHE_CONTROL]


def _places(request: Json, fitted: Json, field: str) -> Iterator[tuple[Json, Json]]:
    """Each marker in order, with the piece of `fitted` that is to hold it: its own, or the nearest before that can."""
    holder: Json | None = None
    waiting: Json = {}
    for tool, copy in zip(request.get("tools") or (), fitted.get("tools") or (), strict=True):
        if (marker := marker_of(tool.get("function") or {}) | marker_of(tool)) and field == CACHE_CONTROL:
            yield copy, marker
        else:
            waiting = marker or waiting  # OpenAI takes none on a tool, so it goes after the system prompt
    for message, copy in zip(request["messages"], fitted["messages"], strict=True):
        for piece, able in _pieces(message, copy, field):
            holder = holder if able is None else able
            if (marker := marker_of(piece)) and holder is not None:
                yield holder, marker
                waiting = {}
        if waiting and holder is not None and message["role"] in SYSTEM_ROLES:
            yield holder, waiting
        waiting = {}
    if (marker := marker_of(request)) and holder is not None:  # Anthropic's own way to mark the last block
        yield fitted if field == CACHE_CONTROL else holder, marker


def _pieces(message: Json, copy: Json, field: str) -> Iterator[tuple[Json, Json | None]]:
    """All that may have a marker, each with its copy if that can hold one. Blank text and GPT's replies can't."""
    takes = field == CACHE_CONTROL or message["role"] != "assistant"
    content = message.get("content")
    if isinstance(content, list):
        for part, own in zip(content, copy["content"], strict=True):
            yield part, own if takes and (part["type"] != "text" or part["text"].strip()) else None
    elif takes and content and not content.isspace():
        yield {}, copy
    for call, own in zip(message.get("tool_calls") or (), copy.get("tool_calls") or (), strict=True):
        yield call, own if takes else None
    yield message, None


def _mark(holder: Json, field: str, value: Json) -> None:
    if "role" in holder:
        if isinstance(holder["content"], str):
            holder["content"] = [{"type": "text", "text": holder["content"]}]
        holder = holder["content"][-1]
    holder[field] = value


def _converted(marker: Json, field: str, lifetime: str | None) -> Json:
    if field == BREAKPOINT:
        own: Json = marker.get(BREAKPOINT) or {"mode": "explicit"}
        return {"ttl": lifetime} | own if lifetime in _HOURS else own
    if CACHE_CONTROL in marker:
        return dict(marker[CACHE_CONTROL])
    is_long = (marker[BREAKPOINT].get("ttl") or lifetime) in _HOURS
    return {"type": "ephemeral", "ttl": "1h"} if is_long else {"type": "ephemeral"}


def _split(message: Json) -> Json:
    """Into parts that end at its markers. Marking it again may have made its string into one part."""
    content = message["content"]
    whole = {"type": "text", "text": content} if isinstance(content, str) else content[0]
    parts, start = [], 0
    for marker in message[WITHIN]:
        parts.append({"type": "text", "text": whole["text"][start : marker["end"]]} | marker_of(marker))
        start = marker["end"]
    if rest := whole["text"][start:]:
        parts.append(whole | {"text": rest})
    return message | {"content": parts}


def _with_plain_text(message: Json) -> Json:
    """A string that became a part so as to be marked is a string again."""
    match message.get("content"):
        case [{"type": "text", "text": str(text)} as part] if part.keys() == {"type", "text"}:
            return message | {"content": text}
    return message
