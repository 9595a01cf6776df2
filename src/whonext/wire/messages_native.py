"""A client's Messages request on its way to Anthropic. Only what belongs to an agent changes."""

from __future__ import annotations

from whonext.core.errors import CallFailed
from whonext.core.task import Native
from whonext.wire.billing_line import is_billing_line
from whonext.wire.call_ids import MESSAGES_IDS, CallIds
from whonext.wire.chat import Json
from whonext.wire.messages_inbound import UNSIGNED
from whonext.wire.messages_requests import to_effort, to_sampling

MESSAGES = "messages"  # the protocol's name


def passed_on(native: Native, model: str, max_tokens: int) -> Json:
    body: Json = native.body | {"model": model, "max_tokens": max_tokens}
    body.pop("stream", None)
    lowered = max_tokens < (native.body.get("max_tokens") or 0)
    if lowered and ((body.get("thinking") or {}).get("budget_tokens") or 0) >= max_tokens:
        raise CallFailed("unfit", f"thinking.budget_tokens must be below the output limit of {max_tokens:,} tokens")
    if native.instructions:
        own = body.get("system") or []
        system = [{"type": "text", "text": own}] if isinstance(own, str) else list(own)
        place = 1 if system and is_billing_line(system[0]) else 0  # Anthropic reads that line only at the start
        system.insert(place, {"type": "text", "text": native.instructions})
        body["system"] = system
    if native.effort:
        body["output_config"] = (body.get("output_config") or {}) | {"effort": to_effort(native.effort)}
    return body | to_sampling({"temperature": native.temperature, "thinking": body.get("thinking")})


def for_anthropic(body: Json) -> Json:
    """Without what only whonext reads, and what other agents' turns hold that Anthropic would refuse."""
    turns, ids = [], CallIds(MESSAGES_IDS)
    for turn in body["messages"]:
        if isinstance(blocks := turn.get("content"), list) and blocks:
            blocks = [_with_fit_id(block, ids) for block in blocks if block.get("signature") != UNSIGNED]
            if not blocks:
                continue
            turn = turn | {"content": blocks}
        turns.append(turn)
    body = body | {"messages": turns}
    if metadata := body.get("metadata"):
        body["metadata"] = {key: value for key, value in metadata.items() if key not in ("task_type", "deliberate")}
    return body


def _with_fit_id(block: Json, ids: CallIds) -> Json:
    if block["type"] == "tool_use":
        return block | {"id": ids.of_call(block["id"])}
    return block | {"tool_use_id": ids.of_result(block["tool_use_id"])} if block["type"] == "tool_result" else block
