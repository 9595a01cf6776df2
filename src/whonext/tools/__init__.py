"""Ranking tools."""

from whonext.tools.catalogue import ToolCall
from whonext.tools.ranker import Ranking, ToolRanker

__all__ = ["Ranking", "ToolCall", "ToolRanker"]
