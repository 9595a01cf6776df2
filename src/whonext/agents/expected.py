"""Scoring a reply against an expected answer."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from numbers import Real
from typing import Literal

from whonext.core.errors import InputError
from whonext.core.task import Reply

Match = Literal["exact", "contains", "numeric"]

# A sign counts only where it isn't a hyphen or a subtraction. Commas count only as thousands.
_NUMBER = re.compile(
    r"(?:(?<![\w)])-[$€£]?)?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)(?:e[+-]?\d{1,3}(?!\d))?"
    r"(?:[/^]-?\d+)*",
    re.IGNORECASE,
)
_WRAPPING = " \"'`*“”‘’"
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # scripts that join words without spaces
_LETTER = f"[^\\W{_UNSPACED}]"
_RELATIVE_TOLERANCE = Decimal("1e-9")


def plain(text: str) -> str:
    """Short text without what doesn't change its meaning: case, spacing, quotes and a final full stop."""
    words = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return words.strip(_WRAPPING).rstrip(".!。").strip(_WRAPPING) or words


def last_number(text: str) -> Decimal | None:
    found = _NUMBER.findall(text[-10_000:].replace("−", "-"))
    if not found or "^" in found[-1] or found[-1].count("/") > 1:  # a power or a date is not its last digits
        return None
    top, _, bottom = re.sub("[,$€£]", "", found[-1]).partition("/")
    if not bottom:
        return Decimal(top)
    return Decimal(top) / Decimal(bottom) if Decimal(bottom) else None


def scorer_for(expected: object, match: str | None) -> Callable[[Reply], float]:
    """Raises now, before anything is spent, if the answer can't be matched that way."""
    if not isinstance(expected, str | Real | Decimal) or not str(expected).strip():
        raise InputError(f"expected must be text or a number, not {expected!r:.60}")
    match = match or ("exact" if isinstance(expected, str | bool) else "numeric")
    if match not in _MATCHERS:
        raise InputError(f"match must be one of {', '.join(_MATCHERS)}, not {match!r}")
    matches = _MATCHERS[match](str(expected))
    return lambda reply: float(matches(reply.text) or (reply.answer is not None and matches(str(reply.answer))))


def _exact(expected: str) -> Callable[[str], bool]:
    wanted = plain(expected)
    return lambda text: plain(text) == wanted


def _contains(expected: str) -> Callable[[str], bool]:
    """Whole words and whole numbers: "4" is not in "42", "4.5" or "-4", and "no" is not in "know"."""
    wanted = plain(expected)
    before = rf"(?<!{_LETTER})(?!(?:(?<=\d[.,/^])|(?<=(?<![\w)])[-−]))\d)" if re.match(_LETTER, wanted) else ""
    after = rf"(?!{_LETTER})(?!(?<=\d)[.,/^]\d)" if re.match(_LETTER, wanted[-1]) else ""
    pattern = re.compile(before + re.escape(wanted) + after)
    return lambda text: pattern.search(plain(text)) is not None


def _numeric(expected: str) -> Callable[[str], bool]:
    bare = expected.strip().replace("−", "-").strip("$€£% +")
    wanted = last_number(bare) if _NUMBER.fullmatch(bare) else None
    if wanted is None:
        raise InputError(f"a numeric match needs a number such as 1234.5, and expected is {expected!r:.60}")
    tolerance = 0 if wanted == wanted.to_integral_value() else abs(wanted) * _RELATIVE_TOLERANCE
    return lambda text: (found := last_number(text)) is not None and abs(found - wanted) <= tolerance


_MATCHERS = {"exact": _exact, "contains": _contains, "numeric": _numeric}
