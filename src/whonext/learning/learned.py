"""All that is derived from a scope's log up to some position: the policy and the totals."""

from __future__ import annotations

import copy
import hashlib
import math
import zlib
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from whonext.core import scores
from whonext.core.goals import Goal
from whonext.core.policy import Label
from whonext.core.records import (
    Benchmarked,
    BenchmarkRow,
    Configuration,
    Context,
    CorruptEntry,
    Drawn,
    Dropped,
    Entry,
    Episode,
    Erasure,
    Feedback,
    Invalidation,
    JudgeCall,
    Pause,
    PolicyImport,
    Relayed,
    Release,
    RunCall,
    Shadow,
    Started,
)
from whonext.core.sites import Site, is_recognised
from whonext.core.store import LogRecord, RetentionHorizon
from whonext.core.summaries import SyncImport
from whonext.learning.aggregates.totals import Aggregates
from whonext.learning.aggregates.trend import BELIEFS_EVERY
from whonext.learning.feedback import EpisodeWithFeedback, effective_feedback, effective_score
from whonext.learning.invalidations import Corrections, rolled_back, valid_feedback
from whonext.learning.labels import comparison_of, effective_by_step, labels_of
from whonext.learning.migrations import SHAPE, from_format_2
from whonext.learning.updates import UpdateQueue, Work
from whonext.policies.base import BasePolicy
from whonext.runtime.problems import Problems

T = TypeVar("T")

SNAPSHOT_FORMAT = 1
"""Part of the learner's key. Raising it rebuilds snapshots from the log, but folds and adoptions need a migration."""


def table_of(policy: BasePolicy) -> dict[str, Any]:
    """Its name and settings, as they come back from the log."""
    table: dict[str, Any] = msgspec.json.decode(msgspec.json.encode({"name": policy.name, **policy.settings()}))
    return table


def spec_of(arm: str) -> str | dict[str, Any]:
    """What an arm's label stands for: a name, or a policy's table."""
    return msgspec.json.decode(arm, type=dict[str, Any]) if arm.startswith("{") else arm


def learner_key(policy: BasePolicy) -> str:
    """Equal for learners that can use each other's snapshots."""
    identity = msgspec.json.encode([SNAPSHOT_FORMAT, policy.settings()], order="sorted")
    return f"{policy.name}-{hashlib.blake2b(identity, digest_size=6).hexdigest()}"


class _Snapshot(msgspec.Struct, rename={"aggregates": "tallies"}):
    position: int
    entries: int
    time: float
    foreseen: set[int]
    honoured: list[int]
    weights: dict[str, dict[str, float]]
    aggregates: msgspec.Raw
    policy: dict[str, Any]
    # Each member's `Trend.beliefs` and `value_change`. They follow the policy, which may be behind the aggregates.
    beliefs: dict[str, tuple[dict[str, float], float | None]] = {}
    shape: int = 2


class LearnedState:
    def __init__(self, blank: BasePolicy, corrections: Corrections, snapshot: bytes | None = None) -> None:
        self.serving = copy.deepcopy(blank)  # the policy, for decisions only: a refit may be under way
        self._updates = UpdateQueue(Problems())
        self.aggregates: dict[str, Aggregates] = {}  # by member
        self.position = 0
        self.entries = 0
        self.time = 0.0  # the latest of any entry's
        self._head, self.invalidations, self.weights = (
            corrections.head,
            corrections.invalidations,
            dict(corrections.weights),
        )
        self.foreseen: set[int] = set()  # revisions further on in the log whose scores are already the ones learned
        self.outdated = False  # it has learned a score that was since replaced, reweighted or set aside
        self.is_migrated = False  # from an earlier format, whose books have one page
        self.overruled = False  # one of the last two, which can't wait
        if snapshot is not None:
            saved = msgspec.json.decode(zlib.decompress(snapshot), type=_Snapshot)
            self.serving.load(saved.policy)
            aggregates: bytes | msgspec.Raw = saved.aggregates
            if saved.shape < SHAPE:
                self.is_migrated = True
                aggregates = msgspec.json.encode(
                    from_format_2(msgspec.json.decode(aggregates), saved.policy, saved.time, saved.position)
                )
            self.aggregates, self.foreseen = msgspec.json.decode(aggregates, type=dict[str, Aggregates]), saved.foreseen
            for member, beliefs in saved.beliefs.items():
                trend = self.aggregates[member].trend
                trend.beliefs, trend.value_change = beliefs
            self.position, self.entries, self.time = saved.position, saved.entries, saved.time
            new_invalidations = (
                invalidation for made, invalidation in self.invalidations.items() if made not in saved.honoured
            )
            reweighted = (self._reweighs(member, saved.weights.get(member, {})) for member in self.aggregates)
            self.outdated = any(map(self._reaches, new_invalidations)) or any(reweighted)

    @property
    def policy(self) -> BasePolicy:
        """Taught all that has been applied. This waits for a refit, as `serving` and `query` don't."""
        self._updates.settle()
        return self.serving

    def update_on(self, updates: UpdateQueue) -> None:
        self._updates = self.serving.later = updates

    def query(self, ask: Callable[[BasePolicy], T]) -> Future[T]:
        """Ask the policy as it will be once taught all that has been applied. Let go of the lock before waiting."""
        answer: Future[T] = Future()

        def work() -> None:
            try:
                answer.set_result(ask(self.serving))
            except Exception as error:
                answer.set_exception(error)

        self._lengthy(work)
        return answer

    def totals(self, member: str) -> Aggregates:
        return self.aggregates.get(member) or self.aggregates.setdefault(member, Aggregates())

    def note_horizon(self, horizon: RetentionHorizon | None) -> None:
        """What was pruned can no longer be rated."""
        if horizon is not None:
            for totals in self.aggregates.values():
                totals.rollouts.prune(horizon.time)

    def save(self) -> Future[bytes]:
        where, trends = (self.position, self.entries, self.time), {m: each.trend for m, each in self.aggregates.items()}
        aggregates = msgspec.Raw(msgspec.json.encode(self.aggregates))
        saved = _Snapshot(*where, set(self.foreseen), [*self.invalidations], dict(self.weights), aggregates, {})
        saved.shape = SHAPE

        def with_policy(policy: BasePolicy) -> bytes:
            saved.policy = policy.save()
            saved.beliefs = {member: (trend.beliefs, trend.value_change) for member, trend in trends.items()}
            return zlib.compress(msgspec.json.encode(saved), level=1)  # and its checksum shows damage

        return self.query(with_policy)

    def apply(self, logged: LogRecord, record: EpisodeWithFeedback | None) -> None:
        """Take in the next entry. Feedback, a shadow call and a paid verdict come with their episode's record."""
        self.position, entry = logged
        self.entries += 1
        if isinstance(entry, CorruptEntry):
            raise ValueError(f"it is damaged: {entry.reason}")
        self.time, totals = max(self.time, entry.time), self.totals(entry.member)
        if record is not None and record.position < self.position:
            totals.book(entry, self.position, record.episode, record.position)
        else:
            totals.book(entry, self.position, None, 0)
        match entry:
            case BenchmarkRow():
                pass  # it is no traffic, and its replies follow
            case Episode() if entry.run is not None:
                self._apply_run_call(entry, entry.run, totals)
            case Episode():
                totals.add_episode(entry)
                if entry.learn and not self._rolled_back(entry, self.position):
                    self._updates.submit(self.serving.observe, self._rewarded(entry, record))
            case Feedback():
                if record is None:
                    raise ValueError("its episode is damaged")
                self._apply_feedback(entry, record, totals)
            case Shadow():
                totals.add_shadow(entry)
                if record is not None:
                    self._apply_shadow(entry, record, totals)
            case Site():
                totals.add_site(entry)
            case Benchmarked():
                totals.rollouts.at(entry.site).add_benchmark(entry)
            case Drawn():
                totals.rollouts.add_drawn(entry)
            case Pause():
                totals.rollouts.add_pause(entry)
            case Erasure():
                totals.add_erasure(entry)
            case JudgeCall():
                totals.add_judging(entry)
            case Relayed():
                totals.add_relayed(entry)
            case Started():
                totals.add_started(entry)
            case Dropped():
                totals.add_dropped(entry)
            case Configuration():
                self._apply_config(entry, totals)
            case SyncImport():
                self._lengthy(partial(self.serving.borrow, entry.source, entry.values))
            case Release():
                totals.rollouts.add_release(entry, totals.sources)
            case Invalidation() if self.position not in self.invalidations:
                self.outdated = self.overruled = True
            case Invalidation():
                totals.reversals += 1
            case PolicyImport() if entry.learner == learner_key(self.serving) and not self._rolled_back(
                entry, self.position
            ):
                (self.policy.adopt if entry.partial else self.policy.load)(entry.state)
                totals.reversals += 1

    def _apply_run_call(self, episode: Episode, call: RunCall, totals: Aggregates) -> None:
        for run, outcomes in (
            totals.runs.settle(call.key, episode.time) if totals.runs.begins_anew(episode, call) else ()
        ):
            totals.add_run_score(run, episode.time)
            if not (self._rolled_back(episode, run.position) or self._rolled_back(episode, self.position)):
                for outcome in outcomes:
                    if outcome.episode.learn and not outcome.episode.repeat:
                        self._updates.submit(self.serving.learn_run, outcome)
        totals.add_episode(episode, totals.runs.add(episode, call, self.position))

    def _rewarded(self, episode: Episode, before: EpisodeWithFeedback | None) -> Episode:
        """The last step's reward as it stands now, since it may have been reweighted or set aside."""
        if episode.before is None or before is None or before.episode.id != episode.after:
            return episode
        reward = effective_score(before, self.invalidations, self.weights.get(episode.member, {})) or 0.0
        return replace(episode, before=replace(episode.before, reward=reward))

    def _apply_config(self, config: Configuration, totals: Aggregates) -> None:
        if self.position > self._head:
            if self._reweighs(config.member, config.weights):
                self.outdated = self.overruled = True
            self.weights[config.member] = config.weights
        totals.add_config(config, msgspec.convert(config.goal, Goal).target)
        self._lengthy(partial(self.serving.meet, config.profiles))

    def _apply_shadow(self, entry: Shadow, record: EpisodeWithFeedback, totals: Aggregates) -> None:
        """Feedback that is further on in the log is left to its turn, unless some came before and so foresaw it."""
        record = record.until(self.position)
        if not any(position < self.position for position in record.feedback):
            record = record._replace(feedback={})
        self._compare(record, totals, entry)
        own = len(record.steps) - len(entry.steps)
        self._learn_steps(record, {step for step in self._effective(record, before=self.position) if step >= own})

    def _compare(self, record: EpisodeWithFeedback, totals: Aggregates, new: Shadow | None) -> None:
        """With no feedback from further on, so that a process that reads the log later comes to the same proof."""
        last, episode = record.shadows[max(record.shadows)], replace(record.episode, steps=record.steps)
        given = [
            each for at, each in valid_feedback(record.feedback, self.invalidations).items() if at <= self.position
        ]
        if episode.run is not None:  # a score of the whole run says nothing of this reply beside another
            given = [each for each in given if each.step is not None]
        added = len(new.steps) if new else 0
        comparison = comparison_of(episode, given, self.weights, added, panel=last.panel, streamed=last.streamed)
        if last.serial and new is not None:
            totals.sites.add_cost(episode.site, new.cost)
            totals.caching.add_shadow(episode, new.steps, new.time, totals.sites.row_of(episode.site))
            totals.rollouts.add_shadow(new, comparison)
        elif last.serial:
            totals.rollouts.add_scores(last, comparison)
        elif any(score is not None for score in comparison.rated):
            totals.rollouts.at(episode.site).unrated.pop(episode.id, None)
        if self._teaches(record):
            if is_recognised(episode.site):
                totals.rollouts.at(episode.site).table.add(comparison)
            self._updates.submit(self.serving.compare, comparison)

    def _learn_steps(self, record: EpisodeWithFeedback, steps: set[int]) -> None:
        """Replies besides the returned one are learned once each, with the score that counts by now."""
        episode = record.episode
        if effective_feedback(record, self.invalidations) is not None:
            steps = steps - {episode.returned}
        new = {at for at, step in enumerate(record.steps) if at in steps and not step.repeat}
        effective = {step: each for step, each in self._effective(record).items() if step in new}
        sampled = not record.shadows or (isinstance(episode, BenchmarkRow) and not episode.logged)
        if effective and self._teaches(record):
            labels = labels_of(effective, self.weights.get(episode.member), sampled=sampled)
            self._updates.submit(self.serving.learn_labels, replace(episode, steps=record.steps, returned=None), labels)

    def _effective(self, record: EpisodeWithFeedback, before: float = math.inf) -> dict[int, Feedback]:
        given = valid_feedback(record.feedback, self.invalidations)
        return effective_by_step(record.steps, record.episode.returned, (given[at] for at in given if at < before))

    def _teaches(self, record: EpisodeWithFeedback) -> bool:
        episode = record.episode
        skipped = self._rolled_back(episode, record.position) or self._rolled_back(episode, self.position)
        return episode.learn and not (skipped or episode.repeat)

    def _apply_feedback(self, entry: Feedback, record: EpisodeWithFeedback, totals: Aggregates) -> None:
        if entry.step is not None or record.shadows:
            past = record.until(self.position)
            if past.shadows:
                self._compare(past, totals, None)
                by_people = (at for at, x in past.feedback.items() if x.source not in (scores.JUDGE, *scores.AUTOMATIC))
                if entry.step is not None and min(by_people, default=None) == self.position:
                    totals.rated_pairs += 1
            self._learn_steps(
                past, self._effective(past, self.position + 1).keys() - self._effective(past, self.position)
            )
        if entry.follows is None:
            # An episode is learned once, at its first feedback, with the score that counts by now.
            if len(record.feedback) > 1:
                self.foreseen.update(position for position, later in record.feedback.items() if later.revises)
            if (counting := effective_feedback(record, self.invalidations)) is not None:
                self._learn(record, counting, entry, totals)
            return
        valid = valid_feedback(record.feedback, self.invalidations)
        pairs = [scores.judged_and_trusted(valid[p] for p in valid if p < self.position + new) for new in (0, 1)]
        if pairs[0] != pairs[1]:
            for pair, sign in zip(pairs, (-1, 1), strict=True):
                totals.agreement.add(pair and pair[:2], sign)
                totals.sources.add_pair(record.episode, pair, sign)
            self._updates.submit(self.serving.calibrate, totals.sources.errors())
        if self.position in self.foreseen:
            self.foreseen.remove(self.position)
        elif entry.revises:
            self.outdated = True

    def _learn(self, record: EpisodeWithFeedback, feedback: Feedback, first: Feedback, totals: Aggregates) -> None:
        episode, score = record.episode, scores.overall(feedback.score, self.weights.get(feedback.member))
        if feedback.used is not None:
            episode = replace(episode, used=feedback.used)
            totals.chains.add(episode.context.calls, feedback.used)
        final, kind = feedback.done and not feedback.unbounded, scores.kind_of(feedback.source, score)
        if final:
            totals.sources.add_score(
                episode, score, kind, judged=first.source == scores.JUDGE, audited=totals.rollouts.audit_share
            )
        totals.add_score(episode, score, first.time, kind if final else "sample", final_score=final)
        totals.rewards += feedback.unbounded
        if (
            isinstance(feedback.score, dict)
            and feedback.source != scores.JUDGE
            and (weights := self.weights.get(feedback.member))
        ):
            totals.unweighted = sorted(feedback.score.keys() - weights.keys())
        if run := episode.run and totals.runs.add_score(episode.run, Label(0, score, feedback.source)):
            if not (run.failed and totals.runs.are_retried):
                totals.add_run_score(run, first.time)
        elif feedback.done and self._teaches(record):  # a step's reward comes with the next choice
            self._updates.submit(
                self.serving.learn_labels, episode, [Label(episode.returned or 0, score, feedback.source)]
            )
        if totals.rated % BELIEFS_EVERY == 0:
            calls = {name: made.calls for name, made in totals.calls.items()}
            whole = everything(episode.context)
            self._lengthy(lambda: totals.trend.add_beliefs(self.serving.estimates(whole, list(calls)), calls))

    def _lengthy(self, work: Work) -> None:
        (self._updates.submit_slow if self.serving.large else self._updates.submit)(work)

    def _rolled_back(self, entry: Entry, position: int) -> bool:
        return bool(self.invalidations) and rolled_back(entry.member, position, self.invalidations)

    def _reweighs(self, member: str, weights: dict[str, float]) -> bool:
        return bool(self.totals(member).rated) and weights != self.weights.get(member, {})

    def _reaches(self, invalidation: Invalidation) -> bool:
        if invalidation.after is not None:
            return invalidation.after < self.position
        # A score learned here may be one that was given later on, and foreseen.
        return invalidation.start <= self.time or bool(self.foreseen)


def everything(context: Context) -> Context | None:
    """What asks a policy about all of a member's traffic."""
    return None if context.member is None else replace(context, state=())
