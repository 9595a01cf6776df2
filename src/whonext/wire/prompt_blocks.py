"""A request as the run of blocks that a prompt cache sees, in any of the three protocols, and putting markers on it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from msgspec.json import encode

from whonext.wire.billing_line import without_billing_line
from whonext.wire.cache_markers import BREAKPOINT, CACHE_CONTROL, has_markers, marker_in, without_markers
from whonext.wire.chat import Json

ATTACHMENT = 4000  # bytes of text that a picture or a file counts as
NEAR = 64  # bytes by which a translation's separators may move the end of a block

_TEXTS = ("text", "input_text")
_ATTACHMENTS = ("image", "image_url", "input_image", "document", "file", "input_file", "input_audio")


class Block(NamedTuple):
    role: str  # "system", "assistant" for all that a model wrote, or "user" for all else
    data: bytes
    size: int
    marker: Mapping[str, Any] | None
    is_text: bool
    message: int | None  # an index, or None for the top-level system prompt
    part: int | None  # None for what is no part of its message's content


class Markers(NamedTuple):
    """The ones to add to a request."""

    field: str
    value: Json
    prefix: int | None  # bytes of blocks before the marker of a stable prefix. With 0, it follows the tools
    end: bool  # so that the conversation's next turn can read all of this one


def blocks_of(body: Mapping[str, Any]) -> Iterator[Block]:
    """Raises what reading JSON of the wrong shape raises."""
    if instructions := body.get("instructions"):
        yield Block("system", data := _bytes(instructions), len(data), None, False, None, None)
    yield from _content_blocks(body.get("system"), "system", None)
    for index, message in enumerate(_messages_in(body)):
        yield from _message_blocks(message, index)


def _message_blocks(message: Json, index: int) -> list[Block]:
    role = role_of(message)
    blocks = _content_blocks(message.get("content"), role, index)
    rest = message.get("tool_calls") if "role" in message else message
    if rest or message.get(CACHE_CONTROL):
        data, marker = unmarked(message if rest is message else {"tool_calls": rest or []})
        blocks.append(Block(role, data, len(data), message.get(CACHE_CONTROL) or marker, False, index, None))
    return blocks


def unmarked(holder: Json) -> tuple[bytes, Json | None]:
    """And its marker. Markers move from turn to turn, and are no part of what is cached."""
    return (encode(without_markers(holder)), marker_in(holder)) if has_markers(holder) else (encode(holder), None)


def with_markers(body: Json, markers: Markers) -> Json:
    """A copy with the same text. A marker with no block to stand on is left out."""
    marker, wanted = {markers.field: markers.value}, set[Block]()
    if markers.prefix == 0 and markers.field == "cache_control" and body.get("tools"):
        body = body | {"tools": [*body["tools"][:-1], body["tools"][-1] | marker]}
    elif markers.prefix and (block := _ending_at(blocks_of(body), markers.prefix)):
        wanted.add(block)
    if markers.end and (block := _last_of_user(_messages_in(body))):
        wanted.add(block)
    for block in wanted:
        body = _marked(body, block, marker)
    return body


def _ending_at(blocks: Iterator[Block], offset: int) -> Block | None:
    nearest, least, end = None, NEAR, 0
    for block in blocks:
        end += block.size
        if end >= offset + NEAR:
            break
        if block.is_text and block.role != "assistant" and abs(end - offset) < least:
            nearest, least = block, abs(end - offset)
    return nearest


def _last_of_user(messages: list[Json]) -> Block | None:
    for index in reversed(range(len(messages))):
        for block in _message_blocks(messages[index], index)[::-1]:
            if block.role == "user" and block.part is not None:
                return block
    return None


def _marked(body: Json, block: Block, marker: Json) -> Json:
    key = "messages" if "messages" in body else "input"

    def marked(content: str | list[Json]) -> list[Json]:
        kind = "text" if key == "messages" else "input_text"
        parts = [{"type": kind, "text": content}] if isinstance(content, str) else content
        return [part | marker if at == block.part else part for at, part in enumerate(parts)]

    if block.message is None:
        return body | {"system": marked(body["system"])}
    messages = [*_messages_in(body)]
    messages[block.message] = messages[block.message] | {"content": marked(messages[block.message]["content"])}
    return body | {key: messages}


def _messages_in(body: Mapping[str, Any]) -> list[Json]:
    given = body.get("messages") or body.get("input") or []
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def role_of(message: Json) -> str:
    if (role := message.get("role")) is None:  # an item of Responses
        return "user" if str(message.get("type")).endswith("_output") else "assistant"
    return "system" if role in ("system", "developer") else "assistant" if role == "assistant" else "user"


def _content_blocks(content: str | list[Json] | None, role: str, message: int | None) -> list[Block]:
    if isinstance(content, str):
        return _text_blocks(content, role, None, message, 0)
    blocks = []
    for index, part in enumerate(content or ()):
        if (kind := part.get("type")) in _TEXTS:
            marker = part.get(CACHE_CONTROL) or part.get(BREAKPOINT)
            blocks += _text_blocks(part["text"], role, marker, message, index)
        else:
            data, marker = unmarked(part)
            size = ATTACHMENT if kind in _ATTACHMENTS else len(data)
            blocks.append(Block(role, data, size, marker, False, message, index))
    return blocks


def _text_blocks(text: str, role: str, marker: Json | None, message: int | None, part: int) -> list[Block]:
    """One, or none for a blank text with no marker."""
    if role == "system":
        text = without_billing_line(text)
    if not text or text.isspace():
        return [Block(role, b"", 0, marker, False, message, part)] if marker else []
    return [Block(role, data := _bytes(text), len(data), marker, True, message, part)]


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")
