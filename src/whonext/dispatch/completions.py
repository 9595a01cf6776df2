"""A chat request as a task, and a result as OpenAI's completion or chunks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from whonext.agents.prompt import message_of, text_of
from whonext.agents.providers.model import Json
from whonext.core.errors import InputError
from whonext.core.records import Episode
from whonext.core.task import Reply, Task
from whonext.core.text import encodable


def chat_task(request: Json, task_type: str | None, metadata: Mapping[str, Any]) -> Task:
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
        if value is not None and not unlimited and (type(value) is not int or not 1 <= value <= most):
            raise InputError(f"{name} must be a whole number from 1 to {most:,}", param=name)
    text = next((text_of(message) for message in reversed(messages) if message["role"] == "user"), "")
    return Task(text, task_type, metadata=metadata, request=request)


def _objects(value: object) -> bool:
    return value is None or (isinstance(value, list) and all(isinstance(item, dict) for item in value))


def message_for(reply: Reply) -> Json:
    """A function may give a whole completion as `raw`, and so call tools too."""
    if isinstance(reply.raw, dict) and reply.raw.get("choices"):
        return message_of(reply.raw)
    return {"role": "assistant", "content": encodable(reply.text), "refusal": None}


def completion_for(episode: Episode, reply: Reply) -> Json:
    """The reply under the episode's id, with the usage of all its steps."""
    own = reply.raw if isinstance(reply.raw, dict) and reply.raw.get("choices") else {}
    choices = own.get("choices") or [
        {"index": 0, "message": message_for(reply), "finish_reason": "stop", "logprobs": None}
    ]
    read = sum(step.input_tokens for step in episode.steps)
    written = sum(step.output_tokens for step in episode.steps)
    details = own["usage"] if isinstance(own.get("usage"), dict) else {}
    return {
        "created": int(episode.time),
        "model": episode.agent,
        **own,
        "id": episode.id,
        "object": "chat.completion",
        "choices": choices,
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
        contents.append({"index": index, "delta": delta, "logprobs": choice.get("logprobs"), "finish_reason": None})
        endings.append({"index": index, "delta": {}, "finish_reason": choice.get("finish_reason") or "stop"})
    return [{**head, "choices": [choice]} for choice in (*contents, *endings)]
