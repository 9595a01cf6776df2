"""Assembles a stream's chunks into the completion that the same call would give unstreamed."""

from __future__ import annotations

from typing import Any

from whonext.wire.chat import Json

PULSE = [{"index": 0, "delta": {}, "finish_reason": None}]  # the choices of a chunk that only keeps a stream alive

_LABELS = frozenset({"role", "id", "type", "name", "format"})  # sent whole, and by some servers in every chunk


class _Pieces(list[str]):
    """A string that is still arriving. Joining once keeps a long reply linear."""


class StreamAccumulator:
    def __init__(self) -> None:
        self._head: Json = {}
        self._choices: dict[int, Json] = {}

    @property
    def finished(self) -> bool:
        return bool(self._choices) and all(choice.get("finish_reason") for choice in self._choices.values())

    def add(self, chunk: Json) -> None:
        self._head.update({key: value for key, value in chunk.items() if value not in (None, "")})
        for part in chunk.get("choices") or ():
            index = int(part.get("index") or 0)
            choice = self._choices.setdefault(index, {"index": index, "message": {}})
            for key, value in part.items():
                if value is None or key in ("index", "message"):
                    continue
                if key == "delta":
                    _merge(choice["message"], value)
                elif key == "logprobs":
                    _merge(choice.setdefault(key, {}), value)
                elif value != "":
                    choice[key] = value

    def completion(self) -> Json:
        """The completion so far."""
        choices = [_joined(choice) for _, choice in sorted(self._choices.items())]
        for choice in choices:
            message = choice["message"] = {"role": "assistant", "content": None, **choice["message"]}
            calls = message.pop("tool_calls", None)
            if isinstance(calls, list) and calls:
                message["tool_calls"] = [_whole_call(call) for call in calls if isinstance(call, dict)]
                message["content"] = message["content"] or None
            choice.setdefault("finish_reason", "tool_calls" if calls else "stop")
        head = {key: value for key, value in self._head.items() if key != "obfuscation"}  # padding for one chunk
        return {**head, "object": "chat.completion", "choices": choices}


def _merge(whole: Json, delta: Json) -> None:
    for key, value in delta.items():
        if value is None:
            continue
        if isinstance(value, str) and key in _LABELS:
            whole[key] = whole.get(key) or value
        elif isinstance(value, str):
            whole.setdefault(key, _Pieces()).append(value)
        elif isinstance(value, dict):
            _merge(whole.setdefault(key, {}), value)
        elif key == "tool_calls":
            for call in value:
                _merge(_call_for(whole.setdefault(key, []), call), call)
        elif isinstance(value, list):
            items = whole.setdefault(key, [])
            if isinstance(items, _Pieces):
                raise TypeError(f"{key} changed from text to a list")
            items.extend(value)
        else:
            whole[key] = value


def _call_for(calls: list[Json], delta: Json) -> Json:
    call = next((call for call in reversed(calls) if call.get("index") == delta.get("index")), None)
    if call is None:
        calls.append(call := {})
    return call


def _whole_call(call: Json) -> Json:
    return {"type": "function", **{key: value for key, value in call.items() if key != "index"}}


def _joined(value: Any) -> Any:
    if isinstance(value, _Pieces):
        return "".join(value)
    if isinstance(value, dict):
        return {key: _joined(item) for key, item in value.items()}
    return [_joined(item) for item in value] if isinstance(value, list) else value
