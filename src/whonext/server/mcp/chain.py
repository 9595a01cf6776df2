"""One client's searches and calls, read as feedback for the ranker."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING

from whonext.core.records import MAX_HISTORY

if TYPE_CHECKING:
    from whonext.core.task import ToolCall
    from whonext.tools import ToolRanker

OPEN_SEARCHES = 8
CALLS_A_SEARCH = 4  # a model that knows its tools doesn't search again, so later calls may be for another need


@dataclass(slots=True)
class _Search:
    number: int
    id: str
    need: str
    shown: tuple[str, ...]
    passed_over: bool = False  # another search followed it, with no call between
    instead: ToolCall | None = None  # what worked after a later search
    calls: int = 0


class Chain:
    """Each ranking gets feedback at most once.

    Two searches in a row may be one need reworded, or two needs. Only the calls that follow tell which, so a search
    that was passed over stays open until the next round of searches.
    """

    def __init__(self, ranker: ToolRanker) -> None:
        self._ranker = ranker
        self._history: deque[ToolCall] = deque(maxlen=MAX_HISTORY)
        self._open: list[_Search] = []
        self._current: _Search | None = None  # the one that the calls are serving
        self._numbers = count()
        self._searching = False

    def find(self, need: str, k: int) -> tuple[str, ...]:
        if self._searching:
            self._open[-1].passed_over = True
        self.settle(keep=OPEN_SEARCHES - 1 if self._searching else 0)
        self._searching = False
        ranking = self._ranker.rank(need, history=list(self._history), k=k)
        self._current = _Search(next(self._numbers), ranking.id, need, tuple(ranking.tools))
        self._open.append(self._current)
        self._searching = True
        return self._current.shown

    def called(self, call: ToolCall) -> None:
        search = self._take(call.name)
        history = list(self._history)
        self._history.append(call)
        if self._current is None:
            return
        self._current.calls += 1
        if self._current.calls > CALLS_A_SEARCH:
            return
        if call.worked:
            for earlier in self._open:
                if earlier.passed_over and earlier.number < self._current.number:
                    earlier.instead = earlier.instead or call
        asked = search or self._ranker.rank(self._current.need, history=history)
        self._ranker.feedback(asked.id, used=call, worked=call.worked)

    def interrupted(self, name: str) -> None:
        """The call was cancelled or its server was down, which says nothing of the tool or of the search."""
        self._take(name)

    def finish(self, worked: bool) -> None:
        """The next search starts a new chain."""
        if not worked:
            for search in self._open:
                search.passed_over, search.instead = True, None
        history, current = list(self._history), self._current
        self._history.clear()
        self._current = None
        self.settle()
        if current and history:
            self._ranker.finish(self._ranker.rank(current.need, history=history).id, worked=worked)

    def settle(self, keep: int = 0) -> None:
        """Close all but the latest `keep` searches. One that was simply left teaches nothing."""
        self._searching = False
        while len(self._open) > keep:
            search = self._open.pop(0)
            if search.passed_over:
                self._ranker.feedback(search.id, used=search.instead)

    def _take(self, name: str) -> _Search | None:
        """The open search that this call answers: where its tool stood highest, or else the one just made."""
        showing = [search for search in self._open if name in search.shown]
        latest = self._open[-1] if self._searching else None
        search = min(showing, key=lambda each: (each.shown.index(name), -each.number), default=latest)
        self._searching = False
        if search:
            self._open.remove(search)
            self._current = search
        return search
