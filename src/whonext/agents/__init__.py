"""Agents: functions and models, how they are called, and how their replies are scored."""
