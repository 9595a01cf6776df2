"""One call to one agent, and what came of it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from whonext.core.episode import SampledAction
from whonext.core.errors import CallFailed
from whonext.core.task import Reply
from whonext.providers.model import Meter
from whonext.runtime.waiting import ExecutionMode
from whonext.wire.chat import OnChunk
from whonext.wire.logprobs import Token
from whonext.wire.prompt_blocks import Markers


class BudgetLike(Protocol):
    async def reserve(self, so_far: float, worst: float, seconds: float | None, mode: ExecutionMode) -> None: ...

    def settle(self, cost: float, unconfirmed: float) -> None: ...

    async def declare(self, mode: ExecutionMode) -> None: ...


@dataclass(slots=True)
class Attempt:
    """One call. It is filled in as the call goes, so it is true after a cancellation too."""

    funds: BudgetLike | None = None
    on_chunk: OnChunk | None = None  # where a model streams its reply
    explore: bool = True  # in the choice of MCP tools
    learn: bool = True
    on_start: Callable[[], Awaitable[None]] | None = None  # once nothing else is in the call's way
    needs_content: bool = False  # an empty reply is a failure
    wants_logprobs: Literal["chosen", "top"] | None = None  # for a check, of a reply that is not streamed
    choice: SampledAction | None = None  # that led to it, for its span
    markers: Markers | None = None  # for the provider's prompt cache
    choose_markers: Callable[[], Markers | None] | None = None  # once it has waited for its turn
    tokens: Sequence[Token] = ()  # the reply's, where those were given
    meter: Meter = field(default_factory=Meter)
    latency: float = 0.0
    started: bool = False
    settled: bool = False
    streamed: bool = False  # some of the reply, beyond its reasoning, has gone to on_chunk
    used_tools: bool = False
    empty: Reply | None = None  # what it gave in place of a reply
    ceiling: float = 0.0  # the most that it can have cost, where funds were reserved
    reply: Reply | None = None
    failed: CallFailed | None = None
    lent: bool = False  # its turn at the limiter is with a function's thread, which may outlive its time limit
