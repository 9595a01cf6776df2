"""A small attention network as a policy. `whonext.training` trains it, and numpy alone serves it."""

from whonext.policies.neural.policy import Neural

__all__ = ["Neural"]
