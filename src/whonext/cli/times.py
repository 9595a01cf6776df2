"""Times as people type them."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from whonext.core.errors import InputError

_UNITS = {
    "seconds": "s|secs?|seconds?",
    "minutes": "m|mins?|minutes?",
    "hours": "h|hrs?|hours?",
    "days": "d|days?",
    "weeks": "w|weeks?",
}
_SPANS = "".join(rf"(?:(?P<{unit}>\d+(?:\.\d+)?) ?(?:{names}) ?)?" for unit, names in reversed(_UNITS.items()))
_AGO = re.compile(rf"-?(?=\d){_SPANS}(?:ago)?")


class Typed(NamedTuple):
    time: datetime  # in UTC
    zone_assumed: bool = False


def parse_time(text: str, option: str, now: datetime, *, end: bool = False) -> Typed:
    """No zone means UTC, as in every time that whonext shows. An `end` takes in the whole of its day or second."""
    with suppress(ValueError, OverflowError):
        typed = _parse(" ".join(text.split()), now, end)
        if typed.time.year >= 1970:
            return typed
    forms = "2026-03-01, 2026-03-01 14:30, 2026-03-01T14:30+01:00, or a time ago such as 45m, 2h or 3d"
    raise InputError(f"{option} {text!r:.60} is not a time that can be read in only one way; write {forms}")


def seconds_of(option: str, text: str | None, *, end: bool = False) -> float | None:
    return None if text is None else parse_time(text, option, datetime.now(UTC), end=end).time.timestamp()


def _parse(text: str, now: datetime, end: bool) -> Typed:
    if text.lower() == "now":
        return Typed(now)
    if ago := _AGO.fullmatch(text.lower()):
        return Typed(now - timedelta(**{unit: float(number) for unit, number in ago.groupdict("0").items()}))
    with suppress(ValueError):
        return Typed(datetime.combine(date.fromisoformat(text), time.max if end else time.min, UTC), True)
    # Python takes any character for the T, and so would read the zone in 2026-03-01+02:00 as two in the morning.
    if not re.match(r"[\d-]{8,10}[Tt ]", text):
        raise ValueError(text)
    moment = datetime.fromisoformat(re.sub(r" ?(UTC|GMT|Z)$", "Z", text.upper()))
    if end and not moment.microsecond:
        moment = moment.replace(microsecond=time.max.microsecond)
    return Typed(moment.astimezone(UTC)) if moment.tzinfo else Typed(moment.replace(tzinfo=UTC), True)
