"""Checks on a policy's settings."""

from __future__ import annotations

from whonext.core.errors import ConfigError


def number(policy: str, setting: str, value: object, low: float, high: float) -> float:
    """The value as a float, if it is a number from low to high."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
        raise ConfigError(f"policy {policy}: {setting} must be a number from {low:g} to {high:g}, not {value!r}")
    return float(value)
