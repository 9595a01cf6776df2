import json

import pytest

from tests.stage import agent, failing, play
from whonext import InputError, Log, Team


def test_status_says_who_is_best_at_what_with_or_without_the_team(path):
    team = Team([agent("poet", 0.001), agent("coder", 0.002)], store=path, answer_value=1, seed=0)
    play(team, {"poet": 0.95, "coder": 0.05}, 150, task_type="verse")
    play(team, {"poet": 0.05, "coder": 0.95}, 100, task_type="code")
    for status in (team.status(), Log(path).status()):
        assert [(row["task_type"], row["tasks"], row["best"]) for row in status["types"]] == [
            ("verse", 150, "poet"),
            ("code", 100, "coder"),
        ]
        poet = status["types"][0]["agents"][0]
        assert poet["interval"][0] < poet["mean_score"] < poet["interval"][1]
        assert poet["mean_cost"] == pytest.approx(0.001)
        assert sum(row["calls"] for row in status["agents"]) >= 250
        json.dumps(status, allow_nan=False)


def test_status_names_no_best_agent_without_scores():
    team = Team([agent("a"), agent("b")], store=":memory:")
    team.run("x")
    assert (team.status()["types"][0]["best"], team.status()["types"][0]["sure"]) == (None, False)


@pytest.mark.field_case("no telling who answered")
def test_explain_gives_the_steps_their_reasons_and_the_scores():
    team = Team([failing("down"), agent("up")], store=":memory:", max_steps=1)
    id = team.run("x", explore=False).id
    team.feedback(id, 0.2, source="judge")
    team.feedback(id, 1)
    told = team.explain(id)
    assert [(step["agent"], step["failure"], step["why"], step["returned"]) for step in told["steps"]] == [
        ("down", "error", "it was the best known choice", False),
        ("up", None, "it was the only agent available", True),
    ]
    assert [(given["source"], given["counts"]) for given in told["feedback"]] == [("judge", False), ("user", True)]
    assert (told["score"], told["ended"]) == (1, "max_steps")


def test_a_batch_of_scores_is_stored_whole_or_not_at_all(path):
    id = Team([agent("a")], store=path).run("x").id
    with pytest.raises(InputError, match="missing"):
        Log(path).feedback_many([(id, 1, "user"), ("missing", 1, "user")])
    assert Log(path).health()["rated"] == 0


def test_an_unknown_team_is_named_beside_those_there_are(path):
    Team([agent("a")], store=path, name="support")
    with pytest.raises(InputError, match="'sales'; it has support"):
        Log(path, name="sales").status()
