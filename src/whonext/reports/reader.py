"""Reports and feedback from a store alone, with no agents, keys or config."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Self

from whonext.core.errors import ConfigError, InputError
from whonext.core.policy import Policy
from whonext.core.records import Lineup
from whonext.core.scores import USER, Score
from whonext.core.store import Store
from whonext.learning.control import Releases
from whonext.learning.feedback import ratings_of
from whonext.learning.journal import Journal
from whonext.learning.ratings import rate
from whonext.learning.webhook import WebhookSpec
from whonext.policies import make_policy
from whonext.reports.chains import chains
from whonext.reports.explain import explain
from whonext.reports.health import health
from whonext.reports.status import status
from whonext.store import DEFAULT_STORE, open_store


class Log:
    """An existing store. `name` is the team to report on: by default, the one that started last."""

    def __init__(
        self,
        store: str | os.PathLike[str] = DEFAULT_STORE,
        *,
        name: str | None = None,
        webhook: WebhookSpec | None = None,
    ) -> None:
        self.store, self._name, self._webhook = open_store(store, create=False), name, webhook

    @cached_property
    def releases(self) -> Releases:
        return Releases(self._journal, self.lineup, self._webhook)

    @property
    def policy(self) -> Policy:
        """A copy of the learned policy as it is now."""
        return self._journal.copy_of_policy()

    def names(self) -> list[str]:
        return sorted({lineup.member for lineup in self.store.lineups()})

    def feedback(self, id: str, score: Score, *, source: str = USER) -> bool:
        """Score any team's result. False if this source had already given that score."""
        return self.feedback_many([(id, score, source)]) == 1

    def feedback_many(self, ratings: Iterable[tuple[str, Score] | tuple[str, Score, str]]) -> int:
        """Store (id, score) pairs, or triples with a source, all or none. Returns how many were new."""
        return rate(self.store, ratings_of(ratings))

    def health(self) -> dict[str, Any]:
        return health(self._journal, self.lineup, self.releases)

    def status(self) -> dict[str, Any]:
        return status(self._journal, self.lineup, self.releases)

    def chains(self) -> dict[str, Any]:
        return chains(self._journal, self.lineup.member)

    def explain(self, id: str) -> dict[str, Any]:
        return explain(self.store, id)

    def close(self) -> None:
        if "releases" in vars(self):  # making it would read the log
            self.releases.webhook.backlog.drain(None)
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def lineup(self) -> Lineup:
        lineups = [each for each in self.store.lineups() if self._name in (None, each.member)]
        if not lineups:
            held = f"it has {', '.join(names)}" if (names := self.names()) else "run a task first"
            raise InputError(f"the store has no team{f' named {self._name!r}' if self._name else ''}; {held}")
        return default_first(lineups)[0]

    @cached_property
    def _journal(self) -> Journal:
        return journal_of(self.store, self.lineup)


def default_first(lineups: Sequence[Lineup]) -> list[Lineup]:
    """The one that started last comes first, but a team comes before its rankers."""
    return sorted(lineups, key=lambda each: each.kind != "ranker")[::-1]


def journal_of(store: Store, lineup: Lineup) -> Journal:
    try:
        policy = make_policy(lineup.policy, None)
    except ConfigError:  # the team's own class, which isn't here; the default can read the same log
        policy = make_policy("default", for_choosers=lineup.kind == "chooser")
    return Journal(store, lineup.scope, policy, time.time, saves=False)
