"""The base class of every policy, with a default for all but `name` and `distribution`."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from whonext.core.policy import Comparison, Estimate, Label, Policy, RunOutcome, Situation, Trouble
from whonext.core.records import Context, Episode, ExternalStats, Profile
from whonext.stats.calibration import JudgeError

Scheduler = Callable[[Callable[[], None]], object]


def scored_episodes(episode: Episode, labels: Sequence[Label]) -> Iterator[tuple[Episode, Label]]:
    """Each label, with an episode that returned its step."""
    for label in labels:
        if label.step == episode.returned:
            yield episode, label
        elif label.weight:  # as if that agent had been asked alone
            yield replace(episode, steps=(episode.steps[label.step],), returned=0), label


def unobserved(outcome: RunOutcome) -> Episode:
    return replace(outcome.episode, steps=outcome.episode.steps[-outcome.new :], returned=outcome.new - 1)


class BasePolicy:
    """`Policy` describes the members that every policy has. The others are described here."""

    name: str
    reads_text = False  # every context and profile then has an embedding
    plans_ahead = False  # it reads no step's text, cost or time, so its second choice may be drawn early
    plans_in_shadow = False  # shadowing searches all cascades for it; otherwise its own first choice is what is tested
    later: Scheduler = operator.call  # see `large`; the loop may replace it

    @property
    def large(self) -> bool:
        """Whether a refit takes long. `observe` and `learn` then end by giving their refit to `later`.

        The policy is taught nothing more until that has run. Such a refit, and `meet`, `borrow`, `estimates` and
        `save`, may run on a thread, one at a time, while it is asked for decisions.
        """
        return False

    def distribution(self, situation: Situation) -> Mapping[str, float]:
        raise NotImplementedError

    def settings(self) -> dict[str, Any]:
        """Leave out a new setting while it has its default: these are the key of what a pruned store has learned."""
        return {}

    def meet(self, profiles: Sequence[Profile]) -> None: ...

    def best_reply(self, situation: Situation) -> int:
        return max(index for index, step in enumerate(situation.steps) if step.failure is None and not step.verdict)

    def observe(self, episode: Episode) -> None: ...

    def learn(self, episode: Episode, score: float) -> None: ...

    def learn_labels(self, episode: Episode, labels: Sequence[Label]) -> None:
        """Take in all that feedback says about an episode's steps."""
        for scored, label in scored_episodes(episode, labels):
            self.learn(scored, label.value)

    def learn_run(self, outcome: RunOutcome) -> None:
        """A run's calls are never shown one by one."""
        if outcome.new:
            self.observe(unobserved(outcome))
        if outcome.label is not None:
            self.learn_labels(outcome.episode, [outcome.label])

    def hand_over(self, trouble: Trouble) -> Mapping[str, float]:
        """The probability that each agent goes on with the run."""
        return {trouble.agent: 1.0}

    def calibrate(self, errors: Mapping[str, JudgeError]) -> None:
        """Take in what is now known of the judge's error, by agent."""

    def compare(self, comparison: Comparison) -> None:
        """Take in several agents' replies to one task, from shadow calls or a benchmark."""

    def borrow(self, source: str, values: Sequence[ExternalStats]) -> None: ...

    def estimates(self, context: Context | None, actions: Sequence[str]) -> Mapping[str, Estimate]:
        return {}

    def latest_estimates(self, context: Context | None, actions: Sequence[str]) -> Mapping[str, Estimate]:
        """For reports, which should show the scores that wait for a refit."""
        return self.estimates(context, actions)

    def attention(self, situation: Situation) -> Sequence[float]:
        """A weight for each step so far, which is logged for `explain`."""
        return ()

    def relevance(self, situation: Situation) -> Mapping[str, float]:
        """The chance that each action is the right one, which orders a ranked list."""
        return self.distribution(situation)

    def adopt(self, state: Mapping[str, Any]) -> None:
        """Take a part that was trained elsewhere."""
        raise ValueError(f"the policy {self.name!r} has no trained part")

    def save(self) -> dict[str, Any]:
        return {}

    def load(self, state: Mapping[str, Any]) -> None:
        if state != {}:
            raise ValueError("this policy has no state to load")

    def as_given(self) -> Policy:
        """The object that the user knows."""
        return self


class Adapter(BasePolicy):
    """A policy that follows the protocol without the base class. Its own members replace the defaults."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        for member in {"name", *vars(BasePolicy)} - {"large", "later"}:
            if not member.startswith("_") and hasattr(policy, member):
                setattr(self, member, getattr(policy, member))

    def __deepcopy__(self, memo: dict[int, Any]) -> Adapter:
        return Adapter(copy.deepcopy(self._policy, memo))

    def as_given(self) -> Policy:
        return self._policy
