"""List prices from genai-prices. Importing this takes about a second, so only a model with no `price` does."""

from __future__ import annotations

import logging
import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, Provider, TieredPrices

from whonext.core.errors import ConfigError
from whonext.providers.prices import PRICE_FORMS, Price
from whonext.providers.tiers import tier_of
from whonext.wire.chat import Json

log = logging.getLogger("whonext")

_RATES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok")
_SNAPSHOT_SUFFIX = re.compile(r"(-0|-latest|-\d{8}|-\d{4}-\d\d-\d\d)$")
_warned: set[tuple[str, str]] = set()  # providers and URLs for which one warning has covered every model


class Listing:
    """One model's entry in the list. With no `url`, it is the provider's own."""

    def __init__(self, provider: str, name: str, url: str | None) -> None:
        found = _find(provider, name, url)
        rates = found.get_prices(datetime.now(UTC)) if found else None
        if found is None or rates is None or rates.input_mtok is None or rates.output_mtok is None:
            raise ConfigError(f"no price is known for {name!r} at {url}. Set {PRICE_FORMS}.")
        self._model = found
        self.context_window = found.context_window
        # The library's own sum takes 150 µs a call. Its rates change by the date or the time of day.
        self._price_at = lru_cache(maxsize=16)(self._read_price)

    def price(self, request: Json) -> Price:
        return self._price_at(int(time.time()) // 60, tuple(tier_of(request).items()))

    def _read_price(self, minute: int, options: tuple[tuple[str, str], ...]) -> Price:
        rates = self._model.get_prices(datetime.fromtimestamp(minute * 60, UTC), dict(options))
        tiered = [rate for key in _RATES if isinstance(rate := getattr(rates, key), TieredPrices)]
        starts = sorted({tier.start for rate in tiered for tier in rate.tiers})
        return _flatten(rates, 0, tuple((start, _flatten(rates, start + 1)) for start in starts))


def rates_for(provider: str, name: str, url: str, request: Json) -> ModelPrice | None:
    """In any unit, for a model that need not be one for chat."""
    found = _find(provider, name, url)
    return found.get_prices(datetime.now(UTC), tier_of(request)) if found else None


def provider_of(model: str) -> str | None:
    """Going by its name alone, which may begin with the provider's and a slash, as gateways write it."""
    with suppress(LookupError):
        return get_snapshot().find_provider_model(model, None, "litellm", None)[0].id
    return None


def warn_once(provider: str, url: str) -> None:
    """In place of a warning for each model at this URL."""
    if _seller(url) is None and (provider, url) not in _warned:
        _warned.add((provider, url))
        log.warning("Using %s's list prices at %s. If it charges others, the costs shown are wrong.", provider, url)


def _flatten(rates: ModelPrice, input_tokens: int, tiers: tuple[tuple[int, Price], ...] = ()) -> Price:
    def rate(key: str) -> float | None:
        value = getattr(rates, key)
        if isinstance(value, TieredPrices):
            value = next((tier.price for tier in reversed(value.tiers) if input_tokens > tier.start), value.base)
        return None if value is None else float(value)

    fresh, output, cached, write, write_1h = map(rate, _RATES)
    fee = (rate("requests_kcount") or 0.0) / 1000
    return Price(fresh or 0.0, output or 0.0, cached, write, cache_write_1h=write_1h, request=fee, tiers=tiers)


def _seller(url: str) -> Provider | None:
    # Modal's addresses also serve its users' own deployments, which are billed by time.
    sellers = (seller for seller in get_snapshot().providers if seller.id != "modal")
    return next((seller for seller in sellers if re.match(seller.api_pattern, url)), None)


def _find(provider: str, name: str, url: str | None) -> ModelInfo | None:
    """A price belongs to a model at a seller, so the URL decides whose list applies."""
    sellers = get_snapshot().providers
    name = name.lower()
    if url is None:
        return next((each.find_model(name, all_providers=sellers) for each in sellers if each.id == provider), None)
    if known := _seller(url):
        return known.find_model(name, all_providers=sellers)
    # An unknown host is a relay to the provider, or the user's own server. The list matches by prefix, and would
    # take a fine-tune named after a hosted model for that model. So only a closed model's exact name counts here.
    model = next((seller.find_model(name) for seller in sellers if seller.id == provider), None)
    if model is None or "-oss" in name or _SNAPSHOT_SUFFIX.sub("", name) != _SNAPSHOT_SUFFIX.sub("", model.id):
        return None
    if (provider, url) not in _warned:
        log.warning(
            "Using %s's list price for %r at %s. If it costs something else there, set price.", provider, name, url
        )
    return model
