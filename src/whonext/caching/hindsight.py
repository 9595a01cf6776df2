"""What prompt caches would have saved on a log's calls, with the best place and lifetime for each site's markers."""

from __future__ import annotations

import re
import sqlite3
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from zlib import crc32

from msgspec import Struct, msgpack

from whonext.caching.history import is_within
from whonext.caching.outline import MARKABLE, STABLE, SYSTEM, TOOLS, TURN, WHOLE, StableText, outline_of
from whonext.core.errors import StoreError
from whonext.core.records import Prefix
from whonext.providers.prices import Tokens
from whonext.providers.prompt_cache import HOUR, AgentsCache
from whonext.wire.errors import MISSHAPEN

MAX_PREFIXES = 100_000  # within an hour
MOST_TOKENS_PER_BYTE = 0.5  # with more, the log lacks part of what was sent
# The fewest tokens that a model caches, by its maker's documentation.
USUAL_LEAST = 1024
_LEAST = (
    (re.compile(r"claude-(opus-4[.-][56]|haiku-4[.-]5)\b"), 4096),
    (re.compile(r"claude-(opus-4[.-]7|3([.-]5)?-haiku)\b"), 2048),
    (re.compile(r"claude-opus-5\b"), 512),
)


class Saving(NamedTuple):
    """Dollars, beyond what the log shows that caches saved already."""

    cached: float = 0.0
    reordered: float = 0.0  # more, if what changes in the system prompt came later


class _Call(Struct, array_like=True):
    stream: int
    prefixes: dict[str, Prefix]
    tokens_per_byte: float
    scale: float


@dataclass(slots=True)
class _Stream:
    """One site's calls to one model."""

    number: int
    cache: AgentsCache
    least: int  # tokens
    salt: int  # each model has a cache of its own, which sites share
    saved: float = 0.0  # dollars, by the log
    gains: dict[tuple[str, int], float] = field(default_factory=lambda: defaultdict(float))  # by cut and lifetime

    def add(self, call: _Call, ages: Mapping[str, float]) -> None:
        cache, rules = self.cache, self.cache.rules
        sizes = ((cut, prefix.size * call.tokens_per_byte) for cut, prefix in call.prefixes.items())
        tokens = {cut: size for cut, size in sizes if size >= self.least}
        for lifetime in rules.lifetimes:
            fresh = {cut: size for cut, size in tokens.items() if is_within(ages.get(cut), lifetime)}
            # A marker needs the end of a block. A whole request is cached for its next turn, as `outline_of` has it.
            cuts = fresh.keys() - {STABLE, WHOLE} if rules.marker is None else fresh.keys() & {*MARKABLE, TURN}
            fresh[WHOLE] = max([fresh[cut] for cut in cuts], default=0.0)
            for cut in tokens.keys() & {*MARKABLE, WHOLE, STABLE}:
                read, sent = fresh.get(cut, 0.0), tokens[WHOLE if rules.writes_unasked else cut]
                gain = read * cache.read_discount - (sent - read) * cache.write_premiums[lifetime]
                self.gains[cut, lifetime] += gain * call.scale

    def saving(self) -> Saving:
        rules = self.cache.rules
        best = max((gain for (cut, _), gain in self.gains.items() if cut != STABLE), default=0.0)
        if rules.marker is None and self.saved:
            best = self.saved  # such a cache takes no markers, so it has done all that it can
        now = max(best, self.saved) if rules.writes_unasked else max(best, self.saved, 0.0)
        possible = max((gain for (cut, _), gain in self.gains.items() if cut == STABLE), default=0.0)
        return Saving(now - self.saved, possible - now if possible > max(2 * now, 0.0) else 0.0)


class Hindsight:
    """Calls may come in any order. Their digests, and no text, are sorted by time in a database with no name."""

    def __init__(self) -> None:
        self._streams, self._stable = dict[tuple[str, str], _Stream](), StableText()
        self._database = sqlite3.connect("")  # it is in memory, and overflows into a temporary file
        self._database.execute("create table calls (time real, call blob)")

    def close(self) -> None:
        self._database.close()

    def add(
        self,
        site: str,
        model: str,
        cache: AgentsCache,
        body: Mapping[str, Any],
        tokens: Tokens,
        time: float,
        scale: float,
    ) -> None:
        """`scale` is what the call cost, over what it would at these prices."""
        if (stream := self._streams.get((site, model))) is None:
            least = next((least for names, least in _LEAST if names.search(model)), USUAL_LEAST)
            stream = self._streams[site, model] = _Stream(len(self._streams), cache, least, crc32(model.encode()))
        try:
            outline = outline_of(body, 0) if tokens.input >= stream.least else None
        except MISSHAPEN:
            return
        if outline is None:
            return
        stream.saved += scale * (cache.price.cost(Tokens(tokens.input, tokens.output)) - cache.price.cost(tokens))
        prefixes = outline.prefixes
        if SYSTEM in prefixes:
            size = prefixes[TOOLS].size + self._stable.size(site, outline.system)
            prefixes[STABLE] = Prefix(crc32(site.encode()) ^ 3, min(size, prefixes[SYSTEM].size))
        per_byte = min(tokens.input / prefixes[WHOLE].size, MOST_TOKENS_PER_BYTE)
        self._run(
            "insert into calls values (?, ?)", time, msgpack.encode(_Call(stream.number, prefixes, per_byte, scale))
        )

    def savings(self) -> Iterator[tuple[str, Saving]]:
        """By site, for each of its models. Ask once, after the last call."""
        streams, decode = [*self._streams.values()], msgpack.Decoder(_Call).decode
        seen = OrderedDict[int, float]()  # when each prefix last came, the oldest first
        for time, data in self._run("select time, call from calls order by time, call"):
            call = decode(data)
            stream = streams[call.stream]
            digests = {cut: prefix.digest ^ stream.salt for cut, prefix in call.prefixes.items()}
            stream.add(call, {cut: time - seen[digest] for cut, digest in digests.items() if digest in seen})
            for cut, digest in digests.items():
                if cut != TURN:
                    seen[digest] = time
                    seen.move_to_end(digest)
            while len(seen) > MAX_PREFIXES or time - next(iter(seen.values())) > HOUR:
                seen.popitem(last=False)
        for (site, _), stream in self._streams.items():
            yield site, stream.saving()

    def _run(self, statement: str, *values: object) -> sqlite3.Cursor:
        try:
            return self._database.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise StoreError(f"the log's calls can't be sorted in a temporary file: {error}; set TMPDIR") from None
