"""What a stream is made of in any protocol: content blocks, output items or tool calls, which open, grow and close."""

from __future__ import annotations

from dataclasses import dataclass, field

from whonext.wire.chat import Json

_WRITTEN = {"function": "arguments", "custom": "input"}  # by a tool call's type


@dataclass(slots=True)
class Block:
    index: int  # as the client knows it
    content: Json
    relayed: bool = False  # a provider's own events write it
    pieces: list[str] = field(default_factory=list)  # one that closes with none is written whole
    closed: bool = False


class Blocks(list[Block]):
    """Numbered in the order that they open, whichever agent they come from."""

    def __init__(self) -> None:
        self.by_key: dict[object, Block] = {}

    def open(self, key: object, content: Json, *, relayed: bool = False) -> Block:
        block = self.by_key[key] = Block(len(self), content, relayed)
        self.append(block)
        return block


class Translator:
    """One call's events as chat chunks. A tool call's key is the index that the provider gives it."""

    def __init__(self) -> None:
        self.ended = False
        self._head: Json = {}
        self._calls = Blocks()

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> Json:
        return {**self._head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    def _open_call(self, key: int, call: Json) -> Json:
        return {"tool_calls": [{"index": self._calls.open(key, call).index, **call}]}

    def _extend_call(self, key: int, text: str) -> Json:
        block = self._calls.by_key[key]
        block.pieces.append(text)
        kind = block.content["type"]
        return {"tool_calls": [{"index": block.index, kind: {_WRITTEN[kind]: text}}]}

    def _close_call(self, key: int, call: Json) -> Json:
        """What has not been sent of the whole call. Clients would join an id or a name that came twice."""
        if (block := self._calls.by_key.get(key)) is None:
            return self._open_call(key, call)
        return {} if block.pieces else self._extend_call(key, call[call["type"]][_WRITTEN[call["type"]]])
