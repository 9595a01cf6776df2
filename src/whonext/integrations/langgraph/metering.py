"""Counting every model call that a runnable makes, and stopping one that runs away."""

from __future__ import annotations

import re
import threading
from dataclasses import dataclass
from time import perf_counter
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult

from whonext.core.errors import CallFailed
from whonext.integrations.langgraph.pricing import Prices, Rates, tier_asked
from whonext.providers.prices import Tokens
from whonext.providers.sizes import BYTES_PER_TOKEN
from whonext.providers.tiers import tier_of
from whonext.providers.usage import reported_tokens
from whonext.wire.chat import Json

RAN_AWAY = "it had not finished after max_model_calls ({})"

_REPEATS = re.compile(r"^(\w{1,32}?)\1+$")


@dataclass(slots=True)
class Spent:
    cost: float = 0.0  # dollars
    input_tokens: int = 0
    output_tokens: int = 0
    estimated: bool = False
    calls: int = 0
    seconds: float = 0.0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0


@dataclass(slots=True)
class _ModelCall:
    rates: Rates
    tier: Json  # that was asked for, until the reply names one
    sent: int  # bytes, for where the provider reports no usage
    start: float
    streamed: int = 0  # bytes


class TokenMeter(BaseCallbackHandler):
    """For one step. LangChain hands it down to every model, in subgraphs and tools too."""

    raise_error = True  # so that a call with no price, or past a limit, is never sent
    run_inline = True

    def __init__(self, prices: Prices, spent: Spent, max_calls: int, max_cost: float | None) -> None:
        self.spent = spent
        self._prices, self._max_calls, self._max_cost = prices, max_calls, max_cost
        self._open: dict[UUID, _ModelCall] = {}
        self._lock = threading.Lock()

    def on_chat_model_start(self, serialized: dict[str, Any], messages: list[list[BaseMessage]], **run: Any) -> None:
        self.on_llm_start(serialized, [message.text for batch in messages for message in batch], **run)

    def on_llm_start(self, serialized: dict[str, Any], prompts: list[str], **run: Any) -> None:
        model = serialized or {}
        fields = model.get("kwargs") or {}
        rates = self._prices.of(run.get("metadata") or {}, fields, str(model.get("name")))
        tier = tier_asked(fields, run.get("invocation_params") or {})
        with self._lock:
            if self.spent.calls >= self._max_calls:
                raise CallFailed("error", RAN_AWAY.format(self._max_calls))
            if self._max_cost is not None and self.spent.cost > 0 and self.spent.cost >= self._max_cost:
                raise CallFailed("error", f"it had not finished after spending its max_cost (${self._max_cost:g})")
            self.spent.calls += 1
            self._open[run["run_id"]] = _ModelCall(rates, tier, sum(map(_size, prompts)), perf_counter())

    def on_llm_new_token(self, token: Any, **run: Any) -> None:
        if call := self._open.get(run["run_id"]):
            call.streamed += _size(token)

    def on_llm_end(self, response: LLMResult, **run: Any) -> None:
        if call := self._open.pop(run["run_id"], None):
            reported, call.tier = _reported(response), call.tier | _served(response)
            self._add(call, reported or _estimated(call.sent, _written(response)), estimated=not reported)

    def on_llm_error(self, error: BaseException, **run: Any) -> None:
        call = self._open.pop(run["run_id"], None)
        if call is None:
            return
        # OpenAI's SDK raises over a structured reply that was cut off, and that reply was billed.
        completion = getattr(error, "completion", None)
        if usage := getattr(completion, "usage", None):
            call.tier |= tier_of(vars(completion))
            self._add(call, reported_tokens(usage.model_dump()))
        elif call.streamed or "Timeout" in type(error).__name__:
            self._add(call, _estimated(call.sent, call.streamed), estimated=True)

    def _add(self, call: _ModelCall, tokens: Tokens, *, estimated: bool = False) -> None:
        with self._lock:
            self.spent.estimated |= estimated
            self.spent.cost += call.rates(call.tier).cost(tokens, perf_counter() - call.start)
            self.spent.input_tokens += tokens.input
            self.spent.output_tokens += tokens.output
            self.spent.cached_tokens += tokens.cached
            self.spent.cache_write_tokens += tokens.cache_write + tokens.cache_write_1h
            self.spent.reasoning_tokens += tokens.reasoning


def _first_message(response: LLMResult) -> BaseMessage | None:
    """Each of a call's several choices repeats the usage of the whole call."""
    return getattr(next((generation for batch in response.generations for generation in batch), None), "message", None)


def _served(response: LLMResult) -> Json:
    """OpenAI names the tier beside the usage, and Anthropic inside it."""
    message = _first_message(response)
    about = {**(response.llm_output or {}), **(message.response_metadata if message else {})}
    served = tier_of(about, about.get("usage"))
    if "service_tier" in served:  # LangChain joins the texts of a stream's chunks, so it may be there several times
        served["service_tier"] = _REPEATS.sub(r"\1", served["service_tier"])
    details = (getattr(message, "usage_metadata", None) or {}).get("input_token_details") or {}
    counted_under = next((tier for tier in ("priority", "flex") if tier in details), None)
    return tier_of(served, {"service_tier": counted_under})


def _reported(response: LLMResult) -> Tokens | None:
    usage = getattr(_first_message(response), "usage_metadata", None)
    if not usage:
        tokens = reported_tokens((response.llm_output or {}).get("token_usage"))
        return tokens if any(tokens) else None
    details = {**(usage.get("input_token_details") or {}), **(usage.get("output_token_details") or {})}

    def count(suffix: str) -> int:
        """OpenAI's service tiers put their name in front of a detail's."""
        return sum(value or 0 for key, value in details.items() if key.endswith(suffix))

    long_write = count("ephemeral_1h_input_tokens")
    write = max(count("cache_creation") - long_write, count("ephemeral_5m_input_tokens"))
    reasoning = count("reasoning")
    output = max(usage["output_tokens"], usage["total_tokens"] - usage["input_tokens"], reasoning)
    tokens = Tokens(usage["input_tokens"], output, count("cache_read"), write, long_write, reasoning)
    return tokens if any(tokens) else None


def _written(response: LLMResult) -> int:
    return sum(
        _size(generation.text) + _size(getattr(getattr(generation, "message", None), "tool_calls", None) or "")
        for batch in response.generations
        for generation in batch
    )


def _estimated(sent: int, written: int) -> Tokens:
    return Tokens(-(-sent // BYTES_PER_TOKEN), -(-written // BYTES_PER_TOKEN))


def _size(content: object) -> int:
    return len(str(content).encode(errors="replace"))
