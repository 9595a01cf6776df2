"""How each provider's prompt cache works, by its own documentation.

`cache_control` goes to Anthropic's models, Claude through a relay, and other makers' models at OpenRouter or Alibaba.
OpenAI's `12h` becomes an hour there, and its other lifetimes five minutes.

`prompt_cache_breakpoint` goes to GPT-5.6 and later, and to Azure deployments with a name of their own. Anthropic's
lifetimes become 30 minutes there. A marker on a tool moves to the end of the system prompt, and one on an assistant's
turn to the message before it.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from whonext.providers.prices import Price, Tokens

MarkerField = Literal["cache_control", "prompt_cache_breakpoint"]

FIVE_MINUTES, HALF_HOUR, HOUR = LIFETIMES = 300, 1800, 3600  # seconds since an entry was last written or read
USUAL_READ, USUAL_WRITE = 0.1, 1.25  # times the input rate, at both vendors
TAKES_BREAKPOINTS = re.compile(r"gpt-(5\.([6-9]|\d\d)|[6-9])")


@dataclass(frozen=True, slots=True)
class CacheRules:
    marker: MarkerField | None  # the field that marks the end of a prefix. With none, any prefix is cached
    lifetimes: tuple[int, ...]  # that a marker of ours may ask for. The first is the default
    writes_unasked: bool = False  # it writes each whole request, and charges for that, with no marker

    def marker_for(self, lifetime: int) -> dict[str, Any]:
        if self.marker == "prompt_cache_breakpoint":
            return {"mode": "explicit"}
        return {"type": "ephemeral", "ttl": "1h"} if lifetime == HOUR else {"type": "ephemeral"}

    def given(self, extra_body: Mapping[str, Any]) -> CacheRules:
        """An agent whose own settings manage the cache takes no marker of ours, which could conflict with them."""
        match extra_body:
            case {"cache_control": {"ttl": "1h"}}:
                return CacheRules(None, (HOUR,))
            case {"cache_control": {}} | {"prompt_cache_options": {"mode": "explicit"}}:
                return CacheRules(None, self.lifetimes[:1])
        return self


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


@dataclass(frozen=True)
class AgentsCache:
    """One agent's, with its prices."""

    rules: CacheRules
    price: Price
    lead: int  # bytes of its own instructions, which come before a request's
    runs_tools: bool

    def at(self, price: Price | None) -> AgentsCache:
        return self if price is None or price == self.price else replace(self, price=price)

    @cached_property
    def as_billed(self) -> AgentsCache:
        """For weighing markers. A price that names no rates for the cache is booked at its full input rate."""
        price = self.price
        if self.rules.marker is None or price.cached_input is not None:
            return self
        write = USUAL_WRITE * price.input if price.cache_write is None else price.cache_write
        return self.at(replace(price, cached_input=USUAL_READ * price.input, cache_write=write))

    @cached_property
    def read_discount(self) -> float:
        """Dollars a token, against plain input."""
        return self.input_cost(1, 0, 0, 0) - self.input_cost(1, 1, 1, 0)

    @cached_property
    def write_premiums(self) -> dict[int, float]:
        """By lifetime: dollars a token, over plain input."""
        return {each: self.input_cost(1, 0, 1, each) - self.input_cost(1, 0, 0, each) for each in self.rules.lifetimes}

    def input_cost(self, tokens: float, read: float, cacheable: float, lifetime: int) -> float:
        """Dollars. What is cacheable and is not read is written."""
        written = max(round(cacheable) - round(read), 0)
        short, long = (0, written) if lifetime == HOUR else (written, 0)
        return self.price.cost(Tokens(round(tokens), 0, round(read), short, long))
