"""Deciding who has earned traffic, as a fold of the log with no I/O. Start at `states.py`."""
