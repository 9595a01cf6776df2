"""What all models behind HTTP share: limits, one attempt at a call, and its cost however it ends."""

from __future__ import annotations

import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import ClassVar, NamedTuple, Protocol

from msgspec.json import decode, encode

from whonext.core.errors import CallFailed
from whonext.providers.adapter import Adapter, Api, Fitted, marker_field
from whonext.providers.endpoint import Endpoint, Service
from whonext.providers.exchange import Exchange
from whonext.providers.fees import fee_in
from whonext.providers.model import Meter, ModelSettings
from whonext.providers.prices import TYPICAL_TOKENS, Price
from whonext.providers.prompt_cache import rules_of
from whonext.providers.quirks import retirement
from whonext.providers.sizes import measure, written_tokens
from whonext.providers.tiers import possible_tiers, tier_of
from whonext.providers.usage import billed_cost, reported_tokens
from whonext.wire import errors
from whonext.wire.cache_markers import BREAKPOINT, CACHE_CONTROL, order_lifetimes, with_markers_in
from whonext.wire.chat import Json, OnChunk, message_of
from whonext.wire.chat_stream import StreamAccumulator
from whonext.wire.errors import MISSHAPEN
from whonext.wire.native import NATIVE
from whonext.wire.sse import SseParser
from whonext.wire.tool_names import restore_names

log = logging.getLogger("whonext")

_TOKENS_PER_SECOND = 50  # assumed for output that we never saw
_MAX_MESSAGE = 500  # characters


class StreamTranslator(Protocol):
    """Turns one call's events into OpenAI's chunks."""

    ended: bool  # the closing event has come

    def chunks(self, event: bytes) -> list[Json]: ...


class Prepared(NamedTuple):
    """A request, ready to send."""

    asked: Json
    lessons: int  # that the adapter had learned by then
    fitted: Fitted
    body: Json  # for a reply that is not streamed


class HostedModel(ABC):
    """A wire format supplies `service`, `api`, `image_tokens` and the three abstract methods."""

    service: ClassVar[Service]
    api: ClassVar[Api]
    image_tokens: ClassVar[int]  # the most that one image can count as
    option_groups: ClassVar[tuple[str, ...]] = ()  # fields that hold several unrelated options
    protocol: str | None = None
    _latest: Prepared | None = None  # so that `unfit`, `worst_case` and `chat` prepare a request once between them

    def __init__(self, settings: ModelSettings) -> None:
        self.settings = settings
        self.endpoint = Endpoint(self.service, settings)
        self.adapter = Adapter(settings.provider, settings.name, self.endpoint.url.host or "")
        if notice := retirement(settings.name, datetime.now(UTC).date()):
            log.warning("The model %r %s. Choose a newer one.", settings.name, notice)
        self.context_window = settings.context_window
        self._price: Callable[[Json], Price]
        if (price := settings.price) is not None:
            self._price = lambda _request: price
        else:
            from whonext.providers.price_list import Listing

            listing = Listing(settings.provider, settings.name, self.endpoint.address)
            self._price = listing.price
            self.context_window = settings.context_window or listing.context_window
        self.cache = rules_of(settings.provider, settings.name, self.price)

    @abstractmethod
    def body(self, fitted: Fitted, limit: int | None) -> Json:
        """What to send. Raises `CallFailed` for a request that this format can't carry."""

    @abstractmethod
    def completion(self, reply: Json, request: Json) -> Json:
        """An unstreamed reply in OpenAI's shape."""

    @abstractmethod
    def stream(self, request: Json) -> StreamTranslator: ...

    def streaming(self, fitted: Fitted) -> Json:
        """The fields that ask for a stream."""
        return {"stream": True}

    def unseen(self, request: Json) -> Json:
        """A message as large as what the provider will read beyond this fitted request's own messages."""
        return {}

    def finished(self, fitted: Fitted, body: Json) -> Json:
        """With the agent's `extra_body`. Its option in a group leaves the others there, such as the reply's schema."""
        extra = dict(self.settings.extra_body)
        for key in self.option_groups:
            if isinstance(extra.get(key), Mapping) and body.get(key):
                extra[key] = {**body[key], **extra[key]}
        return body | extra

    def headers(self, request: Json, body: Json) -> Mapping[str, str]:
        """Beside the endpoint's own."""
        return request[NATIVE].headers if NATIVE in request else {}

    def __repr__(self) -> str:
        return f"<{self.settings.provider}:{self.settings.name} at {self.endpoint.address}>"

    @property
    def takes_logprobs(self) -> bool:
        return False

    @property
    def price(self) -> Price:
        return self._price(self._asked({}))

    @property
    def typical_cost(self) -> float:
        return self.price.cost(TYPICAL_TOKENS, TYPICAL_TOKENS.output / _TOKENS_PER_SECOND)

    def output_limit(self, request: Json) -> int | None:
        limits = (request.get("max_tokens"), request.get("max_completion_tokens"), self.settings.max_tokens)
        # To llama.cpp and Ollama, -1 means no limit, so it must not win as the smallest.
        return min((int(limit) for limit in limits if isinstance(limit, int | float) and limit >= 1), default=None)

    def prepared(self, request: Json) -> Prepared:
        """Raises `CallFailed` for a request that the model can't take, and any of MISSHAPEN."""
        latest, lessons = self._latest, self.adapter.lessons
        if latest is not None and latest.lessons == lessons and latest.asked == request:
            return latest
        fitted = self.adapter.fitted(request, self.api)
        body = self.body(fitted, self.adapter.within_its_limit(self.output_limit(request)))
        if "cache_control" in fitted.quirks and NATIVE not in fitted.request:
            order_lifetimes(body)  # only now is the order of its blocks known
        asked = request | {"messages": list(request["messages"])}
        self._latest = prepared = Prepared(asked, lessons, fitted, self.finished(fitted, body))
        return prepared

    def uncarried(self, request: Json) -> str | None:
        """Why the request can't be sent to it, whatever its size."""
        try:
            self.prepared(request)
        except CallFailed as error:
            return str(error)
        except MISSHAPEN:
            return "the request is not a valid chat request"
        return None

    def unfit(self, request: Json) -> str | None:
        self._latest = None  # a task begins here, and its caller may have changed the last one's messages in place
        if self.settings.supports_tools is False and (request.get("tools") or request.get("functions")):
            return "it does not take tools"
        if self.settings.supports_images is False or self.context_window:
            try:
                size = measure(request)
            except MISSHAPEN:
                return "the request is not a valid chat request"
            if self.settings.supports_images is False and size.images:
                return "it does not take images"
            if self.context_window and size.likely_tokens > self.context_window:
                window = f"its context window of {self.context_window:,}"
                return errors.TooLong(f"about {size.likely_tokens:,} tokens don't fit {window}")
        return self.uncarried(request)

    def learn(self, request: Json, failed: CallFailed, started: float) -> bool:
        try:
            return self.adapter.learn(request, self.output_limit(request), failed, started)
        except MISSHAPEN:
            return False

    def unpriced(self, request: Json) -> str | None:
        price = self.settings.price
        if price is not None and not (price.input or price.output):
            return None  # the user's own server, which is free or paid for by the hour
        try:
            converts = marker_field(self.adapter.quirks(request), self.api) == CACHE_CONTROL
            marked = with_markers_in(request, CACHE_CONTROL if converts else BREAKPOINT)
            return fee_in(self._asked(marked), self.settings.name, listed=price is None)
        except MISSHAPEN:
            return "a part that can't be read"

    def worst_case(self, request: Json, timeout: float | None) -> float:
        try:
            sent = request
            with suppress(CallFailed):  # a rule that was learned may lapse before the call
                sent = self.prepared(request).fitted.request
            size = measure(sent | {"messages": [*sent["messages"], unseen]} if (unseen := self.unseen(sent)) else sent)
        except MISSHAPEN:
            return 0.0  # `chat` rejects it without sending it
        if self.unpriced(request):
            return math.inf
        input = (self.context_window or math.inf) if size.files else size.most_tokens(self.image_tokens)
        limit = self.output_limit(request)  # and not one that was learned, which may lapse before the call
        output = math.inf if limit is None else limit
        if prediction := request.get("prediction"):
            output += len(encode(prediction))  # the rejected part of a prediction is billed as output
        seconds = math.inf if timeout is None else timeout
        prices = map(self._price, possible_tiers(self._asked(request)))
        output *= _choices(request)
        return max(price.ceiling(input, output, seconds, long_cache=size.long_cache) for price in prices)

    async def chat(self, request: Json, meter: Meter, on_chunk: OnChunk | None = None) -> Json:
        try:
            _, _, fitted, fields = self.prepared(request)
            self._latest = None
            body = encode(fields if on_chunk is None else fields | self.streaming(fitted))
            headers = self.headers(fitted.request, fields)
        except MISSHAPEN as error:
            raise CallFailed("rejected", f"the request is not a valid chat request ({error})") from None
        exchange, accumulator = Exchange(), StreamAccumulator()
        completion = None
        try:
            await exchange.send(self.endpoint, body, headers)
            if on_chunk is None:
                completion = self._read_whole(fitted, await exchange.read_all(), accumulator)
            else:
                completion = await self._read_stream(fitted, exchange, accumulator, on_chunk)
            self.adapter.carried.keep(request["messages"], message_of(completion))
            return completion
        except CallFailed as error:
            failure, retry_after, status = error.failure, error.retry_after, error.status
            code, param = (word and self.endpoint.redact(word) for word in (error.code, error.param))
            message = " ".join(self.endpoint.redact(str(error)).split())[:_MAX_MESSAGE]
            said = error.said and self._redacted(error.said)
        finally:
            exchange.close()
            if exchange.billed_since is not None:
                seconds = time.monotonic() - exchange.billed_since
                self._charge(meter, request, completion or accumulator.completion(), seconds, whole=bool(completion))
        # Raised out here so that it has no __context__: aiohttp's errors hold the request's headers.
        raise CallFailed(
            failure,
            f"{self.endpoint.address}: {message}",
            retry_after=retry_after,
            status=status,
            code=code,
            param=param,
            said=said,
        )

    def _asked(self, request: Json) -> Json:
        """The agent's `extra_body` may name a tier, or something with a fee."""
        return {**request, **self.settings.extra_body}

    def _redacted(self, said: Mapping[str, object]) -> Json:
        details = encode(said.get("details")).decode()
        kept = said if self.endpoint.redact(details) == details else {}
        return {**kept, "message": self.endpoint.redact(str(said["message"]))}

    def _read_whole(self, fitted: Fitted, body: bytes, accumulator: StreamAccumulator) -> Json:
        try:
            reply = decode(body)
            if reply.get("error"):
                raise errors.reported(reply)
            completion = self.completion(reply, fitted.request)
            accumulator.add({"usage": completion.get("usage")})  # a reply that is thrown away is billed all the same
            if fitted.aliases:
                restore_names(completion, fitted.aliases)
            return _checked(completion)
        except MISSHAPEN:
            raise CallFailed("outage", f"the reply is not a completion: {body.decode(errors='replace')}") from None

    async def _read_stream(
        self, fitted: Fitted, exchange: Exchange, accumulator: StreamAccumulator, on_chunk: OnChunk
    ) -> Json:
        reader, stream = SseParser(), self.stream(fitted.request)
        while not stream.ended and (received := await exchange.read()):
            for event in reader.feed(received):
                try:
                    chunks = stream.chunks(event)
                    for chunk in chunks:
                        if fitted.aliases:
                            restore_names(chunk, fitted.aliases)
                        accumulator.add(chunk)
                except MISSHAPEN:
                    raise CallFailed("outage", f"an event is not a chunk: {event.decode(errors='replace')}") from None
                for chunk in chunks:
                    if chunk.pop("usage", None) is None or chunk.get("choices"):
                        await on_chunk(chunk)
                if stream.ended:
                    break
        if not (stream.ended or accumulator.finished):
            raise CallFailed("outage", "the stream ended before the reply did")
        await exchange.linger()
        try:
            return _checked(accumulator.completion())
        except MISSHAPEN:
            raise CallFailed("outage", "the stream held no completion") from None

    def _charge(self, meter: Meter, request: Json, completion: Json, seconds: float, *, whole: bool) -> None:
        """Add the call to the meter. What the provider didn't count is estimated, and written into `usage`."""
        usage = completion.get("usage")
        tokens = counted = reported_tokens(usage)
        if not tokens.input:
            tokens = tokens._replace(input=max(1, measure(request).likely_tokens))
        # A filter may end a call before its first token, and the words of that refusal are not the model's.
        filtered = whole and counted.input and completion["choices"][0].get("finish_reason") == "content_filter"
        if not (whole and (tokens.output or filtered)):
            output = written_tokens(completion["choices"])
            if not (whole or output):
                output = int(seconds * _TOKENS_PER_SECOND) * _choices(request)
            if (limit := self.output_limit(request)) is not None:
                output = min(output, limit * _choices(request))
            tokens = tokens._replace(output=max(tokens.output, output))
        if tokens != counted:
            total = tokens.input + tokens.output
            counts = {"prompt_tokens": tokens.input, "completion_tokens": tokens.output, "total_tokens": total}
            completion["usage"] = usage | counts if counted.input and isinstance(usage, dict) else counts
        price = self._price(tier_of(self._asked(request), completion, usage))
        billed = billed_cost(usage, self.endpoint.url.host or "")
        meter.cost += price.cost(tokens, seconds) if billed is None else billed
        meter.input_tokens += tokens.input
        meter.output_tokens += tokens.output
        meter.cached_tokens += tokens.cached
        meter.cache_write_tokens += tokens.cache_write + tokens.cache_write_1h
        meter.reasoning_tokens += tokens.reasoning
        meter.price = price
        if billed is None and price.hour is None:
            meter.estimated |= tokens != counted or not whole or bool(self.unpriced(request))


def _choices(request: Json) -> int:
    n = request.get("n")
    return max(1, int(n)) if isinstance(n, int | float) else 1


def _checked(completion: Json) -> Json:
    """Make sure of the parts that callers read without looking."""
    if not isinstance(completion["choices"], list) or not completion["choices"]:
        raise ValueError("no choices")
    for choice in completion["choices"]:
        message = choice["message"]
        if choice.get("finish_reason") == "error":
            raise errors.reported(choice.get("error") or "the model failed in mid-reply")
        content = message.setdefault("content", None)
        has_parts = isinstance(content, list) and all(isinstance(part, dict) for part in content)
        if not (has_parts or isinstance(content, str | None)):
            raise TypeError("content")
        for call in message.get("tool_calls") or ():
            if call.get("type", "function") == "function" and not isinstance(call["function"]["name"], str):
                raise TypeError("tool call")
    return completion
