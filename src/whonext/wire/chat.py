"""OpenAI's chat completions, the form that requests and replies have inside whonext."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any

from whonext.core.errors import InputError
from whonext.core.records import Episode
from whonext.core.task import Native, Reply, Task
from whonext.core.text import encodable
from whonext.wire.reasoning import without_reasoning

Json = dict[str, Any]
OnChunk = Callable[[Json], Awaitable[None]]

NATIVE_PART = "whonext.native_part"  # true where a reply that is passed through holds what chat has no form for
_SPEECH = ("tool_calls", "function_call", "refusal", "audio", "images", NATIVE_PART)  # besides its content


def chat_task(request: Json, task_type: str | None, metadata: Mapping[str, Any], native: Native | None = None) -> Task:
    """The task's text is the last thing that the user said. Only what whonext itself reads is checked."""
    messages = request.get("messages") if isinstance(request, dict) else None
    if not isinstance(messages, list) or not messages:
        raise InputError("messages must be a list of one or more messages", param="messages")
    for index, message in enumerate(messages):
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            raise InputError(f"messages[{index}] must be an object with a role", param=f"messages[{index}]")
        if not isinstance(message.get("content"), str) and not _objects(message.get("content")):
            raise InputError(f"messages[{index}].content must be text, or a list of parts", param=f"messages[{index}]")
        if not _objects(message.get("tool_calls")):
            raise InputError(f"messages[{index}].tool_calls must be a list of objects", param=f"messages[{index}]")
    for name, most in (("max_tokens", 10**9), ("max_completion_tokens", 10**9), ("n", 128)):
        value = request.get(name)
        unlimited = name == "max_tokens" and value == -1  # as llama.cpp and Ollama have it
        least = 0 if name == "max_tokens" and native is not None else 1  # Messages warms its cache with 0
        if value is not None and not unlimited and (type(value) is not int or not least <= value <= most):
            raise InputError(f"{name} must be a whole number from {least} to {most:,}", param=name)
    return Task(last_question(messages), task_type, metadata=metadata, request=request, native=native)


def is_prewarm(request: Mapping[str, Any]) -> bool:
    """Whether it only fills the provider's prompt cache, and so asks for no output."""
    options = request.get("prompt_cache_options")
    return request.get("max_tokens") == 0 or (isinstance(options, dict) and bool(options.get("prewarm")))


def last_question(messages: Sequence[Json]) -> str:
    return next((text_of(message) for message in reversed(messages) if message["role"] == "user"), "")


def _objects(value: object) -> bool:
    return value is None or (isinstance(value, list) and all(isinstance(item, dict) for item in value))


def message_for(reply: Reply) -> Json:
    """A function may give a whole completion as `raw`, and so call tools too."""
    if isinstance(reply.raw, dict) and reply.raw.get("choices"):
        return message_of(reply.raw)
    return {"role": "assistant", "content": encodable(reply.text), "refusal": None}


def calls_tools(reply: Reply) -> bool:
    return bool(message_for(reply).get("tool_calls"))


def own_completion(reply: Reply) -> Json:
    if isinstance(reply.raw, dict) and reply.raw.get("choices"):
        return reply.raw
    return {"choices": [{"index": 0, "message": message_for(reply), "finish_reason": "stop", "logprobs": None}]}


def completion_for(episode: Episode, reply: Reply) -> Json:
    """The reply under the episode's id, with the usage of all its steps."""
    own = own_completion(reply)
    read = sum(step.input_tokens for step in episode.steps)
    written = sum(step.output_tokens for step in episode.steps)
    details = own["usage"] if isinstance(own.get("usage"), dict) else {}
    return {
        "created": int(episode.time),
        "model": episode.agent,
        **own,
        "id": episode.id,
        "object": "chat.completion",
        "usage": {**details, "prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
    }


def chunks_of(completion: Json) -> list[Json]:
    """The stream that would have given this completion."""
    head = {key: value for key, value in completion.items() if key != "usage"} | {"object": "chat.completion.chunk"}
    contents: list[Json] = []
    endings: list[Json] = []
    for index, choice in enumerate(completion["choices"]):
        delta = {key: value for key, value in choice["message"].items() if value is not None}
        if delta.get("tool_calls"):
            delta["tool_calls"] = [{"index": place, **call} for place, call in enumerate(delta["tool_calls"])]
        last = {"refusal": delta.pop("refusal")} if "refusal" in delta else {}  # reasoning may have gone before it
        contents.append({"index": index, "delta": delta, "logprobs": choice.get("logprobs"), "finish_reason": None})
        endings.append({"index": index, "delta": last, "finish_reason": choice.get("finish_reason") or "stop"})
    return [{**head, "choices": [choice]} for choice in (*contents, *endings)]


def message_of(completion: Json) -> Json:
    message: Json = completion["choices"][0]["message"]
    return message


def is_cut_off(completion: object) -> bool:
    """Whether a limit or a filter ended it. A function's `raw` may be anything."""
    match completion:
        case {"choices": [{"finish_reason": "length" | "content_filter"}, *_]}:
            return True
    return False


def text_of(message: Json) -> str:
    content = message.get("content") or message.get("refusal") or ""
    if isinstance(content, list):
        return "\n".join(part["text"] for part in content if isinstance(part.get("text"), str))
    return str(content)


def tools_called(message: Json) -> list[object]:
    called = (call.get("function") for call in message.get("tool_calls") or ())
    return [each.get("name") if isinstance(each, dict) else None for each in called]


def calls_in(message: Json) -> list[Json]:
    """Each with its `name`, and its `arguments` as the model wrote them."""
    called = (call.get("function") or call.get("custom") for call in message.get("tool_calls") or ())
    return [
        {"name": str(each.get("name")), "arguments": str(each.get("arguments", each.get("input")) or "")}
        for each in (*called, message.get("function_call"))
        if isinstance(each, dict)
    ]


def with_calls(text: str, calls: Iterable[Json]) -> str:
    """A reply, for those who read only its text."""
    return "\n".join(filter(None, (text, *(f"{call['name']}({call['arguments']})" for call in calls))))


def is_empty(reply: Reply) -> bool:
    """It has no text, tool call or answer. Reasoning is none of those."""
    if reply.answer is not None or without_reasoning(reply.text).strip():
        return False
    messages = _parts(reply.raw, "message") if isinstance(reply.raw, dict) else []
    return not any(any(map(each.get, _SPEECH)) or without_reasoning(text_of(each)).strip() for each in messages)


def is_refusal(reply: Reply) -> bool:
    """The model declined, or a filter stopped it, in every choice."""
    choices = reply.raw.get("choices") if isinstance(reply.raw, dict) else None
    return isinstance(choices, list) and bool(choices) and all(_refuses(choice, "message") for choice in choices)


def refuses(chunk: Json) -> bool:
    return any(_refuses(choice, "delta") for choice in chunk.get("choices") or ())


def _refuses(choice: object, key: str) -> bool:
    match choice:
        case {"finish_reason": "content_filter"}:
            return True
    said = choice.get(key) if isinstance(choice, dict) else None
    return isinstance(said, dict) and bool(said.get("refusal")) and not (said.get("content") or said.get("tool_calls"))


def speaks(chunk: Json) -> bool:
    """A refusal is not speech, since another agent may still answer."""
    deltas = _parts(chunk, "delta")
    return any(any(map(delta.get, _SPEECH)) or text_of(delta).strip() for delta in deltas) and not refuses(chunk)


def reasons(chunk: Json) -> bool:
    return any(delta[key] for delta in _parts(chunk, "delta") for key in delta.keys() - {"role", "content"})


def is_closing(chunk: Json) -> bool:
    return any(choice.get("finish_reason") for choice in chunk.get("choices") or ())


def _parts(body: Json, key: str) -> list[Json]:
    return [choice.get(key) or {} for choice in body.get("choices") or ()]


def brings_results(messages: Sequence[Json]) -> bool:
    """Of tool calls, since the last reply."""
    since = takewhile(lambda message: message["role"] != "assistant", reversed(messages))
    return any(message["role"] in ("tool", "function") for message in since)


def copied(data: Any) -> Any:
    """Of JSON data. Far quicker than `deepcopy`, and whatever else it holds is shared."""
    if isinstance(data, dict):
        return {key: copied(value) for key, value in data.items()}
    return [copied(each) for each in data] if isinstance(data, list) else data


def runs_provider_tools(request: Mapping[str, Any]) -> bool:
    """Whether the provider itself would run something, such as a web search, and not only ask the client to."""
    tools = request.get("tools") if isinstance(request.get("tools"), list) else None
    own = any(isinstance(tool, dict) and tool.get("type") not in ("function", "custom") for tool in tools or ())
    return own or any(request.get(key) is not None for key in ("web_search_options", "search_parameters", "plugins"))
