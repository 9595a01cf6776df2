"""Options that mean the same in every command."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from whonext.cli.terminal import note
from whonext.core.errors import ConfigError
from whonext.core.settings import DEFAULT_CONFIG
from whonext.core.text import encodable

if TYPE_CHECKING:
    from whonext.releases.webhook import WebhookSpec
    from whonext.reports.reader import Log

LOOPBACK = "127.0.0.1"

Json = Annotated[bool, typer.Option("--json", help="Print only JSON on stdout.")]
Config = Annotated[
    Path | None, typer.Option("--config", "-c", metavar="FILE", help="The config file.  [default: whonext.toml]")
]
Store = Annotated[str | None, typer.Option("--store", metavar="STORE", help="A file or URL, in place of the config's.")]
Name = Annotated[
    str | None, typer.Option("--name", metavar="NAME", help="A team, chooser or ranker, in place of the config's.")
]
Why = Annotated[
    str, typer.Option("--why", metavar="TEXT", show_default=False, callback=encodable, help="The reason, for the log.")
]
Port = Annotated[int, typer.Option("--port", min=0, max=65535, metavar="N", help="0 takes any free port.")]
Host = Annotated[
    str,
    typer.Option("--host", metavar="ADDRESS", help="Any but loopback needs WHONEXT_OPERATOR_KEY or a client's key."),
]
SINCE = typer.Option("--since", metavar="TIME", help="Such as 2026-03-01, or 2h ago. In UTC, unless it has a zone.")
UNTIL = typer.Option("--until", metavar="TIME", help="A date takes in all of that day.")
Since = Annotated[str | None, SINCE]
Until = Annotated[str | None, UNTIL]
Site = Annotated[str | None, typer.Option("--site", metavar="SITE", help="One call site, as `whonext sites` names it.")]
Upstream = Annotated[
    str | None,
    typer.Option(
        metavar="PROVIDER", help="openai or anthropic: stand in for it, with no config. Requests name the model."
    ),
]
TaskType = Annotated[str | None, typer.Option("--type", metavar="TYPE", help="Only tasks of this type.")]
Agent = Annotated[str | None, typer.Option("--agent", metavar="NAME", help="Only tasks that this agent took part in.")]


class LogLocation(NamedTuple):
    """The three options that say which store and member a command is about. They win over the config."""

    config: Config = None
    store: Store = None
    name: Name = None

    @property
    def overrides(self) -> dict[str, str]:
        return {key: value for key, value in (("store", self.store), ("name", self.name)) if value is not None}

    @property
    def config_in_force(self) -> Path | None:
        """With --store, a config counts only if it is named."""
        usual = Path(DEFAULT_CONFIG)
        return self.config or (usual if self.store is None and usual.exists() else None)

    def with_upstream(self, upstream: str | None) -> tuple[str | None, dict[str, str]]:
        """The config's path, and what overrides it. An upstream provider needs none."""
        path = str(self.config or DEFAULT_CONFIG)
        if upstream is None:
            return path, self.overrides
        return path if self.config or Path(path).exists() else None, self.overrides | {"upstream": upstream}

    def resolve(self) -> tuple[str, str | None]:
        """The store and the member's name."""
        from whonext.config import read_settings
        from whonext.store import DEFAULT_STORE
        from whonext.team import DEFAULT_NAME

        if path := self.config_in_force:
            settings = read_settings(path)
            team = (
                settings.get("name", DEFAULT_NAME)
                if {"agents", "upstream"} & settings.keys() or "choosers" not in settings
                else None
            )
            return self.store or settings["store"], self.name or team
        return self.store or DEFAULT_STORE, self.name

    def webhook(self) -> WebhookSpec | None:
        """The config's. One that is broken never stands in the way of a rollback."""
        from whonext.config import read_settings, read_webhook

        if path := self.config_in_force:
            settings = read_settings(path)
            try:
                return read_webhook(settings, path)
            except ConfigError as error:
                note(f"The webhook will not be told: {error}")
        return None

    def open(self, *, notify: bool = False) -> Log:
        """With `notify`, the webhook is told of changes of release."""
        from whonext.reports.reader import Log

        store, name = self.resolve()
        return Log(store, name=name, webhook=self.webhook() if notify else None)


CONFIGURED = LogLocation()
