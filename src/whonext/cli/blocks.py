"""Drawing a report's blocks in a terminal."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import assert_never

from whonext.cli.terminal import say, say_table, say_wrapped
from whonext.reports.blocks import Answer, Block, Heading, Paragraph, Table

INDENT = "  "
NARROWEST = 8  # cells, below which a column of words is not folded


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
    from rich.cells import cell_len, chop_cells

    widths = [max(map(cell_len, column)) for column in zip(table.headings, *table.rows, strict=True)]
    room = shutil.get_terminal_size().columns - len(INDENT) * (len(widths) - 1)
    while sum(widths) > room and (widest := max(widths[: table.left])) > NARROWEST:
        widths[widths.index(widest)] -= 1

    def line(cells: Sequence[str]) -> str:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True)]
        return INDENT.join(cell + gaps[at] if at < table.left else gaps[at] + cell for at, cell in enumerate(cells))

    for row, note in zip((table.headings, *table.rows), ("", *table.notes), strict=True):
        for cells in zip_longest(*map(chop_cells, row, widths), fillvalue=""):
            say(line(cells).rstrip())
        if note:
            say_wrapped(note, prefix=2 * INDENT)
