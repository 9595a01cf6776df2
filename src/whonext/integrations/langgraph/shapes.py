"""From a graph's state to what a runnable takes, and from what it returns to a reply and an update of the state."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages
from langchain_core.prompts import BasePromptTemplate, MessagesPlaceholder
from langchain_core.runnables import RunnableBinding, RunnableSequence, RunnableWithFallbacks
from pydantic import BaseModel

from whonext.core.errors import ConfigError

State = Mapping[str, Any]


def messages_of(state: State) -> list[BaseMessage]:
    messages = state.get("messages") or []
    return convert_to_messages(messages if isinstance(messages, list) else [messages])


def user_text(state: State) -> str:
    """The latest user turn."""
    for message in reversed(messages_of(state)):
        if message.type == "human":
            return str(message.text).strip() or "(a message with no text)"
    raise ConfigError("the state has no user message. Give one, or set task= to a function that reads the task")


def chain_input(runnable: object, state: State, text: str) -> Any:
    """For a runnable that is no graph. Its first step decides."""
    first, messages = _first_step(runnable), messages_of(state)
    if isinstance(first, BaseLanguageModel):
        return messages or text
    if not isinstance(first, BasePromptTemplate):
        return text
    parts = getattr(first, "messages", ())
    slots = {part.variable_name: messages for part in parts if isinstance(part, MessagesPlaceholder)}
    return {name: state.get(name, text) for name in first.input_variables} | slots


def _first_step(runnable: object) -> object:
    if isinstance(runnable, RunnableSequence):
        return _first_step(runnable.first)
    if isinstance(runnable, RunnableBinding):
        return _first_step(runnable.bound)
    return _first_step(runnable.runnable) if isinstance(runnable, RunnableWithFallbacks) else runnable


def changes(before: State, after: State) -> dict[str, Any]:
    """A graph returns its whole state. This is what it added."""
    update = {key: value for key, value in after.items() if key not in before or before[key] != value}
    if "messages" in update:
        old = messages_of(before)
        known = {message.id for message in old} - {None}
        update["messages"] = [new for new in messages_of(after) if new.id not in known and new not in old]
    return update


def text_of(output: object) -> str:
    if isinstance(output, BaseMessage):
        return str(output.text)
    if isinstance(output, Mapping):
        if output.get("structured_response") is not None:
            return text_of(output["structured_response"])
        if messages := messages_of(output):
            return str(messages[-1].text)
        if len(output) == 1 and isinstance(only := next(iter(output.values())), str):
            return only
    if isinstance(output, BaseModel):
        return output.model_dump_json()
    return output if isinstance(output, str) else json.dumps(output, default=str, ensure_ascii=False)


def as_message(output: object, text: str, name: str) -> BaseMessage:
    return output.model_copy(update={"name": name}) if isinstance(output, AIMessage) else AIMessage(text, name=name)


def overlaid(state: State, updates: list[dict[str, Any]]) -> dict[str, Any]:
    """Messages are appended, and other keys are replaced."""
    merged = dict(state)
    for update in updates:
        added = {"messages": [*messages_of(merged), *messages_of(update)]} if "messages" in update else {}
        merged |= update | added
    return merged
