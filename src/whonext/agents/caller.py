"""Making one call to one agent, within its limits, and metering it however it ends."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import Any

from whonext.agents.agent import Agent
from whonext.agents.gate import Gate
from whonext.agents.prompt import message_of, request_for, text_of
from whonext.agents.providers import open_model
from whonext.agents.providers.model import Meter, Model
from whonext.agents.secrets import describe
from whonext.agents.waiting import Waiter
from whonext.core.errors import CallFailed, ConfigError
from whonext.core.records import Profile
from whonext.core.task import Reply, Task

_UNBILLED = ("rate_limit", "denied", "unfit", "rejected")


@dataclass(slots=True)
class Attempt:
    """One call. It is filled in as the call goes, so it is true after a cancellation too."""

    meter: Meter = field(default_factory=Meter)
    latency: float = 0.0
    started: bool = False
    reply: Reply | None = None
    failed: CallFailed | None = None
    thread: Future[Any] | None = None  # a function's, which may outlive its time limit


class Caller:
    def __init__(self, agent: Agent, clock: Callable[[], float]) -> None:
        self.agent, self.name = agent, agent.name
        self.gate = Gate(agent.max_concurrency, agent.requests_per_minute, clock)
        self._is_async = inspect.iscoroutinefunction(agent.call)
        self._model: Model | None = None
        typical_cost = agent.typical_cost
        if agent.model is not None:
            with agent.blamed():
                self._model = open_model(
                    agent.model,
                    base_url=agent.base_url,
                    api_key_env=agent.api_key_env,
                    price=agent.price,
                    max_tokens=agent.max_tokens,
                    context_window=agent.context_window,
                    supports_tools=agent.supports_tools,
                    supports_images=agent.supports_images,
                )
            typical_cost = self._model.typical_cost if typical_cost is None else typical_cost
        self._prepare: Callable[[], None] | None = getattr(self._model, "prepare", None)
        typical_cost = None if typical_cost is None else float(typical_cost)
        self.profile = Profile(agent.name, agent.fingerprint, typical_cost, agent.sees_history, agent.side_effects)

    def unfit(self, task: Task) -> str | None:
        """Why the agent can't take the task, if that is known beforehand."""
        return None if self._model is None else self._model.unfit(request_for(self.agent, task))

    async def call(self, task: Task, attempt: Attempt, waiter: Waiter) -> None:
        """Fill in the attempt. Only a cancellation is raised."""
        try:
            if self._prepare is not None:  # a download is no part of the call's time
                await waiter.future(waiter.start(self._prepare, None), None)
                self._prepare = None
            await self.gate.enter(waiter, self.agent.timeout)
            await self._timed(task, attempt, waiter)
        except CallFailed as failed:
            attempt.failed = failed
        except TimeoutError:
            attempt.failed = CallFailed("timeout", f"no reply within its timeout of {self.agent.timeout} s")
        except Exception as error:
            attempt.failed = CallFailed("denied" if isinstance(error, ConfigError) else "error", describe(error))
            attempt.failed.__cause__ = error
        except BaseException:
            attempt.failed = CallFailed("cancelled", "the caller cancelled the task")
            raise
        finally:
            if self._model is None and attempt.started:
                self._meter_function(attempt)
            self.gate.record(attempt.failed)

    async def _timed(self, task: Task, attempt: Attempt, waiter: Waiter) -> None:
        attempt.started, start = True, perf_counter()
        try:
            if self._model is None:
                attempt.reply = await self._call_function(task, attempt, waiter)
            else:
                chat = self._model.chat(request_for(self.agent, task), attempt.meter)
                completion = await waiter.awaitable(chat, self.agent.timeout)
                attempt.reply = Reply(text_of(message_of(completion)), raw=completion)
        finally:
            attempt.latency = perf_counter() - start
            if attempt.thread is None:
                self.gate.leave()
            else:
                attempt.thread.add_done_callback(lambda _: self.gate.leave())

    async def _call_function(self, task: Task, attempt: Attempt, waiter: Waiter) -> Reply:
        function, timeout = self.agent.call, self.agent.timeout
        assert function is not None
        if self._is_async:
            reply = function(task)
        else:
            attempt.thread = waiter.start(partial(function, task), timeout)
            reply = await waiter.future(attempt.thread, timeout)
            attempt.thread = None
        if not isinstance(reply, Reply | str) and inspect.isawaitable(reply):
            reply = await waiter.awaitable(reply, timeout)
        if not isinstance(reply, Reply | str):
            raise TypeError(f"the function must return a str or a Reply, not {type(reply).__name__}")
        return Reply(reply) if isinstance(reply, str) else reply

    def _meter_function(self, attempt: Attempt) -> None:
        reply, meter = attempt.reply, attempt.meter
        if reply is not None:
            meter.input_tokens, meter.output_tokens = int(reply.input_tokens), int(reply.output_tokens)
        if reply is not None and reply.cost is not None:
            meter.cost = float(reply.cost)
        elif attempt.failed is None or attempt.failed.failure not in _UNBILLED:
            meter.cost = self.profile.typical_cost or 0.0
            meter.estimated = meter.cost > 0
