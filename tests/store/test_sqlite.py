import sqlite3
import stat
from contextlib import closing

import pytest

from tests.stage import agent, failing
from whonext import Agent, Log, Reply, StoreError, Team


def everything_in(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def execute(path, statement):
    with closing(sqlite3.connect(path)) as file, file:
        file.execute(statement)


@pytest.mark.parametrize("exists", [False, True])
def test_the_file_is_private_to_its_owner(path, exists):
    if exists:
        path.touch(0o644)
    with Team([agent("a")], store=path) as team:
        team.run("x")
        assert {stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()} == {0o600}


def test_text_can_be_left_out(path):
    echo = Agent("echo", call=lambda task: Reply(task.text, answer=task.text))
    with Team([failing("down", ValueError("private matter")), echo], store=path, store_text=False) as team:
        result = team.run("private matter", explore=False)
    assert (result.text, result.steps[1].text) == ("private matter", "private matter")
    assert b"private" not in b"".join(everything_in(path.parent).values())


def test_a_large_offer_is_stored_once(path):
    with Team([agent(f"agent-number-{n}") for n in range(100)], store=path, policy="fixed") as team:
        ids = [team.run("x").id for _ in range(50)]
    assert path.read_bytes().count(b"agent-number-99") <= 3
    assert len(Log(path).explain(ids[-1])["steps"][0]["offered"]) == 100


def newer_store(path):
    Team([agent("a")], store=path).close()
    execute(path, "PRAGMA user_version = 999")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (newer_store, "newer whonext"),
        (lambda path: execute(path, "CREATE TABLE customers (name)"), "not a whonext store"),
        (lambda path: path.write_text("my notes\n" * 500), "not a whonext store"),
        (lambda path: path.write_text("x"), "not a whonext store"),
    ],
)
def test_a_file_that_is_not_ours_to_read_is_refused_untouched(path, make, cause):
    make(path)
    path.chmod(0o644)
    before = everything_in(path.parent)
    with pytest.raises(StoreError, match=cause):
        Team([agent("a")], store=path)
    assert everything_in(path.parent) == before
    assert stat.S_IMODE(path.stat().st_mode) == 0o644


def test_reading_a_missing_store_does_not_create_it(path):
    with pytest.raises(StoreError, match="no store at"):
        Log(path)
    assert not path.exists()
