"""What each learner is worth after a given number of paid calls."""

from itertools import cycle, islice

import numpy as np

from benchmarks.bench import Section
from benchmarks.page import signed, table
from benchmarks.plots import utility_against_calls
from benchmarks.recorded import RecordedSet
from whonext import Team
from whonext.evaluation.replay import recorded_agents
from whonext.policies import Neural
from whonext.training import improve

SETS = ("zeroeval", "mmlu-pro")
WEIGHT = 0.1
TASKS = (150, 450, 1500, 3000, 6000)  # played so far, at each measurement
MOST_TESTS = 1000


class Course:
    """One seed's split of a set. A learner pays for the tasks of one half, and is measured frozen on the other."""

    def __init__(self, recorded, seed, marks):
        self._outcomes, self._seed, self._marks = recorded.outcomes, seed, marks
        self._agents, self._answer_value = recorded_agents(recorded.outcomes), recorded.best_cost / WEIGHT
        train, test = np.array_split(np.random.default_rng(seed).permutation(len(recorded.outcomes)), 2)
        self._train, self._test = train.tolist(), test[:MOST_TESTS].tolist()
        utility = self._outcomes.score - self._outcomes.cost / self._answer_value
        self._best_fixed = utility[self._test].mean(axis=0).max()

    def online(self, policy):
        curve, calls, rows = [], 0, cycle(self._train)
        with self._team(policy) as team:
            for played in range(1, self._marks[-1] + 1):
                result, score = self._run(team, next(rows))
                team.feedback(result.id, score)
                calls += len(result.steps)
                if played in self._marks:
                    curve.append((calls, self._points(team)))
        return curve

    def trained(self, algorithm):
        curve, rows = [], cycle(self._train)

        def play(policy, count):
            with self._team(policy) as team:
                runs = [self._run(team, row, rate=True) for row in islice(rows, count)]
                return [(team.episode(result.id), score) for result, score in runs]

        def measure(trained):
            latest = trained.curve[-1]
            while len(curve) < len(self._marks) and latest["episodes"] >= self._marks[len(curve)]:
                with self._team(trained.policy) as team:
                    curve.append((latest["calls"], self._points(team)))

        settings = {"answer_value": self._answer_value, "episodes": self._marks[-1], "on_update": measure}
        improve(Neural(seed=self._seed), play, algorithm=algorithm, **settings)
        return curve

    def _team(self, policy):
        self._seed += 1000  # or each batch would make the same draws
        return Team(self._agents, store=":memory:", policy=policy, answer_value=self._answer_value, seed=self._seed)

    def _run(self, team, row, rate=False, **options):
        outcomes = self._outcomes
        result = team.run(outcomes.prompts[row], outcomes.task_types[row], metadata={"row": row}, **options)
        score = float(outcomes.score[row, outcomes.agents.index(result.agent)])
        if rate:  # which keeps up the allowance for exploring
            team.feedback(result.id, score)
        return result, score

    def _points(self, team):
        runs = (self._run(team, row, explore=False, learn=False) for row in self._test)
        return 100 * (np.mean([score - result.cost / self._answer_value for result, score in runs]) - self._best_fixed)


LEARNERS = {
    "Default": lambda course: course.online("default"),
    "Q-learning": lambda course: course.online("q-learning"),
    "REINFORCE": lambda course: course.trained("reinforce"),
    "PPO": lambda course: course.trained("ppo"),
}


def measure(bench):
    marks, panels = (16, 48) if bench.quick else TASKS, {}
    for name in SETS[-1:] if bench.quick else SETS:
        recorded = RecordedSet(bench.data / "routing" / name, bench)
        panels[name] = {
            learner: np.mean([learn(Course(recorded, seed, marks)) for seed in bench.seeds], axis=0)
            for learner, learn in LEARNERS.items()
        }
    utility_against_calls(bench.docs / "images" / "learners.png", panels)
    rows = [
        [name, learner, *(f"{signed(points)} ({calls:,.0f})" for calls, points in curve)]
        for name, curves in panels.items()
        for learner, curve in curves.items()
    ]
    method = (
        "Each learner trains from cold on half of a set, going through it again as needed. At each mark it plays up "
        f"to\n{MOST_TESTS:,} tasks of the other half, frozen. Cells give [points](#choosing-agents) at w = {WEIGHT} "
        f"over {len(bench.seeds)} seeds, with\npaid calls in brackets. The neural learners' rates are set for "
        f"{marks[-1]:,} tasks."
    )
    headings = ["Set", "Learner", *(f"{tasks:,} tasks" for tasks in marks)]
    blocks = [method, table(headings, rows, text_columns=2), "![Utility against paid calls](images/learners.png)"]
    return Section("Learners and paid calls", "recorded", blocks)
