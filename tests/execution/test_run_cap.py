"""max_run_cost, for runs that the learned state no longer tracks."""

import asyncio
from contextlib import suppress
from datetime import timedelta

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.stage import Clock
from whonext import Agent, BudgetExceeded, Reply, Team, prune
from whonext.core.store import DAY
from whonext.learning.aggregates import runs

PAID = Agent("paid", call=lambda task: Reply("ok", cost=1.0), max_cost=1.0)


@pytest.fixture(autouse=True, scope="module")
def two_runs_are_tracked():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runs, "MAX_RUNS", 2)
        yield


@pytest.fixture(params=["path", "postgres"])
def store(request):
    return request.getfixturevalue(request.param)


def spend(team, calls=9, **names):
    spent = 0.0
    with suppress(BudgetExceeded):
        for _ in range(calls):
            spent += team.run("Go.", "code", **names).cost
    return spent


def crowd_out(team):
    for name in "xyz":
        assert spend(team, 1, run=name) == 1


@pytest.mark.parametrize("kind", ["run", "session"])
def test_it_holds_through_other_runs_another_worker_a_prune_and_a_restart(store, kind):
    mine = {kind: "mine"}
    with Team([PAID], store=store, max_run_cost=4) as one, Team([PAID], store=store, max_run_cost=4) as two:
        for team in (one, two):
            assert spend(team, 1, **mine) == 1
            crowd_out(team)
    assert prune(store, timedelta(0)).removed
    with Team([PAID], store=store, max_run_cost=4) as team:
        assert spend(team, **mine) == 2
        with pytest.raises(BudgetExceeded, match=r"spent \$4 of max_run_cost"):
            team.run("Go.", "code", **mine)


def test_what_was_spent_before_the_limit_was_set_counts(path):
    with Team([PAID], store=path) as team:
        spend(team, 2, run="mine")
    with Team([PAID], store=path, max_run_cost=4) as team:
        assert spend(team, 1, run="mine") == 1
        crowd_out(team)
        assert spend(team, run="mine") == 1


def test_a_cost_for_which_nothing_was_reserved_counts():
    said_to_be_free = Agent("free", call=lambda task: Reply("ok", cost=1.0), max_cost=0.0)
    with Team([PAID, said_to_be_free], store=":memory:", max_run_cost=2) as team:
        team.run("Go.", "code", run="mine", agent="free")
        crowd_out(team)
        assert spend(team, run="mine") == 1


def test_an_interrupted_call_counts_at_its_worst():
    def stalls(task):
        raise KeyboardInterrupt

    with Team(
        [PAID, Agent("slow", call=stalls, max_cost=2, typical_cost=0.1)], store=":memory:", max_run_cost=3
    ) as team:
        with pytest.raises(KeyboardInterrupt):
            team.run("Go.", "code", run="mine", agent="slow")
        assert spend(team, run="mine", agent="paid") == 1


def test_a_tool_loop_with_no_name_keeps_its_limit():
    def calls_a_tool(task):
        id = f"call_of_the_loop_{len(task.request['messages'])}"
        message = {"role": "assistant", "tool_calls": [{"id": id, "function": {"name": "ls", "arguments": "{}"}}]}
        return Reply("", cost=1.0, raw={"choices": [{"message": message}]}) if task.text == "Loop." else Reply("ok")

    agent = Agent("a", call=lambda task: calls_a_tool(task) if task.request else PAID.call(task), max_cost=1)
    messages, rounds = [{"role": "user", "content": "Loop."}], 0
    with Team([agent], store=":memory:", max_run_cost=4) as team, suppress(BudgetExceeded):
        while rounds < 9:
            message = asyncio.run(team.achat({"messages": messages}, "code")).raw["choices"][0]["message"]
            messages += [message, {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "a.py"}]
            rounds += 1
            for name in "xyz":
                spend(team, 1, run=f"{name}{rounds}")
    assert rounds == 4


@settings(max_examples=40, deadline=None, derandomize=True)
@example(["call", "call", "crowd", "pass", "call", "call", "call"], True)
@example(["call", "call", "fail", "call", "crowd", "call"], True)
@given(
    st.lists(st.sampled_from(["call", "call", "call", "crowd", "pass", "fail", "sleep"]), max_size=25), st.booleans()
)
def test_a_call_is_refused_exactly_when_its_run_has_no_room(events, is_session):
    clock, spent, score, begun = Clock(), 0, None, False
    with Team([PAID], store=":memory:", max_run_cost=2, clock=clock) as team:
        for number, event in enumerate(events):
            clock.now += 1
            if event == "call":
                spent = 0 if is_session and score == 1 else spent
                expected = min(1, 2 - spent)
                assert spend(team, 1, **{"session" if is_session else "run": "mine"}) == expected
                spent, score, begun = spent + expected, None if expected else score, True
            elif event == "crowd":
                for name in "xyz":
                    spend(team, 1, run=f"{name}{number}")
            elif event == "sleep":
                clock.now, spent = clock.now + DAY, 0
            elif begun and score is None:
                team.feedback(run="mine", score=(score := int(event == "pass")))
