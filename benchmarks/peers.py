"""Other routers, each told the task's type and every agent's mean cost, and each asking one agent a task."""

import logging
from dataclasses import dataclass
from functools import partial

import numpy as np

from whonext.evaluation.replay import Pass


class VowpalWabbit:
    """SquareCB with an action for each agent, crossed with the type. Its loss is the exact objective."""

    def __init__(self, kinds, prices, weight, rng, *, flags):
        from vowpalwabbit import Workspace

        self._workspace, self._rng = Workspace(f"--cb_explore_adf --quiet -q TA {flags}"), rng
        self._actions = [f"|A a{agent} price:{weight * price:.6f}" for agent, price in enumerate(prices)]

    def choose(self, kind):
        self._example = [f"shared |T t{kind}", *self._actions]
        self._odds = np.array(self._workspace.predict(self._example), float)
        return self._rng.choice(len(self._odds), p=self._odds / self._odds.sum())

    def learn(self, kind, agent, score, utility):
        self._example[1 + agent] = f"0:{-utility}:{self._odds[agent]} {self._actions[agent]}"
        self._workspace.learn(self._example)


class ParetoBandit:
    """The type is one-hot. Its reward is the exact objective, so its own cost penalty is off, as is forgetting."""

    def __init__(self, kinds, prices, weight, rng, *, alpha):
        from pareto_bandit import BanditRouter, FeatureService

        logging.getLogger("pareto_bandit").setLevel(logging.ERROR)
        self._features = np.hstack([np.eye(kinds), np.ones((kinds, 1))])
        self._router = BanditRouter.create(
            {str(agent): {"input_cost_per_m": price, "output_cost_per_m": price} for agent, price in enumerate(prices)},
            feature_service=FeatureService.for_precomputed(kinds + 1),
            priors="none",
            alpha=alpha,
            cost_penalty=0.0,
            forgetting_factor=1.0,
            bandit_seed=int(rng.integers(2**30)),
        )
        self._router.config.reward_min = -1000.0  # or it would clip a dear wrong answer's reward at zero

    def choose(self, kind):
        agent, self._decision = self._router.route(self._features[kind].copy())
        return int(agent)

    def learn(self, kind, agent, score, utility):
        self._router.process_feedback(self._decision.request_id, utility)


class BetaThompson:
    """Thompson sampling from a Beta distribution for each type and agent, less the agent's priced mean cost."""

    def __init__(self, kinds, prices, weight, rng):
        self._counts, self._charges, self._rng = np.ones((kinds, 2, len(prices))), weight * prices, rng

    def choose(self, kind):
        return np.argmax(self._rng.beta(*self._counts[kind]) - self._charges)

    def learn(self, kind, agent, score, utility):
        self._counts[kind, :, agent] += score, 1 - score


@dataclass(frozen=True)
class Peer:
    name: str
    package: str  # whose version its results depend on
    settings: dict  # by name: what makes the router


PEERS = (
    Peer(
        "ParetoBandit",
        "paretobandit",
        {f"alpha={alpha}": partial(ParetoBandit, alpha=alpha) for alpha in (0.2, 0.5, 1.0)},
    ),
    Peer(
        "Vowpal Wabbit",
        "vowpalwabbit",
        {flags: partial(VowpalWabbit, flags=flags) for flags in ("--squarecb", "--squarecb --coin")},
    ),
    Peer("Beta Thompson", "numpy", {"Beta(1, 1)": BetaThompson}),
)


def play_peer(outcomes, make, *, weight, seed, rate_every):
    """One pass, in the order that `whonext.evaluation.replay.play` takes for this seed."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(outcomes))
    names, kinds = np.unique([kind or "" for kind in outcomes.task_types], return_inverse=True)
    costs = outcomes.cost / outcomes.cost[:, outcomes.best].mean()
    router, agents = make(len(names), costs.mean(axis=0), weight, rng), np.zeros_like(order)
    for turn, row in enumerate(order):
        agents[turn] = agent = router.choose(kinds[row])
        if turn % rate_every == 0:
            score = outcomes.score[row, agent]
            router.learn(kinds[row], agent, score, score - weight * costs[row, agent])
    return Pass(order, agents, outcomes.score[order, agents], outcomes.cost[order, agents], np.ones_like(order))
