"""Rollouts, tests, snapshots and rollback through the public API. The statistics are in tests/learning/trials."""

import asyncio
import json
import random
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.stage import Clock, Notebook, agent, failing, play, policy_of, python, share
from whonext import ConfigError, InputError, Log, Team
from whonext.learning import replica, tailer
from whonext.releases import webhook

QUALITY = {"old": 0.5, "new": 0.95}


def pair(**settings):
    return Team([agent("old"), agent("new")], **{"store": ":memory:", "seed": 0, "baseline": "old", **settings})


def releases_of(team, tasks, **options):
    results = [team.run("x", "work", **options) for _ in range(tasks)]
    return [result.release for result in results]


def take_turn(team, messages, text):
    """Adds the user's text and the reply to a conversation, and gives the side that served it."""
    messages.append({"role": "user", "content": text})
    result = asyncio.run(team.achat({"messages": list(messages)}, "work"))
    messages.append(result.raw["choices"][0]["message"])
    return result.release


def reasons(team):
    return [change["reason"] for change in team.releases.history()]


def learned(team):
    return [score for _, score in policy_of(team).learned]


def test_a_better_policy_starts_small_and_earns_its_traffic(path):
    team = pair(store=path)
    assert 0.03 < share(play(team, QUALITY, 300), "new") < 0.17
    play(team, QUALITY, 2500)
    assert reasons(team) == ["start", "promote", "promote"]
    assert all(change["evidence"] for change in team.releases.history()[1:])
    assert 0.9 < share(play(pair(store=path), QUALITY, 400), "new") < 0.99
    assert [kept["reason"] for kept in team.releases.snapshots.list()].count("promote") == 2


def test_a_policy_that_goes_bad_is_rolled_back_in_every_process_until_it_is_resumed(path, monkeypatch):
    monkeypatch.setattr(replica, "POLL_SECONDS", 0)
    team, other = pair(store=path, policy="fixed:new"), pair(store=path, policy="fixed:new")
    team.releases.promote()
    play(team, {"old": 0.8, "new": 0.2}, 600)
    assert reasons(team)[-1] == "rollback"
    assert set(releases_of(other, 50)) == set(releases_of(pair(store=path, policy="fixed:new"), 20)) == {"baseline"}
    assert "rolled back" in other.health()["problems"][0]
    Log(path).releases.resume()
    assert "new" in play(other, QUALITY, 100)


def test_the_baseline_serves_when_no_ratings_come():
    team = pair(rollout={"stages": [0.5, 0.9]})
    served = releases_of(team, 200)
    assert (set(served[:100]), set(served[100:])) == ({"baseline", "learned"}, {"baseline"})


def test_the_learner_learns_from_the_baselines_traffic():
    team = pair(policy=Notebook())
    play(team, QUALITY, 30)
    assert len(learned(team)) == 30


def test_a_baseline_function_names_one_agent_or_several():
    async def today(task):
        return {"one": "new", "two": ["new", "old"], "bad": "nobody"}[task.text]

    team = pair(
        baseline=today, rollout={"stages": [1e-9]}, check=lambda task, reply: pytest.fail("no check is paid for")
    )
    plans = [[step.agent for step in team.run(text).steps] for text in ("one", "two", "bad")]
    assert plans == [["new"], ["new", "old"], ["old"]]
    assert ["baseline failed" in problem for problem in team.health()["problems"]] == [True]


def test_a_baseline_that_is_down_fails_over():
    team = Team([agent("spare"), failing("old")], store=":memory:", baseline="old", rollout={"stages": [1e-9]})
    result = team.run("x")
    assert (result.release, [step.agent for step in result.steps]) == ("baseline", ["old", "spare"])


def test_a_user_stays_on_one_side_as_the_share_grows_and_is_not_named_in_the_store(path):
    team = pair(store=path, rollout={"stages": [0.3, 0.7]}, explore=False)
    users = [f"user-{number}@example.com" for number in range(60)]

    def learners():
        sides = {user: set(releases_of(team, 2, user=user)) for user in users}
        assert all(len(side) == 1 for side in sides.values())
        return {user for user in users if sides[user] == {"learned"}}

    early = learners()
    team.releases.promote()
    assert set() < early < learners() < set(users)
    team.close()
    assert b"example.com" not in path.read_bytes()


def test_a_conversation_stays_on_one_side():
    team, seen = pair(rollout={"stages": [0.5]}, explore=False), set()
    for number in range(12):
        messages = []
        sides = {take_turn(team, messages, f"{number}.{turn}") for turn in range(3)}
        assert len(sides) == 1
        seen |= sides
    assert seen == {"baseline", "learned"}


@pytest.mark.parametrize("trial", ["rollout", "test", "test that began after their first turn"])
def test_a_seed_repeats_which_side_each_conversation_is_on(trial):
    def sides(seed):
        team = pair(seed=seed, rollout={"stages": [0.5]}) if trial == "rollout" else pair(seed=seed, baseline=None)
        histories = [[] for _ in range(30)]

        def turn(number):
            return take_turn(team, histories[number], f"conversation {number}")

        if trial.endswith("first turn"):
            assert {*map(turn, range(30))} == {"learned"}
        if trial != "rollout":
            team.releases.start_test("fixed:old", "fixed:new")
        first = [*map(turn, range(30))]
        assert [*map(turn, range(30))] == first
        return first

    assert sides(0) == sides(0) != sides(1)


def test_new_settings_keep_the_stage_and_a_new_baseline_starts_again(path):
    pair(store=path).releases.promote()
    assert pair(store=path).releases.current()["reason"] == "promote"

    def served(tasks=1, **settings):
        team = pair(store=path, **settings)
        for _ in range(tasks):
            team.run("x", "work")
        return team.health()["release"]

    assert served(rollout={"stages": [0.2, 0.6, 0.9]})["share"] == 0.6
    assert served(baseline="new")["share"] == 0.1
    assert served(100, baseline=None) is None


@pytest.mark.parametrize(
    "settings", [{"baseline": None}, {"baseline": "new"}, {"rollout": {"level": 0.01}}, {"policy": "random"}]
)
def test_opening_a_team_with_other_settings_leaves_its_rollout_alone(path, settings):
    live = pair(store=path)
    live.run("x", "work")
    live.releases.promote()
    before, lineup = live.releases.history(), Log(path).config
    with pair(store=path, **settings) as notebook:
        assert notebook.health()["release"]["share"] == 0.5
    assert (live.releases.history(), Log(path).config) == (before, lineup)


@pytest.mark.parametrize("tasks", [0, 1, 150])
@pytest.mark.parametrize("settings", [{"baseline": None}, {"baseline": None, "policy": "random"}])
def test_a_rollback_reaches_live_traffic_whoever_opened_the_team_last(path, settings, tasks):
    live = pair(store=path)
    live.feedback(live.run("x", "work").id, 1)
    live.releases.promote()
    with pair(store=path, **settings) as other:
        for _ in range(tasks):
            other.run("x", "work")
    Log(path).releases.rollback()
    assert {live.run("x", "work").release for _ in range(40)} == {"baseline"}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"baseline": "nobody"}, "one of old, new"),
        ({"rollout": {"stages": [0.5, 1.0]}}, "below 1"),
        ({"rollout": {"stage": [0.5]}}, "any of stages"),
        ({"rollout": {"level": 5}}, "level"),
        ({"convergence": {"success_rate": "high"}}, "success_rate"),
        ({"webhook": "ftp://secret"}, "webhook must be"),
    ],
)
def test_bad_settings_are_refused(settings, cause):
    with pytest.raises(ConfigError, match=cause):
        pair(**settings)


def test_an_ab_test_splits_traffic_between_any_policies_or_snapshots(path):
    team = pair(store=path, baseline=None)
    play(team, QUALITY, 100)
    snapshot = team.releases.snapshots.take()
    Log(path).releases.start_test("old", snapshot)
    with pytest.raises(InputError, match="end it first"):
        team.releases.start_test("learned", "random")
    rng, arms = random.Random(0), []
    for _ in range(400):
        result = team.run("x", "work")
        team.feedback(result.id, float(rng.random() < QUALITY[result.agent]))
        arms.append((result.release, result.agent))
    assert 0.4 < share(arms, ("fixed:old", "old")) < 0.6
    assert 0.4 < share(arms, (f"snapshot:{snapshot}", "new")) < 0.6
    assert team.releases.end_test()["evidence"]["verdict"] == "better"
    assert set(releases_of(team, 20)) == {"learned"}
    team.releases.start_test("learned", {"name": "q-learning", "epsilon": 0}, share=0.99)
    assert share(play(team, QUALITY, 20), "new") > 0.9  # it learned from the log before its first task


@pytest.mark.parametrize("arm", ["nobody", "fixed:nobody", 99])
def test_an_arm_that_cannot_serve_is_refused(arm):
    with pytest.raises(ValueError, match=r"nobody|99"):
        pair().releases.start_test("learned", arm)


def test_snapshots_are_hourly_and_old_ones_are_dropped():
    clock = Clock()
    team = pair(baseline=None, clock=clock, keep_snapshots=3)
    mine = team.releases.snapshots.take()
    for _ in range(12):
        play(team, QUALITY, 3)
        clock.now += 1800
    kept = team.releases.snapshots.list()
    assert [(each["id"], each["reason"]) for each in kept] == [
        (7, "hourly"),
        (6, "hourly"),
        (5, "hourly"),
        (mine, "manual"),
    ]


def test_a_diff_shows_what_changed(path):
    team = pair(store=path, baseline=None)
    play(team, {"old": 0.9, "new": 0.1}, 60)
    before = team.releases.snapshots.take()
    team = Team([agent("old", version="2"), agent("best")], store=path)
    play(team, {"old": 0.1, "best": 0.9}, 60)
    diff = team.releases.snapshots.diff(before, team.releases.snapshots.take())
    assert (diff["added"], diff["removed"], diff["changed"]) == (["best"], ["new"], ["old"])
    (work,) = (row for row in diff["types"] if row["task_type"] == "work")
    assert work["first_choice"] == ["old", "best"]
    assert work["expected_score"]["old"][0] > work["expected_score"]["old"][1]


def test_a_snapshot_carries_a_policy_to_another_store(path):
    source = pair(baseline=None)
    play(source, QUALITY, 100)
    exported = json.dumps(source.releases.snapshots.export(source.releases.snapshots.take()))
    target = pair(store=path, baseline=None)
    imported = target.releases.snapshots.import_(json.loads(exported))
    assert target.run("x", "work", explore=False).agent == "old"
    target.releases.rollback(to=imported)
    for team in (target, pair(store=path, baseline=None)):
        assert team.run("x", "work", explore=False).agent == "new"
    for damage in ({"state": {}}, {"whonext_snapshot": 2}, {"policy": {"name": "mystery"}}, {"profiles": []}):
        with pytest.raises(InputError):
            target.releases.snapshots.import_(json.loads(exported) | damage)


@pytest.mark.parametrize("every", [3, 2000])
def test_a_rollback_does_not_relearn_the_bad_stretch_and_the_log_keeps_it(path, monkeypatch, every):
    monkeypatch.setattr(tailer, "SNAPSHOT_EVERY", every)
    build = lambda: pair(store=path, baseline=None, policy=Notebook())  # noqa: E731
    team = build()
    play(team, {"old": 1}, 5)
    good = team.releases.snapshots.take()
    play(team, {"old": 0}, 10)
    late = team.run("x").id
    bad = team.releases.snapshots.take()
    team.releases.rollback(to=good)
    team.feedback(late, 0)
    team.feedback(team.run("x").id, 0.5)
    assert learned(team) == learned(build()) == [1] * 5 + [0.5]
    assert team.health()["rated"] == 17
    team.releases.rollback(to=bad)
    assert learned(team) == learned(build()) == [1] * 5 + [0] * 10


def test_a_broken_judges_scores_can_be_set_aside_and_given_again():
    clock = Clock()
    team = pair(baseline=None, policy=Notebook(), clock=clock)
    ids = []
    for score in (0.1, 0.2, 0.3, 0.4):
        ids.append(team.run("x").id)
        team.feedback(ids[-1], score, source="judge")
        clock.now += 100
    team.feedback(ids[2], 0.9)
    assert team.releases.set_aside(clock.now - 350, clock.now - 150) == 2
    assert (learned(team), team.health()["rated"]) == ([0.1, 0.9, 0.4], 3)
    assert team.explain(ids[1])["feedback"][0]["set_aside"]
    assert team.feedback(ids[1], 0.2, source="judge")
    assert learned(team) == [0.1, 0.2, 0.9, 0.4]
    with pytest.raises(InputError, match="no scores from 'judge'"):
        team.releases.set_aside(0, 1)


@given(
    st.lists(
        st.tuples(st.integers(0, 4), st.sampled_from(["judge", "user", "aside"]), st.sampled_from([0, 1])), max_size=40
    )
)
def test_after_any_setting_aside_every_reader_has_the_scores_that_stand(tmp_path_factory, events):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tailer, "SNAPSHOT_EVERY", 3)
        path, clock = tmp_path_factory.mktemp("aside") / "whonext.db", Clock()
        build = lambda: pair(store=path, baseline=None, policy=Notebook(), clock=clock)  # noqa: E731
        team = build()
        ids, standing = [team.run("x", "work").id for _ in range(5)], []
        for index, source, score in events:
            clock.now += 1
            if source != "aside":
                if team.feedback(ids[index], score, source=source):
                    standing.append((ids[index], source, score, clock.now))
            elif void := [each for each in standing if each[1] == "judge" and each[3] >= clock.now - 2 * index]:
                team.releases.set_aside(clock.now - 2 * index)
                standing = [each for each in standing if each not in void]
        expected = {id: score for id, _, score, _ in sorted(standing, key=lambda each: each[1])}
        for reader in (team, build()):
            assert dict(policy_of(reader).learned) == expected
            reader.close()


@pytest.mark.parametrize("action", ["promote()", "rollback()"])
def test_a_kill_at_any_point_of_a_change_leaves_one_consistent_release(tmp_path, action):
    code = f"""
        import os, signal, sys
        from tests.stage import agent, play, Notebook
        from whonext import Team
        from whonext.store.sqlite import Sqlite
        agents = [agent("old"), agent("new")]
        team = Team(agents, store=sys.argv[1], baseline="old", policy=Notebook(), keep_snapshots=0)
        play(team, dict(old=1), 5)
        left = [int(sys.argv[2])]
        def fatal(real):
            def method(*arguments):
                done = real(*arguments)
                left[0] -= 1
                if not left[0]:
                    os.kill(os.getpid(), signal.SIGKILL)
                return done
            return method
        Sqlite.write, Sqlite.append = fatal(Sqlite.write), fatal(Sqlite.append)
        team.releases.{action}
    """
    states = set()
    for writes in range(1, 6):
        path = tmp_path / f"{writes}.db"
        with python(code, path, writes):
            pass
        team = pair(store=path, policy=Notebook(), keep_snapshots=0)
        states.add(
            (
                tuple(reasons(team)),
                team.releases.current()["share"],
                len(team.releases.snapshots.list()),
                len(learned(team)),
            )
        )
    done = (("start", "promote"), 0.5, 2, 5) if action == "promote()" else (("start", "rollback"), 0, 2, 0)
    assert states == {(("start",), 0.1, 1, 5), done}


def test_a_change_is_posted_to_the_webhook_whose_address_stays_secret(monkeypatch):
    monkeypatch.setattr(webhook, "PAUSES", (0, 0))
    received, statuses = [], [500, 200, 200, 500, 500, 500]

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(statuses.pop(0))
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        team = pair(webhook=f"http://127.0.0.1:{server.server_port}/hooks/T0PSECRET")
        for change in (team.releases.promote, team.releases.promote, team.flush):
            team.flush()
            change()
        server.shutdown()
    assert [(told["reason"], told["share"]) for told in received[:3]] == [("start", 0.1)] * 2 + [("promote", 0.5)]
    (problem,) = team.health()["problems"]
    assert "webhook" in problem
    assert "T0PSECRET" not in problem


def test_closing_a_log_waits_for_its_webhook(path):
    pair(store=path).close()
    told, closing = [], threading.Event()
    log = Log(path, webhook=lambda change: closing.wait(60) and told.append(change["reason"]))
    log.releases.promote()
    threading.Timer(0.1, closing.set).start()
    log.close()
    assert told == ["promote"]


def test_health_says_whether_it_is_learning():
    team = pair(baseline=None)
    state = lambda: team.health()["convergence"]["state"]  # noqa: E731
    assert state() == "no ratings"
    play(team, QUALITY, 20)
    assert state() == "learning"
    play(team, QUALITY, 800)
    assert state() == "settled"
    assert team.status()["convergence"]["success_rate"]["value"] == pytest.approx(0.95, abs=0.05)
    demanding = pair(baseline=None, convergence={"success_rate": 1})
    play(demanding, QUALITY, 820)
    assert demanding.health()["convergence"]["state"] == "stuck"


def test_a_second_rollback_does_not_bring_the_bad_stretch_back():
    team = pair(baseline=None, policy=Notebook())
    play(team, {"old": 1}, 3)
    team.releases.snapshots.take()
    for _ in range(2):
        play(team, {"old": 0}, 4)
        team.releases.rollback()
        assert learned(team) == [1] * 3


def test_a_rollback_reaches_a_frozen_team_and_outlasts_new_settings(path):
    team = pair(store=path, baseline=None)
    blank = team.releases.snapshots.take()
    play(team, QUALITY, 60)
    frozen = pair(store=path, baseline=None, learn=False)
    assert frozen.run("x", "work").agent == "new"
    team.releases.rollback(to=blank)
    assert frozen.run("x", "work").agent == "old"
    pair(store=path).releases.rollback()
    assert pair(store=path, baseline="new", rollout={"level": 0.01}).releases.current()["share"] == 0


def test_a_tests_other_arm_earns_the_learned_policy_nothing():
    team = pair(policy="fixed:old")
    team.releases.start_test("learned", "new", share=0.9)
    play(team, QUALITY, 2000)
    assert team.releases.current()["stage"] == 0


def test_a_promotion_does_not_outlive_its_evidence():
    clock = Clock()
    team = pair(clock=clock)
    play(team, QUALITY, 5)
    team.releases.promote()
    team.releases.set_aside(clock.now, source="user")
    assert (reasons(team), team.releases.current()["share"]) == (["start", "promote", "start"], 0.1)


def test_a_promoted_policy_keeps_its_traffic_while_ratings_are_late():
    team = pair()
    team.releases.promote()
    assert 0.35 < share(releases_of(team, 400)[200:], "learned") < 0.65
