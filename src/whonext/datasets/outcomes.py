"""A recorded-outcomes file: what every agent answered, scored and cost on every task."""

from __future__ import annotations

import os
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from whonext.core.errors import InputError
from whonext.core.task import Reply
from whonext.core.text import label
from whonext.datasets.lines import blame_line, json_objects, read_lines
from whonext.datasets.totals import is_total, without_totals

DEFAULT_LIMIT = 5000
MAX_CHARACTERS = 2_000_000_000
NOT_RECORDED = "(not recorded)"  # a task or a reply with no text would be a failure
NO_REPLY_TEXT = "(the text of this reply was not recorded)"  # too long for a label, or all such replies would tie
NAMES_IN_A_FOLDER = ("outcomes.jsonl.gz", "outcomes.jsonl")

_Share = Annotated[float, Field(ge=0, le=1)]
_Tokens = Annotated[int, Field(ge=0, lt=2**53)]


class _RecordedReply(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    score: _Share
    cost: Annotated[float, Field(ge=0)]
    answer: Any = None
    judge: _Share | None = None
    check: _Share | None = None
    input_tokens: _Tokens | None = None
    output_tokens: _Tokens | None = None


class _RecordedTask(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    outcomes: Annotated[dict[str, _RecordedReply], Field(min_length=1)]
    task_type: str | None = None
    prompt: str | None = None


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The tables are indexed by task, then by agent."""

    agents: tuple[str, ...]
    prompts: tuple[str, ...]
    task_types: tuple[str | None, ...]
    score: NDArray[np.float64]
    cost: NDArray[np.float64]  # dollars
    replies: tuple[tuple[Reply, ...], ...]  # what a learner may see of a call; `raw` is the agent's column
    # None where the file has no such field, and NaN where one reply lacks it.
    judge: NDArray[np.float64] | None = None
    check: NDArray[np.float64] | None = None

    def __len__(self) -> int:
        return len(self.prompts)

    @property
    def best(self) -> int:
        """The agent with the best mean score, whatever it costs."""
        return int(self.score.mean(axis=0).argmax())

    def answer_value(self, weight: float) -> float:
        """The goal under which one call of the best-scoring agent is priced at `weight` of a perfect answer."""
        cost = float(self.cost[:, self.best].mean())
        if not cost:
            best = self.agents[self.best]
            raise InputError(f"the best agent, {best!r}, is free, so a weight can't price cost; give an answer value")
        return cost / weight


def load_outcomes(path: str | os.PathLike[str], limit: int | None = DEFAULT_LIMIT) -> Outcomes:
    """The first `limit` tasks of a .jsonl or .jsonl.gz file, or of a folder's outcomes.jsonl.gz."""
    file = Path(path)
    if file.is_dir():
        file = next((file / name for name in NAMES_IN_A_FOLDER if (file / name).exists()), file / NAMES_IN_A_FOLDER[0])
    rows: list[_RecordedTask] = []
    labels: set[str] = set()

    def may_be_total(record: tuple[int, dict[str, Any]]) -> bool:
        """A word that labels several rows is a task type, such as "sum"."""
        cells = [value for key, value in record[1].items() if key != "outcomes"]
        if not is_total(cells) or repr(cells) in labels:
            return False
        labels.add(repr(cells))
        return True

    records = json_objects(file, read_lines(file, MAX_CHARACTERS))
    for line, fields in islice(without_totals(records, may_be_total), limit):
        with blame_line(file, line):
            rows.append(_checked(fields, rows[0] if rows else None))
    if not rows:
        raise InputError(f"{file} has no tasks")
    agents = tuple(sorted(rows[0].outcomes))
    table = [[row.outcomes[agent] for agent in agents] for row in rows]
    return Outcomes(
        agents,
        prompts=tuple(row.prompt if row.prompt and row.prompt.strip() else NOT_RECORDED for row in rows),
        task_types=tuple(row.task_type for row in rows),
        score=np.array([[cell.score for cell in cells] for cells in table]),
        cost=np.array([[cell.cost for cell in cells] for cells in table]),
        replies=tuple(tuple(_reply(cell, column) for column, cell in enumerate(cells)) for cells in table),
        judge=_optional([[cell.judge for cell in cells] for cells in table]),
        check=_optional([[cell.check for cell in cells] for cells in table]),
    )


def _optional(values: list[list[float | None]]) -> NDArray[np.float64] | None:
    table = np.array(values, float)
    return None if np.isnan(table).all() else table


def _checked(fields: dict[str, Any], first: _RecordedTask | None) -> _RecordedTask:
    if "outcomes" not in fields:
        raise InputError('each line needs "outcomes", such as {"outcomes": {"small": {"score": 1, "cost": 0.002}}}')
    try:
        row = _RecordedTask.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{'.'.join(map(str, problem['loc']))}: {problem['msg'].lower()}") from None
    row.task_type = label(row.task_type, "task_type") if row.task_type else None
    if first is None:
        for agent in row.outcomes:
            label(agent, "an agent's name")
    elif odd := row.outcomes.keys() ^ first.outcomes.keys():
        raise InputError(f"every task needs the same agents as the first, and only one of them has {min(odd)!r:.60}")
    return row


def _reply(cell: _RecordedReply, column: int) -> Reply:
    text = "" if cell.answer is None else str(cell.answer)
    tokens = cell.input_tokens or 0, cell.output_tokens or 0
    return Reply(text or NO_REPLY_TEXT, cell.answer, cell.cost, *tokens, raw=column)
