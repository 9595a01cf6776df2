"""What every provider implements. Requests and replies have the shape of OpenAI's chat completions."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import msgspec

from whonext.core.errors import CallFailed, ConfigError
from whonext.providers.prices import Price
from whonext.providers.prompt_cache import CacheRules
from whonext.wire.chat import Json, OnChunk

KeyFunction = Callable[[], str | Awaitable[str]]

_HEADER_NAME = re.compile(r"(?!(host|content-(length|type|encoding)|transfer-encoding|connection)$)[\w-]+", re.I | re.A)
# whonext sets these, or a worst case rests on them.
_OWN_FIELDS = re.compile(r"model|messages|input|tools|n|stream(_options)?|max_(completion_|output_)?tokens")


@dataclass(frozen=True, slots=True)
class ModelSettings:
    """What the user said about one model. None means that the setting was left out."""

    provider: str
    name: str
    base_url: str | None = field(default=None, repr=False)  # may hold a password
    api_key_env: str | None = field(default=None, repr=False)  # may be a key, pasted by mistake
    price: Price | None = None
    max_tokens: int | None = None
    context_window: int | None = None
    supports_tools: bool | None = None
    supports_images: bool | None = None
    api_key: KeyFunction | None = field(default=None, repr=False)
    extra_headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    extra_body: Mapping[str, Any] = field(default_factory=dict, repr=False)
    is_upstream: bool = False  # the app was written for this address, whatever its host

    def __post_init__(self) -> None:
        if self.api_key is not None and (not callable(self.api_key) or self.api_key_env):
            raise ConfigError("api_key is a function that returns a key. For a fixed key, set api_key_env alone.")
        try:
            headers = msgspec.convert(self.extra_headers, dict[str, str])
            msgspec.json.encode(body := msgspec.convert(self.extra_body, dict[str, Any]))
        except (TypeError, msgspec.ValidationError):
            raise ConfigError("extra_headers is a table of text, and extra_body a table of JSON data.") from None
        for name, text in headers.items():
            if not (_HEADER_NAME.fullmatch(name) and text.isascii() and text.isprintable()):
                raise ConfigError(f"extra_headers can't hold {name!r:.40}: whonext sets it, or it is not plain ASCII.")
        if own := next(filter(_OWN_FIELDS.fullmatch, body), None):
            raise ConfigError(f"extra_body can't hold {own}, which whonext sets. The agent has its own max_tokens.")
        for key, value in (("max_tokens", self.max_tokens), ("context_window", self.context_window)):
            if value is not None and (type(value) is not int or value < 1):
                raise ConfigError(f"{key} = {value!r} is not a number of tokens. Set a whole number, 1 or more.")


@dataclass(slots=True)
class Meter:
    """What calls have cost so far. The caller holds it, so it outlives a failure, a time-out or a cancellation."""

    cost: float = 0.0  # dollars
    input_tokens: int = 0
    output_tokens: int = 0
    estimated: bool = False
    cached_tokens: int = 0  # this and the next are parts of the input
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0  # part of the output
    price: Price | None = None  # of the latest call, at the tier that served it


class Model(Protocol):
    """One model at one endpoint."""

    @property
    def typical_cost(self) -> float | None:
        """Dollars for a call of ordinary size, from the price alone."""

    @property
    def price(self) -> Price:
        """For a request that asks for no other tier."""

    @property
    def cache(self) -> CacheRules | None:
        """None where the provider's prompt cache makes no difference to the bill."""

    @property
    def protocol(self) -> str | None:
        """The protocol whose requests it can be sent as they came, besides chat completions."""

    @property
    def takes_logprobs(self) -> bool:
        """False where a request for log probabilities is known to be refused."""

    def unfit(self, request: Json) -> str | None:
        """Why this model can't take the request, or None if it can as far as is known. Cheap, and does no I/O."""

    def unpriced(self, request: Json) -> str | None:
        """What the request would be billed for beyond the known price, such as a web search, or None."""

    def worst_case(self, request: Json, timeout: float | None) -> float:
        """The most that the request can cost: its input, and as much output as its limit allows."""

    def learn(self, request: Json, failed: CallFailed, started: float) -> bool:
        """Take note of a failed call, begun at that monotonic time. True if another try would now be different."""

    async def chat(self, request: Json, meter: Meter, on_chunk: OnChunk | None = None) -> Json:
        """Make one attempt, and return the whole completion. With `on_chunk`, stream it there as well.

        Adds to `meter` however the call ends. Raises `CallFailed`. Time limits and retries are the caller's.
        """
