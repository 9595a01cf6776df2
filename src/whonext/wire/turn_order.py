"""A chat request's messages in an order that a server takes.

Nothing moves to before a reply that came earlier, so a conversation's start is the same in every turn.
"""

from __future__ import annotations

from whonext.wire.chat import Json

SYSTEM_ROLES = ("system", "developer")

_BETWEEN = "\n\n"
_ACKNOWLEDGEMENT = {"role": "assistant", "content": "Done."}


def with_results_after_calls(messages: list[Json]) -> list[Json]:
    """What came between a call and its result follows the result."""
    turns: list[list[Json]] = []  # each a message, and the results of its calls
    asked_in: dict[object, list[Json]] = {}
    for message in messages:
        if message["role"] == "tool" and message.get("tool_call_id") in asked_in:
            asked_in[message.get("tool_call_id")].append(message)
            continue
        if message["role"] == "assistant" and turns and turns[-1][-1].get("tool_calls"):  # one reply, sent in pieces
            turns[-1] = [_merged(turns[-1][0], message)]
        else:
            turns.append([message])
        for call in turns[-1][0].get("tool_calls") or ():
            asked_in[call.get("id")] = turns[-1]
    return [message for turn in turns for message in turn]


def with_one_system_message(messages: list[Json]) -> list[Json]:
    """Those before the first reply are joined. A later one keeps its place, as part of the user's turn."""
    first_reply = next((at for at, each in enumerate(messages) if each["role"] == "assistant"), len(messages))
    opening = sorted(messages[:first_reply], key=lambda message: message["role"] not in SYSTEM_ROLES)
    fitted: list[Json] = []
    follows_system = False
    for at, message in enumerate([*opening, *messages[first_reply:]]):
        if is_system := message["role"] in SYSTEM_ROLES:
            message = message | {"role": "system" if at < first_reply else "user"}
        if (is_system or follows_system) and fitted and fitted[-1]["role"] == message["role"]:
            fitted[-1] = _merged(fitted[-1], message)
        else:
            fitted.append(message)
        follows_system = is_system
    return fitted


def with_replies_after_results(messages: list[Json]) -> list[Json]:
    """For a server at which only the assistant may speak after a tool."""
    fitted: list[Json] = []
    for message in messages:
        if fitted and fitted[-1]["role"] == "tool" and message["role"] not in ("tool", "assistant"):
            fitted.append(_ACKNOWLEDGEMENT)
        fitted.append(message)
    return fitted


def _merged(first: Json, second: Json) -> Json:
    contents = [each["content"] for each in (first, second) if each.get("content")]
    merged = second | first
    if any(isinstance(each, list) for each in contents):
        parts: list[Json] = []
        for content in contents:
            head, *rest = [{"type": "text", "text": content}] if isinstance(content, str) else content
            parts += [head | {"text": _BETWEEN + head["text"]} if parts and "text" in head else head, *rest]
        merged["content"] = parts
    elif contents:
        merged["content"] = _BETWEEN.join(contents)
    if calls := [*(first.get("tool_calls") or ()), *(second.get("tool_calls") or ())]:
        merged["tool_calls"] = calls
    return merged
