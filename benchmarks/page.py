"""docs/benchmarks.md: each part's section stands between its markers, and all other text is left alone."""

import os
import platform
import re
from pathlib import Path

from filelock import FileLock


def table(headings, rows, *, text_columns=1):
    rule = ["---" if column < text_columns else "--:" for column in range(len(headings))]
    return "\n".join("|" + "|".join(map(str, row)) + "|" for row in (headings, rule, *rows))


def signed(number):
    return f"{round(number, 1) + 0.0:+.1f}".replace("-", "−").replace("+0.0", "0.0")


def hardware():
    listing = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else None
    processor = named[1] if named else platform.processor() or platform.machine()
    return f"{processor}, {os.cpu_count()} cores, {platform.system()}, Python {platform.python_version()}"


def write_section(bench, part, section):
    start, end = f"<!-- {part}: written by python -m benchmarks -->", f"<!-- {part}: end -->"
    origin = f"The agents are {section.agents} (`--only {part}`)."
    if bench.quick:
        origin += " **This was a quick run: its figures mean little.**"
    page = bench.docs / "benchmarks.md"
    with FileLock(bench.cache / "page.lock"):  # parts may run side by side
        text = page.read_text(encoding="utf-8") if page.exists() else "# Benchmarks\n"
        if hardware() not in text.partition("<!--")[0]:  # the page's head names the usual machine
            origin += f" Measured on {hardware()}."
        written = "\n\n".join([start, f"## {section.title}", origin, *section.blocks, end])
        if start in text and end in text:
            text = text.partition(start)[0] + written + text.partition(end)[2]
        else:
            text += f"\n{written}\n"
        page.write_text(text, encoding="utf-8")
    return written
