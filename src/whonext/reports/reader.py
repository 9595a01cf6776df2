"""The one way to read a member's part of a store. Teams, choosers, `Log` and the dashboard all go through it."""

from __future__ import annotations

import copy
import os
import time
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Self

from whonext.core.errors import ConfigError, InputError
from whonext.core.policy import Policy
from whonext.core.records import Configuration, Episode
from whonext.core.scores import USER, Score
from whonext.core.store import Store
from whonext.learning.feedback import FeedbackInput, latest_in_run, rating_of, ratings_of
from whonext.learning.journal import Journal, add_feedback_to
from whonext.policies import make_policy
from whonext.releases.controller import Releases
from whonext.releases.webhook import WebhookSpec
from whonext.reports.chains import chains
from whonext.reports.explain import explain
from whonext.reports.filters import Filters
from whonext.reports.health import health
from whonext.reports.rated import rated_alone
from whonext.reports.review import ReviewItem, review, reviewed, waiting
from whonext.reports.sites import sites
from whonext.reports.standing import is_shadowed
from whonext.reports.status import latest_runs, status, usage
from whonext.reports.summary.report import Summary, summary_of
from whonext.store import DEFAULT_STORE, open_store


class Reader:
    def __init__(self, journal: Journal, config: Configuration, releases: Releases) -> None:
        self.store, self._journal, self.config, self.releases = journal.store, journal, config, releases

    @property
    def policy(self) -> Policy:
        """A copy of the learned policy as it is now."""
        with self._journal.replica.read(fresh=True) as learned:
            return copy.deepcopy(learned.policy.as_given())

    def feedback_many(self, ratings: Iterable[tuple[str, Score] | tuple[str, Score, str] | FeedbackInput]) -> int:
        """Store (id, score) pairs, or triples with a source, all or none. Returns how many were new."""
        return self._add_feedback(
            [each if isinstance(each, FeedbackInput) else ratings_of([each])[0] for each in ratings]
        )

    def health(self) -> dict[str, Any]:
        """Totals, and whatever needs attention. Quick enough to poll."""
        return health(self._journal, self.config, self.releases)

    def status(self) -> dict[str, Any]:
        """Who is best at what, how sure that is, and at what cost."""
        return status(self._journal, self.config, self.releases)

    def summary(self, filters: Filters | None = None, alarms: Sequence[str] = ()) -> Summary:
        """What a team has saved, whether quality held, what to do next, and each call site's part in that."""
        return summary_of(self._journal, self.config, self.releases, filters or Filters(), alarms)

    def sites(self) -> list[dict[str, Any]]:
        """The call sites, costliest first: what each has spent, who serves it, and why."""
        with self._journal.replica.read(fresh=True) as learned:
            totals = learned.totals(self.config.member)
            return sites(totals, self.config, self.releases.following, self._journal.clock())

    def usage(self) -> list[dict[str, Any]]:
        """Each agent's calls, replies, tokens and spending. Unlike `status`, it needs no refit."""
        return usage(self._journal, self.config)

    def review(self, limit: int = 20, *, rated: bool = False, site: str | None = None) -> list[ReviewItem]:
        """Disagreements for a proof, or lone replies to check the judge; or the latest that a person has `rated`."""
        if rated:
            pairs = reviewed(self._journal, self.config, limit, site)
            if self.config.kind != "team" or is_shadowed(self.releases.current()):
                return pairs
            return [*rated_alone(self.store, self.config, limit), *pairs][:limit]
        return review(self._journal, self.config.member, self.releases, limit, site)

    def review_sites(self) -> list[dict[str, Any]]:
        """The sites that ask for ratings, in the order of `review`: what those could save, and how many are left."""
        return waiting(self._journal, self.config.member, self.releases)

    def latest_runs(self) -> list[dict[str, Any]]:
        """The last few runs, each with its agents, calls, cost and score."""
        return latest_runs(self.store, self.config)

    def chains(self) -> dict[str, Any]:
        """A ranker's chains that work, those that fail, and loops."""
        return chains(self._journal, self.config.member)

    def explain(self, id: str | None = None, *, run: str | None = None) -> dict[str, Any]:
        """An episode's steps, the alternatives at each, why it ended, its scores, and the timeline of its run.

        `run` is a name, and stands for the last call under that name.
        """
        if id is not None and run is None:
            return explain(self.store, id)
        if run is None or id is not None:
            raise InputError("give the id of a result or the name of a run, and not both")
        return explain(self.store, latest_in_run(self.store, run, self._is_ours).id)

    def close(self) -> None:
        self.releases.webhook.queue.drain(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _is_ours(self, episode: Episode) -> bool:
        return episode.member == self.config.member

    def _add_feedback(self, ratings: Sequence[FeedbackInput]) -> int:
        return self._journal.add_feedback(ratings)


class Log(Reader):
    """An existing store, with no agents or keys. `name` is the team to report on: by default, the last to start."""

    def __init__(
        self,
        store: str | os.PathLike[str] = DEFAULT_STORE,
        *,
        name: str | None = None,
        webhook: WebhookSpec | None = None,
    ) -> None:
        self.store, self._name, self._webhook = open_store(store, create=False), name, webhook

    @cached_property
    def config(self) -> Configuration:  # type: ignore[override]
        return config_named(default_first(self.store.configs()), self._name)

    @cached_property
    def releases(self) -> Releases:  # type: ignore[override]
        return Releases(self._journal, self.config, self._webhook)

    @cached_property
    def _journal(self) -> Journal:  # type: ignore[override]
        return journal_of(self.store, self.config)

    def names(self) -> list[str]:
        return sorted({config.member for config in self.store.configs()})

    def feedback(
        self,
        id: str | None = None,
        score: Score | None = None,
        *,
        source: str = USER,
        step: int | None = None,
        run: str | None = None,
    ) -> bool:
        """Score any team's result. False if this source had already given that score."""
        return self._add_feedback([rating_of(id, run, score, source, step)]) == 1

    def close(self) -> None:
        if "releases" in vars(self):  # making it would read the log
            super().close()
        self.store.close()

    def _is_ours(self, episode: Episode) -> bool:
        return self._name in (None, episode.member)

    def _add_feedback(self, ratings: Sequence[FeedbackInput]) -> int:
        return add_feedback_to(self.store, ratings)


def default_first(configs: Sequence[Configuration]) -> list[Configuration]:
    """The one that started last comes first, but a team comes before its rankers."""
    return sorted(configs, key=lambda each: each.kind != "ranker")[::-1]


def config_named(configs: Sequence[Configuration], name: str | None) -> Configuration:
    for config in configs:
        if name in (None, config.member):
            return config
    held = f"it has {', '.join(sorted(each.member for each in configs)[:20])}" if configs else "run a task first"
    raise InputError(f"the store has no team{f' named {name!r:.60}' if name else ''}; {held}")


def journal_of(store: Store, config: Configuration) -> Journal:
    try:
        policy = make_policy(config.policy, None)
    except ConfigError:  # the team's own class, which isn't here; the default can read the same log
        policy = make_policy("default", for_choosers=config.kind == "chooser")
    return Journal(store, config.scope, policy, time.time, saves=False)
