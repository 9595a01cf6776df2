"""Choosing a whole plan from a table of replies, and which agents are still worth asking.

Every cascade is played over the rows, and compared with the others on the same rows. A reply's value is its score, or
failing that its share of the vote. So the choice may be wrong, and only the paired test can prove it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from whonext.core.records import Plan
from whonext.policies.arrays import Array
from whonext.rollouts.paired import vote
from whonext.rollouts.paired.futility import PLAIN_LOSS, PLAINLY
from whonext.rollouts.paired.table import PanelRow
from whonext.rollouts.setup import Lineup

ENOUGH_ROWS = 70  # before a cascade may be chosen
FREE_FORM_ROWS = 30  # or where the judge only shortlists, and people decide
UNSEEN_PLANS = 3  # that people are asked to rate where nothing else can tell free-form replies apart
STRENGTH = 0.15  # the chance that such an agent is good enough is taken to go as this power of its price
CHEAP_LAST = 1 / 3  # of the baseline's cost. With no scores, a costlier agent is not worth trying as the last resort
MAX_AGENTS = 12  # in cascades of several; the others are weighed alone
COST_SHARE = 0.1  # of score, for the baseline's whole cost, where the user has set no price. The margin guards the rest
FREE_FORM_COST_SHARE = 0.25  # the same where the score is a judge's, which says less
HOPELESS = 1.7  # standard errors behind the best cascade
AGAINST_A_PAIR = 0.3  # of the vote's verdict, where two agents agree against the baseline. It is mostly noise there
DOUBT, DOUBTFUL_PLANS = 0.1, 2  # of the vote's verdict, until so many plans have failed their test
UNSEEN = 0.5  # a squared difference that a run of agreement can't rule out
WORTH_A_SWITCH = 0.4, 0.006  # standard errors, and utility
ROWS_OF_A_TYPE = 8
TINY_COST = 1e-9  # dollars, in place of a free baseline's
OWN_CASCADE = 1.2  # standard errors by which a type's best cascade must lead the one for all types
WEAKEST_POOLING = 25.0  # rows; where types differ less than this implies, all get the same cascade
MOST_EXPENSIVE = (
    3.0  # times the baseline's cost: the most for an agent that is asked because scores may show it to be better
)

Mask = np.typing.NDArray[np.bool_]


class PlanTerms(NamedTuple):
    """What a plan is chosen for."""

    baseline: str
    versions: Mapping[str, str]  # of the agents that may be in it
    typical_costs: Mapping[str, float | None]
    max_steps: int
    margin: float = 0.0
    per_dollar: float | None = None
    rejected: Sequence[Plan] = ()
    lineup: Lineup = Lineup()  # to which the plan is pinned
    free_form: bool = False  # people have the last word on its replies
    judged: bool = False  # and a judge has the first


class Gap(NamedTuple):
    mean: Array
    error: Array


class PlanSearch:
    """A function of its arguments, which needs no lock."""

    def __init__(self, rows: Sequence[PanelRow], terms: PlanTerms) -> None:
        self._terms, self._names = terms, list(terms.versions)
        self._base = self._names.index(terms.baseline)
        self._enough = FREE_FORM_ROWS if terms.free_form else ENOUGH_ROWS
        rows = [row for row in rows if (own := self._reply(row, terms.baseline)) and not own.failed]
        table = [[self._reply(row, name) for name in self._names] for row in rows]

        def column(field: str, missing: float) -> Array:
            cells = [[missing if (x := each and getattr(each, field)) is None else x for each in row] for row in table]
            return np.array(cells, float).reshape(len(rows), len(self._names))

        answers, scores = column("answer", -1), column("score", np.nan)
        panel = np.array([row.panel for row in rows], bool)
        unusable = column("unusable", 0)[panel] > 0
        self._value = np.where(unusable, 0.0, vote.values(answers, scores, self._base)[panel])
        self._unusable = unusable
        self._answer, self._check, self._cost = answers[panel], column("check", np.nan)[panel], column("cost", 0)[panel]
        self._read_saving, self._reach = column("read_saving", 0)[panel], column("reach", 1)[panel]
        # A reply with neither an answer nor a score, such as one that the judge missed, says nothing.
        self._failed = column("failed", 0)[panel] > 0
        self._rated = ~np.isnan(scores[panel]) | unusable
        self._asked = ~np.isnan(column("cost", np.nan))[panel]
        self._known = self._asked & (self._failed | self._rated | (self._answer >= 0).any(1)[:, None])
        self._scored = bool(len(self._value)) and self._rated[self._asked].mean() > 0.8
        self._types = np.array([row.task_type or "" for row in rows if row.panel], object)
        self.rows = len(self._types)
        streamed = sum(row.streamed for row in rows if row.panel) > self.rows / 2
        checks = self._check[~np.isnan(self._check)]
        self._mark = round(float(np.clip(np.quantile(checks, 0.35), 0.05, 0.95)), 3) if len(checks) else 0.5
        self._cascades = self._candidates(1 if streamed else terms.max_steps, checked=bool(len(checks)))
        # The vote takes the baseline's side, so it would never let an equal agent with other mistakes be tested.
        # If it favours no plan, the likeliest one gets the benefit of the doubt, and ratings decide.
        for trust in (1.0,) if self._scored or len(terms.rejected) >= DOUBTFUL_PLANS else (1.0, DOUBT):
            self._play(trust)
            self.is_a_long_shot = trust < 1
            self._pooling = self._pooled_rows()
            self._contests = {kind: self._contest(kind) for kind in (None, *self._distinct_types())}
            leads, contends = (any(each[0] for each in self._contests.values()), self.panel(None))
            if leads or (contends and self.rows < self._enough):
                break

    def panel(self, task_type: str | None) -> list[str]:
        """The agents, besides the baseline, of every cascade that may yet be the best."""
        if self._terms.free_form and (not self._terms.judged or self.rows >= 3 * self._enough):
            return []
        alive = self._contests.get(task_type or "", self._contests[None])[1]
        agents = self._members(alive) | (self._unranked if self._terms.free_form else set())
        return [self._names[agent] for agent in sorted(agents - {self._base})]

    @cached_property
    def undecided(self) -> bool:
        """Some cascade that may be the best has too few rows to be chosen."""
        lacking = self._members(self._contests[None][1] & (self._usable.sum(1) < self._enough))
        # More rows are no use where most replies can be neither compared nor scored.
        return bool(self._terms.free_form and self._unranked) or any(
            self._asked[:, at].sum() < 4 * self._known[:, at].sum() + self._enough
            for at in lacking - {self._base} or lacking
        )

    @cached_property
    def best(self) -> Plan | None:
        """None while there are too few rows, and where nothing seems better than the baseline."""
        if not self._terms.free_form or (self._terms.judged and self._leading):
            return self._leading
        if not self._hopes or (self.undecided and self.panel(None)):
            return None
        return self._pinned(Plan(self._named(max(self._hopes, key=self._hopes.__getitem__))))

    @cached_property
    def _hopes(self) -> dict[int, float]:
        """How promising each cheaper agent is, by its cascade, for people to rate.

        A judge may be harsh, so they see its favourite unless the case is plain.
        """
        terms, ratios, hopes = self._terms, self._ratios, dict[int, float]()
        if len(terms.rejected) >= (1 if terms.judged else UNSEEN_PLANS):
            return hopes
        quality, utility = (self._gap(each, 0, self._weights(None)) for each in (self._quality, self._utility))
        for at, (agent, *others) in enumerate(self._cascades):
            rejected = any(plan.agents == self._named(at) for plan in terms.rejected)
            plain = quality.mean[at] + PLAINLY * quality.error[at] < -PLAIN_LOSS
            if at and not (others or rejected or plain) and ratios[agent] < 1:
                hopes[at] = utility.mean[at] if terms.judged else (1 - ratios[agent]) * ratios[agent] ** STRENGTH
        return hopes

    @cached_property
    def _unranked(self) -> set[int]:
        """The agents among which the judge has yet to find its favourite."""
        if not self._terms.judged or self.rows >= self._enough or not self._hopes:
            return set()
        gap = self._gap(self._utility, max(self._hopes, key=self._hopes.__getitem__), self._weights(None))
        close = {self._cascades[at][0] for at in self._hopes if gap.mean[at] + HOPELESS * gap.error[at] >= 0}
        return close if len(close) > 1 else set()

    @cached_property
    def _leading(self) -> Plan | None:
        default = self._contests[None][0]
        by_type = {}
        for kind, (leader, _) in self._contests.items():
            if kind and leader != default:
                gap = self._gap(self._utility, default, self._weights(kind))
                if gap.mean[leader] > OWN_CASCADE * gap.error[leader] or self._too_poor(self._weights(kind))[default]:
                    by_type[kind] = self._named(leader)
        plan = self._pinned(Plan(self._named(default), dict(sorted(by_type.items())), self._mark))
        useless = not by_type and plan.agents == (self._terms.baseline,)
        return None if useless or self.rows < self._enough or plan in self._terms.rejected else plan

    def leaders(self, most: int) -> list[Plan]:
        """The plans that seem better than the baseline, best first, however few the rows."""
        weights = self._weights(None)
        gap, hopeless = self._gap(self._utility, 0, weights), self._too_poor(weights) | ~self._usable.any(1)
        order = [at for at in np.argsort(gap.error - gap.mean, kind="stable") if gap.mean[at] > 0 and not hopeless[at]]
        plans = [Plan(self._named(at), pass_mark=self._mark) for at in order[:most]]
        return [*filter(None, [self.best]), *(plan for plan in plans if plan != self.best)][:most]

    def beats(self, plan: Plan, other: Plan, *, clearly: bool = False) -> bool:
        if (theirs := self._by_row(other)) is None:
            return True  # it has an agent that is gone
        if self.is_a_long_shot or (plan != self._leading and self._terms.free_form):
            return False
        ours, rows = self._by_row(plan), np.arange(self.rows)
        assert ours is not None
        gaps = (self._utility[ours, rows] - self._utility[theirs, rows])[
            self._usable[ours, rows] & self._usable[theirs, rows]
        ]
        errors, least = (1.0, 2 * WORTH_A_SWITCH[1]) if clearly else WORTH_A_SWITCH
        return bool(len(gaps)) and gaps.mean() > max(
            least, errors * np.sqrt((gaps.var() + UNSEEN / len(gaps)) / len(gaps))
        )

    def spread(self, plan: Plan) -> float:
        """The expected square of its difference from the baseline."""
        cascades, rows = self._by_row(plan), np.arange(self.rows)
        squares = self._squares[cascades, rows][self._usable[cascades, rows]]
        return round(float((squares.sum() + 1) / (len(squares) + 2)), 4)

    def _reply(self, row: PanelRow, name: str) -> Any:
        reply = row.replies.get(name)
        return reply if reply is not None and reply.version == self._terms.versions[name] else None

    def _pinned(self, plan: Plan) -> Plan:
        return plan.pinned(self._terms.baseline, self._terms.lineup.agents, self._terms.lineup.team)

    @cached_property
    def _ratios(self) -> Array:
        """Of each agent's cost to the baseline's."""
        calls, typical = self._asked.sum(0), self._terms.typical_costs
        stated = np.array([typical[name] or 0.0 for name in self._names])
        ours = self._asked.T @ self._cost[:, self._base]  # the baseline's cost on each agent's own rows
        measured = self._cost.sum(0) / np.maximum(ours, 1e-300)
        ratios: Array = np.where(calls >= 5, measured, stated / (stated[self._base] or np.inf))
        return ratios

    def _candidates(self, max_steps: int, *, checked: bool) -> list[tuple[int, ...]]:
        calls, ratios = self._asked.sum(0), self._ratios
        agents = np.flatnonzero(ratios <= (MOST_EXPENSIVE if self._scored else 1.0) + 1e-9).tolist()
        means = ((self._value * self._asked).sum(0) + 1) / (calls + 1)
        best = sorted(sorted(agents, key=lambda agent: 0.3 * ratios[agent] - means[agent])[:MAX_AGENTS])
        cheap = sorted((agent for agent in best if agent != self._base and ratios[agent] < 1), key=ratios.__getitem__)
        lasts = sorted({self._base, *(agent for agent in best if self._scored or ratios[agent] <= CHEAP_LAST)})
        found: list[tuple[int, ...]] = [(self._base,), *((agent,) for agent in agents if agent != self._base)]
        if checked and max_steps > 1:
            found += [(first, last) for first in cheap for last in lasts if last != first]
        if (checked or ((self._answer >= 0).any() and not self._terms.free_form)) and max_steps > 2:
            found += [(*pair, last) for pair in combinations(cheap, 2) for last in lasts if last not in pair]
        return found

    def _play(self, trust: float) -> None:
        """As `Cascade.route` does, for all cascades and rows at once. Arrays are by [cascade, row]."""
        shape, base = (len(self._cascades), self.rows), self._base
        done, returned, cost = np.zeros(shape, bool), np.full(shape, base), np.zeros(shape)
        self._usable, earlier = np.ones(shape, bool), list[Array]()
        confirmed = np.zeros(shape, bool)  # two cheaper agents agreed
        for place in range(3):
            agents = np.array([cascade[min(place, len(cascade) - 1)] for cascade in self._cascades])
            lengths = np.array([len(cascade) for cascade in self._cascades])[:, None]
            asks, answer = ~done & (place < lengths), self._answer.T[agents]
            self._usable &= self._known.T[agents]
            cost += asks * self._cost.T[agents]
            if place and self._read_saving.any():  # an agent that gets few of the tasks finds its cache expired
                skipped = 1 - asks.mean(1, keepdims=True)
                cost += asks * self._read_saving.T[agents] * skipped ** self._reach.T[agents]
            agrees = sum(((answer == each) & (answer >= 0) for each in earlier), np.zeros(shape, bool))
            stops = (
                asks
                & ~self._failed.T[agents]
                & (agrees | (self._check.T[agents] >= self._mark) | (place == lengths - 1))
            )
            returned, done = np.where(stops, agents[:, None], returned), done | stops
            confirmed |= stops & agrees & (place < lengths - 1)
            earlier.append(answer)
        rows, base_cost = np.arange(self.rows), self._cost[:, base]
        self._usable &= self._known[:, base]
        cost += ~done * base_cost
        price = self._terms.per_dollar
        share = FREE_FORM_COST_SHARE if self._terms.free_form else COST_SHARE
        price = share / (base_cost.sum() / max(self.rows, 1) or TINY_COST) if price is None else price
        self._quality = self._value[rows, returned] - self._value[:, base]
        if not self._scored:
            self._quality *= np.where(
                self._rated[rows, returned], 1.0, trust * np.where(confirmed, AGAINST_A_PAIR, 1.0)
            )
        self._quality[self._unusable[rows, returned]] = -1.0
        self._utility = self._quality - price * (cost - base_cost)
        answer = self._answer[rows, returned]
        differs = (answer < 0) | (answer != self._answer[:, base]) | self._unusable[rows, returned]
        differs &= returned != base
        self._squares = self._quality**2 if self._scored else differs.astype(float)

    def _gap(self, values: Array, rival: int, weights: Array) -> Gap:
        """Each cascade's lead over one of them, on the rows that both have."""
        weights = (self._usable & self._usable[rival]) * weights
        total, gaps = np.maximum(weights.sum(1), 1e-3), values - values[rival]
        mean = (gaps * weights).sum(1) / total
        variance = np.maximum((gaps**2 * weights).sum(1) / total - mean**2, 0.0)
        return Gap(mean, np.sqrt((variance + UNSEEN / total) / total))

    def _too_poor(self, weights: Array) -> Mask:
        """It could not be proven within the margin in any reasonable time."""
        poor: Mask = self._gap(self._quality, 0, weights).mean < -0.6 * self._terms.margin
        return poor

    def _contest(self, kind: str | None) -> tuple[int, Mask]:
        """The best cascade, and which may yet be."""
        weights = self._weights(kind)
        over_baseline, rejected = self._gap(self._utility, 0, weights), self._terms.rejected
        cautious = over_baseline.mean - over_baseline.error + over_baseline.error[0]
        ready = self._usable.sum(1) >= min(self._enough, self._usable[0].sum())
        barred = np.array([any(self._named(at) == plan.agents for plan in rejected) for at in range(len(ready))])
        barred &= kind is None
        cautious[~ready | barred | self._too_poor(weights)] = -np.inf
        cautious[0] = 0.0
        leader = int(cautious.argmax())
        gap, quality = self._gap(self._utility, leader, weights), self._gap(self._quality, 0, weights)
        provable = quality.mean + HOPELESS * quality.error >= -self._terms.margin
        if not self._scored:  # the vote can't show that a plan beats the baseline, so it is worth its saving at most
            saving, bar = over_baseline.mean - quality.mean, over_baseline.mean[leader] - over_baseline.error[leader]
            provable &= (saving >= bar) | (self._usable.sum(1) < ROWS_OF_A_TYPE) | (np.arange(len(ready)) == leader)
        return leader, (gap.mean + HOPELESS * gap.error >= 0) & provable & ~barred

    def _weights(self, kind: str | None) -> Array:
        """A type's own rows, and the others as a prior."""
        if kind is None:
            return np.ones(self.rows)
        own = self._types == kind
        return np.where(own, 1.0, min(1.0, self._pooling / max((~own).sum(), 1)))

    def _distinct_types(self) -> list[str]:
        common = Counter(self._types.tolist()).most_common(50) if self._pooling < WEAKEST_POOLING else []
        return [kind for kind, rows in common if kind and rows >= ROWS_OF_A_TYPE]

    def _pooled_rows(self) -> float:
        """How many of a type's rows the other types are worth: the variance within types over that between them."""
        kinds, which = np.unique(self._types.astype(str), return_inverse=True)
        within = between = size = 0.0
        for at in (at for at, cascade in enumerate(self._cascades) if len(cascade) == 1 and at):
            usable, gaps = self._usable[at], self._quality[at]
            counts = np.bincount(which[usable], minlength=len(kinds))
            if (groups := int((counts > 0).sum())) > 1 and counts.sum() >= 3 * groups:
                means = np.bincount(which[usable], gaps[usable], len(kinds)) / np.maximum(counts, 1)
                within += ((gaps - means[which])[usable] ** 2).sum() / (counts.sum() - groups)
                between += counts @ (means - gaps[usable].mean()) ** 2 / (groups - 1)
                size = max(size, counts.sum() / groups)
        return max(0.5, size * within / (between - within)) if between > 3 * within else np.inf

    def _by_row(self, plan: Plan) -> Any:
        """The cascade that a plan follows on each row, or None if it has one that can't be played."""
        places = {self._named(at): at for at in range(len(self._cascades))}
        wanted = [plan.cascade(kind) for kind in self._types]
        return np.array([places[each] for each in wanted], int) if places.keys() >= set(wanted) else None

    def _members(self, chosen: Mask) -> set[int]:
        return {agent for at in np.flatnonzero(chosen) for agent in self._cascades[at]}

    def _named(self, at: int) -> tuple[str, ...]:
        return tuple(self._names[agent] for agent in self._cascades[at])
