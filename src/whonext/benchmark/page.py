"""A benchmark's report as one HTML file."""

from __future__ import annotations

import os
from pathlib import Path

from whonext.benchmark.blocks import blocks_of
from whonext.benchmark.wording import Report
from whonext.core.errors import InputError
from whonext.reports.html import document, html_of
from whonext.runtime.files import replace_file

_MARK = "<!-- a whonext benchmark -->"


def check_path(path: Path) -> None:
    """Before anything is spent. Only an earlier report is replaced."""
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"can't write {path}, since {path.parent} is no folder that can be written to")
    if path.exists() and not (path.is_file() and _is_a_report(path)):
        raise InputError(f"{path} exists and is no benchmark's report, so it was left as it is; name another file")


def write(report: Report, path: Path) -> None:
    body = document(f"Benchmark: {report['name']}", map(html_of, blocks_of(report, wide=True)))
    replace_file(path, f"{body}\n{_MARK}\n".encode(), private=False)


def _is_a_report(path: Path) -> bool:
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - 2 * len(_MARK)))
        return not size or _MARK.encode() in file.read()
