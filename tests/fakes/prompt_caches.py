"""The vendors' prompt caches, as their guides describe them, and the bill that follows. A token is a word.

- Anthropic caches up to a marked block, for five minutes or an hour, and looks back 20 blocks from each marker.
- GPT-5.6 and later cache up to each breakpoint, and up to the end of the request, for 30 minutes.
- OpenAI's earlier models cache any prefix in steps of 128 tokens, for about five minutes, and writing is free.

A read renews an entry. Nothing under 1,024 tokens is cached.
"""

import json
import re
from dataclasses import replace
from hashlib import blake2b
from typing import NamedTuple

from tests.fakes.replies import AnthropicReply, Turn

SMALLEST, LOOKBACK, STEP = 1024, 20, 128
SECONDS = {"5m": 300, "30m": 1800, "1h": 3600}
MARKERS = ("cache_control", "prompt_cache_breakpoint")


class Rates(NamedTuple):
    """List prices, in dollars for a million tokens. An hour's entry costs twice the input rate to write."""

    input: float
    write: float
    read: float
    output: float


RATES = {
    "claude-sonnet-5-6": Rates(2, 2.5, 0.1, 10),
    "claude-haiku-4-5": Rates(1, 1.25, 0.1, 5),
    "claude-haiku-5-5": Rates(0.1, 0.125, 0.01, 0.5),
    "gpt-6.2-sol": Rates(2, 2.5, 0.1, 10),
    "gpt-6-luna": Rates(0.1, 0.125, 0.01, 0.5),
    "gpt-5.4": Rates(2.5, 2.5, 0.25, 15),
    "open-70b": Rates(0.5, 0.5, 0.5, 1),  # made up: a host that has no discount for its cache
}


class Usage(NamedTuple):
    model: str
    tokens: int
    read: int
    written: int
    is_long: bool
    output: int

    @property
    def dollars(self):
        rates, fresh = RATES[self.model], self.tokens - self.read - self.written
        write = 2 * rates.input if self.is_long else rates.write
        return (fresh * rates.input + self.written * write + self.read * rates.read + self.output * rates.output) / 1e6


class PromptCaches:
    """Give `respond` to a `FakeProvider`, or call `use` with a body to price it with no server."""

    def __init__(self, clock, answer=lambda request: "72", output_tokens=lambda: 100):
        self.clock, self.answer, self.output_tokens, self.calls = clock, answer, output_tokens, []
        self._entries = {}  # when each was last used, and its lifetime

    @property
    def bill(self):
        return sum(call.dollars for call in self.calls)

    def respond(self, request):
        used, said = self.use(request.body), self.answer(request)
        counts = {"input_tokens": used.tokens, "cached_tokens": used.read, "cache_write_tokens": used.written}
        turn = replace(Turn(said) if isinstance(said, str) else said, **counts, output_tokens=used.output)
        if not used.is_long:
            return turn
        reply = AnthropicReply(turn, request.body, used.tokens, len(self.calls)).whole()
        reply["usage"]["cache_creation"] = {"ephemeral_1h_input_tokens": used.written, "ephemeral_5m_input_tokens": 0}
        return replace(turn, body=reply)

    def use(self, body):
        model, blocks = body["model"], _blocks(body)
        is_automatic = not re.match(r"claude|gpt-(5\.[6-9]|6)", model)
        if is_automatic:
            words = " ".join(text for text, _ in blocks).split()
            blocks = [(" ".join(words[at : at + STEP]), None) for at in range(0, len(words), STEP)]
        ends = _ends(model, blocks)
        lifetimes = dict.fromkeys(range(len(blocks)), SECONDS["5m"]) if is_automatic else _breakpoints(body, blocks)
        lifetimes = {at: seconds for at, seconds in lifetimes.items() if ends[at][1] >= SMALLEST}
        reach = LOOKBACK if model.startswith("claude") else len(blocks)
        looked_at = {at for point in lifetimes for at in range(max(point - reach, 0), point + 1)}
        hit = max((at for at in looked_at if self._is_live(ends[at][0])), default=None)
        read = 0 if hit is None else ends[hit][1]
        if hit is not None:
            lifetimes = lifetimes | {hit: self._entries[ends[hit][0]][1]}
        self._entries |= {ends[at][0]: (self.clock(), seconds) for at, seconds in lifetimes.items()}
        written = 0 if is_automatic or not lifetimes else ends[max(lifetimes)][1] - read
        is_long = SECONDS["1h"] in lifetimes.values()
        self.calls.append(Usage(model, ends[-1][1], read, written, is_long, self.output_tokens()))
        return self.calls[-1]

    def _is_live(self, key):
        used, lifetime = self._entries.get(key, (0, -1))
        return self.clock() - used < lifetime


def _breakpoints(body, blocks):
    is_claude = body["model"].startswith("claude")
    field, usual = ("cache_control", "5m") if is_claude else ("prompt_cache_breakpoint", "30m")
    markers = {at: part[field] for at, (_, part) in enumerate(blocks) if part.get(field)}
    if is_claude and body.get(field):
        markers[len(blocks) - 1] = body[field]
    elif not is_claude and (body.get("prompt_cache_options") or {}).get("mode") != "explicit":
        markers.setdefault(len(blocks) - 1, {})
    return {at: SECONDS[marker.get("ttl", usual)] for at, marker in markers.items()}


def _ends(model, blocks):
    digest, tokens, ends = blake2b(model.encode()), 0, []
    for text, _ in blocks:
        digest.update(text.encode())
        tokens += len(text.split())
        ends.append((digest.digest(), tokens))
    return ends


def _blocks(body):
    """Each one's text, with the part that may hold a marker."""
    given = body.get("messages") or body["input"]
    parts = [*body.get("tools", ()), *_parts(body.get("system") or body.get("instructions"))]
    if body["model"].startswith("claude"):  # Anthropic reads Claude Code's billing line, and the model never sees it
        parts = [part for part in parts if not part.get("text", "").startswith("x-anthropic-billing-header:")]
    for message in [{"role": "user", "content": given}] if isinstance(given, str) else given:
        parts += [*_parts(message.get("content")), *message.get("tool_calls", ())] if "role" in message else [message]
    return [
        (part.get("text") or json.dumps({k: v for k, v in part.items() if k not in MARKERS}), part) for part in parts
    ]


def _parts(content):
    return [{"text": content}] if isinstance(content, str) else content or []
