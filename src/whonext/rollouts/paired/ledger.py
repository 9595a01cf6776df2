"""What a paired rollout has spent on shadow calls, and what its traffic has been."""

from __future__ import annotations

from msgspec import Struct

from whonext.core.episode import BASELINE, CALLER, LEARNED
from whonext.core.goals import DEFAULT_COST_SHARE
from whonext.core.records import Episode, Release, Shadow
from whonext.policies.cascade import Cascade
from whonext.rollouts.assignment import CYCLE

RECENT = 0.5 ** (1 / 100)  # what a task still weighs after the next
LATELY = 0.5 ** (1 / (3 * CYCLE))  # the same, over several bursts


class Ledger(Struct):
    tasks: int = 0
    shadowed: int = 0
    covered: tuple[float, float] = (0.0, 0.0)  # of recent tasks: those that the plan could have served, and all
    stand_ins: int = 0  # replies that no proof covers, where the baseline could give none
    stood_in_at: float = 0.0
    own_price: float | None = None  # of a dollar, in score, where the user has set one
    baseline_cost: float = 0.0  # a mean
    spent: float = 0.0  # dollars, on shadow calls
    judging: float = 0.0  # and on the judge's verdicts on them
    watching: float = 0.0  # the part of `spent` for the drift check alone
    unproven: float = 0.0  # the part for proofs, since a plan last reached full traffic or gained a segment
    unrated: float = 0.0  # spent beyond the baseline's own bill, since a disagreement was last settled
    cold: float = 0.0  # dollars that caches which had expired have cost, over the recent tasks at full traffic
    cold_tasks: float = 0.0

    @property
    def cold_cost(self) -> float:
        """Dollars a task. A few tasks after a burst say nothing yet."""
        return self.cold / max(self.cold_tasks, 2 * CYCLE)

    @property
    def price(self) -> float:
        """Of a dollar, in score."""
        return DEFAULT_COST_SHARE / (self.baseline_cost or 1.0) if self.own_price is None else self.own_price

    @property
    def verdict_cost(self) -> float:
        """For each task that is shadowed."""
        return self.judging / max(self.shadowed, 1)

    @property
    def covered_share(self) -> float | None:
        return self.covered[0] / self.covered[1] if self.covered[1] else None

    def add_task(self, release: Release, episode: Episode) -> None:
        self.tasks += 1
        if not release.share:
            self.covered = 0.0, 0.0
        elif episode.release != CALLER:
            could, tasks = (RECENT * count for count in self.covered)
            self.covered = could + 1 if episode.assignments else could, tasks + 1
        if release.stage == release.rules.last_stage:
            self.cold = LATELY * self.cold + sum(step.cold_cost for step in episode.steps)
            self.cold_tasks = LATELY * self.cold_tasks + 1
        else:
            self.cold = self.cold_tasks = 0.0
        if _had_a_stand_in(release, episode):
            self.stand_ins, self.stood_in_at = self.stand_ins + 1, episode.time

    def add_shadow(self, shadow: Shadow, episode: Episode, baseline: str) -> None:
        """`episode` has the shadow steps after its own."""
        self.shadowed, self.spent = self.shadowed + 1, self.spent + shadow.cost
        cost = sum(step.steady_cost for step in episode.steps if step.action == baseline)
        self.baseline_cost += (cost - self.baseline_cost) / self.shadowed
        self.own_price = episode.tradeoff.per_dollar
        if shadow.only_watches:
            self.watching += shadow.cost
            self.cold += sum(step.cold_cost for step in shadow.steps)
        else:
            self.unproven, self.unrated = self.unproven + shadow.cost, self.unrated + episode.cost - cost


def _had_a_stand_in(release: Release, episode: Episode) -> bool:
    """The reply was to be the baseline's, and it is another agent's."""
    if episode.release not in (BASELINE, LEARNED) or episode.agent in (None, release.control):
        return False
    if episode.release == BASELINE or any(step.action == release.control for step in episode.steps):
        return True
    if release.plan is None:  # it was taken back while this task ran
        return False
    cascade = Cascade.of(release.plan, episode.context.task_type, release.control, streamed=False)
    return cascade.route(episode.steps).wants == release.control
