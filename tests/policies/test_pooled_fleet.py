"""The choosers' default policy, through `Chooser`."""

import random
import runpy
import subprocess
import sys
from pathlib import Path

from benchmarks.parts.fleet import Scenario

EXAMPLE = Path(__file__).parents[2] / "examples" / "quality_fleet.py"


def shared_over_alone(scenario, folder):
    shared = sum(scenario.wrong(seed, store=folder / f"{seed}.db") for seed in range(2))
    return shared / sum(scenario.wrong(seed, fleet=None) for seed in range(2))


def test_relatives_make_far_fewer_wrong_choices_together(tmp_path):
    assert shared_over_alone(Scenario(gap=0.4, choices=100), tmp_path) <= 0.6


def test_strangers_lose_little_by_sharing(tmp_path):
    assert shared_over_alone(Scenario(gap=0.4, choices=100, related=False), tmp_path) < 1.1


def test_the_example_runs_and_says_which_agents_are_simulated(tmp_path):
    done = subprocess.run([sys.executable, EXAMPLE, "10"], capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert (done.stdout.count(" real "), done.stdout.count(" simulated ")) == (2, 16)
    assert not list(tmp_path.iterdir())


def test_the_examples_test_generator_is_scored_by_the_lines_that_it_runs():
    example, rng = runpy.run_path(str(EXAMPLE)), random.Random(0)
    for target in example["TARGETS"]:
        covered = {example["run_tests"](target, strategy, rng)["coverage"] for strategy in example["STRATEGIES"]}
        assert len(covered) > 1
        assert 0 < min(covered) <= max(covered) <= 1
