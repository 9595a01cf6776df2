"""OpenAI's chat completions, and the servers that copy them. Fields that we don't know pass through both ways."""

from __future__ import annotations

from msgspec.json import decode

from whonext.providers.adapter import Api, Fitted
from whonext.providers.carried import without_thinking
from whonext.providers.endpoint import Service
from whonext.providers.hosted import HostedModel, StreamTranslator
from whonext.wire import errors
from whonext.wire.cache_markers import MARKER_FIELDS, OPTIONS
from whonext.wire.chat import Json
from whonext.wire.chat_repair import StreamRepair, with_thinking_apart
from whonext.wire.errors import MISSHAPEN
from whonext.wire.tool_names import OPENAI_NAMES

_OURS = ("stream", "stream_options", "max_tokens", "max_completion_tokens")


class OpenAIModel(HostedModel):
    service = Service(
        base_url="https://api.openai.com/v1",
        path="/chat/completions",
        base_url_env="OPENAI_BASE_URL",
        key_env="OPENAI_API_KEY",
        headers=lambda key: {"Authorization": f"Bearer {key}"} if key else {},
    )
    api = Api(OPENAI_NAMES, None, MARKER_FIELDS)
    image_tokens = 50_000  # gpt-4o-mini counts up to 2,833 + 8 × 5,667, and the newest models 30,000 patches × 1.2

    @property
    def takes_logprobs(self) -> bool:
        return "logprobs" not in self.adapter.quirks({})

    def uncarried(self, request: Json) -> str | None:
        """This format carries every chat request, so none is prepared until it is to be sent."""
        try:
            return self.adapter.unfit(request, self.adapter.quirks(request))
        except MISSHAPEN:
            return None  # `chat` rejects it

    def body(self, fitted: Fitted, limit: int | None) -> Json:
        request, quirks, _ = fitted
        body = {key: value for key, value in request.items() if key not in _OURS}
        body["model"] = self.settings.name
        body["messages"] = [_message(message, "developer_role" in quirks) for message in body["messages"]]
        if body.get("n") == 1:  # the default, and OpenAI's newer models refuse it when it is spelled out
            del body["n"]
        if limit:
            body["max_completion_tokens" if "max_tokens" in quirks else "max_tokens"] = limit
        if (body.get(OPTIONS) or {}).get("ttl") == "12h":  # chat takes it only on the breakpoints, which have it by now
            body[OPTIONS] = {key: value for key, value in body[OPTIONS].items() if key != "ttl"}
        return body

    def streaming(self, fitted: Fitted) -> Json:
        if "stream_options" in fitted.quirks:
            return {"stream": True}
        options = fitted.request.get("stream_options") or {}
        return {"stream": True, "stream_options": {**options, "include_usage": True}}

    def completion(self, reply: Json, request: Json) -> Json:
        return with_thinking_apart(reply)

    def stream(self, request: Json) -> StreamTranslator:
        return _Chunks()


class _Chunks:
    def __init__(self) -> None:
        self.ended = False
        self._repair = StreamRepair()

    def chunks(self, event: bytes) -> list[Json]:
        if event.startswith(b"[DONE]"):
            self.ended = True
            return []
        chunk = decode(event)
        if chunk.get("error") or chunk.get("object") == "error":
            raise errors.reported(chunk)
        self._repair.repair(chunk)
        return [chunk]


def _message(message: Json, takes_developer: bool) -> Json:
    if message.get("role") == "developer" and not takes_developer:
        return {**message, "role": "system"}
    return without_thinking(message)
