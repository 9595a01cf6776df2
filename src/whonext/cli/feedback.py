"""`whonext feedback`: score one result, or a file of them."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from whonext.cli.options import CONFIGURED, Json, LogLocation
from whonext.cli.terminal import say, say_json
from whonext.core.errors import InputError
from whonext.core.scores import USER
from whonext.core.text import counted, full_stop

if TYPE_CHECKING:
    from whonext.datasets.scores import ScoreRow
    from whonext.learning.feedback import FeedbackInput
    from whonext.reports.reader import Log

NOT_RUN = {126: "could not be run", 127: "was not found", 130: "was interrupted"}  # as shells report them


def feedback(
    id: Annotated[
        str | None, Argument(help="A result's id, or a CSV or JSONL file with the columns id and score.")
    ] = None,
    score: Annotated[str | None, Argument(help="From 0 to 1.")] = None,
    run: Annotated[str | None, Option(metavar="NAME", help="A run's name or session id, in place of an id.")] = None,
    exit_status: Annotated[
        int | None, Option(metavar="N", help="A test command's `$?`, in place of a score: 0 scores 1, and others 0.")
    ] = None,
    reward: Annotated[
        float | None, Option(metavar="NUMBER", help="For a chooser: of any size, in place of a score.")
    ] = None,
    done: Annotated[bool, Option(help="For a chooser: whether its episode ends with this choice.")] = True,
    source: Annotated[str, Option(metavar="WHO", help="Who says so. `person` outranks every other source.")] = USER,
    step: Annotated[
        int | None, Option(metavar="N", help="Another of the task's replies, as `whonext review --json` numbers them.")
    ] = None,
    where: LogLocation = CONFIGURED,
    as_json: Json = False,
) -> None:
    """Score a result, now or days later."""
    from whonext.datasets.scores import is_from_log, parse_score, read_scores
    from whonext.learning.feedback import FeedbackInput, latest_in_run

    if (id is None and run is None) or (run is not None and score is not None):
        raise InputError("give a result's id, or a file, or --run with a run's name")
    id, score = (id or "", score) if run is None else ("", id)
    if [score, reward, exit_status].count(None) < 2:
        raise InputError("give either a score from 0 to 1, or --reward, or --exit-status")
    if exit_status in NOT_RUN:
        raise InputError(
            f"the exit status {exit_status} means that the command {NOT_RUN[exit_status]}; no score was stored"
        )
    score = score if exit_status is None else str(int(exit_status == 0))
    if score is not None or reward is not None:
        entry = FeedbackInput(
            id, reward if score is None else parse_score(score), source, score is None, done, step=step
        )
        with where.open() as log:
            if run is not None:
                last = latest_in_run(log.store, run, lambda call: where.name in (None, call.member))
                entry = entry._replace(id=last.id)
            return _store_one(log, entry, as_json, id or f"the run {run}")
    if run is not None:
        raise InputError("give the run's score from 0 to 1, or --exit-status")
    if not Path(id).exists():
        raise InputError(f"there is no file {id}; to score one result, give its id and a score from 0 to 1")
    if not done:
        raise InputError("--no-done is for one choice, and not for a file")
    if step is not None:
        raise InputError("--step is for one result, and not for a file")
    rows, blank = read_scores(Path(id), source)
    with where.open() as log:
        typed = [row for row in rows if not (row.of_results and is_from_log(row, log.explain, log.config.weights))]
        stored = _store_all(log, Path(id), typed)
    if as_json:
        return say_json({"new": stored, "repeated": len(rows) - stored, "blank": blank})
    others = {"already there": len(rows) - stored, "left blank": blank}
    return say(", ".join([f"Stored {counted(stored, 'score')}", *(f"{n:,} {w}" for w, n in others.items() if n)]) + ".")


def _store_one(log: Log, entry: FeedbackInput, as_json: bool, called: str) -> None:
    from whonext.learning.journal import add_feedback_to

    new, id, source = bool(add_feedback_to(log.store, [entry])), entry.id, entry.source
    what = "reward" if entry.unbounded else "score"
    episode = log.explain(id)
    while episode["next"] and (new or not episode["feedback"]):  # the score went to the episode's last choice
        episode = log.explain(episode["next"])
    of_step = [given for given in episode["step_feedback"] if given["step"] == entry.step]
    effective = next((given["source"] for given in of_step or episode["feedback"] if given["counts"]), None)
    if as_json:
        return say_json({"id": id, what: entry.score, "source": source, "new": new, "counts": effective == source})
    say(f"Stored {entry.score} for {called}." if new else f"{called} already had that {what}.")
    if effective is None and of_step:
        say("It was set aside, or another score of the same answer counts instead.")
    elif effective is None:
        say(f"That {what} was set aside, and does not count.")
    elif effective != source:
        say(f"The {what} from {effective!r} still counts instead. --source person outranks the others.")
    return None


def _store_all(log: Log, path: Path, rows: list[ScoreRow]) -> int:
    try:
        return log.feedback_many((row.id, row.score, row.source) for row in rows)
    except InputError as error:
        where = path if error.index is None else f"{path}, line {rows[error.index].line}"
        raise InputError(f"{where}: {full_stop(str(error))} No score was stored") from None
