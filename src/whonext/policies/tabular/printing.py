"""A table as plain text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from whonext.core.text import counted, money
from whonext.policies.tabular.document import plain
from whonext.policies.tabular.states import LEVELS, TEAM_LEVELS, Key, State
from whonext.policies.tabular.table import Row

ROWS_SHOWN = 100
HEADINGS = ("level", "name", "state", "action", "value", "visits", "cost")
TEXT_COLUMNS = 4
WIDEST = 100  # characters; a longer cell pushes its own line out, and not the whole column


def printed(title: str, rows: Mapping[Key, Row], limit: int = ROWS_SHOWN) -> str:
    """Each row's actions, highest value first."""
    keys = sorted((key for key, row in rows.items() if row), key=_order)
    if not keys:
        return f"{title}: the table is empty"
    columns = len(HEADINGS) - (not any(level in TEAM_LEVELS for level, _, _ in keys))  # only teams have costs
    lines = [line[:columns] for line in (HEADINGS, *(line for key in keys[:limit] for line in _lines(key, rows[key])))]
    widths = [min(WIDEST, max(map(len, column))) for column in zip(*lines, strict=True)]
    text = [f"{title}: {counted(len(keys), 'row')}"]
    for line in lines:
        cells = ((str.ljust if at < TEXT_COLUMNS else str.rjust)(cell, widths[at]) for at, cell in enumerate(line))
        text.append("  ".join(cells))
    if len(keys) > limit:
        text.append(f"and {len(keys) - limit:,} more")
    return "\n".join(text)


def _order(key: Key) -> tuple[int, str, bool, list[tuple[str, bool, str | float]]]:
    level, name, state = key
    pairs = [(part, isinstance(value, str), value) for part, value in state or ()]
    return LEVELS.index(level), name or "", state is None, pairs


def _lines(key: Key, row: Row) -> Iterator[tuple[str, ...]]:
    level, name, state = key
    head: tuple[str, ...] = level, _text(name or ""), _state(state)
    for action, value in sorted(row.items(), key=lambda item: (-item[1].score, item[0])):
        score = format(value.score, ".3f" if 0.01 <= abs(value.score) < 1e9 or not value.score else ".2e")
        yield *head, _text(action), score, f"{value.visits:,.0f}", money(value.cost)
        head = "", "", ""


def _state(state: State | None) -> str:
    if not state:
        return "(any)" if state is None else "(empty)"
    return " ".join(_text(f"{name}={plain(value)}") for name, value in state)


def _text(text: str) -> str:
    """On one line, and with nothing that a terminal would obey."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
