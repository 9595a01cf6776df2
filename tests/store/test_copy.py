"""Copying and pruning, through the command."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import timedelta

import pytest

from tests.stage import Clock, agent, play
from whonext import InputError, Log, StoreError, Team, copy_store, prune
from whonext.learning import tailer
from whonext.store import copy, open_store
from whonext.store.postgres import Postgres


@pytest.fixture
def source(path, monkeypatch):
    """A store with rows in every table, and gaps in its positions."""
    monkeypatch.setattr(tailer, "SNAPSHOT_EVERY", 16)
    clock = Clock(1.5e9)
    for name in ("Zoë", "alpha", "Beta"):
        with Team([agent("a", max_cost=0.001)], store=path, name=name, clock=clock, baseline="a", daily_cap=9) as team:
            play(team, {"a": 0.7}, 100)
            team.run("nul \0 and ☃", "work")
        clock.now += 86_400
    prune(path, timedelta(days=2.5), clock=clock)
    open_store(path).database.write("INSERT INTO holds VALUES ('id', 'alpha', 0.1, 0.2, 4e9)")
    open_store(path).open_run("alpha run", 4e9, 0.5)
    return path


def whonext(*arguments, folder):
    command = [sys.executable, "-m", "whonext", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def contents(path):
    with closing(sqlite3.connect(path)) as file:
        tables = [name for (name,) in file.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return {table: sorted(file.execute(f"SELECT * FROM {table}")) for table in tables}


def test_a_store_goes_to_postgres_and_back_unchanged(source, postgres, postgres_server, tmp_path):
    done = whonext("store", "copy", source, postgres, folder=tmp_path)
    assert done.returncode == 0, done.stderr
    assert postgres_server.password not in done.stdout + done.stderr
    assert all(copy_store(postgres, tmp_path / "back.db").values())
    assert contents(tmp_path / "back.db") == contents(source)
    with Log(source, name="Zoë") as old, Log(postgres, name="Zoë") as new:
        assert new.policy.save() == old.policy.save()
    with Team([agent("a")], store=postgres, name="Zoë") as team:
        play(team, {"a": 1}, 1)
        assert team.health()["rated"] == 101


def test_a_target_that_is_not_empty_is_refused(source, postgres):
    Team([agent("a")], store=postgres).close()
    for old, new in ((source, postgres), (postgres, source), (source, source)):
        with pytest.raises(InputError, match="not empty"):
            copy_store(old, new)
    assert open_store(postgres).head() == 1


def test_a_copy_that_reads_back_differently_is_not_kept(source, postgres, monkeypatch):
    pages = copy._pages

    def lossy(database, table):
        return iter(()) if isinstance(database, Postgres) and table.name == "days" else pages(database, table)

    monkeypatch.setattr(copy, "_pages", lossy)
    with pytest.raises(StoreError, match="days read back differently"):
        copy_store(source, postgres)
    assert open_store(postgres).head() == 0


def test_the_command_prunes_the_store_of_the_config(postgres, tmp_path):
    with Team([agent("a")], store=postgres, clock=Clock(1.5e9)) as team:
        play(team, {"a": 1}, 5)
    (tmp_path / "whonext.toml").write_text(f'store = "{postgres}"\n')
    assert whonext("store", "prune", "--older-than", "90", folder=tmp_path).returncode == 1
    assert (
        json.loads(whonext("store", "prune", "--older-than", "90d", "--json", folder=tmp_path).stdout)["removed"] == 8
    )
