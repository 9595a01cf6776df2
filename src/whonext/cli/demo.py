"""`whonext demo`: the keyless first run."""

from __future__ import annotations

import shlex
from importlib.util import find_spec
from typing import Annotated

import msgspec
from typer import Option

from whonext.cli.blocks import show
from whonext.cli.options import Json
from whonext.cli.terminal import console, say, say_json
from whonext.core.errors import ConfigError, how_to_install
from whonext.demo import TASKS


def demo(
    tasks: Annotated[int, Option(min=1, metavar="N", help="Requests that the app sends.")] = TASKS,
    seed: Annotated[int, Option(min=0, metavar="N", help="Picks the requests and the team's draws.")] = 0,
    store: Annotated[str, Option(metavar="FILE", help="Where the demo's log goes.")] = "whonext-demo.db",
    as_json: Json = False,
) -> None:
    """Watch it cut a small app's bill, with local models. Needs no key."""
    if find_spec("openai") is None:
        raise ConfigError(f"the demo's app needs openai. {how_to_install('local')}")
    from whonext.demo.run import run_demo

    result = run_demo(console(stderr=as_json), store=store, seed=seed, tasks=tasks)
    if as_json:
        return say_json(msgspec.to_builtins(result))
    say(f"\nThat took {result.seconds:.0f} s. This is the report:\n")
    show(result.summary.blocks())
    if store != ":memory:":
        say("\nTo see it again, or with charts:")
        for command in ("status", "dashboard"):
            say(f"  {shlex.join(['whonext', command, '--store', result.store, '--name', result.team])}")
