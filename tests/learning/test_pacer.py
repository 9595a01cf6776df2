"""Goals that are averages."""

import random
import time

import pytest

from tests.stage import agent, play, share
from whonext import Agent, ConfigError, Log, Team, Verdict

QUALITY = {"cheap": 0.5, "dear": 0.9}


def pair(**settings):
    return Team([agent("cheap", 0.001), agent("dear", 0.011)], **{"store": ":memory:", "seed": 0, **settings})


@pytest.mark.parametrize("policy", ["default", "q-learning"])
def test_mean_cost_is_spent_but_not_passed(policy):
    team = pair(mean_cost=0.006, policy=policy)
    play(team, QUALITY, 1500)
    assert 0.0056 < team.health()["spent"] / 1500 <= 0.006 * 1.01
    assert team.health()["mean_score"] > 0.65
    assert team.health()["ok"]


def test_mean_cost_counts_unrated_tasks_and_the_scorer_and_survives_restarts(path):
    rng = random.Random(0)

    def scorer(task, reply):
        return Verdict(float(rng.random() < QUALITY[reply.text]) if rng.random() < 0.3 else None, cost=0.002)

    for _ in range(5):
        with pair(mean_cost=0.006, scorer=scorer, store=path) as team:
            for _ in range(300):
                team.run("x", "work")
    assert 0.0055 < Log(path).health()["spent"] / 1500 <= 0.006 * 1.01


def test_min_quality_is_reached_for_little():
    team = pair(min_quality=0.7)
    play(team, QUALITY, 2000)
    assert team.health()["mean_score"] >= 0.69
    assert team.health()["spent"] / 2000 < 0.0072


def test_an_easy_min_quality_goes_to_the_cheapest():
    assert share(play(pair(min_quality=0.3), QUALITY, 600)[300:], "cheap") > 0.95


@pytest.mark.parametrize(
    ("goal", "nearest", "serves"), [({"mean_cost": 1e-4}, 0.001, "cheap"), ({"min_quality": 1}, 0.9, "dear")]
)
def test_a_goal_that_cannot_be_met_is_reported_with_the_nearest(goal, nearest, serves):
    team = pair(**goal)
    assert share(play(team, QUALITY, 1000)[500:], serves) > 0.95
    assert team.health()["goal"]["nearest"] == pytest.approx(nearest, rel=0.1)
    assert "can't be met" in team.health()["problems"][0]


def test_a_new_goal_needs_no_new_data(path):
    play(pair(store=path, answer_value=0.03), QUALITY, 300)
    choices = [pair(store=path, answer_value=value).run("x", "work", explore=False).agent for value in (1, 0.005)]
    assert choices == ["dear", "cheap"]


@pytest.mark.parametrize(("latency_price", "expected"), [(0, "slow"), (200, "quick")])
def test_latency_can_have_a_price(latency_price, expected):
    slow = Agent("slow", call=lambda task: time.sleep(0.005) or "x", typical_cost=0.001, timeout=None)
    team = Team([slow, agent("quick")], store=":memory:", latency_price=latency_price, seed=0)
    play(team, {"slow": 0.95, "quick": 0.6}, 150)
    assert team.run("x", "work", explore=False).agent == expected


def test_two_goals_are_refused():
    with pytest.raises(ConfigError, match="mean_cost and min_quality"):
        pair(mean_cost=1, min_quality=0.5)
