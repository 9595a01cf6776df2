"""Checks on settings, with errors that name the setting and what it takes."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import math
import sys
from collections.abc import Mapping
from datetime import UTC, datetime
from numbers import Integral, Real
from typing import Any

from whonext.core.errors import ConfigError

DEFAULT_CONFIG = "whonext.toml"


def check_number(name: str, value: object, *, zero: bool = False, most: float = math.inf, whole: bool = False) -> None:
    """None, or a finite number above 0 (from 0, with `zero`) and up to `most`."""
    if value is None:
        return
    number: Any = value if isinstance(value, Integral if whole else Real) and not isinstance(value, bool) else -1
    if not 0 < number <= min(most, sys.float_info.max) and not (zero and number == 0):
        kind = "a whole number" if whole else "a number"
        bounds = ("of 0 or more" if zero else "above 0") + (f" and at most {most:g}" if most < math.inf else "")
        raise ConfigError(f"{name} must be {kind} {bounds}, not {value!r:.60}")


def check_flag(name: str, value: object) -> None:
    if value is not None and not isinstance(value, bool):
        raise ConfigError(f"{name} must be true or false, not {value!r}")


def digest_of(*values: object) -> str:
    """Equal in every process for equal settings. A function stands for its name, and a dataclass for what it shows."""

    def as_data(value: Any) -> object:
        if dataclasses.is_dataclass(value):
            return {each.name: getattr(value, each.name) for each in dataclasses.fields(value) if each.repr}
        return dict(value) if isinstance(value, Mapping) else getattr(value, "__name__", type(value).__name__)

    return hashlib.blake2b(json.dumps(values, sort_keys=True, default=as_data).encode(), digest_size=6).hexdigest()


def seconds_of(setting: str, time: datetime | float | None, otherwise: float) -> float:
    """A time with no zone is UTC, as every time that whonext shows is."""
    if isinstance(time, datetime):
        return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
    check_number(setting, time, zero=True, most=1e11)
    return otherwise if time is None else float(time)
