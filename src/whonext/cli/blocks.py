"""Drawing a report's blocks in a terminal."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import assert_never

from whonext.cli.terminal import say, say_table, say_wrapped
from whonext.reports.blocks import Answer, Block, Heading, Paragraph, Table

INDENT = "  "


def show(blocks: Iterable[Block]) -> None:
    before: Block | None = None
    for block in blocks:
        runs_on = isinstance(before, Heading) or (isinstance(before, Paragraph) and isinstance(block, Paragraph))
        if before is not None and not runs_on:
            say()
        _show(before := block)


def _show(block: Block) -> None:
    match block:
        case Heading() | Paragraph():
            say_wrapped(block.text)
        case Answer():
            say_wrapped(f"{block.question} {block.verdict}.".lstrip())
            for line in block.evidence:
                say_wrapped(line, prefix=INDENT if block.question else "")
        case Table(notes=[_, *_]):
            _show_with_notes(block)
        case Table():
            say_table(block.headings, block.rows, left=block.left)
        case _:
            assert_never(block)


def _show_with_notes(table: Table) -> None:
    """A note spans the columns, which rich's tables can't do."""
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(table.headings, *table.rows, strict=True)]

    def line(cells: Sequence[str]) -> str:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True)]
        return INDENT.join(cell + gaps[at] if at < table.left else gaps[at] + cell for at, cell in enumerate(cells))

    say(line(table.headings))
    for row, note in zip(table.rows, table.notes, strict=True):
        say(line(row))
        say_wrapped(note, prefix=2 * INDENT)
