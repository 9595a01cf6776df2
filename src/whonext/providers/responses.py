"""OpenAI's Responses API, behind the shapes of chat completions, and the choice between the two."""

from __future__ import annotations

import re
from dataclasses import replace

from whonext.core.errors import CallFailed
from whonext.providers import quirks
from whonext.providers.adapter import Api, Fitted
from whonext.providers.carried import TurnMemory
from whonext.providers.client_tools import is_use_of_client_tool, native_items, needs_more_than_client_tools
from whonext.providers.endpoint import Endpoint
from whonext.providers.hosted import HostedModel, StreamTranslator
from whonext.providers.model import Meter, ModelSettings
from whonext.providers.openai import OpenAIModel
from whonext.wire.cache_markers import BREAKPOINT
from whonext.wire.call_ids import RESPONSES_IDS
from whonext.wire.chat import Json, OnChunk, is_prewarm
from whonext.wire.native import NATIVE, native_of
from whonext.wire.responses_items import PROTOCOL, is_ours
from whonext.wire.responses_replies import EventTranslator, to_completion
from whonext.wire.responses_requests import passed_request, to_responses_request
from whonext.wire.tool_names import OPENAI_NAMES

LEAST_LIMIT = 16  # the API refuses a lower max_output_tokens
# By an id that is short, or is a tool's name and a count, one conversation could recall another's reasoning.
_RANDOM_ID = re.compile(r"[\w-]{12,}")
_SENT_THERE = re.compile(r"\bv1/responses\b")

_OF_ANY_SIZE = {"role": "user", "content": [{"type": "file"}]}
_SCREENSHOT = "computer_call_output"


class ResponsesModel(HostedModel):
    service = replace(OpenAIModel.service, path="/responses")
    api = Api(OPENAI_NAMES, RESPONSES_IDS, (BREAKPOINT,))
    image_tokens = OpenAIModel.image_tokens
    protocol = PROTOCOL
    option_groups = ("reasoning", "text")

    def __init__(self, settings: ModelSettings, twin: OpenAIModel | None = None) -> None:
        """A `twin` is the same model on chat completions, whose prices and rules are known already."""
        if twin is None:
            super().__init__(replace(settings, provider="openai"))
        else:
            vars(self).update(vars(twin), endpoint=Endpoint(self.service, settings))
        self._outputs = TurnMemory()

    def output_limit(self, request: Json) -> int | None:
        if NATIVE in request and is_prewarm(request[NATIVE].body) and BREAKPOINT in self.adapter.quirks(request):
            return 0  # any other model may ignore the field, and reply
        limit = super().output_limit(request)
        return limit and max(limit, LEAST_LIMIT)

    def body(self, fitted: Fitted, limit: int | None) -> Json:
        request = fitted.request
        if native := native_of(request, PROTOCOL):
            body = passed_request(native)
        else:
            body = to_responses_request(request, self._outputs.recall)
            if re.match(quirks.OPENAI_REASONS, self.settings.name) or "reasoning" in body:
                body["include"] = ["reasoning.encrypted_content"]
        body["model"] = self.settings.name
        if limit:
            body["max_output_tokens"] = min(limit, body.get("max_output_tokens") or limit)
        return body

    def completion(self, reply: Json, request: Json) -> Json:
        completion = to_completion(reply)
        self._keep(reply["output"])
        return completion | {NATIVE: reply} if NATIVE in request else completion

    def stream(self, request: Json) -> StreamTranslator:
        return EventTranslator(self._keep, passes=NATIVE in request)

    def _keep(self, output: list[Json]) -> None:
        """A tool loop should send the reasoning back, and a chat message has no place for it."""
        id = next((item["call_id"] for item in output if item.get("call_id")), "")
        thoughts = [item for item in output if item["type"] == "reasoning"]
        if _RANDOM_ID.fullmatch(id) and thoughts and all(map(_is_whole, thoughts)):
            self._outputs.keep(id, output)

    def unseen(self, request: Json) -> Json:
        if (native := native_of(request, PROTOCOL)) is None:
            calls = (message["tool_calls"][0] for message in request["messages"] if message.get("tool_calls"))
            return {"items": [self._outputs.recall(call["id"]) for call in calls]}
        items = native_items(request)
        thoughts = [item for item in items if item.get("type") == "reasoning" and not is_ours(item)]
        unbounded = native.lost and not native.only_warms and needs_more_than_client_tools(native.body)
        if unbounded or not all(map(_is_whole, thoughts)):
            return _OF_ANY_SIZE
        choice = native.body.get("tool_choice")
        narrowed = isinstance(choice, dict) and choice["type"] == "allowed_tools"  # the others are still sent
        uses = [item for item in items if is_use_of_client_tool(item)]
        return {
            "items": [*thoughts, *(item for item in uses if item["type"] != _SCREENSHOT)],
            "content": [{"type": "image_url"} for item in uses if item["type"] == _SCREENSHOT],
            "tools": native.body.get("tools") if narrowed else None,
        }


def _is_whole(reasoning: Json) -> bool:
    """Otherwise it only names what the provider has stored."""
    return bool(reasoning.get("encrypted_content") or reasoning.get("content"))


class EitherApi(OpenAIModel):
    """Chat completions, unless the request needs Responses: by our rules at OpenAI, or by a server's own word."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        self._responses = ResponsesModel(settings, self)
        name, url = settings.name, self.endpoint.url
        own = bool(quirks.HAS_RESPONSES.fullmatch(f"{url.host}{url.path}")) and not quirks.CHAT_ONLY.search(name)
        self._own = own
        self.protocol = PROTOCOL if own or (settings.is_upstream and settings.base_url is None) else None
        self._always = own and bool(quirks.RESPONSES_ONLY.match(name))
        self._with_tools = own and bool(quirks.TOOLS_NEED_RESPONSES.match(name))
        self._told: set[bool] = set()  # whether they had tools, for the requests that the server sent to Responses
        self._absent = False  # a relay passed that advice on, and has no such API itself

    @property
    def takes_logprobs(self) -> bool:
        return super().takes_logprobs and not self._always

    def unfit(self, request: Json) -> str | None:
        return self._responses.unfit(request) if self._needs_responses(request) else super().unfit(request)

    def worst_case(self, request: Json, timeout: float | None) -> float:
        if self._needs_responses(request):
            return self._responses.worst_case(request, timeout)
        return super().worst_case(request, timeout)

    def learn(self, request: Json, failed: CallFailed, started: float) -> bool:
        if failed.status in (400, 404) and _SENT_THERE.search(str(failed)) and NATIVE not in request:
            return failed.code == "use_responses"
        if self._needs_responses(request):
            return self._responses.learn(request, failed, started)
        return super().learn({key: value for key, value in request.items() if key != NATIVE}, failed, started)

    async def chat(self, request: Json, meter: Meter, on_chunk: OnChunk | None = None) -> Json:
        if self._needs_responses(request):
            try:
                return await self._responses.chat(request, meter, on_chunk)
            except CallFailed as failed:
                no_such_model = NATIVE in request and failed.code == "model_not_found"
                if self._own or no_such_model or failed.failure == "unfit" or failed.status not in (404, 405):
                    raise
                self._absent = True
        if (native := request.get(NATIVE)) is not None:  # for a server that has only chat completions
            if native.lost:
                raise CallFailed("unfit", f"{native.lost} can't be translated for it")
            request = {key: value for key, value in request.items() if key != NATIVE}
        try:
            return await super().chat(request, meter, on_chunk)
        except CallFailed as failed:
            if failed.status in (400, 404) and _SENT_THERE.search(str(failed)) and not self._absent:
                self._told.add(bool(request.get("tools")))
                failed.code = "use_responses"
            raise

    def _needs_responses(self, request: Json) -> bool:
        if (NATIVE in request and (request[NATIVE].lost or not self._absent)) or self._always:
            return True
        tools = bool(request.get("tools"))
        if tools in self._told and not self._absent:
            return True
        return tools and self._with_tools and self.adapter.effort(request) != "none"
