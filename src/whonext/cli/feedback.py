"""`whonext feedback`: score one result, or a file of them."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from whonext.cli.options import Config, Json, Name, Store
from whonext.cli.terminal import count, say, say_json
from whonext.core.errors import InputError
from whonext.core.scores import USER

if TYPE_CHECKING:
    from whonext.cli.score_file import Rating
    from whonext.reports.reader import Log


def feedback(
    id: Annotated[str, Argument(help="A result's id, or a CSV or JSONL file with the columns id and score.")],
    score: Annotated[str | None, Argument(help="From 0 to 1.")] = None,
    source: Annotated[str, Option(metavar="WHO", help="Who says so. `person` outranks every other source.")] = USER,
    config: Config = None,
    store: Store = None,
    name: Name = None,
    as_json: Json = False,
) -> None:
    """Score a result, now or days later."""
    from whonext.cli.find_log import find_log
    from whonext.cli.score_file import parse_score, read_ratings

    if score is not None:
        value = parse_score(score)
        with find_log(config, store, name) as log:
            new = log.feedback(id, value, source=source)
            counting = next((given["source"] for given in log.explain(id)["feedback"] if given["counts"]), None)
        if as_json:
            return say_json({"id": id, "score": value, "source": source, "new": new, "counts": counting == source})
        say(f"Stored {value} for {id}." if new else f"{id} already had that score.")
        if counting is None:
            say("That score was set aside, and does not count.")
        elif counting != source:
            say(f"The score from {counting!r} still counts instead. --source person outranks the others.")
        return None

    if not Path(id).exists():
        raise InputError(f"there is no file {id}; to score one result, give its id and a score from 0 to 1")
    ratings, blank = read_ratings(Path(id), source)
    with find_log(config, store, name) as log:
        stored = _store_all(log, Path(id), ratings)
    if as_json:
        return say_json({"new": stored, "repeated": len(ratings) - stored, "blank": blank})
    others = {"already there": len(ratings) - stored, "left blank": blank}
    return say(", ".join([f"Stored {count(stored, 'score')}", *(f"{n:,} {w}" for w, n in others.items() if n)]) + ".")


def _store_all(log: Log, path: Path, ratings: list[Rating]) -> int:
    try:
        return log.feedback_many((rating.id, rating.score, rating.source) for rating in ratings)
    except InputError as error:
        where = path if error.index is None else f"{path}, line {ratings[error.index].line}"
        raise InputError(f"{where}: {error}. No score was stored") from None
