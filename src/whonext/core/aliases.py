"""The `aliases` setting: other model names that the gateway answers to."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase

from whonext.core.errors import ConfigError

ROUTED = "whonext"  # the model name that leaves the choice to the policy
REQUESTED = "the requested model"  # the baseline's name, with an upstream provider and no other

MAX_NAME = 500  # characters of a model's name that a pattern is matched with

Aliases = Sequence[str] | Mapping[str, str]


def checked_aliases(given: Aliases, agents: Collection[str]) -> dict[str, str]:
    """Each name or pattern, with the agent that it stands for, or ROUTED."""
    if not isinstance(given, list | tuple | Mapping) or not all(isinstance(name, str) and name for name in given):
        raise ConfigError('aliases is a list of model names to route, or a table such as {"gpt-*-mini" = "small"}')
    aliases = dict(given) if isinstance(given, Mapping) else dict.fromkeys(given, ROUTED)
    for name, target in aliases.items():
        if target not in (ROUTED, *agents):
            raise ConfigError(f"aliases: {name!r} must stand for {ROUTED!r} or an agent, not {target!r:.60}")
    return aliases


def target_of(aliases: Mapping[str, str], model: str) -> str | None:
    """A whole name comes before any pattern."""
    matches = (
        target for pattern, target in aliases.items() if "*" in pattern and fnmatchcase(model[:MAX_NAME], pattern)
    )
    return aliases.get(model) or next(matches, None)
