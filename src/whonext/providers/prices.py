"""What a model costs, and the arithmetic from tokens or seconds to dollars."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from whonext.core.errors import ConfigError

MAX_RATE = 1e12  # so that no cost overflows
PRICE_FORMS = (
    "price = { input = 0.15, output = 0.60 } in dollars per million tokens "
    "(cached_input and cache_write are optional), or price = { hour = 0.50 } for a model priced by its time"
)


class Tokens(NamedTuple):
    """One call's tokens, split as they are billed."""

    input: int = 0  # all of it: the three cache counts are parts of this
    output: int = 0  # reasoning included
    cached: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0  # not part of cache_write
    reasoning: int = 0


TYPICAL_TOKENS = Tokens(input=500, output=300)  # for an agent's typical cost, before it has been called


@dataclass(frozen=True, slots=True)
class Price:
    """Dollars per million tokens, or with `hour`, dollars for an hour of calls."""

    input: float = 0.0
    output: float = 0.0
    cached_input: float | None = None  # None: as input
    cache_write: float | None = None  # None: as input
    hour: float | None = None
    cache_write_1h: float | None = None  # None: twice input, which is Anthropic's rule
    request: float = 0.0  # dollars a call, beside its tokens
    tiers: tuple[tuple[int, Price], ...] = ()  # ascending; past that many input tokens, the whole call has that price

    def cost(self, tokens: Tokens, seconds: float = 0.0) -> float:
        """Dollars for one call."""
        if self.hour is not None:
            return self.hour * seconds / 3600
        for start, tier in reversed(self.tiers):
            if tokens.input > start:
                return tier.cost(tokens)
        fresh = max(0, tokens.input - tokens.cached - tokens.cache_write - tokens.cache_write_1h)
        per_million = (
            fresh * self.input
            + tokens.cached * (self.input if self.cached_input is None else self.cached_input)
            + tokens.cache_write * (self.input if self.cache_write is None else self.cache_write)
            + tokens.cache_write_1h * (2 * self.input if self.cache_write_1h is None else self.cache_write_1h)
            + tokens.output * self.output
        )
        return self.request + per_million / 1e6

    def ceiling(self, input: float, output: float, seconds: float, *, long_cache: bool = False) -> float:
        """The most that a call within these bounds can cost. A bound may be infinite."""
        if self.hour is not None:
            return _times(self.hour, seconds) / 3600
        rates = [self.input, self.cached_input or 0.0, self.cache_write or 0.0]
        if long_cache:
            rates.append(self.cache_write_1h or 2 * self.input)
        base = self.request + (_times(max(rates), input) + _times(self.output, output)) / 1e6
        reached = (tier for start, tier in self.tiers if input > start)
        return max([base, *(tier.ceiling(input, output, seconds, long_cache=long_cache) for tier in reached)])


def _times(rate: float, amount: float) -> float:
    return rate * amount if rate else 0.0  # free stays free without a bound, where 0 × inf would be NaN


def parse_price(price: Mapping[str, float]) -> Price:
    """Check the `price` setting. Raises `ConfigError`."""
    keys = set(price) if isinstance(price, Mapping) else set()
    if keys != {"hour"} and keys - {"cached_input", "cache_write"} != {"input", "output"}:
        raise ConfigError(f"price = {price!r} is not a price. Set {PRICE_FORMS}.")
    for key, value in price.items():
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= MAX_RATE:
            raise ConfigError(f"price.{key} = {value!r:.60} is not an amount of dollars. Set 0 to {MAX_RATE:g}.")
    rates: dict[str, Any] = dict(price)
    return Price(**rates)
