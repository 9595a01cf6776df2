"""A client's Responses request as a chat request, with a note of what that can't hold."""

from __future__ import annotations

from typing import Any

from msgspec.json import encode

from whonext.core.errors import InputError
from whonext.wire.cache_markers import joined, marker_of, set_apart
from whonext.wire.chat import Json
from whonext.wire.errors import MISSHAPEN
from whonext.wire.responses_items import call_id_of, is_ours, unsealed
from whonext.wire.responses_tools import Tools

_ALIKE = ("model", "stream", "temperature", "top_p", "user", "safety_identifier", "service_tier", "metadata")
_TRANSLATED = ("input", "instructions", "tools", "tool_choice", "parallel_tool_calls", "text", "reasoning")
_OURS = ("max_output_tokens", "previous_response_id", "store", "include")
# These steer OpenAI's bookkeeping, allow it something, or limit its own tools. They promise nothing about the reply.
_HINTS = ("stream_options", "client_metadata", "storage_routing", "truncation", "max_tool_calls")
_CACHE_HINTS = ("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options")
_KNOWN = frozenset(_ALIKE + _TRANSLATED + _OURS + _HINTS + _CACHE_HINTS)
_ROLES = ("user", "assistant", "system", "developer")


def items_of(body: Json) -> list[Json]:
    given = body.get("input")
    if isinstance(given, str):
        return [{"role": "user", "content": given}]
    if given is None or (isinstance(given, list) and all(isinstance(item, dict) for item in given)):
        return given or []
    raise InputError("input must be text, or a list of items", param="input")


class Translation:
    """`items` are the whole conversation, of which the first `recalled` came from the store and not from the client."""

    def __init__(self, body: Json, items: list[Json], recalled: int = 0) -> None:
        self.tools, self.lost = Tools(), next((key for key in body if key not in _KNOWN and body[key]), None)
        self.request: Json = {key: body[key] for key in _ALIKE if body.get(key) is not None}
        self.messages: list[Json] = []  # without the instructions
        self.replied = (0, 0)  # how many messages come before the last reply, and how many items up to its end
        self.marked: Json = {}  # the request's fields, with its cache markers
        self._attachments: list[Json] = []
        param: str | int = "tools"
        try:
            for tool in body.get("tools") or ():
                self.tools.add(tool)
            for index, item in enumerate(items):
                param = index - recalled
                self._add(item, index)
            self._attach()
            for param, translate in _OPTIONS.items():
                if body.get(param) is not None:
                    translate(self, body[param])
        except MISSHAPEN as error:
            param = param if isinstance(param, str) else f"input[{param}]"
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:200]
            raise InputError(f"{param} is malformed: {cause}", param=param) from None
        self._finish(body)

    def _finish(self, body: Json) -> None:
        self.lost = self.lost or self.tools.lost
        if not isinstance(instructions := body.get("instructions"), str | None):
            raise InputError("instructions must be text", param="instructions")
        messages = [{"role": "system", "content": instructions}, *self.messages] if instructions else self.messages
        if not (messages or self.lost):
            raise InputError("input must be text, or a list of one or more items", param="input")
        self.request["messages"] = messages or [{"role": "user", "content": ""}]  # the provider holds the prompt
        if self.tools.functions:
            self.request["tools"] = self.tools.functions
            if body.get("parallel_tool_calls") is False:
                self.request["parallel_tool_calls"] = False
        elif self.request.get("tool_choice") in ("auto", "none"):  # chat refuses it without tools
            del self.request["tool_choice"]
        self.request, marked = set_apart(self.request)
        if marked:
            self.messages = self.request["messages"][1:] if instructions else self.request["messages"]
        self.marked |= marked

    def _add(self, item: Json, index: int) -> None:
        kind = item.get("type") or ("message" if "role" in item or "id" not in item else "item_reference")
        if kind == "message" and item["role"] not in _ROLES:
            raise ValueError(f"a role is one of {', '.join(_ROLES)}")
        if kind == "message" and item["role"] != "assistant":
            self._attach()
            self.messages.append({"role": item["role"], **self._content(item["content"])})
        elif kind == "additional_tools":
            for tool in item["tools"]:
                self.tools.add(tool)
        elif kind in ("function_call_output", "custom_tool_call_output"):
            self._add_result(item)
        elif kind.endswith(("_output", "_response")):
            self.lost = f"an item of the type {kind!r:.40}"
            self.messages.append({"role": "tool", "tool_call_id": item.get("call_id"), "content": kind})
        elif kind != "reasoning" or is_ours(item):  # a provider's reasoning can be read by that provider alone
            self._attach()
            if not self.messages or self.messages[-1]["role"] != "assistant":
                self.messages.append({"role": "assistant", "content": None})
            self._extend(self.messages[-1], kind, item)
            self.replied = (len(self.messages) - 1, index + 1)

    def _extend(self, reply: Json, kind: str, item: Json) -> None:
        if kind == "message":
            content = item["content"]
            texts = (part["refusal" if part["type"] == "refusal" else "text"] for part in content)
            reply["content"] = (reply["content"] or "") + (content if isinstance(content, str) else "".join(texts))
        elif kind == "reasoning":
            if blocks := unsealed(item):
                reply["thinking_blocks"] = blocks
            elif text := "".join(part["text"] for part in item.get("summary") or ()):
                reply["reasoning_content"] = text
            reply["content"] = reply["content"] or ""
        elif kind in ("function_call", "custom_tool_call"):
            arguments = item["arguments"] if kind == "function_call" else encode({"input": item["input"]}).decode()
            _add_call(reply, item["call_id"], self.tools.name_of(item), arguments)
        else:
            self.lost = f"an item of the type {kind!r:.40}"
            if id := call_id_of({**item, "type": kind}):
                _add_call(reply, id, kind, "{}")

    def _add_result(self, item: Json) -> None:
        """A chat tool message holds only text, so its images and files follow it in a user's message."""
        result = self._content(item["output"])
        if isinstance(parts := result["content"], list):
            others = [part for part in parts if part["type"] != "text"]
            self._attachments += [{"type": "text", "text": f"From the tool call {item['call_id']}:"}, *others]
            result = joined([part for part in parts if part["type"] == "text"], "\n")
            result["content"] = result["content"] or "See below."
        self.messages.append({"role": "tool", "tool_call_id": item["call_id"], **result})

    def _attach(self) -> None:
        if self._attachments:
            self.messages.append({"role": "user", "content": self._attachments})
            self._attachments = []

    def _content(self, content: str | list[Json]) -> Json:
        if isinstance(content, str):
            return {"content": content}
        if not isinstance(content, list):
            raise TypeError("content is text, or a list of parts")
        return joined([self._part(part) | marker_of(part) for part in content], "\n")

    def _part(self, part: Json) -> Json:
        kind = part["type"]
        if kind in ("input_text", "output_text"):
            return {"type": "text", "text": "" + part["text"]}
        if kind == "input_image":
            if not part.get("image_url"):
                self.lost = "an image's file_id"
            detail = {"detail": part["detail"]} if part.get("detail") in ("low", "high") else {}
            return {"type": "image_url", "image_url": {"url": part.get("image_url"), **detail}}
        if kind == "input_audio":
            return part
        if kind != "input_file" or not part.get("file_data"):
            self.lost = "a file's id or URL" if kind == "input_file" else f"content of the type {kind!r:.40}"
        return {"type": "file", "file": {key: part[key] for key in ("filename", "file_data") if part.get(key)}}

    def _limit(self, limit: Any) -> None:
        if type(limit) is not int or not 1 <= limit <= 10**9:
            raise ValueError("it must be a whole number, 1 or more")
        self.request["max_completion_tokens"] = limit

    def _choice(self, choice: Any) -> None:
        if isinstance(choice, str):
            self.request["tool_choice"] = choice
        elif choice["type"] in ("function", "custom"):
            self.request["tool_choice"] = {"type": "function", "function": {"name": self.tools.name_of(choice)}}
        elif choice["type"] == "allowed_tools" and not self.tools.lost:
            allowed = {self.tools.name_of(tool) for tool in choice["tools"]}
            self.tools.functions = [tool for tool in self.tools.functions if tool["function"]["name"] in allowed]
            self.request["tool_choice"] = choice.get("mode") or "auto"
            if not self.tools.functions:
                self.lost = "this tool_choice"
        else:
            self.lost = "this tool_choice"

    def _text(self, text: Json) -> None:
        form = text.get("format") or {"type": "text"}
        if form["type"] == "json_schema":
            schema = {key: value for key, value in form.items() if key != "type" and value is not None}
            self.request["response_format"] = {"type": "json_schema", "json_schema": schema}
        elif form["type"] != "text":
            self.request["response_format"] = form
        if text.get("verbosity") not in (None, "medium"):
            self.request["verbosity"] = text["verbosity"]

    def _reasoning(self, reasoning: Json) -> None:
        if reasoning.get("effort"):
            self.request["reasoning_effort"] = reasoning["effort"]
        if reasoning.get("mode") not in (None, "standard") or reasoning.get("experimental"):
            self.lost = "this mode of reasoning"

    def _include(self, include: list[str]) -> None:
        if "message.output_text.logprobs" in include:
            self.lost = "a request for log probabilities"

    def _cache(self, options: Json) -> None:
        if options.get("prewarm"):
            self.request["prompt_cache_options"] = options
        elif shared := {key: options[key] for key in ("mode", "ttl") if options.get(key)}:
            self.marked["prompt_cache_options"] = shared


_OPTIONS = {
    "max_output_tokens": Translation._limit,
    "tool_choice": Translation._choice,
    "text": Translation._text,
    "reasoning": Translation._reasoning,
    "include": Translation._include,
    "prompt_cache_options": Translation._cache,
}


def _add_call(reply: Json, id: str, name: str, arguments: str) -> None:
    call = {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
    reply.setdefault("tool_calls", []).append(call)
