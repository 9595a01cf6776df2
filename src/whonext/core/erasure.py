"""Where records hold users' text, and what they are without it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

from msgspec.structs import replace

from whonext.core.episode import EpisodeState
from whonext.core.records import Context, Entry, Episode, Feedback, Shadow, Step, ToolUse

_Task = TypeVar("_Task", Episode, EpisodeState)

REMOVED = "(removed)"


def without_text(entry: Entry) -> Entry:
    """What is learned from it stays the same."""
    match entry:
        case Episode():
            return replace(_task_without_text(entry), text=None, erased=True)
        case Shadow():
            # That a conversation was kept is part of a proof, so None would not do.
            return replace(entry, steps=steps_without_text(entry.steps), messages=entry.messages and "", calls={})
        case Feedback():
            return replace(entry, used=entry.used and use_without_text(entry.used))
    return entry


def state_without_text(state: EpisodeState) -> EpisodeState:
    """It can still be logged as cancelled, for which a task must not be empty."""
    state = replace(state, attempts=steps_without_text(state.attempts), text=REMOVED, graded=False)
    return replace(_task_without_text(state), steps=[*steps_without_text(state.steps)])


def steps_without_text(steps: Iterable[Step]) -> tuple[Step, ...]:
    return tuple([replace(step, text=None, answer=None, error=None, reason=None) for step in steps])


def use_without_text(use: ToolUse) -> ToolUse:
    return replace(use, arguments=())


def _task_without_text(task: _Task) -> _Task:
    before = task.before and replace(task.before, context=_context_without_text(task.before.context))
    context, run = _context_without_text(task.context), task.run and replace(task.run, name=None)
    return replace(task, context=context, before=before, steps=steps_without_text(task.steps), transcript=None, run=run)


def _context_without_text(context: Context) -> Context:
    return replace(context, calls=tuple(map(use_without_text, context.calls)))
