"""Short runs of the demo, on its three real models."""

import io
import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from rich.console import Console

from whonext import Agent, Team
from whonext.core.errors import ConfigError, StoreError
from whonext.demo import run_demo
from whonext.demo.results import LEARNED
from whonext.demo.run import MODELS


def demo(store, tasks):
    pipe = io.StringIO()
    summary = run_demo(Console(file=pipe, width=80, force_terminal=False), store=str(store), seed=0, tasks=tasks)
    return summary, pipe.getvalue()


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    store = tmp_path_factory.mktemp("demo") / "my demo.db"
    return demo(store, 8), demo(store, 1)


def test_every_contender_is_measured_and_the_best_is_named(runs):
    summary, printed = runs[0]
    comparison = json.loads(json.dumps(summary, allow_nan=False))["comparison"]
    contenders = comparison["contenders"]
    assert set(contenders) == {LEARNED, *MODELS}
    for mean in contenders.values():
        assert mean["cost"] > 0
        assert mean["net"] == pytest.approx(mean["score"] - mean["cost"] / summary["answer_value"])
        assert f"{mean['net']:.3f}" in printed
    assert comparison["winner"] == max(contenders, key=lambda name: contenders[name]["net"])
    capital = comparison["kinds"]["capital"]["contenders"]
    assert (capital["flan-t5"]["score"], capital["smol-360m"]["score"]) == (0, 1)


def test_piped_output_is_a_few_plain_tables(runs):
    _, printed = runs[0]
    assert printed.count("Who was asked") == 4
    assert "\x1b" not in printed


def test_a_second_run_is_a_new_team_and_the_commands_of_both_work(runs):
    assert runs[0][0]["team"] != runs[1][0]["team"]
    for summary, printed in runs:
        commands = [shlex.split(line) for line in printed.splitlines() if line.startswith("  whonext ")]
        assert [command[1] for command in commands] == ["status", "explain", "dashboard"]
        assert commands[2][2:] == commands[0][2:]
        for program, *arguments in commands[:2]:
            shown = subprocess.check_output([Path(sys.executable).with_name(program), *arguments, "--json"], text=True)
            assert summary["team"] in shown


def test_the_single_models_stay_out_of_the_teams_log(runs):
    summary, _ = runs[0]
    with Team([Agent("any", call=str)], store=summary["store"], name=summary["team"]) as team:
        assert team.health()["episodes"] == summary["learning"]["tasks"] + summary["comparison"]["tasks"]


def test_a_file_that_is_no_store_is_left_alone(path):
    path.write_text("my notes")
    with pytest.raises(StoreError):
        demo(path, 1)
    assert path.read_text() == "my notes"


def test_no_tasks_is_refused_before_a_store_is_made(path):
    with pytest.raises(ConfigError, match="tasks must be"):
        demo(path, 0)
    assert not path.exists()
