"""What one request for a view has to hand."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from whonext.core.episode import CALLER
from whonext.core.policy import Estimate
from whonext.core.records import Configuration, Episode
from whonext.core.store import EpisodeQuery
from whonext.core.task import OTHER_TYPES
from whonext.learning.invalidations import corrections_of
from whonext.learning.journal import Journal
from whonext.reports.filters import Filters
from whonext.reports.reader import Reader
from whonext.reports.states import actions_of, answered, mean_estimates, probes_for, recent_by_type
from whonext.reports.thumbs import NOT_QUALITY, feedback_of
from whonext.reports.views.means import score_measure
from whonext.reports.views.sample import PopulationSize, Sample, Sampler, TaskReader
from whonext.reports.views.summaries import EpisodeSummary, attempts_of

MAX_OPTIONS = 200
ROWS = 30  # whose estimates one view may ask for, which share the probes


class MemberReader(Reader):
    @classmethod
    def of(cls, reader: Reader) -> MemberReader:
        return cls(reader._journal, reader.config, reader.releases)

    @property
    def journal(self) -> Journal:
        """Shared by the members of a fleet."""
        return self._journal


class ViewContext:
    def __init__(
        self,
        reader: MemberReader,
        sampler: Sampler,
        fleet: Sequence[Configuration],
        filters: Filters,
        *,
        text: bool,
        latest: bool,
    ) -> None:
        journal, config = reader.journal, reader.config
        self.reader, self.journal, self.config, self.fleet = reader, journal, config, fleet
        self.store, self.filters, self.text, self._sampler = journal.store, filters, text, sampler
        self._latest = latest  # the sample is the end of the log, with no gaps
        self.priced = config.kind == "team"
        self.names = [profile.name for profile in config.profiles]
        self.corrections = corrections_of(self.store, config.scope)
        self.tasks = TaskReader(self.store, self.corrections.head)
        with journal.replica.read(fresh=True) as learned:
            totals = learned.totals(config.member)
            self.episodes, self.rated, self.rewards = totals.episodes, totals.rated, totals.rewards
            self._all_tasks = totals.tasks
            self.score = score_measure(config.kind, self.rewards, feedback_of(totals))
            self.counted_in = totals.counted_in
            self.by_member = {member: each.episodes for member, each in learned.aggregates.items()}
            self.by_type = Counter(
                {kind: sum(each.tasks for each in row.values()) for kind, row in totals.served.items()}
            )
            self.by_agent = Counter(dict.fromkeys(self.names, 0))
            self.by_agent.update({agent: made.calls for agent, made in totals.calls.items()})

    @property
    def thumbs(self) -> bool:
        """People choose what to rate, so neither a mean nor the policy's estimate is a score."""
        return self.score.unit == "rate"

    @cached_property
    def sample(self) -> Sample:
        return self.sample_of(self.filters)

    @cached_property
    def served(self) -> list[EpisodeSummary]:
        """The sample, less what the caller chose."""
        return [summary for summary in self.sample.summaries if summary.release != CALLER]

    @property
    def traffic(self) -> Sequence[EpisodeSummary]:
        """What was routed, or where the caller chose every agent, those tasks."""
        return self.served or self.sample.summaries

    @cached_property
    def attempts(self) -> list[EpisodeSummary]:
        """The traffic, as tables by agent count it."""
        return self.attempts_of(self.traffic)

    def attempts_of(self, summaries: Iterable[EpisodeSummary]) -> list[EpisodeSummary]:
        """A filter on type finds whole runs, whose other threads may be of other types."""
        kind = self.filters.task_type
        return [each for each in attempts_of(summaries) if each.task_type == (kind or each.task_type)]

    @cached_property
    def recent(self) -> dict[str, list[Episode]]:
        return recent_by_type(self.store, self.config)

    @cached_property
    def actions(self) -> list[str]:
        return actions_of(self.config, self.recent)

    def sample_of(self, filters: Filters, *, whole_fleet: bool = False) -> Sample:
        scope, counts = sum(self.by_member.values()), [self.episodes]
        if filters.task_type:
            counts.append(self.by_type[filters.task_type if filters.task_type in self.by_type else OTHER_TYPES])
        if filters.agent:
            counts.append(self.by_agent[filters.agent])
        own = self.episodes, min(counts), self._all_tasks
        size = PopulationSize(scope, scope, scope, scope) if whole_fleet else PopulationSize(scope, *own)
        member = None if whole_fleet else self.config.member
        return self._sampler.sample(self.config, member, filters, size, self.corrections, latest=self._latest)

    def state(self, summary: EpisodeSummary) -> str:
        """The episode's row in the heat map."""
        if self.config.kind != "ranker":
            return summary.task_type
        return "first tool" if summary.previous is None else f"after {summary.previous}"

    def role(self, summary: EpisodeSummary) -> str:
        return summary.group or "(no group)" if self.config.kind == "chooser" else self.state(summary)

    def estimates(self, task_type: str | None) -> Mapping[str, Estimate]:
        kind, recent = task_type if task_type in self.by_type else None, self.recent
        with self.journal.replica.read() as learned:
            probes = probes_for(self.config, self.actions, learned.totals(self.config.member), kind, recent, ROWS)
            return mean_estimates(answered(probes, learned.policy.latest_estimates))

    def frame(self, *, counted: bool) -> dict[str, Any]:
        """What every view has."""
        config, head, sample = self.config, self.corrections.head, self.sample if counted else None
        types = [kind for kind, _ in self.by_type.most_common() if kind != OTHER_TYPES and config.kind != "ranker"]
        busiest = dict(self.by_agent.most_common(MAX_OPTIONS))
        which = EpisodeQuery(config.scope)  # finding one member's first in a large fleet would take a scan
        ends = [each for newest in (False, True) for each in self.store.episodes(which, 0, head + 1, 1, newest=newest)]
        return {
            "member": {**member_of(config), "policy": config.policy["name"], "baseline": config.baseline},
            "head": head,
            "counted_in": self.counted_in,
            "thumbs": {"note": NOT_QUALITY, "label": self.score.label} if self.thumbs else None,
            "filtered": {"time": self.filters.timed, "any": self.filters.narrow},
            "now": self.journal.clock(),
            "span": {"first": ends[0].entry.time, "last": ends[-1].entry.time} if ends else None,
            "options": {
                "types": types[:MAX_OPTIONS],
                "agents": [agent for agent in self.by_agent if agent in busiest],  # in an order that stays
                "types_left_out": len(types[MAX_OPTIONS:]),
                "agents_left_out": len(self.by_agent) - len(busiest),
            },
            "by_caller": sample
            and {
                "tasks": sample.count([each for each in sample.summaries if each.release == CALLER]),
                "all": not self.served,
            },
            "sample": sample
            and {"sampled": sample.sampled, "episodes": len(sample.summaries), "of": sample.count(sample.summaries)},
        }


def member_of(config: Configuration) -> dict[str, Any]:
    return {"name": config.member, "kind": config.kind, "group": config.context.group, "fleet": config.fleet}
