"""Line charts as inline SVG, so that a report needs no script and no other file."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from html import escape

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 440, 230, 70, 28, 10, 40
MAX_TICKS = 5


def chart(
    title: str,
    across: str,
    xs: Sequence[float],
    lines: Mapping[str, Sequence[float]],
    form: Callable[[float], str] = "{:g}".format,
    level: tuple[str, float] | None = None,
) -> str:
    """`level` is a named value to compare the lines with."""
    values = [y for ys in lines.values() for y in ys] + ([level[1]] if level else [])
    x_ticks, y_ticks = _ticks(0, max(xs), whole=True), _ticks(min(values), max(values))

    def x_at(x: float) -> float:
        return round(LEFT + (WIDTH - LEFT - RIGHT) * (x - x_ticks[0]) / (x_ticks[-1] - x_ticks[0]), 1)

    def y_at(y: float) -> float:
        return round(HEIGHT - BOTTOM - (HEIGHT - TOP - BOTTOM) * (y - y_ticks[0]) / (y_ticks[-1] - y_ticks[0]), 1)

    def rule(y: float, kind: str) -> str:
        return f'<path class="{kind}" d="M{LEFT} {y_at(y)}H{WIDTH - RIGHT}"/>'

    parts = [rule(y, "grid") + _text(LEFT - 6, y_at(y) + 4, form(y), "end") for y in y_ticks]
    parts += [_text(x_at(x), HEIGHT - BOTTOM + 16, f"{x:,.0f}") for x in x_ticks]
    parts += [_text((LEFT + WIDTH - RIGHT) / 2, HEIGHT - 4, across), rule(level[1], "level") if level else ""]
    keys = []
    for index, (name, ys) in enumerate(lines.items()):
        points = " ".join(f"{x_at(x)},{y_at(y)}" for x, y in zip(xs, ys, strict=True))
        parts.append(f'<polyline class="line{index}" points="{points} {points.split()[-1]}"/>')
        keys.append(f'<span class="key line{index}">{escape(name)}</span>')
    keys += [f'<span class="key level">{escape(level[0])}</span>'] if level else []
    svg = f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{escape(title)}">{"".join(parts)}</svg>'
    return f"<figure><figcaption><b>{escape(title)}</b>{''.join(keys)}</figcaption>{svg}</figure>"


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'


def _ticks(low: float, high: float, *, whole: bool = False) -> list[float]:
    """Round numbers that cover the range."""
    if high - low <= 1e-9 * abs(high):
        low, high = (low - abs(low) * 0.1, high) if high else (0, 1)  # downwards, since a share ends at 100%
    least = max((high - low) / (MAX_TICKS - 1), float(whole))
    power = 10.0 ** math.floor(math.log10(least))
    step = next(power * times for times in (1, 2, 5, 10) if power * times >= least)
    return [index * step for index in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]
