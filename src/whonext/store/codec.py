"""Entries as JSON rows. A set of actions on offer is stored once, and rows refer to it by its digest."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from whonext.core.records import (
    Benchmarked,
    BenchmarkRow,
    Configuration,
    Drawn,
    Dropped,
    Entry,
    Episode,
    Erasure,
    Feedback,
    Invalidation,
    JudgeCall,
    Pause,
    PolicyImport,
    Relayed,
    Release,
    Shadow,
    Started,
)
from whonext.core.sites import Site
from whonext.core.store import Kind
from whonext.core.summaries import SyncExport, SyncImport, SyncPost

Offer = tuple[str, ...]

_TYPES: dict[Kind, type[Entry]] = {
    "lineup": Configuration,
    "episode": Episode,
    "benchmark": BenchmarkRow,
    "benchmarked": Benchmarked,
    "revision": Feedback,
    "feedback": Feedback,
    "judging": JudgeCall,
    "shadow": Shadow,
    "drawn": Drawn,
    "pause": Pause,
    "erasure": Erasure,
    "relayed": Relayed,
    "site": Site,
    "started": Started,
    "dropped": Dropped,
    "release": Release,
    "set_aside": Invalidation,
    "adoption": PolicyImport,
    "sharing": SyncExport,
    "borrowing": SyncImport,
    "posting": SyncPost,
}
_KINDS = {record: kind for kind, record in _TYPES.items()}
_DECODERS: dict[str, msgspec.json.Decoder[Any]] = {kind: msgspec.json.Decoder(type) for kind, type in _TYPES.items()}
_encode = msgspec.json.Encoder().encode


class LogRow(NamedTuple):
    scope: str
    member: str
    kind: Kind
    episode: str | None
    handle: str | None
    time: float
    cost: float
    body: str
    run: str | None


@lru_cache(maxsize=1024)
def digest(offer: Offer) -> str:
    return hashlib.blake2b(_encode(offer), digest_size=8).hexdigest()


def to_row(entry: Entry, refer: Callable[[Offer], Offer]) -> LogRow:
    """`refer` stores an offer and gives what stands for it."""
    kind = "revision" if isinstance(entry, Feedback) and entry.revises else _KINDS[type(entry)]
    body = _encode(_with_offers(entry, refer)).decode()
    id, handle = getattr(entry, "id", None), getattr(entry, "handle", None)
    run = entry.run.id if isinstance(entry, Episode) and entry.run else None
    return LogRow(entry.scope, entry.member, kind, id, handle, entry.time, getattr(entry, "cost", 0.0), body, run)


def from_row(kind: str, body: str, resolve: Callable[[Offer], Offer]) -> Entry:
    return _with_offers(_DECODERS[kind].decode(body), resolve)


def pattern(text: str) -> str:
    """For LIKE with the escape "!", on a body in lower case. Databases agree on the case of ASCII letters alone."""
    plain = "".join(each if each.isascii() or each.lower() == each.upper() else "\0" for each in text)
    longest = _encode(max(plain.split("\0"), key=len)).decode()[1:-1]
    return f"%{re.sub('[!%_]', lambda found: '!' + found[0], longest.lower())}%"


def _with_offers(entry: Entry, swap: Callable[[Offer], Offer]) -> Entry:
    if not isinstance(entry, Episode):
        return entry
    steps = tuple([replace(step, offered=swap(step.offered)) for step in entry.steps])
    return replace(entry, steps=steps, stop_offered=entry.stop_offered and swap(entry.stop_offered))
