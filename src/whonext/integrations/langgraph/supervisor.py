"""A supervisor that learns who should go next, in place of one that asks a model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, TypedDict, get_type_hints

from langchain_core.messages import AnyMessage
from langgraph.graph import START, StateGraph, add_messages

from whonext.core.errors import ConfigError
from whonext.integrations.langgraph.router import Agents, Router, RouterState
from whonext.team import Team

_FOR_A_MODEL = {
    "model",
    "prompt",
    "tools",
    "response_format",
    "pre_model_hook",
    "post_model_hook",
    "parallel_tool_calls",
    "add_handoff_messages",
    "add_handoff_back_messages",
    "handoff_tool_prefix",
    "include_agent_name",
}


class SupervisorState(RouterState, total=False):
    messages: Annotated[list[AnyMessage], add_messages]


class Supervisor(StateGraph[Any, Any, Any, Any]):
    """A `StateGraph` to compile. Its `team` takes feedback and gives reports."""

    team: Team


def create_supervisor(
    agents: Agents,
    *,
    state_schema: type[Any] = SupervisorState,
    context_schema: type[Any] | None = None,
    supervisor_name: str = "supervisor",
    agent_settings: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Supervisor:
    """`settings` are those of `Router` and `Team`."""
    if unused := settings.keys() & _FOR_A_MODEL:
        raise ConfigError(f"this supervisor learns from scores and calls no model. Remove {', '.join(sorted(unused))}")
    # Its agents expect one shared conversation, but agreement means nothing if they saw each other's answers.
    shared = {"sees_history": settings.get("compare") is None, **(agent_settings or {})}
    graph = Supervisor(_with_our_keys(state_schema), context_schema=context_schema)
    router = Router(agents, agent_settings=shared, **settings)
    try:
        router.add_to(graph, supervisor_name)
    except ConfigError:
        router.close()
        raise
    graph.add_edge(START, supervisor_name)
    graph.team = router.team
    return graph


def _with_our_keys(schema: type[Any]) -> type[Any]:
    """So that a schema written for another supervisor serves as it is."""
    if not issubclass(schema, dict) or RouterState.__annotations__.keys() <= schema.__annotations__.keys():
        return schema
    keys = get_type_hints(RouterState) | get_type_hints(schema, include_extras=True)
    make: Any = TypedDict
    extended: type[Any] = make(schema.__name__, keys, total=False)
    return extended
