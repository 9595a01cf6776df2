"""The two arms over a phase of one share. Within it both see the same traffic, so drift can't favour either."""

from __future__ import annotations

import math

from msgspec import Struct, field

from whonext.core.records import Episode
from whonext.core.scores import ScoreKind
from whonext.stats.sequential import Mean, Series
from whonext.stats.thumbs import Thumbs, ThumbScale

CLEAR_GAP = 2.5  # standard errors, past which a gap between the shares rated is taken at its full size


def has_failed(episode: Episode) -> bool:
    if episode.returned is None:
        return episode.ended != "cancelled"
    return episode.steps[episode.returned].failure is not None


class Arm(Struct):
    scores: Series = field(default_factory=Series)
    costs: Series = field(default_factory=Series)  # as they would be with all the traffic
    latencies: Series = field(default_factory=Series)
    failures: Series = field(default_factory=Series)
    waited: float = 0.0  # seconds from task to score, summed
    waited_by_score: float = 0.0
    ups: Series = field(default_factory=Series)  # those of the scores that are thumbs
    downs: Series = field(default_factory=Series)
    judged: dict[str, int] = {}  # and those that are the judge's, by agent

    def add_episode(self, episode: Episode, group: int | None) -> None:
        # Later turns belong to the first one's task, or an arm that needs more turns would look cheaper.
        count = int(episode.after is None)
        self.costs.add(episode.steady_cost, group, count)
        self.latencies.add(episode.latency, group, count)
        self.failures.add(has_failed(episode), group, count)

    def add_score(self, score: float, group: int | None, waited: float, kind: ScoreKind, agent: str) -> None:
        if kind == "thumb":
            (self.ups if score else self.downs).add(1.0, group)
        elif kind == "judge":
            self.judged[agent] = self.judged.get(agent, 0) + 1
        self.scores.add(score, group)
        self.waited += waited
        self.waited_by_score += waited * score

    @property
    def answered(self) -> float:
        return max(self.failures.count - self.failures.total, 0)

    @property
    def rated_share(self) -> float:
        return self.scores.count / self.answered if self.answered else 0.0

    def score(self) -> Mean:
        """A failed task counts as 0. Failures are all known while scores may be a sample, so the two are multiplied."""
        rated = self.scores.mean()
        if not self.failures.total or not self.failures.count:
            return rated
        failed = self.failures.mean()
        if not self.answered:
            return failed._replace(value=0.0)
        if not rated.size:
            return rated
        kept = max(1 - failed.value, 0)
        variance = kept**2 * rated.variance + rated.value**2 * failed.variance
        spread = kept * rated.spread + kept * (1 - kept) * rated.value**2
        count = rated.size * self.failures.count / self.answered
        return Mean(kept * rated.value, variance, spread, count, rated.units)

    @property
    def thumbs(self) -> Thumbs:
        return Thumbs(self.answered, self.ups.count, self.downs.count)

    def net_thumbs(self, scale: ThumbScale) -> Mean:
        """Over all tasks, rated or not."""
        tasks, ups, downs, none = self.failures, self.ups, self.downs, (0.0, 0.0)
        groups = {
            group: [
                count,
                scale.per_up * ups.groups.get(group, none)[1] - scale.per_down * downs.groups.get(group, none)[1],
            ]
            for group, (count, _) in tasks.groups.items()
        }
        total = scale.per_up * ups.total - scale.per_down * downs.total
        return Series(tasks.count, total, scale.per_up**2 * ups.total + scale.per_down**2 * downs.total, groups).mean()

    def delay_bias(self, seconds: float) -> float:
        """How far the mean is lifted by low scores taking longer. By Little's law, waited / seconds are on the way."""
        if not self.scores.count or seconds <= 0:
            return 0.0
        mean = self.scores.total / self.scores.count
        on_the_way = self.waited / seconds
        return (mean * self.waited - self.waited_by_score) / seconds / (self.scores.count + on_the_way)


class Phase(Struct):
    share: float
    since: float = 0.0  # Unix seconds; tasks before this belong to an earlier phase
    first: float | None = None  # the times of its first task and of its latest task or score
    latest: float = 0.0
    control: Arm = field(default_factory=Arm)
    candidate: Arm = field(default_factory=Arm)

    def arm(self, candidate: bool) -> Arm:
        return self.candidate if candidate else self.control

    def set_clock_back(self, time: float) -> None:
        """Dates after `time` were wrong, and so were the waits that were measured with them."""
        self.since, self.first, self.latest = min(self.since, time), min(self.first or time, time), time
        for arm in (self.control, self.candidate):
            arm.waited = arm.waited_by_score = 0.0

    @property
    def samples(self) -> int:
        """Of the arm with fewer."""
        return min(self.control.scores.count, self.candidate.scores.count)

    def bias(self, *, towards_candidate: bool) -> float:
        """How much of an arm's lead in score could be due to late or missing feedback."""
        ahead, behind = self.arm(towards_candidate), self.arm(not towards_candidate)
        if not (self.samples and ahead.answered and behind.answered):
            return 0.0
        less, more = sorted((ahead.rated_share, behind.rated_share))
        pooled = min((ahead.scores.count + behind.scores.count) / (ahead.answered + behind.answered), 1)
        error = math.sqrt(pooled * (1 - pooled) * (1 / ahead.answered + 1 / behind.answered))
        gap = more - less if more - less > CLEAR_GAP * error else max(more - less - error, 0)
        # As in Lee's (2009) bounds: fill up the arm rated less with the scores that most shrink the lead.
        if ahead.rated_share < behind.rated_share:
            room = ahead.scores.total / ahead.scores.count
        else:
            room = 1 - behind.scores.total / behind.scores.count
        seconds = self.latest - (self.first or 0.0)
        return max(gap / more * room, ahead.delay_bias(seconds) - behind.delay_bias(seconds))
