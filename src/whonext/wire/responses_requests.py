"""What a Responses provider is sent: a client's own request, or a chat request. What has no equivalent is unfit."""

from __future__ import annotations

from collections.abc import Callable

from whonext.core.errors import CallFailed
from whonext.core.task import Native
from whonext.wire.call_ids import RESPONSES_IDS, CallIds
from whonext.wire.chat import Json, text_of
from whonext.wire.responses_items import is_ours

Recall = Callable[[str], list[Json]]
"""Gives the output items that came with a tool call, by the call's id."""

_ALIKE = ("temperature", "top_p", "user", "safety_identifier", "service_tier", "metadata", "parallel_tool_calls")
_CACHE = ("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options")
_TRANSLATED = ("model", "messages", "stream", "stream_options", "max_tokens", "max_completion_tokens", "store")
_OPTIONS = ("tools", "tool_choice", "response_format", "reasoning_effort", "verbosity")
_HINTS = ("seed", "prediction")  # which promise nothing about the reply
_KNOWN = frozenset(_ALIKE + _CACHE + _TRANSLATED + _OPTIONS + _HINTS)
_DEFAULTS = {"n": 1, "modalities": ["text"]}


def passed_request(native: Native) -> Json:
    """The gateway has put the earlier turns into `input`, and a provider would not know the items that we wrote."""
    body = {key: value for key, value in native.body.items() if key not in ("previous_response_id", "stream")}
    if isinstance(items := body.get("input"), list) and any(map(is_ours, items)):
        body["input"] = [
            {key: value for key, value in item.items() if key != "id"} if is_ours(item) else item
            for item in items
            if item.get("type") != "reasoning" or not is_ours(item)
        ]
    if isinstance(body.get("input"), list):
        ids = CallIds(RESPONSES_IDS)
        body["input"] = [_with_fit_id(item, ids) for item in body["input"]]
    if not body.get("metadata"):  # it may have been there only for us
        body.pop("metadata", None)
    if native.instructions:
        body["instructions"] = "\n\n".join(filter(None, (native.instructions, body.get("instructions"))))
    if native.effort:
        body["reasoning"] = {**(body.get("reasoning") or {}), "effort": native.effort}
    if native.temperature is not None:
        body["temperature"] = native.temperature
    return body


def _with_fit_id(item: Json, ids: CallIds) -> Json:
    """Another agent may have made the call."""
    if item.get("type") in ("function_call", "custom_tool_call"):
        return item | {"call_id": ids.of_call(item["call_id"])}
    if item.get("type") in ("function_call_output", "custom_tool_call_output"):
        return item | {"call_id": ids.of_result(item["call_id"])}
    return item


def to_responses_request(request: Json, recall: Recall) -> Json:
    for key, value in request.items():
        if key not in _KNOWN and value and value != _DEFAULTS.get(key):
            raise _unfit(f"{key} = {value}" if isinstance(value, int | float) else key)
    body = {key: request[key] for key in _ALIKE + _CACHE if request.get(key) is not None}
    body["store"] = bool(request.get("store"))  # chat stores nothing unless asked, and Responses does
    custom: set[str] = set()
    body["input"] = [item for message in request["messages"] for item in _items(message, custom, recall)]
    if request.get("tools"):
        body["tools"] = [_tool(tool) for tool in request["tools"]]
    if request.get("tool_choice"):
        body["tool_choice"] = _choice(request["tool_choice"])
    if request.get("reasoning_effort"):
        body["reasoning"] = {"effort": request["reasoning_effort"]}
    text = {"format": _flat(request["response_format"])} if request.get("response_format") else {}
    if request.get("verbosity"):
        text["verbosity"] = request["verbosity"]
    return body | {"text": text} if text else body


def _unfit(what: str) -> CallFailed:
    return CallFailed("unfit", f"the Responses API has no equivalent of {what}")


def _flat(nested: Json) -> Json:
    """Chat puts a thing's fields under the name of its type."""
    kind = nested.get("type", "function")
    return {**(nested.get(kind) or {}), "type": kind}


def _items(message: Json, custom: set[str], recall: Recall) -> list[Json]:
    role, content = message["role"], message.get("content")
    if role == "assistant":
        return _said(message, custom, recall)
    content = [_part(part) for part in content] if isinstance(content, list) else content or ""
    if role == "tool":
        kind = "custom_tool_call_output" if message["tool_call_id"] in custom else "function_call_output"
        return [{"type": kind, "call_id": message["tool_call_id"], "output": content}]
    if role not in ("system", "developer", "user"):
        raise _unfit(f"the role {role!r}")
    return [{"role": role, "content": content}]


def _said(message: Json, custom: set[str], recall: Recall) -> list[Json]:
    if message.get("function_call") or message.get("audio"):
        raise _unfit("function_call or audio in a message")
    calls = message.get("tool_calls") or []
    items = [{"role": "assistant", "content": text}] if (text := text_of(message)) else []
    for call in calls:
        if call.get("type") == "custom":
            custom.add(call["id"])
        kind = "custom_tool_call" if call.get("type") == "custom" else "function_call"
        items.append({**_flat(call), "type": kind, "call_id": call["id"]})
    # The items go back as they came, with their ids and phases, unless the client has changed the calls.
    own = recall(calls[0]["id"]) if calls else []
    if own and _calls_in(own) == _calls_in(items):
        return own
    return items


def _calls_in(items: list[Json]) -> list[object]:
    calls = (item for item in items if "call_id" in item)
    return [(call["call_id"], "".join((call.get("arguments") or call.get("input") or "").split())) for call in calls]


def _part(part: Json) -> Json:
    kind = part["type"]
    mark = {"prompt_cache_breakpoint": part["prompt_cache_breakpoint"]} if part.get("prompt_cache_breakpoint") else {}
    if kind == "text":
        return {"type": "input_text", "text": part["text"], **mark}
    if kind == "image_url":
        image = {"url": part[kind]} if isinstance(part[kind], str) else part[kind]
        return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail") or "auto", **mark}
    if kind == "file":
        return {**part[kind], "type": "input_file", **mark}
    raise _unfit(f"content of the type {kind!r}")


def _tool(tool: Json) -> Json:
    flat = _flat(tool)
    if flat["type"] == "function":  # Responses makes a function strict unless told not to, and chat does not
        return {"parameters": None, **flat, "strict": bool(flat.get("strict"))}
    if flat["type"] != "custom":
        raise _unfit(f"a tool of the type {flat['type']!r}")
    return flat | {"format": _flat(flat["format"])} if flat.get("format") else flat


def _choice(choice: str | Json) -> str | Json:
    if isinstance(choice, str):
        return choice
    flat = _flat(choice)
    return flat | {"tools": [_flat(tool) for tool in flat["tools"]]} if flat["type"] == "allowed_tools" else flat
