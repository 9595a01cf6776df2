"""Describing an exception from a user's code without the keys that it may quote."""

from __future__ import annotations

import os
import re

from whonext.core.text import printable

MAX_MESSAGE = 500

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSW|CREDENTIAL", re.IGNORECASE)
_SECRET_SHAPE = re.compile(
    r"""\bsk-[\w-]{8,}
    | (?<=bearer\ )\S+
    | (?<=://)[^/\s@]{1,300}(?=@)
    | (?:(?<=key=)|(?<=token=)|(?<=secret=)|(?<=password=))[^\s&]+""",
    re.IGNORECASE | re.VERBOSE,
)


def describe(error: BaseException) -> str:
    message = str(error)[: 20 * MAX_MESSAGE]
    for name, value in os.environ.items():
        if len(value) >= 8 and _SECRET_NAME.search(name):
            message = message.replace(value, "[hidden]")
    message = printable(_SECRET_SHAPE.sub("[hidden]", message))[:MAX_MESSAGE]
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
