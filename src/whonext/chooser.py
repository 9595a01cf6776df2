"""A chooser: one agent's own decisions, learned from its results and from those of its relatives in a fleet."""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from numbers import Real
from typing import Any

from whonext.core import scores
from whonext.core.episode import BASELINE, EpisodeState, unit_of
from whonext.core.errors import ConfigError, InputError
from whonext.core.policy import Policy
from whonext.core.records import STOP, Context, Profile, Step, Transition
from whonext.core.scores import Score
from whonext.core.settings import check_flag
from whonext.core.text import label
from whonext.core.users import users_of
from whonext.decisions.service import DecisionService
from whonext.decisions.settings import MemberSettings
from whonext.execution.baseline import name_of
from whonext.learning.feedback import FeedbackInput, effective_feedback
from whonext.learning.invalidations import invalidations_of
from whonext.member import Member
from whonext.policies import make_policy
from whonext.releases.webhook import WebhookSpec
from whonext.store import DEFAULT_STORE

MAX_ACTIONS = 10_000
MAX_FEATURES = 100

Action = str | int
State = Mapping[str, str | float | None]


@dataclass(frozen=True, slots=True)
class Choice:
    id: str  # for feedback, and for `after`
    action: Any  # as it was listed
    probability: float
    release: str


class Chooser(Member):
    """Safe from threads. docs/fleets.md describes each setting."""

    def __init__(
        self,
        name: str,
        actions: Iterable[Action],
        *,
        store: str | os.PathLike[str] = DEFAULT_STORE,
        group: str | None = None,
        transfer: Sequence[str] = (),
        fleet: str | None = "fleet",
        weights: Mapping[str, float] | None = None,
        baseline: Action | Callable[[State], Action] | None = None,
        rollout: Mapping[str, Any] | None = None,
        webhook: WebhookSpec | None = None,
        keep_snapshots: int = 168,
        convergence: Mapping[str, float] | None = None,
        policy: Policy | str | Mapping[str, Any] = "default",
        explore: bool = True,
        learn: bool = True,
        seed: int | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._actions, self._baseline = _named(actions), baseline
        self._continuing = threading.RLock()  # so that two threads can't both continue one choice
        self.actions = tuple(self._actions.values())
        if not (baseline is None or callable(baseline) or str(baseline) in self._actions):
            raise ConfigError(f"baseline must be a function or one of {', '.join(self._actions)}, not {baseline!r}")
        links = tuple(
            sorted(
                {label(each, "a transfer group") for each in ([transfer] if isinstance(transfer, str) else transfer)}
            )
        )
        group = None if group is None else label(group, "group")
        self._who = Context(member=label(name, "name"), group=group, transfer=links)
        settings = MemberSettings(
            name=name,
            fleet=None if fleet is None else label(fleet, "fleet"),
            context=self._who,
            baseline=None if baseline is None else name_of(baseline),
            rollout=rollout,
            convergence=convergence,
            weights=weights,
            webhook=webhook,
            keep_snapshots=keep_snapshots,
            explore=explore,
            learn=learn,
            seed=seed,
            clock=clock,
        )
        blank = make_policy(policy, seed, for_choosers=True)
        super().__init__(DecisionService(store, blank, [Profile(action) for action in self._actions], settings))

    def choose(
        self,
        state: State | None = None,
        *,
        after: str | None = None,
        actions: Iterable[Action] | None = None,
        user: str | None = None,
        explore: bool | None = None,
        learn: bool | None = None,
        id: str | None = None,
        owner: str | None = None,
    ) -> Choice:
        """Pick an action, from `actions` if only some are on offer now. `after` continues that choice's episode.

        An `id` that was used before gives that choice again. `owner` is stored as it is.
        """
        check_flag("explore", explore)
        check_flag("learn", learn)
        offered, who = self._actions if actions is None else _named(actions), self._who
        context = Context(state=_features(state), member=who.member, group=who.group, transfer=who.transfer)
        id = None if id is None else label(id, "id")
        episode = self._decisions.begin(context, id=id, explore=explore, learn=learn)
        episode.owner = None if owner is None else label(owner, "owner")
        episode.users = users_of(user)
        with nullcontext() if after is None and id is None else self._continuing:
            if id is not None and self._decisions.journal.has(id):
                return self._repeated(episode, after, offered)
            if after is None:
                self._decisions.assign(episode, None if user is None else unit_of(user))
            else:
                self._continue(episode, after, keeps_exploring=explore is None)
            if episode.release == BASELINE and self._baseline is not None:
                episode.plan = (self._by_baseline(state or {}, offered),)
            choice = self._decisions.choose(episode, tuple(offered), 1)
            episode.steps.append(Step(*choice))
            self._decisions.finish(episode, 0, "max_steps")
        return Choice(episode.id, offered[choice.action], choice.probability, episode.release)

    def feedback(
        self,
        id: str,
        score: Score | None = None,
        *,
        reward: float | None = None,
        done: bool = True,
        source: str = scores.USER,
    ) -> bool:
        """Give a score from 0 to 1, or a reward of any size. Unless `done`, the episode goes on after it."""
        if done not in (True, False):
            raise InputError(f"done must be true or false, not {done!r:.60}")
        if (score is None) == (reward is None):
            raise InputError("give either a score from 0 to 1, or a reward")
        rating = FeedbackInput(id, reward if score is None else score, source, score is None, bool(done))
        return self._decisions.journal.add_feedback([rating]) == 1

    def _repeated(self, asked: EpisodeState, after: str | None, offered: Mapping[str, Action]) -> Choice:
        made = self._decisions.journal.load(asked.id).episode
        if (made.context, made.after) != (asked.context, after) or made.steps[0].action not in offered:
            raise InputError("that id or key was used for another choice; give each choice its own")
        return Choice(made.id, offered[made.steps[0].action], made.steps[0].probability, made.release)

    def _continue(self, episode: EpisodeState, after: str, *, keeps_exploring: bool) -> None:
        """The whole episode stays with the arm that began it."""
        journal = self._decisions.journal
        record = journal.load(after)
        last = record.episode
        if (last.context.member, last.fleet) != (self.name, self._decisions.config.fleet):
            raise InputError(f"{after} is a choice of {last.member!r}, and only that chooser can continue it")
        if record.next is not None:
            raise InputError(f"{after} was already continued, by {record.next}")
        given = effective_feedback(record, invalidations_of(journal.store, last.scope) if record.feedback else {})
        if given is not None and given.done:  # so it was not the end after all
            journal.add_feedback([FeedbackInput(after, given.score, given.source, given.unbounded, done=False)])
        reward = 0.0 if given is None else scores.overall(given.score, self._decisions.config.weights)
        episode.before = Transition(last.context, last.steps[0].action, last.steps[0].probability, reward)
        episode.after = episode.handle = after
        episode.users = episode.users or last.users
        episode.learn = episode.learn and last.learn
        episode.explore = last.explored if keeps_exploring else episode.explore
        self._decisions.assign_as(episode, last)

    def _by_baseline(self, state: State, offered: Mapping[str, Action]) -> str:
        if not callable(self._baseline):
            return str(self._baseline)
        action = self._baseline(state)
        if str(action) not in offered:
            raise InputError(f"the baseline chose {action!r:.60}, which is not on offer")
        return str(action)


def _named(actions: Iterable[Action]) -> dict[str, Action]:
    listed = [] if isinstance(actions, str) or not isinstance(actions, Iterable) else list(actions)
    if not 0 < len(listed) <= MAX_ACTIONS:
        raise InputError(f'actions must be a list of 1 to {MAX_ACTIONS:,} names, such as ["quick", "thorough"]')
    named = {label(str(each) if isinstance(each, Real) else each, "an action"): each for each in listed}
    if len(named) < len(listed) or STOP in named:
        raise InputError(f"each action needs a name of its own, and {STOP} is reserved")
    return named


def _features(state: State | None) -> tuple[tuple[str, str | float], ...]:
    if not isinstance(state, Mapping | None) or len(state or ()) > MAX_FEATURES:
        raise InputError(f'a state is a dict of up to {MAX_FEATURES} labels and numbers, such as {{"size": "large"}}')
    features: dict[str, str | float] = {}
    for key, value in (state or {}).items():
        name = label(key, "a name in the state")
        what = f"the state's {name!r}"
        if isinstance(value, bool) or type(value).__name__ == "bool":  # numpy's too
            features[name] = "true" if value else "false"
        elif isinstance(value, Real) and abs(value) < 1e100 and math.isfinite(value):
            features[name] = float(value)
        elif isinstance(value, str):
            features[name] = label(value, what) if value else ""
        elif value is not None:
            raise InputError(f"{what} must be a label or a finite number, not {value!r:.60}")
    return tuple(sorted(features.items()))
