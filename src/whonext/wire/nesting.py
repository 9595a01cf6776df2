"""How deeply a request's JSON may be nested."""

from __future__ import annotations

from gc import get_referents
from typing import Any

MAX_DEPTH = 100


def deeper_than(depth: int, content: Any) -> bool:
    """Of decoded JSON."""
    level = [content]
    for _ in range(depth):
        level = get_referents(*level)  # all that its objects and arrays hold, many times as fast as a loop finds it
        if not level:
            return False
    return any(type(value) in (dict, list) for value in level)
