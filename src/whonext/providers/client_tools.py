"""Tools that a provider defines and the client runs. They have no fee, but their definitions are billed as input."""

from __future__ import annotations

import re
from collections.abc import Iterator

from whonext.core.errors import InputError
from whonext.wire.chat import Json
from whonext.wire.native import NATIVE
from whonext.wire.responses_input import Translation, items_of

# Upper bounds. Anthropic's pricing page gives at most 1,234 tokens for a tool, and 7,550 for a toolset.
TOOL_TOKENS = 3000
TOOLSET_TOKENS = 10_000

_APPS_OWN = ("function", "custom")
# From ToolParam in OpenAI's SDK, and BetaToolUnionParam in Anthropic's. Any other kind is taken to have a fee.
_ALWAYS = re.compile(
    r"apply_patch|local_shell|computer|computer_use_preview"
    r"|(bash|text_editor|memory|wait|computer|computer_toolset|browser_toolset)_\d{8}"
)
_USES = re.compile(r"(apply_patch|local_shell|shell|computer)_call(_output)?|tool_search_(call|output)")


def provider_tools(request: Json) -> Iterator[Json]:
    """Those that the app did not define itself. One may come twice: as it was sent, and as its translation."""
    tools = [*(request.get("tools") or ())]
    if NATIVE in request:
        tools += request[NATIVE].body.get("tools") or ()
        for item in native_items(request):
            if item.get("type") in ("additional_tools", "tool_search_output"):
                tools += item.get("tools") or ()
    for tool in tools:
        members = tool["tools"] if _kind(tool) == "namespace" else [tool]
        yield from (each for each in members if _kind(each) not in _APPS_OWN)


def native_items(request: Json) -> list[Json]:
    """The input of a Responses request that is passed through."""
    items = request[NATIVE].body.get("input") if NATIVE in request else None
    return items if isinstance(items, list) else []


def is_run_by_client(tool: Json) -> bool:
    match _kind(tool):
        case "shell":  # it runs at OpenAI only in a container
            environment: Json = tool.get("environment") or {"type": "local"}
            return environment.get("type") == "local"
        case "tool_search" | "video_read":
            return tool.get("execution") == "client"
        case kind:
            return _ALWAYS.fullmatch(kind) is not None


def is_use_of_client_tool(item: Json) -> bool:
    """A call or a result, in the input of a Responses request."""
    return _USES.fullmatch(str(item.get("type"))) is not None


def needs_more_than_client_tools(body: Json) -> bool:
    """Whether anything else in a Responses request has no translation, and so may be of any size."""
    tools = [tool for tool in body.get("tools") or () if not is_run_by_client(tool)]
    items = [item for item in items_of(body) if not is_use_of_client_tool(item)]
    try:
        return Translation(body | {"tools": tools, "tool_choice": None}, items).lost is not None
    except InputError:
        return True


def hidden_tokens(tools: list[Json]) -> int:
    """The most that the provider adds to the prompt to define these."""
    return sum(TOOLSET_TOKENS if "_toolset_" in kind else TOOL_TOKENS for kind in set(map(_kind, tools)))


def _kind(tool: Json) -> str:
    return str(tool.get("type") or "function").removeprefix("anthropic.")  # which a translation puts before it
