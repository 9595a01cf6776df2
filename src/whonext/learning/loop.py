"""The one loop. Whatever acts through whonext begins a draft, asks for choices, and finishes it."""

from __future__ import annotations

import copy
import math
import random
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter

import msgspec
from msgspec.structs import replace

from whonext.core.goals import Goal
from whonext.core.policy import Estimate, Policy
from whonext.core.records import STOP, Context, Ending, Episode, Lineup, Profile
from whonext.core.store import Store
from whonext.core.text import encodable
from whonext.learning.draft import Choice, Draft, new_id
from whonext.learning.journal import Journal
from whonext.learning.purse import Limits

RIVALS_KEPT = 4


class Loop:
    def __init__(
        self,
        store: Store,
        member: str,
        policy: Policy,
        profiles: Sequence[Profile],
        *,
        goal: Goal,
        limits: Limits,
        explore: bool,
        learn: bool,
        store_text: bool,
        seed: int | None,
        clock: Callable[[], float],
    ) -> None:
        self.explore, self.learn, self.store_text, self.clock = explore, learn, store_text, clock
        self.goal, self.limits, self.target = goal, limits, goal.target
        aims = msgspec.to_builtins(goal) | {
            name: float(cap) for name, cap in limits._asdict().items() if cap is not None
        }
        described = msgspec.json.decode(msgspec.json.encode({"name": policy.name, **policy.settings()}))
        self.lineup = Lineup(member=member, time=clock(), profiles=tuple(profiles), policy=described, goal=aims)
        _declare(store, self.lineup)
        self.journal = Journal(store, member, policy, clock)
        knowledge = self.journal.follower.knowledge
        # A restart with the same seed must not repeat the same draws, or the logged probabilities would be false.
        self._random = random.Random(f"{seed}/{knowledge.entries}") if seed is not None else random.SystemRandom()
        self._frozen = None if learn else copy.deepcopy(knowledge.policy)

    def begin(
        self,
        context: Context,
        text: str | None = None,
        *,
        id: str | None = None,
        explore: bool | None = None,
        learn: bool | None = None,
    ) -> Draft:
        learns = self.learn and learn is not False
        with self.journal.lock:
            tally = self.journal.knowledge().tally
            allowed, pacer = tally.allowance > 0, tally.pacers.get(self.target)
            tradeoff = self.goal.tradeoff(None if pacer is None else pacer.per_dollar)
        # Exploring buys nothing where nothing will be learned, so there it must be asked for.
        explores = allowed and (self.explore and learns if explore is None else explore)
        return Draft(id or new_id(self.clock()), context, text, tradeoff, explores, learns)

    def choose(self, draft: Draft, offered: tuple[str, ...], steps_left: int) -> Choice:
        with self.journal.lock:
            try:
                odds = self._policy().distribution(draft.situation(offered, steps_left))
                choice = _sample(odds, offered, self._random.random())
            except Exception as error:
                self._policy_failed(error)
                choice = Choice(STOP if STOP in offered else offered[0], 1.0, offered)
        if choice.action == STOP:
            draft.stop = choice
        return choice

    def best_reply(self, draft: Draft) -> int | None:
        replied = [index for index, step in enumerate(draft.steps) if step.failure is None]
        if len(replied) > 1:
            with self.journal.lock:
                try:
                    return replied[replied.index(self._policy().best_reply(draft.situation((STOP,), 0)))]
                except Exception as error:
                    self._policy_failed(error)
        return replied[-1] if replied else None

    def finish(self, draft: Draft, returned: int | None, ended: Ending) -> Episode:
        steps, text = tuple(draft.steps), draft.text and encodable(draft.text)
        if not self.store_text:
            steps, text = tuple(replace(step, text=None, answer=None, error=None) for step in steps), None
        episode = Episode(
            member=self.journal.member,
            time=self.clock(),
            id=draft.id,
            context=draft.context,
            steps=steps,
            returned=returned,
            ended=ended,
            stop_probability=draft.stop.probability if draft.stop else 1.0,
            stop_offered=draft.stop.offered if draft.stop else (),
            after=draft.after,
            handle=draft.handle,
            text=text,
            policy=self.lineup.policy["name"],
            release=draft.release,
            tradeoff=draft.tradeoff,
            target=self.target,
            explored=draft.explore,
            learn=draft.learn,
        )
        self.journal.write(episode)
        return episode

    def estimates(self, context: Context, actions: Sequence[str]) -> Mapping[str, Estimate]:
        with self.journal.lock:
            try:
                return self._policy().estimates(context, actions)
            except Exception as error:
                self._policy_failed(error)
                return {}

    def chance(self, probability: float) -> bool:
        """A coin from the loop's own generator, so that a seeded run repeats."""
        with self.journal.lock:
            return self._random.random() < probability

    def _policy(self) -> Policy:
        return self._frozen or self.journal.follower.knowledge.policy

    def _policy_failed(self, error: Exception) -> None:
        self.journal.problems.report("policy", f"the policy failed, so the first action on offer served: {error!r}")


def _declare(store: Store, lineup: Lineup) -> None:
    """Log the lineup, unless the log's last one is the same."""
    with store.transaction():
        if not any(replace(last, time=lineup.time) == lineup for _, last in store.latest(lineup.member, "lineup", 1)):
            store.append(lineup)


def _sample(odds: Mapping[str, float], offered: tuple[str, ...], point: float) -> Choice:
    ranked = sorted(((action, odds[action]) for action in offered if odds.get(action)), key=itemgetter(1), reverse=True)
    if not math.isclose(sum(probability for _, probability in ranked), 1, abs_tol=1e-6) or ranked[-1][1] < 0:
        raise ValueError(f"its probabilities are not a distribution over the actions on offer: {dict(odds)}")
    index = 0
    while index < len(ranked) - 1 and point >= ranked[index][1]:
        point -= ranked[index][1]
        index += 1
    action, probability = ranked.pop(index)
    return Choice(
        action, float(probability), offered, tuple((name, round(float(p), 4)) for name, p in ranked[:RIVALS_KEPT])
    )
