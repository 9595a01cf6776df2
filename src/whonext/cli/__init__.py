"""The `whonext` command. Each command imports what is heavy when it runs, so that `--help` is quick."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from whonext.cli import (
    ab,
    benchmark,
    dashboard,
    demo,
    evaluate,
    experiment,
    explain,
    export,
    feedback,
    init,
    mcp,
    release,
    replay,
    review,
    run,
    serve,
    sites,
    snapshots,
    status,
    store,
    sync,
    table,
)
from whonext.cli.commands import command, group

COMMANDS: tuple[Callable[..., None], ...] = (
    init.init,
    demo.demo,
    run.run,
    benchmark.benchmark,
    serve.serve,
    mcp.mcp,
    feedback.feedback,
    review.review,
    sites.sites,
    status.status,
    explain.explain,
    dashboard.dashboard,
    export.report,
    export.export,
    replay.replay,
    release.set_aside,
    release.rollback,
    evaluate.evaluate,
    experiment.experiment,
    sync.sync,
    table.table,
)

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for _command in COMMANDS:
    # Otherwise a score of -0.5 would be reported as an unknown option.
    app.command(context_settings={"ignore_unknown_options": _command is feedback.feedback})(command(_command))
app.add_typer(group(release.release, release.history, release.promote, release.resume, release.pin, release.unpin))
app.add_typer(store.app)
app.add_typer(group(ab.ab, ab.start, ab.end))
app.add_typer(group(snapshots.snapshots, snapshots.take, snapshots.diff, snapshots.export, snapshots.import_))


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"whonext {version('whonext')}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def _whonext(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Learns from outcomes which agent should go next. Start with `whonext demo` or `whonext init`."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a reply is paid for, so a narrow encoding must not lose it
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="whonext")
