"""Runs: many calls, one outcome."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean
from threading import Barrier

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.agent_runs import Worker, play, team_of
from tests.stage import Clock, agent
from whonext import Agent, BudgetExceeded, InputError, Log, Reply, Team, UnknownEpisode
from whonext.execution.trouble import is_failure
from whonext.policies import Fixed

STRONG = Worker(6, 0.01)


@pytest.fixture(params=["path", "postgres"])
def store(request):
    return request.getfixturevalue(request.param)


def test_the_agent_whose_runs_cost_less_wins_though_its_calls_cost_more():
    with team_of({"long": Worker(30, 0.001), "short": Worker(5, 0.002)}) as team:
        assert fmean(run.cost for run in play(team, 110)[70:]) <= 1.3 * 0.01


def test_a_stuck_run_is_handed_over_once_that_has_been_seen_to_help():
    with team_of({"cheap": Worker(6, 0.001, stuck=0.3), "strong": STRONG}) as team:
        late = play(team, 260)[200:]
    assert fmean(run.passed for run in late) >= 0.93
    assert fmean(run.cost for run in late) <= 0.6 * 0.06


def test_an_agent_that_recovers_is_left_to():
    with team_of({"cheap": Worker(6, 0.001, stuck=0.3, recovers=5), "strong": STRONG}) as team:
        assert fmean("strong" in run.agents for run in play(team, 220)[160:]) <= 0.1


def test_a_run_goes_on_with_its_agent_if_the_other_refuses_it():
    class Eager(Fixed):
        def hand_over(self, trouble):
            return {"strong": 1.0}

    # An agent that needs no calls divides by zero.
    workers = {"cheap": Worker(6, 0.001, stuck=1, recovers=5), "strong": Worker(0, 0.01)}
    with team_of(workers, policy=Eager("cheap")) as team:
        (run,) = play(team, 1)
        assert (run.passed, set(run.agents)) == (True, {"cheap"})
        assert [bool(row["failures"]) for row in team.status()["agents"]] == [False, True]


def test_with_no_scores_a_run_stays_with_one_agent():
    with team_of({"cheap": Worker(6, 0.001, stuck=1), "other": Worker(6, 0.001, stuck=1)}) as team:
        assert all(len(set(run.agents)) == 1 for run in play(team, 10, scored=False))


@pytest.mark.parametrize(
    ("result", "failed"),
    [
        ("2 failed, 7 passed", True),
        ("ValueError: no", True),
        ("Process exited with code 2", True),
        ('{"error": "timed out"}', True),
        ("0 failed, 9 passed", False),
        ('{"error": null, "exit_code": 0}', False),
        ("No errors found", False),
    ],
)
def test_a_tools_result_shows_whether_it_failed(result, failed):
    assert is_failure(result) == failed


def test_cheap_first_and_then_strong_is_learned_across_attempts():
    agents = [agent("cheap", 0.001), agent("strong", 0.02)]
    with Team(agents, store=":memory:", seed=0, answer_value=0.1) as team:
        plans = []
        for number in range(200):
            plans.append(plan := [])
            while len(plan) < 3:
                plan.append(team.run("Fix it.", "code", run=f"ticket-{number}").agent)
                team.feedback(run=f"ticket-{number}", score=(passed := plan[-1] == "strong" or number % 5 > 1))
                if passed:
                    break
    assert sum(plan in (["cheap"], ["cheap", "strong"]) for plan in plans[150:]) >= 45


def test_one_score_counts_once_by_the_name_or_by_any_id(store):
    with Team([agent("a", 0.001), agent("b", 0.001)], store=store, seed=0) as team:
        results = [team.run(f"Step {step}", "code", run="ticket-17") for step in range(5)]
        assert len({result.agent for result in results}) == 1
        assert team.feedback(run="ticket-17", score=1.0)
        assert not any(team.feedback(result.id, 1.0) for result in results)
        assert team.health()["rated"] == 1
        with pytest.raises(UnknownEpisode, match="no run is named 'ticket-1'"):
            team.feedback(run="ticket-1", score=1.0)
        with pytest.raises(InputError, match="or run="):
            team.feedback(results[0].id, 1.0, run="ticket-17")
    with Log(store) as log:
        assert not log.feedback(run="ticket-17", score=1.0)


def test_subagents_are_routed_apart():
    with Team([agent("a", 0.001), agent("b", 0.001)], store=":memory:", seed=0) as team:
        served = [{team.run("Go.", "code", run="r", subagent=str(sub)).agent for _ in range(3)} for sub in range(12)]
    assert {frozenset(each) for each in served} == {frozenset("a"), frozenset("b")}


def test_a_sessions_next_call_after_a_pass_begins_another_run():
    with Team([agent("a", 0.001, max_cost=0.001)], store=":memory:", max_run_cost=0.0025, clock=Clock()) as team:
        for _ in range(10):
            for _ in range(2):
                team.run("Go.", "code", session="s")
            assert team.feedback(run="s", score=1)
        assert team.health()["rated"] == 10


def test_a_graders_mark_on_part_of_the_work_neither_fails_nor_ends_a_run():
    agents = [agent(name, 0.1, max_cost=0.1) for name in "ab"]

    def scorer(task, reply):
        return 0.0

    scorer.max_cost = 0.0
    with Team(agents, store=":memory:", seed=0, scorer=scorer, max_run_cost=0.55) as team:
        assert len({team.run("Go.", "code", session="s").agent for _ in range(5)}) == 1
        assert team.health()["rated"] == 0
        with pytest.raises(BudgetExceeded):
            team.run("Go.", "code", session="s")


def test_interleaved_runs_that_score_every_call_are_learned_at_their_whole_cost():
    calls, working, begun, costs = {"long": 30, "short": 5}, {}, 0, []
    with Team([agent("long", 0.001), agent("short", 0.002)], store=":memory:", seed=1) as team:
        while len(costs) < 130:
            while len(working) < 10:
                working[f"run-{(begun := begun + 1)}"] = []
            for name, made in [*working.items()]:
                made.append(result := team.run("Go.", "code", run=name))
                team.feedback(result.id, 1.0)
                if len(made) == calls[result.agent]:
                    costs.append(sum(each.cost for each in working.pop(name)))
    assert fmean(costs[80:]) <= 1.3 * 0.01


def test_the_time_in_a_system_prompt_makes_no_new_subagent():
    with Team([agent("a"), agent("b")], store=":memory:", seed=0) as team:
        prompts = (
            [{"role": "system", "content": f"It is 9:{at}."}, {"role": "user", "content": "Go."}] for at in range(9)
        )
        assert len({asyncio.run(team.achat({"messages": each}, "code", run="r")).agent for each in prompts}) == 1


def test_a_runs_text_is_stored_once(path):
    with team_of({"long": Worker(30, 0.001)}, store=path) as team:
        play(team, 1)
        entries = team._journal.store.read(team._decisions.config.scope, 0, 100)
    assert sum(getattr(entry, "text", None) == "Fix the bug." for _, entry in entries) == 1


def test_a_tool_loop_stops_at_its_limit():
    with team_of({"long": Worker(30, 0.001)}, max_run_cost=0.0105) as team:
        with pytest.raises(BudgetExceeded, match=r"spent \$0.01 of max_run_cost"):
            play(team, 1)
        assert team.health()["spent"] == pytest.approx(0.01)


def test_calls_at_once_on_two_workers_stay_within_the_runs_limit(store):
    together = Barrier(8)
    paid = Agent("a", call=lambda task: Reply("ok", cost=1.0), max_cost=1.0)

    def call(team):
        together.wait()
        try:
            return team.run("Go.", "code", run="r").cost
        except BudgetExceeded:
            return 0.0

    with Team([paid], store=store, max_run_cost=3) as one, Team([paid], store=store, max_run_cost=3) as two:
        with ThreadPoolExecutor(8) as threads:
            assert sum(threads.map(call, [one, two] * 4)) == 3
        assert one.run("Go.", "code", run="another").cost == 1


def test_a_loop_that_the_baseline_began_is_never_handed_over():
    workers = {"cheap": Worker(6, 0.001, stuck=0.5), "strong": STRONG}
    with team_of(workers, baseline="cheap", rollout={"stages": [0.01, 0.5]}) as team:
        assert sum(set(run.agents) == {"cheap"} for run in play(team, 30)) >= 28


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from([None, None, 0, 1])), max_size=30))
def test_whatever_the_order_of_calls_and_scores_the_log_gives_the_same_policy(tmp_path_factory, events):
    path = tmp_path_factory.mktemp("runs") / "log.db"
    with Team([agent("a", 0.001), agent("b", 0.002)], store=path, seed=0) as team:
        spent, begun = 0.0, set()
        for name, score in events:
            if score is None:
                request = {"messages": [{"role": "user", "content": "Go."}]}
                spent += asyncio.run(team.achat(request, "code", run=name)).cost
                begun.add(name)
            elif name in begun:
                team.feedback(run=name, score=score)
        assert team.health()["spent"] == pytest.approx(spent)
        live = team.policy.save()
    with Log(path) as log:
        assert log.policy.save()["state"] == live["state"]
