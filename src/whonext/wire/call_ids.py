"""The ids of a conversation's tool calls, which several models may have made, in the form that one server takes."""

from __future__ import annotations

import re
from collections import Counter, defaultdict, deque
from hashlib import sha256
from typing import NamedTuple

from whonext.wire.chat import Json


class IdForm(NamedTuple):
    pattern: re.Pattern[str]
    prefix: str = "call_"  # this and the next make an id in place of one that doesn't match
    digits: int = 24


MESSAGES_IDS = IdForm(re.compile(r"[A-Za-z0-9_-]{1,64}"))
RESPONSES_IDS = IdForm(re.compile(r".{1,64}"))
PLAIN_IDS = IdForm(re.compile(r"[A-Za-z0-9_-]{1,40}"))  # OpenAI's length in chat, and Anthropic's characters
NINE_CHARACTER_IDS = IdForm(re.compile(r"[A-Za-z0-9]{9}"), "", 9)  # Mistral's


class CallIds:
    """For one request, read in order. An id depends only on those before it, so it is the same in every turn."""

    def __init__(self, form: IdForm) -> None:
        self._form = form
        self._taken: set[str] = set()
        self._made: Counter[str] = Counter()
        self._unanswered: defaultdict[str, deque[str]] = defaultdict(deque)

    def of_call(self, id: str) -> str:
        """Some servers number their calls from 0 in every reply, and others refuse an id that comes twice."""
        fitted = id
        while fitted in self._taken or not self._form.pattern.fullmatch(fitted):
            self._made[id] += 1
            digest = sha256(ascii((id, self._made[id])).encode()).hexdigest()
            fitted = self._form.prefix + digest[: self._form.digits]
        self._taken.add(fitted)
        self._unanswered[id].append(fitted)
        return fitted

    def of_result(self, id: str) -> str:
        return self._unanswered[id].popleft() if self._unanswered[id] else id


def with_call_ids(messages: list[Json], form: IdForm) -> list[Json]:
    """Some servers need no ids, and their clients send none."""
    ids, fitted = CallIds(form), []
    for message in messages:
        if calls := message.get("tool_calls"):
            calls = [call | {"id": ids.of_call(call["id"])} if "id" in call else call for call in calls]
            message = message | {"tool_calls": calls}
        elif message["role"] == "tool" and "tool_call_id" in message:
            message = message | {"tool_call_id": ids.of_result(message["tool_call_id"])}
        fitted.append(message)
    return fitted
