"""A site's template in words. The log has it as digests, so its sentences are read from a request that is stored."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import groupby, islice

from msgspec import Struct

from whonext.core.sites import Site
from whonext.core.store import Store
from whonext.learning.conversations import conversation_of
from whonext.learning.feedback import EpisodeWithFeedback
from whonext.sites.sketch import Prompts, Sketcher, first_sentence, opening_of, written_pieces
from whonext.sites.variants import names_in
from whonext.wire.chat import text_of

LEAST, MOST = 5, 20  # different requests, from which the template of a site that has none logged is worked out

NO_REQUESTS = "No request of this site is stored. It has had none yet, or they were pruned."
REMOVED = "The text of this site's requests was pruned or forgotten."
NOT_STORED = "Requests are not stored, since store_text is off. The log has only digests of a template."
ONE_USER = "Its stored requests are all one user's, so what they share may be that user's own words."
TOO_FEW = f"This site was not found by a template, and it takes {LEAST} different requests to show what they share."
NOTHING_SHARED = "Its stored requests share no sentence."
NO_SYSTEM = "Its system prompt is not kept yet. One is stored only with a pair of replies that a person may rate."
UNSEEN_SYSTEM = "If it has a system prompt, too few are kept to show it."

_MASK = re.compile("0(?: ?0)*")

Pieces = Sequence[tuple[int, str]]


class Message(Struct, frozen=True):
    speaker: str
    parts: list[str | None]  # None stands for what may vary


class Wording(Struct, frozen=True):
    messages: Sequence[Message] = ()
    missing: str | None = None  # why some or all of it can't be shown


def wording_of(store: Store, site: Site | None, records: Sequence[EpisodeWithFeedback]) -> Wording:
    """`records` are some of the site's, the latest first. `site` is None where the app has named it."""
    if not records:
        return Wording(missing=NO_REQUESTS)
    whole = [each for each in records if any(shadow.messages for shadow in each.shadows.values())][:MOST]
    if not (kept := whole or [each for each in records if each.episode.text is not None]):
        return Wording(missing=REMOVED if all(each.episode.erased for each in records) else NOT_STORED)
    if site is None and len(whole) < LEAST:
        whole, kept = [], [each for each in records if each.episode.text is not None]
    kept = kept[:MOST] if site is None else kept
    if _is_one_users(kept if site is None else records):
        return Wording(missing=ONE_USER)
    asked = (
        conversation_of(store, each) if whole else [{"role": "user", "content": each.episode.text}] for each in kept
    )
    # Turns of one conversation share its first message, so they count as one request.
    by_first = {text_of(first or {}): "\n".join(system) for system, first in map(opening_of, asked)}
    requests = dict(islice(by_first.items(), MOST))
    if site is None and len(requests) < LEAST:
        return Wording(missing=TOO_FEW)
    return _worded(site, requests)


def _worded(site: Site | None, requests: Mapping[str, str]) -> Wording:
    """`requests` are system prompts, by first user message."""
    systems, users = zip(*(_pieces(site, system, first) for first, system in requests.items()), strict=True)
    in_system = _shared(systems) if site is None else site.template.system
    in_user = _shared(users) if site is None else site.template.user
    system, user = _marked(systems, in_system), _marked(users, in_user)
    messages = [Message("System", system)] if any(system) else []
    if messages or any(user):
        messages.append(Message("User", user))
    if in_system and not any(system):
        return Wording(messages, NO_SYSTEM)
    if site is None and not any(systems):
        return Wording(messages, f"{'' if messages else f'{NOTHING_SHARED} '}{UNSEEN_SYSTEM}")
    return Wording(messages, None if messages else NOTHING_SHARED)


def _pieces(site: Site | None, system: str, first: str) -> tuple[Pieces, Pieces]:
    """Names are left out, but for those that were the same in all the requests by which the site was found."""
    sketch = Sketcher().sketch(Prompts("", system, first, None, 1))
    if site is None or site.names != (names_in(sketch, site.template),):
        return written_pieces(system), written_pieces(first)
    opens = not site.template.user.isdisjoint(sketch.user[:1])
    in_system, in_user = "" if site.template.slots else system, first_sentence(first) if opens else ""
    return written_pieces(system, in_system), written_pieces(first, in_user)


def _is_one_users(records: Iterable[EpisodeWithFeedback]) -> bool:
    named = [set(each.episode.users) for each in records if each.episode.users]
    return bool(named and set.intersection(*named))


def _shared(texts: Iterable[Pieces]) -> Set[int]:
    return set.intersection(*({piece for piece, _ in text} for text in texts))


def _marked(texts: Iterable[Pieces], constant: Set[int]) -> list[str | None]:
    """Of the text that has most of the template. Nothing of it is left but the template's own sentences."""
    text = max(texts, key=lambda each: len(constant & {piece for piece, _ in each}))
    runs = []
    for is_constant, run in groupby(text, lambda each: each[0] in constant):
        words = "".join(written for _, written in run)
        runs.append(words if is_constant else f"{words.removesuffix(words.lstrip())}0")
    first, *rest = _MASK.split("".join(runs))
    return [part for part in (first, *(each for words in rest for each in (None, words))) if part != ""]
