"""Finding the models and tools inside a runnable, so that prices and side effects are known before it runs."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from langchain_core.language_models import BaseLanguageModel
from langchain_core.runnables import Runnable, RunnableBinding
from langchain_core.tools import BaseTool
from langgraph.pregel import Pregel

_MAX_OBJECTS = 20_000  # a node may refer to a large table of the user's
_LIBRARIES = ("langchain", "langgraph")


class Contents(NamedTuple):
    models: list[BaseLanguageModel[Any]]
    has_tools: bool


def contents_of(runnable: object) -> Contents:
    """Models that are made while it runs are not found here. They are priced at their first call."""
    models, has_tools = [], False
    queue, seen = deque([runnable]), dict[int, object]()
    while queue and len(seen) < _MAX_OBJECTS:
        part = queue.popleft()
        if id(part) in seen:
            continue
        seen[id(part)] = part
        if isinstance(part, BaseLanguageModel):
            models.append(part)
            continue
        if isinstance(part, BaseTool) or (isinstance(part, RunnableBinding) and part.kwargs.get("tools")):
            has_tools = True
        queue.extend(inner for inner in _parts(part) if not isinstance(inner, str | int | float | type | None))
    return Contents(models, has_tools)


def _parts(part: object) -> Iterable[object]:
    if isinstance(part, Pregel):
        return [node.bound for node in part.nodes.values()]
    if isinstance(part, Runnable):
        return vars(part).values()
    if isinstance(part, dict):
        return part.values()
    if isinstance(part, list | tuple):
        return part
    if isinstance(part, partial):
        return (part.func, part.args, part.keywords)
    if isinstance(part, MethodType):
        owner = part.__self__
        return (part.__func__, owner if isinstance(owner, Runnable) else getattr(owner, "__dict__", None))
    if isinstance(part, FunctionType):
        return _named_by(part)
    return getattr(part, "__dict__", {}).values() if callable(part) else ()


def _named_by(function: FunctionType) -> list[object]:
    """Nodes usually reach their model through a closure or a global."""
    named: list[object] = [function.__defaults__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not yet assigned
            named.append(cell.cell_contents)
    if not (function.__module__ or "").startswith(_LIBRARIES):
        for value in map(function.__globals__.get, function.__code__.co_names):
            if not isinstance(value, FunctionType) or value.__module__ == function.__module__:
                named.append(value)
    return named
