"""The learner for one family: actions that have been on offer together, and so can be compared."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import chain

from msgspec import Struct, field

from whonext.core.records import ExternalStats
from whonext.policies.pooled import evidence
from whonext.policies.pooled.evidence import Cell, Next, Site, Table
from whonext.policies.pooled.features import ALWAYS, Features, Featurizer, Who, lender, state_of
from whonext.policies.pooled.model import ANY, MAX_SURPRISE, Part, ValueModel, View, ease_of
from whonext.stats.changepoint import ResidualCusum

GROWTH, MAX_GAP = 0.2, 2000  # a refit comes when the values have grown by this share, or this many
SMALL = 400  # cells; a larger table is refitted less often, so that the cost for each value stays level
PASSED_OVER = 3.0  # visits of 0 or 1 that say as much as a uniform guess does: variances of 1/4 against 1/12
NEWCOMER = 12  # values
HALF_LIFE = 3000  # a member's own values
BACKUPS = 3  # steps by which a refit of a small table carries credit back along chains
MAX_WATCHES = 16384
HANDOVERS = 4  # from one member to another, among the values that show a whole group's change


class ActionSetState(Struct):
    """All that a family saves."""

    actions: list[str] = []
    table: Table = {}
    model: ValueModel = field(default_factory=ValueModel)
    watches: dict[tuple[str, str, str], ResidualCusum] = {}  # by owner, feature and action
    fresh: dict[str, int] = {}  # each member's values since the last refit
    seen: dict[str, int] = {}  # and before it
    scores: bool = True  # every value has been from 0 to 1
    chained: bool = False
    lowest: float = 0.0  # reward
    highest: float = 0.0
    turn: int = 0  # values so far
    fitted: int = 0  # the turn of the last refit
    due: int = 1
    cells: int = 0  # at the last refit


class ActionSetModel:
    def __init__(self, memory: ActionSetState) -> None:
        self.memory = memory
        self.tried: set[str] = set().union(*memory.table.values())
        # These only save time. They point into the model, and last until it is refitted.
        self._views: dict[Site, View] = {}
        self._alike: dict[tuple[Who, Features], View] = {}
        self._parts: dict[tuple[str, Features], Part] = {}

    def posterior(self, site: Site, actions: Sequence[str], *, optimistic: bool = False) -> list[tuple[float, float]]:
        """The mean and standard deviation of each action's worth.

        In a chain, a step that looks poor may be the way to a prize. So an optimistic mean adds up to the rewards'
        whole range for what has hardly been tried, and that hope travels back along the chain.
        """
        memory = self.memory
        view, cells = self._views.get(site) or self._view(site, attach=False), memory.table.get(site, {})
        found = [view.belief(action, cells[action].count if action in cells else 0.0) for action in actions]
        if not (optimistic and memory.chained):
            return found
        prize = memory.highest - memory.lowest
        return [
            (mean + prize * view.novelty(each), spread) for each, (mean, spread) in zip(actions, found, strict=True)
        ]

    def add(self, site: Site, action: str, value: float, following: Next | None, worth: float) -> None:
        """If the chain went on, the value includes the worth of what followed."""
        memory, member = self.memory, site[0][-1]
        memory.turn += 1
        fresh = memory.fresh[member] = memory.fresh.get(member, 0) + 1
        seen = memory.seen.get(member, 0)
        # Only a refit can tell how far a late joiner differs from the rest.
        if fresh == max(NEWCOMER, seen // 2) and 2 * (seen + fresh) * len(memory.seen) < memory.turn:
            self._hurry()
        self.tried.add(action)
        cells = memory.table.setdefault(site, {})
        cell = cells.get(action) or cells.setdefault(action, Cell(first=memory.turn))
        view = self._views.get(site) or self._views.setdefault(site, self._view(site, attach=True))
        if following:
            view.move(action, cell.revalue(following, worth), cell.count)
            cell.lead_to(following, worth)
        before = cell.mean if cell.count else value
        cell.add(value, memory.turn)
        surprise = view.teach(action, value)
        if abs(surprise) >= MAX_SURPRISE:
            self._hurry()
        if following:
            # The model lags while credit travels back. That is no change in the world, so ask the cell instead.
            surprise = (value - before) / (view.unit * (2 * view.noise) ** 0.5)
        self._watch(site, view.whole, action, surprise)

    def absorb(self, other: ActionSetModel) -> None:
        memory = self.memory
        memory.actions += other.memory.actions
        memory.scores &= other.memory.scores
        memory.chained |= other.memory.chained
        memory.lowest = min(memory.lowest, other.memory.lowest)
        memory.highest = max(memory.highest, other.memory.highest)
        memory.turn += other.memory.turn
        self.tried |= other.tried
        for site, cells in other.memory.table.items():
            evidence.merge(memory.table, site, cells)

    def refit(self, lent: Iterable[tuple[str, Sequence[ExternalStats]]], worth_of: Callable[[Next], float]) -> None:
        memory = self.memory
        borrowed = self._borrowed(lent)
        scores = memory.scores and all(0 <= cell.mean <= 1 for cells in borrowed.values() for cell in cells.values())
        self._decay()
        layout = Featurizer.of(evidence.visits_by_state(borrowed) | evidence.visits_by_state(memory.table))
        if evidence.size(memory.table) > evidence.MAX_CELLS:
            memory.table = evidence.compacted(memory.table, layout)
        memory.cells = evidence.size(memory.table)
        for _ in range(BACKUPS if memory.chained and memory.cells <= SMALL else 1):
            if memory.chained:
                worth = cache(worth_of)
                for cells in memory.table.values():
                    for cell in cells.values():
                        for following in cell.onward or ():
                            cell.revalue(following, worth(following))
            known = memory.table or borrowed
            memory.model = memory.model.refit(memory.table, borrowed, layout, scores) if known else ValueModel()
            self._views, self._alike, self._parts = {}, {}, {}
        if len(memory.watches) > MAX_WATCHES:
            latest = sorted(memory.watches.items(), key=lambda item: -item[1].last)
            memory.watches = dict(latest[: MAX_WATCHES // 2])
        gap = max(1, min(int(GROWTH * memory.turn), MAX_GAP), min(3 * (memory.cells - SMALL), 2 * memory.turn))
        memory.fitted, memory.due = memory.turn, memory.turn + gap

    def _view(self, site: Site, *, attach: bool) -> View:
        """States that differ only in ids or in digits share one."""
        model, (who, state) = self.memory.model, site
        features, member, parts = model.layout.features(state), who[-1], []
        if view := self._alike.get((who, features)):
            return view
        for key in (*[(owner, features) for owner in who], (ANY, features), (ANY, ease_of(member))):
            parts.append(self._parts.get(key) or model.part(*key, attach=attach))
            if attach:
                self._parts[key] = parts[-1]
        own, ease = list(chain(*parts[:-2])), parts[-2] + parts[-1]
        view = View(own, ease, parts[0][-1], *model.scale_of(member), model.noise_of(member), features[-1][0])
        if attach:
            self._alike[who, features] = view
        return view

    def _borrowed(self, lent: Iterable[tuple[str, Sequence[ExternalStats]]]) -> Table:
        """Each source is one more member of each group that it tells of.

        A value that comes alone is the source's favourite. Such values are all high and all alike, so by themselves
        they would teach that any action does well. But the source passed the other actions over, so each is taken to
        lie anywhere between the least reward and the favourite's.
        """
        table: Table = {}
        actions = set(self.memory.actions)
        for source, values in lent:
            for value in values:
                if value.action in actions:
                    site = lender(source, value.group), state_of(value.state, value.task_type)
                    evidence.merge(table, site, {value.action: Cell(value.count, value.mean)})
        for site, cells in table.items():
            if len(cells) == 1:
                (favourite,) = cells.values()
                below = (min(self.memory.lowest, favourite.mean) + favourite.mean) / 2
                passed_over = (action for action in self.memory.actions if action not in cells)
                evidence.merge(table, site, {action: Cell(PASSED_OVER, below) for action in passed_over})
        return table

    def _decay(self) -> None:
        """By a member's own values, so that a busy one doesn't age a quiet one's."""
        memory = self.memory
        for (who, _), cells in memory.table.items():
            if fresh := memory.fresh.get(who[-1]):
                kept = 0.5 ** (fresh / HALF_LIFE)
                for cell in cells.values():
                    cell.decay(kept)
        members = dict.fromkeys(who[-1] for who, _ in memory.table)
        memory.seen = {member: memory.seen.get(member, 0) + memory.fresh.get(member, 0) for member in members}
        memory.fresh = {}

    def _watch(self, site: Site, whole: str, action: str, surprise: float) -> None:
        """For the member and for its group, in this state and in all."""
        memory, (*_, group, member) = self.memory, site[0]
        watches, turn = memory.watches, memory.turn
        for feature in (whole, ALWAYS) if whole else (ALWAYS,):
            for owner in (member, group):
                key = owner, feature, action
                watch = watches.get(key) or watches.setdefault(key, ResidualCusum())
                run = watch.add(surprise, turn, member)
                # One member's word is not enough to discard its relatives' evidence.
                if run is not None and (owner == member or run[1] >= HANDOVERS):
                    self._restart(owner, feature, action, run[0])

    def _restart(self, owner: str, feature: str, action: str, since: int) -> None:
        layout = self.memory.model.layout
        rows = (
            cells
            for (who, state), cells in self.memory.table.items()
            if owner in who and (feature == ALWAYS or layout.features(state)[-1][0] == feature)
        )
        evidence.restart(rows, action, since, self.memory.turn)
        self._hurry()

    def _hurry(self) -> None:
        memory = self.memory
        memory.due = min(memory.due, memory.fitted + max(memory.cells // 8, min(memory.turn // 50, 10)))
