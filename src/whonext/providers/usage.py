"""Reads the tokens to pay for, and any billed cost, from a completion's `usage`."""

from __future__ import annotations

from typing import Any

from whonext.providers.prices import Tokens
from whonext.providers.quirks import BILLS_IN_DOLLARS


def reported_tokens(usage: object) -> Tokens:
    """A count that is missing, or is no count, reads as 0."""
    prompt = _count(usage, "prompt_tokens")
    output = _count(usage, "completion_tokens")
    if prompt:
        # OpenAI counts reasoning inside completion_tokens. Some compatible servers count it only in the total.
        output = max(output, _count(usage, "total_tokens") - prompt)
    cached = _count(usage, "prompt_tokens_details", "cached_tokens") or _count(usage, "prompt_cache_hit_tokens")
    written = _count(usage, "prompt_tokens_details", "cache_write_tokens")
    written_1h = min(written, _count(usage, "prompt_tokens_details", "cache_write_1h_tokens"))
    reasoning = _count(usage, "completion_tokens_details", "reasoning_tokens")
    return Tokens(prompt, max(output, reasoning), min(cached, prompt), written - written_1h, written_1h, reasoning)


def billed_cost(usage: object, host: str) -> float | None:
    """OpenRouter's, which `is_byok` gives away behind a relay. Another server's `cost` may be in any unit."""
    if not isinstance(usage, dict) or not (BILLS_IN_DOLLARS.search(host) or "is_byok" in usage):
        return None
    parts: list[Any] = [usage.get("cost")]
    if usage.get("is_byok"):  # then that is only its fee, and the user's own provider bills the rest
        details = usage.get("cost_details")
        parts.append(details.get("upstream_inference_cost") if isinstance(details, dict) else None)
    return float(sum(parts)) if all(type(part) in (int, float) and 0 <= part < 1e6 for part in parts) else None


def _count(value: Any, *path: str) -> int:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return int(value) if type(value) in (int, float) and 0 < value < 2**40 else 0
