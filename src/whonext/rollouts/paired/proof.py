"""The paired evidence of a shadowed rollout: proving a plan, and watching the one that serves.

docs/shadow.md explains the method.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import Struct, field

from whonext.core.policy import Comparison
from whonext.core.records import Plan, Reason, Release, Shadow
from whonext.rollouts.paired.pairs import Pair, Pairs, pair_of
from whonext.rollouts.sources import PATIENCE
from whonext.rollouts.split.criteria import LEAST_SAVING
from whonext.rollouts.split.estimates import COARSE
from whonext.stats.betting import stakes_for

FIRST_PLAN = 0.6  # of the level; each later plan gets less of what is left, so that trying many proves nothing
FUTILE_AFTER = 120  # pairs
DRIFT = 7.0  # a log likelihood ratio. Going back to shadow is cheap and undoes itself, so it needs no proof
DRIFT_STAKE = 0.5
MAX_REJECTED = 50
MAX_NOVEL = 1000  # pairs, after which new task types are left to the baseline


class Proposal(NamedTuple):
    reason: Reason
    share: float
    stage: int
    why: str  # one plain sentence
    plans: tuple[Plan | None, Plan | None] | None = None  # to serve and to test, where they change


class Proof(Struct):
    testing: Pairs = field(default_factory=Pairs)
    serving: Pairs = field(default_factory=Pairs)  # since the plan that serves was last promoted
    proven: Pairs | None = None  # the evidence on which it was
    novel: Pairs = field(default_factory=Pairs)  # of that plan, on task types that its proof never met
    covered: dict[str, int] = {}  # the types that it may serve; all, if it was promoted with no evidence
    refused: dict[str, int] = {}  # and those on which it has failed
    tries: int = 0  # plans tested since the last full promotion
    rejected: list[Plan] = []
    demoted: bool = False  # the plan under test has served, and seemed to drift
    drift: tuple[float, float] = (0.0, 0.0)  # CUSUMs: of disagreements, and of settled losses
    spent: float = 0.0  # dollars, on shadow calls
    unproven: float = 0.0  # the part of that since the last full promotion
    unrated: float = 0.0  # and since a disagreement was last settled
    tasks: int = 0  # that were shadowed
    audited_at: int | None = None  # so many had been when a person last checked the judge
    baseline_cost: float = 0.0  # a mean
    span: tuple[float, float] = (0.0, 0.0)  # the times of the first and the latest pair of the plan under test

    def covers(self, task_type: str | None) -> bool:
        return not self.covered or (task_type or "") in self.covered

    @property
    def audits_flow(self) -> bool:
        return self.audited_at is not None and self.tasks - self.audited_at < 2 * PATIENCE

    def waiting(self, release: Release) -> dict[str, Pair]:
        """The disagreements that a rating would settle, by episode id."""
        return self.novel.open | (self.testing.open | self.testing.audits if release.testing else {})

    def change(self, before: Release | None, release: Release) -> Proposal | None:
        """Calls for a retreat where this is a promotion whose evidence has since been corrected."""
        was_testing, retreat = before and before.testing, None
        if before is not None and release.reason == "promote":
            then, now = (release.evidence.get("paired") or {}).get("score"), self.report(before)["score"]
            if then and now and now["low"] < min(then["low"] - 1e-3, -release.rules.margin(release.stage - 1)):
                why = "Corrected ratings no longer support the plan, so it goes back to shadow."
                retreat = Proposal("widen", 0.0, 0, why, (None, release.plan))
            self.proven, self.demoted = self.testing, False
            self.covered, self.refused = dict(self.testing.types), {}
            if release.testing is None:
                self.tries, self.unproven, self.rejected = 0, 0.0, []
        if release.reason == "propose" and release.testing is None and was_testing:
            self.rejected = [*self.rejected[1 - MAX_REJECTED :], was_testing]
        if release.reason == "widen" or release.testing != was_testing:
            self.testing, self.span, self.demoted = Pairs(release.serial), (0.0, 0.0), release.reason == "widen"
            self.tries += release.testing is not None
            self.unrated *= not self.demoted
        if release.reason in ("start", "promote", "widen"):
            self.serving, self.novel, self.drift = Pairs(release.serial), Pairs(release.serial), (0.0, 0.0)
        return retreat

    def add(self, release: Release, comparison: Comparison, new: Shadow | None) -> None:
        """With no `new` shadow calls, it is more feedback on a task that was added before."""
        id, time, kind = comparison.episode.id, comparison.episode.time, comparison.episode.context.task_type or ""
        if new is not None:
            self.spent, self.unproven, self.unrated = (x + new.cost for x in (self.spent, self.unproven, self.unrated))
            costs = [step.cost for step in comparison.episode.steps if step.action == release.control]
            self.tasks += 1
            self.baseline_cost += (sum(costs) - self.baseline_cost) / self.tasks
        for plan, pairs in (
            (release.testing, self.testing),
            (release.plan, self.serving if self.covers(kind) else self.novel),
        ):
            counts = id in pairs.open or id in pairs.audits if new is None else new.serial >= pairs.since
            if plan is None or not counts or not (found := pair_of(plan, release.control, comparison)):
                continue
            if found[0].trusted and found[0].judged is not None:
                self.audited_at = self.tasks
            if id in pairs.audits:
                pairs.audit(id, found[0])
                continue
            settled = pairs.settled
            pairs.settle(id, found[0]) if new is None else pairs.add(id, kind, *found)
            if pairs is self.serving:
                self._watch(release, found[0], new=new is not None, settled=pairs.settled > settled)
            elif pairs is self.novel:
                self._extend(release)
            elif new is not None:
                self.span = min(self.span[0] or time, time), time
            if pairs.settled > settled:
                self.unrated = 0.0

    def proposal(self, release: Release, price: float, borne_out: Callable[[float, bool], bool]) -> Proposal | None:
        """`price` is of a dollar, in score. `borne_out` is asked with a margin, and whether that is the last."""
        rules, pairs, stage = release.rules, self.testing, release.stage
        if release.plan is not None and max(self.drift) > DRIFT:
            why = "The plan no longer seems to match the baseline, so it goes back to shadow until that is settled."
            return Proposal("widen", 0.0, 0, why, (None, release.plan))
        if release.testing is None or not pairs.size:
            return None
        last = len(rules.stages) - 1
        margin, level = rules.margin(last - 1), self._level(release)
        if self.demoted and pairs.best.log_wealth(margin, (0.1, 0.3, 0.6)) >= -math.log(rules.level):
            why = f"On {pairs.size:,} shadowed tasks the plan scored {-pairs.mean:.3f} below the baseline."
            return Proposal("rollback", 0.0, 0, why, (None, None))
        # A plan that would replace another must meet the last margin at once.
        first = stage if release.plan in (None, release.testing) else last - 1
        if pairs.size >= rules.min_samples and (gain := self._gain(level, price)):
            for step in range(last - 1, first - 1, -1):
                within, off = rules.margin(step), pairs.judge_is_off
                if (off or self._evidence(release, within) >= -math.log(level)) and borne_out(within, step + 1 == last):
                    by = " by the judge" * (bool(pairs.by_judge) and not off)
                    within *= COARSE if off else 1
                    why = f"On {pairs.size:,} tasks the plan {gain}, and its score{by} is within {within:g}."
                    plans = release.testing, None if step + 1 == last else release.testing
                    return Proposal("promote", rules.stages[step + 1], step + 1, why, plans)
        if not self.demoted and (lack := self._futile(margin, price)):
            why = f"On {pairs.size:,} shadowed tasks the plan {lack}, so it is given up."
            if release.plan == release.testing:
                return Proposal("propose", 0.0, 0, why, (None, None))
            return Proposal("propose", release.share, stage, why, (release.plan, None))
        return None

    def progress(self, release: Release) -> float:
        """How much of the evidence that the plan needs it has, if its open disagreements turn out even."""
        margin = release.rules.margin(len(release.rules.stages) - 2)
        stake = stakes_for(margin, release.spread)[1]
        hoped = sum(
            math.log1p(stake * margin) - math.log1p(stake * (pair.low + margin)) for pair in self.testing.open.values()
        )
        return (self._evidence(release, margin) + hoped) / -math.log(self._level(release))

    def report(self, release: Release) -> dict[str, Any]:
        """Of the plan under test, or else of the one that serves."""
        testing = release.testing is not None
        pairs = self.testing if testing or release.plan is None else self.proven or self.serving
        plan, size, level = release.testing or release.plan, max(pairs.size, 1), release.rules.level
        margin = release.rules.margin(len(release.rules.stages) - 2)
        low = pairs.worst.lower_bound(level, stakes_for(margin, release.spread))
        return {
            "plan": plan and str(plan),
            "serving": release.plan and str(release.plan),
            "proven": plan is not None and not testing,
            "shadowed": self.tasks,
            "spent": self.spent,
            "tasks": pairs.size,
            "disagreements": pairs.disagreements,
            "settled": pairs.settled,
            "waiting": len(self.novel.open) + len(pairs.open) * testing,
            "score": {"mean": pairs.mean, "low": low, "high": -pairs.best.lower_bound(level)} if pairs.size else None,
            "cost_share": 1 + pairs.extra_costs.total / pairs.baseline_cost if pairs.baseline_cost else None,
            "needs": self._needs(release, margin, pairs.disagreements / size) if testing else None,
        }

    def _extend(self, release: Release) -> None:
        """New task types must pass the test that the plan passed, together."""
        pairs, margin = self.novel, release.rules.margin(release.stage - 1)
        if pairs.worst.log_wealth(-margin, stakes_for(margin, release.spread)) >= -math.log(release.rules.level):
            self.covered |= pairs.types
        elif pairs.size >= MAX_NOVEL or (pairs.size >= FUTILE_AFTER and pairs.worst.moment(1) < -2 * margin):
            self.refused |= pairs.types
        else:
            return
        self.novel = Pairs(pairs.since)

    def _level(self, release: Release) -> float:
        later = (1 - FIRST_PLAN) / max(self.tries * (self.tries - 1), 1)
        return release.rules.level * (FIRST_PLAN if self.tries <= 1 else later)

    def _evidence(self, release: Release, margin: float) -> float:
        return self.testing.worst.log_wealth(-margin, stakes_for(margin, release.spread))

    def _gain(self, level: float, price: float) -> str | None:
        pairs = self.testing
        extra, baseline = pairs.extra_cost.high(level), pairs.baseline_cost / pairs.size
        if extra < -LEAST_SAVING * baseline:
            return f"costs {-pairs.extra_cost.value / baseline:.0%} less"
        better = pairs.mean > 0 and pairs.worst.lower_bound(level) > price * max(extra, 0.0)
        return f"scores {pairs.mean:.3f} more" if better else None

    def _futile(self, margin: float, price: float) -> str | None:
        """Open disagreements are taken to be even here, so that late ratings cost no plan its place."""
        pairs = self.testing
        if pairs.size < FUTILE_AFTER:
            return None
        mean = pairs.settled_total / pairs.size
        error = math.sqrt(min(pairs.worst.moment(2), pairs.best.moment(2)) / pairs.size)
        if (audited := pairs.audited) and (pairs.judge_is_off or (self.audits_flow and audited.value > mean)):
            mean, error = audited.value, audited.error
        if mean + 1.3 * error < -margin or mean + 2.5 * error < -margin / 2:
            return f"scored {-mean:.3f} below the baseline"
        extra = pairs.extra_cost
        return "saved nothing" if extra.value > extra.error and mean + error < price * extra.value else None

    def _watch(self, release: Release, pair: Pair, *, new: bool, settled: bool) -> None:
        """Page's CUSUM, for twice the disagreement that there was in the proof and for losses past the margin."""
        disagreeing, losing = self.drift
        proven = self.proven or self.serving
        usual = (proven.disagreements + 1 + math.sqrt(proven.disagreements)) / (proven.size + 2)  # on the high side
        if new and usual < 0.4 and proven.size >= 30:
            drifted = 2 * usual + 0.05
            disagreeing += math.log((1 - drifted) / (1 - usual) if pair.agreed else drifted / usual)
        if settled or (new and pair.agreed):
            stake = min(DRIFT_STAKE, 0.1 / (proven.best.moment(2) + 1e-9))
            losing += math.log1p(stake * (-pair.low - release.rules.margin(release.stage)))
        self.drift = max(disagreeing, 0.0), max(losing, 0.0)

    def _needs(self, release: Release, margin: float, disagreeing: float) -> dict[str, Any]:
        """A forecast, for a plan that is as good as the baseline."""
        pairs, stake = self.testing, stakes_for(margin, release.spread)[1]
        spread = min(pairs.worst.moment(2), pairs.best.moment(2)) if pairs.size >= 50 else release.spread
        growth = max(stake * margin - stake**2 * (spread + margin**2) / 2, stake * margin / 4, 1e-6)
        lacking = (1 - self.progress(release)) * -math.log(self._level(release))
        tasks = max(math.ceil(lacking / growth), release.rules.min_samples - pairs.size, 0)
        seconds = self.span[1] - self.span[0]
        rate = disagreeing if pairs.size >= 50 else min(release.spread, 1.0)
        days = tasks * seconds / pairs.size / 86_400 if pairs.size >= 10 and seconds >= 3600 else None
        return {"tasks": tasks, "ratings": len(pairs.open) + math.ceil(tasks * rate), "days": days}
