import json

import pytest

from whonext import Agent, Chooser, Team
from whonext.core.errors import InputError
from whonext.learning.tables import import_table
from whonext.policies import QLearning, Sarsa

ROW = {"level": "group", "name": "qa", "state": {"size": 3}, "actions": {"b": {"value": 2.5}}}


def table(*rows, **fields):
    return {"whonext_table": 1, "rows": list(rows), **fields}


def scanner(store):
    return Chooser("scanner", ["a", "b"], store=store, group="qa", policy="sarsa", seed=0)


def test_an_export_imports_exactly():
    with scanner(":memory:") as chooser:
        for index in range(30):
            chooser.feedback(chooser.choose({"size": index % 3, "load": 0.123}).id, reward=index / 7)
        policy, other = chooser.policy, Sarsa()
    other.import_table(json.loads(json.dumps(policy.export_table())))
    assert other.export_table() == policy.export_table()
    assert str(other) == str(policy)


def test_an_imported_table_serves_survives_a_restart_and_can_be_undone(tmp_path):
    with scanner(tmp_path / "log.db") as chooser:
        chooser.feedback(chooser.choose({"size": 3}, actions=["a"]).id, reward=9)
        old = import_table(chooser, table(ROW))
        assert chooser.choose({"size": 3}, explore=False).action == "b"
    with scanner(tmp_path / "log.db") as chooser:
        assert chooser.choose({"size": 3}, explore=False).action == "b"
        chooser.releases.rollback(to=old)
        assert chooser.choose({"size": 3}, explore=False).action == "a"


def test_a_team_refuses_a_choosers_table():
    with Team([Agent("a", call=str)], store=":memory:", policy="sarsa") as team:
        with pytest.raises(InputError, match="a team has no group rows"):
            import_table(team, table(ROW))
        assert team.policy.table.rows == {}


def test_it_prints_each_action_and_keeps_text_on_its_line():
    policy = QLearning()
    odd = {"level": "fleet", "state": {"x": "\x1b[2J\n"}, "actions": {"[red]": {"value": -1, "visits": 1200}}}
    policy.import_table(table(odd, ROW))
    assert str(policy).splitlines() == [
        "q-learning: 2 rows",
        "level  name  state        action   value  visits",
        "group  qa    size=3       b        2.500       1",
        r"fleet        x=\x1b[2J\n  [red]   -1.000   1,200",
    ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "whonext_table"),
        (table(whonext_table=2), "newer"),
        (table(ROW, ROW | {"state": {"size": 3.0}}), r"same level, name and state - at `\$.rows\[1\]`"),
        (table(ROW, ROW | {"level": "galaxy"}), "galaxy"),
        (table(ROW | {"name": None}), "needs a name"),
        (table(ROW | {"name": "\ud800"}), "surrogate"),
        (table(ROW | {"state": {"size": float("inf")}}), "finite"),
        (table(ROW | {"actions": {"b": {"value": float("nan")}}}), "value"),
        (table(ROW | {"actions": {"b": {"value": "2.5"}}}), "got `str`"),
        (table(ROW | {"actions": {"b": {"value": 1, "visits": 0}}}), "at least one visit"),
        (table(ROW | {"actions": {"b": {"value": 1, "vists": 2}}}), "vists"),
        (table(ROW, members=[{"member": "a"}, {"member": "a"}]), "twice"),
    ],
)
def test_a_malformed_table_is_refused_whole(data, message):
    policy = QLearning()
    policy.import_table(table(ROW | {"name": "kept"}))
    before = policy.save()
    with pytest.raises(InputError, match=message):
        policy.import_table(data)
    assert policy.save() == before
