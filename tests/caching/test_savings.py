"""A rollout's money under prompt caches, against the provider's bill."""

import random
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from benchmarks import cached_traffic as apps
from benchmarks.cached_traffic import play
from whonext.caching.history import Ratio, SiteCache
from whonext.core.episode import EpisodeState
from whonext.core.records import CacheUse, Configuration, Context, Episode, Release, RolloutRules, Step, Tradeoff
from whonext.learning.aggregates.totals import Aggregates
from whonext.releases.variants import VariantRouter
from whonext.rollouts.assignment import CYCLE, placed, point_in_cycle, point_of
from whonext.rollouts.paired.choosing import PlanSearch, PlanTerms
from whonext.rollouts.paired.costs import Costs
from whonext.rollouts.paired.pairs import TIE, Played
from whonext.rollouts.paired.table import PanelReply, PanelRow
from whonext.rollouts.setup import Setup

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


@pytest.mark.parametrize(
    ("share", "theirs", "tasks"),
    [
        (0.15, {"site": "other"}, 800),  # which the first site's requests no longer keep warm
        (0.15, {"site": "other", "agent": LARGE}, 800),
        (0.8, {"site": "other", "agent": MEDIUM}, 1600),  # and which never kept the baseline's cache warm
    ],
)
def test_the_reported_saving_is_the_true_one_where_sites_share_a_prefix(share, theirs, tasks):
    def two_sites(rng):
        for request in apps.marked_by_the_app(rng):
            yield request | {"options": theirs if rng.random() < share else {"site": "first"}}

    run = play(two_sites, (LARGE, SMALL, MEDIUM) if MEDIUM in theirs.values() else (LARGE, SMALL), 60, tasks)
    assert max(site["share"] for site in run.sites) == 0.95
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


class SplitRollout:
    """At its last stage, at a site where the cache matters."""

    def __init__(self, trial, share):
        self.totals, self.setup = Aggregates(), Setup("large", RolloutRules())
        named = {"member": "team", "time": 0.0, "kind": "rollout", "serial": trial, "trial": trial, "candidate": "x"}
        release = Release(**named, **self.setup.fields(), reason="start", share=share, stage=2)
        self.totals.rollouts.add_release(release, self.totals.sources)
        self.totals.caching.sites[""] = SiteCache(read_saving=Ratio(1, 1))
        self.totals.add_episode(self._episode(EpisodeState("first", Context(), None, Tradeoff(), False, True)))
        config = Configuration(member="team", time=0.0, profiles=(), policy={})
        self._router = VariantRouter(None, config, None, random.Random(trial).random, frozen=False)

    def serve(self):
        state = EpisodeState("task", Context(), None, Tradeoff(), False, True)
        self._router.assign(state, self.totals, self.setup, None, streamed=False)
        self.totals.add_episode(episode := self._episode(state))
        return episode

    def _episode(self, state):
        blank = Episode(member="team", time=0.0, id="", context=Context(), steps=(Step("large", 1, ()),), returned=0)
        return replace(blank, release=state.release, assignments=state.assignments)


@pytest.mark.parametrize(("share", "in_bursts"), [(0.95, True), (0.5, False)])
def test_a_split_that_is_settling_a_suspected_drop_draws_tasks_one_by_one(share, in_bursts):
    rollout = SplitRollout(1, share)
    arms = [rollout.serve().assignments[0].candidate for _ in range(CYCLE)]
    assert ([*pairwise(arms)].count((True, False)) <= 1) == in_bursts


@pytest.mark.parametrize(("rated", "drop", "rollbacks"), [(1, 0.0, range(3)), (0.1, 0.0, range(3)), (1, 0.3, [40])])
def test_bursts_keep_the_live_watchs_level_where_tasks_in_a_row_are_alike(rated, drop, rollbacks):
    def is_rolled_back(trial):
        rollout, rng = SplitRollout(trial, 0.95), random.Random(-7919 * trial)
        watched = rollout.totals.rollouts.of_trial(trial)
        for number in range(3000):
            if not number % 20:
                chance = rng.choice((0.98, 0.98, 0.98, 0.4))
            episode = rollout.serve()
            [assignment] = episode.assignments
            lost = drop if assignment.candidate and number > 1000 else 0.0
            if rng.random() < rated:
                watched.add_score(episode, assignment, float(rng.random() < chance - lost), 0.0)
            if watched.pending and watched.pending.reason == "rollback":
                return True
        return False

    assert sum(map(is_rolled_back, range(1, 41))) in rollbacks


def test_bursts_end_soon_after_scores_begin_however_long_there_were_none():
    rollout = SplitRollout(1, 0.95)
    watched = rollout.totals.rollouts.of_trial(1)
    assert {rollout.serve().assignments[0].burst for _ in range(30 * CYCLE)} != {None}
    episodes = []
    for _ in range(2 * CYCLE):
        episodes.append(episode := rollout.serve())
        watched.add_score(episode, episode.assignments[0], 1.0, 0.0)
    assert {episode.assignments[0].burst for episode in episodes[30:]} == {None}


def test_a_bursts_scores_are_one_group_where_scores_begin_late():
    rollout = SplitRollout(1, 0.95)
    watched, episodes = rollout.totals.rollouts.of_trial(1), [rollout.serve() for _ in range(4 * CYCLE)]
    for episode in episodes:
        watched.add_score(episode, episode.assignments[0], 1.0, 0.0)
    scores = watched.arms.phase.control.scores
    assert scores.count > 28
    assert len(scores.groups) in (4, 5)
