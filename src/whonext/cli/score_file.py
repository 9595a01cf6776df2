"""Scores as people type them, alone or in a file."""

from __future__ import annotations

import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from whonext.core import scores
from whonext.core.errors import InputError
from whonext.core.scores import Score
from whonext.evaluation.lines import blame_line
from whonext.evaluation.rows import Columns, read_rows

COLUMNS = Columns({"id": ("id",), "score": ("score",), "source": ("source",)}, required=("id", "score"))

_SCORE = re.compile(r"(\+?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:e[+-]?[0-9]+)?)\s*(%?)", re.IGNORECASE)


class ScoreRow(NamedTuple):
    line: int
    id: str
    score: Score
    source: str


def parse_score(given: object) -> Score:
    """0.8, 0,8 or 80%. Between 0 and 1, a comma can only be the decimal mark."""
    if isinstance(given, str) and (found := _SCORE.fullmatch(unicodedata.normalize("NFKC", given).strip())):
        given = float(found[1].replace(",", ".")) / (100 if found[2] else 1)
    return scores.checked(given)


def read_scores(path: Path, source: str) -> tuple[list[ScoreRow], int]:
    """Each result's last score from each source, and how many rows had none: a blank is not a zero."""
    found: dict[tuple[str, str], ScoreRow] = {}
    blank = 0
    for row in read_rows(path, COLUMNS):
        if "score" not in row.cells:
            blank += 1
            continue
        with blame_line(path, row.line):
            if "id" not in row.cells:
                raise InputError("there is a score and no id")
            id, who = str(row.cells["id"]).strip(), str(row.cells.get("source", source)).strip().lower()
            found[id, who] = ScoreRow(row.line, id, parse_score(row.cells["score"]), who)
    return list(found.values()), blank
