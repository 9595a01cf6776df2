"""What each interface takes with many call sites and a long log."""

import asyncio
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import many_prompts as app
from benchmarks.bench import Section
from benchmarks.page import table
from benchmarks.parts.scale import seconds
from benchmarks.proxies import servers
from benchmarks.proxies.wire import CHAT
from benchmarks.support_app.client import Client
from whonext.store import DEFAULT_STORE

METHOD = """\
Each store is of a shadowed app with two instant agents, in which a quarter of the sites have free text. Past the
first {played:,}, its episodes are copies. Times are milliseconds, as medians of {rounds} with traffic between
them. A command's include start-up. A request's is the mean CPU of {requests:,}, with its shadow calls."""

PAGES = ("/health", "/metrics", "/v1/sites", "/v1/status", "/v1/review")
VIEWS = ("overview", "releases", "review")
COMMANDS = ("sites", "status", "release", "review --json", "report --out {number}.html", "store forget --user {user}")


def measure(bench):
    sizes = [(2, 60), (4, 120)] if bench.quick else [(8, 60_000), (200, 60_000), (200, 1_000_000)]
    rounds, requests = (1, 10) if bench.quick else (3, 3000)
    columns = []
    for sites, episodes in sizes:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            shutil.copy(app.store_of(bench, sites, episodes), folder / DEFAULT_STORE)
            os.sync()  # or SQLite's first flush would wait for the whole copy
            asked = _requests(sites, 2 * requests)
            columns.append(
                _library(folder, asked[:requests], rounds)
                | _gateway(folder, asked[requests:], rounds)
                | _commands(folder, asked, rounds)
            )
    rows = [[name, *(_milliseconds(column[name]) for column in columns)] for name in columns[0]]
    headings = ["Interface", *(f"{sites} sites, {episodes:,} episodes" for sites, episodes in sizes)]
    method = METHOD.format(played=app.PLAYED, rounds=rounds, requests=requests)
    return Section("Many call sites", "simulated", [method, table(headings, rows)])


def _requests(sites, count):
    rng = random.Random("not those in the store")
    return [app.request(rng, sites) for _ in range(count)]


def _milliseconds(taken):
    return f"{1000 * taken:,.{1 if taken < 0.01 else 0}f}"


def _seconds(work, rounds, serve=lambda requests: None):
    """A request is served before each round, or a report would reuse the sums of the last."""
    times = []
    for number in range(rounds):
        serve([app.request(random.Random(), 1)])
        times.append(seconds(partial(work, number)))
    return median(times)


def _library(folder, requests, rounds):
    async def ask(some):
        for request in some:
            await team.achat(request)

    def serve(some):
        asyncio.run(ask(some))
        team.flush()

    def rate_next(_):
        for item in team.review(limit=1):
            app.rate(team, item)

    opening = _seconds(lambda _: app.team_in(folder).close(), rounds)
    with app.team_in(folder) as team:
        before = time.process_time()
        serve(requests)
        return {
            "Opening and closing a team": opening,
            "A request to `team.achat`": (time.process_time() - before) / len(requests),
            "`team.sites`": _seconds(lambda _: team.sites(), rounds, serve),
            "`team.summary`": _seconds(lambda _: team.summary(), rounds, serve),
            "`team.review`, and a rating": _seconds(rate_next, rounds, serve),
        }


def _gateway(folder, requests, rounds):
    with (
        servers.whonext(folder, None, dashboard=True, settings=app.CONFIG, prices={}) as gateway,
        closing(Client(gateway.port)) as client,
    ):

        def serve(some):
            for request in some:
                client.ask("POST", CHAT, request | {"model": servers.MODEL})

        before = gateway.usage().cpu_seconds
        serve(requests)
        times = {"A request to the gateway": (gateway.usage().cpu_seconds - before) / len(requests)}
        paths = {f"`{path}`": path for path in PAGES}
        paths |= {f"The dashboard's {view}": f"/dashboard/api/views/{view}?member=default" for view in VIEWS}
        for name, path in paths.items():
            times[name] = _seconds(lambda _, path=path: client.ask("GET", path), rounds, serve)
        return times


def _commands(folder, requests, rounds):
    def timed(command):
        def run(number):
            filled = command.format(number=number, user=requests[number]["user"])
            words = [sys.executable, "-m", "whonext", *filled.split()]
            subprocess.run(words, cwd=folder, check=True, capture_output=True, env=os.environ | servers.IMPORTS)

        return _seconds(run, rounds)

    return {f"`whonext {command.partition(' -')[0]}`": timed(command) for command in COMMANDS}
