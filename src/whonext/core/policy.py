"""The one protocol that every learner follows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any, Protocol, runtime_checkable

from whonext.core.records import Context, Episode, ExternalStats, Profile, Record, Step, Tradeoff


class Situation(Record, frozen=True):
    """Everything that one decision may depend on."""

    context: Context
    offered: tuple[str, ...]  # in the user's order; ends with STOP once some step has given a reply
    steps: tuple[Step, ...] = ()  # so far, failed ones included
    steps_left: int = 1  # replies that may still be asked for, this one included
    tradeoff: Tradeoff = Tradeoff()
    explore: bool = True
    in_run: bool = False  # the steps are then whole attempts at a run


class Estimate(Record, frozen=True):
    """What a policy expects of one action taken alone."""

    score: float
    low: float  # low to high is a 95% interval for the mean score
    high: float
    cost: float
    scored: bool = True  # otherwise the score is a first guess, which reports leave out


class Label(Record, frozen=True):
    """What feedback says about one step of an episode."""

    step: int
    value: float  # a score from 0 to 1, or a chooser's reward
    source: str
    weight: float = 1.0  # 0 where the task was picked for rating by its outcome, so that it is no sample of the traffic


class Comparison(Record, frozen=True):
    """Several agents' replies to one task, and all that is known of their scores. A later one replaces it."""

    episode: Episode  # with its shadow steps after its own
    trusted: tuple[float | None, ...]  # scores by step, from anyone but the judge
    new: int  # so many of the last steps have not been shown before
    panel: bool
    streamed: bool
    judged: tuple[float | None, ...] = ()
    scored: tuple[float | None, ...] = ()  # by an expected answer or a scorer alone
    rated: tuple[float | None, ...] = ()  # by people alone

    @property
    def scores(self) -> tuple[float | None, ...]:
        """Those that count."""
        return tuple(judged if ours is None else ours for ours, judged in zip_longest(self.trusted, self.judged))


class Trouble(Record, frozen=True):
    """A run whose agent shows a sign of being stuck."""

    context: Context
    agent: str
    signal: str
    spent: float  # dollars, by that agent so far
    switches: Mapping[str, float]  # the others that could take over, with the dollars that the lost cache would cost
    tradeoff: Tradeoff
    explore: bool


class Handover(Record, frozen=True):
    """What was decided on a sign of trouble."""

    agent: str
    signal: str
    action: str  # the same agent, or the one that took over
    cost: float  # dollars, from then to the end of the attempt


class RunOutcome(Record, frozen=True):
    """One thread of a run, as an episode. Each attempt is a step of the agent that began it, at its whole cost."""

    episode: Episode
    new: int  # so many of the last steps have not been observed before
    label: Label | None
    handovers: tuple[Handover, ...]  # in the last attempt


@runtime_checkable
class Policy(Protocol):
    """Gives a distribution over the actions on offer, and learns from episodes.

    A policy does no I/O and reads no clock. Its state is a function of its settings and of the calls to `meet`,
    `observe`, `learn` and `borrow` in their order, so a rebuild from the log gives the same policy. Asking it
    something changes no later answer. The loop holds a lock around every call, and copies it with `deepcopy`.

    `policies.base.BasePolicy` has a default for each member, and describes the optional ones.
    """

    @property
    def name(self) -> str: ...

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments. A snapshot is used only by a policy of equal name and settings."""

    def meet(self, profiles: Sequence[Profile]) -> None:
        """Take note of actions that are new, repriced or of a new version. Known ones that are absent are kept."""

    def distribution(self, situation: Situation) -> Mapping[str, float]:
        """The true probability of each action on offer. Those left out have none.

        Without `explore`, a learner gives all of it to its best choice: with no scores yet, the first on offer and
        then STOP.
        """

    def best_reply(self, situation: Situation) -> int:
        """The index in `situation.steps` of the reply to return. Asked only when several steps have replied."""

    def observe(self, episode: Episode) -> None:
        """Take in what needs no score, such as costs. Called once for each episode, before any `learn` on it.

        Each of a chooser's choices is logged as an episode of one step, and `before` links it to the last.
        """

    def learn(self, episode: Episode, score: float) -> None:
        """Take in the score, from 0 to 1, of the reply that was returned. Called at most once for each episode.

        For a chooser it may be a reward of any size, and the choice was the last of its chain.
        """

    def borrow(self, source: str, values: Sequence[ExternalStats]) -> None:
        """Take in what another store has seen, in place of all that came from that source before."""

    def estimates(self, context: Context | None, actions: Sequence[str]) -> Mapping[str, Estimate]:
        """Beliefs for reports, on such tasks or (None) on all traffic. Empty for a policy that holds none."""

    def save(self) -> dict[str, Any]:
        """The whole state as JSON data, whose size does not grow with the log."""

    def load(self, state: Mapping[str, Any]) -> None:
        """Take over what `save` gave. Raises if the state is damaged."""
