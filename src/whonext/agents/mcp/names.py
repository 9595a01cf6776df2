"""Naming a tool by its server, in a way that model providers accept."""

from __future__ import annotations

import hashlib
import re

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # what both OpenAI and Anthropic accept

_DIGESTED = re.compile(r"_[0-9a-f]{10}\Z")
_OTHER = re.compile(r"[^A-Za-z0-9_-]")


def qualified(server: str, tool: str) -> str:
    """`server__tool`, or if that is unfit or ambiguous, a likeness of it with a digest.

    It depends on nothing but the two names, so what is learned about a tool outlasts any change to the others.
    """
    plain = f"{server}__{tool}"
    if TOOL_NAME.fullmatch(plain) and plain.index("__") == len(server) and not _DIGESTED.search(plain):
        return plain
    digest = hashlib.blake2b(ascii((server, tool)).encode(), digest_size=5).hexdigest()
    return f"{_OTHER.sub('_', f'{server[:20]}__{tool}')[:53]}_{digest}"
