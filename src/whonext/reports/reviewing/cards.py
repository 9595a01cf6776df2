"""An item as it is put to a person. A card holds no agent's name."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import Struct

from whonext.reports.review import ReviewItem, ReviewReply
from whonext.reports.reviewing import nodes, stakes
from whonext.reports.reviewing.conversation import Turn, turns
from whonext.reports.reviewing.differences import mark_differences
from whonext.reports.reviewing.nodes import Node
from whonext.reports.reviewing.scale import Verdict, given, scale_of
from whonext.wire.chat import with_calls


class ShownReply(Struct):
    step: int
    title: str
    body: list[Node]
    text: str  # as it was written
    answer: str | None  # what was read out of it, where that says more than the text


class Card(Struct):
    id: str
    site: str
    task_type: str | None
    turns: list[Turn]
    replies: list[ShownReply]
    question: str
    verdicts: tuple[Verdict, ...]
    given: str | None  # the rating that it has
    progress: str | None  # these two, while its site asks for ratings
    terms: str | None


def card_of(item: ReviewItem, others: Iterable[ReviewItem], site: stakes.Site | None) -> Card:
    """`others` are items of the same site."""
    scale = scale_of(item)
    replies = [_shown(reply, title) for reply, title in zip(item.replies, scale.titles, strict=True)]
    if len(replies) == 2:
        mark_differences(replies[0].body, replies[1].body)
    return Card(
        id=item.id,
        site=item.site,
        task_type=None if item.task_type == item.site else item.task_type,
        turns=turns(item.messages, (other.messages for other in others)),
        replies=replies,
        question=scale.question,
        verdicts=scale.verdicts,
        given=given(item),
        progress=stakes.progress(site) if site else None,
        terms=stakes.terms(site, graded=item.graded) if site else None,
    )


def _shown(reply: ReviewReply, title: str) -> ShownReply:
    said = reply.text.removesuffix(with_calls("", reply.tool_calls))
    body = [*nodes.written(said), *map(nodes.call, reply.tool_calls)]
    is_drawn = reply.answer == reply.text or any(node.tag in ("fields", "call") for node in body)
    answer = None if is_drawn else reply.answer
    return ShownReply(reply.step, title, body or [nodes.note("No reply.")], reply.text, answer)
