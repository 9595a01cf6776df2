"""The keyless demo: three small local models, on this machine's CPU."""

import io

from rich.console import Console

from benchmarks.bench import Section
from benchmarks.page import table
from whonext.demo import run_demo
from whonext.demo.results import LEARNED


def measure(bench):
    summary = run_demo(Console(file=io.StringIO()), store=":memory:", seed=0, tasks=1 if bench.quick else None)
    found = summary["comparison"]
    rows = [
        [
            "**Learned routing**" if name == LEARNED else f"Always {summary['models'][name]}",
            f"{means['score']:.3f}",
            f"{1000 * means['cost']:.4f}",
            f"{means['net']:.3f}",
        ]
        for name, means in sorted(found["contenders"].items(), key=lambda item: -item[1]["net"])
    ]
    method = (
        f"What `whonext demo --seed 0` does: it learns from {summary['learning']['tasks']} generated tasks, and is "
        f"then frozen and tested on {found['tasks']}\nunseen ones. A call costs its time at "
        f"${summary['hourly_rate']:g} an hour, so the costs follow the machine. It took {summary['seconds']:.0f} s "
        "after loading."
    )
    headings = ["", "Score", "$ per 1,000 tasks", "Score − priced cost"]
    lead = f"The lead over the best single model is {found['margin']:.2f}, "
    lead += f"with a standard error of {found['margin_standard_error']:.3f}."
    return Section("The demo", "live", [method, table(headings, rows), lead])
