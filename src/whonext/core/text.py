"""Limits on the text that users and models hand us, and making it safe to keep or show."""

from __future__ import annotations

import math
import re
from collections.abc import Collection
from datetime import UTC, datetime
from decimal import ROUND_HALF_UP, Decimal, localcontext

from whonext.core.errors import InputError

MAX_LABEL = 200
MAX_TEXT = 20_000_000  # characters: about five million tokens, past every model's context

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def label(value: object, what: str) -> str:
    """A name, an id or a task type."""
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"{what} must be text that isn't empty, not {value!r:.60}")
    if len(value) > MAX_LABEL:
        raise InputError(f"{what} has {len(value):,} characters, and the limit is {MAX_LABEL}")
    if not value.isprintable():
        raise InputError(f"{what} must be one line of printable text, not {value!r:.60}")
    return str.__str__(value)


def moment(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="seconds")


def money(amount: float, sign: str = "") -> str:
    """Three significant figures at least, since one call may cost a millionth of a dollar."""
    if abs(amount) < 1e-12:  # the dust of a difference
        return "$0"
    if amount < 0:
        return f"-{money(-amount)}"
    places = min(10, max(2, 2 - math.floor(math.log10(amount))))
    with localcontext(rounding=ROUND_HALF_UP):  # of the decimal figure, as the dashboard rounds it
        whole, fraction = f"{Decimal(str(round(amount, 12))):,.{places}f}".split(".")
    return f"{sign}${whole}.{fraction.rstrip('0'):0<2}"


def roughly(amount: float) -> str:
    """Dollars that are projected from recent traffic."""
    return money(float(f"{amount:.2g}")).removesuffix(".00")


def told_apart(values: Collection[float]) -> dict[float, str]:
    """Each with three significant figures, or as many more as it takes for no two to read alike."""
    for figures in range(3, 18):
        written = {value: _significant(value, figures) for value in values}
        if len({*written.values()}) == len(written):
            break
    return written


def _significant(value: float, figures: int) -> str:
    whole = len(f"{abs(value):.0f}")  # digits, which are never rounded away
    return f"{value:,.{min(max(figures, whole), 17)}g}"


def day(time: float) -> str:
    date = datetime.fromtimestamp(time, UTC)
    return f"{date.day} {date:%b %Y}"


def ago(time: float, now: float) -> str:
    days = (datetime.fromtimestamp(now, UTC).date() - datetime.fromtimestamp(time, UTC).date()).days
    return "today" if days <= 0 else "yesterday" if days == 1 else f"{days:,} days ago"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def full_stop(words: str) -> str:
    """With one mark at the end, whether or not the words came with theirs."""
    words = words.rstrip(". \n")
    return words if words.endswith(("?", "!", "…")) else f"{words}."


def sentence(words: str) -> str:
    """With a capital and one full stop. A setting's name, such as daily_cap, keeps its case."""
    first = words[:1] if "_" in words.partition(" ")[0] else words[:1].upper()
    return full_stop(first + words[1:])


def clipped(text: str | None, most: int) -> str | None:
    """With `most` at 0, the text is hidden."""
    if text is None or not most:
        return None
    return text if len(text) <= most else f"{text[:most]}…"


def encodable(text: str) -> str:
    """Text without lone surrogates, which JSON parsers let in and UTF-8 can't hold."""
    return text if type(text) is str and text.isascii() else text.encode(errors="replace").decode()


def printable(text: str) -> str:
    """Text that can't move a terminal's cursor or reverse its writing. Line breaks and tabs stay."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], encodable(text))
