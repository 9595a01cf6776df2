"""The provider that an app was written for, and which of its models may stand in for the one that a request names."""

from __future__ import annotations

import os
import re
import socket
from dataclasses import replace
from datetime import UTC, datetime
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import TYPE_CHECKING, NamedTuple

from whonext.core.errors import ConfigError
from whonext.providers import quirks
from whonext.providers.model import ModelSettings
from whonext.providers.prices import TYPICAL_TOKENS, Price

if TYPE_CHECKING:
    from yarl import URL

CLEARLY_CHEAPER = 0.7  # times the cost of a typical call
TIMEOUT = 600.0  # seconds, as long as the providers' SDKs wait
MAX_NAME = 200  # characters

# The newest model of each size below the largest, cheapest first. The price list doesn't say which are the newest.
_CURRENT = {
    "openai": ("gpt-6-luna", "gpt-6.1-terra", "gpt-6.2-sol"),
    "anthropic": ("claude-haiku-5-5", "claude-sonnet-5-6", "claude-opus-5-6"),
}
_CHAT = re.compile(r"(chat)?gpt-|o\d|codex-|claude-")
_SPECIALISED = re.compile(r"[:.]ft\b|audio|realtime|live|transcribe|tts|image|search|instruct")


class Candidate(NamedTuple):
    name: str  # of the agent
    model: str  # the provider's name for it
    reasoning_effort: str | None = None


class Lineup:
    """A provider's current models, at the prices of an address or at its own. It needs no key."""

    def __init__(self, provider: str, address: str | None = None) -> None:
        self.provider, self._sold_at = provider, address
        today = datetime.now(UTC).date()
        self._current = {
            name: price
            for name in _CURRENT.get(provider, ())
            if not quirks.retirement(name, today) and (price := self._price(name))
        }
        self.models = tuple(self._current)  # all that `candidates` can offer, but for a request's own model

    def has_price(self, model: str) -> bool:
        return self._price(model) is not None

    def candidates(self, model: str) -> list[Candidate]:
        """Cheaper models, cheapest first, and then the same model with less reasoning."""
        name = model.strip().lower()
        if not _CHAT.match(name) or _SPECIALISED.search(name) or (price := self._price(name)) is None:
            return []
        most = CLEARLY_CHEAPER * price.cost(TYPICAL_TOKENS)
        found = [
            Candidate(other, other) for other, rates in self._current.items() if rates.cost(TYPICAL_TOKENS) <= most
        ]
        if quirks.reasons_less_on_low(self.provider, name):
            found.append(Candidate(f"{model} (low effort)", model, "low"))
        return found

    def _price(self, model: str) -> Price | None:
        from whonext.providers.price_list import Listing

        try:
            return Listing(self.provider, model.strip(), self._sold_at).price({}) if len(model) <= MAX_NAME else None
        except ConfigError:
            return None


class Upstream(Lineup):
    """Reads the environment once. Raises `ConfigError` for an unknown provider, a bad address or a missing key."""

    def __init__(self, provider: str) -> None:
        if provider not in _CURRENT:
            raise ConfigError(f'upstream = {provider!r:.60} is not known. Set "openai" or "anthropic".')
        # These take a second to import, which a team with no upstream is spared.
        from whonext.providers.anthropic import AnthropicModel
        from whonext.providers.endpoint import Endpoint
        from whonext.providers.openai import OpenAIModel
        from whonext.providers.price_list import warn_once

        service = {"openai": OpenAIModel.service, "anthropic": AnthropicModel.service}[provider]
        self.key_variable, self.address_variable = service.key_env, service.base_url_env
        if not os.environ.get(self.key_variable, "").strip():
            raise ConfigError(f'upstream = "{provider}" needs a key in {self.key_variable}. Export it.')
        self.endpoint = Endpoint(replace(service, path=""), ModelSettings(provider, ""))
        self.address = self.endpoint.address
        warn_once(provider, self.address)
        super().__init__(provider, self.address)

    def url(self, path: str) -> URL:
        """For a path after /v1/. The base URL of OpenAI's SDK ends in /v1, and that of Anthropic's need not."""
        base = self.endpoint.url
        root = base.path.rstrip("/")
        if self.provider == "anthropic":
            root = f"{root.removesuffix('/v1')}/v1"
        return base.with_path(f"{root}/{path}", keep_query=True)

    def points_at(self, host: str, port: int) -> bool:
        """Whether its requests would reach a server that listens on this host and port of this machine."""
        if self.endpoint.url.port != port:
            return False
        loopback = {4: ip_address("127.0.0.1"), 6: ip_address("::1")}  # where a connection to 0.0.0.0 or :: goes
        named = _resolved(self.endpoint.url.host or "")
        targets = {loopback[each.version] if each.is_unspecified else each for each in named}
        listening = _resolved(host or "0.0.0.0")
        if any(each.is_unspecified for each in listening):
            return any(map(_is_ours, targets))
        return not targets.isdisjoint(listening)


def _resolved(host: str) -> set[IPv4Address | IPv6Address]:
    try:
        found = [ip_address(address[0]) for *_, address in socket.getaddrinfo(host, None)]
    except (OSError, UnicodeError):
        return set()
    return {getattr(each, "ipv4_mapped", None) or each for each in found}


def _is_ours(address: IPv4Address | IPv6Address) -> bool:
    """Only an address of this machine can be bound. Nothing is sent."""
    try:
        with socket.socket(socket.AF_INET6 if address.version == 6 else socket.AF_INET) as probe:
            probe.bind((str(address), 0))
    except OSError:
        return address.is_loopback
    return True
