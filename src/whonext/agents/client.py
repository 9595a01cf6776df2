"""Making one call to one agent, within its limits, and metering it however it ends."""

from __future__ import annotations

import copy
import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING

from whonext.agents import spans
from whonext.agents.agent import EXTERNAL, Agent, external
from whonext.agents.attempt import Attempt
from whonext.agents.limits import CircuitBreaker, RateLimiter, SteadyClock
from whonext.agents.mcp.task_tools import TaskTools
from whonext.agents.mcp.toolset import FINDER, FINDER_SCHEMA, McpToolset
from whonext.agents.model_calls import ModelCalls
from whonext.agents.prompt import passes_through, request_for
from whonext.core.errors import CallFailed, ConfigError
from whonext.core.records import Profile
from whonext.core.task import Reply, Task
from whonext.providers import open_model
from whonext.providers.model import Model
from whonext.providers.prices import Price
from whonext.providers.prompt_cache import AgentsCache
from whonext.providers.sizes import measure
from whonext.runtime import tracing
from whonext.runtime.caller_loop import on_caller_loop
from whonext.runtime.redaction import describe, redacted
from whonext.runtime.waiting import AWAITING, ExecutionMode
from whonext.wire import sse
from whonext.wire.chat import (
    Json,
    OnChunk,
    is_closing,
    is_cut_off,
    is_empty,
    is_refusal,
    message_of,
    reasons,
    refuses,
    speaks,
    text_of,
    tools_called,
)
from whonext.wire.native import NATIVE
from whonext.wire.prompt_blocks import Markers, with_markers

if TYPE_CHECKING:
    from whonext.agents.toolbox import Toolbox

CAPPED_MAX_TOKENS = 4096  # under a cap a reply needs some limit; this is it where neither agent nor request sets one
MAX_TYPES = 10_000  # on which an agent is remembered to give comparable answers

_UNBILLED = ("rate_limit", "denied", "unfit", "rejected")


class AgentClient:
    def __init__(
        self,
        agent: Agent,
        clock: Callable[[], float],
        *,
        capped: bool = False,
        toolset: McpToolset | None = None,
        upstream: bool = False,
    ) -> None:
        self.agent, self.name, self.toolset = agent, agent.name, toolset
        steady = SteadyClock(clock)
        self.limiter = RateLimiter(agent.max_concurrency, agent.requests_per_minute, steady)
        self.breaker = CircuitBreaker(steady)
        self.overran: float | None = None  # the most expensive call that passed max_cost
        self.latest_latency = math.inf
        self.comparable: set[str | None] = set()  # the task types on which its latest reply could be compared
        self._is_async = inspect.iscoroutinefunction(agent.call)
        self._capped = False
        self._last_cost = 0.0  # that a function reported
        self.default_limit: int | None = None  # on a reply's tokens, where a cap needs one
        with agent.blamed():
            self._model = _open(agent, upstream=upstream)
            self._toolbox = _toolbox(agent)
        self._protocol = None if self._model is None else self._model.protocol
        self._calls = None if self._model is None else ModelCalls(self._model)
        self.cache = _cache(agent, self._model)
        if capped:
            self._cap("daily_cap and max_task_cost")
        self._prepare: Callable[[], None] | None = getattr(self._model, "prepare", None)
        typical = self._model.typical_cost if self._model and agent.typical_cost is None else agent.typical_cost
        self.profile = Profile(
            agent.name,
            agent.fingerprint,
            typical and float(typical),
            agent.sees_history,
            agent.has_side_effects,
            max_calls=agent.max_calls,
            validator=bool(agent.validator),
        )

    @property
    def list_price(self) -> float | None:
        """Dollars for a call of ordinary size. A model's follows its price, even where it has a `typical_cost`."""
        return (self._model and self._model.typical_cost) or self.profile.typical_cost

    @property
    def price(self) -> Price | None:
        """Of a model."""
        return None if self._model is None else self._model.price

    @property
    def address(self) -> str | None:
        """Of a hosted model's server, without any login."""
        endpoint = getattr(self._model, "endpoint", None)
        return None if endpoint is None else str(endpoint.address)

    def under_a_limit(self) -> AgentClient:
        """The same agent, with the same rate limits, whose every call has a worst case."""
        limited = copy.copy(self)
        limited._cap("the limit")
        return limited

    def bare(self) -> AgentClient:
        """The same model, with the same limits, without the agent's instructions or tools."""
        bare = copy.copy(self)
        bare.agent = replace(self.agent, instructions=None, tools=(), mcp=None)
        bare.toolset = bare._toolbox = None
        return bare

    def gives_logprobs(self, request: Json) -> bool:
        """As far as is known."""
        return self._calls is not None and self._calls.gives_logprobs(request)

    def prepare(self) -> None:
        """Do what is slow and no part of a call's time, such as a download."""
        if self._prepare is not None:
            self._prepare()
            self._prepare = None

    def is_available(self) -> bool:
        """Whether to offer it for a new task."""
        breaker, limiter = self.breaker, self.limiter
        return limiter.admits(self.agent.timeout) and (
            not breaker.is_open or (breaker.probe_is_due() and not limiter.running)
        )

    def note_reply(self, task: Task, latency: float, *, comparable: bool) -> None:
        """What is expected of its next reply."""
        self.latest_latency = latency
        if not comparable:
            self.comparable.discard(task.task_type)
        elif len(self.comparable) < MAX_TYPES:
            self.comparable.add(task.task_type)

    def unfit(self, task: Task, *, alone: bool = True) -> str | None:
        """Why the agent can't take the task, if that is known beforehand."""
        if alone and self.agent.validator:
            return "it is a validator, and needs another agent's reply to judge"
        if self._model is None and task.request is None:
            return None
        if self.agent.call is external:
            return EXTERNAL
        request = task.request or {}
        if task.native is not None and task.native.lost and not passes_through(self.agent, task, self._protocol):
            return f"{task.native.lost} can't be translated for it"
        if self._toolbox is not None and request.get("tools"):
            return "it has tools of its own, and can't take the caller's"
        if self._model is not None:
            request = self._request(task, [FINDER_SCHEMA] if self.toolset else ())
            return self._model.unfit(request) or self._unbounded(request)
        if request.get("tools") and not self.agent.supports_tools:
            return "it is a function, and does not have supports_tools"
        if request and not self.agent.supports_images and measure(dict(request)).images:
            return "it is a function, and does not have supports_images"
        return None

    def worst_case(self, task: Task, selection: TaskTools | None = None, markers: Markers | None = None) -> float:
        """The most that the call can cost. With tools, that is its first round; each later one reserves again."""
        if self._model is not None:
            shown = selection.schemas if selection else self.toolset.stock.longest if self.toolset else ()
            return self._model.worst_case(_marked(self._request(task, shown), markers, self.agent), self.agent.timeout)
        return math.inf if self.agent.max_cost is None else self.overran or float(self.agent.max_cost)

    async def call(self, task: Task, attempt: Attempt, mode: ExecutionMode) -> None:
        """Fill in the attempt. Only a cancellation is raised."""
        span = tracing.current() and spans.begin_agent(self.agent, task, attempt)
        try:
            if self._prepare is not None:
                await mode.call(self.prepare)
            await self.limiter.enter(mode, self.agent.timeout)
            await self._in_turn(task, attempt, mode)
        except CallFailed as failed:
            attempt.failed = failed
            failed.args, failed.__cause__ = (redacted(str(failed)),), None
        except TimeoutError as error:
            if attempt.latency < 0.9 * (self.agent.timeout or math.inf):  # the function's own
                attempt.failed = CallFailed("error", describe(error))
            else:
                attempt.failed = CallFailed("timeout", f"no reply within its timeout of {self.agent.timeout} s")
        except Exception as error:
            attempt.failed = CallFailed("denied" if isinstance(error, ConfigError) else "error", describe(error))
            attempt.failed.__cause__ = error
        except BaseException:
            attempt.failed = CallFailed("cancelled", "the caller cancelled the task")
            raise
        finally:
            self.settle(attempt)
            if span is not None:
                spans.end_agent(span, attempt, with_usage=self._model is None)

    async def reserve(
        self, task: Task, attempt: Attempt, mode: ExecutionMode, selection: TaskTools | None = None
    ) -> None:
        if attempt.funds is None:
            return
        worst = self.worst_case(task, selection, attempt.markers)
        try:
            await self._reserve(attempt, worst, mode)
        except CallFailed:
            if attempt.markers is None or (unmarked := self.worst_case(task, selection)) >= worst:
                raise
            attempt.markers = None  # a cap that has room for the call, and not for our marker, must not refuse it
            await self._reserve(attempt, unmarked, mode)

    def settle(self, attempt: Attempt, *, reported: bool = False) -> None:
        """Take note of a call that has ended. A `reported` one was made by the host, and is costed by its word."""
        if attempt.settled:
            return
        attempt.settled = True
        if attempt.started:
            self._settle_cost(attempt, reported)
        reply = attempt.reply if attempt.needs_content else None
        if reply is not None and not attempt.streamed and is_refusal(reply):
            attempt.empty, attempt.reply = reply, None
            attempt.failed = CallFailed("refusal", "it refused to answer")
        elif reply is not None and is_empty(reply):
            cause = ": the output limit or a filter ended it first" if is_cut_off(reply.raw) else ""
            attempt.empty, attempt.reply = reply, None
            attempt.failed = CallFailed("empty", f"its reply was empty{cause}")
        self.limiter.record(attempt.failed)
        self.breaker.record(attempt.failed)

    def has_acted(self, attempt: Attempt) -> bool:
        """Whether the call can't be taken back. A model that failed before any of its tools ran has done nothing."""
        harmless = self._toolbox is not None and attempt.reply is None and not attempt.used_tools
        return attempt.streamed or (self.profile.side_effects and attempt.started and not harmless)

    def _settle_cost(self, attempt: Attempt, reported: bool) -> None:
        attempt.used_tools |= reported  # the host ran it, so nobody knows
        meter, failure = attempt.meter, attempt.failed and attempt.failed.failure
        metered = self._model is not None and not reported
        if not metered:
            self._meter_function(attempt)
        if attempt.funds is not None:
            # A function may go on working after we have stopped waiting, and a provider may bill what we never saw.
            in_doubt = meter.estimated if metered else failure in ("timeout", "cancelled")
            attempt.funds.settle(meter.cost, max(0.0, attempt.ceiling - meter.cost) if in_doubt else 0.0)

    def _cap(self, setting: str) -> None:
        self._capped = True
        self.default_limit = CAPPED_MAX_TOKENS if self._model and self.agent.max_tokens is None else None
        with self.agent.blamed():
            if why := self._unbounded({}):
                raise ConfigError(f"{why}. Use another model, or remove {setting}")
            if self.worst_case(Task("a task")) == math.inf:
                missing = "a timeout" if self._model else "max_cost, the most dollars that one call can cost"
                raise ConfigError(f"a limit on spending needs a worst case for each call. Give it {missing}")

    def _unbounded(self, request: Json) -> str | None:
        fee = self._capped and self._model is not None and self._model.unpriced(request)
        return f"no price is known for {fee}, so a limit on spending can't be kept" if fee else None

    async def _in_turn(self, task: Task, attempt: Attempt, mode: ExecutionMode) -> None:
        start = None
        try:
            selection = None if self.toolset is None else await self._select(self.toolset, task, attempt, mode)
            if attempt.choose_markers is not None:
                attempt.markers = attempt.choose_markers()
            await self.reserve(task, attempt, mode, selection)
            if attempt.on_start is not None:
                await attempt.on_start()
            attempt.started, start = True, perf_counter()
            if self._model is None:
                attempt.reply = await self._call_function(task, attempt, mode)
            else:
                chat = self._chat(self._model, task, attempt, selection)
                attempt.reply = await mode.awaitable(chat, self.agent.timeout)
        finally:
            attempt.latency = 0.0 if start is None else perf_counter() - start
            if not attempt.lent:
                self.limiter.leave()

    async def _reserve(self, attempt: Attempt, worst: float, mode: ExecutionMode) -> None:
        assert attempt.funds is not None
        await attempt.funds.reserve(attempt.meter.cost, worst, self.agent.timeout, mode)
        attempt.ceiling = attempt.meter.cost + worst

    async def _reserve_again(self, model: Model, request: Json, attempt: Attempt) -> None:
        if attempt.funds is not None:
            worst = model.worst_case(_marked(request, attempt.markers, self.agent), self.agent.timeout)
            await self._reserve(attempt, worst, AWAITING)

    async def _select(self, toolset: McpToolset, task: Task, attempt: Attempt, mode: ExecutionMode) -> TaskTools:
        own = [tool.__name__ for tool in self.agent.tools]
        select = partial(TaskTools, toolset, task, own, attempt.explore, attempt.learn)
        selection = await mode.call(select)
        if not own and not selection.schemas:  # its answer would be scored as though it had had them
            raise CallFailed("outage", "; ".join(toolset.problems) or "its MCP servers have no tools")
        return selection

    async def _chat(self, model: Model, task: Task, attempt: Attempt, selection: TaskTools | None) -> Reply:
        request = self._request(task, selection.schemas if selection else ())
        on_chunk = _once_it_speaks(attempt, attempt.on_chunk) if attempt.on_chunk and not self._toolbox else None
        assert self._calls is not None
        logprobs = None if on_chunk else attempt.wants_logprobs
        for rounds_left in range(self.agent.max_tool_rounds, -1, -1):
            again = partial(self._reserve_again, model, request, attempt)
            sent = _marked(request, attempt.markers, self.agent)
            call = self._calls.chat(sent, attempt.meter, on_chunk, again, logprobs)
            if tracing.current() is not None:
                call = spans.chat(self.agent, self.address, request, attempt.meter, call)
            completion, attempt.tokens = await call
            message = message_of(completion)
            if self._toolbox is None or not message.get("tool_calls"):
                if selection is not None:
                    await selection.end_task()
                return Reply(text_of(message), raw=completion)
            if is_cut_off(completion):  # half of a call's arguments may still be valid JSON
                raise CallFailed("error", "max_tokens or a filter cut off its tool calls, so none of them was run")
            if rounds_left:
                attempt.used_tools |= any(name != FINDER for name in tools_called(message))
                results = await self._toolbox.answer(message["tool_calls"], selection)
                tools = [*self._toolbox.schemas, *(selection.schemas if selection else ())]
                request = {**request, "messages": [*request["messages"], message, *results], "tools": tools}
                if rounds_left == 1:
                    request["tool_choice"] = "none"
                await self._reserve_again(model, request, attempt)
        raise CallFailed("error", f"it still wanted tools after max_tool_rounds ({self.agent.max_tool_rounds})")

    def _request(self, task: Task, selected: Sequence[Json] = ()) -> Json:
        request = request_for(self.agent, task, self._protocol)
        if self._toolbox is not None:
            request["tools"] = [*self._toolbox.schemas, *selected]
        if self.default_limit and not any(
            (request.get(key) or 0) > 0 for key in ("max_tokens", "max_completion_tokens")
        ):
            request["max_tokens"] = self.default_limit
        return request

    async def _call_function(self, task: Task, attempt: Attempt, mode: ExecutionMode) -> Reply:
        function, timeout = self.agent.call, self.agent.timeout
        assert function is not None
        if self._is_async:
            reply = function(task)
        else:
            attempt.lent = True
            reply = await mode.call(partial(function, task), timeout, self.limiter.leave)
            attempt.lent = False
        if not isinstance(reply, (Reply, str)) and inspect.isawaitable(reply):
            reply = await mode.awaitable(on_caller_loop(reply), timeout)
        if not isinstance(reply, (Reply, str)):
            raise TypeError(f"the function must return a str or a Reply, not {type(reply).__name__}")
        return Reply(reply) if isinstance(reply, str) else reply

    def _meter_function(self, attempt: Attempt) -> None:
        reply, meter, most = attempt.reply, attempt.meter, self.agent.max_cost
        if reply is not None:
            meter.input_tokens, meter.output_tokens = reply.input_tokens, reply.output_tokens
            meter.cached_tokens, meter.cache_write_tokens = reply.cached_tokens, reply.cache_write_tokens
            meter.reasoning_tokens = reply.reasoning_tokens
        outcome = attempt.failed or reply
        if outcome is not None and outcome.cost is not None:
            meter.cost, meter.estimated = float(outcome.cost), bool(reply and reply.estimated)
            self._last_cost = meter.cost or self._last_cost
            if attempt.funds is not None and meter.cost > attempt.ceiling * (1 + 1e-9):
                self.overran = max(meter.cost, self.overran or 0.0)
        elif attempt.failed is None or attempt.failed.failure not in _UNBILLED:
            # With nothing else to go on, a call is taken to have cost its worst, or a cap would never be reached.
            guesses = (self.profile.typical_cost, most, self._last_cost if reply is None else 0.0)
            meter.cost = float(next(guess for guess in guesses if guess is not None))
            meter.estimated = meter.cost > 0


def _once_it_speaks(attempt: Attempt, on_chunk: OnChunk) -> OnChunk:
    """A failover is possible until it says something. Reasoning passes, and a refusal is held back.

    So are blank chunks, but not for long: they may be the only signs of life from a model whose thinking is hidden.
    """
    held: list[Json] = []
    patience, ending = perf_counter() + sse.LONGEST_SILENCE, False

    async def forward(chunk: Json) -> None:
        nonlocal ending
        held.append(chunk)
        if not attempt.streamed:
            attempt.streamed, ending = speaks(chunk), ending or refuses(chunk) or is_closing(chunk)
            if not attempt.streamed and (ending or not (reasons(chunk) or perf_counter() > patience)):
                return
        while held:
            await on_chunk(held.pop(0))

    return forward


def _marked(request: Json, markers: Markers | None, agent: Agent) -> Json:
    if markers is None:
        return request
    if (native := request.get(NATIVE)) is not None:
        return request | {NATIVE: replace(native, body=with_markers(native.body, markers))}
    if agent.instructions and markers.prefix is not None:
        markers = markers._replace(prefix=markers.prefix + len(agent.instructions.encode(errors="replace")))
    return with_markers(request, markers)


def _cache(agent: Agent, model: Model | None) -> AgentsCache | None:
    if model is None or model.cache is None:
        return None
    rules, lead = model.cache.given(agent.extra_body or {}), len((agent.instructions or "").encode(errors="replace"))
    return AgentsCache(rules, model.price, lead, runs_tools=bool(agent.tools or agent.servers))


def _open(agent: Agent, *, upstream: bool) -> Model | None:
    if agent.model is None:
        return None
    return open_model(
        agent.model,
        base_url=agent.base_url,
        api_key_env=agent.api_key_env,
        api_key=agent.api_key,
        extra_headers=agent.extra_headers or {},
        extra_body=agent.extra_body or {},
        price=agent.price,
        max_tokens=agent.max_tokens,
        context_window=agent.context_window,
        supports_tools=agent.supports_tools,
        supports_images=agent.supports_images,
        is_upstream=upstream,
    )


def _toolbox(agent: Agent) -> Toolbox | None:
    if not agent.tools and not agent.servers:
        return None
    from whonext.agents.toolbox import Toolbox  # pydantic is slow to import

    return Toolbox(agent.tools, reserved=[FINDER] if agent.servers else [])
