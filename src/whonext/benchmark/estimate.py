"""What a benchmark is likely to cost, before any call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from whonext.agents.client import AgentClient
from whonext.execution.resources import Resources
from whonext.providers.prices import TYPICAL_TOKENS, Tokens
from whonext.providers.sizes import measure
from whonext.scoring.checks import SELF
from whonext.scoring.checks_self import YES_NO_TOKENS
from whonext.scoring.grader import Grader


@dataclass(frozen=True, slots=True)
class CostEstimate:
    rows: int  # that have work left
    done: int  # rows that the log has in full
    calls: int  # of agents
    cost: float  # dollars, with the check, the scorer and the judge
    unpriced: tuple[str, ...]  # agents that it leaves out, since they have no typical_cost or max_cost
    notes: tuple[str, ...] = ()  # on what can't be read, sent or scored


class Work(NamedTuple):
    """What one row still needs."""

    agents: Sequence[str]
    tokens: Tokens  # of each one's call
    scoring: Sequence[tuple[Grader, int]]  # the scorer or the judge, and the replies that it may be asked about


def estimate(work: Sequence[Work], done: int, team: Resources, notes: Sequence[str]) -> CostEstimate:
    agents, check, cost = team.clients, team.check, 0.0
    for names, tokens, scoring in work:
        with_reply = tokens.input + tokens.output
        for client in map(agents.__getitem__, names):
            cost += likely_cost(client, tokens)
            if check is not None and SELF in check.built_in and client.agent.model is not None:
                cost += likely_cost(client, Tokens(with_reply, YES_NO_TOKENS))
            if check is not None and check.grader is not None:
                cost += likely_cost(check.grader.client, Tokens(with_reply, TYPICAL_TOKENS.output))
        for grader, replies in scoring:
            if grader.judge is None:
                cost += replies * likely_cost(grader.client, Tokens(with_reply, TYPICAL_TOKENS.output))
            elif replies:  # it sees them side by side
                cost += likely_cost(
                    grader.client, Tokens(tokens.input + replies * tokens.output, TYPICAL_TOKENS.output)
                )
    unpriced = [name for name, each in agents.items() if each.profile.typical_cost is None is each.agent.max_cost]
    return CostEstimate(len(work), done, sum(len(each.agents) for each in work), cost, tuple(unpriced), tuple(notes))


def likely_cost(client: AgentClient, tokens: Tokens) -> float:
    agent, typical, price = client.agent, client.profile.typical_cost, client.price
    if price is None or price.hour is not None or agent.typical_cost is not None:
        return (agent.max_cost or 0.0) if typical is None else typical
    own = measure({"messages": [{"content": agent.instructions}]}).likely_tokens if agent.instructions else 0
    output = min(tokens.output, agent.max_tokens or tokens.output)
    return price.cost(tokens._replace(input=tokens.input + own, output=output))
