"""Free-form replies are proven by people's ratings, with a judge or without, and are watched afterwards."""

import random
import threading
from datetime import timedelta

import pytest

from tests.rollouts.pairing import Pairing, unrated
from tests.rollouts.writers import COSTS, FLAWLESS, GOOD, App, essay, quality_of, usually
from whonext import Agent, Log, Reply, Team, Verdict, prune
from whonext.core.records import Shadow
from whonext.core.store import DAY
from whonext.execution.shadow_calls import ShadowCalls
from whonext.rollouts.paired import needs
from whonext.rollouts.paired.pairs import LOST, TIE, Pair

QUICK = {"min_samples": 20, "margins": [0.2]}
POOR = usually(1.0, otherwise=0.0, chance=0.3)


def judge_with(bias, verdicts=None):
    def judge(task, reply):
        if verdicts is not None:
            verdicts.append(reply.text)
        return max(0.0, 0.5 * quality_of(reply.text) + 0.4 + (0 if "large" in reply.text else bias))

    return judge


def shadows(app):
    store = app.team._journal.store
    return [entry for _, entry in store.read("default", 0, 100_000, "shadow") if isinstance(entry, Shadow)]


def proof_of(app):
    return app.team._journal.replica.peek().totals("default").rollouts.latest("desk").paired.proofs[0]


def serving(**settings):
    app = App({"large": FLAWLESS, "small": FLAWLESS}, rollout=QUICK, **settings)
    app.play(60, rate=1, until=lambda: app.share == 0.95)
    assert app.share == 0.95
    return app


def test_people_alone_prove_an_equal_plan_and_half_the_traffic_saves_while_nobody_rates():
    app = App({"large": GOOD, "small": GOOD})
    app.play(160)
    assert (120 <= app.calls["small"] <= 125, app.cause, app.share) == (True, "needs_ratings", 0)
    while app.cause != "proven":
        assert app.team.review(1)[0].graded
        app.rate(1)
    app.play(1)
    assert (app.share, 60 <= app.ratings <= 110) == (0.5, True)
    app.play(60)
    spent = app.team.health()["spent"]
    app.play(200)
    assert app.team.health()["spent"] - spent < 0.65 * 200 * COSTS["large"]


def test_with_no_judge_the_likeliest_agent_is_rated_first_and_a_poor_one_is_soon_given_up():
    app = App({"large": FLAWLESS, "medium": POOR, "small": FLAWLESS})
    app.play(60)
    assert (app.evidence["paired"]["plan"], app.calls["small"]) == ("medium", 0)
    assert len(app.team.review(100)) == needs.FIRST_TO_GRADE
    app.rate(60)
    assert 12 <= app.ratings <= 20
    app.play(3)
    assert app.evidence["paired"]["plan"] == "small"


def test_skipping_the_pairs_that_a_plan_loses_proves_nothing():
    app = App({"large": FLAWLESS, "small": usually(1.0, otherwise=0.0, chance=0.25)}, rollout={"margins": [0.1]})
    for _ in range(8):
        app.play(25)
        app.rate(25, skip=lambda item: min(quality_of(reply.text) for reply in item.replies) < 1)
    assert (app.ratings > 100, app.share) == (True, 0)


@pytest.mark.parametrize("lost", [1.0, 0.25])
def test_a_plan_at_the_margin_is_seldom_proven_by_grades_whatever_is_skipped(lost):
    proven = 0
    for seed in range(100):
        pairing = Pairing(seed, graded=True)
        for _ in range(150):
            difference = -lost if pairing.rng.random() < 0.05 / lost else 0.0
            id = pairing.add(difference)
            if not difference or seed % 2:
                pairing.proof.pairs.amend(id, Pair(difference, difference, by_person=True))
        pairing.proof._examine()
        proven += pairing.proof.stage > 0
    assert proven <= 7


def test_people_overrule_a_harsh_judge_and_it_then_raises_no_false_alarm():
    app = App({"large": GOOD, "small": GOOD}, judge=judge_with(-0.2), rollout={"margins": [0.06]})
    app.play(200)
    assert (app.cause, app.evidence["paired"]["plan"]) == ("needs_audit", "small")
    app.play(150, rate=5, until=lambda: app.share)
    assert (app.share, app.evidence["paired"]["basis"]) == (0.95, "scores")
    proof = proof_of(app)
    for verdict, drifted in ((-0.2, False), (-0.6, True)):
        for number in range(300):
            proof.watch(f"{verdict}/{number}", proof.segments[0], unrated(verdict), 1.0, graded=True, ratable=False)
        assert proof.drifted == drifted


def test_a_fair_judge_saves_people_over_half_their_ratings():
    app = App({"large": FLAWLESS, "small": FLAWLESS}, judge=judge_with(0))
    app.play(200, rate=1, until=lambda: app.share == 0.95)
    assert (app.share, app.ratings <= 45) == (0.95, True)


def test_a_generous_judge_proves_nothing_that_people_deny():
    app = App({"large": FLAWLESS, "small": POOR}, judge=lambda task, reply: 1.0)
    app.play(200)
    assert (app.share, app.cause) == (0, "needs_audit")
    app.play(40, rate=1)
    assert (app.share, app.cause, app.ratings <= 30) == (0, "no_plan", True)


def test_people_see_only_the_judges_favourite_and_not_even_that_where_the_case_is_plain():
    writers = {"large": FLAWLESS, "medium": usually(0.75, chance=0), "small": usually(0.25, chance=0)}
    app = App(writers, judge=judge_with(0))
    app.play(120, rate=1)
    assert {reply.agent for item in app.team.review(50, rated=True) for reply in item.replies} == {"large", "medium"}
    assert (app.ratings, app.cause) == (12, "no_plan")

    app = App({"large": FLAWLESS, "small": usually(0.0, chance=0)}, judge=judge_with(-0.3))
    app.play(60)
    assert (app.team.review(), app.cause, app.calls["small"] < 20) == ([], "no_plan", True)


def test_a_judge_that_gives_no_verdicts_is_seldom_paid_and_people_take_over():
    paid = []
    app = App({"large": GOOD, "small": GOOD}, judge=lambda task, reply: paid.append(1) or Verdict(None, cost=0.001))
    app.play(100)
    assert (10 <= len(paid) <= 15, len(app.team.review())) == (True, needs.FIRST_TO_GRADE)


def test_equal_texts_tie_and_cost_no_verdict_and_no_rating():
    verdicts, same = [], lambda name, number, results: essay("either", number)
    app = App({"large": same, "small": same}, judge=judge_with(0, verdicts), rollout=QUICK)
    app.play(70)
    assert (app.share, verdicts, {each.messages for each in shadows(app)}) == (0.95, [], {None})


def test_equal_notes_on_results_that_differ_are_no_tie():
    def agent(name, works):
        said = Reply("The work is done, and the result is attached to this note.", cost=COSTS[name], raw=works)
        return Agent(name, call=lambda task: said, typical_cost=COSTS[name])

    settings = {"store": ":memory:", "baseline": "large", "shadow": True, "seed": 0, "rollout": QUICK}
    with Team([agent("large", True), agent("small", False)], judge=lambda task, reply: reply.raw, **settings) as team:
        agents = {(team.run(f"Job {number}").agent, team.flush()) for number in range(100)}
        assert (agents, team.health()["judge"]["scored"] > 0) == ({("large", True)}, True)


def test_a_pair_that_the_judge_is_scoring_is_not_offered_to_people():
    hold, asked = threading.Event(), threading.Event()
    hold.set()

    def judge(task, reply):
        asked.set()
        hold.wait(10)
        return 1.0

    app = App({"large": FLAWLESS, "small": FLAWLESS}, judge=judge)
    app.play(75, rate=1)
    hold.clear(), asked.clear()
    app.send(app.begin(), flush=False)
    assert asked.wait(10)
    offered = app.team.review()
    hold.set()
    assert offered == []


def test_the_judges_cost_counts_against_the_limits_on_shadowing():
    def judge(task, reply):
        return Verdict(1.0, cost=0.004)

    judge.max_cost = 0.004
    app = App({"large": GOOD, "small": GOOD}, judge=judge, shadow={"budget": 0.1})
    app.play(60)
    assert 0.08 < app.team.health()["spent"] - 60 * COSTS["large"] <= 0.1 + 1e-9


def test_a_plan_whose_saving_would_all_go_to_the_judge_that_watches_it_is_not_promoted():
    def shares(cost):
        app = App({"large": FLAWLESS, "small": FLAWLESS}, judge=lambda task, reply: Verdict(1.0, cost), rollout=QUICK)
        app.play(90, rate=1)
        return app.share

    assert (shares(0.01), shares(0.2)) == (0.95, 0)


def test_a_plan_with_no_judge_asks_for_five_ratings_a_week_and_keeps_only_their_text(path):
    app = serving(store=path)
    for _ in range(2):
        before, app.ratings = len(shadows(app)), 0
        app.play(400, rate=1)
        watched = shadows(app)[before:]
        assert (app.ratings, sum(each.messages is not None for each in watched), len(watched) > 10) == (5, 5, True)
        app.clock.now += 8 * DAY
    (site,) = Log(path).sites()
    assert (app.share, site["checked_at"], site["scored_at"]) == (0.95, *[app.clock() - 8 * DAY] * 2)


def test_two_weeks_with_no_rating_are_reported_and_the_plan_goes_on():
    app = serving()
    app.clock.now += 15 * DAY
    app.play(300)
    assert (app.share, app.cause, app.team.review_sites()[0]["purpose"]) == (0.95, "needs_check", "watch")
    assert any("no rating or verdict" in problem for problem in app.team.health()["problems"])
    app.rate(1)
    assert app.cause == "serving"


@pytest.mark.parametrize(
    "changed",
    [
        lambda name, number, results: "I can't help with that.",
        lambda name, number, results: essay(name, number) * 4,
        lambda name, number, results: f"```\n{essay(name, number)}\n```",
        lambda name, number, results: "关于这个案件，我们已经仔细查看，并且会尽快给您一个完整而满意的答复。" * 2,
        lambda name, number, results: {"content": essay(name, number), "refusal": "No."},
        lambda name, number, results: {"content": None, "refusal": "No."},
    ],
)
def test_a_change_that_needs_no_rating_to_be_seen_takes_the_plan_back(changed):
    app = serving()
    app.writers["small"] = changed
    assert len(app.play(300, until=lambda: not app.share)) < 150
    assert app.cause == "drift"


def test_bad_weekly_ratings_bring_more_and_those_take_the_plan_back():
    app = serving()
    app.writers["small"], app.ratings = usually(0.5, chance=0), 0
    app.play(400, rate=1, until=lambda: not app.share)
    assert (app.share, 5 < app.ratings < 15) == (0, True)


def test_a_few_unusable_replies_as_in_the_proof_are_no_drift():
    app = serving()
    proof = proof_of(app)
    segment, rng = proof.segments[0], random.Random(0)
    for number in range(1000):
        lost = rng.random() < 0.04
        proof.watch(str(number), segment, LOST if lost else unrated(), 1.0, graded=True, ratable=False)
    assert not proof.drifted


def test_ratings_go_to_the_site_that_is_likelier_to_pass_and_review_says_what_is_left():
    def small(name, number, results):
        return essay(name, number, 0.75 if number % 2 else 1.0)

    app = App({"large": FLAWLESS, "small": small}, judge=judge_with(-0.05))
    for _ in range(70):
        for site in ("worse", "equal"):
            app.finish(app.begin(), site=site)
    first, second = app.team.review_sites()
    assert (first["site"], second["site"], app.team.review(1)[0].site) == ("equal", "worse", "equal")
    assert (50 < first["left"] < 130, first["margin"], first["monthly_saving"] > 0) == (True, 0.05, True)
    app.rate(20)
    assert app.team.review_sites()[0]["left"] < first["left"] - 10
    assert (len(app.team.review(5, rated=True, site="equal")), app.team.review(rated=True, site="worse")) == (5, [])


def test_a_trusted_judge_that_falls_silent_is_reported_though_there_is_nothing_to_rate():
    verdicts = [1.0]
    settings = {"store_text": False, "rollout": QUICK | {"trust_judge": True}}
    app = App({"large": FLAWLESS, "small": FLAWLESS}, judge=lambda task, reply: verdicts[-1], **settings)
    app.play(90)
    verdicts.append(None)
    app.clock.now += 15 * DAY
    app.play(100)
    assert (app.share, app.cause) == (0.95, "needs_check")


def test_a_pair_that_the_judge_never_came_to_is_offered_after_all(monkeypatch):
    app = App({"large": FLAWLESS, "small": FLAWLESS}, judge=judge_with(0))
    app.play(75, rate=1)
    with monkeypatch.context() as crashing:
        crashing.setattr(ShadowCalls, "score", lambda *_: None)
        ((lost,),) = app.play(1)
    app.clock.now += 121
    app.play(1)
    assert [item.id for item in app.team.review()] == [lost.id]


def test_with_no_judge_a_panel_answers_only_the_types_whose_replies_compare():
    def write(name, number, results):
        return essay(name, number) if number % 2 else "billing"

    app = App(dict.fromkeys(("large", "medium", "small"), write))
    for _ in range(40):
        for task_type in ("essay", "label"):
            app.finish(app.begin(), task_type=task_type)
    cases = [int(messages[0]["content"].split()[-1]) for name, messages in app.asked if name != "large"]
    assert (len([each for each in cases if each % 2]) <= 2, len(cases) > 40) == (True, True)


def test_ratings_of_a_plan_that_serves_outlast_a_busy_day():
    app = serving()
    app.play(1000, rate=1, until=lambda: proof_of(app).latest.rows["by_person"].sum() == 5)
    proof = proof_of(app)
    for number in range(1100):
        proof.watch(str(number), proof.segments[0], TIE, 1.0, graded=True, ratable=False)
    assert (len(proof.latest), proof.latest.rows["by_person"].sum()) == (1000, 5)


def test_a_prune_takes_the_conversations_and_leaves_a_proven_share(path):
    app = App({"large": FLAWLESS, "small": FLAWLESS}, store=path, rollout={"min_samples": 20, "margins": [0.2, 0.01]})
    app.play(60, rate=1, until=lambda: app.share)
    app.play(60)
    assert (app.share, any(each.messages for each in shadows(app))) == (0.5, True)
    app.team.close()
    app.clock.now += 10 * DAY
    prune(path, timedelta(days=5), clock=app.clock)
    app.team = app.open()
    app.play(5)
    assert (app.share, app.cause) == (0.5, "unratable")
    assert all(each.time > app.clock.now - DAY for each in shadows(app) if each.messages)
