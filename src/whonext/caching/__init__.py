"""Prompt caches: what requests repeat, where a marker pays, and what a call would cost with all the traffic."""
