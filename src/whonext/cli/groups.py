"""A command that shows something when it is run alone, and has subcommands that change it."""

from __future__ import annotations

from collections.abc import Callable

import typer

from whonext.cli.options import Config, Json, Name, Store
from whonext.cli.terminal import plain_errors


def group(show: Callable[[Config, Store, Name, Json], None], *subcommands: Callable[..., None]) -> typer.Typer:
    app = typer.Typer(name=show.__name__, rich_markup_mode=None, subcommand_metavar="[COMMAND]")

    @app.callback(invoke_without_command=True, help=show.__doc__)
    def alone(
        context: typer.Context, config: Config = None, store: Store = None, name: Name = None, as_json: Json = False
    ) -> None:
        if context.invoked_subcommand is None:
            plain_errors(show)(config, store, name, as_json)
        elif config or store or name or as_json:  # passed over, they would let a change reach the wrong store
            context.fail(f"put the options after `{context.invoked_subcommand}`")

    for subcommand in subcommands:
        app.command(subcommand.__name__.rstrip("_"))(plain_errors(subcommand))
    return app
