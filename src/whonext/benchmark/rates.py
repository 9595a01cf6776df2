"""The prices of the models that a log names, and of the cheapest that could stand in for each. No key is needed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from whonext.core.errors import ConfigError
from whonext.datasets.logs.calls import LoggedCall
from whonext.providers.price_list import Listing, provider_of
from whonext.providers.prices import TYPICAL_TOKENS, Price
from whonext.providers.prompt_cache import ANTHROPIC, USUAL_WRITE, AgentsCache, rules_of
from whonext.providers.tiers import tier_of
from whonext.providers.upstream import CLEARLY_CHEAPER, MAX_NAME, Lineup
from whonext.wire.chat import Json


class Model(NamedTuple):
    name: str
    price: Callable[[Json], Price]  # for a service tier
    cache: AgentsCache | None
    cheapest: Model | None = None

    def cost(self, call: LoggedCall) -> float | None:
        return None if call.tokens is None else self.price(tier_of(call.request, call.reply)).cost(call.tokens)


class Rates:
    """`configured` has prices by an agent's `model`, such as "openai:large". It is for models that the list lacks."""

    def __init__(self, configured: Mapping[str, Price]) -> None:
        own = (_configured(spec, price) for spec, price in configured.items() if price.hour is None)
        self._configured = {model.name: model for model in own}
        self.model = lru_cache(maxsize=1000)(self._find)

    def cost(self, call: LoggedCall) -> float | None:
        return model.cost(call) if (model := self.model(call.model)) else None

    def _find(self, name: str | None) -> Model | None:
        if name is None or len(name) > MAX_NAME:
            return None
        if provider := provider_of(name):
            bare = name.split("/", 1)[-1]
            with suppress(ConfigError):  # it is not priced by tokens
                others = (each.model for each in Lineup(provider).candidates(bare) if not each.reasoning_effort)
                cheapest = next((_listed(provider, other) for other in others), None)
                return _listed(provider, bare)._replace(cheapest=cheapest)
        if (model := self._configured.get(name)) is None:
            return None
        cheapest = min(self._configured.values(), key=_typical_cost)
        is_cheaper = _typical_cost(cheapest) < CLEARLY_CHEAPER * _typical_cost(model)
        return model._replace(cheapest=cheapest if is_cheaper else None)


def _listed(provider: str, name: str) -> Model:
    return _model(provider, name, Listing(provider, name, None).price)


def _configured(spec: str, price: Price) -> Model:
    provider, _, name = spec.partition(":")
    if rules_of(provider, name, price) is ANTHROPIC and price.cache_write is None:
        price = replace(price, cache_write=USUAL_WRITE * price.input)
    return _model(provider, name.strip(), lambda _tier: price)


def _model(provider: str, name: str, price: Callable[[Json], Price]) -> Model:
    if (rules := rules_of(provider, name, price({}))) is None:
        return Model(name, price, None)
    return Model(name, price, AgentsCache(rules, price({}), lead=0, runs_tools=False).as_billed)


def _typical_cost(model: Model) -> float:
    return model.price({}).cost(TYPICAL_TOKENS)
