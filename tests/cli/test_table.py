import json

import pytest

from whonext import Chooser


@pytest.fixture
def fleet(whonext):
    for store, rewards in (("old.db", 20), ("new.db", 0)):
        with Chooser("scanner", ["[bold]deep", "quick"], store=whonext.folder / store, policy="sarsa", seed=0) as each:
            for index in range(rewards):
                each.feedback(each.choose({"language": "français"}).id, reward=index)
    return whonext


def test_it_prints_a_teams_table(whonext):
    whonext.configure("echo", top='policy = "q-learning"')
    whonext("feedback", whonext.json("run", "hello")["id"], "1")
    assert "$0.001" in whonext("table").stdout


def test_it_prints_one_level_with_names_as_they_are(fleet):
    printed = fleet("table", "--store", "old.db", "--level", "member", "--limit", "1").stdout
    assert all(text in printed for text in ("language=français", "[bold]deep", "and 1 more"))
    assert "fleet" not in printed


def test_a_table_moves_between_stores(fleet):
    fleet("table", "--store", "old.db", "--export", "table.json")
    assert "already exists" in fleet.error("table", "--store", "old.db", "--export", "table.json")
    assert "whonext rollback --to" in fleet("table", "--store", "new.db", "--import", "table.json").stdout
    assert fleet.json("table", "--store", "new.db") == json.loads(fleet.read("table.json"))


def test_a_malformed_file_changes_nothing(fleet):
    before = fleet.json("table", "--store", "old.db")
    for text, message in [
        ('{"whonext_table": 1, "rows": [', "not valid JSON"),
        ('{"whonext_table": 1, "rows": [], "rows": []}', "is there twice"),
        ('{"whonext_table": 1, "rows": [{"level": "fleet"}]}', "nothing was imported"),
    ]:
        fleet.write("bad.json", text)
        assert message in fleet.error("table", "--store", "old.db", "--import", "bad.json")
    assert fleet.json("table", "--store", "old.db") == before
    assert not any("import" in each["reason"] for each in fleet.json("snapshots", "--store", "old.db"))


def test_another_policy_has_no_table(whonext):
    whonext("run", "hello")
    assert "keeps no table" in whonext.error("table")
