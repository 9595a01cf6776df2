"""Whatever acts through whonext begins an episode, asks for choices, and finishes it."""

from __future__ import annotations

import heapq
import os
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from whonext.core.episode import BASELINE, CALLER, LEARNED, EpisodeState, SampledAction, new_id
from whonext.core.erasure import steps_without_text
from whonext.core.errors import StoreError
from whonext.core.policy import Estimate, Situation, Trouble
from whonext.core.records import STOP, Configuration, Context, Ending, Episode, Profile, Started, Step
from whonext.core.text import encodable
from whonext.decisions.locating import Locator
from whonext.decisions.settings import MemberSettings
from whonext.learning.examples import counted_once
from whonext.learning.journal import declare
from whonext.learning.learned import table_of
from whonext.learning.sharing import Location, join
from whonext.policies.base import BasePolicy
from whonext.releases.controller import Releases
from whonext.releases.variants import VariantRouter
from whonext.rollouts.setup import Setup

RIVALS_KEPT = 4
MAX_PROFILES = 100  # of the models that requests have named


class DecisionService:
    def __init__(
        self, store: Location, policy: BasePolicy, profiles: Sequence[Profile], settings: MemberSettings
    ) -> None:
        self.settings, self.clock, self.limits = settings, settings.clock, settings.limits
        self.member, self.target = settings.name, settings.goal.target
        self.closed, self._process = False, os.getpid()
        self.config = _config(policy, profiles, settings)
        self.journal = join(store, self.config, policy, settings.clock)
        self.releases = Releases(self.journal, self.config, settings.webhook, settings.keep_snapshots, settings.setup)
        if settings.setup is not None:
            self.releases.declare(settings.setup, opening=True)
        self.locator = Locator(self.journal, settings)
        self._declared = False
        # If a restart or a relative with the same seed repeated the draws, the logged probabilities would be false.
        start = f"{settings.seed}/{self.journal.replica.peek().entries}{settings.context.member or ''}"
        self._random = random.Random(None if settings.seed is None else start)
        if settings.seed is None:  # a seeded run waits for its refits, so that it repeats
            self.journal.replica.start_background()
        checkpoints = self.releases.snapshots
        self._variants = VariantRouter(
            self.journal, self.config, checkpoints, self._random.random, frozen=not settings.learn
        )

    def begin(
        self,
        context: Context,
        text: str | None = None,
        *,
        id: str | None = None,
        explore: bool | None = None,
        learn: bool | None = None,
    ) -> EpisodeState:
        if self.closed:
            raise StoreError(f"{self.member} is closed")
        if self._process != os.getpid():  # workers forked from one seeded parent must not all draw alike
            self._process = os.getpid()
            self._random.seed()
        if not self._declared:
            self._declare()
        learns = self.settings.learn and learn is not False
        with self.journal.replica.read() as learned:
            totals = learned.totals(self.member)
            allowed, pacer = totals.allowance > 0, totals.pacers.get(self.target)
            tradeoff = self.settings.goal.tradeoff(None if pacer is None else pacer.per_dollar)
            unrated = totals.unrated(context)
        # Exploring buys nothing where nothing will be learned, so there it must be asked for.
        explores = allowed and (self.settings.explore and learns if explore is None else explore)
        return EpisodeState(id or new_id(self.clock()), context, text, tradeoff, explores, learns, unrated=unrated)

    def learn_by_site(self, state: EpisodeState) -> None:
        """For a task with no type."""
        state.context = Context(state.site)
        state.unrated = self.journal.replica.peek().totals(self.member).unrated(state.context)

    def assign(
        self, state: EpisodeState, unit: str | None, setup: Setup | None = None, *, streamed: bool = False
    ) -> None:
        """Settle who serves the episode. Episodes with the same `unit` get the same arm. `setup` is its site's."""
        setup = setup or self.settings.setup
        with self.journal.replica.as_is as learned:
            totals = learned.totals(self.member)
            if setup is None or self.releases.is_declared(setup, totals):
                return self._variants.assign(state, totals, setup, unit, streamed=streamed)
        if not self.journal.unsaved:
            with suppress(StoreError):  # the baseline serves, and the next task tries again
                self.releases.declare(setup)
        with self.journal.replica.read() as learned:
            return self._variants.assign(state, learned.totals(self.member), setup, unit, streamed=streamed)

    def reads_text(self, state: EpisodeState) -> bool:
        """Whether the team's policy, or the arm that serves the episode, wants an embedding beside a type."""
        if state.arm is None or state.proven is not None:
            return self.journal.blank.reads_text
        with self.journal.replica.as_is:
            try:
                return self.journal.blank.reads_text or self._variants.policy(state).reads_text
            except Exception:  # `choose` reports an arm that can't be made
                return False

    def may_carry_on(self, earlier: Episode, state: EpisodeState) -> bool:
        """Whether a tool loop may stay with its agent. A plan has each round only while its proof stands."""
        if state.is_shadowed and earlier.release != CALLER:
            return earlier.agent == (state.baseline or self.settings.baseline) and earlier.release == BASELINE
        return state.roster is None or earlier.agent in state.roster

    def assign_as(self, state: EpisodeState, earlier: Episode) -> None:
        """For an episode that carries on an episode's work."""
        state.release, state.assignments, state.unit = earlier.release, earlier.assignments, earlier.unit
        state.proven = None
        state.arm = None if earlier.release in (BASELINE, CALLER, LEARNED) else earlier.release

    def choose(self, state: EpisodeState, offered: tuple[str, ...], steps_left: int) -> SampledAction:
        if state.drawn is not None and not state.steps and state.drawn.action in offered:
            return state.drawn
        with self.journal.replica.as_is:
            try:
                policy, situation = self._variants.policy(state), state.situation(offered, steps_left)
                odds = _follow(state.plan_left, offered) if state.plan else policy.distribution(situation)
                choice = _sample(odds, offered, self._random.random())
                if state.steps and not state.plan and (attention := _attention(policy, situation)):
                    choice = choice._replace(attention=attention)
            except Exception as error:
                self._policy_failed(error)
                choice = SampledAction(STOP if STOP in offered else offered[0], 1.0, offered)
        if choice.action == STOP:
            state.stop = choice
        return choice

    def hand_over(self, state: EpisodeState, trouble: Trouble) -> SampledAction:
        offered = (trouble.agent, *trouble.switches)
        with self.journal.replica.as_is:
            try:
                return _sample(self._variants.policy(state).hand_over(trouble), offered, self._random.random())
            except Exception as error:
                self._policy_failed(error)
                return SampledAction(trouble.agent, 1.0, offered)

    def speculate_next(
        self, state: EpisodeState, supposed: Step, offered: tuple[str, ...], steps_left: int
    ) -> SampledAction | None:
        """The choice that would follow a step that is yet to be taken. None unless the policy can say."""
        if state.plan or not (state.proven or (state.arm is None and self.journal.blank.plans_ahead)):
            return None
        return self.choose(replace(state, steps=[*state.steps, supposed]), offered, steps_left)

    def rank(self, state: EpisodeState, tools: tuple[str, ...], places: int) -> Step:
        """A step whose action heads a list. Once there is a chain, `state.stop` has the chance that it is done."""
        ranking = (state.plan or tools)[:places]
        attention: tuple[float, ...] = ()
        odds: Mapping[str, float] = {}
        if state.plan is None:
            with self.journal.replica.as_is:
                try:
                    policy = self._variants.policy(state)
                    situation = state.situation((*tools, STOP) if state.context.calls else tools, 1)
                    odds = policy.relevance(situation)
                    ranking = tuple(heapq.nlargest(places, tools, key=defaultdict(float, odds).__getitem__))
                    attention = _attention(policy, situation) if state.context.calls else ()
                except Exception as error:
                    self._policy_failed(error)
        if state.context.calls:
            state.stop = SampledAction(STOP, odds.get(STOP, 0.0), ())
        chances = tuple(round(odds.get(name, 0.0), 4) for name in ranking) if odds else ()
        return Step(ranking[0], 1.0, tools, attention=attention, ranking=ranking, chances=chances)

    def meet(self, profiles: Sequence[Profile]) -> None:
        """Log a change of actions."""
        if tuple(profiles) != self.config.profiles:
            config = replace(self.config, profiles=tuple(profiles), time=self.clock())
            self._log_config(config)
            self._variants.meet(profiles)

    def best_reply(self, state: EpisodeState) -> int | None:
        replied = [index for index, step in enumerate(state.steps) if step.failure is None]
        if len(replied) > 1 and state.plan is None:
            with self.journal.replica.as_is:
                try:
                    return replied[replied.index(self._variants.policy(state).best_reply(state.situation((STOP,), 0)))]
                except Exception as error:
                    self._policy_failed(error)
        return replied[-1] if replied else None

    def start(self, state: EpisodeState, agent: str, seconds: float) -> None:
        """Log that an agent with side effects is about to start. Raises unless that is stored."""
        now = self.clock()
        self.journal.write_now(Started(member=self.member, time=now, id=state.id, agent=agent, due=now + seconds))

    def finish(self, state: EpisodeState, returned: int | None, ended: Ending) -> Episode:
        episode = Episode(
            member=self.member,
            fleet=self.config.fleet,
            time=self.clock(),
            id=state.id,
            context=state.context,
            steps=tuple(state.steps),
            returned=returned,
            ended=ended,
            stop_probability=state.stop.probability if state.stop else 1.0,
            stop_offered=state.stop.offered if state.stop else (),
            stop_attention=state.stop.attention if state.stop else (),
            overhead=state.overhead,
            before=state.before,
            after=state.after,
            handle=state.handle,
            transcript=state.transcript,
            text=state.text and encodable(state.text),
            policy=self.config.policy["name"] if state.release in (LEARNED, CALLER) else state.release,
            assignments=state.assignments,
            unit=state.unit,
            example=state.example,
            owner=state.owner,
            users=state.users,
            release=state.release,
            tradeoff=state.tradeoff,
            target=self.target,
            explored=state.explore,
            learn=state.learn,
            run=state.run,
            site=state.site,
            prompt=state.prompt,
            form=state.reply_form,
            rollout=state.rollout,
            round=state.round,
        )
        if state.reuse is not None:
            episode = replace(episode, prefixes=state.reuse.prefixes, expected=state.reuse.expected)
        return self.log(episode if episode.example is None else counted_once(self.journal, episode))

    def log(self, episode: Episode) -> Episode:
        """Gives it as it was logged."""
        if not self.settings.store_text:
            episode = replace(episode, steps=self.stored(episode.steps), text=None, transcript=None)
        self.journal.write(episode)
        self.releases.reconcile(episode.rollout)
        return episode

    def stored(self, steps: Sequence[Step]) -> tuple[Step, ...]:
        return tuple(steps) if self.settings.store_text else steps_without_text(steps)

    def estimates(self, state: EpisodeState, actions: Sequence[str]) -> Mapping[str, Estimate]:
        with self.journal.replica.as_is:
            try:
                return self._variants.policy(state).estimates(state.context, actions)
            except Exception as error:
                self._policy_failed(error)
                return {}

    def chance(self, probability: float) -> bool:
        """A coin from the loop's own generator, so that a seeded run repeats."""
        with self.journal.replica.as_is:
            return self._random.random() < probability

    def close(self) -> None:
        if not self.closed:
            self.releases.finish()
            self.journal.close()
            self.closed = True

    def _declare(self) -> None:
        """Settings that differ from a running rollout's take effect with the first task, and not on opening."""
        with suppress(StoreError):  # the next task tries again
            if self.journal.store.latest(self.journal.scope, "release", 1, self.member):
                self._log_config(self.config)
            self._declared = True

    def _log_config(self, config: Configuration) -> None:
        with self.journal.transaction():
            store = self.journal.store
            for _, last in store.latest(config.scope, "lineup", 1, self.member) if self.settings.upstream else ():
                if isinstance(last, Configuration):  # other workers have met other models
                    profiles = {each.name: each for each in (*last.profiles, *config.profiles)}
                    config = replace(config, profiles=tuple(profiles.values())[-MAX_PROFILES:])
            declare(store, config)
        self.config = config

    def _policy_failed(self, error: Exception) -> None:
        self.journal.problems.report("policy", f"the policy failed, so the first action on offer served: {error!r}")


def _attention(policy: BasePolicy, situation: Situation) -> tuple[float, ...]:
    return tuple([round(float(each), 4) for each in policy.attention(situation)])


def _follow(plan: tuple[str, ...], offered: tuple[str, ...]) -> Mapping[str, float]:
    """The plan's next agent. If it has none on offer and there is no reply yet, the first that is stands in."""
    return {next((name for name in (*plan, STOP) if name in offered), offered[0]): 1.0}


def _config(policy: BasePolicy, profiles: Sequence[Profile], settings: MemberSettings) -> Configuration:
    caps = {name: float(cap) for name, cap in settings.limits._asdict().items() if cap is not None}
    if settings.shadow is not None and settings.shadow.budget is not None:
        caps["shadow_budget"] = float(settings.shadow.budget)
    return Configuration(
        member=settings.name,
        fleet=settings.fleet,
        time=settings.clock(),
        profiles=tuple(profiles),
        policy=table_of(policy),
        goal=msgspec.to_builtins(settings.goal) | caps,
        baseline=settings.baseline,
        weights={name: float(weight) for name, weight in (settings.weights or {}).items()},
        context=settings.context,
        thresholds=settings.thresholds,
        pins=dict(settings.pins),
    )


def _sample(odds: Mapping[str, float], offered: tuple[str, ...], point: float) -> SampledAction:
    ranked = sorted(filter(odds.get, offered), key=odds.__getitem__, reverse=True)
    if not abs(sum(map(odds.__getitem__, ranked)) - 1) <= 1e-6 or odds[ranked[-1]] < 0:
        raise ValueError(f"its probabilities are not a distribution over the actions on offer: {dict(odds)}")
    for action in ranked:
        if (point := point - odds[action]) < 0:
            break
    ranked.remove(action)
    rivals = [(name, round(odds[name] * 1e4) / 1e4) for name in ranked[:RIVALS_KEPT]]
    return SampledAction(action, float(odds[action]), offered, tuple(rivals))
