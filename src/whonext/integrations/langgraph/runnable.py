"""A LangGraph agent, a LangChain runnable or a node's function as an `Agent`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any
from uuid import uuid4

from langchain_core.messages import HumanMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langchain_core.runnables.config import ensure_config, merge_configs
from langgraph.errors import ParentCommand
from langgraph.pregel import Pregel
from langgraph.pregel.protocol import PregelProtocol
from langgraph.types import Command

from whonext.agents.agent import Agent
from whonext.agents.prompt import request_for
from whonext.core.errors import CallFailed, ConfigError
from whonext.core.settings import check_number
from whonext.core.task import TOKEN_COUNTS, Reply, Task
from whonext.integrations.langgraph import shapes
from whonext.integrations.langgraph.contents import contents_of
from whonext.integrations.langgraph.metering import Spent, TokenMeter
from whonext.integrations.langgraph.pricing import Prices, PriceSpec
from whonext.integrations.langgraph.shapes import State
from whonext.runtime.redaction import describe, redacted, shareable
from whonext.wire.errors import refusal

Work = Runnable[Any, Any] | Callable[..., Any]

HANDS_OFF = "it named the next node with a Command, which is the router's to choose. Remove its handoff"


def as_agent(
    runnable: Work,
    name: str | None = None,
    *,
    price: PriceSpec | None = None,
    input: Callable[[State], Any] | None = None,
    output: Callable[[Any], str | Reply] | None = None,
    max_model_calls: int = 50,
    **settings: Any,
) -> Agent:
    """`settings` are those of an `Agent` that is a function. docs/langgraph.md describes the others."""
    if not isinstance(runnable, Runnable) and not callable(runnable):
        raise ConfigError(f"an agent is a compiled graph, a runnable or a function, not {type(runnable).__name__}")
    name = name or getattr(runnable, "name", None) or getattr(runnable, "__name__", None)
    if name in (None, "LangGraph", "<lambda>"):
        raise ConfigError('an agent needs a name: use compile(name="…"), or as_agent(runnable, "NAME")')
    agent, contents = Agent(str(name), call=str, **settings), contents_of(runnable)
    remote = isinstance(runnable, PregelProtocol) and not isinstance(runnable, Pregel)
    with agent.blamed():
        check_number("max_model_calls", max_model_calls or 0, whole=True)
        if remote and agent.typical_cost is None:
            raise ConfigError("a remote graph's model calls can't be counted from here. Set typical_cost")
        prices = Prices(price)
        costs = [prices.typical_cost(model) for model in contents.models]
    agent = replace(
        agent,
        side_effects=contents.has_tools or remote if agent.side_effects is None else agent.side_effects,
        typical_cost=max(costs, default=None) if agent.typical_cost is None else agent.typical_cost,
    )
    return replace(agent, call=Worker(agent, runnable, prices, input, output, max_model_calls).answer)


class Worker:
    """Runs one runnable with a meter on it: for a `Team` through `answer`, and for a graph piece by piece."""

    def __init__(
        self,
        agent: Agent,
        work: Work,
        prices: Prices,
        input: Callable[[State], Any] | None,
        output: Callable[[Any], str | Reply] | None,
        max_calls: int,
    ) -> None:
        self.agent, self._prices, self._input, self._output, self._max_calls = agent, prices, input, output, max_calls
        self.runnable: Runnable[Any, Any] = work if isinstance(work, Runnable) else RunnableLambda(work)
        self._is_graph = isinstance(work, PregelProtocol)
        self._takes_state = self._is_graph or not isinstance(work, Runnable)

    async def answer(self, task: Task) -> Reply:
        messages = convert_to_messages(request_for(self.agent, task)["messages"])
        for message in messages:
            message.id = str(uuid4())  # to tell them from the agent's own
        state, spent, config = {"messages": messages}, Spent(), ensure_config()
        if getattr(self.runnable, "checkpointer", None):  # tasks must not see each other's messages
            config["configurable"] = {"thread_id": str(uuid4())}
        text = "\n\n".join(message.text for message in messages if isinstance(message, HumanMessage))
        try:
            output = await self.runnable.ainvoke(self.input(state, text), self.metered(config, spent))
            return self.read(state, output, spent)[0]
        except Exception as error:
            raise failure_of(error, spent) from shareable(error)

    def input(self, state: State, text: str) -> Any:
        if self._input is not None:
            return self._input(state)
        return state if self._takes_state else shapes.chain_input(self.runnable, state, text)

    def metered(self, config: RunnableConfig, spent: Spent) -> RunnableConfig:
        meter = TokenMeter(self._prices, spent, self._max_calls, self.agent.max_cost)
        return merge_configs(config, {"callbacks": [meter]})

    def read(self, state: State, output: Any, spent: Spent) -> tuple[Reply, dict[str, Any]]:
        """The reply, and the update of the state that stands for it."""
        if isinstance(output, Command):
            if output.goto:
                raise CallFailed("error", HANDS_OFF)
            output = output.update
        is_update = self._takes_state and isinstance(output, Mapping)
        if is_update and "__interrupt__" in output:
            raise CallFailed("error", "it was interrupted, and only a graph can resume it. Use create_supervisor")
        made = shapes.changes(state, output) if is_update and self._is_graph else output
        # A graph with no messages may write what the state already held, which is still a reply.
        shown = output if is_update and not made and "messages" not in output else made
        if self._output is None and (shown is None or (is_update and all(value == [] for value in shown.values()))):
            raise CallFailed("error", "it gave no reply")
        given = self._output(output) if self._output else shown if isinstance(shown, Reply) else shapes.text_of(shown)
        reply = given if isinstance(given, Reply) else Reply(given)
        if spent.calls:
            cost = spent.cost + (reply.cost or 0.0)
            counts = {name: getattr(spent, name) for name in TOKEN_COUNTS}
            reply = replace(reply, cost=cost, estimated=spent.estimated, **counts)
        update = dict(made) if is_update else {"messages": [shapes.as_message(output, reply.text, self.agent.name)]}
        return replace(reply, raw=output), update


def worker_of(agent: Agent) -> Worker:
    worker = getattr(agent.call, "__self__", None)
    if not isinstance(worker, Worker):
        raise ConfigError(f"agent {agent.name!r}: a graph runs runnables and nodes. Make it with as_agent")
    return worker


def failure_of(error: Exception, spent: Spent) -> CallFailed:
    """The providers' SDKs raise errors that carry the HTTP response, which tells an outage from a rate limit."""
    status, headers = getattr(error, "status_code", None), getattr(getattr(error, "response", None), "headers", {})
    if isinstance(error, CallFailed):
        kind = error
    elif isinstance(error, ParentCommand):
        kind = error = CallFailed("error", HANDS_OFF)
    elif isinstance(status, int):
        kind = refusal(status, headers, str(error).encode(errors="replace"))
    else:
        kind = CallFailed("denied" if isinstance(error, ConfigError) else "error", "")
    message = redacted(str(error)) if isinstance(error, CallFailed) else describe(error)
    cost = spent.cost + (kind.cost or 0.0) if spent.calls else kind.cost
    return CallFailed(kind.failure, message, retry_after=kind.retry_after, status=kind.status, cost=cost)
