"""A client's Messages request as a chat request.

What has no equivalent is named as lost, which leaves only Anthropic's agents. It still stands in the chat request,
since a call's worst cost is read from that.
"""

from __future__ import annotations

from hashlib import sha256
from typing import Any

from msgspec.json import encode

from whonext.wire.billing_line import without_billing_line
from whonext.wire.cache_markers import joined, marker_of
from whonext.wire.chat import Json

UNSIGNED = "whonext.unsigned"
"""In place of a signature, on thinking that Anthropic did not sign. Such a block is never sent to Anthropic."""

_ALIKE = ("max_tokens", "stream", "temperature", "top_p", "top_k")
_TRANSLATED = ("model", "messages", "system", "tools", "tool_choice", "stop_sequences", "thinking", "metadata")
_OUTPUT = ("output_config", "output_format", "context_management")
_HINTS = ("cache_control", "service_tier", "diagnostics")  # they promise nothing about the reply
_KNOWN = frozenset(_ALIKE + _TRANSLATED + _OUTPUT + _HINTS)
_DEFAULTS = {"speed": "standard", "inference_geo": "global"}  # other values have other rates
_PROVIDER_RUNS = ("mcp_servers", "container", "fallbacks", "compaction")
_TOOL_CHOICES = {"auto": "auto", "none": "none", "any": "required"}
_TOOL_CHANGES = {"tool_addition": "now", "tool_removal": "no longer"}
_MAX_USER = 64  # characters, at OpenAI


class Translation:
    """Raises what reading JSON of the wrong shape raises. `place` then says where that was."""

    def __init__(self, body: Json) -> None:
        self.lost: str | None = None
        self.place = "messages"
        self._body = body
        self._chat: Json = {key: body[key] for key in _ALIKE if body.get(key) is not None} | marker_of(body)
        self._tools: list[Json] = []

    def chat_request(self) -> Json:
        body, chat = self._body, self._chat
        messages = chat["messages"] = []
        for self.place, value in body.items():
            if value is not None and self.place != "messages":
                self._field(self.place, value)
        self.place = "messages"
        if not (isinstance(turns := body["messages"], list) and turns):
            raise ValueError("no messages")
        for index, turn in enumerate(turns):
            self.place = f"messages.{index}"
            if turn["role"] == "user":
                messages += self._user(turn["content"])
            elif turn["role"] == "assistant":
                messages.append(self._assistant(turn["content"]))
            elif turn["role"] != "system":
                raise ValueError("role")
            elif turn.get("clear_at") != "next_user_message" or all(t["role"] != "user" for t in turns[index:]):
                self._output_config(turn.get("output_config") or {})
                messages += self._system(turn.get("content") or "")
        if turns[-1]["role"] == "assistant":
            self._lose("a prefilled reply")
        if self._tools:
            chat["tools"] = self._tools
        else:
            chat.pop("tool_choice", None)
        return chat

    def _lose(self, what: str) -> None:
        self.lost = self.lost or what[:100]

    def _runs(self, what: str) -> None:
        self._lose(what)
        self._tools.append({"type": f"anthropic.{what}"})

    def _field(self, key: str, value: Any) -> None:
        chat = self._chat
        match key:
            case "system":
                chat["messages"] += self._system(without_billing_line(value))
            case "tools":
                for tool in value:
                    self._tool(tool)
            case "tool_choice":
                kind = value["type"]
                named = kind == "tool" and {"type": "function", "function": {"name": value["name"]}}
                chat["tool_choice"] = named or _TOOL_CHOICES[kind]
                if value.get("disable_parallel_tool_use") and self._body.get("tools"):
                    chat["parallel_tool_calls"] = False
            case "stop_sequences" if value:
                chat["stop"] = value
            case "thinking" if budget := value.get("budget_tokens"):
                chat.setdefault("reasoning_effort", "low" if budget < 4096 else "medium" if budget < 16384 else "high")
            case "output_config":
                self._output_config(value)
            case "output_format":
                self._output_config({"format": value})
            case "metadata":
                chat["metadata"] = {name: value[name] for name in value.keys() & {"task_type", "deliberate"}}
                if user := value.get("user_id"):
                    chat["user"] = user if len(user) <= _MAX_USER else sha256(user.encode()).hexdigest()
            case "context_management":
                for edit in value.get("edits") or ():
                    if edit["type"].startswith("compact"):
                        self._runs(edit["type"])
                    elif not edit["type"].startswith("clear_thinking"):  # other agents never see that thinking
                        self._lose(edit["type"])
            case _ if key in _PROVIDER_RUNS and value:
                self._runs(key)
            case _ if key not in _KNOWN and value and value != _DEFAULTS.get(key):
                self._lose(key)
                if key in _DEFAULTS:
                    chat[key] = value

    def _output_config(self, config: Json) -> None:
        for key, value in config.items():
            if value is None:
                continue
            if key == "effort":
                self._chat["reasoning_effort"] = value
            elif key == "format":
                named = {"name": "output", "schema": value["schema"], "strict": _is_closed(value["schema"])}
                self._chat["response_format"] = {"type": "json_schema", "json_schema": named}
            else:
                self._lose(f"output_config.{key}")

    def _tool(self, tool: Json) -> None:
        if (tool.get("type") or "custom") != "custom":
            return self._runs(tool["type"])
        if tool.get("allowed_callers", ["direct"]) != ["direct"]:
            self._lose("allowed_callers")
        function = {"name": _string(tool["name"]), "parameters": tool["input_schema"]}
        if description := tool.get("description"):
            function["description"] = description
        if examples := tool.get("input_examples"):
            function["description"] = f"{description or ''}\n\nExample inputs: {encode(examples).decode()}".lstrip()
        if tool.get("strict") and _is_closed(tool["input_schema"]):
            function["strict"] = True
        self._tools.append({"type": "function", "function": function, **marker_of(tool)})

    def _system(self, content: str | list[Json]) -> list[Json]:
        return [{"role": "system", **joined(self._parts(content), "\n\n")}] if content else []

    def _user(self, content: str | list[Json]) -> list[Json]:
        if isinstance(content, str):
            return [{"role": "user", "content": content}]
        results, parts = [], []
        for block in content:
            if block["type"] != "tool_result":
                parts += self._part(block)
                continue
            if block.get("status") == "running":
                self._lose("a tool call that is still running")
            given = self._parts(block.get("content") or "")
            parts += [part for part in given if part["type"] != "text"]  # a tool's message holds only text
            texts = [part for part in given if part["type"] == "text"] or [_text("")]
            if block.get("is_error") or block.get("status") == "failed":
                texts[0]["text"] = f"Error: {texts[0]['text']}"
            texts[-1] |= marker_of(block)
            results.append({"role": "tool", "tool_call_id": _string(block["tool_use_id"]), **joined(texts, "\n\n")})
        return [*results, {"role": "user", **joined(parts, "\n\n")}] if parts or not results else results

    def _assistant(self, content: str | list[Json]) -> Json:
        if isinstance(content, str):
            return {"role": "assistant", "content": content}
        message: Json = {"role": "assistant"}
        parts: list[Json] = []
        for block in content:
            if block["type"] == "tool_use":
                function = {"name": _string(block["name"]), "arguments": encode(block["input"]).decode()}
                call = {"id": _string(block["id"]), "type": "function", "function": function, **marker_of(block)}
                message.setdefault("tool_calls", []).append(call)
            elif block.get("signature") == UNSIGNED:
                message["reasoning_content"] = message.get("reasoning_content", "") + block["thinking"]
            elif block["type"] in ("thinking", "redacted_thinking"):
                message.setdefault("thinking_blocks", []).append(block)
            else:
                parts += self._part(block)
        said = joined(parts, "")
        return message | (said if said["content"] or "tool_calls" not in message else {"content": None})

    def _parts(self, content: str | list[Json]) -> list[Json]:
        if isinstance(content, str):
            return [_text(content)]
        return [part for block in content for part in self._part(block)]

    def _part(self, block: Json) -> list[Json]:
        if parts := self._unmarked(block):
            parts[-1] |= marker_of(block)
        return parts

    def _unmarked(self, block: Json) -> list[Json]:
        kind = _string(block["type"])
        if kind == "text":
            return [_text(block["text"])]
        if kind in ("image", "document"):
            return self._attachment(block, block["source"])
        if kind == "tool_reference":
            return [_text(f"The tool {block['tool_name']} is now available.")]
        if kind in _TOOL_CHANGES and block["tool"].get("type") == "tool_reference":
            return [_text(f"The tool {block['tool']['name']} is {_TOOL_CHANGES[kind]} available.")]
        self._lose(f"a {kind} block")
        return [_text(encode(block).decode())]

    def _attachment(self, block: Json, source: Json) -> list[Json]:
        kind, is_image = source["type"], block["type"] == "image"
        url = f"data:{source['media_type']};base64,{source['data']}" if kind == "base64" else source.get("url")
        if kind not in ("base64", "url" if is_image else "text", "content"):
            self._lose(f"{'an image' if is_image else 'a document'} whose source is a {kind}")
        if is_image:
            return [{"type": "image_url", "image_url": {"url": url}}]
        if (block.get("citations") or {}).get("enabled"):
            self._lose("citations")
        about = [_text(block[key]) for key in ("title", "context") if block.get(key)]
        if kind in ("text", "content"):
            return about + self._parts(source["data" if kind == "text" else "content"])
        return [*about, {"type": "file", "file": {"filename": "document.pdf", "file_data": url}}]


def _string(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError("not text")
    return value


def _text(text: object) -> Json:
    return {"type": "text", "text": _string(text)}


def _is_closed(schema: Any) -> bool:
    """OpenAI's strict mode refuses a schema with an optional property, which Anthropic's takes."""
    if isinstance(schema, list):
        return all(map(_is_closed, schema))
    if not isinstance(schema, dict):
        return True
    if schema.get("type") == "object":
        optional = set(schema.get("properties") or ()) - set(schema.get("required") or ())
        if optional or schema.get("additionalProperties") is not False:
            return False
    return all(map(_is_closed, schema.values()))
