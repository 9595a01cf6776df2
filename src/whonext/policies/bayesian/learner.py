"""Turns episodes into evidence, and decides by counts when to refit."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy, deepcopy

import numpy as np
from msgspec.structs import replace

from whonext.core.records import STOP, Episode, ExternalStats, Profile, Step, Tradeoff
from whonext.core.scores import ScoreKind
from whonext.policies.arrays import pack, unpack
from whonext.policies.bayesian.borrowed import make_room, with_borrowed, without
from whonext.policies.bayesian.buckets import UNSEEN
from whonext.policies.bayesian.checks import SEEN, rounded
from whonext.policies.bayesian.corrections import corrected
from whonext.policies.bayesian.credit import Rated
from whonext.policies.bayesian.evidence import RETURNED, SufficientStats
from whonext.policies.bayesian.loop_planner import LoopPlanner
from whonext.policies.bayesian.moves import UNKNOWN, Played, last_word, played
from whonext.policies.bayesian.planner import Planner, PlanningState
from whonext.policies.bayesian.posterior import Posterior
from whonext.policies.bayesian.replies import MAX_REPLIES, ReplySignal
from whonext.policies.bayesian.state import UNSETTLED, LearnerState, count_scores, count_usage
from whonext.stats.changepoint import CostCusum

BATCH = 32  # episodes that are turned into counts together, because numpy is slow on one at a time
REFIT_GROWTH = 0.08  # refit when the scores since the last change have grown by this share
MAX_REFIT_GAP = 2000
LARGE_CELLS, LARGE_TEAM = 2000, 50  # from either on, a fit takes several milliseconds
LARGE_SCORES = 1000  # after this many, nobody expects the next one to show at once


class Learner:
    """Decisions read `planner` and `loops`, which a refit replaces whole, and nothing else that a refit changes."""

    def __init__(self, state: LearnerState, seed: int, exploration: float) -> None:
        self.state, self._seed, self._exploration = state, seed, exploration
        self.columns = {profile.name: column for column, profile in enumerate(state.evidence.profiles)}
        self.names = {*self.columns, STOP}
        if state.fitted:
            state.evidence.resize(len(state.evidence.logits))  # a saved state may lack a table
            self._fit()

    @property
    def large(self) -> bool:
        cells, agents = self.state.evidence.logits.size, len(self.columns)
        return self.state.scores >= LARGE_SCORES or cells >= LARGE_CELLS or agents >= LARGE_TEAM

    def saved(self) -> bytes:
        """Without the logits, which the fit gives again."""
        evidence = self.state.evidence
        return pack(replace(self.state, evidence=replace(evidence, logits=np.zeros(evidence.logits.shape))))

    def refitted(self) -> Learner:
        """A copy that has taken in all that waits for a refit."""
        fitted = copy(self)
        fitted.state = deepcopy(self.state)
        fitted.refit()
        return fitted

    def as_last_fitted(self) -> Learner:
        """A copy without what has come since, which can be taken even while a refit runs."""
        state = self.state
        evidence = unpack(state.fitted, SufficientStats) if state.fitted else SufficientStats()
        watches = [CostCusum() for _ in evidence.profiles]
        kept = LearnerState(evidence, state.fitted, state.refits, deepcopy(state.kinds), state.scores)
        return Learner(replace(kept, cost_watches=watches), self._seed, self._exploration)

    def meet(self, profiles: Sequence[Profile]) -> None:
        state, evidence = self.state, self.state.evidence
        changed = [p for p in profiles if p.name not in self.columns or evidence.profiles[self.columns[p.name]] != p]
        if not changed:
            return
        self._count()
        newcomers = []
        for profile in changed:
            agent = self.columns.setdefault(profile.name, len(self.columns))
            if agent == len(evidence.profiles):
                evidence.profiles.append(profile)
                evidence.stated.append(profile.typical_cost)
                evidence.head_start.append(0.0)
                state.cost_watches.append(CostCusum())
                newcomers.append(agent)
                evidence.resize(len(evidence.logits))
            before, evidence.profiles[agent] = evidence.profiles[agent], profile
            if before.version != profile.version:
                evidence.forget_agent(agent)
                state.borrowed = without(state.borrowed, profile.name)
                state.score_watch.forget(agent)
                newcomers.append(agent)
            if before.typical_cost != profile.typical_cost:
                evidence.reprice(agent, profile.typical_cost)
            state.cost_watches[agent] = CostCusum()
        state.calm_tasks = min(state.calm_tasks, UNSETTLED)
        self.refit()
        if newcomers and state.scores:
            self._optimistic_init(newcomers)
        self.names.update(self.columns)  # last, since only now can decisions be made about them

    def replies(self, steps: Sequence[Step]) -> tuple[ReplySignal, ...]:
        """Those of steps that replied, by agents that have been met."""
        profiles = self.state.evidence.profiles
        found: list[ReplySignal] = []
        for step in steps:
            agent = self.columns[step.action]
            builds = bool(found) and profiles[agent].sees_history
            # An agent that has seen an answer gives no second opinion on it.
            answer = None if builds else step.answer_id
            found.append(ReplySignal(agent, answer, None if step.check is None else rounded(step.check), builds))
        return tuple(found)

    def set_team(self, profiles: Sequence[Profile]) -> None:
        """These are all the agents of today, which have been met."""
        loops = any(profile.max_calls > 1 or profile.validator for profile in profiles)
        team = tuple(self.columns[profile.name] for profile in profiles) if loops else ()
        if team != self.state.evidence.loops.team:
            self.state.evidence.loops.team = team
            self.refit()

    def played(self, kind: int, replies: Sequence[Step]) -> tuple[Played, ...]:
        posterior = self.planner.posterior
        graded = any(step.check not in (None, 0, 1) for step in replies)
        bins = posterior.checks(kind).bins if graded else np.zeros(0)
        return played(replies, [self.columns[step.action] for step in replies], bins, self.loops.ranks)

    def observe(self, episode: Episode, *, in_run: bool = False) -> bool:
        """Says whether a refit must come next."""
        if not episode.steps:
            return False
        state = self.state
        kind, cleared = self._admit(episode, new_text=True)
        replied: list[Step] = []
        looped = self._looped(episode, in_run)
        for step in episode.steps:
            agent = self.columns[step.action]
            if self._current(step):
                if looped and (first := next((each for each in replied if each.action == step.action), None)):
                    state.evidence.loops.add_repeat(agent, step.cost, first.cost)
                else:
                    # An agent that is seldom asked has a cold cache, which would keep it from ever being asked more.
                    cost = step.steady_cost if step is episode.steps[0] else step.cost
                    state.calls.append((kind, agent, int(step.failure is None), cost, step.latency))
                if step.check is not None and not step.verdict:
                    state.evidence.add_check(kind, agent, step.check, (1, 0, 0))
            if step.failure is None:
                replied.append(step)
        for move in self.played(kind, replied) if looped else ():
            state.evidence.loops.add(kind, move, (1, 0, 0))
        if episode.agent is not None:
            state.evidence.sources[RETURNED, kind, self.columns[episode.agent]] += 1
        replies = self.replies(replied)
        answers = [reply.answer for reply in replies if reply.answer is not None]
        checks = [step.check for step in replied if step.check is not None]
        answered = sum(step.answer_id is not None for step in replied)
        pairs, agreed = max(0, len(answers) - 1), len(answers) - len(set(answers))
        state.tasks.append((kind, 1, len(replies), answered, len(checks), pairs, agreed))
        state.new_tasks += 1
        state.calm_tasks += 1
        # Later than a score would, so that rated traffic does not refit twice.
        due = cleared or state.new_tasks > 1 + 1.5 * _gap(state.calm_tasks)
        # A check that is new to a settled team should not wait long for its scale to be learned.
        due = due or (bool(checks) and state.new_tasks > BATCH + self._fitted_checks)
        return due or (len(state.tasks) >= BATCH and count_usage(state, self._costs))

    def learn(self, episode: Episode, score: float, source: ScoreKind, *, in_run: bool = False) -> bool:
        """Says whether a refit must come next."""
        if episode.returned is None or (returned := episode.steps[episode.returned]).failure or returned.verdict:
            return False
        state = self.state
        kind, cleared = self._admit(episode, new_text=False)
        steps = [step for step in episode.steps if step.failure is None]
        place = sum(step.failure is None for step in episode.steps[: episode.returned])
        one_sided = source == "thumb" and state.one_sided
        if looped := self._looped(episode, in_run) and not one_sided:
            self._learn_loop(kind, steps, place, score)
            steps = steps[:1]
        elif len(steps) > MAX_REPLIES or not all(map(self._current, steps)) or one_sided:
            # The reply that was scored still counts, if it stood alone and its agent is still the same.
            if not self._current(returned) or self.replies(steps)[place].builds:
                return cleared
            steps, place = [returned], 0
        if not (looped and place):
            state.rated.append(Rated(kind, self.replies(steps), place, score, source))
        state.scores += 1
        state.new_scores += 1
        state.calm_scores += 1
        on_kind = state.new_by_kind[kind] = state.new_by_kind.get(kind, 0) + 1
        gap = _gap(state.calm_scores)
        # A young kind should not wait for the others, but a stream of them must not refit at every task.
        young = on_kind > 2 + 0.5 * self._kind_trials[kind] and state.new_scores >= gap / 16
        return cleared or state.new_scores >= gap or young or (len(state.rated) >= BATCH and self._count_scores())

    def borrow(self, source: str, values: Sequence[ExternalStats]) -> None:
        state = self.state
        if state.borrowed.get(source, ()) == tuple(values):
            return
        state.borrowed.pop(source, None)
        if values:
            state.borrowed[source] = tuple(values)
            make_room(values, state.kinds, state.evidence)
        if self.columns:
            self.refit()

    def _looped(self, episode: Episode, in_run: bool) -> bool:
        """Whether its steps are moves of today's agents. Shadow calls, which return nothing, are not."""
        moves = bool(self.state.evidence.loops.team) and not in_run and episode.returned is not None
        return moves and all(map(self._current, episode.steps))

    def _learn_loop(self, kind: int, replies: Sequence[Step], place: int, score: float) -> None:
        """An agent's skill is that of its first replies. One that was not returned is credited by its signal."""
        evidence, moves = self.state.evidence, self.played(kind, replies)
        evidence.loops.add(kind, moves[last_word(replies, place)], (0, 1, score))
        if place:
            if (check := replies[place].check) is not None:
                evidence.add_check(kind, moves[place].move.agent, check, (0, 1, min(1.0, max(0.0, score))))
            if (first := moves[last_word(replies, 0)]).signal != UNKNOWN:
                fitted = kind if kind < len(self.planner.posterior.known) else UNSEEN
                evidence.scores[:, kind, moves[0].move.agent] += 1, self.loops.score(fitted, first)

    def _current(self, step: Step) -> bool:
        return step.version == self.state.evidence.profiles[self.columns[step.action]].version

    def _admit(self, episode: Episode, new_text: bool) -> tuple[int, bool]:
        """Its kind, and whether evidence was cleared to make room for that."""
        for step in episode.steps:
            if step.action not in self.columns:
                self.meet([Profile(step.action, step.version)])
        evidence = self.state.evidence
        kind, stale = self.state.kinds.admit(episode.context, new_text)
        if kind >= len(evidence.logits):
            evidence.resize(kind + 1 + kind // 8)
            self._take_fit()
        if stale:
            self._count()
            evidence.forget_kinds(stale)
        return kind, bool(stale)

    def _optimistic_init(self, newcomers: list[int]) -> None:
        """Start them level with the best, or a team that is well known would never try them."""
        evidence = self.state.evidence
        level = evidence.levels()
        for agent in newcomers:
            evidence.head_start[agent] += float(level.max() - level[agent])
        self.state.calm_scores = 0
        self.refit()

    def refit(self) -> None:
        state = self.state
        self._count()
        state.evidence.decay(state.new_scores, state.new_tasks, state.scores)
        state.new_scores, state.new_tasks, state.new_by_kind = 0, 0, {}
        evidence = with_borrowed(
            corrected(state.evidence, state.judge_errors), state.borrowed, state.kinds, self.columns
        )
        # The fit needs a first guess only where there are trials, and zeros take no room.
        state.fitted = pack(replace(evidence, logits=np.where(evidence.scores[0] > 0, evidence.logits, 0.0)))
        state.refits += 1
        self._fit()

    def _fit(self) -> None:
        fitted = unpack(self.state.fitted, SufficientStats)
        planner = Planner(Posterior(fitted, (self._seed, self.state.refits), self._exploration))
        if self.large:  # the first plan makes the draws that all kinds share, which no request should wait for
            planner.decide(
                PlanningState(UNSEEN, (), (tuple(each.name for each in fitted.profiles),), 1, Tradeoff(), True)
            )
        self.loops = LoopPlanner(planner.posterior, fitted.loops)
        self.planner, self._fitted_trials = planner, fitted.scores[0].sum(1)
        self._fitted_checks = float(fitted.checks[SEEN].sum())
        self._take_fit()

    def _take_fit(self) -> None:
        """What learning needs of the last fit. Rows that were added since are as a kind never met."""
        posterior, evidence = self.planner.posterior, self.state.evidence
        rows = np.arange(len(evidence.logits))
        rows[len(posterior.known) :] = UNSEEN
        evidence.logits, self._kind_trials = posterior.skill.mean[rows], self._fitted_trials[rows].tolist()
        self._costs, self._variance = posterior.costs[rows], posterior.variance[rows]

    def _count(self) -> None:
        if self.state.tasks:
            count_usage(self.state, self._costs)
        if self.state.rated:
            self._count_scores()

    def _count_scores(self) -> bool:
        return count_scores(self.state, self.planner.posterior, self._variance)


def _gap(calm: int) -> float:
    return min(MAX_REFIT_GAP, REFIT_GROWTH * calm)
