"""`whonext set-aside`: unlearn the scores of a broken judge."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Annotated

from typer import Option

from whonext.cli.options import Config, Json, Name, Store, Why
from whonext.cli.terminal import count, note, say_json, say_wrapped
from whonext.cli.times import parse_time
from whonext.core.scores import JUDGE


def set_aside(
    start: Annotated[
        str,
        Option("--from", metavar="TIME", help="An ISO date or time, in UTC unless it has a zone; or 2h for 2 h ago."),
    ],
    end: Annotated[str, Option("--to", metavar="TIME", help="The same. A date takes in all of that day.")] = "now",
    source: Annotated[str, Option(metavar="WHO", help="Whose scores.")] = JUDGE,
    why: Why = "",
    config: Config = None,
    store: Store = None,
    name: Name = None,
    as_json: Json = False,
) -> None:
    """Void a broken judge's scores over a time range, and relearn."""
    from whonext.cli.find_log import changing_releases

    now = datetime.now(UTC)
    first, last = parse_time(start, "--from", now), parse_time(end, "--to", now, end=True)
    assumed = [option for option, typed in (("--from", first), ("--to", last)) if typed.zone_assumed]
    if assumed:
        note(f"No zone was given for {' or '.join(assumed)}, so UTC is assumed.")
    with changing_releases(config, store, name) as releases:
        voided = releases.set_aside(first.time, last.time, source=source, why=why)
    if as_json:
        times = {
            "from": first.time.isoformat(),
            "to": last.time.isoformat(),
            "zone_assumed": "UTC" if assumed else None,
        }
        return say_json({"set_aside": voided, "source": source, **times})
    return say_wrapped(
        f"Set aside {count(voided, 'score')} from {source!r}, given between {first.time:%Y-%m-%d %H:%M:%S} and "
        f"{last.time:%Y-%m-%d %H:%M:%S} UTC. The policy relearns without them, and the log keeps them."
    )
