"""Replace a supervisor on a recorded set: collect, imitate, improve, and compare on the half that no step has seen.

python benchmarks/supervisor.py DATA_FOLDER
"""

import argparse
import json
import sys
import tempfile
import time
from collections import Counter

import numpy as np

from whonext import Team
from whonext.core.errors import WhonextError
from whonext.evaluation.outcomes import load_outcomes
from whonext.evaluation.replay import recorded_agents
from whonext.experiments import Decision, Experiment

COST_WEIGHT = 0.08  # the score that the supervisor's whole bill is worth
EPISODES = 20_000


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


def measure(outcomes, folder, algorithm, episodes, seed):
    """The comparison's report, and each contender's figures with the paid calls that it learned from."""
    split = {"outcomes": outcomes, "test_share": 0.5, "seed": seed}
    train = Experiment(folder, **split).train_rows
    scores, costs = outcomes.score[train].mean(axis=0), outcomes.cost[train].mean(axis=0)
    strongest = np.argsort(-scores, kind="stable")[:3]
    panel = [outcomes.agents[column] for column in strongest]
    answer_value = float(costs[strongest].sum()) / COST_WEIGHT or 1.0
    print(f"The supervisor asks {', '.join(panel)}. A right answer is worth ${answer_value:.4g}.")

    experiment = Experiment(folder, supervisor=majority_of(panel), answer_value=answer_value, on_note=print, **split)
    experiment.collect()
    traced = experiment.imitate()["traces"] * len(panel)
    practised = experiment.improve(algorithm=algorithm, episodes=episodes)["curve"][-1]["calls"]
    default, default_calls = default_policy(outcomes, train, answer_value, seed)
    report = experiment.compare(also={"default": default, "strongest": f"fixed:{panel[0]}"})
    others = report["others"]
    print(f"Trained on {len(train):,} tasks, and tested on {len(experiment.test_rows):,} others.")
    return report, {
        "supervisor": (report["supervisor"], 0),
        "best fixed model, by score": (others["strongest"], 0),
        "best fixed model, by utility": (others["best fixed agent"], 0),
        "default policy, one pass": (others["default"], default_calls),
        "imitation alone": (others["imitation"], traced),
        f"learned: imitation, {algorithm}": (report["learned"], traced + practised),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="a folder with outcomes.jsonl.gz")
    parser.add_argument("--algorithm", default="ppo", choices=["ppo", "reinforce"])
    parser.add_argument("--episodes", type=int, default=EPISODES)
    parser.add_argument("--seed", type=int, default=0)
    given, start = parser.parse_args(), time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        report, rows = measure(load_outcomes(given.data), folder, given.algorithm, given.episodes, given.seed)

    whole = report["supervisor"]["cost"]
    print(f"\n{'':32}{'score':>7}{'$ a task':>11}{'of its cost':>13}{'paid calls in training':>24}")
    for name, (figures, calls) in rows.items():
        share = f"{figures['cost'] / whole:.0%}" if whole else "-"
        print(f"{name:32}{figures['score']:7.1%}{figures['cost']:11.6f}{share:>13}{calls:24,}")
    gap = {key: 100 * report["differences"]["score"][key] for key in ("mean", "low", "high")}
    print("\nLearned less supervisor: {mean:+.1f} points (95% interval {low:+.1f} to {high:+.1f}).".format(**gap))
    print(f"It took {time.monotonic() - start:.0f} s.")
    print(json.dumps({who: {key: report[who][key] for key in ("score", "cost")} for who in ("supervisor", "learned")}))


if __name__ == "__main__":
    try:
        main()
    except WhonextError as error:
        sys.exit(str(error))
