"""What reports say of the policy's beliefs: nothing that rests on no score, and no best action that isn't."""

import pytest

from tests.shadowed import shadowed
from tests.stage import agent, failing
from whonext import Agent, Chooser, Team
from whonext.reports.views import DashboardService, Filters


@pytest.mark.parametrize("task_type", [None, "sums"])
def test_a_shadowed_site_shows_what_serves_and_its_pairs_in_place_of_beliefs(path, task_type):
    with shadowed(path, 0) as team:
        for number in range(1, 240):
            result = team.run(f"Double {25 * number + 1}", task_type)
            team.flush()
        team.feedback(result.id, 1, source="person")  # which would leave the policy's prior all but whole
        status = team.status()
    site, kind = status["shadowed"][0], status["types"][0]
    assert (site["plan"], site["baseline"], site["standing"]) == ("small", "large", "held")
    assert (site["pairs"]["score"]["mean"], site["pairs"]["cost_share"]) == pytest.approx((0, 0.1))
    assert (kind["shadowed"], kind["best"], status["best"]) == ([site["name"]], None, None)
    assert {row["expected_score"] for row in (*status["agents"], *kind["agents"])} == {None}
    with DashboardService(path) as board:
        view = board.view("policy", None, Filters(task_type=kind["task_type"]))
        assert board.view("policy")["frontier"]["agents"] == []
    assert (view["shadowed"][0]["pairs"], view["heat"]["rows"], view["frontier"]["agents"]) == (site["pairs"], [], [])


@pytest.mark.parametrize("policy", ["default", "q-learning"])
def test_an_estimate_that_rests_on_no_score_is_absent(path, policy):
    agents = [Agent("empty", call=lambda task: ""), failing("down"), agent("fine")]
    with Team(agents, store=path, seed=0, policy=policy) as team:
        ids = [team.run(f"Task {number}", "chat").id for number in range(30)]
        assert [row["expected_score"] for row in team.status()["agents"]] == [None] * 3
        for id in ids:
            team.feedback(id, 1)
        status = team.status()
    for told in (status, *status["types"]):
        assert [row["agent"] for row in told["agents"] if row["expected_score"] or row["interval"]] == ["fine"]
        assert told["best"] is None  # it has been compared with nothing
    with DashboardService(path) as board:
        assert [each["agent"] for each in board.view("policy")["frontier"]["agents"]] == ["fine"]


def test_a_type_with_no_score_has_no_estimate():
    with Team([agent("a")], store=":memory:") as team:
        for _ in range(5):
            team.feedback(team.run("x", "rated").id, 1, source="person")
            team.run("x", "unrated")
        known = {kind["task_type"]: kind["agents"][0]["interval"] is not None for kind in team.status()["types"]}
    assert known == {"rated": True, "unrated": False}


def test_a_choosers_estimate_may_rest_on_its_fleets_scores(path):
    with Chooser("old", ["tried", "never"], store=path) as old:
        old.feedback(old.choose({"file": "open"}, actions=["tried"]).id, score=1)
    with Chooser("new", ["tried", "never"], store=path) as new:
        new.choose({"file": "open"})
        assert [row["expected_score"] is not None for row in new.status()["agents"]] == [True, False]
