"""The default policy for choosers."""

from whonext.policies.pooled.policy import Pooled

__all__ = ["Pooled"]
