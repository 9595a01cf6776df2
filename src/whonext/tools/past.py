"""What a ranker takes from its own log."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection
from contextlib import closing

from whonext.core.errors import ConfigError
from whonext.core.records import MAX_HISTORY, STOP, Context, Feedback, Profile
from whonext.core.store import Store
from whonext.learning.asides import asides_of, rolled_back
from whonext.learning.feedback import counting_feedback
from whonext.learning.follower import page_after
from whonext.learning.sharing import Location
from whonext.policies.embeddings import cosine
from whonext.store import open_store
from whonext.tools.catalogue import SAME_MEANING

PROBE = "Which tool should come next?"  # its vector is in the lineup, and shows which model the log's vectors are from
MAX_CHAINS = 50_000


def known_tools(location: Location, name: str, context: Context) -> dict[str, Profile]:
    """Those of its last lineup, whose descriptions need not be embedded again."""
    with closing(open_store(location)) as store:
        lineups = store.lineups(name)
    if not lineups or lineups[-1].kind != "ranker":
        return {}
    last = lineups[-1]
    if cosine(context.embedding, last.context.embedding) < SAME_MEANING:
        raise ConfigError(f"{name!r} has learned with another embedder; use that one, or give this ranker a new name")
    return {profile.name: profile for profile in last.profiles}


def finished_chains(store: Store, name: str, tools: Collection[str]) -> list[Context]:
    """The latest that did their job, whether they were imitated or played."""
    chains: deque[Context] = deque(maxlen=MAX_CHAINS)
    asides, position = asides_of(store, name), 0
    while page := page_after(store, name, position):
        for (position, entry), story in page:
            if not (isinstance(entry, Feedback) and entry.follows is None and story and story.episode.learn):
                continue
            given, context = counting_feedback(story, asides), story.episode.context
            worked = given and given.used and given.used.tool == STOP and given.used.worked
            # A full history may have lost the chain's start.
            usable = len(context.calls) < MAX_HISTORY and all(call.tool in tools for call in context.calls)
            if worked and usable and not rolled_back(name, position, asides):
                chains.append(context)
    return list(chains)
