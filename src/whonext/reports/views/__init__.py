"""The data behind the dashboard's views, as JSON."""

from whonext.reports.filters import Filters
from whonext.reports.views.service import VIEWS, DashboardService

__all__ = ["VIEWS", "DashboardService", "Filters"]
