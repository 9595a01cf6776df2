"""What a benchmark is likely to cost, before any call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from whonext.agents.client import AgentClient
from whonext.benchmark.marking import Marking
from whonext.benchmark.rows import Row
from whonext.execution.resources import Resources
from whonext.providers.prices import TYPICAL_TOKENS
from whonext.providers.sizes import measure
from whonext.scoring.checks import SELF
from whonext.scoring.checks_self import YES_NO_TOKENS
from whonext.scoring.grader import Grader

OUTPUT_PRICE = 4  # times the price of input, as most models have it


@dataclass(frozen=True, slots=True)
class CostEstimate:
    rows: int  # that have work left
    done: int  # rows that the log has in full
    calls: int  # of agents
    cost: float  # dollars, with the check, the scorer and the judge
    unpriced: tuple[str, ...]  # agents that it leaves out, since they have no typical_cost or max_cost


def estimate(
    rows: Sequence[Row], done: int, team: Resources, graders: Mapping[str, Grader], marking: Marking
) -> CostEstimate:
    agents, rate_themselves = team.clients, team.check is not None and SELF in team.check.built_in
    calls, cost = 0, 0.0
    for row in rows:
        names, task = row.unasked, row.given
        tokens = measure(task.request or {"messages": [{"content": task.text}]}).likely_tokens
        calls, cost = calls + len(names), cost + sum(_likely(agents[name], tokens) for name in names)
        for name in names if rate_themselves else ():
            if agents[name].agent.model is not None:
                cost += _likely(agents[name], tokens + TYPICAL_TOKENS.output, YES_NO_TOKENS)
        replies = len(names) + len(marking.unscored(row, row.steps))
        asked = {
            "check": len(names),
            "scorer": replies * (task.expected is None),
            "judge": replies * marking.may_be_judged(task),
        }
        for use, grader in graders.items():
            together = asked[use] if use == "judge" and grader.judge is not None else 1
            if asked[use]:
                cost += asked[use] / together * _likely(grader.client, tokens + together * TYPICAL_TOKENS.output)
    unpriced = [name for name, each in agents.items() if each.profile.typical_cost is None is each.agent.max_cost]
    return CostEstimate(len(rows), done, calls, cost, tuple(unpriced))


def _likely(client: AgentClient, tokens: int, output: int = TYPICAL_TOKENS.output) -> float:
    agent, typical = client.agent, client.profile.typical_cost
    if typical is None or agent.typical_cost is not None:
        return (agent.max_cost or 0.0) if typical is None else typical
    tokens += measure({"messages": [{"content": agent.instructions}]}).likely_tokens
    output = min(output, agent.max_tokens or output)
    return typical * (tokens + OUTPUT_PRICE * output) / (TYPICAL_TOKENS.input + OUTPUT_PRICE * TYPICAL_TOKENS.output)
