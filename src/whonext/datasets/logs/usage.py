"""Counts of tokens, under the names that providers, LangChain and LiteLLM give them."""

from __future__ import annotations

import re
from typing import Any

from whonext.datasets.logs.records import number, object_in
from whonext.providers.prices import Tokens
from whonext.wire.chat import Json

_DETAILS = [
    "prompt_tokens_details",
    "input_tokens_details",
    "input_token_details",
    "prompt_token_details",
    "cache_creation",
    "completion_tokens_details",
    "output_tokens_details",
    "output_token_details",
    "completion_token_details",
    "cache_creation_token_details",
]
_THOUSANDS = re.compile(r"[,.\s](?=\d{3}(?!\d))")


def tokens_of(usage: Any) -> Tokens | None:
    if isinstance(usage, Tokens) or not (counts := object_in(usage)):
        return usage if isinstance(usage, Tokens) else None
    for name in _DETAILS:
        if counts.get(name):
            counts = counts | object_in(counts[name])
    cached = count(counts, "cached_tokens", "cache_read_input_tokens", "cache_read", "prompt_cache_hit_tokens")
    written_1h = count(counts, "ephemeral_1h_input_tokens", "cache_write_1h_tokens")
    written = count(
        counts, "cache_write_tokens", "cache_creation_input_tokens", "cache_creation_tokens", "cache_creation"
    )
    written = max(written, count(counts, "ephemeral_5m_input_tokens") + written_1h)
    read = count(counts, "prompt_tokens", "input_tokens")
    is_anthropics = "prompt_tokens" not in counts and counts.keys() & {
        "cache_read_input_tokens",
        "cache_creation_input_tokens",
    }
    if is_anthropics or read < cached + written:  # its input leaves out the cache's tokens, and others' includes them
        read += cached + written
    reasoning = count(counts, "reasoning_tokens", "reasoning", "thinking_tokens")
    output = max(count(counts, "completion_tokens", "output_tokens"), reasoning)
    return Tokens(read, output, cached, written - written_1h, written_1h, reasoning) if read or output else None


def count(counts: Json, *names: str) -> int:
    """The first that is there and is not 0."""
    for name in names:
        if name in counts and (found := _whole_number(counts[name])) and 0 < found < 2**40:
            return int(found)
    return 0


def _whole_number(value: Any) -> float | None:
    return number(_THOUSANDS.sub("", value) if isinstance(value, str) else value)
