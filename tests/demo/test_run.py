"""Whole runs of the demo on simulated models, and a short one on the real ones."""

import json
import shlex
import threading
from itertools import islice

import pytest
from typer.testing import CliRunner

from whonext import Agent, Reply
from whonext.cli import app
from whonext.demo import run, shop
from whonext.demo.jobs import jobs

TASKS = 1800
COSTS = {"large": 0.001, "small": 0.00031}


def whonext(*arguments, status=0):
    done = CliRunner().invoke(app, list(map(str, arguments)))
    assert done.exit_code == status, done.output
    return done


@pytest.fixture
def simulate(monkeypatch):
    """The baseline is always right, and the other only on the given prompts. Gives the bill, call by call."""

    def simulate(*easy):
        by_text, bill = {job.text: job for job in islice(jobs(0), TASKS)}, []

        def agent(name):
            def call(task):
                job = by_text[task.text]
                bill.append(COSTS[name])
                return Reply(job.answer if name == "large" or job.prompt in easy else "17", cost=COSTS[name])

            return Agent(name, call=call, typical_cost=COSTS[name])

        monkeypatch.setattr(run, "agents", lambda: [agent(name) for name in COSTS])
        return bill

    return simulate


def test_it_moves_what_it_can_prove_and_ends_cheaper_with_every_call_paid_for(simulate, path, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:1")
    bill = simulate(shop.MOOD, shop.CUSTOMER)
    done = whonext("demo", "--store", path, "--tasks", TASKS, "--json")
    result = json.loads(done.stdout)
    shares = {site["name"]: site["share"] for site in result["summary"]["sites"] if site["name"] != "unrecognised"}
    assert shares == {"review-positive-negative": 0.95, "extract-person-name": 0.95, "find-order-number": 0}
    assert result["summary"]["money"]["spent"] == pytest.approx(sum(bill))
    assert sum(bill) < 0.95 * TASKS * COSTS["large"]
    assert result["right"] == TASKS
    said = " ".join(done.stderr.split())
    assert "extract-person-name moves 95% of its traffic to small" in said
    assert "find-order-number stays on large" in said
    assert not [thread for thread in threading.enumerate() if thread.name == "whonext-demo"]


def test_where_no_cheaper_model_will_do_it_claims_no_saving(simulate):
    simulate()
    printed = whonext("demo", "--store", ":memory:", "--tasks", 450).stdout
    assert "What did we save? Nothing yet: it has cost" in printed
    assert "moves" not in printed
    assert "whonext status" not in printed


def test_the_real_models_answer_and_each_run_is_a_new_team_whose_commands_work(tmp_path):
    store = tmp_path / "my demo.db"
    first = json.loads(whonext("demo", "--store", store, "--tasks", 6, "--json").stdout)
    assert (first["right"], first["summary"]["money"]["tasks"]) == (6, 6)
    printed = whonext("demo", "--store", store, "--tasks", 1).stdout
    status, dashboard = (shlex.split(line)[1:] for line in printed.splitlines() if line.startswith("  whonext "))
    assert (dashboard[0], dashboard[1:]) == ("dashboard", status[1:])
    assert first["team"] not in status
    assert json.loads(whonext(*status, "--json").stdout)["summary"]["money"]["tasks"] == 1


def test_a_file_that_is_no_store_is_left_alone(path):
    path.write_text("my notes")
    assert path.name in whonext("demo", "--store", path, status=1).stderr
    assert path.read_text() == "my notes"


def test_without_the_client_it_says_what_to_install(monkeypatch, path):
    monkeypatch.setattr("whonext.cli.demo.find_spec", lambda name: None)
    assert "[local]" in whonext("demo", "--store", path, status=1).stderr
    assert not path.exists()
