"""How often the intervals of `evaluate` hold the truth, on recorded sets where every agent's result is known."""

import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.bench import Section
from benchmarks.page import table
from benchmarks.recorded import recorded_sets
from whonext import Team
from whonext.core.policy import Situation
from whonext.core.records import STOP, Step, Tradeoff
from whonext.evaluation import evaluate
from whonext.evaluation.replay import recorded_agents
from whonext.policies import Bayesian

RUNS = 200  # shared among the sets
TASKS = 1000
LOGGED_WEIGHT, OTHER_WEIGHT = 0.1, 0.3
MAX_STEPS = 3


class Witness(Bayesian):
    """The default policy, which also plays each task to its end on the recorded results before it learns of it."""

    def __init__(self, outcomes, rows, tradeoff):
        super().__init__(seed=0)
        self._outcomes, self._rows, self._tradeoff, self.truths = outcomes, rows, tradeoff, []

    def __deepcopy__(self, _):
        return self  # `evaluate` works on a copy, and the truths must come back

    def observe(self, episode):
        self.truths.append(self._play(episode.context, self._rows[episode.id]))
        super().observe(episode)

    def _play(self, context, row):
        outcomes, steps, answers = self._outcomes, (), {}
        untried = list(outcomes.agents)
        while untried and len(steps) < MAX_STEPS:
            offered = (*untried, STOP) if steps else tuple(untried)
            (action,) = self.distribution(
                Situation(context, offered, steps, MAX_STEPS - len(steps), self._tradeoff, explore=False)
            )
            if action == STOP:
                break
            untried.remove(action)
            reply = outcomes.replies[row][outcomes.agents.index(action)]
            answer_id = None if reply.answer is None else answers.setdefault(str(reply.answer), len(answers))
            steps += (Step(action, 1.0, offered, cost=reply.cost, answer_id=answer_id),)
        best = self.best_reply(Situation(context, (STOP,), steps, 0, self._tradeoff, False)) if len(steps) > 1 else 0
        return outcomes.score[row, outcomes.agents.index(steps[best].action)], sum(step.cost for step in steps)


def measure(bench):
    sets = recorded_sets(bench)
    runs = 1 if bench.quick else RUNS // len(sets)
    results = defaultdict(list)
    for recorded in sets:
        for seed in range(runs):
            for kind, verdict, score, cost in _run(recorded.outcomes, seed):
                for where in (recorded.name, "all"):
                    results[kind, where].append(((verdict.score, score), (verdict.cost, cost)))
    rows = [
        [kind, where, *_counts([score for score, _ in found]), *_counts([cost for _, cost in found], relative=True)]
        for (kind, where), found in sorted(results.items(), key=lambda item: (item[0][0], item[0][1] == "all", item[0]))
    ]
    method = (
        f"In each of {runs} runs a set, a team logs up to {TASKS:,} rated tasks at w = {LOGGED_WEIGHT}. "
        "[`evaluate`](evaluate.md) then estimates\nevery single agent, and the same policy at "
        f"w = {OTHER_WEIGHT}. The truth is their recorded result on those tasks.\n\n"
        "**Answered** estimates were not declined, and **covered** ones have the truth in their 95% interval. "
        "Widths are\nmedians: in score, and as a share of the true cost."
    )
    headings = ["Target", "Set", "Score: answered", "covered", "width", "Cost: answered", "covered", "width"]
    return Section("Off-policy estimates", "recorded", [method, table(headings, rows, text_columns=2)])


def _run(outcomes, seed):
    """Each target's kind and verdict, and its true score and cost."""
    played = np.random.default_rng(seed).permutation(len(outcomes))[:TASKS]
    with tempfile.TemporaryDirectory() as folder:
        store, rows = Path(folder) / "log.db", {}
        value = outcomes.answer_value(LOGGED_WEIGHT)
        with Team(recorded_agents(outcomes), store=store, answer_value=value, seed=seed, store_text=False) as team:
            for row in played.tolist():
                result = team.run(outcomes.prompts[row], outcomes.task_types[row], metadata={"row": row})
                team.feedback(result.id, float(outcomes.score[row, outcomes.agents.index(result.agent)]))
                rows[result.id] = row
        for column, verdict in enumerate(evaluate(store).targets):
            yield "A single agent", verdict, outcomes.score[played, column].mean(), outcomes.cost[played, column].mean()
        value = outcomes.answer_value(OTHER_WEIGHT)
        witness = Witness(outcomes, rows, Tradeoff(1 / value))
        (verdict,) = evaluate(store, policy=witness, answer_value=value).targets
        yield "Another goal", verdict, *np.mean(witness.truths, axis=0)


def _counts(pairs, *, relative=False):
    answered = [(figure, truth) for figure, truth in pairs if figure.lacks is None]
    share = f"{len(answered):,} of {len(pairs):,}"
    if not answered:
        return share, "-", "-"
    covered = sum(figure.low - 1e-12 <= truth <= figure.high + 1e-12 for figure, truth in answered)
    width = median((figure.high - figure.low) / (truth if relative and truth else 1) for figure, truth in answered)
    return share, f"{covered / len(answered):.1%}", format(width, ".0%" if relative else ".2f")
