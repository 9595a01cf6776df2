"""What a request that is passed on could cost at list prices, and what it did."""

from __future__ import annotations

import json
import math
import re
from contextlib import suppress
from functools import partial
from typing import Any

from genai_prices import Usage

from whonext.providers.price_list import rates_for
from whonext.providers.sizes import BYTES_PER_TOKEN
from whonext.providers.stateless import Billing, RelayRequest
from whonext.providers.tiers import possible_tiers, tier_of
from whonext.providers.upstream import Upstream
from whonext.wire.chat import Json

DEFAULT_MAX_TOKENS = 16  # of a legacy completion

Counts = dict[str, Any]  # by genai-prices' names for units

_USAGE = re.compile(rb'"usage"\s*:\s*(?=\{)')  # never inside a JSON string, whose quotes are escaped
_TIER = re.compile(rb'"service_tier"\s*:\s*"(\w{1,32})"')
_LONGEST_USAGE = 4096  # bytes


class Bill:
    """It reads the reply as that passes, and keeps only the usage and the tier."""

    def __init__(self, upstream: Upstream, request: RelayRequest) -> None:
        self._request, self._billing = request, request.operation.billing
        self._free = self._billing is Billing.FREE
        self._rates_at = partial(rates_for, upstream.provider, request.model, upstream.address)
        self._served: Json = {}
        self._usage: Json = {}
        self._tail, self._events = b"", 0

    def worst_case(self) -> float:
        """Infinite if it has no price or no bound. No token is shorter than a byte."""
        if self._free:
            return 0.0
        bound = self._bound(bytes_per_token=1)
        return max(self._cost(bound, tier) or math.inf for tier in possible_tiers(self._request.fields))

    def read(self, received: bytes) -> None:
        seen = self._tail + received
        for found in _USAGE.finditer(seen):
            with suppress(ValueError, RecursionError):  # the rest of it may be yet to come
                text = seen[found.end() : found.end() + _LONGEST_USAGE].decode("latin-1")
                self._usage = json.JSONDecoder().raw_decode(text)[0]
        for found in _TIER.finditer(seen):
            self._served = {"service_tier": found[1].decode()}
        self._tail = seen[-_LONGEST_USAGE:]
        self._events += received.count(b"data: {")

    def total(self) -> tuple[float | None, bool]:
        """Dollars, or None if there is no telling, and whether that is an estimate."""
        if self._free:
            return 0.0, False
        tier = tier_of(self._request.fields, self._served, self._usage)
        if (cost := self._cost(self._reported(), tier)) is not None:
            return cost, False
        likely = self._bound(BYTES_PER_TOKEN)
        if self._billing is Billing.COMPLETION and self._events:  # a stream has an event for each token
            likely = {"input_tokens": self._input_tokens(BYTES_PER_TOKEN), "output_tokens": self._events}
        cost = self._cost(likely, tier)
        return cost, cost is not None and self._billing is not Billing.SPEECH

    def _cost(self, counts: Counts, tier: Json) -> float | None:
        """A sum of nothing means that the model is priced in other units than these."""
        if (rates := self._rates_at(tier)) is None:
            return None
        try:
            return float(rates.calc_price(Usage(**counts))["total_price"]) or None
        except (ValueError, TypeError, ArithmeticError):
            return None

    def _input_tokens(self, bytes_per_token: int) -> int:
        return math.ceil(len(self._request.body) / bytes_per_token)

    def _bound(self, bytes_per_token: int) -> Counts:
        """From the request alone. Empty if that sets no limit."""
        fields, input_tokens = self._request.fields, self._input_tokens(bytes_per_token)
        if not fields:
            return {}
        if self._billing is Billing.INPUT:
            return {"input_tokens": input_tokens}
        if self._billing is Billing.SPEECH and isinstance(fields.get("input"), str):
            return {"input_characters": len(fields["input"])}
        limit, *choices = fields.get("max_tokens", DEFAULT_MAX_TOKENS), fields.get("n") or 1, fields.get("best_of") or 1
        if self._billing is not Billing.COMPLETION or not all(_is_count(each) for each in (limit, *choices)):
            return {}
        prompt = fields.get("prompt")
        is_batch = isinstance(prompt, list) and not all(map(_is_count, prompt))  # numbers are the tokens of one prompt
        prompts = len(fields["prompt"]) if is_batch else 1
        if fields.get("suffix"):  # which each prompt is given
            input_tokens *= prompts
        return {"input_tokens": input_tokens, "output_tokens": limit * max(choices) * prompts}

    def _reported(self) -> Counts:
        usage = self._usage
        details = usage.get("input_tokens_details") or usage.get("input_token_details")  # transcriptions have no "s"
        inputs, outputs = (
            each if isinstance(each, dict) else {} for each in (details, usage.get("output_tokens_details"))
        )
        output = usage.get("output_tokens", usage.get("completion_tokens"))
        counts: Counts = {
            "input_tokens": usage.get("input_tokens", usage.get("prompt_tokens")),
            "cache_read_tokens": inputs.get("cached_tokens"),
            "cache_write_tokens": inputs.get("cache_write_tokens"),
            "input_image_tokens": inputs.get("image_tokens"),
            "input_audio_tokens": inputs.get("audio_tokens"),
            "output_tokens": output,
            "output_image_tokens": outputs.get("image_tokens", output) if self._billing is Billing.IMAGE else None,
            "audio_seconds": usage.get("seconds"),
            "input_audio_seconds": usage.get("seconds"),
        }
        return {unit: count for unit, count in counts.items() if type(count) in (int, float) and 0 < count < 2**40}


def _is_count(value: object) -> bool:
    return type(value) is int and value >= 0
