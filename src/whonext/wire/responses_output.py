"""A completion as the response that a Responses client gets."""

from __future__ import annotations

from whonext.wire.chat import Json, message_of, text_of
from whonext.wire.native import NATIVE
from whonext.wire.reasoning import reasoning_in
from whonext.wire.responses_items import item_id, sealed
from whonext.wire.responses_tools import Tools

_ECHOED = ("instructions", "max_output_tokens", "previous_response_id", "reasoning", "temperature", "text", "top_p")
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


def passed_reply(completion: Json) -> Json | None:
    """The provider's own response. A streamed completion has its last chunk's events, which end in that."""
    native = completion.get(NATIVE)
    reply: Json | None = native[-1].get("response") if isinstance(native, list) else native
    return reply


def begun(body: Json, completion: Json) -> Json:
    """The response before it has any output. A chunk will do for the completion."""
    return {
        "id": completion["id"],
        "object": "response",
        "created_at": completion.get("created") or 0,
        "model": completion.get("model") or body["model"],
        "status": "in_progress",
        "error": None,
        "incomplete_details": None,
        "output": [],
        "usage": None,
        "metadata": body.get("metadata") or {},
        "parallel_tool_calls": body.get("parallel_tool_calls") is not False,
        "tool_choice": body.get("tool_choice") or "auto",
        "tools": body.get("tools") or [],
        **{key: body.get(key) for key in _ECHOED},
    }


def response_of(body: Json, completion: Json, tools: Tools) -> Json:
    """`completion` has the episode's id, and the usage of all its steps."""
    if (reply := passed_reply(completion)) is not None:
        return {**reply, **own_ids(body, completion["id"]), "usage": _usage(completion, reply.get("usage") or {})}
    response = begun(body, completion)
    reason = _INCOMPLETE.get(completion["choices"][0].get("finish_reason"))
    response["status"] = "incomplete" if reason else "completed"
    response["incomplete_details"] = reason and {"reason": reason}
    response["output"], response["usage"] = output_of(completion["id"], completion, tools), _usage(completion, {})
    return response


def own_ids(body: Json, episode: str) -> Json:
    return {"id": episode, "previous_response_id": body.get("previous_response_id")}


def output_of(episode: str, completion: Json, tools: Tools) -> list[Json]:
    if (reply := passed_reply(completion)) is not None:
        return list(reply["output"])
    message, items = message_of(completion), []
    status = "incomplete" if completion["choices"][0].get("finish_reason") in _INCOMPLETE else "completed"
    if (thought := reasoning_in(message)) or message.get("thinking_blocks"):
        items.append(reasoning_item(episode, thought, message.get("thinking_blocks") or []))
    parts = [text_part(text_of(message)) | _citations(message)] if message.get("content") else []
    if message.get("refusal"):
        parts.append({"type": "refusal", "refusal": message["refusal"]})
    if parts:
        items.append(message_item(episode, parts) | {"status": status})
    for number, call in enumerate(message.get("tool_calls") or ()):
        items.append(call_item(episode, number, call, tools) | {"status": status})
    return items


def reasoning_item(episode: str, text: str, blocks: list[Json]) -> Json:
    summary = [{"type": "summary_text", "text": text}] if text else []
    return {"type": "reasoning", "id": item_id("rs", episode), "summary": summary, "encrypted_content": sealed(blocks)}


def message_item(episode: str, parts: list[Json]) -> Json:
    return {"type": "message", "id": item_id("msg", episode), "role": "assistant", "content": parts}


def text_part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def _citations(message: Json) -> Json:
    """The sources of a model that searches. Chat nests their fields, and some servers leave some out."""
    cited = (each.get("url_citation") for each in message.get("annotations") or () if isinstance(each, dict))
    blank = {"type": "url_citation", "title": "", "start_index": 0, "end_index": 0}
    return {"annotations": [blank | each for each in cited if isinstance(each, dict)]}


def call_item(episode: str, number: int, call: Json, tools: Tools) -> Json:
    item = tools.item(call)
    item["id"] = item_id("fc" if item["type"] == "function_call" else "ctc", episode, number)
    item["call_id"] = item["call_id"] or item_id("call", episode, number)
    return item


def _usage(completion: Json, own: Json) -> Json:
    usage = completion["usage"]
    read, written = usage.get("prompt_tokens_details") or {}, usage.get("completion_tokens_details") or {}
    return {
        "input_tokens_details": {key: read.get(key) or 0 for key in ("cached_tokens", "cache_write_tokens")},
        "output_tokens_details": {"reasoning_tokens": written.get("reasoning_tokens") or 0},
        **own,
        "input_tokens": usage["prompt_tokens"],
        "output_tokens": usage["completion_tokens"],
        "total_tokens": usage["total_tokens"],
    }
