"""Eighteen quality-engineering agents in four groups learn their own choices, and from each other's.

    pip install coverage
    python examples/quality_fleet.py [ROUNDS]

The two test generators do real work: each picks a way to make inputs, runs a function of the standard library on
them, and is scored by the lines covered, the inputs that made it raise, and the time taken. The other sixteen agents
are simulated: their scores are drawn around figures that are made up here.
"""

import calendar
import colorsys
import dis
import ipaddress
import random
import shlex
import string
import sys
import tempfile
import time
import urllib.parse
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean

import coverage

from whonext import Chooser

WEIGHTS = {"coverage": 0.6, "faults": 0.25, "speed": 0.15}
CASES = 12  # inputs in one generated test
TIME_ALLOWED = 0.005  # seconds; a test that takes this long scores a half for speed

# The code under test: what it takes, a call that works, and the function whose lines are measured.
TARGETS = [
    ("numbers", (0.2, 0.4, 0.6), colorsys.rgb_to_hsv, colorsys.rgb_to_hsv),
    ("numbers", (0.2, 0.4, 0.6), colorsys.hsv_to_rgb, colorsys.hsv_to_rgb),
    ("numbers", (2024, 2), calendar.monthrange, calendar.monthrange),
    ("text", ('say \'a b\' "c\\"d" e\\ f',), shlex.split, shlex.shlex.read_token),
    ("text", ("http://[::1]:80/a?b=c#d",), urllib.parse.urlsplit, urllib.parse.urlsplit),
    ("text", ("2001:db8::1.2.3.4",), ipaddress.IPv6Address, ipaddress.IPv6Address._ip_int_from_string),
]


def at_random(value, rng):
    if isinstance(value, str):
        return "".join(rng.choices(string.ascii_letters, k=12))
    return rng.random() if isinstance(value, float) else rng.randrange(3000)


def at_boundary(value, rng):
    return rng.choice(["", " ", "\0", "a" * 40] if isinstance(value, str) else [0, 1, -1, type(value)(0.5)])


def mutated(value, rng):
    if isinstance(value, str):
        cut = rng.randrange(len(value))
        return value[:cut] + rng.choice(value) + value[cut + rng.randrange(6) :]
    return type(value)(value * rng.uniform(0.9, 1.1))


STRATEGIES = {"example": lambda value, rng: value, "random": at_random, "boundary": at_boundary, "mutation": mutated}


def run_tests(target, strategy, rng):
    """Named scores from 0 to 1, all measured."""
    _, example, call, measured = target
    code = getattr(measured, "__wrapped__", measured).__code__
    lines = {line for _, line in dis.findlinestarts(code) if line and line > code.co_firstlineno}
    cases = [[STRATEGIES[strategy](value, rng) for value in example] for _ in range(CASES)]
    urllib.parse.clear_cache()  # a cached answer would run no lines
    raised, meter = set(), coverage.Coverage(data_file=None, config_file=False, include=[code.co_filename])
    with meter.collect():
        started = time.process_time()
        for case in cases:
            try:
                call(*case)
            except Exception as error:  # these are what a test generator looks for
                raised.add((type(error), str(error)[:8]))
        seconds = time.process_time() - started
    covered = lines.intersection(meter.get_data().lines(str(Path(code.co_filename).resolve())) or ())
    speed = TIME_ALLOWED / (TIME_ALLOWED + seconds)
    return {"coverage": len(covered) / len(lines), "faults": min(len(raised) / 2, 1.0), "speed": speed}


REAL = ("unit-test-generator", "regression-test-generator")
# By group: the simulated members, their actions, and the best one for a small and for a large change.
SIMULATED = {
    "testing": (
        ("test-runner", "flaky-test-hunter", "test-data-builder"),
        ("changed-only", "by-risk", "everything"),
        {"small": "changed-only", "large": "by-risk"},
    ),
    "analysis": (
        ("coverage-analyst", "complexity-analyst", "code-reviewer", "requirements-checker", "regression-analyst"),
        ("diff", "module", "whole-program"),
        {"small": "diff", "large": "whole-program"},
    ),
    "assurance": (
        ("security-scanner", "dependency-auditor", "contract-checker", "load-tester"),
        ("quick", "standard", "deep"),
        {"small": "standard", "large": "deep"},
    ),
    "release": (
        ("quality-gate", "deploy-checker", "production-watcher", "chaos-tester"),
        ("at-once", "canary", "staged"),
        {"small": "canary", "large": "staged"},
    ),
}
ODD_ONE = "security-scanner"  # unlike its group, it should always go deep


def simulate(name, group, size, action, rng):
    _, actions, best = SIMULATED[group]
    right = action == ("deep" if name == ODD_ONE else best[size])
    return {
        "coverage": rng.betavariate(8, 2) if right else rng.betavariate(5, 5),
        "faults": float(rng.random() < (0.6 if right else 0.3)),
        "speed": 0.9 - 0.2 * actions.index(action),
    }


def main(rounds=150):
    rng = random.Random(0)
    roster = [(name, "testing", list(STRATEGIES)) for name in REAL]
    roster += [(name, group, actions) for group, (names, actions, _) in SIMULATED.items() for name in names]
    covered = []
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        store, fleet = Path(folder) / "fleet.db", []
        for seed, (name, group, actions) in enumerate(roster):
            chooser = Chooser(name, actions, store=store, group=group, weights=WEIGHTS, seed=seed)
            fleet.append((stack.enter_context(chooser), group))

        for _ in range(rounds):
            for chooser, group in fleet:
                if chooser.name in REAL:
                    target = rng.choice(TARGETS)
                    choice = chooser.choose({"takes": target[0]})
                    scores = run_tests(target, choice.action, rng)
                    covered.append(scores["coverage"])
                else:
                    size = rng.choice(["small", "large"])
                    choice = chooser.choose({"change": size})
                    scores = simulate(chooser.name, group, size, choice.action, rng)
                chooser.feedback(choice.id, score=scores)

        print(f"What each agent prefers after {rounds} choices:")
        for chooser, group in fleet:
            real = chooser.name in REAL
            key, labels = ("takes", ("numbers", "text")) if real else ("change", ("small", "large"))
            best = [f"{each}: {chooser.choose({key: each}, explore=False, learn=False).action}" for each in labels]
            print(f"  {group:<10}{chooser.name:<27}{'real' if real else 'simulated':<11}{', '.join(best)}")

    print(f"Measured line coverage: {fmean(covered[len(covered) // 2 :]):.0%} over the second half of the run.")
    fixed = {name: fmean(run_tests(each, name, rng)["coverage"] for each in TARGETS * 2) for name in STRATEGIES}
    print("With one strategy throughout:", ", ".join(f"{name} {share:.0%}" for name, share in fixed.items()))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]))
