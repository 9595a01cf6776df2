"""Turning a task into a chat request, and a completion into a reply."""

from __future__ import annotations

import re

from whonext.agents.agent import Agent
from whonext.agents.providers.model import Json
from whonext.core.task import Task

_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


def request_for(agent: Agent, task: Task) -> Json:
    request = dict(task.request or {"messages": [{"role": "user", "content": task.text}]})
    messages = list(request["messages"])
    if agent.instructions:
        messages.insert(0, {"role": "system", "content": agent.instructions})
    if task.history:
        work = "\n\n".join(f"[{step.agent}]\n{step.text}" for step in task.history)
        content = f"Other agents have worked on this task. Build on their work, and give a whole reply.\n\n{work}"
        messages.append({"role": "user", "content": content})
    if agent.temperature is not None:
        request.setdefault("temperature", agent.temperature)
    request["messages"] = messages
    return request


def message_of(completion: Json) -> Json:
    message: Json = completion["choices"][0]["message"]
    return message


def is_cut_off(completion: object) -> bool:
    """Whether a limit or a filter ended it. A function's `raw` may be anything."""
    match completion:
        case {"choices": [{"finish_reason": "length" | "content_filter"}, *_]}:
            return True
    return False


def unfenced(text: str) -> str:
    """Models often put JSON in a Markdown code block."""
    fenced = _FENCE.fullmatch(text.strip())
    return fenced[1] if fenced else text


def text_of(message: Json) -> str:
    content = message.get("content") or message.get("refusal") or ""
    if isinstance(content, list):
        return "\n".join(part["text"] for part in content if isinstance(part.get("text"), str))
    return str(content)
