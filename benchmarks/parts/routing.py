"""Choosing agents on recorded outcomes: whonext beside other routers and the best fixed agent."""

from importlib.metadata import version
from statistics import fmean

import numpy as np

from benchmarks import plots
from benchmarks.bench import Section
from benchmarks.page import signed, table
from benchmarks.peers import PEERS
from benchmarks.recorded import recorded_sets
from whonext.evaluation.replay import summarise

WEIGHTS = (0.03, 0.1, 0.3)
DEFAULT = "whonext"
OURS = {DEFAULT: {}, "whonext, one step": {"max_steps": 1}}
Q_LEARNING = {"policy": "q-learning"}

METHOD = """\
Each router makes {seeds} passes over at most {limit:,} tasks of a set. It knows the task's type and each agent's
mean cost. It sees the answers and costs of the agents that it asks, and the score of the reply that it returns.

Utility is score − w × cost / the mean cost of the best-scoring agent. **Points** are 100 × the utility above that
of the best fixed agent, chosen in hindsight, averaged over w = {weights}. Differences under about 0.5 are noise.

whonext and its Q-learning have `answer_value` set from w. "One step" is `max_steps=1`. The other routers ask one
agent a task, with their best setting for each set: {settings}."""


class Entry:
    """A router's passes over one set, for each weight."""

    def __init__(self, recorded, play):
        self._outcomes = outcomes = recorded.outcomes
        self._passes = {weight: play(weight) for weight in WEIGHTS}
        self.summaries = [summarise(outcomes, each, outcomes.answer_value(w)) for w, each in self._passes.items()]
        self.points = fmean(summary.points for summary in self.summaries)
        self.steps = fmean(summary.steps for summary in self.summaries)

    def gains(self):
        """Points on each turn, against the best fixed agent on the same task."""
        outcomes, gains = self._outcomes, []
        for weight, passes in self._passes.items():
            value = outcomes.answer_value(weight)
            utility = outcomes.score - outcomes.cost / value
            fixed = utility[:, utility.mean(axis=0).argmax()]
            gains += [each.score - each.cost / value - fixed[each.order] for each in passes]
        return 100 * np.mean(gains, axis=0)


def ours(recorded, **settings):
    return Entry(recorded, lambda w: recorded.ours(answer_value=recorded.outcomes.answer_value(w), **settings))


def theirs(recorded, peer, rate_every):
    def entry(setting):
        return Entry(recorded, lambda w: recorded.theirs(peer, setting, weight=w, rate_every=rate_every))

    return max(map(entry, peer.settings), key=lambda each: each.points)


def measure(bench):
    sets = recorded_sets(bench)

    def peers(rate_every):
        return {peer.name: [theirs(each, peer, rate_every) for each in sets] for peer in PEERS}

    rated = {name: [ours(each, **settings) for each in sets] for name, settings in OURS.items()}
    rated |= peers(1) | {"Q-learning": [ours(each, **Q_LEARNING) for each in sets]}
    untyped = {"whonext, with no task types": [ours(each, types=False) for each in sets]}
    sparse = {DEFAULT: [ours(each, rate_every=10) for each in sets]} | peers(10)
    _plot(bench, sets, rated)
    steps = ", ".join(f"{entry.steps:.2f} on {each.name}" for each, entry in zip(sets, rated[DEFAULT], strict=True))
    return Section(
        "Choosing agents",
        "recorded",
        [
            _method(bench),
            _points(sets, rated | untyped, ["Best fixed agent", *["0.0"] * (len(sets) + 1)]),
            f"whonext's mean steps a task: {steps}.",
            "![Quality against cost on each set](images/quality-cost.png)",
            "A router has a mark for each w. Agents below a panel's range are on its edge.",
            "![Learning curves on each set](images/learning-curves.png)",
            "### With no goal set",
            "The best agent has the best mean score.",
            no_goal_table(sets, lambda each: each.ours()),
            "### With one task in ten rated",
            _points(sets, sparse),
            "### The recorded sets",
            credits_table(sets),
        ],
    )


def _method(bench):
    settings = "; ".join(
        f"{peer.name} {version(peer.package)} with " + " or ".join(f"`{setting}`" for setting in peer.settings)
        for peer in PEERS
        if len(peer.settings) > 1
    )
    weights = ", ".join(map(str, WEIGHTS))
    return METHOD.format(limit=bench.limit, weights=weights, seeds=len(bench.seeds), settings=settings)


def _points(sets, routers, *more):
    points = {name: [entry.points for entry in entries] for name, entries in routers.items()}
    rows = [[name, *map(signed, [*figures, fmean(figures)])] for name, figures in points.items()]
    return table(["Points", *(each.name for each in sets), "Mean"], [*rows, *more])


def no_goal_table(sets, play):
    def row(recorded):
        outcomes = recorded.outcomes
        found = summarise(outcomes, play(recorded), answer_value=np.inf)
        gap, share = signed(100 * (found.score - recorded.best_score)), f"{found.cost / recorded.best_cost:.0%}"
        return recorded.name, outcomes.agents[outcomes.best], f"{found.score:.3f}", gap, share, f"{found.steps:.2f}"

    headings = ["Set", "Best agent", "whonext's score", "100 × the gap in score", "Share of its cost", "Mean steps"]
    return table(headings, map(row, sets), text_columns=2)


def credits_table(sets):
    def row(recorded):
        outcomes = recorded.outcomes
        types = len(set(outcomes.task_types))
        size = f"{len(outcomes):,} tasks of {types} type{'s' * (types > 1)}, {len(outcomes.agents)} agents"
        return recorded.name, size, recorded.credit()

    return table(["Set", "Used", "Source and credit"], map(row, sets), text_columns=3)


def _plot(bench, sets, routers):
    frontiers, curves = {}, {}
    for place, each in enumerate(sets):
        entries = {name: row[place] for name, row in routers.items()}
        marks = {name: [(found.cost, found.score) for found in entry.summaries] for name, entry in entries.items()}
        frontiers[each.name] = each.outcomes, marks
        curves[each.name] = {name: entry.gains() for name, entry in entries.items()}
    plots.quality_against_cost(bench.docs / "images" / "quality-cost.png", frontiers)
    plots.learning_curves(bench.docs / "images" / "learning-curves.png", curves)
