"""With an upstream provider, each model that a request names becomes an agent, and so do its candidates."""

from __future__ import annotations

import math
import threading
from collections import UserDict
from collections.abc import Callable, Iterable

from whonext.agents.agent import Agent
from whonext.agents.client import AgentClient
from whonext.core.aliases import ROUTED
from whonext.core.errors import ConfigError, InputError
from whonext.core.text import label
from whonext.providers.upstream import TIMEOUT, Candidate, Upstream

MAX_MODELS = 200
UNCOUNTED = {"input": 0.0, "output": 0.0}


class RequestedModels:
    """`clients` is replaced and never changed, since other threads read it meanwhile."""

    def __init__(
        self,
        upstream: Upstream,
        listed: Iterable[Agent],
        client_of: Callable[[Agent], AgentClient],
        *,
        capped: bool,
    ) -> None:
        self.provider, self._upstream, self._client_of = upstream.provider, upstream, client_of
        self._listed = {agent.name: agent for agent in listed}
        self.clients = UserDict({name: client_of(agent) for name, agent in self._listed.items()})
        self.unpriced: list[str] = []
        self._capped = capped
        self.on_new: Callable[[], None] = lambda: None
        self._agents: dict[str, str] = {name: name for name in self._listed}  # by model
        self._lock = threading.Lock()
        for agent in reversed(self._listed.values()):
            provider, _, model = (agent.model or "").partition(":")
            changes = (agent.instructions, agent.reasoning_effort, agent.extra_body, agent.tools, agent.servers)
            if provider == self.provider and model not in self._listed and not any(changes):
                self._agents[model] = agent.name

    def agent_for(self, model: object) -> str | None:
        """None for a request that names none."""
        if model in (None, ROUTED):
            return None
        if not isinstance(model, str) or model not in self._agents:
            self._add(Candidate(name := label(model, "model"), name))
        return self._agents[str(model)]

    def known(self, name: str) -> str | None:
        """The agent of that name, which is made if it is a model with a price."""
        return self.agent_for(name) if name in self._agents or self._upstream.has_price(name) else None

    def roster(self, baseline: str) -> tuple[str, ...]:
        """The baseline and its candidates. No saving can be shown against a model with no price."""
        if baseline in self.unpriced:
            return (baseline,)
        if self._listed.keys() - {baseline}:
            return tuple(dict.fromkeys((baseline, *self._listed)))
        model = (self.clients[baseline].agent.model or "").partition(":")[2]
        candidates = self._upstream.candidates(model)
        for candidate in candidates:
            self._add(candidate)
        return baseline, *(self._agents[each.name] for each in candidates)

    def _add(self, new: Candidate) -> None:
        with self._lock:
            if new.name in self._agents:
                return
            priced = self._upstream.has_price(new.model)
            if not priced and self._capped:
                unknown = f"no price is known for {new.model!r}, so a limit on spending can't be kept"
                raise InputError(f"{unknown}; give it an [[agents]] table with a price", param="model")
            if len(self.unpriced) >= MAX_MODELS:
                self._forget_mistakes()
            if (not priced and len(self.unpriced) >= MAX_MODELS) or len(self.clients) >= 2 * MAX_MODELS:
                raise InputError(f"requests have named over {MAX_MODELS} models; restart to name more", param="model")
            try:
                model, price = f"{self.provider}:{new.model}", None if priced else UNCOUNTED
                agent = Agent(
                    new.name, model=model, reasoning_effort=new.reasoning_effort, price=price, timeout=TIMEOUT
                )
                self.clients.data = self.clients.data | {new.name: self._client_of(agent)}
            except ConfigError as error:
                raise InputError(str(error), param="model") from None
            self.unpriced += [] if priced else [new.name]
            self._agents[new.name] = new.name
        self.on_new()

    def _forget_mistakes(self) -> None:
        """Names that were refused, and never gave a reply."""
        clients = self.clients.data
        unanswered = (name for name in self.unpriced if clients[name].latest_latency == math.inf)
        gone = {name for name in unanswered if clients[name].breaker.failing and not clients[name].limiter.running}
        self.unpriced = [name for name in self.unpriced if name not in gone]
        self._agents = {model: name for model, name in self._agents.items() if name not in gone}
        self.clients.data = {name: client for name, client in clients.items() if name not in gone}
