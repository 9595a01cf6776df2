"""What is PostgreSQL's own: setting up, secrets, commit order, and a server that fails."""

import asyncio
import os
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.postgres import execute
from tests.server.gateways import eventually
from tests.stage import Notebook, agent, output_of, play, policy_of
from tests.store.test_contract import episode, feedback
from tests.store.wire import Wire
from whonext import BudgetExceeded, ConfigError, Log, StoreError, Team
from whonext.store import open_store, postgres_schema, shown


@pytest.fixture
def wire(postgres, postgres_server):
    with Wire(postgres, postgres_server.port) as wire:
        yield wire


def notebook(url):
    return Team([agent("a")], store=url, policy=Notebook())


def tables(url):
    return execute(url, "SELECT relname, xmin::text FROM pg_class WHERE relnamespace > 2200 ORDER BY 1")


def test_workers_that_start_together_set_up_and_migrate_once(postgres, monkeypatch):
    def start_together():
        with ThreadPoolExecutor(8) as threads:  # each URL has its own connections, as a process has
            for store in threads.map(open_store, [f"{postgres}?application_name=w{n}" for n in range(8)]):
                store.close()

    start_together()
    later = ("CREATE TABLE added (once integer)", "INSERT INTO added VALUES (1)")
    monkeypatch.setattr(postgres_schema, "MIGRATIONS", (*postgres_schema.MIGRATIONS, later))
    start_together()
    assert execute(postgres, "SELECT * FROM whonext.added, whonext.whonext_format") == [
        (1, len(postgres_schema.MIGRATIONS))
    ]


def newer(url):
    open_store(url).close()
    execute(url, "UPDATE whonext.whonext_format SET format = 999")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (newer, "newer whonext"),
        (lambda url: execute(url, "CREATE SCHEMA whonext; CREATE TABLE whonext.log (a text)"), "not a whonext store"),
    ],
)
def test_a_schema_that_is_not_ours_to_read_is_refused_untouched(postgres, make, cause):
    make(postgres)
    before = tables(postgres)
    with pytest.raises(StoreError, match=cause):
        notebook(postgres)
    assert tables(postgres) == before


def test_reading_a_missing_store_does_not_create_it(postgres):
    before = tables(postgres)
    with pytest.raises(StoreError, match="no store at"):
        Log(postgres)
    assert tables(postgres) == before


def test_stores_share_a_database_with_each_other_and_with_other_tables(postgres):
    execute(postgres, "CREATE TABLE public.log (theirs text)")
    with notebook(postgres.replace("postgresql:", "postgres:")) as one, notebook(f"{postgres}?schema=two") as two:
        one.run("x")
        assert (one.health()["episodes"], two.health()["episodes"]) == (1, 0)
    assert execute(postgres, "SELECT * FROM public.log") == []


def test_a_database_that_cannot_hold_all_text_is_refused(postgres, postgres_server):
    with pytest.raises(StoreError, match="UTF8"):
        open_store(postgres_server.new_database("ENCODING LATIN1 TEMPLATE template0"))


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://whonext:hunter2@{server}/postgres",
        "postgresql://whonext@{server}/postgres?password=hunter2",
        "postgresql://whonext@{server}/postgres?password=a&hunter2",
        "postgresql://whonext:hunter2%zz@{server}/postgres",
        "postgresql://whonext:a@hunter2@{server}/postgres",
        "postgresql://whonext:1/hunter2@{server}/postgres",
        "postgresql://whonext:hunter2?a@{server}/postgres",
        "postgresql://127.0.0.1:hunter2/postgres",
        "postgresql://whonext:hunter2@{server}/postgres?timeout=soon",
        "postgresql+psycopg://whonext:hunter2@{server}/postgres",
        "postgresql:/whonext:hunter2@{server}/postgres",
        "host=127.0.0.1 password=hunter2",
    ],
)
def test_no_error_shows_the_password(postgres, postgres_server, form, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level("DEBUG")
    url = form.format(server=f"127.0.0.1:{postgres_server.port}")
    with pytest.raises((StoreError, ConfigError)) as raised:
        notebook(url)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value)) + caplog.text
    assert not list(tmp_path.iterdir())


def test_an_open_store_does_not_show_its_password(postgres, postgres_server):
    with notebook(postgres) as team:
        database = team._journal.store.database
        assert postgres_server.password not in repr((team, team.health(), vars(database), vars(database._pool)))
    assert shown(f"{postgres}?sslpassword=x") == postgres.replace(f":{postgres_server.password}", "")


def test_the_missing_driver_is_named(postgres, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "whonext.store.postgres", raising=False)
    with pytest.raises(ConfigError, match=r"the postgres extra"):
        open_store(postgres)
    assert output_of("import sys, whonext; whonext.Team, whonext.prune; print('psycopg' in sys.modules)") == "False"


def test_a_slow_commit_is_not_overtaken_and_skipped(postgres):
    """With a bare sequence the quick writer commits first, and the reader moves past the slow one's entry for ever.

    With no lock, ours would give the two the same position.
    """
    slow, quick, reader = (open_store(f"{postgres}?application_name={name}") for name in ("slow", "quick", "reader"))
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
    with ThreadPoolExecutor(1) as thread:
        with slow.transaction():
            slow.append(feedback("slow"))
            overtaking = thread.submit(quick.append, feedback("quick"))
            eventually(lambda: overtaking.done() or execute(postgres, waiting) == [(1,)])
            seen = reader.read("team", 0, 10)
        overtaking.result()
    seen += reader.read("team", seen[-1].position if seen else 0, 10)
    assert [entry.id for _, entry in seen] == ["slow", "quick"]


def test_a_score_that_many_workers_send_at_once_is_learned_once(postgres):
    teams = [notebook(f"{postgres}?application_name=w{n}") for n in range(4)]
    ids = [teams[0].run("x").id for _ in range(30)]
    with ThreadPoolExecutor(4) as threads:
        assert sum(threads.map(lambda team: sum(team.feedback(id, 1) for id in ids), teams)) == 30
    assert all(team.policy.learned == [[id, 1] for id in ids] for team in teams)


@pytest.mark.parametrize("delay", [0, 0.2])
def test_a_commit_whose_reply_is_lost_is_not_doubled(wire, delay):
    with notebook(wire.url) as team:
        team.run("first")
        wire.commit_delay = delay
        id = team.run("second").id
        assert team.unsaved
        team.run("third")
        wire.commit_delay = delay
        with pytest.raises(StoreError, match="may or may not"):
            team.feedback(id, 1)
        assert team.feedback(id, 1) is False
        assert (policy_of(team).learned, team.health()["episodes"]) == ([[id, 1]], 3)


def test_tasks_are_served_while_the_server_is_down_and_logged_when_it_is_back(postgres, postgres_server):
    with notebook(postgres) as team:
        first = team.run("x").id
        postgres_server.restart()
        assert team.feedback(first, 1)  # on a connection that died meanwhile
        postgres_server.stop()
        second = team.run("x").id
        with pytest.raises(StoreError) as raised:
            team.feedback(second, 1)
        assert postgres_server.password not in f"{raised.value}{team.health()}"
        postgres_server.start()
        assert team.feedback(second, 1)
        assert team.policy.learned == [[first, 1], [second, 1]]


def test_a_silent_server_is_waited_for_once_and_never_on_the_event_loop(wire):
    async def serve(team):
        await asyncio.sleep(0.3)  # so that the knowledge is due for a look
        tasks = asyncio.gather(*(team.arun("x", "work") for _ in range(4)))
        await asyncio.sleep(0.3)
        assert team._journal.store.database._pool._silence is None  # the loop ran while the store was still waiting
        await tasks

    with notebook(wire.url) as team:
        team.run("x", "work")
        wire.flowing.clear()
        asyncio.run(serve(team))
        started = time.monotonic()
        for _ in range(20):
            team.run("x", "work")
        assert time.monotonic() - started < 10  # and not 1.5 s each
        wire.flowing.set()
        eventually(lambda: team._journal.store.database._pool._silence is None)
        team.run("x", "work")
        assert team.health()["episodes"] == 26


def test_an_event_loop_never_talks_to_the_server(postgres, monkeypatch):
    async def serve(team):
        for _ in range(3):
            result = await team.arun("x", "work", id=f"id{time.time()}", expected="a")
            await team.afeedback(result.id, 0.5)
            turns = [{"role": role, "content": "a"} for role in ("user", "assistant", "user")]
            await team.achat({"messages": turns}, "work")

    from whonext.store.postgres_pool import Connection

    with Team([agent("a", max_cost=0.01)], store=postgres, daily_cap=1) as team, monkeypatch.context() as patch:
        threads, wait = set(), Connection.wait
        patch.setattr(Connection, "wait", lambda *a, **k: threads.add(threading.get_ident()) or wait(*a, **k))
        asyncio.run(serve(team))
        assert threads
        assert threading.get_ident() not in threads


def test_a_frozen_worker_loses_its_turn(postgres):
    frozen, other = open_store(f"{postgres}?timeout=0.3"), open_store(postgres)

    def freeze():
        with frozen.transaction():
            frozen.append(episode("frozen"))
            other.append(episode("other"))

    with pytest.raises(StoreError):
        freeze()
    assert [entry.id for _, entry in frozen.read("team", 0, 10)] == ["other"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork() here")
def test_a_forked_child_has_connections_of_its_own(postgres):
    code = """
        import os, sys
        from tests.stage import agent, play
        from whonext import Team
        team = Team([agent("a")], store=sys.argv[1])
        play(team, {"a": 1}, 5)
        child = os.fork()
        play(team, {"a": 1}, 30)
        if not child:
            team.close()
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
        print(team.health()["rated"])
    """
    assert output_of(code, postgres) == "65"


def test_many_members_share_a_few_connections_and_close_them(postgres):
    count = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'whonext' AND datname = current_database()"
    teams = [Team([agent("a")], store=postgres, name=f"t{n}", policy="fixed") for n in range(20)]
    with ThreadPoolExecutor(20) as threads:
        list(threads.map(lambda team: play(team, {"a": 1}, 3), teams))
    assert execute(postgres, count)[0][0] <= 5
    for team in teams:
        team.close()
    eventually(lambda: execute(postgres, count) == [(0,)])


def test_a_cap_holds_for_all_workers(postgres):
    def spend(n):
        url, served = f"{postgres}?application_name=w{n}", 0
        with Team([agent("a", 0.01, max_cost=0.01)], store=url, daily_cap=0.4, clock=lambda: 1.8e9 + 50_000) as team:
            while True:
                try:
                    served += bool(team.run("x", "work"))
                except BudgetExceeded:
                    return served

    with ThreadPoolExecutor(6) as threads:
        assert sum(threads.map(spend, range(6))) == 40


def test_a_release_is_changed_once_and_reaches_all_workers(postgres):
    def worker(n):
        return Team([agent("old"), agent("new")], store=f"{postgres}?application_name=w{n}", baseline="old")

    with ThreadPoolExecutor(4) as threads:
        teams = list(threads.map(worker, range(4)))
    teams[0].releases.promote()
    assert {team.releases.current()["share"] for team in teams} == {0.5}
    output_of("import sys, whonext; whonext.Log(sys.argv[1]).releases.rollback()", postgres)
    time.sleep(0.3)  # other processes' entries are looked for four times a second
    assert {team.run("x", "work").release for team in teams for _ in range(10)} == {"baseline"}
    assert [each["reason"] for each in teams[3].releases.history()] == ["start", "promote", "rollback"]
