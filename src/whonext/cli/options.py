"""Options that mean the same in every command."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from whonext.core.text import encodable

Json = Annotated[bool, typer.Option("--json", help="Print only JSON on stdout.")]
Config = Annotated[
    Path | None, typer.Option("--config", "-c", metavar="FILE", help="The config file.  [default: whonext.toml]")
]
Store = Annotated[str | None, typer.Option("--store", metavar="STORE", help="A file or URL, in place of the config's.")]
Name = Annotated[str | None, typer.Option("--name", metavar="TEAM", help="The team, in place of the config's.")]
Why = Annotated[
    str, typer.Option("--why", metavar="TEXT", show_default=False, callback=encodable, help="The reason, for the log.")
]
