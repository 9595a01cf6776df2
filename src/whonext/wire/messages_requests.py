"""An OpenAI-shaped request as Anthropic's Messages API takes it. What has no equivalent is refused as unfit."""

from __future__ import annotations

from typing import Any

from msgspec.json import decode

from whonext.core.errors import CallFailed
from whonext.wire.chat import Json

_NATIVE = ("thinking", "cache_control", "output_config", "inference_geo", "speed")
_SAMPLING = ("temperature", "top_p", "top_k")
_TRANSLATED = ("model", "messages", "stream", "stream_options", "max_tokens", "max_completion_tokens", "stop", "user")
_TRANSLATED_OPTIONS = ("tools", "tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort")
# These steer OpenAI's bookkeeping or speed, and promise nothing about the reply.
_HINTS = ("seed", "store", "metadata", "service_tier", "prediction", "safety_identifier")
_CACHE_HINTS = ("prompt_cache_key", "prompt_cache_retention")
_KNOWN = frozenset(_NATIVE + _SAMPLING + _TRANSLATED + _TRANSLATED_OPTIONS + _HINTS + _CACHE_HINTS)
_DEFAULTS = {"n": 1, "modalities": ["text"], "verbosity": "medium"}

_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_TOOL_CHOICES = {"auto": "auto", "none": "none", "required": "any"}
_ENFORCED = frozenset(
    {"type", "enum", "const", "anyOf", "allOf", "$ref", "$defs", "definitions", "title", "description"}
    | {"properties", "required", "additionalProperties", "items"}
)
_ENFORCED_VALUES = {
    "minItems": (0, 1),
    "format": ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid"),
}


def to_messages_request(request: Json, model: str, max_tokens: int, *, system_turns: bool) -> Json:
    """A system message after a reply keeps its place, so that nothing before it changes. With `system_turns` it keeps
    its role too."""
    for key, value in request.items():
        if key not in _KNOWN and value and value != _DEFAULTS.get(key):
            raise _unfit(f"{key} = {value}" if isinstance(value, int | float) else key)
    system, turns = _conversation(request["messages"], system_turns)
    body: Json = {"model": model, "max_tokens": max_tokens, "messages": turns}
    body.update({key: request[key] for key in _NATIVE if request.get(key) is not None})
    if (body.get("thinking") or {}).get("budget_tokens", 0) >= max_tokens:
        raise CallFailed("unfit", f"thinking.budget_tokens must be below the output limit of {max_tokens:,} tokens")
    if system:
        body["system"] = system
    if stop := request.get("stop"):
        body["stop_sequences"] = [stop] if isinstance(stop, str) else stop
        if not all(sequence.strip() for sequence in body["stop_sequences"]):
            raise _unfit("a stop sequence that is only white space")
    if user := request.get("safety_identifier") or request.get("user"):
        body["metadata"] = {"user_id": user}
    if output := _output_config(request):
        body["output_config"] = {**body.get("output_config", {}), **output}
    return body | _tools(request) | to_sampling(request)


def _unfit(what: str) -> CallFailed:
    return CallFailed("unfit", f"Anthropic's API has no equivalent of {what}")


def _conversation(messages: list[Json], system_turns: bool) -> tuple[list[Json], list[Json]]:
    system: list[Json] = []
    turns: list[Json] = []
    later: list[Json] = []  # system blocks that wait for the end of the user's turn
    replied = False
    for message in messages:
        role, blocks = message["role"], _blocks(message.get("content"))
        if role == "assistant":
            blocks = _assistant_blocks(message, blocks)
        elif role == "tool":
            result = {"type": "tool_result", "tool_use_id": message["tool_call_id"]}
            marks = [block.pop("cache_control") for block in blocks if "cache_control" in block]
            content = {"content": blocks} if blocks else {}
            role, blocks = "user", [result | content | ({"cache_control": marks[-1]} if marks else {})]
        elif role not in ("system", "developer", "user"):
            raise _unfit(f"the role {role!r}")
        if not blocks:
            continue
        if role in ("system", "developer"):
            (later if replied or (system_turns and turns) else system).extend(blocks)
            continue
        if role == "assistant":
            _add_system_turn(turns, later, system_turns)
            replied = True
        _add_turn(turns, role, blocks)
    _add_system_turn(turns, later, system_turns)
    if not turns:
        raise _unfit("a conversation with no user message")
    return system, turns


def _add_turn(turns: list[Json], role: str, blocks: list[Json]) -> None:
    if turns and turns[-1]["role"] == role:
        turns[-1]["content"] += blocks  # the results of parallel calls must share one turn
    else:
        turns.append({"role": role, "content": blocks})


def _add_system_turn(turns: list[Json], blocks: list[Json], is_taken: bool) -> None:
    """One may stand only between a user's turn and the reply."""
    if blocks:
        _add_turn(turns, "system" if is_taken and turns[-1]["role"] == "user" else "user", blocks.copy())
        blocks.clear()


def _assistant_blocks(message: Json, blocks: list[Json]) -> list[Json]:
    if message.get("function_call") or message.get("audio"):
        raise _unfit("function_call or audio in a message")
    calls = message.get("tool_calls") or []
    thinking = message.get("thinking_blocks") or []
    return [*thinking, *blocks, *_blocks(message.get("refusal")), *map(_tool_use, calls)]


def _blocks(content: str | list[Json] | None) -> list[Json]:
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content or []
    blocks = (_block(part) | _cache_control(part) for part in parts)
    return [block for block in blocks if block["type"] != "text" or block["text"].strip()]  # blank text gets a 400


def _block(part: Json) -> Json:
    kind = part["type"]
    if kind in ("text", "refusal"):
        return {"type": "text", "text": part[kind]}
    if kind == "image_url":
        url = part[kind] if isinstance(part[kind], str) else part[kind]["url"]
        if url.startswith(("http://", "https://")):
            return {"type": "image", "source": {"type": "url", "url": url}}
        return {"type": "image", "source": _inline(url, _IMAGE_TYPES)}
    if kind == "file" and part[kind].get("file_data"):
        return {"type": "document", "source": _inline(part[kind]["file_data"], ("application/pdf",))}
    raise _unfit(f"content of the type {kind!r}")


def _inline(url: str, media_types: tuple[str, ...]) -> Json:
    head, _, data = url.partition(",")
    media_type = head.removeprefix("data:").partition(";")[0].lower().replace("image/jpg", "image/jpeg")
    if media_type not in media_types or not head.endswith(";base64"):
        raise _unfit(f"an attachment that is not base64 of {', '.join(media_types)}")
    return {"type": "base64", "media_type": media_type, "data": data}


def _cache_control(source: Json) -> Json:
    return {"cache_control": source["cache_control"]} if source.get("cache_control") else {}


def _tool_use(call: Json) -> Json:
    if call.get("type", "function") != "function":
        raise _unfit(f"a tool call of the type {call['type']!r}")
    try:
        arguments = decode(call["function"].get("arguments") or "{}", type=dict)
    except ValueError:
        raise _unfit("a tool call whose arguments are not a JSON object") from None
    use = {"type": "tool_use", "id": call["id"], "name": call["function"]["name"], "input": arguments}
    return use | _cache_control(call)


def _tools(request: Json) -> Json:
    if not request.get("tools"):
        return {}
    fields: Json = {"tools": [_tool(tool) for tool in request["tools"]]}
    wanted = request.get("tool_choice") or "auto"
    choice: Json
    if isinstance(wanted, str) and wanted in _TOOL_CHOICES:
        choice = {"type": _TOOL_CHOICES[wanted]}
    elif isinstance(wanted, dict) and wanted.get("type") == "function":
        choice = {"type": "tool", "name": wanted["function"]["name"]}
    else:
        raise _unfit("this tool_choice")
    if request.get("parallel_tool_calls") is False and wanted != "none":
        choice["disable_parallel_tool_use"] = True
    return fields if choice == {"type": "auto"} else fields | {"tool_choice": choice}


def _tool(tool: Json) -> Json:
    if tool.get("type", "function") != "function":
        raise _unfit(f"a tool of the type {tool['type']!r}")
    function = tool["function"]
    schema = {"type": "object", **(function.get("parameters") or {"properties": {}})}
    translated = {"name": function["name"], "input_schema": schema}
    if function.get("description"):
        translated["description"] = function["description"]
    if function.get("strict"):
        translated |= {"strict": True, "input_schema": _strict(schema)}
    return translated | _cache_control(tool)


def to_effort(effort: str) -> str:
    return "low" if effort in ("none", "minimal") else effort


def _output_config(request: Json) -> Json:
    config: Json = {}
    if effort := request.get("reasoning_effort"):
        config["effort"] = to_effort(effort)
    wanted = request.get("response_format") or {"type": "text"}
    if wanted["type"] == "json_schema":
        schema = wanted["json_schema"]["schema"]
        if (about := wanted["json_schema"].get("description")) and about != schema.get("description"):
            schema = schema | {"description": f"{about}\n\n{schema.get('description', '')}".rstrip()}
        config["format"] = {"type": "json_schema", "schema": _strict(schema)}
    elif wanted["type"] != "text":
        raise _unfit(f"response_format {wanted['type']!r}; use json_schema")
    return config


def _strict(schema: Any) -> Any:
    """Constrained output needs closed objects and few keywords. As in Anthropic's SDK, others become description."""
    if not isinstance(schema, dict):
        return schema
    if "anyOf" not in schema:
        schema = {"anyOf" if key == "oneOf" else key: value for key, value in schema.items()}
    strict = {key: value for key, value in schema.items() if key in _ENFORCED or value in _ENFORCED_VALUES.get(key, ())}
    if bounds := [f"{key}: {value}" for key, value in schema.items() if key not in strict and key != "$schema"]:
        strict["description"] = f"{schema.get('description', '')} ({', '.join(bounds)})".lstrip()
    for key in strict.keys() & {"properties", "$defs", "definitions"}:
        strict[key] = {name: _strict(inner) for name, inner in strict[key].items()}
    for key in strict.keys() & {"anyOf", "allOf"}:
        strict[key] = [_strict(inner) for inner in strict[key]]
    if "items" in strict:
        strict["items"] = _strict(strict["items"])
    if "properties" in strict:
        strict.setdefault("additionalProperties", False)
    if ("properties" in strict or strict.get("type") == "object") and strict.get("additionalProperties") is not False:
        raise _unfit("a schema with an object whose keys are free")
    return strict


def to_sampling(request: Json) -> Json:
    """For other makers' models. Claude's are sent none."""
    if (request.get("thinking") or {}).get("type", "disabled") != "disabled":
        return {}
    fields = {key: request[key] for key in _SAMPLING if request.get(key) is not None}
    if "temperature" in fields:
        fields["temperature"] = min(fields["temperature"], 1)  # OpenAI's runs to 2, and both default to 1
    return fields
