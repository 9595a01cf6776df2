"""`whonext store`: copy a store, prune it, or remove a user's text."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Annotated

import typer
from typer import Argument, Option

from whonext.cli.commands import command
from whonext.cli.options import Config, Json, LogLocation, Store
from whonext.cli.terminal import note, say_json, say_wrapped, utc
from whonext.cli.times import parse_time
from whonext.core.errors import InputError
from whonext.core.text import moment

app = typer.Typer(
    name="store", help="Copy a store, prune it, or remove a user's text.", no_args_is_help=True, rich_markup_mode=None
)


@app.command(context_settings={"allow_extra_args": True})
@command
def copy(
    context: typer.Context,
    source: Annotated[str, Argument(metavar="FROM", help="A SQLite file or a postgresql:// URL.")],
    target: Annotated[str, Argument(metavar="TO", help="The same. It must be new or empty.")],
    as_json: Json = False,
) -> None:
    """Copy a whole store, between SQLite and PostgreSQL, and verify it."""
    from whonext.store import shown
    from whonext.store.copy import copy_store

    if context.args:  # the usual message would repeat them, with any password
        raise InputError("give two stores, FROM and TO; put a URL in quotes")
    rows = copy_store(source, target)
    if as_json:
        return say_json({"from": shown(source), "to": shown(target), "rows": rows})
    return say_wrapped(
        f"Copied and verified the log ({rows['log']:,} entries), its snapshots and its spending. To use the copy, set "
        f"`store` to {shown(target)}. What is written to {shown(source)} from now on is not in it."
    )


@app.command(context_settings={"allow_extra_args": True})
@command
def prune(
    context: typer.Context,
    older_than: Annotated[str, Option(metavar="AGE", help="An age such as 90d, or an ISO date in UTC.")],
    config: Config = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Remove all members' old episodes for good, and keep what was learned."""
    from whonext.learning import retention

    if context.args:
        raise InputError("name the store with --store")
    now = datetime.now(UTC)
    age = now - parse_time(older_than, "--older-than", now).time
    if age.total_seconds() < 0:
        raise InputError(f"--older-than {older_than} is in the future")
    pruned = retention.prune(LogLocation(config, store).resolve()[0], age, clock=now.timestamp)
    if pruned.left_out:
        note(f"These earlier policies can't be made here, and would start afresh: {', '.join(pruned.left_out)}.")
    if as_json:
        return say_json({"removed": pruned.removed, "before": moment(pruned.before), "left_out": pruned.left_out})
    return say_wrapped(
        f"Removed {pruned.removed:,} of the log's entries from before {utc(pruned.before)} UTC. What was learned "
        "from them is kept, and final."
    )


@app.command(context_settings={"allow_extra_args": True})
@command
def forget(
    context: typer.Context,
    user: Annotated[str, Option(metavar="NAME", help="Exactly as the app sent it.")],
    config: Config = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Remove one user's text for good, and keep costs and scores."""
    from whonext.learning import forgetting

    if context.args:
        raise InputError("name the store with --store, and put a user's name that has spaces in quotes")
    tasks, size, earlier = forgetting.forget(LogLocation(config, store).resolve()[0], user)
    if not (tasks or earlier):
        raise InputError(
            f"no task in this store names the user {user!r:.80}, so nothing was removed. The name must match exactly. "
            "Their tasks may have been pruned, or be from an earlier release, which logged users only during a rollout "
            "or a test; a prune removes those"
        )
    if as_json:
        return say_json({"tasks": tasks, "bytes": size, "earlier": earlier})
    if not tasks:
        return say_wrapped("That user's text had been removed already.")
    return say_wrapped(f"Removed {size:,} bytes of text from {tasks:,} of the tasks. Their costs and scores are kept.")
