"""The latest tasks that several agents have answered."""

from __future__ import annotations

from msgspec import Struct

from whonext.core.policy import Comparison
from whonext.core.records import CacheUse, Step

MAX_ROWS = 1000


class PanelReply(Struct, frozen=True, array_like=True):
    version: str
    cost: float  # with all the traffic
    answer: int | None  # equal within a row for equal answers
    check: float | None
    score: float | None
    failed: bool  # so that the baseline would have answered
    unusable: bool = False  # the user would have got it, and the app could not have used it
    read_saving: float = 0.0  # as in `CacheUse`
    reach: float = 1.0


class PanelRow(Struct, frozen=True, array_like=True):
    time: float
    task_type: str | None
    panel: bool  # or it is kept only because its ratings correct the vote
    streamed: bool
    replies: dict[str, PanelReply]


class PanelTable(Struct):
    rows: dict[str, PanelRow] = {}  # by episode id, oldest first

    def add(self, comparison: Comparison) -> None:
        episode = comparison.episode
        replies = {
            step.action: _reply(step, score)
            for step, score in zip(episode.steps, comparison.scores, strict=True)
            if step.failure not in ("budget", "rate_limit", "cancelled")  # which say nothing of the agent
        }
        if not comparison.panel and len({reply.answer for reply in replies.values() if reply.score is not None}) < 2:
            return
        row = PanelRow(episode.time, episode.context.task_type, comparison.panel, comparison.streamed, replies)
        # A tool loop is one row: its latest round in which the replies differ.
        id = episode.id if episode.round is None else episode.round.loop
        if id != episode.id and id in self.rows and all(step.is_alike(episode.steps[0]) for step in episode.steps):
            return
        self.rows[id] = row
        if len(self.rows) > MAX_ROWS:
            narrow = [id for id, each in self.rows.items() if not each.panel]
            del self.rows[narrow[0] if len(narrow) > MAX_ROWS // 4 else next(iter(self.rows))]


def _reply(step: Step, score: float | None) -> PanelReply:
    use, unusable = step.cache or CacheUse(), step.is_unusable
    score, failed = (None, False) if unusable else (score, bool(step.failure))
    known = step.version, step.steady_cost, step.answer_id, step.check, score
    return PanelReply(*known, failed, unusable, use.read_saving, use.reach)
