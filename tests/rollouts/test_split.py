import json
import random

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.rollouts.traffic import CONTEXT, Traffic
from whonext.core.records import Assignment, Episode, RolloutRules, Step, Tradeoff
from whonext.rollouts.assignment import point_of
from whonext.rollouts.rollout import Rollout

HALF = {"stage": 1, "rules": RolloutRules(stages=(0.1, 0.5))}  # stays at 50%


def one_off(seed=0):
    return random.Random(seed).random


def test_a_better_candidate_goes_through_every_stage():
    traffic = Traffic().run(4000, 0.7, 0.85)
    assert [(each.reason, each.share) for each in traffic.changes] == [("promote", 0.5), ("promote", 0.95)]
    assert traffic.changes[0].evidence["verdict"] == "better"
    assert traffic.trial.report()["state"] == "full"


def test_conversations_of_one_request_are_as_good_as_tasks():
    assert Traffic().run(4000, 0.7, 0.85, unit=one_off()).reasons == ["promote", "promote"]


@pytest.mark.parametrize("chance", [0.0, 0.8, 1.0])
@pytest.mark.parametrize("cost", [0.0, 0.1])
def test_equal_arms_change_nothing(chance, cost):
    assert Traffic(stage=1).run(3000, chance, chance, costs=(cost, cost)).reasons == []


def test_a_saving_at_the_same_quality_is_promoted():
    assert Traffic().run(20000, 0.8, 0.8, costs=(0.002, 0.001)).reasons == ["promote", "promote"]


def test_a_large_saving_does_not_buy_a_loss_past_the_margin():
    assert "promote" not in Traffic().run(10000, 0.8, 0.73, costs=(0.01, 0.0001)).reasons


def test_a_rare_huge_cost_is_not_mistaken_for_a_saving():
    for seed in range(5):
        rng = random.Random(seed)
        costs = (lambda _, rng=rng: rng.lognormvariate(0, 2),) * 2
        assert Traffic(seed).run(4000, 1.0, 1.0, costs=costs).reasons == []


def test_a_far_dearer_candidate_that_is_no_better_is_rolled_back():
    assert Traffic(**HALF).run(20000, 0.8, 0.8, costs=(0.001, 0.02), until=["rollback"]).reasons == ["rollback"]


def test_a_far_dearer_candidate_that_is_better_is_promoted():
    assert Traffic().run(5000, 0.7, 0.85, costs=(0.001, 0.1)).reasons == ["promote", "promote"]


@pytest.mark.parametrize(
    "goal",
    [
        {"tradeoff": Tradeoff(30)},
        {"tradeoff": Tradeoff(25), "target": "mean_cost=0.002"},
        {"tradeoff": Tradeoff(5), "target": "min_quality=0.7"},
    ],
)
def test_trading_score_for_cost_as_asked_is_promoted(goal):
    assert Traffic(**goal).run(15000, 0.9, 0.71, costs=(0.01, 0.002)).reasons == ["promote", "promote"]


def test_falling_far_below_the_quality_asked_for_is_rolled_back():
    traffic = Traffic(tradeoff=Tradeoff(100), target="min_quality=0.7", **HALF)
    assert traffic.run(1000, 0.9, 0.4, costs=(0.01, 0.002)).reasons == ["rollback"]


def test_a_gain_bought_by_breaking_the_budget_is_not_promoted():
    assert Traffic(target="mean_cost=0.002").run(3000, 0.6, 0.9, costs=(0.001, 0.01)).reasons == []


def test_a_learner_that_starts_poor_is_borne_with():
    traffic = Traffic(explored=True).run(500, 0.8, 0.4).run(500, 0.8, 0.75).run(6000, 0.8, 0.9)
    assert traffic.reasons == ["promote", "promote"]


def test_a_learner_that_stays_poor_is_rolled_back():
    assert Traffic(explored=True).run(2000, 0.8, 0.4).reasons == ["rollback"]


def test_traffic_that_gets_easier_as_the_share_grows_is_no_gain():
    traffic = Traffic().run(3000, 0.5, 0.5)
    traffic.log("promote", 0.5, 1)
    assert traffic.run(3000, 0.9, 0.9).reasons == ["promote"]


@pytest.mark.parametrize("history", [0, 20000])
def test_a_drop_is_caught_soon_after_any_history(history):
    traffic = Traffic(**HALF).run(history, 0.8, 0.85).run(400, 0.8, 0.5)
    assert traffic.reasons == ["rollback"]
    assert traffic.run(500, 0.8, 0.9).trial.report()["state"] == "rolled back"
    assert traffic.trial.due() is None


def test_a_drop_below_the_threshold_is_not_rolled_back():
    assert Traffic(stage=1, rules=RolloutRules(rollback_drop=0.5)).run(3000, 0.8, 0.7).reasons == []


def test_a_drop_at_full_traffic_widens_and_then_rolls_back():
    traffic = Traffic(stage=2).run(2000, 0.8, 0.8).run(600, 0.8, 0.5)
    assert [(each.reason, each.share) for each in traffic.changes] == [("widen", 0.5), ("rollback", 0.0)]


def test_a_passing_dip_at_full_traffic_is_settled():
    traffic = Traffic(stage=2).run(2000, 0.8, 0.85).run(600, 0.8, 0.55, until=["widen"]).run(2000, 0.8, 0.85)
    assert [(each.reason, each.share) for each in traffic.changes] == [("widen", 0.5), ("settle", 0.95)]


def test_a_drop_is_caught_with_no_hold_back():
    traffic = Traffic(stage=1, rules=RolloutRules(stages=(0.1, 1.0))).run(1000, 0.8, 0.8).run(800, 0.8, 0.4)
    assert traffic.reasons == ["widen", "rollback"]


def test_a_drop_in_both_arms_is_one_alert():
    traffic = Traffic(**HALF).run(2000, 0.8, 0.8).run(5000, 0.5, 0.5)
    assert [(each.reason, each.share) for each in traffic.changes] == [("alert", 0.5)]


def test_failed_tasks_count_against_their_arm():
    assert Traffic(**HALF).run(1000, 0.8, 0.8, fails=(0, 0.4)).reasons == ["rollback"]
    assert Traffic(**HALF).run(1000, 0.8, 0.8, fails=(0, 0.4), delay=lambda *_: None).reasons == ["rollback"]


def test_a_few_failures_are_not_magnified_by_few_ratings():
    rng = random.Random(0)
    traffic = Traffic(**HALF).run(10000, 0.8, 0.8, fails=(0, 0.02), delay=lambda *_: 0 if rng.random() < 0.05 else None)
    assert traffic.reasons == []


@pytest.mark.parametrize("wait", [1000, None])
@pytest.mark.parametrize(("arm", "score"), [(True, 0.0), (True, 1.0), (False, 0.0), (False, 1.0)])
def test_late_or_missing_scores_favour_no_arm(arm, score, wait):
    traffic = Traffic(stage=1).run(4000, 0.6, 0.6, delay=lambda *given: wait if given == (arm, score) else 0)
    assert set(traffic.reasons) <= {"alert"}


def test_a_gain_is_promoted_when_both_arms_are_rated_seldom_and_late():
    rng = random.Random(0)
    traffic = Traffic().run(20000, 0.7, 0.85, delay=lambda *_: 300 if rng.random() < 0.3 else None)
    assert traffic.reasons == ["promote", "promote"]


def test_a_few_heavy_users_cannot_fake_a_proof():
    for seed in range(10):
        rng = random.Random(seed)

        def taste(user):
            return random.Random(user).uniform(0.2, 1)

        traffic = Traffic(seed, stage=1).run(1500, taste, taste, unit=lambda rng=rng: rng.randrange(12))
        assert not {"promote", "rollback"} & set(traffic.reasons)


def test_many_users_can_show_a_drop():
    rng = random.Random(0)
    assert Traffic(**HALF).run(1500, 0.8, 0.5, unit=lambda: rng.randrange(100)).reasons == ["rollback"]


def test_the_snapshot_does_not_grow_with_the_units():
    traffic = Traffic(**HALF).run(5000, 0.8, 0.8, unit=one_off())
    size = len(msgspec.json.encode(traffic.trial))
    assert len(msgspec.json.encode(traffic.run(10000, 0.8, 0.8, unit=one_off(1)).trial)) < 1.05 * size < 70_000


def test_a_test_gives_a_verdict_and_proposes_nothing():
    traffic = Traffic(kind="test")
    early = traffic.run(100, 0.8, 0.6).trial.report()
    assert early["verdict"] == "not known yet"
    assert early["more_samples"] >= 45
    report = traffic.run(2000, 0.8, 0.6).trial.report()
    assert (report["verdict"], report["more_samples"], traffic.reasons) == ("worse", 0, [])
    assert report["cohens_d"] == pytest.approx(-0.2 / 0.2**0.5, abs=0.1)
    assert report["difference"]["score"]["low"] < -0.2 < report["difference"]["score"]["high"]


def test_a_difference_below_the_minimum_effect_is_no_verdict():
    report = Traffic(kind="test", rules=RolloutRules(min_effect=0.8)).run(2000, 0.6, 0.8).trial.report()
    assert report["verdict"] == "not known yet"


@given(st.text(), st.integers(0, 1000))
def test_a_unit_has_one_point_in_a_trial(unit, trial):
    assert 0 <= point_of(trial, unit) == point_of(trial, unit) < 1


TASKS = st.tuples(
    st.booleans(),
    st.none() | st.floats(0, 1),
    st.just(0.0) | st.floats(0, 1e6),
    st.sampled_from([None, "a", "b", "c", "d", "e"]),
    st.sampled_from([0, 0, 0, None]),
    st.sampled_from([None, None, None, "earlier"]),
)
GOALS = st.sampled_from(
    [{}, {"tradeoff": Tradeoff(10, 0.1)}, {"target": "mean_cost=0.1"}, {"target": "min_quality=0.5"}]
)


@settings(max_examples=60, deadline=None)
@given(st.lists(TASKS, max_size=30), st.integers(0, 2), GOALS, st.integers(0, 12))
def test_any_log_gives_a_sound_report_and_the_same_one_through_a_snapshot(tasks, stage, goal, repeats):
    traffic = Traffic(stage=stage, rules=RolloutRules(min_samples=5))
    restored = msgspec.json.decode(msgspec.json.encode(traffic.trial), type=Rollout)
    for _ in range(repeats):
        for arm, score, cost, unit, returned, after in tasks:
            task = {"steps": (Step("agent", 1.0, (), cost=cost),), "unit": unit, "returned": returned, "after": after}
            episode = Episode(member="team", time=0, id="", context=CONTEXT, **task, **goal)
            assignment = Assignment(1, arm, traffic.trial.release.share)
            for trial in (traffic.trial, restored):
                trial.add_episode(episode, assignment)
                if score is not None:
                    trial.add_score(episode, assignment, score, 1.0)
            assert restored.due() == traffic.trial.due()
            if proposal := restored.due():
                traffic.log(*proposal)
                restored.follow(traffic.changes[-1])
                assert restored.due() is None
        restored = msgspec.json.decode(msgspec.json.encode(restored), type=Rollout)
    report = json.loads(json.dumps(traffic.trial.report(), allow_nan=False))
    assert report == restored.report()
    assert "rollback" not in traffic.reasons[:-1]
    for interval in report["difference"].values():
        assert interval["low"] is None or interval["low"] <= interval["mean"] <= interval["high"]
