"""The log as a list to search, and one episode in full."""

from __future__ import annotations

from itertools import islice
from typing import Any

from whonext.core.text import clipped
from whonext.reports.views.context import ViewContext
from whonext.reports.views.means import TimeBuckets
from whonext.reports.views.sample import bounds
from whonext.reports.views.summaries import IN_A_ROW, LoggedTask, row_of

ROWS = 50
SCANNED = 20_000  # episodes, for one request


def decisions(view: ViewContext) -> dict[str, Any]:
    tasks, cursor = _by_id(view) or _page(view)
    sample, score = view.sample, view.score
    buckets = TimeBuckets(sample.summaries)
    parts = buckets.split(sample.summaries)
    return {
        "rows": [row_of(task, view.corrections, text=view.text, priced=view.priced) for task in tasks],
        "before": cursor,
        "timeline": {
            "times": buckets.times,
            "step": buckets.step,
            "tasks": [sample.count(part) for part in parts],
            "failed": [sample.count([summary for summary in part if not summary.answered]) for part in parts],
            "explored": [sample.count([summary for summary in part if summary.explored]) for part in parts],
            "score": [score.plain(part) for part in parts],
        },
    }


def _by_id(view: ViewContext) -> tuple[list[LoggedTask], None] | None:
    """A whole id is found however old it is."""
    found = view.tasks.load([view.filters.search.strip()] if view.filters.search else [])
    ours = [task for task in found if task.record.episode.member == view.config.member]
    return (ours, None) if ours else None


def _page(view: ViewContext) -> tuple[list[LoggedTask], int | None]:
    store, config, filters = view.store, view.config, view.filters
    after, before = bounds(store, config.scope, filters, view.corrections.head)
    before = min(before, filters.before or before)
    edge = store.back(config.scope, before, SCANNED + 1)
    which = filters.selection(config, config.member)
    found = view.tasks.matching(which, filters, max(after, edge), before, text=view.text, newest=True)
    tasks = [*view.tasks.load(islice(found, ROWS + 1))]
    if len(tasks) > ROWS:
        return tasks[:ROWS], tasks[ROWS - 1].record.position
    return tasks, edge + 1 if edge > after else None


def shortened(told: dict[str, Any], most: int) -> dict[str, Any]:
    """An explained episode with every text clipped, or with `most` at 0, hidden."""
    told["text"] = clipped(told["text"], most)
    for step in (*told["steps"], *told["shadow_steps"]):
        step.update({name: clipped(step[name], most) for name in ("text", "answer", "error", "reason") if name in step})
    for call in (*told["calls"], *filter(None, (given["used"] for given in told["feedback"]))):
        call["arguments"] = {name: clipped(value, most) for name, value in call["arguments"].items() if most}
    if run := told["run"]:
        run.update({name: clipped(run[name], most) for name in ("name", "text", "reply")})
        for call in (call for attempt in run["attempts"] for each in attempt["stretches"] for call in each["calls"]):
            call.update({name: clipped(call[name], min(most, IN_A_ROW)) for name in ("text", "reply")})
    return told
