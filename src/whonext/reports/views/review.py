"""The results whose rating would teach the most."""

from __future__ import annotations

import heapq
from collections.abc import Mapping
from functools import cache
from typing import Any

from whonext.core.policy import Estimate
from whonext.core.scores import JUDGE
from whonext.learning.feedback import Story
from whonext.reports.views.facts import Fact, clipped, grouped, row_of
from whonext.reports.views.means import believed
from whonext.reports.views.sample import batches
from whonext.reports.views.scene import Scene

QUEUE = 20
MAX_TYPES = 100  # that the policy is asked about; beliefs over all traffic stand in for the rest
LONGEST_TEXT = 4000  # characters
JUDGED = 0.5  # what a rating is worth, where the judge has given one, as a share of its worth where nobody has
REPEAT = 0.5  # the same, for each result of that type and agent that is higher in the queue
OLDEST_JUDGED = 30_000  # log positions; replacing an older score would have every worker relearn the log since then


def review(scene: Scene) -> dict[str, Any]:
    waiting, ranker = _waiting(scene), scene.lineup.kind == "ranker"
    busiest, beliefs_of = dict(scene.by_type.most_common(MAX_TYPES)), cache(scene.beliefs)
    facts = scene.sample.facts
    traffic = {state: len(some) / len(facts) for state, some in grouped(facts, scene.state).items()}

    def beliefs(fact: Fact) -> Mapping[str, Estimate]:
        return {} if ranker else beliefs_of(fact.task_type if fact.task_type in busiest else None)

    def worth(fact: Fact) -> float:
        doubt = fact.doubt if ranker else _doubt(beliefs(fact), fact.agent)
        return doubt * traffic[scene.state(fact)] * (1.0 if fact.score is None else JUDGED)

    ranked = []
    for alike in grouped(waiting, lambda fact: (scene.state(fact), fact.agent)).values():
        best = heapq.nlargest(QUEUE, ((worth(fact), fact.position, fact) for fact in alike))
        ranked += [(value * REPEAT**place, position, fact) for place, (value, position, fact) in enumerate(best)]
    chosen = {fact.id: fact for _, _, fact in heapq.nlargest(QUEUE, ranked)}
    queue = []
    for story in (story for batch in batches(scene.store, chosen) for story in batch if story.next is None):
        fact = chosen[story.episode.id]
        expected = beliefs(fact).get(fact.agent or "")
        queue.append(_entry(scene, story, fact, expected, traffic[scene.state(fact)]))
    return {
        "queue": queue,
        "rates": "tool" if ranker else "score",
        "tools": scene.names if ranker else [],
        "waiting": scene.sample.count(waiting),
    }


def _waiting(scene: Scene) -> list[Fact]:
    if scene.rewards:  # a score from 0 to 1 would be out of scale among rewards
        return []
    horizon, recent = scene.store.horizon(scene.lineup.scope), scene.hindsight.head - OLDEST_JUDGED
    return [
        fact
        for fact in scene.sample.facts
        if fact.teachable
        and (fact.score is None or (fact.source == JUDGE and fact.position > recent))
        and (horizon is None or fact.position > horizon.position)
        and (scene.lineup.kind != "ranker" or fact.shown is not None)
    ]


def _doubt(beliefs: Mapping[str, Estimate], agent: str | None) -> float:
    """The width of the agent's interval, or less if it is surely not the best, when only its price keeps it in play."""
    if agent is None or agent not in beliefs:
        return 1.0
    belief = beliefs[agent]
    return (belief.high - belief.low) * (1.0 if belief.high >= max(each.low for each in beliefs.values()) else 0.5)


def _entry(scene: Scene, story: Story, fact: Fact, expected: Estimate | None, traffic: float) -> dict[str, Any]:
    episode, most = story.episode, LONGEST_TEXT if scene.text else 0
    step = episode.steps[episode.returned or 0]
    if step.ranking:
        doubt = f"Its first choice had a {1 - fact.doubt:.0%} chance" if step.chances else "The baseline ranked it"
        reason = f"{doubt}, and {traffic:.0%} of rankings come at this place in a chain."
    else:
        belief = f"could score anywhere from {expected.low:.2f} to {expected.high:.2f}" if expected else "is unmeasured"
        reason = f"{fact.agent} {belief} on this type, which is {traffic:.0%} of the traffic."
    return row_of(story, scene.hindsight, text=scene.text, priced=scene.priced) | {
        "text": clipped(episode.text, most),
        "reason": f"{'Nobody has' if fact.score is None else 'Only the judge has'} rated it. {reason}",
        "reply": clipped(step.text, most),
        "answer": clipped(step.answer, most),
        "judged": fact.score,
        "expected": expected and believed(expected),
        "ranking": step.ranking,
        "calls": [call.tool for call in episode.context.calls],
        "state": dict(episode.context.state),
    }
