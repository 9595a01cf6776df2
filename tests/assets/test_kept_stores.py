"""Stores that earlier code wrote must stay whole. Their folds and kept snapshots are users' data, and no cache."""

import json
import lzma
import sqlite3
from contextlib import closing
from typing import get_args

import pytest

from tests.assets import members
from tests.assets.members import FOLDER, OLD_QUERY, OLD_STATE, OLD_TYPE
from tests.stage import Clock
from whonext import Log, StoreError, copy_store
from whonext.core.store import Kind
from whonext.learning import learned
from whonext.policies.bayesian import policy as bayesian
from whonext.store.sqlite_file import FORMAT

KEPT = sorted(file.stem for file in FOLDER.glob("*.json"))
CURRENT = f"format-{FORMAT}"


def unpacked(kept, path):
    path.write_bytes(lzma.decompress((FOLDER / f"{kept}.db.xz").read_bytes()))
    return json.loads((FOLDER / f"{kept}.json").read_text())


def check_learning(store, expected, name):
    assert members.beliefs(store, name) == pytest.approx(expected["beliefs"][name], abs=0.05)
    with Log(store, name=name) as log:
        learner, scope = learned.learner_key(log.policy), log.config.scope
        assert log.store.fold(scope, learner), "its fold is no longer found, so the policy starts from the horizon"
        assert all(adopted.learner == learner for _, adopted in log.store.latest(scope, "adoption", 100))
        assert not [
            problem for problem in log.health()["problems"] if "damaged" in problem or "learned from" in problem
        ]


@pytest.mark.parametrize("where", ["sqlite", "postgres"])
@pytest.mark.parametrize("kept", KEPT)
def test_a_kept_store_is_whole_and_serves(kept, where, path, request):
    expected, store = unpacked(kept, path), path
    if where == "postgres":
        copy_store(path, store := request.getfixturevalue("postgres"))
    for name in expected["ids"]:
        assert members.records(store, name, expected["ids"][name]) == expected["records"][name]
        check_learning(store, expected, name)
        with Log(store, name=name) as log:
            health, money = log.health(), log.summary().money if log.config.kind == "team" else None
        assert money is None or (money.tasks, money.spent) == (health["tasks"], pytest.approx(health["spent"]))

    clock = Clock(expected["time"])
    with members.desk(store, clock) as team:
        assert team.health()["budget"]["spent_today"] == pytest.approx(expected["spent_today"])
        assert team.releases.current()["serial"] == expected["records"]["desk"]["release"]["serial"]
        team.releases.end_test()
        results = [team.run("A new question", OLD_TYPE, explore=False) for _ in range(20)]
        assert {result.agent for result in results if result.release == "learned"} == {"large"}
        team.flush()
        assert team.health()["rated"] == expected["records"]["desk"]["totals"]["rated"] + 20
    with members.chooser("scanner", store, clock) as scanner:
        choice = scanner.choose(OLD_STATE, explore=False)
        assert (choice.action, scanner.feedback(choice.id, 1)) == ("deep", True)
    with members.ranker(store, clock) as ranker:
        assert ranker.rank(OLD_QUERY, explore=False).tools[0] == "hxq"


@pytest.mark.parametrize("name", ["proven", "proving", "sums"])
def test_a_plan_from_under_the_earlier_rules_goes_back_to_shadow_and_is_tested_first(name, path):
    clock = Clock(unpacked("format-2", path)["time"])
    with Log(path, name=name) as log:
        before, spent = log.releases.current()["evidence"], log.health()["spent_on_shadow"]
        assert before["paired"]["spent"] == pytest.approx(spent, abs=0.02)
        assert len(log._journal.replica.peek().totals(name).rollouts.at("").table.rows) >= 70
    with members.shadowed(path, clock, name) as team:
        release = team.releases.current()
        assert (release["share"], release["testing"]["agents"], "earlier rules" in release["why"]) == (
            0,
            ["small"],
            True,
        )
        assert release["evidence"]["saved"]["mean"] == pytest.approx(before["saved"]["mean"])
        agents = []
        for number in (number for number in range(1000, 1200) if number % 50 != 7):
            agents.append(team.run(str(number), "math").agent)
            team.flush()
        assert (set(agents[:100]), team.releases.current()["share"], team.health()["ok"]) == ({"large"}, 0.95, True)


def test_a_saving_in_a_fold_of_format_2_is_kept(path):
    unpacked("format-2", path)
    with Log(path, name="proven") as log:
        money = log.summary().money
    assert money.saved.low < money.saved.mean == pytest.approx(0.01 * money.tasks - money.spent)


def test_a_proof_in_a_fold_goes_on_serving(path):
    clock = Clock(unpacked(CURRENT, path)["time"])
    with members.shadowed(path, clock, "proven") as team:
        assert "small" in {team.run(str(number), "math").agent for number in range(1000, 1005)}


def test_the_current_format_is_kept_with_every_kind_of_entry(path):
    unpacked(CURRENT, path)
    with closing(sqlite3.connect(path)) as database:
        assert {kind for (kind,) in database.execute("SELECT kind FROM log")} == set(get_args(Kind))
    assert (FOLDER / f"{CURRENT}.db.xz").stat().st_size < 300_000


@pytest.mark.parametrize(("module", "constant"), [(learned, "SNAPSHOT_FORMAT"), (bayesian, "FORMAT")])
def test_a_new_shape_of_saved_state_without_a_migration_is_noticed(module, constant, path, monkeypatch):
    expected = unpacked(CURRENT, path)
    monkeypatch.setattr(module, constant, getattr(module, constant) + 1)
    with pytest.raises((AssertionError, StoreError, ValueError)):
        check_learning(path, expected, "desk")
