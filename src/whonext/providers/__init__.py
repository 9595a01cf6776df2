"""The one async provider layer. `open_model` turns a string such as "openai:gpt-6-luna" into a `Model`.

Providers are called with aiohttp instead of their SDKs. That is faster, passes unknown fields through, and leaves
retries to whonext.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from whonext.core.errors import ConfigError
from whonext.providers.connections import close_connections
from whonext.providers.model import Model, ModelSettings
from whonext.providers.prices import PRICE_FORMS, Price, parse_price

__all__ = ["PROVIDERS", "close_connections", "open_model"]


def _lazily(module: str, name: str) -> Callable[[ModelSettings], Model]:
    return lambda settings: getattr(import_module(f"{__name__}.{module}"), name)(settings)


def _open_local(settings: ModelSettings) -> Model:
    if settings.price is None:
        raise ConfigError(f"a local: model has no list price. Set {PRICE_FORMS}.")
    if any((settings.base_url, settings.api_key_env, settings.api_key, settings.extra_headers, settings.extra_body)):
        remove = "base_url and api_key_env, and any other setting for a server"
        raise ConfigError(f'a local: model runs in this process. Remove {remove}, or use "openai:NAME".')
    model: Model = import_module(f"{__name__}.local").LocalModel(
        settings.name, settings.price, max_tokens=settings.max_tokens, context_window=settings.context_window
    )
    return model


PROVIDERS: dict[str, Callable[[ModelSettings], Model]] = {
    "openai": _lazily("responses", "EitherApi"),
    "openai-responses": _lazily("responses", "ResponsesModel"),
    "anthropic": _lazily("anthropic", "AnthropicModel"),
    "local": _open_local,
}


def open_model(spec: str, *, price: Mapping[str, float] | Price | None = None, **settings: Any) -> Model:
    """Check the settings, which are those of `ModelSettings`, and return the model, with no network I/O."""
    provider, _, name = spec.partition(":")
    if provider not in PROVIDERS or not name.strip():
        forms = ", ".join(f'"{known}:NAME"' for known in PROVIDERS)
        raise ConfigError(
            f"model = {spec!r} is not a known provider and a model's name. Write one of {forms}. "
            'For Ollama, vLLM or any other OpenAI-compatible server, use "openai:NAME" with base_url.'
        )
    parsed = price if price is None or isinstance(price, Price) else parse_price(price)
    return PROVIDERS[provider](ModelSettings(provider, name.strip(), price=parsed, **settings))
