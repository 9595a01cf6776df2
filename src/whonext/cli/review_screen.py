"""Drawing a card of `whonext review`. Whatever a user or a model wrote goes through `printable`."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.rule import Rule
from rich.table import Table
from rich.text import Text

from whonext.cli.terminal import console, say
from whonext.core.text import printable
from whonext.reports.reviewing.cards import Card
from whonext.reports.reviewing.conversation import Turn
from whonext.reports.reviewing.nodes import Node, Tag, plain

NARROWEST_PAIR = 60  # columns; on a narrower screen, one reply goes under the other
NO_BREAK = "\0"  # stands for a space while a line is wrapped

_STYLES: dict[Tag, str] = {
    "heading": "bold underline",
    "head": "bold",
    "strong": "bold",
    "emphasis": "italic",
    "struck": "strike",
    "code": "cyan",
    "listing": "cyan",
    "link": "underline",
    "name": "bold",
    "note": "dim",
    "mark": "yellow",
}


def show(card: Card, *, full: bool = False, terms: bool = False) -> None:
    """`full` opens the folds, and has the replies as they were written."""
    screen = console()
    say()
    screen.print(
        Rule(_text(", ".join(filter(None, (f"Site {card.site}", card.task_type))), "bold"), style="dim", align="left")
    )
    for line in filter(None, (card.progress, card.terms if terms else None)):
        screen.print(_text(line))
    for turn in card.turns:
        say()
        screen.print(_turn(turn, "Task" if len(card.turns) == 1 else turn.speaker, full=full))
    sides = [[*card.replies]] if screen.width >= NARROWEST_PAIR else [[reply] for reply in card.replies]
    for replies in sides:
        table = Table(box=box.SQUARE, expand=True, show_lines=True)
        for reply in replies:
            table.add_column(reply.title, ratio=1, overflow="fold")
        table.add_row(*(_blocks([plain(reply.text)] if full else reply.body) for reply in replies))
        if any(reply.answer for reply in replies):
            table.add_row(*(_text(f"Answer: {reply.answer}" if reply.answer else "") for reply in replies))
        screen.print(table)
    if card.given:
        screen.print(_text(f"Rated: {card.given}. A new rating replaces it."))


def prompt(card: Card, other_keys: Mapping[str, str]) -> str:
    """No key is parted from its label."""
    keys = {verdict.key: verdict.label.lower() for verdict in card.verdicts} | dict(other_keys)
    choices = (f"[{key}] {label}".replace(" ", NO_BREAK) for key, label in keys.items())
    return textwrap.fill("  ".join((card.question, *choices)), console().width).replace(NO_BREAK, " ")


def _turn(turn: Turn, speaker: str, *, full: bool) -> RenderableType:
    label = _text(f"{speaker}: ", "bold blue")
    body = [each for node in turn.body for each in (node.children if full and node.tag == "fold" else [node])]
    match body:
        case [Node("plain" | "paragraph") as only]:
            return Text.assemble(label, _inline([only]), overflow="fold")
    return Group(label, Padding(_blocks(body), (0, 0, 0, 2), expand=False))


def _blocks(children: Iterable[Node | str], *, spaced: bool = True) -> Group:
    drawn: list[RenderableType] = []
    for child in children:
        drawn += [Text(), _block(child)] if drawn and spaced else [_block(child)]
    return Group(*drawn)


def _block(node: Node | str) -> RenderableType:
    match node:
        case Node("fold"):
            return _text(f"▸ {node.value}", "dim")
        case Node("rule"):
            return Rule(style="dim")
        case Node("quote", children):
            return _hanging([(_text(">", "dim"), _blocks(children))])
        case Node("list", items):
            return _hanging((_text(x.value or ""), _blocks(x.children, spaced=False)) for x in _nodes(items))
        case Node("fields", fields):
            return Group(*map(_block, fields))
        case Node("field", [name, Node("fields") as value]):
            return Group(_inline([name, ":"]), Padding(_block(value), (0, 0, 0, 2)))
        case Node("field", [name, value]):
            return _inline([name, ": ", value])
        case Node("call", [name, arguments]):
            return Group(_inline(["Calls ", name]), Padding(_block(arguments), (0, 0, 0, 2)))
        case Node("table", rows):  # a grid would lose text in half of a narrow screen
            return Group(*(Text(" | ").join(_inline([cell]) for cell in row.children) for row in _nodes(rows)))
    return _inline([node])


def _hanging(rows: Iterable[tuple[Text, RenderableType]]) -> Table:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for row in rows:
        grid.add_row(*row)
    return grid


def _inline(children: Iterable[Node | str], style: str = "") -> Text:
    text = _text("", style)
    for child in children:
        if isinstance(child, str):
            text.append(_text(child))
        elif child.tag == "image":
            text.append("An image, which the dashboard shows.", _STYLES["note"])
        else:
            text.append(_inline(child.children, _STYLES.get(child.tag, "")))
    return text


def _nodes(children: Sequence[Node | str]) -> list[Node]:
    return [child for child in children if isinstance(child, Node)]


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text.replace("\r\n", "\n")), style, overflow="fold")
