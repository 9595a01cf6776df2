"""A model agent's own tools: plain Python functions, described to it and run for it."""

from __future__ import annotations

import asyncio
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

from pydantic import PydanticUserError, TypeAdapter
from pydantic_core import from_json, to_json

from whonext.agents.providers.model import Json
from whonext.agents.secrets import describe
from whonext.agents.threads import threads
from whonext.core.errors import ConfigError
from whonext.core.text import encodable

MAX_CALLS = 32  # in one round
MAX_RESULT = 100_000  # characters

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # what both OpenAI and Anthropic accept


class Toolbox:
    def __init__(self, functions: Sequence[Callable[..., Any]]) -> None:
        self._tools: dict[str, TypeAdapter[Any]] = {}
        self.schemas: list[Json] = []
        for function in functions:
            name = getattr(function, "__name__", "")
            if not _NAME.fullmatch(name) or name in self._tools:
                raise ConfigError(f"each tool must be a function with a name of its own, and {function!r} is not")
            try:
                self._tools[name] = TypeAdapter(function)  # type: ignore[arg-type]
                parameters = self._tools[name].json_schema()
            except (PydanticUserError, NameError) as error:
                reason = str(error).partition("\n")[0]
                raise ConfigError(f"the tool {name} needs parameters that JSON can hold: {reason}") from None
            if parameters.get("type") != "object":
                raise ConfigError(f"the tool {name} must take its arguments by name")
            described = {"name": name, "description": inspect.getdoc(function) or "", "parameters": parameters}
            self.schemas.append({"type": "function", "function": described})

    async def answer(self, calls: Sequence[Json]) -> list[Json]:
        """Run the calls in order, and give the messages that report on them. An error goes to the model to mend."""
        messages = []
        for index, call in enumerate(calls):
            try:
                if index >= MAX_CALLS:
                    raise ValueError(f"at most {MAX_CALLS} tools are run at a time")
                content = await self._run(call["function"])
            except Exception as error:
                content = f"Error: {describe(error)}"
            messages.append({"role": "tool", "tool_call_id": call.get("id", ""), "content": content})
        return messages

    async def _run(self, call: Json) -> str:
        if call["name"] not in self._tools:
            raise ValueError(f"there is no such tool; there are {', '.join(self._tools)}")
        arguments = from_json(call.get("arguments") or "{}")
        # Validating the arguments of a function calls it.
        result = await asyncio.wrap_future(threads.submit(self._tools[call["name"]].validate_python, arguments))
        if inspect.isawaitable(result):
            result = await result
        text = encodable(result) if isinstance(result, str) else to_json(result, fallback=str).decode()
        return text if len(text) <= MAX_RESULT else f"{text[:MAX_RESULT]}\n[cut at {MAX_RESULT:,} characters]"
