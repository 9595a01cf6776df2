"""The data behind the dashboard's views, as JSON."""

from whonext.reports.views.board import VIEWS, Board
from whonext.reports.views.filters import Filters

__all__ = ["VIEWS", "Board", "Filters"]
