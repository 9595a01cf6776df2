"""Putting an exported table into service."""

from __future__ import annotations

from typing import Any, Protocol

from whonext.core.errors import InputError
from whonext.core.policy import Policy
from whonext.policies.tabular import Tabular
from whonext.policies.tabular.states import TEAM_LEVELS


class _Releases(Protocol):
    of_chooser: bool

    def replace_policy(self, state: dict[str, Any], why: str) -> int: ...


class Owner(Protocol):
    """A team, a chooser or a log."""

    @property
    def policy(self) -> Policy: ...

    @property
    def releases(self) -> _Releases: ...


def tabular_policy(owner: Owner) -> Tabular:
    policy = owner.policy
    if not isinstance(policy, Tabular):
        raise InputError(f"the policy {policy.name!r} keeps no table; only q-learning and sarsa do")
    return policy


def import_table(owner: Owner, data: object) -> int:
    """Replace the owner's table with what `export_table` gave. Returns the id of a snapshot of the old one."""
    policy = tabular_policy(owner)
    policy.import_table(data)
    chooser = owner.releases.of_chooser
    for level, _, _ in policy.table.rows:
        if (level in TEAM_LEVELS) == chooser:
            raise InputError(f"a {'chooser' if chooser else 'team'} has no {level} rows, so nothing was imported")
    return owner.releases.replace_policy(policy.save(), "a table was imported")
