"""Anthropic's Messages API, behind OpenAI's shapes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from msgspec.json import encode

from whonext.providers.adapter import Api, Fitted
from whonext.providers.endpoint import Service
from whonext.providers.hosted import HostedModel, StreamTranslator
from whonext.providers.model import ModelSettings
from whonext.providers.prompt_cache import USUAL_WRITE
from whonext.wire.billing_line import without_billing_line
from whonext.wire.cache_markers import CACHE_CONTROL
from whonext.wire.call_ids import MESSAGES_IDS
from whonext.wire.chat import Json, is_prewarm
from whonext.wire.messages_native import MESSAGES, passed_on
from whonext.wire.messages_prefix import BINDING_BETA, without_stale_thinking
from whonext.wire.messages_replies import EventRelay, EventTranslator, to_completion, with_original
from whonext.wire.messages_requests import to_messages_request
from whonext.wire.native import NATIVE, native_of
from whonext.wire.tool_names import MESSAGES_NAMES

API_VERSION = "2026-10-21"  # that of the SDK whose types the translation is tested against
DEFAULT_MAX_TOKENS = 8192  # the API requires a limit, and every model since Claude 3.5 allows this one

_BETA = "anthropic-beta"


class AnthropicModel(HostedModel):
    service = Service(
        base_url="https://api.anthropic.com",
        path="/v1/messages",
        base_url_env="ANTHROPIC_BASE_URL",
        key_env="ANTHROPIC_API_KEY",
        headers=lambda key: {"anthropic-version": API_VERSION, **({"Authorization": f"Bearer {key}"} if key else {})},
    )
    api = Api(MESSAGES_NAMES, MESSAGES_IDS, (CACHE_CONTROL,))
    image_tokens = 6000  # larger pictures are scaled down to 4,784 tokens at most
    protocol = MESSAGES
    option_groups = ("output_config",)

    def __init__(self, settings: ModelSettings) -> None:
        if (price := settings.price) is not None and price.cache_write is None:
            settings = replace(settings, price=replace(price, cache_write=USUAL_WRITE * price.input))
        super().__init__(settings)
        # The SDK's base URL has no /v1, and OpenAI's has. Accept either habit.
        url = self.endpoint.url
        self.endpoint.url = url.with_path(url.path.replace("/v1/v1/messages", "/v1/messages"), keep_query=True)

    def output_limit(self, request: Json) -> int:
        if NATIVE in request and is_prewarm(request[NATIVE].body):
            return 0
        thinking = self.settings.extra_body.get("thinking") or request.get("thinking")
        budget = thinking.get("budget_tokens") if isinstance(thinking, dict) else None
        return super().output_limit(request) or DEFAULT_MAX_TOKENS + (budget if isinstance(budget, int) else 0)

    def unseen(self, request: Json) -> Json:
        if (native := native_of(request, MESSAGES)) is None:
            return {}
        system = native.body.get("system")
        billing_line = len(encode(system)) - len(encode(without_billing_line(system)))
        is_long = b'"ttl":"1h"' in encode(native.body)  # its chat request may lack some markers
        return {"content": " " * billing_line} | ({CACHE_CONTROL: {"ttl": "1h"}} if is_long else {})

    def body(self, fitted: Fitted, limit: int | None) -> Json:
        assert limit is not None
        if native := native_of(fitted.request, MESSAGES):
            return passed_on(native, self.settings.name, limit)
        binds = "bound_thinking" in fitted.quirks
        return to_messages_request(fitted.request, self.settings.name, limit, system_turns=binds)

    def finished(self, fitted: Fitted, body: Json) -> Json:
        body, native = super().finished(fitted, body), native_of(fitted.request, MESSAGES)
        ours = native is None or native.instructions or native.prompt_varies  # the start of this request, or the last
        return without_stale_thinking(body) if ours and "bound_thinking" in fitted.quirks else body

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

    def _asked(self, request: Json) -> Json:
        """OpenAI's service tier is not sent, so it is not paid for."""
        return super()._asked({key: value for key, value in request.items() if key != "service_tier"})
