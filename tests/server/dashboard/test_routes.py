import csv
import json
import re
from contextlib import closing

import pytest
from typer.testing import CliRunner

from tests.server.gateways import table
from whonext import Agent, Reply, Team
from whonext.cli import app
from whonext.reports.views import VIEWS, DashboardService
from whonext.server.keys import Keys

JSON = {"content-type": "application/json"}
TASKS = ["=HYPERLINK(1)", "</script><!-- private, text\nin two lines"]
AGENTS = [Agent(name, call=lambda task: Reply("a private reply", cost=0.001), typical_cost=0.001) for name in "ab"]


@pytest.fixture
def ids(path):
    with Team(AGENTS, store=path, seed=0, max_steps=1, baseline="a") as team:
        ids = [team.run(text, kind).id for text, kind in zip(TASKS, "xy", strict=True)]
        team.feedback(ids[0], 0.5)
    return ids


@pytest.fixture
def served(serve, path, ids):
    with closing(DashboardService(path)) as board:
        yield lambda **options: serve(*AGENTS, board=board, baseline="a", **options)


def whonext(path, *arguments):
    return CliRunner().invoke(app, [*map(str, arguments), "--store", str(path)])


def test_the_gateway_serves_the_page_to_anyone_and_the_data_only_with_its_key(served, ids):
    gateway, key = served(keys=Keys(operators=["secret"])), {"authorization": "Bearer secret"}
    assert gateway.send("/dashboard").headers["location"] == "./dashboard/"
    page = gateway.send("/dashboard/")
    assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
    for name in re.findall(r'(?:src|href)="([\w.-]+)"', page.body.decode()):
        assert gateway.send(f"/dashboard/{name}").status == 200
    for path in ("members", "head", f"episode?id={ids[0]}", *(f"views/{name}?member=default" for name in VIEWS)):
        assert [gateway.send(f"/dashboard/api/{path}", headers=each).status for each in ({}, key)] == [401, 200]


def test_without_the_option_the_gateway_says_how_to_get_it(serve):
    assert "--dashboard" in serve(*AGENTS).send("/dashboard/").json["error"]["message"]


def test_the_command_serves_it_and_a_rating_there_reaches_the_team(command, fake, tmp_path):
    gateway = command(table(fake, "gpt"), "--dashboard", "--store", "other.db", "--name", "other").started()
    id = gateway.client().chat.completions.create(model="whonext", messages=[{"role": "user", "content": "Hi"}]).id
    assert gateway.send("/dashboard/api/rate", {"id": id, "score": 1}, JSON).json["new"] is True
    assert gateway.send("/health").json["rated"] == 1
    assert (gateway.send("/health").json["name"], (tmp_path / "whonext.db").exists()) == ("other", False)


@pytest.mark.parametrize(
    ("route", "body", "headers", "status"),
    [
        ("rollback", {"member": "default"}, JSON | {"origin": "http://127.0.0.1:1"}, 403),
        ("rollback", {"member": "default"}, JSON | {"host": "rebound.example"}, 403),
        ("rollback", {"member": "default"}, {"content-type": "text/plain"}, 415),
        ("rollback", None, {}, 405),
        ("rollback", {"member": "nobody"}, JSON, 400),
        ("rate", {"id": "nope", "score": 1}, JSON, 404),
        ("rate", {"id": "nope"}, JSON, 400),
        ("card", {"member": "default", "passed": "all"}, JSON, 400),
        ("card", {"member": "default"}, {"content-type": "text/plain"}, 415),
        ("views/overview?member=default&since=nan", None, {}, 400),
        ("views/decisions?member=default&before=99999999999999999999", None, {}, 400),
        ("views/decisions?member=default&search=%00", None, {}, 400),
        ("views/nope?member=default", None, {}, 404),
    ],
)
def test_a_bad_or_foreign_request_is_refused_and_changes_nothing(served, route, body, headers, status):
    gateway = served()
    head = gateway.send("/dashboard/api/head").json
    assert gateway.send(f"/dashboard/api/{route}", body, headers).status == status
    assert gateway.send("/dashboard/api/head").json == head


@pytest.mark.parametrize("text", [False, True])
def test_a_report_holds_text_only_when_asked_and_then_as_data(path, ids, tmp_path, text):
    out = tmp_path / "report.html"
    assert whonext(path, "report", "--out", out, *["--text"] * text).exit_code == 0
    page = out.read_text(encoding="utf-8")
    data = json.loads(re.search(r'id="report">(.*?)</script>', page, re.DOTALL)[1])
    assert set(data["views"]["default"]) == set(VIEWS) - {"review"}
    assert data["episodes"][ids[1]]["text"] == (TASKS[1] if text else None)
    assert ("private reply" in page, "private, text" in page, str(tmp_path) in page) == (text, text, False)
    assert "already exists" in whonext(path, "report", "--out", out).stderr


def test_episodes_are_exported_whole_and_stay_text_in_a_spreadsheet(path, ids, tmp_path):
    lines = [json.loads(line) for line in whonext(path, "export").stdout.splitlines()]
    assert [(line["id"], line["text"], line["score"]) for line in lines] == [*zip(ids, TASKS, [0.5, None], strict=True)]
    assert whonext(path, "export", "--out", tmp_path / "all.CSV").exit_code == 0
    with (tmp_path / "all.CSV").open(encoding="utf-8-sig", newline="") as file:
        assert [(row["task"], row["score"]) for row in csv.DictReader(file)] == [
            (f"'{TASKS[0]}", "0.5"),
            (TASKS[1], ""),
        ]
    narrowed = whonext(path, "export", "--type", "y", "--no-text").stdout
    assert (json.loads(narrowed)["id"], "private" in narrowed) == (ids[1], False)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--name", "nobody"], "it has default"),
        (["--agent", "c"], "the agent 'c'"),
        (["--since", "3/4"], "--since"),
        (["--out", "x.txt"], "--format"),
    ],
)
def test_an_export_that_makes_no_sense_is_refused(path, ids, arguments, cause):
    refused = whonext(path, "export", *arguments)
    assert (refused.exit_code, refused.stdout, cause in refused.stderr) == (1, "", True)
