"""Measuring policies on recorded outcomes and on a team's own log, with no model calls."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from whonext.evaluation.off_policy import evaluate

__all__ = ["evaluate"]


def __getattr__(name: str) -> object:
    # On first use, since commands import this package for its file readers and must not wait for numpy.
    if name != "evaluate":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from whonext.evaluation.off_policy import evaluate

    return evaluate
