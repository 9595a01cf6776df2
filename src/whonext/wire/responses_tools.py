"""The tools of a Responses request as plain functions, which every agent can call, and their calls back again."""

from __future__ import annotations

from typing import NamedTuple

from msgspec import DecodeError
from msgspec.json import decode, encode

from whonext.wire.chat import Json

_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


class _Origin(NamedTuple):
    name: str
    namespace: str | None
    custom: bool


class Tools:
    def __init__(self) -> None:
        self.functions: list[Json] = []
        self.lost: str | None = None
        self._origins: dict[str, _Origin] = {}  # by the function's name

    def add(self, tool: Json, group: Json | None = None) -> None:
        kind = tool["type"]
        if kind == "namespace":
            for inner in tool["tools"]:
                self.add(inner, tool)
        elif kind in ("function", "custom"):
            self._add_function(tool, group or {})
        else:
            self.lost = f"the tool {kind!r:.40}"
            self.functions.append(tool)

    def name_of(self, tool: Json) -> str:
        """The function's name for a tool, a call or a choice. Of two tools that would share one, the first keeps it."""
        if not isinstance(own := tool["name"], str):
            raise TypeError("a tool's name must be text")
        namespace = tool.get("namespace") or None
        name = f"{namespace}__{own}" if namespace else own
        while name in self._origins and self._origins[name][:2] != (own, namespace):
            name += "_"
        return name

    def item(self, call: Json) -> Json:
        """A chat tool call as the item that the client expects, without its id and status."""
        function = call["function"]
        name, namespace, custom = self._origins.get(function["name"]) or (function["name"], None, False)
        arguments = function.get("arguments") or "{}"
        arguments = arguments if isinstance(arguments, str) else encode(arguments).decode()
        item: Json = {
            "type": "custom_tool_call" if custom else "function_call",
            "call_id": call.get("id"),
            "name": name,
        }
        item |= {"input": _free_text(arguments)} if custom else {"arguments": arguments}
        return item | {"namespace": namespace} if namespace else item

    def _add_function(self, tool: Json, group: Json) -> None:
        custom, name = tool["type"] == "custom", self.name_of(tool | {"namespace": group.get("name")})
        self._origins[name] = _Origin(tool["name"], group.get("name") or None, custom)
        function = {"name": name, "parameters": _FREE_TEXT if custom else tool.get("parameters") or {"type": "object"}}
        notes = [group.get("description"), tool.get("description")]
        if custom:
            notes.append("Put the tool's whole input, as plain text, in the argument `input`.")
            if (form := tool.get("format") or {}).get("type") == "grammar":
                notes.append(f"It must follow this {form['syntax']} grammar:\n{form['definition']}")
        if tool.get("output_schema"):
            notes.append(f"Its result follows this schema: {encode(tool['output_schema']).decode()}")
        if description := "\n\n".join(filter(None, notes)):
            function["description"] = description
        if tool.get("strict"):
            function["strict"] = True
        self.functions.append({"type": "function", "function": function})


def _free_text(arguments: str) -> str:
    """A model that ignored the wrapper has written the input itself."""
    try:
        text = decode(arguments, type=dict).get("input")
    except (DecodeError, RecursionError):
        return arguments
    return text if isinstance(text, str) else arguments
