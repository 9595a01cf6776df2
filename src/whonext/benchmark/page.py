"""A benchmark's report as one HTML file."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from whonext.benchmark.replay import wording as replayed
from whonext.benchmark.wording import CAVEAT, Report, headline, remarks, share, table
from whonext.core.errors import InputError
from whonext.core.text import money
from whonext.reports.html import document, html_table, note, safe
from whonext.runtime.files import replace_file

_MARK = "<!-- a whonext benchmark -->"


def check_path(path: Path) -> None:
    """Before anything is spent. Only an earlier report is replaced."""
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"can't write {path}, since {path.parent} is no folder that can be written to")
    if path.exists() and not (path.is_file() and _is_a_report(path)):
        raise InputError(f"{path} exists and is no benchmark's report, so it was left as it is; name another file")


def write(report: Report, path: Path) -> None:
    body = document(f"Benchmark: {report['name']}", (_verdicts if "sites" in report else _sections)(report))
    replace_file(path, f"{body}\n{_MARK}\n".encode(), private=False)


def _is_a_report(path: Path) -> bool:
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - 2 * len(_MARK)))
        return not size or _MARK.encode() in file.read()


def _opening(report: Report, found: str, sure: str) -> Iterator[str]:
    yield note(f"{report['time'][:10]}. {report['rows']:,} rows, which cost {money(report['cost'])} to run.")
    yield f'<p class="verdict" style="--tone: var(--first)"><b>{safe(found)}</b>{safe(sure)}</p><p>{safe(CAVEAT)}</p>'
    if said := remarks(report):
        yield f"<ul>{''.join(f'<li>{safe(each)}</li>' for each in said)}</ul>"


def _verdicts(report: Report) -> Iterator[str]:
    yield from _opening(report, *replayed.headline(report))
    yield "<h2>Call sites</h2>" + html_table(*replayed.table(report, report["sites"]))
    yield note(" ".join(replayed.caveats(report)))
    for site in report["sites"]:
        yield f"<h2>{safe(site['name'])}</h2><p>{safe(replayed.sentence(report, site))}</p>"
        if site["rows"]:
            yield html_table(*replayed.candidates_table(site))


def _sections(report: Report) -> Iterator[str]:
    yield from _opening(report, *headline(report))
    baseline = report["baseline"]
    if report["plans"]:
        yield "<h2>The best plans</h2>" + html_table(*table("Plan", report["plans"], wide=True))
        yield note(
            f"They were chosen and ranked on {report['chosen_on']:,} rows, and are measured here on the others. "
            "A plan asks its agents in turn, and stops when two agree or a reply passes the check."
        )
    yield "<h2>Each agent alone</h2>" + html_table(*table("Agent", report["agents"], wide=True))
    yield note(
        f"Comparisons are against {baseline}, on the same rows. A point is one hundredth of a full "
        "score. The ranges are paired 95% intervals. Per 1,000 is the cost of that many tasks like these, and Time is "
        "the median for one."
    )
    if len(report["by_type"]) > 1 and any(each["score"] is not None for each in report["agents"]):
        names = [each["name"] for each in report["agents"]]
        lines = [
            [kind, f"{each['rows']:,}", *(share(each["scores"][name]) for name in names)]
            for kind, each in report["by_type"].items()
        ]
        yield "<h2>Scores by type of task</h2>" + html_table(["Type", "Rows", *names], lines)
