import io

import pytest
from rich.console import Console

from whonext.demo.exercises import exercises
from whonext.demo.results import TEAM, Attempt, Progress, compare, whole_run
from whonext.demo.screen import Screen, verdict

TASKS = exercises(0, traffic=12, unseen_per_kind=1)[0]


def outcomes(right, cost):
    replies = [task.expected if at < right else "Pass." for at, task in enumerate(TASKS)]
    return [Attempt(task, "id", ("a",), "a", reply, cost) for task, reply in zip(TASKS, replies, strict=True)]


def summary(right, cost, proven_after):
    """The baseline gets 9 of 12 right at $1 each, and the team's first 12 tasks cost $2 each."""
    alone, team = outcomes(9, 1.0), outcomes(right, cost)
    comparison = compare({"big": alone, TEAM: team}, "big")
    run = whole_run([*outcomes(9, 2.0), *team], alone, comparison["cost_share"])
    return {"baseline": "big", "proven_after": proven_after, "comparison": comparison, "run": run}


def test_the_verdict_has_the_cost_at_the_end_and_the_cost_of_getting_there():
    assert verdict(summary(10, 0.5, 12)).splitlines() == [
        "A plan was proven after 12 tasks.",
        "The team now scores 8.3 points above big, at 50% of its cost.",
        "Over all 24 tasks it cost about 125%. Both figures count shadow calls.",
        "At this rate, about 12 more tasks would pay for the proof.",
    ]


@pytest.mark.parametrize(("right", "told"), [(6, "25.0 points below big"), (9, "the same as big")])
def test_a_loss_and_a_tie_are_called_what_they_are(right, told):
    said = verdict(summary(right, 1.5, None))
    assert said.startswith("No plan is fully proven")
    assert f"{told}, at 150% of its cost" in said
    assert "pay for" not in said


def test_the_results_can_be_piped_as_ascii():
    pipe = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    Screen(Console(file=pipe, width=80)).results(summary(12, 0.5, 12))
    pipe.seek(0)
    (row,) = (line for line in pipe if line.startswith("All kinds"))
    assert row.replace("|", " ").split()[2:] == ["75%", "100%"]


def test_a_reply_cannot_style_or_steer_the_terminal():
    terminal = io.StringIO()
    console = Console(file=terminal, force_terminal=True, width=80, _environ={"TERM": "xterm"})
    attempt = Attempt(TASKS[0], "id", ("a",), "a", "[/bold] \x1b[2J :smile:", 0.0)
    release = {"serial": 1, "evidence": {"summary": "", "paired": {"proven": False, "tasks": 0, "shadowed": 1}}}
    Screen(console).watch([Progress(attempt, 1, release)])
    assert r"[/bold] \x1b[2J :smile:" in terminal.getvalue()
    assert "\x1b[2J" not in terminal.getvalue()
