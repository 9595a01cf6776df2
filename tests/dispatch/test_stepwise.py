import json

import pytest

from tests.stage import Everyone, agent
from whonext import BudgetExceeded, CallFailed, InputError, Log, Reply, Team


def test_each_step_can_be_taken_by_a_new_team_and_the_task_is_logged_once(path):
    def team():
        agents = [agent(name, max_cost=1) for name in "abc"]
        return Team(agents, store=path, policy=Everyone(), compare="number", daily_cap=10, store_text=False)

    outcomes = {
        "a": Reply("It is 42", cost=0.25),
        "b": CallFailed("outage", "down", cost=0.5),
        "c": Reply("42.0", cost=1),
    }
    progress = team().begin("6 × 7?", expected=42)
    while (progress := team().choose(json.loads(json.dumps(progress))))["next"]:
        assert team().choose(progress) == progress
        progress = team().report(progress, outcomes[progress["next"]], 1.5)
    first, again = team().finish(progress), team().finish(progress)
    assert [(step.agent, step.answer_id) for step in first.steps] == [("a", 0), ("b", None), ("c", 0)]
    for result in (first, again):
        assert (result.id, result.text, result.score, result.cost, result.latency) == (
            progress["id"],
            "42.0",
            1,
            1.75,
            4.5,
        )
    health = Log(path).health()
    assert (health["episodes"], health["rated"], health["budget"]["spent_today"]) == (1, 1, 1.75)


def test_a_chosen_step_holds_its_worst_case(monkeypatch):
    monkeypatch.setattr("whonext.learning.purse.PATIENCE", 0)
    team = Team([agent("a", max_cost=0.75)], store=":memory:", daily_cap=1)
    assert team.choose(team.begin("x"))["next"] == "a"
    second = team.choose(team.begin("y"))
    assert second["next"] is None
    with pytest.raises(BudgetExceeded):
        team.finish(second)


def test_misuse_is_named():
    team = Team([agent("a")], store=":memory:")
    with pytest.raises(InputError, match="call choose first"):
        team.report(team.begin("x"), "reply")
    with pytest.raises(InputError, match="not progress"):
        team.choose({})
