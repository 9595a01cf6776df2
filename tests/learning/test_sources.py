"""One-sided thumbs, and judges with a bias."""

import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.parts.feedback import RATERS, rules_alone, thumbs
from whonext import Agent, Log, Reply, Team
from whonext.learning.feedback import FeedbackInput
from whonext.stats.calibration import Agreement, judge_errors
from whonext.stats.thumbs import Thumbs

UP, DOWN = thumbs(0.3, 0.0), thumbs(0.0, 0.5)


def team_of(rng, qualities, costs=(0.01, 0.001), **settings):
    def agent(name, cost):
        def call(task):
            return Reply(f"{'good' if rng.random() < qualities[name] else 'bad'} {name}", cost=cost)

        return Agent(name, call=call, typical_cost=cost, timeout=None)

    return Team([*map(agent, qualities, costs)], **{"store": ":memory:", "seed": 0, **settings})


def play(team, rng, rater, tasks):
    agents = []
    for _ in range(tasks):
        result = team.run("a task", "work")
        agents.append(result.agent)
        for score, source in zip(rater(rng, result.agent, "good" in result.text), ("judge", "user"), strict=True):
            if score is not None:
                team.feedback(result.id, score, source=source)
    return Counter(agents[-300:])


def wordy_judge(task, reply):
    return 0.3 * ("good" in reply.text) + (0.65 if "small" in reply.text else 0.35)


@pytest.mark.parametrize("rater", [UP, DOWN])
@pytest.mark.parametrize(("small", "wanted"), [(0.5, "large"), (0.97, "small")])
def test_the_rate_of_one_sided_thumbs_decides(rater, small, wanted, path):
    rng = random.Random(0)
    team = team_of(rng, {"large": 0.85, "small": small}, store=path)
    assert play(team, rng, rater, 1500)[wanted] > 220
    assert team.health()["feedback"]["one_sided"]
    assert Log(path).policy.save() == team.policy.save()


def test_graded_scores_that_are_often_1_are_no_thumbs():
    rng = random.Random(0)
    team = team_of(rng, {"large": 0.6, "small": 0.6})
    play(team, rng, lambda rng, agent, good: (None, (1.0 if good else 0.4) if rng.random() < 0.5 else None), 200)
    assert not team.health()["feedback"]["self_selected"]
    assert team.policy.estimates(None, ["small"])["small"].score == pytest.approx(0.76, abs=0.1)


@pytest.mark.parametrize("name", RATERS)
def test_a_worse_candidate_gets_no_full_traffic(name):
    assert rules_alone(RATERS[name], 0.8, 0, 12_000) is None


@pytest.mark.parametrize("name", [name for name in RATERS if not name.startswith("Both")])
def test_an_equal_and_cheaper_one_does(name):
    assert any(rules_alone(RATERS[name], 0.9, seed, 30_000) for seed in range(2))


def test_a_collapse_shows_in_thumbs_down():
    rng, qualities = random.Random(0), {"large": 0.9, "small": 0.9}
    team = team_of(rng, qualities, baseline="large", policy="fixed:small", rollout={"stages": [0.5]})
    play(team, rng, DOWN, 1500)
    assert [each["reason"] for each in team.releases.history()] == ["start"]
    qualities["small"] = 0.3
    play(team, rng, DOWN, 200)
    assert (team.releases.current()["reason"], "thumbs" in team.releases.current()["why"]) == ("rollback", True)


def test_review_asks_for_a_sample_and_the_ratings_correct_the_judge():
    rng = random.Random(0)
    team = team_of(rng, {"large": 0.95, "small": 0.5}, costs=(0.002, 0.002), judge=wordy_judge)
    asked, agents = 0, []
    for _ in range(600):
        agents.append(team.run("a task", "work").agent)
        team.flush()
        for item in team.review():
            (reply,) = item.replies
            asked += team.feedback(item.id, "good" in reply.text, source="person", step=reply.step)
    assert (asked < 45, Counter(agents[-100:])["large"] > 80) == (True, True)
    bias = team.health()["judge"]["bias"]
    assert bias["small"]["mean"] > 0 > bias["large"]["mean"]


def test_health_names_a_judge_that_conflicts_with_ratings():
    rng = random.Random(0)
    rollout = {"stages": [0.5, 0.95], "rollback_drop": 0.9}
    team = team_of(rng, {"large": 0.9, "small": 0.5}, baseline="large", policy="fixed:small", rollout=rollout)
    play(
        team,
        rng,
        lambda rng, agent, good: (
            0.3 * good + 0.35 + 0.3 * (agent == "small"),
            float(good) if rng.random() < 0.3 else None,
        ),
        300,
    )
    problems = " ".join(team.health()["problems"])
    assert ("the judge favours 'small' over 'large'" in problems, "promotion waits" in problems) == (True, True)
    assert team.releases.current()["share"] == 0.5


def test_ratings_of_its_sample_stop_a_biased_judge_from_proving_a_shadowed_plan():
    def most_traffic(trust_judge):
        rng = random.Random(0)
        settings = {"baseline": "large", "shadow": True, "policy": "fixed:small", "judge": wordy_judge}
        team = team_of(rng, {"large": 0.95, "small": 0.6}, rollout={"trust_judge": trust_judge}, **settings)
        for number in range(400):
            team.run(f"task {number}", "work")
            team.flush()
            for item in team.review():
                team.feedback_many(
                    FeedbackInput(item.id, "good" in each.text, "person", step=each.step) for each in item.replies
                )
        return max(each["share"] for each in team.releases.history())

    assert (most_traffic(True), most_traffic(False)) == (0.95, 0)


@pytest.mark.parametrize("how", ["alone", "trusted", "checked"])
def test_a_judge_alone_gives_a_split_rollout_no_full_traffic(how):
    rng, rollout = random.Random(0), {"stages": [0.3, 0.5, 0.95], "trust_judge": how == "trusted"}
    settings = {"baseline": "large", "policy": "fixed:small", "judge": lambda task, reply: "good" in reply.text}
    team = team_of(rng, {"large": 0.99, "small": 1.0}, rollout=rollout, **settings)
    for _ in range(1600):
        team.run("a task", "work")
        team.flush()
        for item in team.review() if how == "checked" else ():
            team.feedback(item.id, "good" in item.replies[0].text, source="person")
    release = team.releases.current()
    assert (release["share"], "by the judge alone" in release["why"]) == (
        0.5 if how == "alone" else 0.95,
        how != "checked",
    )
    assert any("whonext review" in problem for problem in team.health()["problems"]) == (how == "alone")


@given(st.floats(0.001, 0.7), st.floats(0, 0.1), st.booleans())
def test_a_scale_reads_a_change_in_quality_at_its_true_size(most, least, up):
    ups, downs = (most, least) if up else (least, most)
    scale = Thumbs(1, ups, downs).scale()
    assert scale.per_up * ups / scale.quality + scale.per_down * downs / (1 - scale.quality) == pytest.approx(1)
    assert 0 < scale.worth <= 1


@given(st.lists(st.tuples(st.sampled_from("abc"), st.floats(0, 1)), min_size=1))
def test_a_judge_that_always_agrees_has_no_error(scores):
    pairs = {name: Agreement() for name, _ in scores}
    for name, score in scores:
        pairs[name].add((score, score))
    for error in judge_errors(pairs, {"a": 0.9, "d": 0.1}).values():
        assert (error.measured, error.likeliest) == pytest.approx((0, 0), abs=1e-9)


def test_unrated_tasks_that_teach_nothing_are_not_held_against_their_agent():
    agents = [Agent(name, call=lambda task: "ok", typical_cost=0.001) for name in ("good", "fair")]
    with Team(agents, store=":memory:", seed=0) as team:

        def rated(tasks, fair):
            results = []
            for _ in range(tasks):
                results.append(result := team.run("Go.", "math"))
                team.feedback(result.id, 0.9 if result.agent == "good" else fair)
            return [result.agent for result in results]

        rated(60, fair=0.9)
        rated(100, fair=0.2)
        for _ in range(1000):
            team.run("Go.", "math", explore=False, learn=False)
        assert rated(100, fair=0.2).count("good") >= 70
