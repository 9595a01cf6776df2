"""The forms of conversation that the fake provider refuses: roles, tool names, call ids, markers and output limits.

A model's name picks its server, as in `model_rules`, and the words are that server's.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from itertools import pairwise

from tests.fakes.replies import Json, Turn

OUTPUT_LIMITS = {
    "deepseek-chat": "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]",
    "gpt-4-turbo": "max_tokens is too large: {asked}. This model supports at most 8192 completion tokens, "
    "whereas you provided {asked}.",
    "claude-small": "max_tokens: {asked} > 8192, which is the maximum allowed number of output tokens for claude-small",
}
SMALL_WINDOW = 4096  # tokens, of "small-window"
NO_BREAKPOINTS = re.compile(r"gpt-(4|5$|5\.[1-5])|no-extras")


def only_warms(body: Json) -> bool:
    return body.get("max_tokens") == 0 or bool((body.get("prompt_cache_options") or {}).get("prewarm"))


def refusal(path: str, body: Json) -> Turn | None:
    model = body["model"].rpartition("@")[2]
    rules = {"/v1/chat/completions": _chat, "/v1/messages": _messages, "/v1/responses": _responses}[path]
    try:
        faults = [*_output(model, body), *_markers(model, body), *rules(model, body)]
    except (TypeError, LookupError, AttributeError):
        faults = ["Invalid type for a field."]
    for words in faults:
        return Turn(status=500 if words.startswith("Jinja") else 400, error=words)  # as llama.cpp does
    return None


def _output(model: str, body: Json) -> Iterator[str]:
    asked = body.get("max_tokens") or body.get("max_completion_tokens") or body.get("max_output_tokens") or 0
    if model in OUTPUT_LIMITS and asked > 8192:
        yield OUTPUT_LIMITS[model].format(asked=asked)
    if model == "small-window" and (read := len(json.dumps(body["messages"]).split())) + asked > SMALL_WINDOW:
        yield (
            f"This model's maximum context length is {SMALL_WINDOW} tokens. However, you requested {read + asked} "
            f"tokens ({read} in the messages, {asked} in the completion). Please reduce the length of the messages."
        )


def _markers(model: str, body: Json) -> Iterator[str]:
    sent = json.dumps(body)
    if NO_BREAKPOINTS.match(model):
        for field in ("prompt_cache_breakpoint", "prompt_cache_options", "cache_control"):
            if f'"{field}"' in sent:
                yield f"{field} is not supported on this model"
    if '"whonext.' in sent.replace('"whonext.unsigned"', ""):
        yield "Extra inputs are not permitted"


def _names(names: list[str], pattern: str) -> Iterator[str]:
    for place, name in enumerate(names):
        if not re.fullmatch(pattern, name):
            yield f"Invalid 'tools[{place}].function.name': string does not match pattern '^{pattern}$'."


def _system_messages(model: str, roles: list[str]) -> Iterator[str]:
    if model.startswith("qwen3.5") and {"system", "developer"} & set(roles[1:]):
        yield "Jinja Exception: System message must be at the beginning."


def _chat(model: str, body: Json) -> Iterator[str]:
    turns = body["messages"]
    roles, calls = [turn["role"] for turn in turns], [call for turn in turns for call in turn.get("tool_calls") or ()]
    names = [each["function"]["name"] for each in (*body.get("tools", ()), *calls) if "function" in each]
    yield from _system_messages(model, roles)
    yield from _names(names, "[a-zA-Z0-9_-]{1,64}")
    if model.startswith("gemini") and any(name[0] in "-0123456789" for name in names):
        yield "function_declarations[0].name: Invalid function name. Must start with a letter or an underscore."
    choice = body.get("tool_choice")
    if isinstance(choice, dict) and "function" in choice and choice["function"]["name"] not in names:
        yield "Invalid value for 'tool_choice': no such function."
    waiting: list[str] = []
    for turn in turns:
        if turn["role"] == "tool" and "tool_call_id" not in turn:  # Ollama takes results in order
            del waiting[:1]
        elif turn["role"] == "tool" and turn["tool_call_id"] in waiting:
            waiting.remove(turn["tool_call_id"])
        elif waiting:
            yield "An assistant message with 'tool_calls' must be followed by tool messages responding to each call."
        else:
            waiting = [call["id"] for call in turn.get("tool_calls") or ()]
    for id in (call["id"] for call in calls):
        if model.startswith("gpt-") and len(id) > 40:
            yield "Invalid 'messages[1].tool_calls[0].id': string too long. Expected a string with maximum length 40."
        if model.startswith("mistral") and not re.fullmatch("[a-zA-Z0-9]{9}", id):
            yield f"Tool call id was {id} but must be a-z, A-Z, 0-9, with a length of 9."
    for one, following in pairwise(roles) if model.startswith("mistral") else ():
        if (one, following) in (("tool", "user"), ("tool", "system"), ("assistant", "system")):
            yield f"Unexpected role '{following}' after role '{one}'"


def _messages(model: str, body: Json) -> Iterator[str]:
    turns = [
        turn["content"] if isinstance(turn.get("content"), list) else [{"type": "text"}] for turn in body["messages"]
    ]
    calls = [block for blocks in turns for block in blocks if block["type"] == "tool_use"]
    names = [each["name"] for each in (*body.get("tools", ()), *calls) if "name" in each]
    yield from _names(names, "[a-zA-Z0-9_-]{1,64}" if model.startswith("kimi") else "[a-zA-Z0-9_-]{1,128}")
    if len({call["id"] for call in calls}) < len(calls):
        yield "messages.3.content.0: `tool_use` ids must be unique"
    for blocks, following in pairwise(turns):
        ids = {block["id"] for block in blocks if block["type"] == "tool_use"}
        if ids - {block.get("tool_use_id") for block in following[: len(ids)]}:
            yield "`tool_use` ids were found without `tool_result` blocks immediately after."
    system = body["system"] if isinstance(body.get("system"), list) else []
    holders = [*body.get("tools", ()), *system, *(block for blocks in turns for block in blocks)]
    lifetimes = [each["cache_control"].get("ttl", "5m") for each in holders if each.get("cache_control")]
    if ("5m", "1h") in pairwise(lifetimes):
        yield "a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block"
    if '"prompt_cache_' in json.dumps(body):
        yield "prompt_cache_breakpoint: Extra inputs are not permitted"


def _responses(model: str, body: Json) -> Iterator[str]:
    items = body["input"] if isinstance(body.get("input"), list) else []
    roles = [item.get("role", "") for item in items]
    yield from _system_messages(model, ["system", *roles] if body.get("instructions") else roles)
    yield from _names([tool["name"] for tool in body.get("tools") or () if "name" in tool], "[a-zA-Z0-9_-]{1,64}")
    if any(len(item.get("call_id") or "") > 64 for item in items):
        yield "Invalid 'input[1].call_id': string too long. Expected a string with maximum length 64."
    if '"cache_control"' in json.dumps(body):
        yield "Unknown parameter: 'input[0].content[0].cache_control'."
