"""How each provider's prompt cache works, by its own documentation."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

from whonext.providers.prices import Price

MarkerField = Literal["cache_control", "prompt_cache_breakpoint"]

FIVE_MINUTES, HALF_HOUR, HOUR = LIFETIMES = 300, 1800, 3600  # seconds since an entry was last written or read
TAKES_BREAKPOINTS = re.compile(r"gpt-(5\.([6-9]|\d\d)|[6-9])")


@dataclass(frozen=True, slots=True)
class CacheRules:
    marker: MarkerField | None  # the field that marks the end of a prefix. With none, any prefix is cached
    lifetimes: tuple[int, ...]  # that a marker of ours may ask for. The first is the default
    writes_unasked: bool = False  # it writes each whole request, and charges for that, with no marker


ANTHROPIC = CacheRules("cache_control", (FIVE_MINUTES, HOUR))
OPENAI = CacheRules("prompt_cache_breakpoint", (HALF_HOUR,), writes_unasked=True)
AUTOMATIC = CacheRules(None, (FIVE_MINUTES,))  # the least that OpenAI's earlier models keep one for


def rules_of(provider: str, name: str, price: Price) -> CacheRules | None:
    """None where a cache makes no difference to the bill."""
    if price.hour is not None or not price.input:
        return None
    if provider == "anthropic":
        return ANTHROPIC
    if TAKES_BREAKPOINTS.match(name.lower().rpartition("/")[2]):
        return OPENAI
    return AUTOMATIC if price.cached_input is not None and price.cached_input < price.input else None
