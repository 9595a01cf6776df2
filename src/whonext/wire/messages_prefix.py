"""Claude's earlier thinking, which Anthropic ties to the start of a request."""

from __future__ import annotations

from whonext.wire.chat import Json

BINDING_BETA = "thinking-binding-controls-2026-08-01"

_THINKING = ("thinking", "redacted_thinking")


def without_stale_thinking(body: Json) -> Json:
    """Anthropic then leaves out the thinking that was bound to other tools or instructions, in place of a 400."""
    if not any(map(_thinks, body["messages"])):
        return body
    thinking = body.get("thinking") or {"type": "adaptive"}  # the default of every model that binds it
    if thinking.get("type") in ("adaptive", "enabled"):
        return body | {"thinking": {"block_binding": {"prefix_mismatch_behavior": "drop_block"}, **thinking}}
    turns = (  # the other types don't take that setting
        turn | {"content": [block for block in turn["content"] if block["type"] not in _THINKING]}
        if _thinks(turn)
        else turn
        for turn in body["messages"]
    )
    return body | {"messages": [turn for turn in turns if turn["role"] != "assistant" or turn["content"]]}


def _thinks(turn: Json) -> bool:
    return isinstance(turn.get("content"), list) and any(block["type"] in _THINKING for block in turn["content"])
