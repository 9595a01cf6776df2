"""`whonext demo`: three small models, run for real, and a team that learns which to ask."""

from whonext.demo.run import DEMO_STORE, run_demo

__all__ = ["DEMO_STORE", "run_demo"]
