"""`whonext set-aside`: unlearn the scores of a broken judge."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Annotated

from typer import Option

from whonext.cli.options import SINCE, UNTIL, Config, Json, Name, Store, Why
from whonext.cli.terminal import count, note, say_json, say_wrapped, utc
from whonext.cli.times import parse_time
from whonext.core.scores import JUDGE


def set_aside(
    since: Annotated[str, SINCE],
    until: Annotated[str, UNTIL] = "now",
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
    first, last = parse_time(since, "--since", now), parse_time(until, "--until", now, end=True)
    assumed = [option for option, typed in (("--since", first), ("--until", last)) if typed.zone_assumed]
    if assumed:
        note(f"No zone was given for {' or '.join(assumed)}, so UTC is assumed.")
    with changing_releases(config, store, name) as releases:
        voided = releases.set_aside(first.time, last.time, source=source, why=why)
    if as_json:
        times = {
            "since": first.time.isoformat(),
            "until": last.time.isoformat(),
            "zone_assumed": "UTC" if assumed else None,
        }
        return say_json({"set_aside": voided, "source": source, **times})
    return say_wrapped(
        f"Set aside {count(voided, 'score')} from {source!r}, given between {utc(first.time)} and {utc(last.time)} "
        "UTC. The policy relearns without them, and the log keeps them."
    )
