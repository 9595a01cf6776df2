"""Anthropic's Messages API, behind OpenAI's shapes."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from msgspec.json import encode

from whonext.core.errors import CallFailed
from whonext.providers.endpoint import Service
from whonext.providers.hosted import MISSHAPEN, HostedModel, StreamTranslator
from whonext.providers.model import ModelSettings
from whonext.wire.chat import Json
from whonext.wire.messages_native import MESSAGES, passed_on
from whonext.wire.messages_prefix import BINDING_BETA, without_stale_thinking
from whonext.wire.messages_replies import EventRelay, EventTranslator, to_completion, with_original
from whonext.wire.messages_requests import to_messages_request
from whonext.wire.native import NATIVE, native_of

API_VERSION = "2026-10-21"  # that of the SDK whose types the translation is tested against
DEFAULT_MAX_TOKENS = 8192  # the API requires a limit, and every model since Claude 3.5 allows this one
CACHE_WRITE = 1.25  # times the input rate, at Anthropic

_BETA = "anthropic-beta"


class AnthropicModel(HostedModel):
    service = Service(
        base_url="https://api.anthropic.com",
        path="/v1/messages",
        base_url_env="ANTHROPIC_BASE_URL",
        key_env="ANTHROPIC_API_KEY",
        headers=lambda key: {"anthropic-version": API_VERSION, **({"Authorization": f"Bearer {key}"} if key else {})},
    )
    image_tokens = 6000  # larger pictures are scaled down to 4,784 tokens at most
    protocol = MESSAGES
    option_groups = ("output_config",)

    def __init__(self, settings: ModelSettings) -> None:
        if (price := settings.price) is not None and price.cache_write is None:
            settings = replace(settings, price=replace(price, cache_write=CACHE_WRITE * price.input))
        super().__init__(settings)
        # The SDK's base URL has no /v1, and OpenAI's has. Accept either habit.
        url = self.endpoint.url
        self.endpoint.url = url.with_path(url.path.replace("/v1/v1/messages", "/v1/messages"), keep_query=True)

    def output_limit(self, request: Json) -> int:
        thinking = self.settings.extra_body.get("thinking") or request.get("thinking")
        budget = thinking.get("budget_tokens") if isinstance(thinking, dict) else None
        return super().output_limit(request) or DEFAULT_MAX_TOKENS + (budget if isinstance(budget, int) else 0)

    def unfit(self, request: Json) -> str | None:
        try:
            self.body(request, stream=False)
        except CallFailed as error:
            return str(error)
        except MISSHAPEN:
            return "the request is not a valid chat request"
        return super().unfit(request)

    def worst_case(self, request: Json, timeout: float | None) -> float:
        native = native_of(request, MESSAGES)
        if native is not None and b'"ttl":"1h"' in encode(native.body):  # its chat request has no cache markers
            request = request | {"cache_control": {"ttl": "1h"}}
        if native is None:
            with suppress(*MISSHAPEN):  # `chat` rejects it without sending it
                request = self._with_thinking(request)
        return super().worst_case(request, timeout)

    def body(self, request: Json, stream: bool) -> Json:
        name, limit = self.settings.name, self.output_limit(request)
        if (native := native_of(request, MESSAGES)) is None:
            binds = "bound_thinking" in self.adapter.quirks(request)
            body = to_messages_request(self._with_thinking(request), name, limit, system_turns=binds)
        else:
            body = passed_on(native, name, limit)
        return {**body, "stream": True} if stream else body

    def finished(self, request: Json, body: Json) -> Json:
        body, native = super().finished(request, body), native_of(request, MESSAGES)
        ours = native is None or native.instructions or native.prompt_varies  # the start of this request, or the last
        return without_stale_thinking(body) if ours and "bound_thinking" in self.adapter.quirks(request) else body

    def headers(self, request: Json, body: Json) -> Mapping[str, str]:
        headers = super().headers(request, body)
        if "block_binding" not in (body.get("thinking") or ()) or BINDING_BETA in headers.get(_BETA, ""):
            return headers
        return {**headers, _BETA: f"{headers.get(_BETA, '')},{BINDING_BETA}".lstrip(",")}

    def completion(self, reply: Json, request: Json) -> Json:
        completion = to_completion(reply)
        return with_original(completion, reply) if NATIVE in request else completion

    def stream(self, request: Json) -> StreamTranslator:
        return (EventRelay if NATIVE in request else EventTranslator)()

    def _with_thinking(self, request: Json) -> Json:
        """A tool loop must send signed thinking back, but most OpenAI clients drop fields that they don't know."""
        return request | {"messages": self.adapter.carried.with_signed_thinking(request["messages"])}
