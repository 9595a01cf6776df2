"""Which store and team a command that needs no agents is about."""

from __future__ import annotations

from pathlib import Path

from whonext.config import DEFAULT_CONFIG, read_settings
from whonext.reports.reader import Log
from whonext.store import DEFAULT_STORE
from whonext.team import DEFAULT_NAME


def find_log(config: Path | None, store: str | None, name: str | None = None) -> Log:
    """Options win over the config. With --store, a config counts only if it is named."""
    if config is not None or (store is None and Path(DEFAULT_CONFIG).exists()):
        settings = read_settings(config or DEFAULT_CONFIG)
        store, name = store or settings["store"], name or settings.get("name", DEFAULT_NAME)
    return Log(store or DEFAULT_STORE, name=name)
