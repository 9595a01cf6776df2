"""A run is one task in all that people read."""

import csv
import io
import json
import random

import pytest
from typer.testing import CliRunner

from benchmarks.agent_runs import Worker, play, team_of
from whonext import Agent, Reply, Team
from whonext.cli import app
from whonext.core.errors import InputError, UnknownEpisode
from whonext.core.records import STOP
from whonext.policies.base import BasePolicy
from whonext.reports.views import DashboardService, Filters, sample

STUCK = {"cheap": Worker(6, 0.001, stuck=1.0), "strong": Worker(3, 0.01)}


class Escalating(BasePolicy):
    name = "escalating"

    def distribution(self, situation):
        return {STOP if STOP in situation.offered else situation.offered[0]: 1.0}

    def hand_over(self, trouble):
        return {"strong" if trouble.signal == "failing 4" else trouble.agent: 1.0}


def command(path, *words):
    done = CliRunner().invoke(app, [*words, "--store", str(path)])
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.fixture
def team(path):
    def agent(name, cost):
        return Agent(name, call=lambda task: Reply(f"Re: {task.text}", cost=cost), typical_cost=cost)

    with Team([agent("small", 0.001), agent("large", 0.01)], store=path, seed=0, policy="random") as team:
        yield team


@pytest.fixture
def board(team, path):
    with DashboardService(path) as board:
        yield board


def test_any_id_shows_the_attempts_the_threads_and_the_one_score(team):
    calls = [team.run("plan", run="fix"), team.run("look", run="fix", subagent="scout"), team.run("plan", run="fix")]
    team.feedback(run="fix", score=0)
    calls += [team.run("plan", run="fix"), team.run("write", run="fix")]
    team.feedback(calls[-1].id, 1)
    told = [team.explain(call.id) for call in calls]
    run = team.explain(run="fix")["run"]
    assert all(each["run"] == run for each in told)
    assert [each["text"] for each in told] == ["plan", "look", "plan", "plan", "write"]
    assert [each["score"] for each in told] == [0, 0, 0, 1, 1]
    assert (run["name"], run["calls"], run["score"], run["text"], run["reply"]) == ("fix", 5, 1, "plan", "Re: write")
    assert run["cost"] == pytest.approx(sum(call.cost for call in calls))
    threads = [[(each["thread"], len(each["calls"])) for each in attempt["stretches"]] for attempt in run["attempts"]]
    assert threads == [[(0, 2), (1, 1)], [(0, 2)]]
    assert team.explain(team.run("alone").id)["run"] is None


def test_a_name_or_an_id_is_needed(team):
    with pytest.raises(InputError, match="id of a result or the name of a run"):
        team.explain()
    with pytest.raises(UnknownEpisode, match="no run is named 'nothing'"):
        team.explain(run="nothing")


def test_a_timeline_has_no_call_of_another_owner(team):
    ours, theirs = team.run("ours", run="fix", owner="a"), team.run("secret", run="fix", owner="b")
    team.feedback(theirs.id, 1)
    told = team.explain(ours.id)
    assert (told["run"]["calls"], told["score"]) == (1, None)
    assert not any(word in json.dumps(told) for word in ("secret", theirs.id))


def test_a_hand_over_names_its_sign(path):
    with team_of(STUCK, store=path, policy=Escalating()) as team:
        (played,) = play(team, 1)
        id = team.latest_runs()[0]["id"]
        cheap, strong = team.explain(id)["run"]["attempts"][0]["stretches"]
    assert [each["agent"] for each in (cheap, strong) for _ in each["calls"]] == played.agents
    assert (strong["from"], strong["why"]) == ("cheap", "the run was handed over after 4 failing tool results in a row")
    shown = command(path, "explain", id)
    assert "strong, taking over from cheap" in shown
    assert "kept on after 2 failing tool results in a row" in shown
    assert "cheap → strong" in command(path, "status")


def test_the_command_leaves_out_the_middle_of_a_long_run(team, path):
    ids = [team.run("go on", run="long").id for _ in range(40)]
    assert "34 more calls" in command(path, "explain", "--run", "long")
    assert f"*   21  {ids[20]}" in command(path, "explain", ids[20])
    assert all(id in command(path, "explain", "--run", "long", "--calls") for id in ids[18:20])


@pytest.mark.parametrize("seed", range(3))
def test_every_report_counts_a_run_once_at_its_total_cost(team, board, path, seed):
    """Sessions interleave, are retried and go on to other work, and the dashboard is read as they do."""
    rng, tasks, going = random.Random(seed), [], {}
    for turn in range(120):
        name = rng.choice(["a", "b", "c", None])
        if name is None or name not in going or going[name]["score"] == 1:
            going[name] = {"cost": 0.0}
            tasks.append(going[name])
        result = team.run(f"text {turn}", session=name, subagent=name and rng.choice([None, "scout"]))
        going[name].update(cost=going[name]["cost"] + result.cost, score=None)
        if rng.random() < 0.3:
            going[name]["score"] = rng.randrange(2)
            team.feedback(result.id, going[name]["score"])
        if turn % 17 == 0:
            board.view("overview")
    costs, scores = [task["cost"] for task in tasks], [task["score"] for task in tasks]
    rated = [score for score in scores if score is not None]
    health = team.health()
    assert (health["episodes"], health["tasks"], health["rated"]) == (120, len(tasks), len(rated))
    assert health["mean_score"] == pytest.approx(sum(rated) / len(rated))
    for filters in (Filters(), Filters(since=1)):
        totals = board.view("overview", filters=filters)["totals"]
        assert (totals["episodes"], totals["rated"]) == (len(tasks), len(rated))
        assert totals["spent"] == pytest.approx(sum(costs))
    exported = [*board.episodes()]
    assert [each["cost"] for each in exported] == pytest.approx(costs)
    assert [each["score"] for each in exported] == scores
    rows = board.view("decisions")["rows"]
    assert [row["cost"] for row in rows] == pytest.approx(costs[::-1][:50])
    table = [*csv.DictReader(io.StringIO(command(path, "export", "--format", "csv")))]
    assert sum(int(row["calls"]) for row in table) == 120


def test_a_sample_of_the_log_is_weighed_in_runs(path, monkeypatch):
    monkeypatch.setattr(sample, "BUDGET", 300)
    with team_of({"only": Worker(10, 0.001)}, store=path) as team, DashboardService(path) as board:
        play(team, 50)
        found = board.view("overview")["sample"]
        assert (found["sampled"], found["of"]) == (True, 50)
        assert team.health()["runs"] == pytest.approx(
            {"count": 50, "retries": 0, "rated": 50, "mean_calls": 10, "mean_cost": 0.01, "mean_score": 1}
        )


def test_a_filter_or_a_search_finds_a_run_once_by_any_call(path):
    with team_of(STUCK, store=path, policy=Escalating()) as team, DashboardService(path) as board:
        play(team, 2)
        for filters in (Filters(agent="strong"), Filters(search="done"), Filters(search="fix the bug")):
            assert [row["plan"] for row in board.view("decisions", filters=filters)["rows"]] == [[*STUCK]] * 2


def test_hidden_text_stays_hidden(team, board):
    id = [team.run("secret", run="secret name").id for _ in range(2)][-1]
    shown = [board.episode(id, text=False), *board.episodes(text=False), board.view("decisions", text=False)]
    assert "secret" not in json.dumps(shown)
    assert not board.view("decisions", filters=Filters(search="secret name"), text=False)["rows"]


def test_review_offers_a_run_once_with_its_task_and_final_reply(path):
    with team_of({"only": Worker(4, 0.001)}, store=path) as team, DashboardService(path) as board:
        play(team, 1, scored=False)
        (item,) = board.view("review")["queue"]
        assert (item["text"], item["reply"]) == ("Fix the bug.", "Done.")
        board.rate(item["id"], score=1)
        assert board.view("review")["queue"] == []
        (rated,) = team.review(rated=True)
        assert (rated.text, rated.replies[0].text, rated.replies[0].score) == ("Fix the bug.", "Done.", 1)


def test_the_sample_that_checks_a_judge_has_a_run_once(team, board):
    for attempt in ("first", "second"):
        calls = [team.run(text, run="fix") for text in ("task", attempt)]
        team.feedback(calls[-1].id, 0, source="judge")
    (item,) = team.review()
    assert (item.text, item.replies[0].text) == ("task", "Re: first")
    assert [each["id"] for each in board.view("review")["queue"]] == [item.id]


@pytest.mark.parametrize(
    ("search", "found"),
    [
        ("parser changelog", ["fix"]),
        ("changelog parser nowhere", []),
        ('"parser changelog"', []),
        ("“the parser”", ["fix"]),
        ("‘the parser’", ["fix"]),
        ("“parser the”", []),
        ("don't", [None, "fix"]),
        ("don’t", [None, "fix"]),
        ("„won't build“ don't", [None]),
    ],
)
def test_a_search_spans_a_runs_calls_and_takes_any_quotes(team, board, search, found):
    for text in ("Mend the parser", "Don't skip the changelog", "Check the changelog"):
        team.run(text, run="fix")
    team.run("It won’t build, and I don’t know why")
    rows = board.view("decisions", filters=Filters(search=search))["rows"]
    assert [row["run"] and row["run"]["name"] for row in rows] == found


def test_a_search_and_a_filter_may_match_different_calls(team, board):
    team.run("Mend the parser", "code", run="fix")
    team.run("Look around", "reading", run="fix")
    for kind, rows in (("reading", 1), ("writing", 0)):
        assert len(board.view("decisions", filters=Filters(task_type=kind, search="parser"))["rows"]) == rows


@pytest.mark.parametrize(("store_text", "shown"), [(True, "Fix the bug."), (False, "begun 20")])
def test_a_run_is_listed_by_its_task_or_its_time_and_never_by_its_id(path, store_text, shown):
    with team_of({"only": Worker(2, 0.001)}, store=path, store_text=store_text) as team:
        play(team, 1)
        (run,) = team.latest_runs()
    listed = command(path, "status")
    assert (shown in listed, run["id"][:8] in listed) == (True, False)
