"""A tool loop is shadowed round by round on the baseline's history, and is one pair."""

import itertools
import threading
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.rollouts.writers import COSTS, App, essay, looping, quality_of, usually
from tests.sites.apps import tools
from whonext import Log
from whonext.core.records import Drawn, Round
from whonext.execution.shadow import _SiteShadowing
from whonext.rollouts.paired.loops import Loops
from whonext.rollouts.paired.pairs import TIE, Pair, Pairs

QUICK = {"min_samples": 20, "margins": [0.25, 0.2]}


def app_of(small=None, large=None, **settings):
    writers = {"large": large or looping(), "small": small or looping()}
    return App(writers, offers_tools=True, **{"rollout": QUICK} | settings)


def warmed(app):
    """Its first loops show what the site is like."""
    app.play(2)
    app.asked.clear()
    return app


def proven(**settings):
    app = app_of(**settings)
    app.play(90, rate=1, until=lambda: app.share == 0.95)
    assert app.share == 0.95
    return app


def test_every_round_is_shadowed_on_the_baselines_history_and_the_loop_is_one_pair():
    app = warmed(app_of())
    app.play(10)
    by_agent = {name: [messages for asked, messages in app.asked if asked == name] for name in app.writers}
    assert (len(by_agent["small"]), by_agent["small"]) == (30, by_agent["large"])
    assert (app.evidence["paired"]["tasks"], app.evidence["paired"]["loops"]) == (10, 10)
    items = app.team.review()
    assert [[each["role"] for each in item.messages] for item in items] == [["user", *["assistant", "tool"] * 2]] * 10
    assert {item.graded for item in items} == {True}


@pytest.mark.parametrize("named", [{}, {"session": "a long day"}])
def test_a_proven_plan_has_whole_loops_and_reports_say_what_was_proven(named):
    app = app_of()
    app.play(90, rate=1, until=lambda: app.share == 0.95, **named)
    loops = [{result.agent for result in results} for results in app.play(60, **named)]
    assert all(len(agents) == 1 for agents in loops)
    assert named or loops.count({"small"}) > 50
    assert "each step of a tool loop on the baseline's path" in app.evidence["summary"]


def test_a_loop_that_the_plan_served_is_no_evidence():
    app = app_of(rollout={"min_samples": 20, "margins": [0.25, 0.01]})
    app.play(60, rate=1, until=lambda: app.share)
    before = app.evidence["paired"]["tasks"]
    served = [results[0].agent for results in app.play(40, rate=1)]
    assert 10 < app.evidence["paired"]["tasks"] - before == served.count("large") < 30


def test_a_different_call_is_rated_and_the_loop_is_as_bad_as_its_worst_round():
    careless = looping(arguments=lambda name, number, results: "wrong" if results else number)
    app = warmed(app_of(careless, looping(final=usually(0.5, chance=0))))
    app.play(1)
    call, final = app.team.review()
    assert sorted(reply.text for reply in call.replies) == ['pay({"case": "wrong"})', 'pay({"case": 3})']
    assert [reply.tool_calls for reply in final.replies] == [(), ()]
    app.rate(2)
    assert (app.evidence["paired"]["score"]["mean"], app.team.review()) == (-1, [])


def test_a_reply_in_place_of_a_call_is_rated_too():
    app = warmed(app_of(looping(rounds=1)))
    app.play(1)
    assert [sum(bool(reply.tool_calls) for reply in item.replies) for item in app.team.review()] == [1, 0]


def test_a_judge_is_shown_the_calls_that_differ_and_is_not_paid_for_equal_ones():
    shown = []
    other = looping(arguments=lambda name, number, results: "other" if results else number)
    app = warmed(app_of(other, judge=lambda task, reply: shown.append(reply.text) or 1.0))
    shown.clear()
    app.play(1)
    assert sorted(shown) == [essay("large", 3), essay("small", 3), 'pay({"case": "other"})', 'pay({"case": 3})']


@pytest.mark.parametrize(("quality", "share"), [(1.0, 0.95), (0.0, 0)])
def test_a_scorer_of_final_replies_settles_loops_with_no_ratings(quality, share):
    app = app_of(looping(final=usually(quality, chance=0)), scorer=lambda task, reply: quality_of(reply.text))
    app.play(130)
    assert (app.share, app.team.review()) == (share, [])


def test_a_score_for_a_whole_loop_is_no_rating_of_its_first_call():
    app = warmed(app_of(looping(arguments=lambda name, number, results: number if results else "other")))
    (results,) = app.play(1)
    app.team.feedback(results[-1].id, 0.0)
    app.team.feedback(results[0].id, 1.0, step=1)
    assert [item.id for item in app.team.review()] == [results[0].id, results[-1].id]


def test_scores_of_live_loops_take_the_plan_back():
    app = proven()
    for _ in range(600):
        (results,) = app.play(1)
        app.team.feedback(results[-1].id, 0.1 if results[-1].agent == "small" else 0.9, source="outcome")
        if not app.share:
            break
    assert app.share == 0


def test_long_runs_that_keep_diverging_stop_being_shadowed_and_ask_for_outcomes(path):
    own_way = looping(30, arguments=lambda name, number, results: f"{name} {results}")
    app = app_of(own_way, own_way, store=path)
    app.play(12)
    (site,) = Log(path).sites()
    assert (app.calls["small"] <= 20, site["cause"], app.team.review()) == (True, "needs_outcomes", [])
    assert "POST /v1/feedback" in site["action"]


def test_rounds_may_go_to_different_processes_and_the_proof_outlasts_them(path):
    app = warmed(app_of(store=path))
    with app.open() as other:
        teams = itertools.cycle([app.team, other])
        for _ in range(6):
            messages = app.begin()
            for _ in range(3):
                app.send(messages, next(teams))
    unfinished = app.begin()
    app.send(unfinished)
    app.team.close()
    app.team = app.open()
    app.finish(unfinished)
    assert (app.evidence["paired"]["loops"], len(app.team.review())) == (7, 7)


def test_rounds_that_outrun_their_shadow_calls_are_all_shadowed(monkeypatch):
    app, log_draw = warmed(app_of(seed=None)), _SiteShadowing._log_draw
    monkeypatch.setattr(_SiteShadowing, "_log_draw", lambda *given: time.sleep(0.05) or log_draw(*given))
    app.play(20, flush=False)
    app.team.flush()
    assert (app.calls["small"], app.evidence["paired"]["loops"]) == (60, 20)


def test_a_loop_counts_only_after_those_that_began_before_it():
    app = warmed(app_of())
    slow = app.begin()
    app.send(slow)
    app.play(3)
    assert app.evidence["paired"]["tasks"] == 0
    app.finish(slow)
    assert app.evidence["paired"]["tasks"] == 4
    app.send(app.begin())  # and is abandoned
    app.play(2)
    app.clock.now += 601
    app.play(1)
    assert app.evidence["paired"]["tasks"] == 8


def test_a_loop_with_a_round_that_failed_is_no_evidence():
    def flaky(name, number, results):
        if results == 2 and number == 3:
            raise RuntimeError("down")
        return looping()(name, number, results)

    app = warmed(app_of(flaky))
    app.play(2)
    assert app.evidence["paired"]["tasks"] == 1


def test_a_loop_stays_with_the_baseline_that_began_it_and_leaves_a_plan_that_is_rolled_back():
    app = app_of()
    app.play(15, rate=1)
    early = app.begin()
    app.send(early)
    app.play(150, rate=1, until=lambda: app.share == 0.95)
    assert app.share == 0.95
    assert {result.agent for result in app.finish(early)} == {"large"}
    late = begun_by_the_plan(app)
    app.team.releases.rollback()
    assert {result.agent for result in app.finish(late)} == {"large"}


def begun_by_the_plan(app):
    while app.send(messages := app.begin()).agent != "small":
        pass
    return messages


@pytest.mark.parametrize(
    "change",
    [
        lambda app, messages: setattr(app.clock, "now", app.clock.now + 301),
        lambda app, messages: messages[-1].update(content="A long page. " * 5000),
        lambda app, messages: app.offered.update(tools=tools("find", "pay", "delete_account")),
        lambda app, messages: messages.append(messages[0]),
        lambda app, messages: messages[-2]["tool_calls"][0].update(id="renamed"),
    ],
)
def test_a_later_round_unlike_those_of_the_proof_is_the_baselines(change):
    app = proven()
    assert app.send(begun_by_the_plan(app)).agent == "small"
    change(app, messages := begun_by_the_plan(app))
    assert app.send(messages).agent == "large"


def test_a_wrong_call_counts_though_a_later_round_failed():
    def careless(name, number, results):
        if results:
            raise RuntimeError("too long")
        return looping(arguments=lambda *_: "wrong")(name, number, results)

    app = warmed(app_of(careless))
    app.play(1, rate=1)
    assert (app.evidence["paired"]["tasks"], app.evidence["paired"]["score"]["mean"]) == (1, -1)


def test_a_loop_whose_end_was_served_before_its_draw_was_logged_is_no_tie(path):
    app, behind = warmed(app_of(store=path)), threading.Event()
    app.team._executor.shadowing.queue.add(lambda: behind.wait(10))
    with app.open() as other:
        app.send(messages := app.begin(), flush=False)
        app.send(messages, other), app.send(messages, other)
    behind.set()
    app.team.flush()
    app.clock.now += 601
    app.play(1)
    assert app.evidence["paired"]["tasks"] == 1


def test_an_agent_that_keeps_diverging_makes_way_for_the_next():
    writers = {"large": looping(5), "medium": looping(5, arguments=lambda *_: "other"), "small": looping(5)}
    app = App(writers, offers_tools=True)
    app.play(12)
    assert (app.evidence["paired"]["plan"], len(app.team.review()) > 3) == ("small", True)


def test_many_loops_at_once_keep_within_the_share():
    app = app_of(looping(20), looping(20), shadow={"share": 0.01})
    app.play(6)
    conversations = [app.begin() for _ in range(20)]
    for _ in range(21):
        for messages in conversations:
            app.send(messages)
    assert 0 < app.calls["small"] * COSTS["small"] <= 0.01 * app.calls["large"] * COSTS["large"]


SCORES = st.sampled_from([-1.0, -0.25, 0.0, 0.25, 1.0])


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(st.none() | SCORES, st.booleans()), max_size=5))
def test_what_is_known_of_a_loop_always_holds_its_worst_round(rounds):
    """A round is a tie, or has a difference that may have been rated."""
    known = Pairs()
    for number, (difference, rated) in enumerate(rounds):
        pair = TIE if difference is None else Pair(difference, difference) if rated else Pair(-1.0, 1.0)
        known.note_round(str(number), pair)
    worst = min((difference for difference, _ in rounds if difference is not None), default=0.0)
    assert known.worst.low <= worst <= known.worst.high
    assert not all(rated for _, rated in rounds) or known.worst.low == known.worst.high


def test_a_loop_that_never_ends_holds_up_only_so_many():
    loops = Loops()
    for number in range(60):
        loops.begin(Drawn(member="team", time=0.0, id=str(number), rollout=1))
        loops.add_task(Round(str(number), "", ""), 0.0)
        loops.open[str(number)].shadowed = {0} if number else set()
    assert (len([*loops.ended(1.0)]), [*loops.open]) == (59, ["0"])
