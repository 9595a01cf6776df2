"""One call of a model, as any exporter's log has it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from whonext.core.task import Native, Task
from whonext.providers.prices import Tokens
from whonext.wire.chat import Json, last_question


@dataclass(frozen=True, slots=True)
class LoggedCall:
    """None stands for what the log doesn't say."""

    line: int  # where its record starts in the file; several calls may share one
    request: Json  # the chat request that the gateway would make of it, with its `model` and all of its settings
    native: Native | None = None  # and the request itself, if it was in another protocol
    reply: Json | None = None  # a chat completion, with `choices` at least
    tokens: Tokens | None = None
    cost: float | None = None  # dollars
    time: float | None = None  # Unix seconds
    task_type: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)  # for functions
    id: str | None = None  # its record's own
    user: str | None = None  # whom the exporter names, beside any in the request
    estimated: bool = False  # its tokens are, from its text

    @property
    def model(self) -> str | None:
        model = self.request.get("model")
        return model if isinstance(model, str) else None

    @property
    def task(self) -> Task:
        text = last_question(self.request["messages"])
        return Task(text, self.task_type, metadata=self.metadata, request=self.request, native=self.native)


class Skipped(NamedTuple):
    """A record that seems to be a call of a model, and can't be read or sent again."""

    line: int
    cause: str  # the same words for the same cause, with none of the record's text
