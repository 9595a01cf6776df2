"""The learner for one family: actions that have been on offer together, and so can be compared."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache

from msgspec import Struct, field

from whonext.core.records import Borrowed
from whonext.policies.pooled import evidence
from whonext.policies.pooled.change import Watch
from whonext.policies.pooled.evidence import Cell, Next, Site, Table
from whonext.policies.pooled.features import ALWAYS, Layout, state_of, who_is
from whonext.policies.pooled.model import MAX_SURPRISE, Model, View

GROWTH, MAX_GAP = 0.2, 2000  # a refit comes when the values have grown by this share, or this many
SMALL = 400  # cells; a larger table is refitted less often, so that the cost for each value stays level
HALF_LIFE = 3000  # a member's own values
BACKUPS = 3  # steps by which a refit of a small table carries credit back along chains
MAX_WATCHES = 16384


class Memory(Struct):
    """All that a family saves."""

    actions: list[str] = []
    table: Table = {}
    model: Model = field(default_factory=Model)
    watches: dict[tuple[str, str, str], Watch] = {}  # by owner, feature and action
    fresh: dict[str, int] = {}  # each member's values since the last refit
    scores: bool = True  # every value has been from 0 to 1
    chained: bool = False
    turn: int = 0  # values so far
    fitted: int = 0  # the turn of the last refit
    due: int = 1
    cells: int = 0  # at the last refit


class Family:
    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self._views: dict[Site, View] = {}

    def beliefs(self, site: Site, actions: Iterable[str]) -> list[tuple[float, float]]:
        """The mean and standard deviation of each action's worth."""
        model, cells = self.memory.model, self.memory.table.get(site, {})
        view = self._views.get(site) or model.view(site[0], model.layout.features(site[1]), attach=False)
        return [view.belief(action, cells[action].count if action in cells else 0.0) for action in actions]

    def add(self, site: Site, action: str, value: float) -> Cell:
        memory, member = self.memory, site[0][-1]
        memory.turn += 1
        memory.fresh[member] = memory.fresh.get(member, 0) + 1
        cells = memory.table.setdefault(site, {})
        cell = cells.get(action) or cells.setdefault(action, Cell())
        cell.add(value, memory.turn)
        view = self._views.get(site)
        if view is None:
            view = self._views[site] = memory.model.view(site[0], memory.model.layout.features(site[1]), attach=True)
        surprise = view.teach(action, value)
        if abs(surprise) >= MAX_SURPRISE:
            self._hurry()
        self._watch(site, view.whole, action, surprise)
        return cell

    def absorb(self, other: Family) -> None:
        memory = self.memory
        memory.actions += other.memory.actions
        memory.scores &= other.memory.scores
        memory.chained |= other.memory.chained
        memory.turn += other.memory.turn
        for site, cells in other.memory.table.items():
            evidence.merge(memory.table, site, cells)

    def refit(self, lent: Iterable[tuple[str, Sequence[Borrowed]]], worth_of: Callable[[Next], float]) -> None:
        memory = self.memory
        borrowed = self._borrowed(lent)
        scores = memory.scores and all(0 <= cell.mean <= 1 for cells in borrowed.values() for cell in cells.values())
        self._fade()
        layout = Layout.of(evidence.visits_by_state(borrowed) | evidence.visits_by_state(memory.table))
        if evidence.size(memory.table) > evidence.MAX_CELLS:
            memory.table = evidence.compacted(memory.table, layout)
        memory.cells = evidence.size(memory.table)
        for _ in range(BACKUPS if memory.chained and memory.cells <= SMALL else 1):
            if memory.chained:
                worth = cache(worth_of)
                for cells in memory.table.values():
                    for cell in cells.values():
                        cell.revalue(worth)
            known = memory.table or borrowed
            memory.model = memory.model.refit(memory.table, borrowed, layout, scores) if known else Model()
            self._views = {}
        if len(memory.watches) > MAX_WATCHES:
            latest = sorted(memory.watches.items(), key=lambda item: -max(item[1].up_since, item[1].down_since))
            memory.watches = dict(latest[: MAX_WATCHES // 2])
        gap = max(1, min(int(GROWTH * memory.turn), MAX_GAP), min(3 * (memory.cells - SMALL), 2 * memory.turn))
        memory.fitted, memory.due = memory.turn, memory.turn + gap

    def _borrowed(self, lent: Iterable[tuple[str, Sequence[Borrowed]]]) -> Table:
        """Each source is one more member of each group that it tells of."""
        table: Table = {}
        actions = set(self.memory.actions)
        for source, values in lent:
            for value in values:
                if value.action in actions:
                    who = who_is(f"\n{source}\n{value.group or ''}", value.group)
                    site = who, state_of(value.state, value.task_type)
                    evidence.merge(table, site, {value.action: Cell(value.count, value.mean)})
        return table

    def _fade(self) -> None:
        """By a member's own values, so that a busy one doesn't age a quiet one's."""
        memory = self.memory
        for (who, _), cells in memory.table.items():
            if fresh := memory.fresh.get(who[-1]):
                kept = 0.5 ** (fresh / HALF_LIFE)
                for cell in cells.values():
                    cell.fade(kept)
        memory.fresh = {}

    def _watch(self, site: Site, whole: str, action: str, surprise: float) -> None:
        """For the member and for its group, in this state and in all."""
        memory, (*_, group, member) = self.memory, site[0]
        watches, turn = memory.watches, memory.turn
        for feature in (whole, ALWAYS) if whole else (ALWAYS,):
            for owner in (member, group):
                key = owner, feature, action
                watch = watches.get(key) or watches.setdefault(key, Watch(up_since=turn, down_since=turn))
                since = watch.add(surprise, turn, member)
                # One member's word is not enough to discard its relatives' evidence.
                if since is not None and (owner == member or watch.company > since):
                    self._restart(owner, feature, action, since)

    def _restart(self, owner: str, feature: str, action: str, since: int) -> None:
        layout = self.memory.model.layout
        rows = (
            cells
            for (who, state), cells in self.memory.table.items()
            if owner in who and (feature == ALWAYS or layout.features(state)[-1][0] == feature)
        )
        evidence.restart(rows, action, since)
        self._hurry()

    def _hurry(self) -> None:
        memory = self.memory
        memory.due = min(memory.due, memory.fitted + max(memory.cells // 8, min(memory.turn // 50, 50)))
