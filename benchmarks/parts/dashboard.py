"""How the dashboard's views load as the log grows."""

import time

import numpy as np

from benchmarks.bench import Section
from benchmarks.big_store import SECONDS_A_TASK, START, TYPES, big_store
from benchmarks.page import table
from whonext.reports.views import VIEWS, DashboardService, Filters

METHOD = """\
The stores are those of [Scale](#a-long-log), in the system's file cache. A first load also opens the store and
restores the policy. Figures are medians of {rounds} rounds, and the target is a ratio under 3."""


def cases(episodes):
    halfway = START + episodes * SECONDS_A_TASK / 2
    return [
        *((view, view, Filters()) for view in VIEWS),
        ("overview, of the later half", "overview", Filters(since=halfway)),
        ("learning, of one type", "learning", Filters(task_type=TYPES[7])),
        ("decisions, a search that finds nothing", "decisions", Filters(search="no such words")),
    ]


def load(path, view, filters):
    """Seconds for the first load and for a repeat."""
    start = time.perf_counter()
    with DashboardService(path) as board:
        board.view(view, None, filters)
        loaded = time.perf_counter()
        board.view(view, None, filters)
        return loaded - start, time.perf_counter() - loaded


def loading(stores, rounds):
    rows = []
    for pair in zip(*map(cases, stores), strict=True):
        asked = [(path, view, filters) for path, (_, view, filters) in zip(stores.values(), pair, strict=True)]
        small, large = np.median([[load(*each) for each in asked] for _ in range(rounds)], axis=0)
        cells = [(f"{1000 * a:,.0f}", f"{1000 * b:,.0f}", f"{b / a:.1f}") for a, b in zip(small, large, strict=True)]
        rows.append([pair[0][0], *cells[0], *cells[1]])
    few, many = (f"{size:,}" for size in stores)
    return table(
        ["View", f"First, ms at {few}", f"At {many}", "Ratio", f"Repeat, ms at {few}", f"At {many}", "Ratio"], rows
    )


def measure(bench):
    sizes, rounds = ((40, 200), 1) if bench.quick else ((10_000, 1_000_000), 5)
    stores = {size: big_store(bench, size) for size in sizes}
    return Section("Dashboard", "simulated", [METHOD.format(rounds=rounds), loading(stores, rounds)])
