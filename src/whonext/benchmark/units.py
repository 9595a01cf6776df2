"""What is sampled from a log: a request, or all the rounds of a tool loop."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from hashlib import sha1

from msgspec.json import encode

from whonext.core.task import Task
from whonext.datasets.logs.calls import LoggedCall
from whonext.sites.sketch import prompts_of
from whonext.wire.chat import Json, brings_results, message_of
from whonext.wire.prompt_blocks import blocks_of

Unit = list[LoggedCall]  # a request, or all the rounds of a tool loop in order

PER_CALL = 2000  # bytes that a call takes in memory, beside its text
_CLOCK = re.compile(rb":\d\d[\d:.]*")  # minutes and seconds, which an app may fill in afresh for each round


@dataclass(slots=True)
class Round:
    """A call, and its place in a unit."""

    call: LoggedCall
    opening: Task  # the request that began the unit. It decides the site, so that all the rounds have one
    key: bytes  # a digest of that
    number: int  # of replies since then
    loop: str | None  # the id of the first tool call, which tells apart loops that began alike
    size: int  # bytes

    @classmethod
    def of(cls, call: LoggedCall) -> Round:
        """Raises `InputError`, or what reading JSON of the wrong shape raises."""
        messages = call.request["messages"]
        end = _end_of_opening(messages)
        first = call if end == len(messages) else replace(call, request=call.request | {"messages": messages[:end]})
        opening = first.task
        replies = [message for message in messages[end:] if message["role"] == "assistant"]
        said = replies[0] if replies else message_of(call.reply) if call.reply else {}
        loop = next((str(each.get("id")) for each in said.get("tool_calls") or ()), None)
        size = PER_CALL + len(encode([call.request, call.reply, call.native and call.native.body]))
        return cls(call, opening, _digest(opening, first.request), len(replies), loop, size)

    @property
    def rank(self) -> tuple[bool, str, bytes]:
        """Of calls with the same place, the least is kept. It owes nothing to the order of the file."""
        call = self.call
        return self.loop is None, self.loop or "", encode([call.reply is None, call.request, call.reply, call.time])


class Sample:
    """The units with the least digests (a bottom-k sample), so any order of a file gives the same ones."""

    def __init__(self, size: int) -> None:
        self._size, self._units = size, dict[bytes, dict[int, Round]]()
        self._limit: bytes | None = None  # the greatest digest, once it is full

    def add(self, new: Round) -> None:
        if not self._size or (self._limit is not None and new.key > self._limit):
            return
        if (rounds := self._units.get(new.key)) is None:
            rounds = self._units[new.key] = {}
            if self._limit is not None:
                del self._units[self._limit]
            self._limit = max(self._units) if len(self._units) == self._size else None
        if (kept := rounds.get(new.number)) is None or new.rank < kept.rank:
            rounds[new.number] = new

    def __iter__(self) -> Iterator[list[Round]]:
        """Where several loops began alike, the rounds of one."""
        for _, rounds in sorted(self._units.items()):
            ordered = [each for _, each in sorted(rounds.items())]
            loop = next((each.loop for each in ordered if each.number), None)
            yield [each for each in ordered if not each.number or each.loop == loop]


def _end_of_opening(messages: Sequence[Json]) -> int:
    """As in the gateway, a loop goes on for as long as each request brings results, even with a user's words."""
    end = len(messages)
    for at in range(end - 1, 0, -1):
        if messages[at]["role"] == "assistant":
            if not brings_results(messages[at:end]):
                break
            end = at
    return end


def _digest(opening: Task, request: Json) -> bytes:
    """Cache markers move from round to round, and are no part of it."""
    digest = sha1(encode([prompts_of(opening).shape, opening.task_type]), usedforsecurity=False)
    for block in blocks_of(request):
        data = _CLOCK.sub(b"", block.data) if block.role == "system" and request.get("tools") else block.data
        digest.update(b"%s %d " % (block.role.encode(), len(data)))
        digest.update(data)
    return digest.digest()
