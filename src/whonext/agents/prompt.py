"""Turning a task into a chat request, and a completion into a reply."""

from __future__ import annotations

from dataclasses import replace

from whonext.agents.agent import Agent
from whonext.core.records import Step
from whonext.core.task import Task
from whonext.wire.chat import Json
from whonext.wire.native import NATIVE

VALIDATE = "Judge the latest attempt at this task. Begin with PASS or FAIL. After FAIL, say what must be mended."


def passes_through(agent: Agent, task: Task, protocol: str | None) -> bool:
    """Its own tools and other agents' work are added as chat messages, so they need the translation."""
    return (
        task.native is not None
        and task.native.protocol == protocol
        and not (agent.tools or agent.servers or task.history)
    )


def request_for(agent: Agent, task: Task, protocol: str | None = None) -> Json:
    request = dict(task.request or {"messages": [{"role": "user", "content": task.text}]})
    if task.native is not None and agent.model is not None:
        request |= task.native.marked
    messages = list(request["messages"])
    if agent.instructions:
        messages.insert(0, {"role": "system", "content": agent.instructions})
    if task.history:
        work = "\n\n".join(map(_shown, task.history))
        messages.append({"role": "user", "content": f"{_ask(agent, task)}\n\n{work}"})
    temperature = agent.temperature if request.get("temperature") is None else None
    if temperature is not None:
        request["temperature"] = temperature
    if agent.reasoning_effort is not None:
        request["reasoning_effort"] = agent.reasoning_effort
    request["messages"] = messages
    request.pop(NATIVE, None)
    if task.native is not None and passes_through(agent, task, protocol):
        request[NATIVE] = replace(
            task.native, instructions=agent.instructions, effort=agent.reasoning_effort, temperature=temperature
        )
    return request


def objection(step: Step) -> str | None:
    """What its check gave as a reason, as the next agent reads it."""
    return step.reason and f"[check of {step.agent}]\n{step.reason}"


def _ask(agent: Agent, task: Task) -> str:
    if agent.validator:
        return VALIDATE
    if any(step.agent == agent.name for step in task.history):
        return f"This is the work so far, in which you are {agent.name}. Mend what is wrong, and give a whole reply."
    return "Other agents have worked on this task. Build on their work, and give a whole reply."


def _shown(step: Step) -> str:
    return "\n\n".join(filter(None, (f"[{step.agent}]\n{step.text}", objection(step))))
