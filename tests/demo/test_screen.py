import io

import pytest
from rich.console import Console

from whonext.core.records import Step
from whonext.demo.exercises import exercises
from whonext.demo.results import LEARNED, Outcome, compare, showpiece
from whonext.demo.screen import Screen, verdict

AGENTS = ("a", "b", "c")
TASKS = exercises(0, learning=10, unseen_per_kind=1)[0]


def step(agent, text, check=None):
    return Step(agent, 1.0, (), text=text, check=check)


def outcomes(plan, scores, cost=0.0, reply=""):
    steps = tuple(step(agent, reply) for agent in plan)
    return [Outcome(task, "id", steps, plan[-1], reply, score, cost) for task, score in zip(TASKS, scores, strict=True)]


def contest(learned):
    singles = {
        "a": outcomes(("a",), [1, 0] * 5),
        "b": outcomes(("b",), [1] * 10, 1.2),
        "c": outcomes(("c",), [0] * 10),
    }
    return compare({LEARNED: learned, **singles}, answer_value=2.0)


def test_the_winner_is_decided_by_score_minus_priced_cost():
    comparison = contest(outcomes(("a", "b"), [1] * 10, 0.2))
    assert comparison["contenders"]["b"] == pytest.approx({"score": 1, "cost": 1.2, "net": 0.4})
    assert (comparison["winner"], comparison["best_single"]) == (LEARNED, "a")
    assert comparison["margin"] == pytest.approx(0.4)
    assert verdict(comparison) == (
        "The learned routing won: 0.400 ahead of the best single model, a (standard error 0.167)."
    )


def test_a_loss_a_tie_and_a_narrow_win_are_called_what_they_are():
    assert "did not win: 0.500 behind" in verdict(contest(outcomes(("c",), [0] * 10)))
    assert contest(outcomes(("a",), [1, 0] * 5))["winner"] == "a"
    assert "too close to tell" in verdict(contest(outcomes(("a",), [1, 1] + [1, 0] * 4)))


@pytest.mark.parametrize(("encoding", "plan"), [("utf-8", "a → b"), ("ascii", "a -> b")])
def test_a_plan_of_several_steps_is_shown_in_order(encoding, plan):
    pipe = io.TextIOWrapper(io.BytesIO(), encoding=encoding)
    Screen(Console(file=pipe, width=80), AGENTS).comparison(contest(outcomes(("a", "b"), [1] * 10)))
    pipe.seek(0)
    assert plan in pipe.read()


def test_a_task_of_several_steps_is_shown_with_its_checks():
    mended = Outcome(TASKS[0], "id", (step("a", "123", 0.0), step("b", "AB-123", 1.0)), "b", "AB-123", 1.0, 0.0)
    assert showpiece([*outcomes(("a",), [1] * 10), *outcomes(("a", "b"), [0] * 10), mended]) is mended
    pipe = io.StringIO()
    Screen(Console(file=pipe, width=80), AGENTS).steps(mended)
    assert [" ".join(line.split()) for line in pipe.getvalue().splitlines()[-2:]] == [
        "a 123 (fails the check)",
        "b AB-123 (passes the check; returned, and right)",
    ]


def test_a_reply_cannot_style_or_steer_the_terminal():
    terminal = io.StringIO()
    console = Console(file=terminal, force_terminal=True, width=80, _environ={"TERM": "xterm"})
    Screen(console, AGENTS).watch_learning(outcomes(("a",), [1] * 10, reply="[/bold] \x1b[2J :smile:"), 10)
    assert r"[/bold] \x1b[2J :smile:" in terminal.getvalue()
    assert "\x1b[2J" not in terminal.getvalue()
