"""One call's request and progress, shared by the event loop and the model's thread."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager

from whonext.core.errors import CallFailed
from whonext.wire.chat import Json
from whonext.wire.turn_order import with_one_system_message

DEFAULT_MAX_TOKENS = 512  # small models can repeat themselves until the context is full


class Generation:
    def __init__(self, request: Json, max_tokens: int | None = None, context_window: int | None = None) -> None:
        """The two limits are the agent's. A request can ask for fewer tokens, but not for more."""
        try:
            self.messages = with_one_system_message([_plain(message) for message in request["messages"]])
            limits = (request.get("max_completion_tokens"), request.get("max_tokens"), max_tokens)
            self.max_tokens = min((int(limit) for limit in limits if limit is not None), default=DEFAULT_MAX_TOKENS)
            self.temperature = float(request.get("temperature") or 0)
            self.top_p = float(request.get("top_p") or 1)
            stop = request.get("stop") or []
            self._stops = [str(each) for each in ([stop] if isinstance(stop, str) else stop) if each]
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise CallFailed("rejected", f"This is not a chat request: {error!r}.") from error
        if not self.messages or self.max_tokens < 1 or not 0 < self.top_p <= 1:
            raise CallFailed("rejected", "A request needs a message, max_tokens of 1 or more, and top_p from 0 to 1.")
        self.context_window = context_window
        self.abandoned = False  # set by the caller; the model stops at its next token
        self.text = ""
        self.logprobs: list[Json] | None = [] if request.get("logprobs") else None  # of the chosen tokens alone
        self.finish_reason = "length"
        self.input_tokens = 0
        self.output_tokens = 0
        self._sent = 0  # characters of `text`
        self._started: float | None = None
        self._ended: float | None = None

    @property
    def seconds(self) -> float:
        """How long the model has worked on this call so far."""
        return 0.0 if self._started is None else (self._ended or time.perf_counter()) - self._started

    @contextmanager
    def timed(self, input_tokens: int) -> Iterator[None]:
        self.input_tokens = input_tokens
        self._started = time.perf_counter()
        try:
            yield
        finally:
            self._ended = time.perf_counter()

    def advance(self, text: str, tokens: int) -> str:
        """Take the whole reply so far, and return the part of it that is new and can no longer change."""
        self.text, self.output_tokens = text, tokens
        if cuts := [text.index(stop) for stop in self._stops if stop in text]:
            self.text, self.finish_reason = text[: min(cuts)], "stop"
            return self.flush()
        # The tail may yet become a stop sequence, and U+FFFD is a character whose other bytes are still to come.
        held = max(map(len, self._stops), default=1) - 1
        return self._release(len(text.rstrip("\ufffd")) - held)

    def flush(self) -> str:
        """The text that `advance` held back."""
        return self._release(len(self.text))

    def _release(self, end: int) -> str:
        start, self._sent = self._sent, max(self._sent, end)
        return self.text[start : self._sent]


def _plain(message: Json) -> dict[str, str]:
    content = message.get("content") or ""
    text = content if isinstance(content, str) else "\n".join(part["text"] for part in content)
    return {"role": "system" if message["role"] == "developer" else message["role"], "content": text}
