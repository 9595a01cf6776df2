"""Gives a model back the reasoning and signatures of its own tool calls, which many clients drop."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Collection
from hashlib import blake2b

from whonext.providers.quirks import NO_SIGNATURE, Quirk
from whonext.wire.cache_markers import without_markers
from whonext.wire.chat import Json

_FIELDS = ("reasoning_content", "reasoning_details")
_REMEMBERED_TURNS = 512
_ANTHROPIC_ID = "toolu_"  # it is random, so it needs no conversation, and outlasts an app's edits to the prompt


class TurnMemory:
    """What came with the latest tool calls."""

    def __init__(self) -> None:
        self._turns: OrderedDict[str, list[Json]] = OrderedDict()

    def keep(self, key: str, parts: list[Json]) -> None:
        self._turns[key] = parts
        if len(self._turns) > _REMEMBERED_TURNS:
            self._turns.popitem(last=False)

    def recall(self, key: str) -> list[Json]:
        return self._turns.get(key, [])


class CarriedFields:
    """Where this process never saw the turn, a placeholder that the provider accepts stands in."""

    def __init__(self) -> None:
        self._memory, self._signed = TurnMemory(), TurnMemory()

    def keep(self, messages: list[Json], reply: Json) -> None:
        calls = reply.get("tool_calls") or ()
        signatures = [_only(call, ("extra_content",)) for call in calls]
        if calls and (any(signatures) or _only(reply, (*_FIELDS, "thinking_blocks"))):
            conversation = _Conversation()
            for message in messages:
                conversation.add(message)
            if blocks := reply.get("thinking_blocks"):
                self._signed.keep(conversation.key(calls), blocks)
            else:
                self._memory.keep(conversation.key(calls), [_only(reply, _FIELDS), *signatures])

    def with_signed_thinking(self, messages: list[Json]) -> list[Json]:
        conversation, restored = _Conversation(), []
        for message in messages:
            conversation.add(message)
            calls = not message.get("thinking_blocks") and message.get("tool_calls")
            blocks = calls and self._signed.recall(conversation.key(calls))
            restored.append(message | {"thinking_blocks": blocks} if blocks else message)
        return restored

    def restored(self, messages: list[Json], quirks: Collection[Quirk]) -> list[Json]:
        conversation, restored = _Conversation(), []
        for message in messages:
            conversation.add(message)
            assistant = message["role"] == "assistant"
            restored.append(self._restored(message, conversation, quirks) if assistant else message)
        return restored

    def _restored(self, message: Json, conversation: _Conversation, quirks: Collection[Quirk]) -> Json:
        calls = message.get("tool_calls") or []
        fields, *signatures = self._memory.recall(conversation.key(calls)) or [{}] * (1 + len(calls))
        message = {**without_thinking(message), **fields}
        if "own_reasoning" in quirks and not message.get("reasoning_content"):
            message["reasoning_content"] = " "  # an empty one is refused too
        if "thought_signature" in quirks and calls:
            calls = message["tool_calls"] = [call | kept for call, kept in zip(calls, signatures, strict=True)]
            # Gemini signs the first of parallel calls. OpenRouter carries that in reasoning_details.
            if not (calls[0].get("extra_content") or message.get("reasoning_details")):
                calls[0]["extra_content"] = {"google": {"thought_signature": NO_SIGNATURE}}
        return message


class _Conversation:
    """Some servers number their calls from 0 in every reply, so an id alone could recall another user's reasoning."""

    def __init__(self) -> None:
        self._digest = blake2b(digest_size=16)

    def add(self, message: Json) -> None:
        if message["role"] != "assistant":  # clients rewrite those
            content = message.get("content")
            parts = without_markers(message)["content"] if isinstance(content, list) else [{"text": content}]
            self._digest.update(ascii((message["role"], [part.get("text", part) for part in parts])).encode())

    def key(self, calls: Collection[Json]) -> str:
        ids = [str(call.get("id")) for call in calls]
        if ids and ids[0].startswith(_ANTHROPIC_ID):
            return ascii((ids[0], len(ids)))
        return ascii((self._digest.hexdigest(), ids))


def without_thinking(message: Json) -> Json:
    """An Anthropic agent's earlier turn carries fields that we added, and that strict servers refuse."""
    if message.get("thinking_blocks") is None:
        return message
    return {key: value for key, value in message.items() if key not in ("thinking_blocks", "reasoning_content")}


def _only(source: Json, keys: Collection[str]) -> Json:
    return {key: source[key] for key in keys if source.get(key)}
