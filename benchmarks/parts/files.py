"""Running a file of tasks, and running the same command again once it has finished."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.bench import Section
from benchmarks.page import table

AGENT = '[[agents]]\nname = "{0}"\ncall = "agents:answer"\ntypical_cost = {1}\n'
METHOD = """\
`whonext run tasks.csv --out results.csv` is timed twice, with start-up, two instant agents and expected answers.
The second run finds every result in the log. The target is a ratio of 0.1."""


def measure(bench):
    rows = 100 if bench.quick else 50_000
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "agents.py").write_text("def answer(task):\n    return str(len(task.text))\n")
        (folder / "whonext.toml").write_text(AGENT.format("small", 0.001) + AGENT.format("large", 0.002))
        tasks = (f"How long is question number {row}?,math,{32 + row % 3}\n" for row in range(rows))
        (folder / "tasks.csv").write_text("task,type,expected\n" + "".join(tasks))
        first, second = _timed(folder, f"{rows:,} run for"), _timed(folder, f"{rows:,} skipped")
    figures = [f"{rows:,}", f"{first:.1f}", f"{second:.1f}", f"{second / first:.3f}"]
    headings = ["Rows", "Running, s", "Resuming, s", "Ratio"]
    return Section("Resuming a file", "simulated", [METHOD, table(headings, [figures])])


def _timed(folder, summary):
    command = [sys.executable, "-m", "whonext", "run", "tasks.csv", "--out", "results.csv"]
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    if summary not in done.stderr:
        raise RuntimeError(f"the run ended with: {done.stderr}")
    return time.perf_counter() - start
