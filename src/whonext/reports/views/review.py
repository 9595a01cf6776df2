"""The results whose rating would teach the most, or the disagreements that a shadowed plan waits for."""

from __future__ import annotations

import heapq
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from whonext.core.policy import Estimate
from whonext.core.scores import JUDGE, overall
from whonext.core.text import clipped
from whonext.reports.rated import latest_ratings
from whonext.reports.review import ReviewItem
from whonext.reports.reviewing.queue import RATED
from whonext.reports.reviewing.scale import RIGHT_OR_WRONG, given
from whonext.reports.reviewing.stakes import Site, progress
from whonext.reports.standing import Report, is_shadowed, needed
from whonext.reports.views.context import ViewContext
from whonext.reports.views.means import believed
from whonext.reports.views.summaries import EpisodeSummary, LoggedTask, grouped, row_of

QUEUE = 20
MAX_TYPES = 100  # that the policy is asked about; beliefs over all traffic stand in for the rest
PREVIEW = 4000  # characters of each text in the lists. The page asks for the rest of the item that it shows
TITLE = 200  # characters of a task that stand for it in a list
JUDGED = 0.5  # what a rating is worth, where the judge has given one, as a share of its worth where nobody has
REPEAT = 0.5  # the same, for each result of that type and agent that is higher in the queue
OLDEST_JUDGED = 30_000  # log positions; replacing an older score would have every worker relearn the log since then
NO_PROOF = "The plan was rolled back, so no proof is waiting. Resume in Releases to start a new one."


def review(view: ViewContext) -> dict[str, Any]:
    release, sites = view.reader.releases.current(), view.reader.review_sites()
    if sites or is_shadowed(release):
        return _pairs(view, release, sites)
    size = QUEUE + view.filters.skipped
    results = _results(view, size)
    # The sample is drawn at random from all tasks, so a filter would bias it.
    sample = [] if view.filters.narrow or not view.text else [_lone(item) for item in view.reader.review(size)]
    sampled = {task.record.episode.id for task in view.tasks.load(item["id"] for item in sample)}
    queue = [*sample, *(item for item in results["queue"] if item["id"] not in sampled)]
    lists = {"queue": queue, "rated": _rated(view)}
    previews = {name: [_preview(item, view.filters.whole) for item in items] for name, items in lists.items()}
    return results | previews | {"sampled": len(sample), "lone": RIGHT_OR_WRONG.verdicts}


def _preview(item: dict[str, Any], whole: str | None) -> dict[str, Any]:
    long = [name for name in ("text", "reply", "answer") if len(item[name] or "") > PREVIEW and item["id"] != whole]
    return item | {name: clipped(item[name], PREVIEW) for name in long} | {"cut": bool(long)}


def _pairs(view: ViewContext, release: Report | None, sites: Sequence[Site]) -> dict[str, Any]:
    """All but the card, which the page asks for when it needs one."""
    stopped = release is not None and release["reason"] == "rollback"
    lines = [] if sites else needed(view.reader.health())  # they name the plan's agents
    return {
        "rates": "pair",
        "sites": [{"name": site["site"], "progress": progress(site)} for site in sites],
        "rated": [
            {"id": item.id, "text": clipped(item.text, TITLE), "given": given(item)}
            for item in view.reader.review(RATED, rated=True)
        ],
        "needed": [NO_PROOF] if stopped and not sites else lines,
        "stopped": stopped,
    }


def _rated(view: ViewContext) -> list[dict[str, Any]]:
    """Whatever the filters. One that the judge scored stays blind, since a correction checks the judge too."""
    ratings, rated = latest_ratings(view.store, view.config, RATED), []
    for task in view.tasks.load(ratings):
        rating, item = ratings[task.found_by], _item(view, task)
        if final := task.run and task.run.attempt_of(task.found_by).final:  # the run may have been tried again since
            item["agent"] = final.agent
            item |= {"reply": final.text, "answer": final.answer} if view.text else {}
        if any(each.source == JUDGE for each in task.record.feedback.values()):
            item = {name: item[name] for name in ("id", "text", "task_type", "reply", "answer", "state")}
            item["blind"] = True
        score, used = overall(rating.score, view.config.weights), rating.used and rating.used.tool
        rated.append(item | {"id": task.found_by, "given": score, "used": used})
    return rated


def _lone(item: ReviewItem) -> dict[str, Any]:
    """Without the agent's name or the judge's score, which would sway the rating."""
    reply = item.replies[0]
    return {
        "id": item.id,
        "text": item.text,
        "reply": reply.text,
        "answer": reply.answer,
        "task_type": item.task_type,
        "blind": True,
        "given": reply.score,
        "reason": "It was drawn at random to check the judge, whose score is hidden.",
    }


def _results(view: ViewContext, size: int) -> dict[str, Any]:
    waiting, ranker = _waiting(view), view.config.kind == "ranker"
    busiest, estimates_of = dict(view.by_type.most_common(MAX_TYPES)), cache(view.estimates)
    summaries = view.sample.summaries
    traffic = {state: len(some) / len(summaries) for state, some in grouped(summaries, view.state).items()}

    def estimates(summary: EpisodeSummary) -> Mapping[str, Estimate]:
        return {} if ranker else estimates_of(summary.task_type if summary.task_type in busiest else None)

    def worth(summary: EpisodeSummary) -> float:
        doubt = summary.doubt if ranker else _doubt(estimates(summary), summary.agent)
        if summary.unlearned:
            return 0.0
        return doubt * traffic[view.state(summary)] * (1.0 if summary.score is None else JUDGED)

    ranked = []
    for alike in grouped(waiting, lambda summary: (view.state(summary), summary.agent)).values():
        best = heapq.nlargest(size, ((worth(summary), summary.position, summary) for summary in alike))
        ranked += [(value * REPEAT**place, position, summary) for place, (value, position, summary) in enumerate(best)]
    chosen = {summary.id: summary for _, _, summary in heapq.nlargest(size, ranked)}
    queue = []
    for task in (task for task in view.tasks.load(chosen) if task.record.next is None):
        summary = chosen[task.found_by]
        expected = None if view.thumbs else estimates(summary).get(summary.agent or "")
        queue.append(_entry(view, task, summary, expected, traffic[view.state(summary)]))
    return {
        "queue": queue,
        "rates": "tool" if ranker else "score",
        "tools": view.names if ranker else [],
        "waiting": view.sample.count(waiting),
    }


def _waiting(view: ViewContext) -> list[EpisodeSummary]:
    if view.rewards:  # a score from 0 to 1 would be out of scale among rewards
        return []
    horizon, recent = view.store.horizon(view.config.scope), view.corrections.head - OLDEST_JUDGED
    return [
        summary
        for summary in view.sample.summaries
        if summary.teachable
        and (summary.score is None or (summary.source == JUDGE and summary.position > recent))
        and (horizon is None or summary.position > horizon.position)
        and (view.config.kind != "ranker" or summary.shown is not None)
    ]


def _doubt(estimates: Mapping[str, Estimate], agent: str | None) -> float:
    """The width of the agent's interval, or less if it is surely not the best, when only its price keeps it in play."""
    if agent is None or agent not in estimates:
        return 1.0
    estimate = estimates[agent]
    return (estimate.high - estimate.low) * (
        1.0 if estimate.high >= max(each.low for each in estimates.values()) else 0.5
    )


def _entry(
    view: ViewContext, task: LoggedTask, summary: EpisodeSummary, expected: Estimate | None, traffic: float
) -> dict[str, Any]:
    step = task.record.episode.steps[task.record.episode.returned or 0]
    if summary.unlearned:
        reason = "A rollback unlearned it, so a rating counts in the reports but won't teach the policy."
    elif step.ranking:
        doubt = f"Its first choice had a {1 - summary.doubt:.0%} chance" if step.chances else "The baseline ranked it"
        reason = f"{doubt}, and {traffic:.0%} of rankings come at this place in a chain."
    elif view.thumbs:
        reason = f"This type is {traffic:.0%} of the traffic."
    else:
        guess = f"could score anywhere from {expected.low:.2f} to {expected.high:.2f}" if expected else "is unmeasured"
        reason = f"{summary.agent} {guess} on this type, which is {traffic:.0%} of the traffic."
    return _item(view, task) | {
        "reason": f"{'Nobody has' if summary.score is None else 'Only the judge has'} rated it. {reason}",
        "judged": summary.score,
        "expected": expected and believed(expected),
    }


def _item(view: ViewContext, task: LoggedTask) -> dict[str, Any]:
    episode = task.record.episode
    step = episode.steps[episode.returned or 0]
    return row_of(task, view.corrections, text=view.text, priced=view.priced) | {
        "agent": episode.agent,  # whose reply is shown
        "text": episode.text if view.text else None,
        "reply": step.text if view.text else None,
        "answer": step.answer if view.text else None,
        "ranking": step.ranking,
        "calls": [call.tool for call in episode.context.calls],
        "state": dict(episode.context.state),
    }
