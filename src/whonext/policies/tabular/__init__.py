"""Q-learning and SARSA on a table of values, for teams and choosers. Start with learner.py."""

from whonext.policies.tabular.learner import QLearning, Sarsa, Tabular

__all__ = ["QLearning", "Sarsa", "Tabular"]
