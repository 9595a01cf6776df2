"""The prefixes of a request that a provider could cache, as digests."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple
from zlib import crc32

from whonext.core.records import Prefix
from whonext.providers.prompt_cache import FIVE_MINUTES, HALF_HOUR, HOUR
from whonext.wire.prompt_blocks import Block, blocks_of, unmarked

SMALLEST = 2048  # bytes; no model caches fewer than 512 tokens
OPENING_SIZE = 4096  # a cache that needs no markers begins at 1,024 tokens
MAX_SITES, MEASURED_EVERY = 1000, 20

# Where a prefix ends.
TOOLS = "tools"  # and the agent's instructions, which follow them
LARGEST = "largest"  # block, such as a manual or a document
SYSTEM = "system"
EXAMPLES = "examples"  # the last block but one
OPENING = "opening"
TURN = "turn"  # where the conversation's previous request did
WHOLE = "whole"
STABLE = "stable"  # where the system prompt would, if the parts of it that change came later
MARKABLE = (TOOLS, LARGEST, SYSTEM, EXAMPLES)
APPS_OWN = ("marker 1", "marker 2", "marker 3")

_LIFETIMES = {"5m": FIVE_MINUTES, "30m": HALF_HOUR, "1h": HOUR, "12h": HOUR}  # nothing older is remembered


class Outline(NamedTuple):
    prefixes: dict[str, Prefix]
    marked: int  # bytes up to the app's own last marker
    lifetime: int | None  # that those ask for. 0 is the provider's default, and None means that the app has none
    system: Sequence[Block]


def outline_of(body: Mapping[str, Any], lead: int) -> Outline | None:
    """None for a request too short to cache, even after `lead` bytes of an agent's own."""
    blocks, tools = [*blocks_of(body)], [*map(unmarked, body.get("tools") or [])]
    head = b"".join([data for data, _ in tools])
    sizes = [*accumulate((block.size for block in blocks), initial=len(head))]
    if sizes[-1] + lead < SMALLEST:
        return None
    digests = [*accumulate(blocks, lambda digest, block: crc32(block.data, digest), initial=crc32(head))]
    ends, marks = _ends(blocks), [(at, each.marker) for at, each in enumerate(blocks, 1) if each.marker]
    marks[:0] = [(0, marker) for _, marker in tools if marker]
    ends.update(zip(APPS_OWN, (at for at, _ in marks), strict=False))
    if own := body.get("cache_control"):
        marks.append((len(blocks), own))
    prefixes = {
        # A whole request is cached for its next turn alone, and not for another that happens to end a block there.
        cut: Prefix(digests[at] ^ 1 if cut in (TURN, WHOLE) else digests[at], sizes[at])
        for cut, at in ends.items()
        if cut == TOOLS or sizes[at] + lead >= SMALLEST
    }
    if sizes[-1] > OPENING_SIZE:
        opening = b"".join([head[:OPENING_SIZE], *(block.data[:OPENING_SIZE] for block in blocks[:8])])
        prefixes[OPENING] = Prefix(crc32(opening[:OPENING_SIZE]) ^ 2, OPENING_SIZE)
    lifetime = max((_LIFETIMES.get(marker.get("ttl", ""), 0) for _, marker in marks), default=None)
    if lifetime is None and (body.get("prompt_cache_options") or {}).get("mode") == "explicit":
        lifetime = 0  # the app has switched the cache off
    return Outline(prefixes, sizes[marks[-1][0]] if marks else 0, lifetime, blocks[: ends.get(SYSTEM, 0)])


def _ends(blocks: Sequence[Block]) -> dict[str, int]:
    """By cut, the number of blocks before it."""
    ends = {TOOLS: 0, WHOLE: len(blocks)}
    if system := next((at for at, block in enumerate(blocks) if block.role != "system"), 0):
        ends[SYSTEM] = system
    if texts := [at for at, block in enumerate(blocks[:-1], 1) if block.is_text and block.role != "assistant"]:
        ends[LARGEST], ends[EXAMPLES] = max(texts, key=lambda at: blocks[at - 1].size), texts[-1]
    for at in range(len(blocks) - 1, 0, -1):
        if blocks[at].role == "assistant" and blocks[at - 1].role != "assistant":
            return ends | {TURN: at}
    return ends


class StableText:
    """How much of a site's system prompt stays the same, wherever the rest stands. It is measured now and then."""

    def __init__(self) -> None:
        self._sites: dict[str, tuple[frozenset[int], int, int]] = {}  # sentences, their shared size, and requests

    def size(self, site: str, system: Sequence[Block]) -> int:
        if len(self._sites) >= MAX_SITES:
            self._sites.clear()
        earlier, size, requests = self._sites.get(site, (frozenset(), 0, 0))
        if requests < 2 or not requests % MEASURED_EVERY:
            sentences = b"\n".join([block.data for block in system]).replace(b". ", b".\n").split(b"\n")
            size = sum([len(each) + 1 for each in sentences if hash(each) in earlier])
            earlier = frozenset(map(hash, sentences))
        self._sites[site] = earlier, size, requests + 1
        return size
