"""A task that is a conversation, as the request that its row asks for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from whonext.core.errors import InputError
from whonext.wire.chat import Json, chat_task, last_question, text_of
from whonext.wire.messages_inbound import Translation

ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_SENT = (
    "role",
    "content",
    "name",
    "tool_calls",
    "tool_call_id",
    "function_call",
)  # logs add keys that providers refuse
SENT_BESIDE: dict[str, tuple[tuple[type, ...], str]] = {
    "system": ((str, list), "text or a list of parts"),
    "tools": ((list,), "a list of objects"),
    "tool_choice": ((str, dict), "text or an object"),
    "parallel_tool_calls": ((bool,), "true or false"),
    "response_format": ((dict,), "an object"),
}


class Chat(NamedTuple):
    text: str  # the last thing that the user said
    request: Json | None
    reference: str | None


def conversation_of(messages: object, row: Mapping[str, Any]) -> Chat:
    """With those of the row's other keys that a reply depends on."""
    chat = _chat_of(messages)
    beside = {key: _checked(key, row[key]) for key in SENT_BESIDE if row.get(key) not in (None, "", [], {})}
    request = (chat.request or {"messages": [{"role": "user", "content": chat.text}]}) | beside
    if any("input_schema" in tool for tool in beside.get("tools", ())):
        request = _from_anthropic(request)
    elif "system" in request:
        request["messages"] = [{"role": "system", "content": request.pop("system")}, *request["messages"]]
    _check_readable(request["messages"])
    return Chat(last_question(request["messages"]), request if beside else chat.request, chat.reference)


def _chat_of(messages: object) -> Chat:
    """All that follows the user's last message is the old reply, with any rounds of tools that led to it."""
    whole: Json = {"messages": messages}
    chat_task(whole, None, {})
    listed = [message | {"role": message["role"].strip().lower()} for message in whole["messages"]]
    if unknown := [message["role"] for message in listed if message["role"] not in ROLES]:
        raise InputError(f"messages has the role {unknown[0]!r:.60}, which is none of {', '.join(ROLES)}")
    asked = max((place for place, message in enumerate(listed, 1) if message["role"] == "user"), default=0)
    if not asked:
        raise InputError("messages has none with the role user, so there is no task")
    replies = [message for message in listed[asked:] if message["role"] == "assistant"]
    reference = text_of(replies[-1]).strip() if replies and not replies[-1].get("tool_calls") else ""
    sent = [{key: message[key] for key in _SENT if key in message} for message in listed[:asked]]
    alone = len(sent) == 1 and isinstance(sent[0].get("content"), str)
    return Chat(text_of(sent[-1]), None if alone else {"messages": sent}, reference or None)


def _checked(key: str, value: object) -> Any:
    kinds, wanted = SENT_BESIDE[key]
    if not isinstance(value, kinds) or (isinstance(value, list) and not all(isinstance(x, dict) for x in value)):
        raise InputError(f"{key} must be {wanted}, since it is sent with messages; if it shouldn't be, rename it")
    return value


def _from_anthropic(request: Json) -> Json:
    translation = Translation(request)
    try:
        translated = translation.chat_request()
    except (ValueError, TypeError, LookupError, AttributeError):
        raise InputError(f"its tools are in Anthropic's form, and {translation.place:.80} is not") from None
    if translation.lost:
        raise InputError(f"it has {translation.lost}, which can't be sent to every agent")
    return translated


def _check_readable(messages: list[Json]) -> None:
    """A picture, a sound or a file is as good as text. Each is under the key that its part's type names."""
    has_content = False
    for message in messages:
        content = message.get("content") or ""
        parts = [{"text": content}] if isinstance(content, str) else content
        held = [part.get("text", part.get(str(part.get("type")))) for part in parts]
        if message["role"] in ("system", "developer", "user") and None in held:
            raise InputError('messages has a part with no readable text; write it as {"type": "text", "text": "…"}')
        if message["role"] == "user":
            has_content = any(str(each).strip() for each in held)
    if not has_content:
        raise InputError("messages has no text in the user's last message, so there is no task")
