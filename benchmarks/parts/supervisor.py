"""Replacing a supervisor on recorded sets: collect, imitate, improve, and compare on the half that no step has seen."""

import tempfile
import time
from collections import Counter

import numpy as np

from benchmarks.bench import Section
from benchmarks.page import signed, table
from benchmarks.recorded import recorded_sets
from whonext import Team
from whonext.evaluation.replay import recorded_agents
from whonext.experiments import Decision, Experiment

SETS = ("zeroeval", "mmlu-pro")  # those that record answers
COST_WEIGHT = 0.08  # the score that the supervisor's whole bill is worth
EPISODES = 20_000

METHOD = f"""\
The supervisor takes the majority of the three strongest models, or else the strongest. Training uses half of a set,
{EPISODES:,} episodes of PPO and one seed, and the other half is the test. The supervisor's bill is priced at
{COST_WEIGHT} of score, a weight chosen on other splits of these sets."""


def majority_of(panel):
    """A supervisor that asks all of the panel, strongest first, and takes the majority, else the strongest."""

    def supervisor(task):
        if len(task.history) < len(panel):
            return panel[len(task.history)]
        votes = Counter(step.answer_id for step in task.history if step.answer_id is not None)
        return Decision(None, returned=next((i for i, step in enumerate(task.history) if votes[step.answer_id] > 1), 0))

    return supervisor


def default_policy(outcomes, rows, answer_value, seed):
    """The default policy after one pass from a cold start, and the calls that it paid for."""
    calls = 0
    with Team(recorded_agents(outcomes), store=":memory:", answer_value=answer_value, seed=seed) as team:
        for row in np.random.default_rng(seed).permutation(rows).tolist():
            result = team.run(outcomes.prompts[row], outcomes.task_types[row], metadata={"row": row})
            team.feedback(result.id, float(outcomes.score[row, outcomes.agents.index(result.agent)]))
            calls += len(result.steps)
        return team.policy, calls


def replace_on(outcomes, folder, episodes, seed=0):
    """The comparison's report, and each contender's figures with the paid calls that it learned from."""
    split = {"outcomes": outcomes, "test_share": 0.5, "seed": seed}
    train = Experiment(folder, **split).train_rows
    scores, costs = outcomes.score[train].mean(axis=0), outcomes.cost[train].mean(axis=0)
    strongest = np.argsort(-scores, kind="stable")[:3]
    panel = [outcomes.agents[column] for column in strongest]
    answer_value = float(costs[strongest].sum()) / COST_WEIGHT or 1.0

    experiment = Experiment(folder, supervisor=majority_of(panel), answer_value=answer_value, **split)
    experiment.collect()
    traced = experiment.imitate()["traces"] * len(panel)
    practised = experiment.improve(episodes=episodes)["curve"][-1]["calls"]
    default, default_calls = default_policy(outcomes, train, answer_value, seed)
    report = experiment.compare(also={"default": default, "strongest": f"fixed:{panel[0]}"})
    others = report["others"]
    return report, {
        "Supervisor": (report["supervisor"], 0),
        "Best fixed model, by score": (others["strongest"], 0),
        "Best fixed model, by utility": (others["best fixed agent"], 0),
        "Default policy, one pass": (others["default"], default_calls),
        "Imitation alone": (others["imitation"], traced),
        "Imitation, then PPO": (report["learned"], traced + practised),
    }


def measure(bench):
    rows, gaps = [], []
    for recorded in (each for each in recorded_sets(bench) if each.name in SETS):
        started = time.process_time()
        with tempfile.TemporaryDirectory() as folder:
            report, contenders = replace_on(recorded.outcomes, folder, 32 if bench.quick else EPISODES)
        whole, seconds = report["supervisor"]["cost"], time.process_time() - started
        rows += [
            [recorded.name, name, f"{figures['score']:.1%}", f"{figures['cost'] / whole:.0%}", f"{calls:,}"]
            for name, (figures, calls) in contenders.items()
        ]
        mean, low, high = (signed(100 * report["differences"]["score"][key]) for key in ("mean", "low", "high"))
        gaps.append(
            f"{mean} points on {recorded.name} (95% interval {low} to {high}; {seconds:.0f} CPU seconds in all)"
        )
    headings = ["Set", "Policy", "Score", "Share of the supervisor's cost", "Paid calls in training"]
    verdict = "Against the supervisor, imitation and PPO score\n" + ", and\n".join(gaps) + "."
    return Section("Replacing a supervisor", "recorded", [METHOD, table(headings, rows, text_columns=2), verdict])
