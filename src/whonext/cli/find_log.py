"""Which store and team a command that needs no agents is about."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from whonext.cli.terminal import note
from whonext.config import DEFAULT_CONFIG, read_settings, read_webhook
from whonext.core.errors import ConfigError
from whonext.learning.control import Releases
from whonext.learning.webhook import WebhookSpec
from whonext.reports.reader import Log
from whonext.store import DEFAULT_STORE
from whonext.team import DEFAULT_NAME


def find_log(
    config: Path | None, store: str | None, name: str | None = None, webhook: WebhookSpec | None = None
) -> Log:
    place, name = find_place(config, store, name)
    return Log(place, name=name, webhook=webhook)


def find_place(config: Path | None, store: str | None, name: str | None) -> tuple[str, str | None]:
    """The store and the team. Options win over the config."""
    if path := _config_in_force(config, store):
        settings = read_settings(path)
        store, name = store or settings["store"], name or settings.get("name", DEFAULT_NAME)
    return store or DEFAULT_STORE, name


@contextmanager
def changing_releases(config: Path | None, store: str | None, name: str | None) -> Iterator[Releases]:
    """The config's webhook is told of the changes. One that is broken never stands in the way of a rollback."""
    webhook = None
    if path := _config_in_force(config, store):
        settings = read_settings(path)
        try:
            webhook = read_webhook(settings, path)
        except ConfigError as error:
            note(f"The webhook will not be told: {error}")
    with find_log(config, store, name, webhook) as log:
        yield log.releases
        log.releases.webhook.backlog.drain(None)


def _config_in_force(config: Path | None, store: str | None) -> Path | None:
    """With --store, a config counts only if it is named."""
    usual = Path(DEFAULT_CONFIG)
    return config or (usual if store is None and usual.exists() else None)
