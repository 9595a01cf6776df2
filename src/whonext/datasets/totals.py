"""The row of totals that a spreadsheet adds at the foot of a table, which is no row of data."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

MAX_FOOT = 3  # rows, such as a total and a grand total

_LABEL = re.compile(r"\*{0,2}((grand\s+)?totals?|sum):?\*{0,2}", re.IGNORECASE)
# A number with its currency or unit, a formula, a formula's error, or a dash.
_FIGURE = re.compile(
    r"[^\w\s]{0,3} ?\d[\d.,:']*(\s\d{3}[\d.,]*)*(e[+-]?\d+)?\s?([^\w\s]{1,2}|[a-z]+)?|[=#]\S+|\W+", re.I
)
_LONGEST = 40  # characters of a figure


def is_total(cells: Iterable[object]) -> bool:
    """Its first cell that isn't blank is a word such as "Total", and the rest are figures."""
    filled = (cell for cell in cells if cell is not None and not (isinstance(cell, str) and not cell.strip()))
    label = next(filled, None)
    if not (isinstance(label, str) and _LABEL.fullmatch(label.strip())):
        return False
    return all(len(text := str(cell).strip()) <= _LONGEST and _FIGURE.fullmatch(text) for cell in filled)


def without_totals(rows: Iterable[T], may_be_total: Callable[[T], bool]) -> Iterator[T]:
    """One that has data below it is data too."""
    held: list[T] = []
    for row in rows:
        if may_be_total(row):
            held.append(row)
            if len(held) > MAX_FOOT:
                yield held.pop(0)
        else:
            yield from held
            held.clear()
            yield row
