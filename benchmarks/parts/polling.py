"""What open dashboard pages cost a gateway that is serving as fast as it can."""

import os
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.bench import Section
from benchmarks.page import table
from benchmarks.proxies import servers
from benchmarks.proxies.load import Client, get

CONCURRENCY = 32
POLL = 2  # seconds, as in the page
METHOD = """\
One worker of `whonext serve --dashboard` serves rated requests at concurrency {concurrency}. A page is a client
that makes the Overview's requests, with no browser. Each row is the mean of {rounds} turns of {seconds} seconds.
The final load average was {load:.1f}."""
CASES = {"No page": (0, True), "One page": (1, True), "Four pages": (4, True), "One page that never rests": (1, False)}


def page(port, over, *, rests):
    """Returns how often it reloaded."""
    reloads = 0
    while not over.wait(POLL):
        if not (get(port, "/dashboard/api/head")["rest"] and rests):
            get(port, "/dashboard/api/members")
            get(port, "/dashboard/api/views/overview?member=default&polled=true")
            reloads += 1
    return reloads


def served(server, pages, rests, seconds):
    """Requests a second, the gateway's CPU seconds for each, and the pages' reloads."""
    over, before = threading.Event(), server.usage()
    with ThreadPoolExecutor(pages + 1) as threads:
        watching = [threads.submit(page, server.port, over, rests=rests) for _ in range(pages)]
        try:
            latencies, took = Client(server.port, servers.MODEL, 1).slice(CONCURRENCY, 10**9, seconds)
            used = server.usage().cpu_seconds - before.cpu_seconds
        finally:
            over.set()
    return len(latencies) / took, used / len(latencies), sum(each.result() for each in watching)


def measure(bench):
    rounds, seconds, cases = (1, 1, dict([*CASES.items()][:2])) if bench.quick else (2, 20, CASES)
    turns = {name: [] for name in cases}
    with tempfile.TemporaryDirectory() as temporary, servers.upstream(Path(temporary)) as upstream:
        for turn, name in enumerate(([*cases, *reversed(cases)] * rounds)[: rounds * len(cases)]):
            (folder := Path(temporary) / str(turn)).mkdir()
            with servers.whonext(folder, upstream.port, dashboard=True) as server:
                turns[name].append(served(server, *cases[name], seconds))
    found = {name: np.mean(each, axis=0) for name, each in turns.items()}
    rows = [
        [name, f"{rate:,.0f}", f"{rate / found['No page'][0]:.2f}", f"{1000 * cpu:.2f}" if cpu else "n/a", f"{loads:g}"]
        for name, (rate, cpu, loads) in found.items()
    ]
    figures = table(["Open", "Requests a second", "Ratio to no page", "CPU, ms a request", "Reloads a turn"], rows)
    method = METHOD.format(concurrency=CONCURRENCY, rounds=rounds, seconds=seconds, load=os.getloadavg()[0])
    return Section("Dashboard beside a gateway", "simulated", [figures, method])
