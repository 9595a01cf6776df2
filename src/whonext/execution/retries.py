"""When no agent is available and none has replied: one more try, or the error that says why not."""

from __future__ import annotations

from typing import NoReturn

from whonext.core.episode import EpisodeState, SampledAction
from whonext.core.errors import BudgetExceeded, CallFailed, TaskFailed, WhonextError
from whonext.core.records import Episode
from whonext.execution.availability import Availability
from whonext.execution.budget import Budget
from whonext.runtime.redaction import shareable
from whonext.runtime.waiting import ExecutionMode

TRIES = 3  # of one model, when no other agent is left
BACKOFF = 0.5  # seconds before its second try, doubling after that
LONGEST_WAIT = 60.0  # seconds, for an agent in its cooldown when no other is left


async def last_resort(available: Availability, state: EpisodeState, mode: ExecutionMode) -> SampledAction | None:
    """An agent that was sitting out, or a model whose failure may pass."""
    # A chat client has retries of its own, which ours would multiply, and is better told at once how long to wait.
    tries, patience = (TRIES, LONGEST_WAIT) if available.task.request is None else (1, BACKOFF)
    waits = {}
    for name, client in available.able.items():
        failures = [step.failure for step in state.steps if step.action == name]
        passing = client.agent.model is not None and failures[-1:] in (["outage"], ["rate_limit"])
        if not client.profile.validator and (not failures or (passing and len(failures) < tries)):
            waits[name] = client.limiter.cooldown or (BACKOFF * 2 ** (len(failures) - 1) if failures else 0.0)
    if not waits:
        return None
    name = min(waits, key=waits.__getitem__)
    if waits[name] > min(patience, available.able[name].agent.timeout or patience):
        return None
    await mode.sleep(waits[name])
    return SampledAction.only(name)


def give_up(available: Availability, state: EpisodeState, budget: Budget | None, episode: Episode | None) -> NoReturn:
    cause = next((failed.__cause__ for failed in reversed(available.failures.values())), None)
    error = available.trouble or (budget and budget.trouble) or _unanswered(available, state, episode)
    raise error from cause and shareable(cause)


def _unanswered(available: Availability, state: EpisodeState, episode: Episode | None) -> WhonextError:
    failures = {step.action: CallFailed(step.failure, step.error or "") for step in state.steps if step.failure}
    for name, client in available.able.items():
        if (rest := client.limiter.cooldown) and name not in failures:
            failures[name] = CallFailed("rate_limit", f"it asked to rest for {rest:.0f} s", retry_after=rest)
    failures |= available.failures
    listed = "; ".join(f"{name}: {failed}" for name, failed in failures.items())
    id, cost = episode.id if episode else None, episode.cost if episode else 0.0
    if available.over_budget:
        message = f"the budget has no room for this task ({listed})"
        return BudgetExceeded(message, id, cost, failures, daily=state.pending.daily, of_run=state.pending.of_run)
    final = "; nothing else is tried once an agent with side effects has started" * (state.ended == "side_effects")
    return TaskFailed(f"no agent gave a reply ({listed}){final}", id, cost, failures)
