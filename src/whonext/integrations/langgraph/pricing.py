"""What each LangChain model costs: the user's price, or else the price list's."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.language_models import BaseLanguageModel
from yarl import URL

from whonext.core.errors import ConfigError
from whonext.providers.prices import TYPICAL_TOKENS, Price, parse_price
from whonext.providers.tiers import tier_of
from whonext.wire.chat import Json

PriceSpec = Mapping[str, float] | Mapping[str, Mapping[str, float]]  # one price, or one for each model's name
Rates = Callable[[Json], Price]  # by tier

_TYPICAL_SECONDS = 6.0
_ADDRESS_FIELDS = ("openai_api_base", "anthropic_api_url", "api_base", "base_url")
_SELLERS = {  # by LangChain's name for the provider
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com",
    "google_genai": "https://generativelanguage.googleapis.com",
    "groq": "https://api.groq.com",
    "mistral": "https://api.mistral.ai",
    "deepseek": "https://api.deepseek.com",
    "xai": "https://api.x.ai",
}


class Prices:
    def __init__(self, spec: PriceSpec | None) -> None:
        given: Any = spec
        by_model = isinstance(spec, Mapping) and spec and all(isinstance(each, Mapping) for each in spec.values())
        self._for_all = None if spec is None or by_model else parse_price(given)
        self._by_model = {name: parse_price(price) for name, price in given.items()} if by_model else {}
        self._listed: dict[tuple[str, str, str], Rates] = {}
        self._addresses: dict[tuple[str, str], str] = {}

    def typical_cost(self, model: BaseLanguageModel[Any]) -> float:
        """Dollars for a call of ordinary size. Raises `ConfigError` for a model with no price."""
        tags: Mapping[str, Any] = getattr(model, "_get_ls_params", dict)()
        fields = dict(vars(model))
        if client := getattr(model, "root_client", None):  # OpenAI's SDK may take its address from the environment
            fields["openai_api_base"] = client.base_url
        provider, name = _identity(tags, type(model).__name__)
        self._addresses[provider, name] = _address(fields) or ""
        return self.of(tags, fields, type(model).__name__)(tier_asked(fields)).cost(TYPICAL_TOKENS, _TYPICAL_SECONDS)

    def of(self, tags: Mapping[str, Any], fields: Mapping[str, Any], kind: str) -> Rates:
        """`tags` are what LangChain tells tracers about a call, and `fields` are the model's settings."""
        provider, name = _identity(tags, kind)
        if (price := self._by_model.get(name, self._for_all)) is not None:
            return lambda _tier: price
        url = _address(fields) or self._addresses.get((provider, name)) or _SELLERS.get(provider)
        if url is None:
            raise ConfigError(f'no price is known for {name!r}. Set price={{"input": 0.15, "output": 0.60}} or so.')
        if (provider, name, url) not in self._listed:
            from whonext.providers.price_list import Listing  # slow to import

            self._listed[provider, name, url] = Listing(provider, name, url).price
        return self._listed[provider, name, url]


def tier_asked(*settings: Mapping[str, Any]) -> Json:
    """By a model's settings, and then by a call's. Each may hold fields that go into the request as they are."""
    return tier_of(*(part for each in settings for part in (each.get("model_kwargs"), each, each.get("extra_body"))))


def _identity(tags: Mapping[str, Any], kind: str) -> tuple[str, str]:
    return str(tags.get("ls_provider")), str(tags.get("ls_model_name") or kind)


def _address(fields: Mapping[str, Any]) -> str | None:
    """Without its login or query, since it is quoted in messages."""
    url = URL(str(next(filter(None, map(fields.get, _ADDRESS_FIELDS)), "")))
    return str(url.with_user(None).with_query(None)).rstrip("/") if url.host else None
