"""How deeply a request's JSON may be nested."""

from __future__ import annotations

from typing import Any

MAX_DEPTH = 100


def deeper_than(depth: int, content: Any) -> bool:
    level = [content] if type(content) in (dict, list) else []
    for _ in range(depth):
        inside = (outer.values() if type(outer) is dict else outer for outer in level)
        level = [value for values in inside for value in values if type(value) in (dict, list)]
        if not level:
            return False
    return True
