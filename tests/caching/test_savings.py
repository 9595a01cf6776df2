"""A rollout's money under prompt caches, against the provider's bill."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import cached_traffic as apps
from benchmarks.cached_traffic import play
from whonext.core.records import CacheUse, Step
from whonext.rollouts.assignment import CYCLE, placed, point_in_cycle, point_of
from whonext.rollouts.paired.choosing import PlanSearch, PlanTerms
from whonext.rollouts.paired.costs import Costs
from whonext.rollouts.paired.pairs import TIE, Played
from whonext.rollouts.paired.table import PanelReply, PanelRow

LARGE, MEDIUM, SMALL = "claude-sonnet-5-6", "claude-haiku-4-5", "claude-haiku-5-5"


@pytest.mark.parametrize(
    ("app", "models", "gap", "timing"),
    [
        (apps.marked_by_the_app, (LARGE, SMALL), 60, {"evenly": True, "sees_clock": False}),
        (apps.marked_by_the_app, (LARGE, SMALL), 300, {}),  # the baseline alone would miss now and then
        (apps.one_prompt, (LARGE, SMALL), 3600, {}),
        (apps.one_prompt, ("gpt-6.2-sol", "gpt-6-luna"), 3600, {}),
        (apps.one_prompt, ("gpt-5.4", "gpt-6-luna"), 60, {}),
        (apps.conversations, (LARGE, SMALL), 60, {}),
    ],
)
def test_the_reported_saving_is_the_true_one(app, models, gap, timing):
    run = play(app, models, gap, 800, **timing)
    assert run.health["release"]["site_share"] == 0.95
    assert run.routing + run.markers == pytest.approx(run.alone - run.bill, abs=0.05 * run.alone)


def test_the_baseline_gets_its_share_in_bursts_and_the_plan_is_still_watched():
    run = play(apps.marked_by_the_app, (LARGE, SMALL), 60, 1100, evenly=True)
    calls = [call for call in run.calls[-4 * 165 :] if call.model == LARGE]
    assert 24 <= len(calls) <= 40
    assert len([call for call in calls if call.written]) <= 5
    assert run.sites[0]["checked_at"] > apps.START + 60 * (1100 - CYCLE)


def test_a_model_that_is_cheaper_only_by_its_list_price_is_not_promoted():
    run = play(apps.marked_by_the_app, (LARGE, "open-70b"), 60, 500, evenly=True)
    assert run.health["release"]["share"] == 0


def test_a_model_whose_shadow_calls_find_its_cache_cold_is_priced_as_it_would_serve():
    run = play(apps.marked_by_the_app, (LARGE, MEDIUM), 200, 900, evenly=True, shadow={"sample": 0.3, "share": None})
    assert run.health["release"]["share"] > 0


def test_a_plan_is_given_up_where_cold_caches_turn_out_to_eat_its_saving():
    def by_user(rng):  # a user stays on one side, so there are no bursts
        return (request | {"user": str(rng.random())} for request in apps.marked_by_the_app(rng))

    run = play(by_user, (LARGE, MEDIUM), 200, 1100, evenly=True, shadow={"share": None})
    assert run.health["release"]["share"] == 0
    assert "now costs" in run.health["release"]["why"]


@pytest.mark.parametrize(("reach", "escalates"), [(1000, True), (1, False)])
def test_an_agent_that_only_escalations_reach_is_priced_with_the_cache_that_they_keep(reach, escalates):
    def row(number):
        is_easy = number % 5 > 0
        small = PanelReply("", 0.2, 1, float(is_easy), float(is_easy), False)
        return PanelRow(
            0, None, True, False, {"small": small, "large": PanelReply("", 1, 0, 1, 1, False, False, 20, reach)}
        )

    terms = PlanTerms("large", {"large": "", "small": ""}, {"large": 1, "small": 0.2}, 2, margin=0.03)
    best = PlanSearch([*map(row, range(200))], terms).best
    assert (best and best.agents) == (("small", "large") if escalates else None)
    costs, small = Costs(), Step("small", 1, (), cost=0.2)
    large = Step("large", 1, (), cost=1, cache=CacheUse(read_saving=20, reach=reach))
    for number in range(1, 200):
        costs.add(Played(TIE, [small] if number % 5 else [small, large], large), 0.05, 0.0)
    assert (costs.share < 1) == escalates


@given(st.integers(0, 10**6), st.integers(0, 10**6), st.sampled_from([0.5, 0.95]))
def test_each_cycle_holds_back_the_right_share_in_one_burst(trial, start, share):
    held = [point_in_cycle(trial, start + place) >= share for place in range(CYCLE + 1)]
    assert abs(held[1:].count(True) - (1 - share) * CYCLE) < 1
    assert [*pairwise(held)].count((False, True)) == 1
    assert point_of(trial, placed("a conversation", start)) == pytest.approx(point_in_cycle(trial, start), abs=1e-9)
