"""Logs of an app's calls, as providers, gateways and tracing tools export them."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from whonext.datasets.logs.calls import LoggedCall, Skipped


def is_log(path: Path) -> bool:
    """Going by its first records. A file of tasks is none, and nor are chats that come with an expected answer."""
    raise NotImplementedError


def read_log(path: Path) -> Iterator[LoggedCall | Skipped]:
    """In the file's order and in bounded memory. Raises `InputError` for a file that is no log, or is damaged."""
    raise NotImplementedError
