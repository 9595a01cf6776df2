"""PostgreSQL: scores a second beside bare inserts, gateway workers behind a slow network, and a long log."""

import json
import random
import sqlite3
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import psycopg

from benchmarks import big_store
from benchmarks.bench import Section
from benchmarks.page import table
from benchmarks.parts.scale import afresh
from benchmarks.proxies import servers
from benchmarks.proxies.load import Client
from tests.postgres import Server, execute
from tests.store.wire import Wire
from whonext import Agent, Chooser, Team
from whonext.store import open_store
from whonext.store.copy import TABLES

ACTIONS = ("a", "b", "c", "d")
MEMBERS = 50
TARGET = 10_000

WORKERS, CONCURRENCY, LAG = 4, 32, 0.002

SCORES = """\
PostgreSQL {version} runs on loopback, and flushes each commit. One process stores and learns scores, singly or
{batch:,} at once. The fleet has {members} members. Figures are medians of {rounds} rounds. The target for batches
is {target:,} a second."""

GATEWAY = f"""\
{WORKERS} gateway workers serve {CONCURRENCY} connections, with every request rated and logged. A relay delays the
database's traffic."""

LONG_LOG = """\
A fresh process runs and rates {tasks:,} tasks in turn, on the stores of [Scale](#scale)."""


def scorer(members, act, rng):
    def prepare(count):
        return [(act(rng.choice(members)), float(rng.random() < 0.7)) for _ in range(count)]

    def store(batches):
        before = learned()
        start = time.perf_counter()
        for batch in batches:
            members[0].feedback_many(batch)
        act(members[0])  # a policy may put off part of its learning until it is asked
        seconds = time.perf_counter() - start
        assert learned() - before == sum(map(len, batches))
        return seconds

    def learned():  # without catching up, which would hide what was left undone
        return sum(tally.rated for tally in members[0]._journal.replica._tailer.learned.aggregates.values())

    return prepare, store


def bare(connection, rng):
    connection.execute("CREATE TABLE bare (LIKE whonext.log INCLUDING ALL)")
    positions = iter(range(1, 10**9))

    def row():
        id, now = f"{int(time.time() * 1000):011x}{rng.getrandbits(64):016x}", time.time()
        body = json.dumps({"member": "team", "time": now, "id": id, "source": "user", "score": 1.0})
        return next(positions), "team", "team", "feedback", id, None, now, 0.0, body

    def store(batches):
        start = time.perf_counter()
        for batch in batches:
            connection.cursor().executemany(f"INSERT INTO bare VALUES ({', '.join(['%s'] * 9)})", batch)
            connection.commit()
        return time.perf_counter() - start

    return lambda count: [row() for _ in range(count)], store


def scores(bench, server):
    rounds, batch, singles = (1, 50, 5) if bench.quick else (5, 1000, 200)
    rng = random.Random(0)
    with ExitStack() as stack:
        url = server.new_database()
        agents = [Agent(name, call=lambda task: "reply", typical_cost=0.001, timeout=None) for name in ACTIONS]
        team = stack.enter_context(Team(agents, store=url, max_steps=1, seed=0))
        fleet = [
            stack.enter_context(Chooser(f"member-{n}", ACTIONS, store=url, group=f"group-{n % 5}", seed=n))
            for n in range(MEMBERS)
        ]
        contenders = {
            "Bare inserts": bare(stack.enter_context(psycopg.connect(url)), rng),
            "A team": scorer([team], lambda each: each.run("a task", rng.choice("xy")).id, rng),
            "A fleet of choosers": scorer(fleet, lambda each: each.choose({"size": rng.choice("smlx")}).id, rng),
        }
        rates = {name: ([], []) for name in contenders}
        for _ in range(rounds):
            for name, (prepare, store) in contenders.items():
                rates[name][0].append(batch / store([prepare(batch)]))
                rates[name][1].append(singles / store([[one] for one in prepare(singles)]))
        version = execute(url, "SHOW server_version")[0][0].split()[0]
    median, floor = statistics.median, statistics.median(rates["Bare inserts"][0])
    rows = [
        [name, f"{median(many):,.0f}", f"{min(many):,.0f}", f"{median(many) / floor:.2f}", f"{median(one):,.0f}"]
        for name, (many, one) in rates.items()
    ]
    headings = ["Writer", "Batched, a second", "Slowest round", "Ratio to bare", "Single calls, a second"]
    method = SCORES.format(version=version, members=MEMBERS, rounds=rounds, batch=batch, target=TARGET)
    return [method, table(headings, rows)]


def gateway(bench, server, lag):
    """A row of the table. Each round connects anew, since a connection stays with the worker that accepted it."""
    rounds, count, seconds = (1, CONCURRENCY, 1) if bench.quick else (5, 10**6, 3)
    url = server.new_database()
    with tempfile.TemporaryDirectory() as temporary, ExitStack() as stack:
        folder = Path(temporary)
        (folder / "upstream").mkdir()
        upstream = stack.enter_context(servers.upstream(folder / "upstream"))
        store = stack.enter_context(Wire(url, server.port, lag)).url + "&timeout=10" if lag else url
        with servers.whonext(folder, upstream.port, "--store", store, "--workers", str(WORKERS)) as ours:
            client = Client(ours.port, servers.MODEL, rate_every=1)
            client.slice(CONCURRENCY, count, seconds)
            before = ours.usage()
            slices = [client.slice(CONCURRENCY, count, seconds) for _ in range(rounds)]
            cpu = ours.usage().cpu_seconds - before.cpu_seconds
        servers.check_log(folder, client.sent, client.rated, url)
    latencies = [each for some, _ in slices for each in some]
    rate = len(latencies) / sum(took for _, took in slices)
    milliseconds = statistics.median(latencies), cpu / len(latencies)
    return [f"{1000 * lag:g}", f"{rate:,.0f}", *(f"{1000 * each:.1f}" for each in milliseconds)]


def loaded(server, path):
    """The URL of a copy of a SQLite store. COPY is much quicker than `whonext copy`, which checks every row."""
    url = server.new_database()
    open_store(url).close()
    with closing(sqlite3.connect(path)) as source, psycopg.connect(url) as target:
        for each in TABLES:
            with target.cursor().copy(f"COPY whonext.{each.name} ({each.columns}) FROM STDIN") as copy:
                for row in source.execute(f"SELECT {each.columns} FROM {each.name}"):
                    copy.write_row(row)
    execute(url, "ANALYZE")
    execute(url, "CHECKPOINT")  # or it would be written during the timing
    return url


def long_log(bench, server):
    sizes, tasks = ((30, 60), 20) if bench.quick else ((100_000, 1_000_000), 2000)
    rows = []
    for episodes in sizes:
        url = loaded(server, big_store.big_store(bench, episodes))
        run = afresh(url, len(big_store.agents()), len(big_store.TYPES), tasks, None)
        times = run["waits"][0], run["waits"][1], run["start"], run["status"]
        rows.append([f"{episodes:,}", *(f"{1000 * each:,.1f}" for each in times)])
        server.drop_database(url)
    headings = ["Episodes", "A task and its rating, ms", "99.9%, ms", "Start-up, ms", "`status`, ms"]
    return [LONG_LOG.format(tasks=tasks), table(headings, rows)]


def measure(bench):
    headings = ["Delay each way, ms", "Rated requests a second", "Median completion, ms", "Gateway CPU, ms a request"]
    with Server(fsync=True) as server:
        blocks = scores(bench, server)
        blocks += (
            GATEWAY,
            table(headings, [gateway(bench, server, lag) for lag in ([LAG] if bench.quick else [0, LAG])]),
        )
        blocks += long_log(bench, server)
    return Section("PostgreSQL", "simulated", blocks)
