"""Telling what kind of reply this is, and its answer, where no `compare` says how."""

from __future__ import annotations

import json
import re
from enum import StrEnum
from typing import Any

from whonext.core.task import Reply
from whonext.scoring.answers import canonical_json, number, tool_calls
from whonext.scoring.wrapping import final_text, marked, plain
from whonext.wire.chat import calls_tools
from whonext.wire.reasoning import without_reasoning

LABEL_WORDS, LABEL_BYTES = 5, 60
_ANSWER_LINE = re.compile(r"[\s*#_]*(?:(?:the|my|final|correct)\s+){0,2}answer[*_]*(?::| is\b)", re.IGNORECASE)
_WORDS = re.compile(r"[^\W\d]+(?:[ ,/&-]{1,3}[^\W\d]{2,})*")
_NUMBER = re.compile(r"\$?-?(?:0|[1-9]\d*|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d+)?")  # not a code, such as 007


class Form(StrEnum):
    LABELS = "labels"
    NUMBERS = "numbers"
    MARKED = "marked answers"
    JSON = "JSON"
    JSON_WITH_TEXT = "JSON with free text"
    TOOL_CALLS = "tool calls"
    FREE_TEXT = "free text"


FREE_FORM = frozenset({Form.FREE_TEXT, Form.JSON_WITH_TEXT})  # no two replies are equal, so people grade them


def form_of(reply: Reply) -> Form:
    form, answer = _read(reply)
    return Form.JSON_WITH_TEXT if form is Form.JSON and _has_free_text(json.loads(answer)) else form


def answer_in(reply: Reply) -> Any:
    """Two JSON replies agree only if every field does, those of free text too."""
    return _read(reply)[1]


def _read(reply: Reply) -> tuple[Form, Any]:
    if calls_tools(reply):
        return Form.TOOL_CALLS, tool_calls(reply)
    said = without_reasoning(reply.text).strip()
    if said.endswith(("}", "]", "`")) and (fields := canonical_json(reply)) is not None and fields[0] in "{[":
        return Form.JSON, fields
    is_bare, answer, last_line = _is_short(said), final_text(said), said.rpartition("\n")[2]
    if not _is_short(answer) or not plain(answer):
        return Form.FREE_TEXT, None
    is_number = _NUMBER.fullmatch(plain(answer)) is not None
    # Prose says "the answer is" too, and has headings, so any answer but a number must be plainly set apart.
    set_apart = _ANSWER_LINE.match(last_line) or (marked(said) is not None and "####" not in last_line)
    if not (is_bare or set_apart or (is_number and "answer =" not in last_line)):
        return Form.FREE_TEXT, None
    if is_number:
        return Form.NUMBERS if is_bare else Form.MARKED, number(Reply(plain(answer)))
    # Letter case means nothing in a word, and may in a command, a unit or a formula.
    return Form.LABELS if is_bare else Form.MARKED, plain(answer) if _WORDS.fullmatch(plain(answer)) else answer


def _is_short(text: str) -> bool:
    return len(text[: LABEL_BYTES + 1].encode(errors="replace")) <= LABEL_BYTES and len(text.split()) <= LABEL_WORDS


def _has_free_text(value: object) -> bool:
    waiting = [value]
    while waiting:
        match waiting.pop():
            case dict(fields):
                waiting += fields.values()
            case list(items):
                waiting += items
            case str(text) if not _is_short(text):
                return True
    return False
