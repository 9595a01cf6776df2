"""Why an agent was chosen, in words."""

from __future__ import annotations

from collections.abc import Sequence

from whonext.core.episode import BASELINE, CALLER, SUPERVISOR
from whonext.core.records import STOP, Episode, Step

_SIGNS = {
    "failing": "{} failing tool results in a row",
    "repeating": "{} repeated tool calls in a row",
    "calls": "{} calls",
    "spend": "{} times the usual spend",
}


def sign_of(signal: str) -> str:
    kind, _, level = signal.partition(" ")
    return _SIGNS[kind].format(level) if kind in _SIGNS else signal


def why_chosen(episode: Episode, index: int) -> str:
    step, earlier = episode.steps[index], episode.steps[:index]
    if episode.release == CALLER:
        return "the caller asked for this agent"
    if episode.run and episode.run.signal and not earlier:
        went_on = "was left with it" if step.offered[:1] == (step.agent,) else "was handed over"
        return f"the run {went_on} after {sign_of(episode.run.signal)}"
    if episode.release == SUPERVISOR:
        return "the supervisor chose it"
    if episode.release == BASELINE:
        return _why_next(step, earlier, planned=True) if earlier else "the baseline served this task"
    if step.ranking:
        return "it was the likeliest tool to be wanted"
    if episode.run and episode.run.retry and not earlier:
        return "it was chosen for another attempt, since the last one failed"
    if len(step.offered) == 1 and episode.after and not episode.before and not earlier:
        return "it has this conversation, and a switch would break a tool loop or cost more than it gains"
    if len(step.offered) == 1 and step.together:
        return "it was chosen before the first step had ended"
    if len(step.offered) == 1 and earlier:
        return _why_next(step, earlier, planned=False)
    if len(step.offered) == 1:
        return "it was the only agent available" if episode.context.member is None else "no other action was on offer"
    if not step.rivals:
        return "it was the best known choice" if episode.policy != "fixed" else "the policy is fixed"
    favourite, odds = step.rivals[0]
    if round(step.probability, 4) >= odds:
        return f"it was the policy's likeliest choice, at {step.probability:.0%}"
    return f"exploring: it had a {step.probability:.1%} chance, and {favourite} had {odds:.0%}"


def _why_next(step: Step, earlier: Sequence[Step], *, planned: bool) -> str:
    """A later step is logged with no rivals if none is left, but also if it was settled beforehand."""
    last, asked = earlier[-1], {each.agent for each in earlier}
    if step.agent in asked and last.failure:
        return "it was tried again, since no agent had replied"
    outcome = {None: "replied", "empty": "gave an empty reply", "refusal": "refused"}.get(last.failure, "failed")
    others = {name for each in earlier for name in each.offered} - asked - {step.agent, STOP}
    return f"it was {'next in line' if planned or others else 'the only agent left'} after {last.agent} {outcome}"
