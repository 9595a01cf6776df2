"""The posterior at one refit, and the fixed draws from it that decisions use until the next."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from whonext.core.goals import DEFAULT_COST_SHARE
from whonext.core.policy import Estimate
from whonext.core.records import Tradeoff
from whonext.policies.arrays import Array, grown, logit, sigmoid
from whonext.policies.bayesian import pipelines
from whonext.policies.bayesian.buckets import UNSEEN
from whonext.policies.bayesian.checks import BINS, CheckLikelihoods, CheckModel
from whonext.policies.bayesian.costs import mean_amounts, scaled_to_bills
from whonext.policies.bayesian.evidence import AGREED, ANSWERED, CHECKED, PAIRS, REPLIES, TASKS, SufficientStats
from whonext.policies.bayesian.replies import PASSES, SIGNAL_PRIOR, answers_tell
from whonext.policies.bayesian.skill import HierarchicalLogit

DRAWS = 32
# Draws lean upwards by `exploration` standard deviations. Wider ones would find an overlooked agent as soon, but would
# also pass over the favourite whenever it drew low, which teaches little.
KIND_WIDTH = 0.55  # of the draws on one kind, beside those of the agents' terms, which serve every kind
PRICE_OPTIMISM = 0.5  # in the default goal's price; with all of it, an expensive untried agent would lower that price
WORTHWHILE_SPREAD = 1.0  # logits; where agents differ less by kind, finding out how would cost more than it gains
TIE = 0.02  # of agents this close to the best score, the cheapest sets the default goal's price; less if graded
SURPLUS = 1.0  # wins beyond a cell's trials. Thumbs' rates give such, and cutting them off would wrong small cells
REPORT_DRAWS = 200
COMMON_KINDS = 24  # stand for all traffic, with one more for the rest


class PosteriorSamples(NamedTuple):
    """What may be true of one kind of task. Arrays are by draw."""

    logits: Array  # by agent
    rates: Array  # of the signals
    compares: Array  # the chance that two answers can be compared
    checked: bool
    orders: pipelines.AgentSequences | None  # None where no agent builds on others
    order_logits: Array
    kind: int


class Posterior:
    """A function of its arguments alone: what is cached or drawn never depends on what was asked before."""

    def __init__(self, evidence: SufficientStats, seed: tuple[int, int], exploration: float) -> None:
        self.profiles = evidence.profiles
        self.difficulty = int(evidence.difficulty.argmax())
        self._evidence, self._seed, self.exploration = evidence, seed, exploration
        typical, (replies, dollars, _) = evidence.typical_costs(), evidence.usage
        stated = scaled_to_bills(np.array(evidence.stated, float), typical, replies, dollars)
        self.costs = mean_amounts(replies, dollars, stated)
        self._weight = evidence.score_weight()
        self._trials, self._wins = self._weight * evidence.scores
        self._wins = np.clip(self._wins, -SURPLUS, self._trials + SURPLUS)
        head_start = np.array(evidence.head_start)
        self.skill = HierarchicalLogit(self._trials, self._wins, evidence.logits, typical, head_start)
        self.variance = self.skill.variance()
        self.known: list[bool] = (evidence.traffic[:, TASKS] + self._trials.sum(1) > 0).tolist()
        tasks = evidence.traffic[:, TASKS] + 1e-9 * (np.arange(len(self.known)) == UNSEEN)
        self._shares = tasks / tasks.sum()
        self._samples: dict[tuple[int, bool, tuple[int, ...]], PosteriorSamples] = {}
        self._estimates: dict[int | tuple[int, ...] | None, list[Estimate]] = {}
        self._per_dollar: dict[tuple[bool, tuple[int, ...]], Array] = {}
        self._overall: dict[bool, Array] = {}
        self._checks: dict[int | None, CheckLikelihoods] = {}

    def samples(self, kind: int, explore: bool, team: tuple[int, ...]) -> PosteriorSamples:
        """Draws to explore with, or else the one world that is believed likeliest."""
        key = kind, explore, team
        if key not in self._samples:
            if len(self._samples) > 4096:
                self._samples.clear()
            self._samples[key] = self._draw_samples(*key)
        return self._samples[key]

    def checks(self, kind: int) -> CheckLikelihoods:
        """The same in every draw."""
        table = self._evidence.checks_by_kind.get(kind)
        key = None if table is None else kind
        if key not in self._checks:
            self._checks[key] = (self._check_model if table is None else self._check_model.on_kind(table)).likelihoods()
        return self._checks[key]

    def prices(self, kind: int, explore: bool, tradeoff: Tradeoff, team: tuple[int, ...]) -> Array:
        """What a reply costs in units of score, by [draw, agent]."""
        if tradeoff.per_dollar is None:
            per_dollar = self._default_per_dollar(explore, team)
        else:
            per_dollar = np.full(DRAWS if explore else 1, tradeoff.per_dollar)
        prices: Array = per_dollar[:, None] * self.costs[kind]
        if tradeoff.per_second:
            prices += tradeoff.per_second * self._latencies[kind]
        return np.minimum(prices, 1e6)

    def estimates(self, kind: int | tuple[int, ...] | None) -> list[Estimate]:
        """For each agent alone, on one kind, on the traffic of several, or (None) on all traffic."""
        if kind not in self._estimates:
            self._estimates[kind] = self._estimate(kind)
        return self._estimates[kind]

    def _estimate(self, kind: int | tuple[int, ...] | None) -> list[Estimate]:
        rng = self.rng(0)
        agents = self.skill.draw_agents(mirrored_noise(rng, REPORT_DRAWS, len(self.profiles)))
        if kind is None:
            scores, costs = self._draw_mixed(self._shares, agents, rng, 1.0), self._mean_costs
        elif isinstance(kind, tuple):
            shares = np.isin(np.arange(len(self._shares)), kind) * (self._shares + 1e-12)
            shares /= shares.sum()
            scores, costs = self._draw_mixed(shares, agents, rng, 1.0), shares @ self.costs
        else:
            noise = mirrored_noise(rng, REPORT_DRAWS, len(self.profiles) + 1)
            scores, costs = sigmoid(self.skill.draw_kinds(np.array([kind]), agents, noise)[0]), self.costs[kind]
        ends = np.sort(scores, 0)[[REPORT_DRAWS // 40, -1 - REPORT_DRAWS // 40]]
        trials = self._trials if kind is None else self._trials[np.atleast_1d(kind)]
        rows = zip(scores.mean(0).tolist(), *ends.tolist(), costs.tolist(), trials.any(0).tolist(), strict=True)
        return [Estimate(*row) for row in rows]

    def rng(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([*self._seed, *purpose])

    @cached_property
    def _sound_wins(self) -> Array:
        wins: Array = np.clip(self._wins, 0, self._trials)
        return wins

    @cached_property
    def _mean_costs(self) -> Array:
        costs: Array = self._shares @ self.costs
        return costs

    @cached_property
    def _latencies(self) -> Array:
        usage = self._evidence.usage
        return mean_amounts(usage[0], usage[2], np.full(len(self.profiles), np.nan))

    @cached_property
    def _agents(self) -> tuple[Array, Array]:
        return self._optimistic(1.0)

    def _optimistic(self, share: float) -> tuple[Array, Array]:
        noise = self.exploration * mirrored_noise(self.rng(1), DRAWS, len(self.profiles))
        return self.skill.draw_agents(noise, optimism=share * self.exploration)

    @cached_property
    def _rates(self) -> Array:
        counts = SIGNAL_PRIOR + self._evidence.signals
        mean = self._evidence.signal_rates()
        drawn = self.rng(2).beta(counts[:, 0], counts[:, 1], (DRAWS, len(counts)))
        return np.clip(mean + min(1.0, self.exploration) * (drawn - mean), 1e-4, 1 - 1e-4)

    @cached_property
    def _check_model(self) -> CheckModel:
        table = grown(self._evidence.checks, BINS, len(self.profiles))
        return CheckModel.of_team(table, self._evidence.signals[PASSES])

    @cached_property
    def _all_traffic(self) -> Array:
        total: Array = self._evidence.traffic.sum(0)
        return total

    @cached_property
    def _chains(self) -> dict[int | None, dict[pipelines.Chain, tuple[float, float]]]:
        """Tallies by kind, and under None for all kinds together."""
        found: dict[int | None, dict[pipelines.Chain, tuple[float, float]]] = {None: {}}
        for (kind, chain), (trials, wins) in self._evidence.chains.items():
            for aggregates in (found.setdefault(kind, {}), found[None]):
                tried, won = aggregates.get(chain, (0.0, 0.0))
                aggregates[chain] = tried + self._weight * trials, won + self._weight * wins
        return found

    def _default_per_dollar(self, explore: bool, team: tuple[int, ...]) -> Array:
        """By draw, since each has its own best agent."""
        if (explore, team) not in self._per_dollar:
            costs = self._mean_costs[list(team)]
            scores = self._overall_scores(explore)[:, team]
            best = np.where(scores >= scores.max(1, keepdims=True) - TIE / self._weight, costs, np.inf).min(1)
            # If the best agent is free, the cheapest paid one sets the scale: it may be better on some kinds.
            scale = np.maximum(best, costs[costs > 0].min(initial=np.inf))
            # While an expensive agent may be the best, no draw trades much quality for a small saving.
            scale = np.maximum(scale, scale.mean())
            self._per_dollar[explore, team] = DEFAULT_COST_SHARE / scale
        return self._per_dollar[explore, team]

    def _overall_scores(self, explore: bool) -> Array:
        if explore not in self._overall:
            self._overall[explore] = (
                self._draw_mixed(self._shares, self._optimistic(PRICE_OPTIMISM), self.rng(3), self.exploration)
                if explore
                else (self._shares @ sigmoid(self.skill.mean))[None]
            )
        return self._overall[explore]

    def _draw_mixed(self, mix: Array, agents: tuple[Array, Array], rng: np.random.Generator, width: float) -> Array:
        kinds = np.argsort(-mix, kind="stable")[:COMMON_KINDS]
        shares = mix[kinds]
        noise = width * rng.standard_normal((len(kinds), len(agents[0]), len(self.profiles) + 1))
        common = np.tensordot(shares, sigmoid(self.skill.draw_kinds(kinds, agents, noise)), 1)
        rest = mix.copy()
        rest[kinds] = 0
        # Over many rare kinds the errors of each cancel, and those of the agents' terms are left.
        level = logit(rest @ sigmoid(self.skill.mean) / (rest.sum() + 1e-12))
        scores: Array = common + rest.sum() * sigmoid(level + agents[1] - agents[1].mean(0))
        return scores

    def _draw_samples(self, kind: int, explore: bool, team: tuple[int, ...]) -> PosteriorSamples:
        rng = self.rng(4, kind)
        noise = KIND_WIDTH * mirrored_noise(rng, DRAWS, len(self.profiles) + 1)
        noise[:, :-1] += 1
        noise *= self.exploration * np.minimum(1, self._agents[0] / WORTHWHILE_SPREAD)[:, None]
        logits = self.skill.draw_kinds(np.array([kind]), self._agents, noise)[0]

        total = self._all_traffic
        seen = (self._evidence.traffic[kind] + 2 * total / max(total[TASKS], 1.0)).tolist()
        replies = seen[REPLIES] + 1e-9
        telling = answers_tell(seen[PAIRS], seen[AGREED])
        comparable = seen[ANSWERED] / replies
        compares = comparable * (rng.random(DRAWS) < telling) if explore else np.array([comparable * (telling > 0.5)])

        orders, order_logits = None, np.zeros((len(logits), 0))
        if len(team) > 1:
            own = self._chains.get(kind, {}) | {(a,): (self._trials[kind, a], self._sound_wins[kind, a]) for a in team}
            orders = pipelines.orders_to_weigh(self.profiles, team, own, rng)
            exploration = self.exploration if explore else 1.0
            chances = pipelines.draw_chances(orders, sigmoid(logits), own, self._chains[None], exploration, rng)
            order_logits = logit(chances if explore else np.median(chances, 0, keepdims=True))
            if explore:
                logits[:, orders.agents[orders.length == 1, 0]] = order_logits[:, orders.length == 1]
        if not explore:
            logits = self.skill.mean[kind, None]
        rates = self._rates if explore else self._evidence.signal_rates()[None]
        checked = seen[CHECKED] / replies > 0.3
        return PosteriorSamples(logits, rates, compares, checked, orders, order_logits, kind)


def mirrored_noise(rng: np.random.Generator, draws: int, columns: int) -> Array:
    """Standard normal, in mirrored pairs, so that few draws are not lopsided."""
    half = rng.standard_normal((draws // 2, 1, columns))
    return np.concatenate([half, -half], 1).reshape(draws, columns)
