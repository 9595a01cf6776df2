"""`whonext demo`: three small models, run for real, and a team that learns which to ask."""

from whonext.demo.run import DEFAULT_STORE, DEFAULT_TASKS, run_demo

__all__ = ["DEFAULT_STORE", "DEFAULT_TASKS", "run_demo"]
