"""The conversation before a pair of replies, with what every item of the site shares folded away."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from msgspec import Struct

from whonext.reports.reviewing import nodes
from whonext.reports.reviewing.nodes import Node
from whonext.wire.chat import Json, calls_in, text_of

SHORTEST_FOLD = 120  # characters; less is read as quickly as its label, and may be a heading of what follows
OPENING = 60  # characters of a fold that its label quotes

_AFTER_SENTENCE = re.compile(r"(?<=[\n。])|(?<=[.!?] )")
_SPEAKERS = {"system": "System", "developer": "System", "user": "User", "assistant": "Assistant"}
_RESULTS = ("tool", "function")

Messages = Sequence[Json]
Shared = set[tuple[str, str]]  # sentences and lines, each with the role that says it


class Turn(Struct):
    role: str
    speaker: str
    body: list[Node]


def turns(messages: Messages, others: Iterable[Messages]) -> list[Turn]:
    """`others` are conversations of the same site."""
    shared = _shared(messages, others)
    tools = {
        str(made.get("id")): call["name"]
        for message in messages
        for made in message.get("tool_calls") or ()
        for call in calls_in({"tool_calls": [made]})
    }
    shown, parsed = [], 0
    for message in reversed(messages):  # the latest turns matter most, so they are the ones that are parsed
        role = str(message["role"])
        if role == "assistant" or role in _RESULTS:
            parsed += min(len(text_of(message)), nodes.LONGEST_PARSED)
        body = [*_content(message, shared, parse=parsed <= 2 * nodes.LONGEST_PARSED)]
        body += map(nodes.call, calls_in(message))
        tool = tools.get(str(message.get("tool_call_id"))) or message.get("name") or "a tool"
        speaker = f"Result of {tool}" if role in _RESULTS else _SPEAKERS.get(role, role)
        shown.append(Turn(role, speaker, body or [nodes.note("Empty.")]))
    return shown[::-1]


def _shared(messages: Messages, others: Iterable[Messages]) -> Shared:
    """Two rounds of one conversation share its question too, so they say nothing of the site."""
    unrelated = [each for each in others if not _continues(each, messages) and not _continues(messages, each)]
    return set.intersection(*map(_said, (messages, *unrelated))) if unrelated else set()


def _continues(later: Messages, earlier: Messages) -> bool:
    """The system prompt is left out, since it may hold new passages at each turn."""
    ours, theirs = (
        [(each["role"], text_of(each)) for each in messages if _SPEAKERS.get(each["role"]) != "System"]
        for messages in (later, earlier)
    )
    return len(theirs) < len(ours) and ours[: len(theirs)] == theirs


def _said(messages: Messages) -> Shared:
    return {(each["role"], piece.strip()) for each in messages for piece in _AFTER_SENTENCE.split(text_of(each))}


def _content(message: Json, shared: Shared, *, parse: bool) -> Iterator[Node]:
    content = message.get("content")
    for part in content if isinstance(content, list) else [{"text": text_of(message)}]:
        match part:
            case {"text": str(text)} | {"refusal": str(text)}:
                yield from _text(text, message["role"], shared, parse=parse)
            case {"image_url": {"url": str(address)} | str(address)}:
                yield nodes.image(address)
            case {"file": {"filename": str(name)}}:
                yield nodes.note(f"A file that is not shown: {name}")
            case _:
                yield nodes.note(f"A part that is not shown: {part.get('type')}")


def _text(text: str, role: str, shared: Shared, *, parse: bool) -> list[Node]:
    """Prompts stay as they were written, since passages are seldom Markdown."""
    if not text.strip():
        return []
    runs = _runs(text, role, shared)
    if role != "assistant" and role not in _RESULTS:
        return [_fold(run, [nodes.plain(run)]) if folded else nodes.plain(run) for folded, run in runs]
    body = [nodes.plain(text)]
    if parse:
        body = nodes.written(text) if role == "assistant" else [nodes.data(text)]
    return [_fold(text, body)] if all(folded for folded, _ in runs) else body


def _runs(text: str, role: str, shared: Shared) -> list[tuple[bool, str]]:
    """The text in stretches, each with whether to fold it."""
    pieces = _AFTER_SENTENCE.split(text) if shared else [text]
    runs = []
    for common, run in groupby(pieces, lambda piece: not piece.strip() or (role, piece.strip()) in shared):
        joined = "".join(run)
        runs.append((common and len(joined.strip()) >= SHORTEST_FOLD, joined))
    merged = groupby(runs, lambda run: run[0])
    return [(folded, "".join(text for _, text in run).strip("\n")) for folded, run in merged]


def _fold(text: str, body: Sequence[Node]) -> Node:
    opening = " ".join(text.lstrip()[:OPENING].split()).rsplit(" ", 1)[0]
    return Node("fold", [*body], f"The same in every item: {opening}…")
