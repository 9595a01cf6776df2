"""Calling a model, and calling it again without what it refuses."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Literal

from whonext.core.errors import CallFailed
from whonext.providers.adapter import Kind, kind_of
from whonext.providers.model import Meter, Model
from whonext.providers.output_limits import LEAST_ROOM, stated_room
from whonext.wire.chat import Json, OnChunk, message_of
from whonext.wire.logprobs import Token, tokens_of

TOP_LOGPROBS = 5  # OpenAI allows 20, and some servers that copy it no more than this
MISSES = 3  # replies in a row without them, after which a server is taken to ignore the field

_REFUSALS = ("rejected", "denied", "unfit")  # OpenAI says 400 or 403, depending on the model


class ModelCalls:
    """A server may take a field, ignore it or refuse it, and only trying tells which."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._misses: Counter[Kind] = Counter()

    def gives_logprobs(self, request: Json) -> bool:
        return self._model.takes_logprobs and self._misses[kind_of(request)] < MISSES

    async def chat(
        self,
        request: Json,
        meter: Meter,
        on_chunk: OnChunk | None,
        reserve: Callable[[], Awaitable[None]],
        logprobs: Literal["chosen", "top"] | None,
    ) -> tuple[Json, list[Token]]:
        """The completion, and its tokens if `logprobs` are wanted. Each refused field gets one more try.

        `reserve` precedes that try. Log probabilities that we ask for on our own account are hidden from the caller,
        and never fail the call.
        """
        ours: Json = {}
        asked = request.get("logprobs") or request.get("top_logprobs") is not None
        if logprobs and not asked and self.gives_logprobs(request):
            ours = {"logprobs": True, "top_logprobs": TOP_LOGPROBS} if logprobs == "top" else {"logprobs": True}
        ours_refused = lowered = False
        while True:
            started = time.monotonic()
            try:
                completion = await self._model.chat(request | ours if ours else request, meter, on_chunk)
                break
            except CallFailed as failed:
                if limit := _limit_that_fits(request, failed, again=lowered):
                    request, lowered = request | {"max_tokens": limit}, True
                elif not self._model.learn(request, failed, started):
                    ours_refused = failed.failure in _REFUSALS or "logprob" in str(failed).lower().replace("_", "")
                    if not ours or not (ours_refused or failed.status in (500, 501)):
                        raise
                    ours = {}
            await reserve()
        tokens = tokens_of(completion) if logprobs else []
        if ours_refused:  # only now is it known that the field was the cause
            self._misses[kind_of(request)] = MISSES
        if ours:
            if message_of(completion).get("content"):
                self._misses[kind_of(request)] = 0 if tokens else self._misses[kind_of(request)] + 1
            for choice in completion["choices"]:
                if "logprobs" in choice:
                    choice["logprobs"] = None
        return completion, tokens


def _limit_that_fits(request: Json, failed: CallFailed, *, again: bool) -> int | None:
    """Where the prompt fits the context window, but not together with all the output that is allowed.

    A request with no limit of its own was sent with the agent's or the provider's.
    """
    limits = [request[key] for key in ("max_tokens", "max_completion_tokens") if (request.get(key) or 0) > 0]
    room = stated_room(str(failed)) if failed.status in (400, 422) else None
    if room is None or (limits and room >= min(limits)):
        return None
    if again:  # vLLM may stop counting a prompt at the first token too many
        room = min(room, min(limits) // 2)
    return room if room >= LEAST_ROOM else None
