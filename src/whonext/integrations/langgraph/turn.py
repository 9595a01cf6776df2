"""One episode, as a graph's state holds it between nodes. All of it survives a checkpoint."""

from __future__ import annotations

from typing import Any, TypedDict

from whonext.core.errors import CallFailed
from whonext.core.task import TOKEN_COUNTS, Reply
from whonext.integrations.langgraph.shapes import State

KEY = "whonext"

Outcome = dict[str, Any]


class Turn(TypedDict):
    progress: dict[str, Any]  # the team's
    text: str
    steps: int  # reported so far
    updates: list[dict[str, Any]]  # each reply's, held back until one is chosen
    authors: list[str]  # of those updates
    outcome: Outcome | None  # of an agent that has finished, until it is reported


def turn_of(state: State) -> Turn:
    turn: Turn = state[KEY]
    return turn


def step_key(turn: Turn) -> str:
    return f"{turn['progress']['id']}:{turn['steps']}"


def packed(outcome: Reply | CallFailed, seconds: float) -> Outcome:
    if isinstance(outcome, Reply):
        fields = ("text", "answer", "cost", "estimated", *TOKEN_COUNTS)
        return {"seconds": seconds, "reply": {name: getattr(outcome, name) for name in fields}}
    failed = {name: getattr(outcome, name) for name in ("failure", "retry_after", "status", "cost")}
    return {"seconds": seconds, "failed": {"message": str(outcome), **failed}}


def unpacked(outcome: Outcome) -> tuple[Reply | CallFailed, float]:
    return Reply(**outcome["reply"]) if "reply" in outcome else CallFailed(**outcome["failed"]), outcome["seconds"]
