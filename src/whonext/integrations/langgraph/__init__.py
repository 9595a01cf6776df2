"""A learned supervisor and router for LangGraph, and any runnable as an `Agent`. See docs/langgraph.md."""

from importlib.util import find_spec

from whonext.core.errors import how_to_install

if find_spec("langgraph") is None or find_spec("langchain_core") is None:
    raise ImportError(f"this integration needs LangGraph. {how_to_install('langgraph')}")

from whonext.integrations.langgraph.router import Router, RouterState
from whonext.integrations.langgraph.runnable import as_agent
from whonext.integrations.langgraph.supervisor import Supervisor, SupervisorState, create_supervisor

__all__ = ["Router", "RouterState", "Supervisor", "SupervisorState", "as_agent", "create_supervisor"]
