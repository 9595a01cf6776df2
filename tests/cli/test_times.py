from datetime import UTC, datetime

import pytest

from whonext.cli.times import parse_time
from whonext.core.errors import InputError

NOW = datetime(2026, 3, 10, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("typed", "meant", "assumed"),
    [
        ("now", "2026-03-10 12:00", False),
        ("2h", "2026-03-10 10:00", False),
        ("1h30m", "2026-03-10 10:30", False),
        (" 1.5 Days ago", "2026-03-09 00:00", False),
        ("2026-03-01", "2026-03-01 00:00", True),
        ("2026-03-01 14:30", "2026-03-01 14:30", True),
        ("2026-03-01t14:30z", "2026-03-01 14:30", False),
        ("2026-03-01 14:30:00 UTC", "2026-03-01 14:30", False),
        ("2026-03-01T14:30+01:00", "2026-03-01 13:30", False),
        ("2026-03-01 14:30:00 -0500", "2026-03-01 19:30", False),
    ],
)
def test_times_are_read_as_people_type_them(typed, meant, assumed):
    assert parse_time(typed, "--since", NOW) == (datetime.fromisoformat(f"{meant}Z"), assumed)


def test_an_end_takes_in_its_whole_day_or_second():
    for typed in ("2026-03-01", "2026-03-01 23:59:59"):
        assert parse_time(typed, "--until", NOW, end=True).time == datetime(2026, 3, 1, 23, 59, 59, 999999, UTC)


@pytest.mark.parametrize(
    "typed",
    ["", "2", "ago", "01/02/2026", "14:30", "2026-02-30", "2026-03-01+02:00", "2026-03-01 2:30 PM", "9" * 30 + "d"],
)
def test_a_doubtful_time_is_refused(typed):
    with pytest.raises(InputError, match=r"--since .* write 2026-03-01"):
        parse_time(typed, "--since", NOW)
