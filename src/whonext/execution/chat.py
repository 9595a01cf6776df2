"""A task that is a whole chat request, whose reply may be streamed."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from whonext.core.episode import EpisodeState
from whonext.core.sites import shown_name
from whonext.core.task import Native, Result
from whonext.execution.executor import RunOptions, TaskExecutor
from whonext.execution.runner import AgentChunk
from whonext.execution.sessions import earlier_turn
from whonext.runtime.waiting import AWAITING
from whonext.wire.chat import Json, chat_task, chunks_of, is_closing

OnLast = Callable[[Result, list[Json]], Awaitable[None]]


async def chat(
    executor: TaskExecutor,
    request: Json,
    task_type: str | None,
    options: RunOptions,
    on_chunk: AgentChunk | None,
    on_last: OnLast | None,
    deliberate: bool,
    native: Native | None,
    on_begin: Callable[[str, str], None] | None,
) -> Result:
    task, resources = chat_task(request, task_type, options.get("metadata") or {}, native), executor.resources

    def begin() -> EpisodeState:
        earlier = earlier_turn(resources.decisions, request["messages"], options.get("owner"))
        state = executor.begin(
            task, options, conversation=earlier or True, streamed=on_chunk is not None and not deliberate
        )
        # Another user may have begun in the same words, and be forgotten.
        if earlier and native and native.keeper and earlier.episode.users == state.users:
            native.keeper.follow(earlier.episode)
        return state

    state = await resources.decisions.journal.replica.run_read(AWAITING, begin)
    if on_begin is not None:
        on_begin(state.id, shown_name(state.site))
    if on_chunk is None:
        return await executor.run(task, state, options, AWAITING)

    stream = _Stream(state.id, on_chunk)
    result = await executor.run(task, state, options, AWAITING, None if deliberate else stream.forward)
    # Functions, agents with tools of their own, and whole plans give their reply at once.
    chunks = stream.ending
    if stream.agent != result.agent:
        chunks = chunks_of(result.raw)
    elif state.acted is None:  # it streamed its reasoning, and had no more to say
        chunks = chunks_of(result.raw)[-len(result.raw["choices"]) :]
    if on_last is not None:
        await on_last(result, chunks)
    for chunk in () if on_last else chunks:
        await on_chunk(result.agent, chunk)
    return result


class _Stream:
    """Passes chunks on under the episode's id, but for the last. A client that has that one may act on it at once, by
    hanging up, rating the reply or sending the next turn, so it waits until the episode is logged."""

    def __init__(self, id: str, on_chunk: AgentChunk) -> None:
        self._id, self._on_chunk = id, on_chunk
        self.agent: str | None = None  # whose chunks came last
        self.ending: list[Json] = []

    async def forward(self, agent: str, chunk: Json) -> None:
        self.agent, chunk["id"] = agent, self._id
        if self.ending or is_closing(chunk):
            self.ending.append(chunk)
        else:
            await self._on_chunk(agent, chunk)
