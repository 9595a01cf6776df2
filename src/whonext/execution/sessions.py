"""Keeping a conversation with its agent, for as long as that is right.

Chat requests carry no conversation id, but each holds the reply before it. So an episode is logged with a handle, a
digest of what was asked and of the reply, by which any worker finds it when they come back as history. It ends with a
digest of the system messages, which need not match, since some apps change those at each turn.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from whonext.agents.client import AgentClient
from whonext.core.episode import BASELINE, EpisodeState
from whonext.core.goals import DEFAULT_COST_SHARE
from whonext.core.records import Episode
from whonext.decisions.service import DecisionService
from whonext.wire.chat import Json, brings_results, text_of

SMALLEST_CACHE = 1024  # tokens, for most models
RANDOM_ID = 12  # characters
DIGEST_BYTES = 12
LEAST_GAIN = 0.02  # in score; less than this is not worth a change of voice
_SYSTEM = ("system", "developer")


class Earlier(NamedTuple):
    episode: Episode
    in_tool_loop: bool  # the request brings the results of that reply's tool calls


def handle_of(before: list[Json], reply: Json, owner: str | None) -> str:
    calls = [str(call.get("id")) for call in reply.get("tool_calls") or ()]
    said: list[object] = [calls or text_of(reply).strip()]
    # A random id is enough, and outlasts an app's edits to the prompt. Some servers number their calls from 0.
    asked = [] if any(len(id) >= RANDOM_ID for id in calls) else [x for x in before if x["role"] != "assistant"]
    said += [text_of(message).strip() for message in asked if message["role"] not in _SYSTEM]
    if owner is not None:
        said.append({"owner": owner})
    system = [text_of(message).strip() for message in asked if message["role"] in _SYSTEM]
    return _digest(said) + (_digest(system) if system else "")


def _digest(said: Sequence[object]) -> str:
    return hashlib.blake2b(ascii(said).encode(), digest_size=DIGEST_BYTES).hexdigest()


def earlier_turn(decisions: DecisionService, messages: list[Json], owner: str | None) -> Earlier | None:
    """The episode that gave the last assistant message, if it was one of ours."""
    episode = next(earlier_turns(decisions, messages, owner), None)
    return None if episode is None else Earlier(episode, brings_results(messages))


def earlier_turns(decisions: DecisionService, messages: list[Json], owner: str | None) -> Iterator[Episode | None]:
    """For each assistant message, the latest first."""
    for index in reversed(range(len(messages))):
        if messages[index]["role"] == "assistant":
            handle, find = handle_of(messages[:index], messages[index], owner), decisions.journal.find
            yield find(handle) or find(handle[: 2 * DIGEST_BYTES], prefix=True)


def lost_cache(last: Episode, client: AgentClient, now: float) -> float:
    """The dollars more that this agent takes to read the conversation anew than it would from its cache."""
    step, cache = last.steps[last.returned or 0], client.cache
    if cache is None or step.input_tokens < SMALLEST_CACHE or now - last.time > cache.rules.lifetimes[-1]:
        return 0.0
    tokens, lifetime = step.input_tokens, cache.rules.lifetimes[0]
    return cache.input_cost(tokens, 0, tokens, lifetime) - cache.input_cost(tokens, tokens, tokens, lifetime)


def keep_or_switch(
    decisions: DecisionService, clients: Mapping[str, AgentClient], state: EpisodeState, earlier: Earlier
) -> None:
    """Narrow the episode's choice: to the same agent in a tool loop, and else to it and those worth the lost cache."""
    episode = earlier.episode
    state.after = episode.id if state.run is None else state.after
    if episode.returned is None or episode.agent not in clients:
        return
    step = episode.steps[episode.returned]
    if earlier.in_tool_loop:
        if decisions.may_carry_on(episode, state):
            state.only, state.explore = step.agent, False
            decisions.assign_as(state, episode)
        return
    beliefs = {} if state.release == BASELINE else decisions.estimates(state, list(clients))
    if len(beliefs) < len(clients):
        return  # a baseline or a fixed rule makes no estimates, and is left to choose
    per_dollar = state.tradeoff.per_dollar
    if per_dollar is None:
        best_cost = max(beliefs.values(), key=lambda belief: belief.score).cost
        per_dollar = DEFAULT_COST_SHARE / best_cost if best_cost else 0.0
    lost = {name: lost_cache(episode, clients[name], decisions.clock()) for name in beliefs} | {step.agent: 0.0}
    utility = {name: belief.score - per_dollar * (belief.cost + lost[name]) for name, belief in beliefs.items()}
    bar = utility[step.agent] + LEAST_GAIN
    state.shortlist = (step.agent, *(name for name in utility if utility[name] > bar))
