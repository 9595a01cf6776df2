"""What an agent is given, what it gives back, and what the caller gets in the end."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from whonext.core.errors import InputError
from whonext.core.records import Episode, Step, Transcript
from whonext.core.sites import DEFAULT
from whonext.core.text import MAX_TEXT, label

TOKEN_COUNTS = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens", "reasoning_tokens")
UNTYPED = "(no type)"
OTHER_TYPES = "(other types)"  # stands in reports for those past the limit
MAX_TYPES = 2000


class Keeper(Protocol):
    """For a protocol whose clients may leave the conversation with the server."""

    stores: bool

    def follow(self, earlier: Episode) -> None:
        """Is told which episode gave the last reply that the request holds."""

    def transcript(self, id: str, completion: dict[str, Any]) -> Transcript: ...


@dataclass(frozen=True, slots=True)
class Native:
    """A request as it came, in a protocol other than chat completions. A provider that speaks that is sent this."""

    protocol: str
    body: dict[str, Any] = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict)  # that belong to it, such as beta flags; never a key
    lost: str | None = None  # what its chat request lacks, which makes every other agent unfit
    instructions: str | None = None  # the agent's, to go before the request's own
    effort: str | None = None  # the agent's, in place of the request's
    keeper: Keeper | None = None
    prompt_varies: bool = False  # an earlier turn may have had another agent's instructions before it
    only_warms: bool = False  # that it asks for no reply is all that is lost
    temperature: float | None = None  # the agent's, where the request sets none
    marked: Mapping[str, Any] = field(default_factory=dict, repr=False)  # its chat request's fields, with cache markers


@dataclass(frozen=True, slots=True)
class Task:
    text: str
    task_type: str | None = None
    history: tuple[Step, ...] = ()  # earlier replies, each with .agent and .text; only for agents with sees_history
    metadata: Mapping[str, Any] = field(default_factory=dict)  # the caller's own; never stored or sent to a model
    request: Mapping[str, Any] | None = None  # a whole chat request, which models get in place of the text
    native: Native | None = field(default=None, repr=False)
    site: str = ""  # as the log has it, once it has been found

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise InputError(f"a task must be text, not {type(self.text).__name__}")
        if self.request is None and (not self.text or self.text.isspace()):
            raise InputError("the task is empty")
        if len(self.text) > MAX_TEXT:
            raise InputError(f"the task has {len(self.text):,} characters, and the limit is {MAX_TEXT:,}")
        if self.task_type is not None:
            object.__setattr__(self, "task_type", label(self.task_type, "task_type"))


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    answer: Any = None  # equal answers agree; None compares with nothing
    cost: float | None = None  # dollars; left out, the agent's typical_cost is recorded as an estimate
    input_tokens: int = 0
    output_tokens: int = 0
    estimated: bool = False  # the cost is not the provider's own count
    raw: Any = field(default=None, repr=False, compare=False)  # a model's whole completion; never stored
    cached_tokens: int = 0  # this and the next are parts of the input
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0  # part of the output

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise InputError(f"a reply's text must be a str, not {type(self.text).__name__}")
        if len(self.text) > MAX_TEXT:
            raise InputError(f"the reply has {len(self.text):,} characters, and the limit is {MAX_TEXT:,}")
        if self.cost is not None and not 0 <= self.cost < math.inf:
            raise InputError(f"a reply's cost must be a number of dollars, 0 or more, not {self.cost!r}")
        for name in TOKEN_COUNTS:
            if type(count := getattr(self, name)) is not int:  # providers' SDKs give None for one that is missing
                object.__setattr__(self, name, int(count or 0))

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class Result:
    id: str  # for feedback and explain
    text: str
    answer: Any
    agent: str  # whose reply this is
    steps: tuple[Step, ...]  # every call that was made, failed ones included
    cost: float  # dollars, for all steps
    latency: float  # seconds, for all steps
    release: str
    score: float | None = None  # from `expected` or the scorer; a judge's comes later
    raw: Any = field(default=None, repr=False, compare=False)
    step: int = 0  # the index in `steps` of this reply
    site: str = DEFAULT

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class ToolCall:
    name: str
    arguments: Mapping[str, Any] | None = field(default=None, repr=False)  # they may hold secrets
    worked: bool = True
