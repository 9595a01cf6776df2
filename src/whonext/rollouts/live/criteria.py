"""What a gain and a loss are, under each of the user's goals.

With no goal, a dollar is priced at 0.03 over the more expensive arm's mean cost. Under `answer_value` it is priced at
the inverse of that value. Under `min_quality` it has no price. Under `mean_cost` it has the paced price if the control
is over budget, and otherwise none.
"""

from __future__ import annotations

from typing import NamedTuple

from whonext.core.goals import DEFAULT_COST_SHARE
from whonext.core.records import Episode, Record, RolloutRules, Tradeoff
from whonext.rollouts.live.estimates import PhaseEstimates, contradicts, supports
from whonext.rollouts.live.phase import Phase
from whonext.stats.sequential import EstimateWithError, one_sample
from whonext.stats.thumbs import ThumbScale

LEAST_SAVING = 0.01  # of the control's cost: less is not worth a risk to quality
BUDGET_SLACK = 1.1  # pacing hovers around its target
LEAST_DROP = 0.02  # ruling out a smaller one would keep the hold-back wide for ever
THUMBS = 3.0  # times the margin, for thumbs-up, which could never prove the margin itself


class Gain(NamedTuple):
    why: str
    by_judge_alone: bool = False


class PromotionCriteria(Record, frozen=True):
    """The goal of the candidate's latest task."""

    tradeoff: Tradeoff = Tradeoff()
    target: str = ""

    def _wanted(self, name: str) -> float | None:
        named, _, value = self.target.partition("=")
        return float(value) if named == name else None

    def _price(self, control_cost: float) -> float | None:
        """Of a dollar, where the user has asked to give up score for money."""
        if not self.target:
            return self.tradeoff.per_dollar
        budget = self._wanted("mean_cost")
        return self.tradeoff.per_dollar if budget is not None and control_cost > budget else None

    def _spare(self, control_score: float) -> float:
        """The score that the control has beyond what the user asked for."""
        floor = self._wanted("min_quality")
        return 0.0 if floor is None else max(control_score - floor, 0.0)

    def worth(self, episode: Episode, score: float, candidate: bool, phase: Phase) -> float:
        """One task's reward, as it is watched for a drop."""
        value = score - self.tradeoff.per_second * episode.latency if self.tradeoff.per_second else score
        if self.tradeoff.per_dollar is None and not self.target:
            return value
        costs, scores = phase.control.costs, phase.control.scores
        value -= (self._price(costs.total / max(costs.count, 1)) or 0.0) * episode.cost
        return value + self._spare(scores.total / max(scores.count, 1)) if candidate else value

    def price(self, seen: PhaseEstimates) -> float:
        price = self._price(seen.control_cost.value)
        if price is not None:
            return price
        # Which arm is better is not known yet. A costlier candidate can only gain by being the better one, and for
        # a cheaper one this is the lower of the two prices, so no gain is claimed that the other reading denies.
        return DEFAULT_COST_SHARE / seen.dearer if seen.dearer and not self.target else 0.0

    def reward(self, seen: PhaseEstimates, price: float | None = None) -> EstimateWithError:
        reward = seen.score.less(self.price(seen) if price is None else price, seen.cost)
        return reward.less(self.tradeoff.per_second, seen.latency) if self.tradeoff.per_second else reward

    def gain(self, seen: PhaseEstimates, rules: RolloutRules, stage: int, level: float) -> Gain | None:
        """Why the candidate has earned more traffic, if it has."""
        margin, trusted = rules.margin(stage), seen.trusted
        why = None if seen.thumbs else self._gain_in_scores(seen, margin, level, seen.bias_up)
        if why is None and seen.by_rates and (seen.thumbs or supports(seen.score, margin, THUMBS * margin, level)):
            why = self._gain_in_thumbs(seen, *seen.by_rates, margin, level)
            return None if why is None else Gain(why)
        if why is None or not seen.by_judge:
            return None if why is None else Gain(why)
        if trusted is not None:
            allowed = self._spare(seen.control_score.value + seen.correction)
            if self._price(seen.control_cost.value) is not None:  # the goal allows a lower score for a saving
                allowed += max(-self.price(seen) * seen.cost.value, 0.0)
            excused = trusted._replace(value=trusted.value + allowed)
            if supports(excused, margin, rules.coarse_margin, level):
                bound = f"no more than {max(-trusted.low(level), 0):.3f} below the control"
                return Gain(f"{why} That is by the judge, corrected by trusted ratings, which put it {bound}.")
            if contradicts(excused, margin) or (seen.flowing and excused.value <= -margin):
                return None
        return Gain(f"{why} That is by the judge alone.", by_judge_alone=True)

    def _gain_in_thumbs(
        self, seen: PhaseEstimates, scale: ThumbScale, gap: EstimateWithError, margin: float, level: float
    ) -> str | None:
        """The claim is about the rates alone, since the scale is assumed."""
        low, control = gap.low(level), seen.control_cost.value
        saves = bool(control) and seen.cost.high(level) < -LEAST_SAVING * control
        close = gap.value > -margin and low > -margin * (1 + (THUMBS - 1) * scale.from_ups)
        budget = self._wanted("mean_cost")
        over = budget is not None and seen.candidate_cost.value > BUDGET_SLACK * max(budget, control)
        if over or not ((saves and close) or self.reward(seen).low(level) > 0):
            return None
        worse, better, usual = (
            ("fewer thumbs-up", "more thumbs-up", scale.quality)
            if scale.from_ups > 0.5
            else ("more thumbs-down", "fewer thumbs-down", 1 - scale.quality)
        )
        gets = f"gets {better}" if low > 0 else f"gets at most {-low / usual:.0%} {worse}"
        costs = f"costs {-seen.cost.value / control:.0%} less, and " if saves else ""
        return f"The candidate {costs}{gets} than the control. Such thumbs can't show its score."

    def _gain_in_scores(self, seen: PhaseEstimates, margin: float, level: float, bias_up: float) -> str | None:
        budget, floor = self._wanted("mean_cost"), self._wanted("min_quality")
        if budget is not None and seen.candidate_cost.value > BUDGET_SLACK * max(budget, seen.control_cost.value):
            return None
        reward = self.reward(seen)
        # Past the floor on quality, only a saving is a gain.
        enough = floor is not None and seen.control_score.value >= floor and seen.cost.value > 0
        if reward.low(level) > bias_up and not enough:
            return f"The candidate gains {reward.value:.3f} a task on the goal, and at least {reward.low(level):.3f}."
        if seen.cost.high(level) >= -LEAST_SAVING * seen.control_cost.value or not seen.control_cost.value:
            return None
        saves = f"The candidate costs {-seen.cost.value / seen.control_cost.value:.0%} less"
        if self.reward(seen, 0.0).low(level) - bias_up > -margin:
            return f"{saves}, and its score is within {margin:g} of the control's."
        if floor is not None and one_sample(seen.candidate_score, 1.0).low(level) - bias_up > floor - margin:
            return f"{saves}, and its score is within {margin:g} of the {floor:g} asked for."
        over = budget is not None and seen.candidate_cost.value <= BUDGET_SLACK * budget < seen.control_cost.value
        if over and reward.low(level) - bias_up > -margin:
            return f"{saves} and keeps to the budget, for no more score than that saving is worth."
        return None

    def loss(self, seen: PhaseEstimates, rules: RolloutRules, level: float, bias_down: float) -> str | None:
        """Why the whole phase calls for a rollback, if it does."""
        control, cost = seen.control_score.value, seen.control_cost.value
        price, asked = self.price(seen), self._price(cost) is not None
        if not asked and not self.target and cost and seen.score.high(level) + bias_down < DEFAULT_COST_SHARE:
            price = DEFAULT_COST_SHARE / cost  # the candidate is not the better arm by enough to set the price
        reward, excused = self.reward(seen, price), bias_down + self._spare(control)
        worse = reward.high(level) + excused < 0
        drop = -seen.score.value - excused
        if seen.score.high(level) + excused < 0 and drop > rules.rollback_drop * control and (worse or not asked):
            if seen.thumbs is not None:
                return "The candidate's replies get clearly worse thumbs than the control's."
            if seen.trusted is not None:
                return f"By the judge, corrected by trusted ratings, the candidate scores {-seen.score.value:.3f} less."
            return f"The candidate scores {seen.candidate_score.value:.3f} against the control's {control:.3f}."
        if worse and -reward.value - excused > rules.rollback_drop * abs(control - price * cost):
            return (
                f"The candidate loses {-reward.value:.3f} a task on the goal, and at least {-reward.high(level):.3f}."
            )
        return None

    def _lead(self, seen: PhaseEstimates) -> EstimateWithError:
        reward = self.reward(seen)
        return reward._replace(value=reward.value + self._spare(seen.control_score.value))

    def cleared(self, seen: PhaseEstimates, rules: RolloutRules) -> bool:
        """Whether a drop large enough for a rollback is now unlikely. It is still watched for, so this is no proof."""
        lead, control = self._lead(seen), seen.control_score.value
        return lead.value + seen.bias_down - 2 * lead.error > -max(rules.rollback_drop * control, LEAST_DROP)

    def trailing(self, seen: PhaseEstimates) -> bool:
        lead = self._lead(seen)
        return lead.value + seen.bias_down + 2 * lead.error < 0
