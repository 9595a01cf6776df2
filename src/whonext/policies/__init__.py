"""The learners. To add one, write its file and put it in POLICIES; the contract suite then covers it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from whonext.core.errors import ConfigError
from whonext.core.policy import Policy
from whonext.policies.base import Adapter, BasePolicy
from whonext.policies.bayesian.policy import Bayesian
from whonext.policies.cascade import Cascade
from whonext.policies.neural import Neural
from whonext.policies.pooled.policy import Pooled
from whonext.policies.ranking.policy import RankingPolicy
from whonext.policies.rule import Fixed, Random
from whonext.policies.tabular import QLearning, Sarsa

__all__ = [
    "POLICIES",
    "Bayesian",
    "Cascade",
    "Fixed",
    "Neural",
    "Pooled",
    "QLearning",
    "Random",
    "Sarsa",
    "make_policy",
]

POLICIES: dict[str, Callable[..., BasePolicy]] = {
    Bayesian.name: Bayesian,
    Pooled.name: Pooled,
    QLearning.name: QLearning,
    Sarsa.name: Sarsa,
    Fixed.name: Fixed,
    Cascade.name: Cascade,
    Random.name: Random,
    Neural.name: Neural,
    RankingPolicy.name: RankingPolicy,
}


def make_policy(
    spec: str | Mapping[str, Any] | Policy, seed: int | None = None, *, for_choosers: bool = False
) -> BasePolicy:
    """A policy from its name, from "fixed:AGENT", or from a table of its name and settings."""
    if isinstance(spec, str):
        spec = {"name": "fixed", "agent": spec.removeprefix("fixed:")} if spec.startswith("fixed:") else {"name": spec}
    if not isinstance(spec, Mapping):
        if isinstance(spec, Policy) and not isinstance(spec, type):
            return spec if isinstance(spec, BasePolicy) else Adapter(spec)
        raise ConfigError(f"policy must be a name, a table with a name, or a Policy object, not {spec!r}")
    settings = dict(spec)
    name = settings.pop("name", Bayesian.name)
    if for_choosers and name == Bayesian.name:
        name = "pooled"
    if not isinstance(name, str) or name not in POLICIES:
        raise ConfigError(f"unknown policy {name!r}: choose {', '.join(POLICIES)} or fixed:AGENT")
    accepted = inspect.signature(POLICIES[name]).parameters
    known = [key for key in accepted if key != "seed"]
    for key in settings:
        if key not in known:
            raise ConfigError(f"policy {name} has no setting {key!r}: it takes {', '.join(known) or 'none'}")
    if "seed" in accepted:
        settings["seed"] = seed
    return POLICIES[name](**settings)
