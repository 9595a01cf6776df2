"""The default policy."""

from whonext.policies.bayesian.policy import Bayesian

__all__ = ["Bayesian"]
