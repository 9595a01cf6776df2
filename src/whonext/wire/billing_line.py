"""The line that heads Claude Code's system prompt. It changes with every request, and only Anthropic reads it."""

from __future__ import annotations

from typing import Any

from whonext.wire.chat import Json

_START = "x-anthropic-billing-header:"


def is_billing_line(block: Json) -> bool:
    """Whether this block or part begins with it."""
    return isinstance(text := block.get("text"), str) and text.startswith(_START)


def without_billing_line(system: Any) -> Any:
    """Of text, or of a list of blocks or parts. A proxy before the gateway may have joined it to the prompt."""
    if isinstance(system, str):
        return system.partition("\n")[2].lstrip("\r\n") if system.startswith(_START) else system
    if not isinstance(system, list):
        return system
    blocks = []
    for block in system:
        if not (isinstance(block, dict) and is_billing_line(block)):
            blocks.append(block)
        elif rest := without_billing_line(block["text"]):
            blocks.append(block | {"text": rest})
    return blocks


def messages_without_billing_line(messages: Any) -> Any:
    """Chat's messages or Responses' items, into which such a proxy has translated Claude Code's request."""
    match messages:
        case [{"role": "system" | "developer", "content": content} as first, *others] if others:
            if (rest := without_billing_line(content)) != content:
                return [first | {"content": rest}, *others] if rest else others
    return messages
