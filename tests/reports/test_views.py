import json
import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.stage import Clock
from whonext import Agent, Chooser, Judge, Reply, Team, ToolRanker, prune
from whonext.core.errors import InputError, TaskFailed, UnknownEpisode
from whonext.core.task import ToolCall
from whonext.reports.views import VIEWS, DashboardService, Filters, decisions, sample

START = 1_700_000_000.0
QUALITY = {"cheap": {"easy": 0.9, "hard": 0.2}, "dear": {"easy": 0.9, "hard": 0.9}}


def team_on(store, prices=(0.001, 0.01), **settings):
    agents = [
        Agent(name, call=lambda task, price=price: Reply("SECRET reply", "SECRET answer", price), timeout=None)
        for name, price in zip(QUALITY, prices, strict=True)
    ]
    clock = Clock(START)
    return Team(agents, store=store, seed=0, clock=clock, answer_value=0.1, **settings), clock


def play(team, clock, tasks, *, rated=1.0, seed=0, source="user"):
    """A task a minute. One in five is hard."""
    rng, ids = random.Random(seed), []
    for number in range(tasks):
        clock.now += 60
        kind = "hard" if rng.random() < 0.2 else "easy"
        result = team.run(f"SECRET task {number}.", kind)
        if rng.random() < rated:
            team.feedback(result.id, float(rng.random() < QUALITY[result.agent][kind]), source=source)
        ids.append(result.id)
    return ids


def filled(store, tasks, *, rated=1.0, **settings):
    team, clock = team_on(store, **settings)
    with team:
        return play(team, clock, tasks, rated=rated)


def cell(board, state, action):
    heat = board.view("policy")["heat"]
    return next(row for row in heat["rows"] if row["state"] == state)["cells"][heat["actions"].index(action)]


def every_view(board, member=None, **options):
    views = {name: board.view(name, member, **options) for name in VIEWS}
    assert json.loads(json.dumps(views, allow_nan=False)) == views
    return views


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, path):
    return path if request.param == "sqlite" else request.getfixturevalue("postgres")


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setattr(sample, "BUDGET", 200)
    monkeypatch.setattr(sample, "BLOCK", 8)
    monkeypatch.setattr(sample, "PAGE", 30)
    monkeypatch.setattr(sample, "DISORDER", 4)


@pytest.fixture(scope="module")
def long_log(tmp_path_factory):
    path = tmp_path_factory.mktemp("long") / "whonext.db"
    return path, filled(path, 1500, baseline="dear", rollout={"stages": [0.5]})


def test_a_missing_store_is_an_empty_board_until_it_appears(path):
    with DashboardService(path) as board:
        assert (board.head(), board.members(), list(board.episodes())) == (0, [], [])
        with pytest.raises(InputError, match="run a task first"):
            board.view("overview")
        assert not path.exists()
        team, clock = team_on(path, baseline="dear")
        with team:
            assert every_view(board)["overview"]["learning"]["verdict"] == "No tasks yet"
            play(team, clock, 1)
        assert every_view(board)["overview"]["totals"]["episodes"] == 1


def test_views_agree_with_the_log_on_both_stores(store):
    ids = filled(store, 120, rated=0.5)
    with DashboardService(store) as board:
        views, told = every_view(board), list(board.episodes())
        assert [each["id"] for each in told] == ids
        assert told[7] == board.episode(ids[7])
        assert views["overview"]["sample"] == {"sampled": False, "episodes": 120, "of": 120}
        assert views["overview"]["measures"][1]["value"]["mean"] == pytest.approx(sum(e["cost"] for e in told) / 120)
        assert sum(views["learning"]["tasks"]) == 120
        assert views["review"]["waiting"] == sum(each["score"] is None for each in told)
        narrow = Filters(since=START + 60 * 31, until=START + 60 * 91, task_type="hard", agent="dear")
        asked = [
            e["id"] for e in told[30:90] if e["task_type"] == "hard" and "dear" in [s["agent"] for s in e["steps"]]
        ]
        assert asked
        assert [each["id"] for each in board.episodes("default", narrow)] == asked
        assert [row["id"] for row in every_view(board, filters=narrow)["decisions"]["rows"]] == asked[::-1]
        assert every_view(board, filters=Filters(task_type="unheard of"))["decisions"]["rows"] == []


def test_views_write_nothing(path):
    filled(path, 60, baseline="dear")
    with closing(sqlite3.connect(path)) as watcher, DashboardService(path) as board:
        before = watcher.execute("PRAGMA data_version").fetchone()
        every_view(board)
        assert watcher.execute("PRAGMA data_version").fetchone() == before


def test_hidden_text_appears_nowhere_and_cannot_be_searched(path):
    def broken(task):
        raise RuntimeError("SECRET error")

    with Team([Agent("broken", call=broken)], store=path, name="failing") as team, pytest.raises(TaskFailed):
        team.run("SECRET task")
    with ToolRanker([{"name": "find"}, {"name": "send"}], store=path, store_arguments=True) as ranker:
        call = ToolCall("find", {"what": "SECRET value"})
        ranker.feedback(ranker.rank("SECRET query", [call]).id, call)
        ranker.rank("SECRET query", [call])
    filled(path, 30, rated=0.5)
    with DashboardService(path) as board:
        for text in (True, False):
            for member in ("default", "failing", "tools"):
                told = list(board.episodes(member, text=text))
                for shown in (every_view(board, member, text=text), told, board.episode(told[0]["id"], text=text)):
                    assert ("SECRET" in json.dumps(shown)) == text
                assert bool(board.view("decisions", member, Filters(search="secret"), text=text)["rows"]) == text


def test_a_saving_is_claimed_from_randomised_tasks(long_log):
    path, _ = long_log
    with DashboardService(path) as board:
        overview, told = board.view("overview"), list(board.episodes())
        one_agent = board.view("overview", None, Filters(agent="cheap"))
    saved, (quality, cost, *_) = overview["summary"]["money"]["saved"], overview["measures"]
    true = sum(0.01 - each["cost"] for each in told if each["release"] == "learned")
    assert (overview["against"]["basis"], cost["verdict"], quality["verdict"]) == ("randomised", "better", "unclear")
    assert 0 < saved["low"] - 1e-9 <= true <= saved["high"] + 1e-9
    assert one_agent["against"]["basis"] == "none"
    assert one_agent["summary"]["next"] == overview["summary"]["next"]


def test_no_gain_is_claimed_where_the_policy_does_what_the_baseline_does(path):
    filled(path, 400, baseline="dear", policy="fixed:dear", rollout={"stages": [0.5]})
    with DashboardService(path) as board:
        overview = board.view("overview")
    assert {row["verdict"] for row in overview["measures"] if row["key"] != "latency"} == {"unclear"}
    assert overview["summary"]["saved"]["verdict"].startswith("Nothing yet")


def test_traffic_that_drifts_while_the_share_grows_is_not_taken_for_a_gain(path):
    team, _ = team_on(path, baseline="dear", policy="fixed:dear", rollout={"stages": [0.1, 0.9], "min_samples": 10**6})
    with team:
        for score in (0.2, 0.9):
            for _ in range(300):
                team.feedback(team.run("a task").id, score)
            if score == 0.2:
                team.releases.promote()
    with DashboardService(path) as board:
        assert board.view("overview")["measures"][0]["difference"]["mean"] == pytest.approx(0)


@pytest.mark.parametrize(
    ("phases", "learning", "attention"),
    [
        ([("hard", 0.3), ("easy", 0.9)], "neutral", "neutral"),
        ([("hard", 0.95), ("hard", 0.55)], "warn", "warn"),
    ],
)
def test_easier_types_are_not_taken_for_learning_and_a_fall_needs_a_person(path, phases, learning, attention):
    team, _ = team_on(path, prices=(0.001, 0.001), convergence={"value_change": 1e-9})
    with team:
        for kind, chance in phases:
            for number in range(400):
                team.feedback(team.run("a task", kind).id, float(number * 7 % 20 < 20 * chance))
    with DashboardService(path) as board:
        overview = board.view("overview")
    trend, step = overview["learning"], overview["summary"]["next"]
    assert (trend["tone"], step["tone"]) == (learning, attention)
    assert (trend["evidence"][0] in step["evidence"]) == (attention == "warn")


@pytest.mark.parametrize("kind", ["team", "one type", "chooser"])
def test_a_tile_that_shows_a_loss_past_the_margin_needs_a_person(path, kind):
    """The baseline is always right. The rival errs too seldom to be rolled back, or only on a rare type."""
    settings = {"baseline": "dear", "policy": "fixed:cheap", "rollout": {"stages": [0.5]}}
    member = Chooser("pick", [*QUALITY], store=path, seed=0, **settings) if kind == "chooser" else None
    with member or team_on(path, **settings)[0] as member:
        errs = iter([True] * 2 + [False] * 1000)
        for number in range(600 if kind == "one type" else 40):
            rare = kind != "one type" or number % 15 == 0
            result = member.choose({}) if kind == "chooser" else member.run("a task", "rare" if rare else "common")
            is_rival = (result.action if kind == "chooser" else result.agent) == "cheap"
            member.feedback(result.id, score=float(not (rare and is_rival and next(errs))))
    with DashboardService(path) as board:
        overview = board.view("overview", None, Filters(task_type="rare" if kind == "one type" else None))
        whole = board.view("overview")
    assert overview["measures"][0]["difference"]["mean"] < -0.05
    assert overview["answers"][2]["tone"] == "warn"
    assert (whole["answers"][2]["tone"] == "good") == (kind == "one type")


def test_a_handful_of_scores_is_not_set_against_the_baselines(path):
    filled(path, 12, baseline="dear", policy="fixed:cheap", rollout={"stages": [0.5]})
    with DashboardService(path) as board:
        quality, cost, *_ = board.view("overview")["measures"]
    assert (quality["baseline"], cost["baseline"]["mean"]) == (None, pytest.approx(0.01))


def test_an_outage_needs_a_person_until_it_is_over(path):
    replies = [None] * 6 + ["Back"]
    with (
        Team([Agent("a", call=lambda task: replies.pop(0).strip())], store=path) as team,
        DashboardService(path) as board,
    ):
        for _ in range(6):
            with pytest.raises(TaskFailed):
                team.run("a task")
        assert board.view("overview")["summary"]["next"]["evidence"][:2] == [
            "The last 6 tasks went unanswered.",
            "The last 6 calls to 'a' failed.",
        ]
        team.run("a task")
        assert board.view("overview")["summary"]["next"]["verdict"] == "Set a baseline"


def test_with_no_baseline_it_compares_with_the_agent_believed_best_and_not_the_dearest(path):
    filled(path, 300, prices=(0.002, 0.001))
    with DashboardService(path) as board:
        overview = board.view("overview")
    assert (overview["against"]["name"], overview["against"]["basis"]) == ("dear", "estimate")
    assert overview["summary"]["saved"]["tone"] == "neutral"


@pytest.mark.parametrize("judged", [False, True])
def test_a_rating_from_the_queue_moves_the_values_and_leaves_the_queue(store, judged):
    judge = Judge(Agent("judge", call=lambda task: '{"quality": 1}'), "It is right.") if judged else None
    team, clock = team_on(store, judge=judge)
    with team:
        play(team, clock, 60, rated=0.3, source="scorer")
        team.flush()
    with DashboardService(store) as board:
        queue = [each for each in board.view("review")["queue"] if not each.get("blind")]
        first = queue[0]
        assert len({(each["task_type"], each["agent"]) for each in queue}) > 1
        assert first["reason"].startswith("Only the judge" if judged else "Nobody")
        before = cell(board, first["task_type"], first["agent"])["value"]
        assert [board.rate(first["id"], score=0)["new"] for _ in range(2)] == [True, False]
        assert cell(board, first["task_type"], first["agent"])["value"] < before
        assert first["id"] not in [each["id"] for each in board.view("review")["queue"]]
        assert board.episode(first["id"])["feedback"][-1]["source"] == "person"


def test_the_queue_has_the_newest_results_of_a_log_that_is_sampled(store, small_budget):
    team, clock = team_on(store)
    with team:
        play(team, clock, 900)
        unrated = play(team, clock, 16, rated=0)
    with DashboardService(store) as board:
        assert board.view("learning")["sample"]["sampled"]
        review = board.view("review")
    assert ({each["id"] for each in review["queue"]}, review["waiting"]) == (set(unrated), 16)


def test_a_chooser_of_many_steps_is_not_compared_with_its_estimate_of_whole_episodes(path):
    with Chooser("scanner", ["shallow", "deep"], store=path, seed=0) as chooser:
        for _ in range(30):
            first = chooser.choose({"stage": "triage"})
            chooser.feedback(first.id, reward=-3, done=False)
            chooser.feedback(chooser.choose({"stage": "confirm"}, after=first.id).id, reward=50)
    with DashboardService(path) as board:
        overview = board.view("overview")
    assert (overview["against"]["basis"], overview["measures"][0]["baseline"]) == ("none", None)


def test_the_member_that_was_asked_for_comes_first(path):
    filled(path, 3)
    Chooser("later", ["a", "b"], store=path).close()
    with DashboardService(path, first="default") as board:
        assert [member["name"] for member in board.members()] == ["default", "later"]


def test_bad_requests_name_their_cause(path):
    (id,) = filled(path, 1)
    with DashboardService(path) as board:
        for cause, ask in {
            "the views are": lambda: board.view("nothing"),
            "no team named": lambda: board.view("overview", "nobody"),
            "takes a score": lambda: board.rate(id, used="a tool"),
            "from 0 to 1": lambda: board.rate(id, score=2),
            "Unix seconds": lambda: Filters(since=float("nan")),
            "at most 200": lambda: Filters(search="x" * 201),
            "cursor": lambda: Filters(before=2**70),
        }.items():
            with pytest.raises(InputError, match=cause):
                ask()
        with pytest.raises(UnknownEpisode):
            board.episode("nothing")


def test_rolling_back_and_resuming_show_in_the_views_and_tell_the_webhook(store):
    filled(store, 40, baseline="dear")
    told = []
    with DashboardService(store, webhook=told.append) as board:
        assert board.view("releases")["can"] == {"rollback": True, "resume": False}
        board.rollback("default")
        assert board.view("releases")["can"] == {"rollback": False, "resume": True}
        assert board.view("overview")["summary"]["next"]["tone"] == "warn"
        board.resume("default")
        assert [each["reason"] for each in board.view("releases")["history"]] == ["start", "rollback", "start"]
    assert [each["reason"] for each in told] == ["rollback", "start"]


def test_a_long_log_is_sampled_evenly_and_more_densely_for_a_narrow_filter(long_log, small_budget):
    path, _ = long_log
    with DashboardService(path) as board:
        whole, hard = (board.view("learning", None, each) for each in (Filters(), Filters(task_type="hard")))
        recent = board.view("learning", None, Filters(since=START + 60 * 1001, until=START + 60 * 1101))
        truly_hard = len(list(board.episodes(None, Filters(task_type="hard"))))
    assert whole["sample"]["sampled"]
    assert (100 <= whole["sample"]["episodes"] <= 210, whole["sample"]["of"]) == (True, 1500)
    assert max(whole["tasks"]) < 1.5 * min(whole["tasks"])
    assert hard["sample"]["episodes"] / truly_hard > 1.5 * whole["sample"]["episodes"] / 1500
    assert hard["sample"]["of"] == pytest.approx(truly_hard, rel=0.2)
    assert recent["sample"] == {"sampled": False, "episodes": 100, "of": 100}


def test_a_board_that_followed_the_log_shows_what_a_new_one_shows(path, small_budget):
    def steady(board):
        return {name: view | {"now": 0} for name, view in every_view(board).items()}

    team, clock = team_on(path)
    rng, ids = random.Random(0), []
    with team, DashboardService(path) as live:
        for turn in range(8):
            ids += play(team, clock, rng.randrange(1, 150), rated=0.5, seed=turn)
            for id in rng.sample(ids, min(len(ids), 15)):
                team.feedback(id, rng.random(), source=rng.choice(["judge", "person"]))
            if turn == 5:
                team.releases.set_aside(START, source="judge")
            with DashboardService(path) as new:
                assert steady(live) == steady(new)
        assert live.view("overview")["sample"]["sampled"]


def test_the_cursor_visits_every_match_once_in_bounded_steps(long_log, monkeypatch):
    path, ids = long_log
    monkeypatch.setattr(decisions, "SCANNED", 130)
    with DashboardService(path) as board:
        for search, wanted in ((None, ids), ('"TASK 1"', [id for n, id in enumerate(ids) if str(n)[0] == "1"])):
            pages = [board.view("decisions", None, Filters(search=search))]
            while pages[-1]["before"]:
                pages.append(board.view("decisions", None, Filters(search=search, before=pages[-1]["before"])))
            assert [row["id"] for page in pages for row in page["rows"]] == wanted[::-1]
        assert not board.view("decisions", None, Filters(search="task 0.."))["rows"]
        assert [row["id"] for row in board.view("decisions", None, Filters(search=ids[0]))["rows"]] == ids[:1]


def test_search_finds_just_the_texts_that_hold_it(store):
    letters, rng = "qQ%_!'\"\\\n\0éÉжЖ語😀 ", random.Random(0)
    texts = ["#" + "".join(rng.choices(letters, k=12)) for _ in range(40)]
    with Team([Agent("one", call=lambda task: "reply")], store=store) as team:
        for text in texts:
            team.run(text)

    @given(st.text(letters, min_size=1, max_size=2))
    def check(search):
        found = [each["text"] for each in board.episodes(None, Filters(search=search))]
        assert found == [text for text in texts if all(word in text.lower() for word in search.lower().split())]

    with DashboardService(store) as board:
        check()


def test_a_pruned_store_keeps_its_totals_and_offers_only_what_can_be_rated(path):
    filled(path, 200, rated=0.5)
    with DashboardService(path) as board:
        every_view(board)
        prune(path, timedelta(minutes=100), clock=lambda: START + 60 * 200)
        views = every_view(board)
        assert views["overview"]["totals"]["episodes"] == 200
        assert 0 < views["overview"]["sample"]["episodes"] < 200
        assert all(board.rate(each["id"], score=1)["new"] for each in views["review"]["queue"])


def test_a_fleet_shows_its_three_levels_and_its_groups(store):
    members = [
        Chooser(name, ["left", "right"], store=store, group=name[0], seed=0) for name in ("a1", "a2", "b1", "c1")
    ]
    for _ in range(30):
        for member in members:
            choice = member.choose({"size": "large"})
            member.feedback(choice.id, float((choice.action == "left") == (member.name[0] == "a")))
    for member in members:
        member.close()
    with DashboardService(store) as board:
        views = every_view(board, "a1")
        assert len(list(board.episodes("a1"))) == 30
    own, group, fleet = views["learning"]["levels"]["rows"]
    assert [(row["members"], row["tasks"]) for row in (own, group, fleet)] == [(1, 30), (2, 60), (4, 120)]
    assert min(own["cells"][0]["mean"], group["cells"][0]["mean"]) > fleet["cells"][0]["mean"]
    assert {each["role"] for each in views["learning"]["roles"]} == {"a", "b", "c"}
    assert (views["policy"]["frontier"], views["overview"]["options"]["types"]) == (None, ["size=large"])


def test_rewards_of_any_size_are_not_cut_to_the_scale_of_scores(path):
    with Chooser("walker", ["left", "right"], store=path, seed=0) as walker:
        for _ in range(40):
            walker.feedback(walker.choose().id, reward=-50)
    with DashboardService(path) as board:
        value = every_view(board)["overview"]["measures"][0]["value"]
    assert value["low"] < value["mean"] == -50 < value["high"] < 0


def test_a_ranking_is_rated_with_the_right_tool_and_traces_are_not_the_policys_work(path):
    with ToolRanker([{"name": name} for name in ("find", "send", "print")], store=path) as ranker:
        ranker.imitate([("Find it", ["find"])] * 3)
        ranker.rank("Send it", k=1)
    with DashboardService(path) as board:
        views = every_view(board)
        hits, shown = views["overview"]["measures"]
        assert (hits["value"]["mean"], shown["value"]["mean"]) == (None, pytest.approx(1 / 3))
        (waiting,) = views["review"]["queue"]
        for cause, wrong in {"takes no score": {"score": 1}, "not on offer": {"used": "fax"}}.items():
            with pytest.raises(InputError, match=cause):
                board.rate(waiting["id"], **wrong)
        board.rate(waiting["id"], used="send")
        assert cell(board, "first tool", "send")["value"] == 0.25


def test_a_view_stays_small_however_many_types_and_agents_there_are(path):
    agents = [Agent(f"agent-{n}", call=lambda task: "x" * 30_000, timeout=None) for n in range(60)]
    with Team(agents, store=path, policy="random", seed=0, max_steps=1) as team:
        ids = [team.run("y" * 30_000, f"type-{n}").id for n in range(250)]
    with DashboardService(path) as board:
        views = every_view(board)
        assert len(board.episode(ids[0])["text"]) < 21_000
    assert max(len(json.dumps(view)) for view in views.values()) < 200_000
    assert (views["policy"]["heat"]["rows_left_out"], views["policy"]["heat"]["actions_left_out"]) == (210, 36)


def test_threads_read_and_rate_while_a_team_serves(path):
    team, clock = team_on(path)
    with team, DashboardService(path) as board, ThreadPoolExecutor(4) as pool:
        ids = play(team, clock, 20)
        work = [pool.submit(board.view, name) for name in VIEWS * 5]
        work += [pool.submit(board.rate, id, score=0.5) for id in ids]
        play(team, clock, 100)
        for each in work:
            each.result()
        assert board.view("overview")["sample"]["episodes"] == 120


def test_a_curve_is_a_moving_mean_that_follows_a_change(path):
    team, clock = team_on(path, policy="fixed:dear")
    with team:
        for number in range(300):
            clock.now += 60
            team.feedback(team.run("a task").id, 0.25 if number < 150 else 0.75)
    with DashboardService(path) as board:
        (curve,) = board.view("learning")["curves"]["policies"]
    assert (curve["mean"][0], curve["mean"][-1], curve["rated"][-1]) == (0.25, 0.75, 60)
    assert curve["mean"] == sorted(curve["mean"])
    assert all(low < mean < high for low, mean, high in zip(curve["low"], curve["mean"], curve["high"], strict=True))


@pytest.mark.parametrize(
    "filters", [Filters(since=START + 60 * 1201), Filters(task_type="hard"), Filters(agent="cheap")]
)
def test_the_headline_figures_follow_the_filters(long_log, filters):
    with DashboardService(long_log[0]) as board:
        overview, told = board.view("overview", None, filters), list(board.episodes(None, filters))
        states = [row["state"] for row in board.view("policy", None, filters)["heat"]["rows"]]
    assert 0 < len(told) < 1500
    assert overview["totals"] == pytest.approx(
        {
            "episodes": len(told),
            "rated": len(told),
            "share_rated": 1,
            "mean_score": sum(each["score"] for each in told) / len(told),
            "spent": sum(each["cost"] for each in told),
        }
    )
    assert f"{len(told):,} of {len(told):,} results are rated." in overview["learning"]["evidence"]
    assert ("(all)" in states) == (filters.task_type is None)
    if filters.since:
        true = sum(0.01 - each["cost"] for each in told if each["release"] == "learned")
        assert overview["summary"]["money"]["saved"]["mean"] == pytest.approx(true, 0.02)


def test_an_abandoned_rollout_is_left_out_of_the_overview(path):
    team, clock = team_on(path, baseline="dear", policy="fixed:cheap", rollout={"stages": [0.5]})

    def serve(cheap):
        for _ in range(60):
            clock.now += 60
            result = team.run("a task")
            team.feedback(result.id, cheap if result.agent == "cheap" else 0.9)

    def quality(**filters):
        return board.view("overview", None, Filters(**filters))["measures"][0]["value"]["mean"]

    with team, DashboardService(path) as board:
        serve(0.85)
        team.releases.rollback()
        assert quality() == pytest.approx(0.85)
        clock.now = resumed = clock.now + 60
        team.releases.resume()
        assert quality() is None
        serve(0.95)
        assert (quality(), quality(until=resumed)) == pytest.approx((0.95, 0.85))


def test_search_takes_words_in_any_order_and_quoted_phrases(store):
    text = "Refund order #4411 for Élodie Müller"
    with Team([Agent("one", call=lambda task: "Sent back")], store=store) as team:
        id, _ = team.run(text).id, team.run("Refund nobody")
    with DashboardService(store) as board:
        for search in ("Müller ", "Refund Élodie", " MÜLLER\trefund", "E\u0301lodie sent", '"order #4411"', id[-8:]):
            assert [row["id"] for row in board.view("decisions", None, Filters(search=search))["rows"]] == [id]
        for search, rows in (('"Refund Élodie"', 0), ("Élodie nobody", 0), ("  ", 2)):
            assert len(board.view("decisions", None, Filters(search=search))["rows"]) == rows


def test_a_choice_that_was_continued_no_longer_waits(path):
    with Chooser("scanner", ["shallow", "deep"], store=path, seed=0) as chooser, DashboardService(path) as board:
        first = chooser.choose({"stage": "triage"})
        assert board.view("review")["waiting"] == 1
        last = chooser.choose({"stage": "confirm"}, after=first.id)
        review = board.view("review")
    assert (review["waiting"], [each["id"] for each in review["queue"]]) == (1, [last.id])


def test_a_dashboard_that_fell_far_behind_shows_what_a_new_one_does(path, monkeypatch):
    monkeypatch.setattr("whonext.reports.views.service.FAR_BEHIND", 100)
    team, clock = team_on(path)
    with DashboardService(path) as board:
        with team:
            play(team, clock, 10)
            board.view("overview")
            behind = board._readers["default"]
            play(team, clock, 1100)
        with DashboardService(path) as fresh:
            assert board.view("policy")["heat"] == fresh.view("policy")["heat"]
        assert board._readers["default"] is not behind
