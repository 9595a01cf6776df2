"""The spans of a call to an agent, a model or a tool, by OpenTelemetry's GenAI conventions."""

from __future__ import annotations

from collections.abc import Awaitable
from dataclasses import replace
from typing import TypeVar
from urllib.parse import urlsplit

from whonext.agents.agent import Agent
from whonext.agents.attempt import Attempt
from whonext.core.task import Task
from whonext.providers.model import Meter
from whonext.runtime import tracing
from whonext.runtime.tracing import Span
from whonext.wire.chat import Json, text_of

T = TypeVar("T")

INPUT, OUTPUT = "gen_ai.input.messages", "gen_ai.output.messages"
MAX_MESSAGES = 50  # of a conversation, from its end
MAX_NAME = 200  # characters of an id or a name that a provider gave
_PORTS = {"http": 80, "https": 443}


def begin_agent(agent: Agent, task: Task, attempt: Attempt, ago: float = 0.0) -> Span:
    choice = attempt.choice
    attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": agent.name,
        "gen_ai.agent.version": agent.fingerprint or None,
        "whonext.probability": choice and float(choice.probability),
        "whonext.offered": choice and choice.offered,
    }
    span = tracing.child(f"invoke_agent {agent.name}", attributes, ago=ago)
    set_question(span, task.text)
    return span


def end_agent(span: Span, attempt: Attempt, *, with_usage: bool) -> None:
    """A model's usage is on its `chat` spans alone, since back ends add up that of a whole trace."""
    meter = attempt.meter
    span.set({"whonext.cost": meter.cost, "whonext.cost_estimated": meter.estimated})
    if with_usage:
        span.set(_usage(meter, Meter()))
    if attempt.reply is not None:
        set_answer(span, attempt.reply.text)
    span.fail(attempt.failed)
    span.end()


async def chat(
    agent: Agent, address: str | None, request: Json, meter: Meter, call: Awaitable[tuple[Json, T]]
) -> tuple[Json, T]:
    provider, _, model = (agent.model or "").partition(":")
    server = urlsplit(address or "")
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": provider.removesuffix("-responses"),
        "gen_ai.request.model": model,
        "server.address": server.hostname,
        "server.port": server.port or _PORTS.get(server.scheme),
    }
    before = replace(meter)
    with tracing.child(f"chat {model}", attributes, remote=provider != "local") as span:
        span.set_text(INPUT, lambda: [_message(each) for each in request["messages"][-MAX_MESSAGES:]])
        try:
            completion, rest = await call
        finally:
            span.set(_usage(meter, before))
        choices = completion["choices"]
        reasons = [_name(each.get("finish_reason")) or "stop" for each in choices]
        span.set({f"gen_ai.response.{field}": _name(completion.get(field)) for field in ("id", "model")})
        span.set({"gen_ai.response.finish_reasons": reasons})
        ended = zip(choices, reasons, strict=True)
        span.set_text(OUTPUT, lambda: [_message(each["message"]) | {"finish_reason": why} for each, why in ended])
        return completion, rest


def tool(call: Json, name: str) -> Span:
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.id": _name(call.get("id")),
    }
    span = tracing.child(f"execute_tool {name}", attributes)
    span.set_text("gen_ai.tool.call.arguments", lambda: call["function"]["arguments"])
    return span


def set_question(span: Span, text: str) -> None:
    span.set_text(INPUT, lambda: [_message({"role": "user", "content": text})])


def set_answer(span: Span, text: str) -> None:
    span.set_text(OUTPUT, lambda: [_message({"content": text}) | {"finish_reason": "stop"}])


def _usage(meter: Meter, before: Meter) -> tracing.Attributes:
    return {
        "gen_ai.usage.input_tokens": meter.input_tokens - before.input_tokens,
        "gen_ai.usage.output_tokens": meter.output_tokens - before.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": meter.cached_tokens - before.cached_tokens,
        "gen_ai.usage.cache_creation.input_tokens": meter.cache_write_tokens - before.cache_write_tokens,
        "gen_ai.usage.reasoning.output_tokens": meter.reasoning_tokens - before.reasoning_tokens,
        "gen_ai.usage.cost": meter.cost - before.cost,  # the conventions have no cost; Langfuse reads this
    }


def _name(given: object) -> str | None:
    return given[:MAX_NAME].encode(errors="replace").decode() if isinstance(given, str) else None


def _message(message: Json) -> Json:
    """Images, files and reasoning are left out."""
    role, text = message.get("role", "assistant"), text_of(message)
    if role == "tool":
        result = {"type": "tool_call_response", "id": message.get("tool_call_id"), "response": text}
        return {"role": role, "parts": [result]}
    parts: list[Json] = [{"type": "text", "content": text}] if text else []
    for call in message.get("tool_calls") or ():
        called = call.get("function") or {}
        parts.append(
            {
                "type": "tool_call",
                "id": call.get("id"),
                "name": called.get("name"),
                "arguments": called.get("arguments"),
            }
        )
    return {"role": role, "parts": parts}
