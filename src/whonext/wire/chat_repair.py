"""Makes a compatible server's chunks into what OpenAI's clients expect: text as text, and tool calls numbered."""

from __future__ import annotations

from dataclasses import dataclass, field
from uuid import uuid4

from msgspec import DecodeError
from msgspec.json import decode

from whonext.wire.chat import Json


@dataclass(slots=True, eq=False)
class _Call:
    place: int
    index: object  # the server's, as is the id
    id: str | None
    named: bool = False
    arguments: list[str] = field(default_factory=list)


class StreamRepair:
    """For one stream."""

    def __init__(self) -> None:
        self._calls: dict[object, list[_Call]] = {}  # by choice

    def repair(self, chunk: Json) -> None:
        for choice in chunk.get("choices") or ():
            _name_refusal(choice, "delta")
            delta = choice.get("delta") or {}
            if isinstance(delta.get("content"), list):
                _split_parts(delta)
            for piece in delta.get("tool_calls") or ():
                _number(self._calls.setdefault(choice.get("index") or 0, []), piece)


def with_thinking_apart(completion: Json) -> Json:
    """Thinking among the content's parts would be refused by whichever other model gets the next turn."""
    for choice in completion.get("choices") or ():
        _name_refusal(choice, "message")
        content = (choice.get("message") or {}).get("content")
        if isinstance(content, list) and any(part.get("type") == "thinking" for part in content):
            _split_parts(choice["message"])
    return completion


def _name_refusal(choice: Json, key: str) -> None:
    """Gemini adds its cause to the finish reason and sends no message, and some relays pass on Claude's word."""
    if (reason := choice.get("finish_reason")) and str(reason).startswith(("content_filter", "refusal")):
        choice["finish_reason"] = "content_filter"
        choice[key] = choice.get(key) or ({"role": "assistant"} if key == "message" else {})


def _split_parts(delta: Json) -> None:
    parts, delta["content"] = delta["content"], ""
    for part in parts:
        if part.get("type") == "thinking":
            thought = part["thinking"]
            text = thought if isinstance(thought, str) else "".join(each.get("text", "") for each in thought)
            delta["reasoning_content"] = (delta.get("reasoning_content") or "") + text
        elif "text" in part:
            delta["content"] += part["text"]
        else:
            key = "images" if part["type"] == "image_url" else "annotations"
            delta[key] = [*(delta.get(key) or ()), part]


def _number(calls: list[_Call], piece: Json) -> None:
    """Clients join all that comes under one index, so an id or a name that the server repeats is taken out."""
    function = piece.get("function") or {}
    call = _continued(calls, piece, function)
    if call is None:
        if not (id := piece.get("id")) or any(each.id == id for each in calls):
            piece["id"] = f"call_{uuid4().hex[:24]}"
        calls.append(call := _Call(len(calls), piece.get("index"), id))
        piece["type"] = piece.get("type") or "function"
    else:
        piece.pop("id", None)
        if call.named:
            function.pop("name", None)
    call.named |= bool(function.get("name"))
    if isinstance(function.get("arguments"), str):
        call.arguments.append(function["arguments"])
    piece["index"] = call.place


def _continued(calls: list[_Call], piece: Json, function: Json) -> _Call | None:
    """Some servers give every call the same index, or none, and some give every piece a new index or id."""
    id, name = piece.get("id"), function.get("name")
    at_index = [call for call in calls if call.index == piece.get("index")]
    with_id = [call for call in calls if id and call.id == id]
    both = [call for call in at_index if call in with_id]
    if not name:
        unannounced = id and not with_id and not at_index  # its name is still to come
        return None if unannounced or not calls else (both or with_id or at_index or calls)[-1]
    alike = both or with_id or [call for call in at_index if not (id and call.id and call.named)]
    call = alike[-1] if alike else None
    opens = str(function.get("arguments") or "").lstrip().startswith("{")
    return None if call and call.named and (opens or call not in at_index) and _is_whole(call) else call


def _is_whole(call: _Call) -> bool:
    try:
        return isinstance(decode("".join(call.arguments)), dict)
    except DecodeError:
        return False
