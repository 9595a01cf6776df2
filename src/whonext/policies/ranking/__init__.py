"""The tool ranker's learner."""

from whonext.policies.ranking.policy import Ranking

__all__ = ["Ranking"]
