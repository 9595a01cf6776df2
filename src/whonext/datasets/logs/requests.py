"""A logged input as the request that was sent, and as the chat request that the gateway would make of it."""

from __future__ import annotations

import re
from enum import Enum, auto
from typing import Any

from whonext.core.task import Native
from whonext.datasets.logs import causes
from whonext.datasets.logs.causes import Unreadable
from whonext.datasets.logs.messages import chat_messages, is_message
from whonext.datasets.logs.records import decoded, first, is_damaged
from whonext.datasets.logs.settings import is_secret, settings_in
from whonext.wire import messages_inbound, responses_input, responses_items
from whonext.wire.cache_markers import set_apart
from whonext.wire.chat import Json, chat_task, text_of
from whonext.wire.messages_native import MESSAGES, for_anthropic


class Protocol(Enum):
    CHAT = auto()
    MESSAGES = auto()
    RESPONSES = auto()


CONVERSATION = ("messages", "conversations", "conversation", "input")  # the keys that may hold one
_ITEMS = ("function_call", "function_call_output", "custom_tool_call", "reasoning", "item_reference")
_RESPONSES_PARTS = ("input_text", "input_image", "input_file")
_RESPONSES_KEYS = frozenset(("instructions", "max_output_tokens", "previous_response_id", "prompt", "text"))
_BLOCKS = ("tool_use", "tool_result", "image", "document", "thinking")
_CHAT_KEYS = frozenset(("response_format", "max_completion_tokens", "reasoning_effort", "functions", "stream_options"))
_TOOL_CHOICES = {"auto": "auto", "none": "none", "any": "required", "required": "required"}
_MEDIA = re.compile(r"https?://|data:[^,]*,[\w+/=%\s-]+\Z")


def turns_in(logged: Any) -> list[Any] | None:
    """The messages of an input, if it has any."""
    if isinstance(logged := decoded(logged), dict):
        if is_message(logged):
            return [logged]
        return next(filter(None, (turns_in(logged[key]) for key in CONVERSATION if key in logged)), None)
    match logged:
        case [[dict(), *_] as batch]:  # LangChain logs a batch of one
            return turns_in(batch)
        case list() if any(is_message(each) or _is_item(each) for each in logged):
            return logged
    return None


def body_of(logged: Any, settings: Json, protocol: Protocol | None, *, verbatim: bool) -> tuple[Protocol, Json]:
    given = decoded(logged)
    own = given if isinstance(given, dict) and not is_message(given) else {}
    body = settings_in(settings) | settings_in(own)
    if body.keys() & {"previous_response_id", "prompt"} or (body.get("conversation") and "input" in own):
        raise Unreadable(causes.AT_PROVIDER)
    body.pop("conversation", None)
    if not all(isinstance(tool, dict) for tool in body.get("tools", ())):
        raise Unreadable(causes.MISSHAPEN)
    if any(map(_holds_key, (*body.get("tools", ()), *body.get("mcp_servers", ())))):
        raise Unreadable(causes.NEEDS_KEY)
    turns = turns_in(given) or [{"role": "user", "content": _prompt(given)}]
    if verbatim and protocol:
        return protocol, {key: value for key, value in own.items() if not is_secret(key)}
    if protocol is Protocol.RESPONSES or (protocol is None and _is_responses(own, body, turns)):
        return Protocol.RESPONSES, body | {"input": own["input"] if isinstance(own.get("input"), str) else turns}
    messages = chat_messages(turns)
    if protocol is Protocol.MESSAGES or (protocol is None and _is_messages(body, messages)):
        return Protocol.MESSAGES, _messages_body(body, messages)
    return Protocol.CHAT, _chat_body(body, messages)


def rounds_of(body: Json) -> list[tuple[Json, list[Json]]]:
    """Of a chat that ends with a reply: each request since the user last spoke, and the messages that answered it."""
    messages = body.get("messages") or []
    rounds, end = [], len(messages)
    while end and messages[end - 1]["role"] == "assistant":
        start = end
        while start and messages[start - 1]["role"] == "assistant":
            start -= 1
        rounds.append((body | {"messages": messages[:start]}, messages[start:end]))
        end = start
        while end and _is_result(messages[end - 1]):
            end -= 1
    return rounds[::-1]


def translated(protocol: Protocol, body: Json) -> tuple[Json, Native | None]:
    request, native = body, None
    if protocol is Protocol.RESPONSES:
        items = responses_input.Translation(body, responses_input.items_of(body))
        request, native = items.request, Native(responses_items.PROTOCOL, body, lost=items.lost, marked=items.marked)
    elif not body["messages"]:
        raise Unreadable(causes.NO_TEXT)
    elif protocol is Protocol.MESSAGES:
        turns = messages_inbound.Translation(body)
        request, marked = set_apart(turns.chat_request() | ({"model": body["model"]} if "model" in body else {}))
        native = Native(MESSAGES, for_anthropic(body), lost=turns.lost, marked=marked)
    chat_task(request, None, {}, native)
    _check_content(request["messages"])
    return request, native


def _check_content(messages: list[Json]) -> None:
    """What the user asked must be there: a system prompt alone is a task only where the user has no turn."""
    parts = [part for message in messages for part in _parts(message)]
    for part in parts:
        match part:
            case {"type": "image_url", "image_url": {"url": str(url)} | str(url)} if not _MEDIA.match(url):
                raise Unreadable(causes.MEDIA)
            case {"type": "image_url" | "image" | "input_audio" | "audio" | "file" as kind} if not part.get(kind):
                raise Unreadable(causes.MEDIA)
    asked = [message for message in messages if message["role"] == "user"] or messages
    has_media = any(part.get("type") in ("image_url", "input_audio", "file") for part in parts)
    if not has_media and not any(text_of(message).strip() for message in asked):
        raise Unreadable(causes.NO_TEXT)


def _prompt(given: Any) -> str:
    prompt = first(given, *CONVERSATION, "prompt") if isinstance(given, dict) else given
    if not given or (isinstance(given, dict) and not prompt and given.keys() & set(CONVERSATION)):
        raise Unreadable(causes.NO_REQUEST)
    if not isinstance(prompt, str):
        raise Unreadable(causes.NOT_CHAT)
    if is_damaged(prompt):
        raise Unreadable(causes.DAMAGED_FIELD)
    return prompt


def _holds_key(server: Any) -> bool:
    return isinstance(server, dict) and any(value and is_secret(key) for key, value in server.items())


def _parts(message: Any) -> list[Json]:
    content = message.get("content") if isinstance(message, dict) else None
    return [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []


def _is_item(turn: Any) -> bool:
    return isinstance(turn, dict) and turn.get("type") in _ITEMS


def _is_result(message: Json) -> bool:
    return message["role"] in ("tool", "function") or any(part["type"] == "tool_result" for part in _parts(message))


def _is_responses(own: Json, body: Json, turns: list[Any]) -> bool:
    if any(_is_item(turn) or any(part.get("type") in _RESPONSES_PARTS for part in _parts(turn)) for turn in turns):
        return True
    is_body = "input" in own and bool(own.keys() & {"model", "tools", *_RESPONSES_KEYS})
    return is_body and all("role" in turn and "tool_calls" not in turn for turn in turns)


def _is_messages(body: Json, messages: list[Json]) -> bool:
    """LangChain logs Anthropic's tools beside OpenAI's kind of messages, and that is read as chat."""
    tools = body.get("tools", ())
    kinds = {part["type"] for message in messages for part in _parts(message)}
    is_chat = any("tool_calls" in message or message["role"] in ("tool", "developer") for message in messages)
    if is_chat or "image_url" in kinds or body.keys() & _CHAT_KEYS or any("function" in tool for tool in tools):
        return False
    if not kinds.isdisjoint(_BLOCKS) or any("input_schema" in tool for tool in tools):
        return True
    return "max_tokens" in body and ("system" in body or body.get("model", "").startswith("claude"))


def _messages_body(body: Json, messages: list[Json]) -> Json:
    """Tracers show the system prompt as the first message."""
    if "system" not in body and messages[0]["role"] == "system":
        body["system"] = messages.pop(0)["content"]
    if stop := body.pop("stop", None):
        body["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    return body | {"messages": [{"role": each["role"], "content": each["content"]} for each in messages]}


def _chat_body(body: Json, messages: list[Json]) -> Json:
    system = body.pop("system", None) or body.pop("instructions", None)
    if system and (opening := chat_messages([{"role": "system", "content": system}])) != messages[:1]:
        messages = opening + messages
    for theirs, ours in (("stop_sequences", "stop"), ("max_output_tokens", "max_completion_tokens")):
        if theirs in body:
            body[ours] = body.pop(theirs)
    if "tools" in body:
        body["tools"] = [_chat_tool(tool) for tool in body["tools"]]
    match body.get("tool_choice"):
        case {"type": "tool" | "function", "name": name}:
            body["tool_choice"] = {"type": "function", "function": {"name": name}}
        case {"type": str(kind)} | str(kind) if kind in _TOOL_CHOICES:
            body["tool_choice"] = _TOOL_CHOICES[kind]
    if (schema := body.get("response_format", {})).keys() & {
        "properties",
        "$defs",
    }:  # of a class that the SDK was given
        name = re.sub(r"[^\w-]", "_", schema.get("title", "output"), flags=re.ASCII)
        body["response_format"] = {"type": "json_schema", "json_schema": {"name": name, "schema": schema}}
    return body | {"messages": messages}


def _chat_tool(tool: Json) -> Json:
    if "name" not in tool or tool.get("type", "function") not in ("function", "custom") or "function" in tool:
        return tool
    named = tool | {"parameters": decoded(first(tool, "parameters", "input_schema"))}
    keys = ("name", "description", "parameters", "strict")
    return {"type": "function", "function": {key: named[key] for key in keys if named.get(key) is not None}}
