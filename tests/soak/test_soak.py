"""The real gateway, through every fault at once. SOAK_SEED draws other traffic, and SOAK_ROUNDS lengthens the run."""

import itertools
import os
import time
from contextlib import closing

import pytest

from tests.postgres import Server
from tests.soak import app, providers
from tests.soak.books import Books
from tests.soak.clients import CLIENTS, MAX_TOKENS
from tests.soak.machines import Gateway, PostgresDatabase, SqliteFile
from tests.soak.protocols import APIS
from tests.soak.stages import CAUGHT, EVERY_FAULT, EVERY_RUN, SEED, TASKS, Soak
from whonext.core.records import JudgeCall
from whonext.core.store import DAY
from whonext.learning.tailer import SNAPSHOT_EVERY
from whonext.store import open_store

ROUNDS = int(os.environ.get("SOAK_ROUNDS", 1))
CAP = 20.0 + 20.0 * ROUNDS
APP_CAP = 8.0
RUN_LIMIT = 0.1  # dollars
CALL = providers.dollars(0, MAX_TOKENS)

pytestmark = pytest.mark.timeout(900 * ROUNDS)


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    if request.param == "sqlite":
        yield SqliteFile(tmp_path)
    else:
        with Server() as server:  # not the one that other tests share
            yield PostgresDatabase(server)


@pytest.fixture
def _one_day():
    """The cap is renewed at midnight, so a run that might cross it waits for it."""
    if (left := DAY - time.time() % DAY) < 300 * ROUNDS:
        time.sleep(left)


def _nearly_due_a_snapshot(location):
    """Entries that cost and teach nothing, so that a short run saves a snapshot for new workers to start from."""
    blank = JudgeCall(member="default", time=time.time(), id="none", cost=0.0)
    with closing(open_store(location)) as store, store.transaction():
        store.append_many([blank] * (SNAPSHOT_EVERY - TASKS))


def _configure(fake, store, folder, team, settings="", cap=CAP):
    config = f'store = "{store.location}"\ndaily_cap = {cap}\n{settings}\n{providers.agents(fake, team)}'
    (folder / "whonext.toml").write_text(config)


def _balanced(soak, statuses, folder, cap=CAP):
    """The books, once they are checked, and the ids of the replies that they lack."""
    clients, gateway, books = soak.clients, soak.gateway, Books(soak.store.location, folder)
    assert (gateway.process.returncode, len(statuses)) == (0, gateway.size)
    assert "Traceback" not in "".join(gateway.printed), "".join(gateway.printed)
    assert not any(ending == "internal_error" for _, ending in clients.seen)

    unlogged = books.check_requests(clients, soak.may_be_lost)
    books.check_learning(statuses)
    lost = books.check_spending(providers.bills(soak.fake), cap, soak.may_be_lost)
    assert soak.doomed <= lost.keys()
    # What stands for lost money is no blanket: each kill leaves at most the tasks then under way.
    most = len(gateway.killed) * (2 * CLIENTS + CAUGHT) * len(providers.TEAM) * CALL
    assert books.health["budget"]["unlogged"] <= most
    return books, unlogged


@pytest.mark.usefixtures("_one_day")
def test_the_books_balance_after_every_kind_of_fault(fake, store, tmp_path):
    fake.respond = providers.respond
    _configure(fake, store, tmp_path, providers.TEAM, f"seed = {SEED}")
    _nearly_due_a_snapshot(store.location)
    with Gateway(tmp_path) as gateway:
        soak = Soak(fake, store, gateway)
        for _ in range(ROUNDS):
            soak.traffic()
            soak.survive(store.full_disk)
            soak.survive(store.outage)
        for _ in range(ROUNDS):
            soak.kill_in_flight()
            soak.kill_in_an_outage()
        soak.end_the_runs()
        soak.reach_the_cap()
        soak.settle_scores()
        statuses = gateway.ask_each_worker("/v1/status")
    clients, (books, unlogged) = soak.clients, _balanced(soak, statuses, tmp_path)
    books.check_runs(clients.completed, soak.may_be_lost)
    books.check_scores(clients.acknowledged)

    # Every fault really happened.
    assert soak.faults_met() >= EVERY_FAULT
    assert sum(episode.ended == "cancelled" for episode in books.episodes.values()) == len(APIS) * ROUNDS
    assert unlogged
    assert clients.seen["feedback twice", "ok"]
    assert any(len(scores) > 1 for scores in clients.acknowledged.values())
    assert books.snapshots
    assert sum(map(sum, providers.bills(fake).values())) > CAP - 2
    # So did every protocol, on both sides, and every kind of run.
    assert {request.path for request in fake.requests} == {api.path for api in APIS.values()}
    assert {(task.api, task.stream) for task in clients.completed} == set(itertools.product(APIS, (False, True)))
    assert all(clients.seen[api, "broken"] and clients.seen[api, "store_unavailable"] for api in APIS)
    assert soak.runs_met() > EVERY_RUN
    assert sum(bool(each.run and each.after and each.returned is None) for each in books.episodes.values()) >= len(APIS)


@pytest.mark.usefixtures("_one_day")
def test_the_books_balance_with_shadow_calls_and_a_limit_on_runs(fake, store, tmp_path):
    fake.respond = providers.respond_alike
    # With a seed, each worker would shadow one task at a time.
    settings = f'baseline = "{providers.BASELINE}"\nshadow = true\ncompare = "number"\nmax_run_cost = {RUN_LIMIT}'
    _configure(fake, store, tmp_path, (*providers.TEAM, "patient"), settings)
    with Gateway(tmp_path) as gateway:
        soak = Soak(fake, store, gateway)
        clients, survivor = soak.clients, soak.survive_in_shadow()
        soak.kill_in_shadow()
        clients.send(clients.random_task()._replace(model="whonext") for _ in range(TASKS // 4))
        assert clients.send(clients.task(api=api, named=True) for api in APIS) == ["ok"] * len(APIS)
        greedy = soak.overspend_a_run()
        soak.prove_a_plan()
        soak.end_the_runs()
        soak.await_quiet()
        statuses = gateway.ask_each_worker("/v1/status")
    books, unlogged = _balanced(soak, statuses, tmp_path)
    books.check_runs(clients.completed, soak.may_be_lost)
    books.check_scores(clients.acknowledged)

    assert not unlogged
    assert RUN_LIMIT - CALL * 1.01 < sum(providers.bills(fake)[greedy, "steady"]) <= RUN_LIMIT
    steps = [(books.names[shadow.id], step) for shadow in books.shadows for step in shadow.steps]
    assert {step.agent for _, step in steps if not step.failure} == {*providers.TEAM, "patient"}
    assert {shadow.panel for shadow in books.shadows} == {True, False}
    assert any(step.failure and step.estimated for _, step in steps)
    assert any((name, step.agent, step.failure) == (survivor, "patient", None) for name, step in steps)
    assert {name for name, _ in steps} & {task.name for task in clients.completed if task.named}


@pytest.mark.usefixtures("_one_day")
def test_the_books_balance_for_an_app_with_several_sites_a_judge_handovers_and_retries(fake, store, tmp_path):
    fake.respond = app.respond
    _configure(fake, store, tmp_path, app.TEAM, f"max_run_cost = {RUN_LIMIT}\n{app.settings(fake)}", APP_CAP)
    _nearly_due_a_snapshot(store.location)
    with Gateway(tmp_path, 2) as gateway:
        soak = app.App(fake, store, gateway)
        soak.serve_on_every_worker()
        soak.hand_over_and_retry()
        soak.prove_every_site()
        soak.survive(store.outage)
        soak.await_quiet()
        soak.kill_in_flight()
        soak.serve_on_every_worker()
        greedy = soak.overspend_a_run()
        soak.spend_the_rest()
        soak.settle_scores()
        soak.await_quiet()
        listed = [each["data"] for each in gateway.ask_each_worker("/v1/sites")]
        statuses = gateway.ask_each_worker("/v1/status")
    clients, (books, _) = soak.clients, _balanced(soak, statuses, tmp_path, APP_CAP)
    books.check_ratings(clients.acknowledged)
    books.check_reports()
    sites, bills = books.check_sites(listed), providers.bills(fake)
    assert RUN_LIMIT - CALL * 1.01 < sum(bills[greedy, "steady"]) <= RUN_LIMIT
    assert sum(map(sum, bills.values())) > APP_CAP - 2

    # Each prompt was found to be a site, and a plan that was proven there served it.
    found = {name: clients.served[prompt] for name, prompt in app.PROMPTS.items()}
    assert len(sites.keys() & found.values()) == len(found)
    episodes = books.episodes.values()
    moved = {each.site for each in episodes if any(drawn.candidate for drawn in each.assignments)}
    assert moved >= {*found.values(), app.CODING}
    # The judge and people both had a say, and both the judge and the agents had faults.
    assert {verdict.outcome for verdict in books.verdicts} >= {"scored", "unreadable"}
    assert any(verdict.shadow and verdict.outcome == "scored" for verdict in books.verdicts)
    rated = {each.site for each in episodes if books.names[each.id] in clients.acknowledged}
    assert rated >= {found["prose"], found["loop"], app.CODING}
    assert clients.seen["feedback twice", "ok"]
    assert any(each.steps[0].failure and each.returned for each in episodes if each.steps), "no failover"
    # Runs were handed over and tried again.
    calls = [each for each in episodes if each.site == app.CODING]
    assert any(each.run.signal and each.agent != books.episodes[each.after].agent for each in calls)
    assert any(each.run.retry for each in calls)
    assert len(soak.serving) == gateway.size + len(gateway.killed)
    assert books.snapshots
