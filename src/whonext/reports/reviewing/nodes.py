"""Text as a tree to draw: Markdown, JSON by field, and tool calls. What a user or a model wrote is only ever a leaf."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from whonext.core.text import encodable
from whonext.scoring.wrapping import unfenced
from whonext.wire.chat import Json

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

LONGEST_PARSED = 100_000  # characters; longer text is shown as it was written
DEEPEST = 16  # levels of nesting; so is deeper text

Tag = Literal[
    "plain",  # text as it was written
    "paragraph",
    "heading",
    "quote",
    "list",
    "item",  # `value` is its bullet or number
    "listing",  # a block of code
    "rule",
    "table",
    "row",
    "head",
    "cell",
    "strong",
    "emphasis",
    "struck",
    "code",
    "link",  # `value` is an http address
    "image",  # `value` is a data address
    "fields",
    "field",  # a name, then a value
    "call",  # a name, then the arguments
    "name",
    "note",  # our own words
    "fold",  # `value` says what is in it
    "mark",  # what the other reply lacks
]


class Node(Struct, omit_defaults=True):
    tag: Tag
    children: list[Node | str] = []
    value: str | None = None


_WEB_ADDRESS = re.compile(r"https?://", re.IGNORECASE)
_INLINE_IMAGE = re.compile(r"data:image/(?:png|jpe?g|gif|webp);base64,", re.IGNORECASE)
_LOOKS_LITERAL = re.compile(r"|true|false|null|\[\]|\{\}|-?[\d.]+|\s.*|.*\s", re.DOTALL)
_CONTAINERS: dict[str, Tag] = {
    "paragraph_open": "paragraph",
    "heading_open": "heading",
    "blockquote_open": "quote",
    "bullet_list_open": "list",
    "ordered_list_open": "list",
    "table_open": "table",
    "tr_open": "row",
    "th_open": "head",
    "td_open": "cell",
    "strong_open": "strong",
    "em_open": "emphasis",
    "s_open": "struck",
}


class _TooDeep(ValueError):
    pass


class _Number(str):
    """As it was written, so that 1.10 stays 1.10."""


class _Object(list[tuple[str, object]]):
    """Its fields as they were written, with any that is repeated."""


_JSON = json.JSONDecoder(object_pairs_hook=_Object, parse_int=_Number, parse_float=_Number, parse_constant=_Number)


def plain(text: str) -> Node:
    return Node("plain", [text])


def note(text: str) -> Node:
    return Node("note", [text])


def written(text: str) -> list[Node]:
    """What a model wrote: JSON by field, or else Markdown."""
    if len(text) > LONGEST_PARSED:
        return [plain(text)]
    bare = unfenced(text).strip()
    if fields := _fields(bare):
        return [fields] if bare == text.strip() else [note("In a code fence:"), fields]
    try:
        return [each for each in _tree(_markdown().parse(text)) if isinstance(each, Node)]
    except _TooDeep:
        return [plain(text)]


def data(text: str) -> Node:
    """A tool's arguments or result: JSON by field, or else as it was written."""
    return _fields(text) or plain(text)


def call(made: Json) -> Node:
    return Node("call", [Node("name", [made["name"]]), data(made["arguments"])])


def image(address: str) -> Node:
    """Fetching a remote one would tell its host who is reading, and when."""
    if _INLINE_IMAGE.match(address):
        return Node("image", value=address)
    if address.lower().startswith("data:"):
        return note("An image of a kind that is not shown.")
    return note(f"An image that is not fetched: {address}")


def _fields(text: str) -> Node | None:
    if len(text) > LONGEST_PARSED or not text.lstrip().startswith(("{", "[")):
        return None
    try:
        return _value(_JSON.decode(text), 0)
    except (ValueError, RecursionError):
        return None


def _value(value: object, depth: int) -> Node:
    if depth > DEEPEST:
        raise _TooDeep
    match value:
        case _Object() if not value:
            return Node("code", ["{}"])
        case list() if value:
            named = value if isinstance(value, _Object) else [(str(at), each) for at, each in enumerate(value, 1)]
            pairs = ((Node("name", [encodable(name)]), _value(each, depth + 1)) for name, each in named)
            return Node("fields", [Node("field", [*pair]) for pair in pairs])
        case _Number():
            return Node("code", [str(value)])
        case str():  # with quotes where it could be taken for a value of another type
            return plain(encodable(f'"{value}"' if _LOOKS_LITERAL.fullmatch(value) else value))
    return Node("code", [json.dumps(value)])


@cache
def _markdown() -> MarkdownIt:
    from markdown_it import MarkdownIt

    # A reference's definition would not be drawn, and a rater must see all that was said.
    parser = MarkdownIt("commonmark", {"html": False, "maxNesting": 2 * DEEPEST})
    return parser.enable(["table", "strikethrough"]).disable("reference")


def _tree(tokens: Iterable[Token]) -> list[Node | str]:
    open_nodes = [Node("plain")]
    for token in tokens:
        if len(open_nodes) > DEEPEST:  # further down, the parser drops text
            raise _TooDeep
        if token.nesting > 0:
            open_nodes.append(_opened(token))
        elif token.nesting == 0:
            open_nodes[-1].children += _leaves(token)
        else:
            closed = open_nodes.pop()
            open_nodes[-1].children += _closed(closed, token)
    return open_nodes[0].children


def _opened(token: Token) -> Node:
    if token.type == "list_item_open":
        return Node("item", value=f"{token.info}." if token.info else "•")
    if token.type == "link_open":
        return Node("link", value=str(token.attrs["href"]))
    return Node(_CONTAINERS.get(token.type, "plain"))


def _closed(node: Node, token: Token) -> list[Node | str]:
    if token.type in ("thead_close", "tbody_close"):
        return node.children
    if node.tag != "link":
        return [node]
    # Where a link leads is part of the reply, and may be what is wrong with it.
    address = [] if token.markup == "autolink" else [f" ({node.value})"]
    return [node, *address] if _WEB_ADDRESS.match(node.value or "") else [*node.children, *address]


def _leaves(token: Token) -> list[Node | str]:
    match token.type:
        case "inline":
            return _tree(token.children or ())
        case "fence" | "code_block":
            return [Node("listing", [token.content.removesuffix("\n")])]
        case "code_inline":
            return [Node("code", [token.content])]
        case "softbreak" | "hardbreak":
            return ["\n"]
        case "hr":
            return [Node("rule")]
        case "image":
            return [f"{token.content} ", image(str(token.attrs["src"]))]
    return [token.content] if token.content else []
