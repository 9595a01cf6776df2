"""`whonext sync`: share what was learned with teams or fleets on other stores."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from whonext.cli.options import CONFIGURED, Json, LogLocation
from whonext.cli.terminal import note, say_json, say_wrapped
from whonext.cli.times import parse_time
from whonext.core.errors import InputError, StoreError
from whonext.core.text import counted

if TYPE_CHECKING:
    from whonext.sync import Pulled, Pushed, Sync

Names = list[str] | None


def sync(
    central: Annotated[
        str | None, Argument(help="A central store, as a SQLite file or a PostgreSQL URL.", envvar="WHONEXT_CENTRAL")
    ] = None,
    push: Annotated[bool, Option(help="Whether to push to the central store.")] = True,
    pull: Annotated[bool, Option(help="Whether to pull from it.")] = True,
    export: Annotated[Path | None, Option(metavar="FILE", help="Write our summary to a file.")] = None,
    files: Annotated[list[Path] | None, Option("--import", metavar="FILE", help="Take one; may be repeated.")] = None,
    forget: Annotated[str | None, Option(metavar="SOURCE", help="Unlearn all that came from a source.")] = None,
    every: Annotated[str | None, Option(metavar="SPAN", help="Repeat until stopped, such as every 1h.")] = None,
    channel: Annotated[str, Option(metavar="NAME", help="Only those on one channel share.")] = "default",
    private: Annotated[bool, Option(help="Without it, exact figures and all names leave.")] = True,
    epsilon: Annotated[float, Option(help="The privacy loss for each episode, over all exports.")] = 1.0,
    delta: Annotated[float, Option(help="The chance that one episode gives a name away. 0: only public ones.")] = 1e-6,
    public: Annotated[
        Names, Option(metavar="KIND=A,B", help="Names that may leave: action, group, task_type or state.NAME.")
    ] = None,
    feature: Annotated[Names, Option(metavar="NAME", help="Keep only these of the state; may be repeated.")] = None,
    bounds: Annotated[tuple[float, float] | None, Option(metavar="LOW HIGH", help="Of an episode's reward.")] = None,
    batch: Annotated[int | None, Option(help="Episodes that the first release waits for. 0: release now.")] = None,
    min_visits: Annotated[float, Option(help="For a value to travel.")] = 5,
    min_confidence: Annotated[float, Option(help="For a value to travel.")] = 0.7,
    max_weight: Annotated[float, Option(help="The most visits that one borrowed value counts for.")] = 200,
    fleet: Annotated[str | None, Option(metavar="NAME", help="A fleet, in place of a team.")] = None,
    where: LogLocation = CONFIGURED,
    as_json: Json = False,
) -> None:
    """Share summaries with teams or fleets on other stores."""
    from whonext.store import file_of
    from whonext.sync import Sync

    if not (export or files or forget or (central and (push or pull))):
        raise InputError("there is nothing to do; name a central store, or give --export FILE or --import FILE")
    if central in ("push", "pull", "export", "import"):  # or a store of that name would be made
        raise InputError("write `whonext sync CENTRAL`, with --no-pull or --no-push; or --export FILE or --import FILE")
    if forget and (export or files or every):
        raise InputError("give --forget by itself")
    seconds = None if every is None else _seconds(every)
    place, team = where.resolve()
    with Sync(
        place,
        name=where.name if fleet else team,
        fleet=fleet,
        channel=channel,
        private=private,
        epsilon=epsilon,
        delta=delta,
        public=_public(public or []),
        features=feature or None,
        bounds=bounds,
        batch=batch,
        min_visits=min_visits,
        min_confidence=min_confidence,
        max_weight=max_weight,
    ) as peer:
        if forget:
            peer.forget(forget)
            return say_json({"forgot": forget}) if as_json else say_wrapped(f"Unlearned all that came from {forget}.")
        if central and push and (file := file_of(central)) and not file.exists():
            note(f"There is no {file} yet, so this starts a new central store.")
        while True:
            try:
                _round(peer, central if push else None, central if pull else None, export, files or [], as_json)
            except (StoreError, InputError, OSError) as error:  # a wrong setting, though, won't mend itself
                if seconds is None:
                    raise
                note(f"error: {error}; trying again in {every}")
            if seconds is None:
                return None
            time.sleep(seconds)


def _round(
    peer: Sync, to: str | None, origin: str | None, export: Path | None, files: list[Path], as_json: bool
) -> None:
    from whonext.sync import Pulled

    pushed = peer.push(to) if to else None
    pushed = peer.export(export) if export else pushed
    pulled = peer.pull(origin) if origin else Pulled()
    for file in files:
        try:
            pulled.taken.update(peer.import_(file).taken)
        except InputError as error:
            pulled.refused.append(str(error))
    if as_json:
        say_json({"pushed": pushed and asdict(pushed), "pulled": asdict(pulled) if origin or files else None})
    else:
        if pushed:
            _show_pushed(pushed)
        if origin or files:
            _show_pulled(pulled)
    if pulled.refused:
        raise InputError("; ".join(pulled.refused))


def _show_pushed(pushed: Pushed) -> None:
    privacy = (
        "NOT private" if pushed.epsilon is None else f"private, with ε = {pushed.epsilon:g} and δ = {pushed.delta:g}"
    )
    say_wrapped(
        f"Sent {counted(pushed.values, 'value')} as {pushed.source} ({privacy}), "
        f"with {counted(pushed.released, 'new episode')}."
    )
    if pushed.waiting:
        say_wrapped(f"The next release waits for about {pushed.batch:,} rated episodes, and has {pushed.waiting:,}.")
    elif pushed.released and not pushed.values:
        say_wrapped("No value had enough support. Fewer kinds of state (--feature) or --public names would help.")


def _show_pulled(pulled: Pulled) -> None:
    for source, values in pulled.taken.items():
        say_wrapped(f"Took {counted(values, 'value')} from {source}.")
    if not pulled.taken and not pulled.refused:
        say_wrapped("There was nothing new to take.")


def _seconds(every: str) -> float:
    now = datetime.now(UTC)
    with suppress(InputError):
        seconds = (now - parse_time(every, "--every", now).time).total_seconds()
        if seconds >= 1 and every.strip()[-1].isalpha() and ":" not in every:
            return seconds
    raise InputError(f"--every takes a span of a second or more, such as 30m, 1h or 1d, not {every!r:.60}")


def _public(options: list[str]) -> dict[str, list[str | float]]:
    found: dict[str, list[str | float]] = {}
    for option in options:
        kind, _, names = option.partition("=")
        if not names:
            raise InputError(f"--public takes KIND=NAME,NAME, such as action=small,large, not {option!r:.60}")
        found.setdefault(kind.strip(), []).extend(name.strip() for name in names.split(","))
    return found
