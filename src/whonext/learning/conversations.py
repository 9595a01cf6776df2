"""The conversations that are kept for review. Each stores only what an earlier turn has not.

One is a JSON list. Its parts are messages, and pairs of indexes that stand for a slice of the earlier turn's messages.
"""

from __future__ import annotations

import json
from collections.abc import Sequence

from whonext.core.store import Store
from whonext.core.text import encodable
from whonext.learning.feedback import EpisodeWithFeedback, load_episodes
from whonext.wire.chat import Json

GAP = {"role": "system", "content": "(An earlier message, which was removed from the store.)"}


def stored(data: object) -> str:
    return encodable(json.dumps(data, ensure_ascii=False, default=str))


def packed(messages: Sequence[Json], earlier: Sequence[Json] = ()) -> str:
    known = [*map(stored, earlier)]
    places = {message: at for at, message in reversed([*enumerate(known)])}
    parts: list[Json | list[int]] = []
    for message in messages:
        text, last = stored(message), parts[-1] if parts else None
        if isinstance(last, list) and known[last[1] : last[1] + 1] == [text]:
            last[1] += 1
        elif text in places:
            parts.append([places[text], places[text] + 1])
        else:
            parts.append(message)
    return stored(parts)


def conversation_of(store: Store, record: EpisodeWithFeedback | None) -> list[Json]:
    """Empty where none is kept. `GAP` stands for each message of a turn that is gone."""
    turns = []
    while record is not None and (shadow := next((x for x in record.shadows.values() if x.messages), None)):
        turns.append(json.loads(shadow.messages or ""))
        before = load_episodes(store, [shadow.after]).get(shadow.after) if shadow.after else None
        record = before if before and before.position < record.position else None  # a pruned id may be used again
    messages: list[Json] = []
    for parts in reversed(turns):
        earlier, messages = messages, []
        for part in parts:
            if isinstance(part, dict):
                messages.append(part)
            else:
                messages += earlier[part[0] : part[1]] or [GAP] * (part[1] - part[0])
    return messages
