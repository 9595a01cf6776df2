"""Telling what a model says from the reasoning that it writes first."""

from __future__ import annotations

import re
from collections.abc import Mapping

_TAG = r"(?:think|thinking|thought|reasoning)"
_OPENING = re.compile(rf"\s*(?:<({_TAG})>|\[THINK\])", re.IGNORECASE)
# Some chat templates put the opening tag in the prompt, so the reply has only the closing one.
_FIRST_THINK_TAG = re.compile(r"(?<!`)<(/?)think>")


def reasoning_in(message: Mapping[str, object]) -> str:
    """Of a message or a delta."""
    thought = message.get("reasoning_content") or message.get("reasoning")
    return thought if isinstance(thought, str) else ""


def without_reasoning(text: str) -> str:
    """What follows the reasoning at the start. Reasoning that is never closed leaves nothing.

    Tags that a reply only talks about, later in its text, stay.
    """
    start = 0
    while opening := _OPENING.match(text, start):
        closing = f"</{opening[1]}>" if opening[1] else "[/THINK]"
        found = re.compile(re.escape(closing), re.IGNORECASE).search(text, opening.end())
        if found is None:
            return ""
        start = found.end()
    if not start and "</think>" in text and (tag := _FIRST_THINK_TAG.search(text)) and tag[1]:
        start = tag.end()
    return text[start:].lstrip() if start else text
