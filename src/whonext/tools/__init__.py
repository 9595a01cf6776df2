"""Ranking tools."""

from whonext.tools.ranker import Ranking, ToolRanker

__all__ = ["Ranking", "ToolRanker"]
