"""Which episodes a view is about."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from whonext.core.errors import InputError
from whonext.core.records import Configuration, Episode
from whonext.core.store import EpisodeQuery
from whonext.core.task import UNTYPED
from whonext.core.text import encodable
from whonext.learning.aggregates.totals import type_of

LONGEST = 50_000  # characters; a chooser's type lists all the labels of its state
LONGEST_SEARCH = 200
PART_OF_AN_ID = 6  # characters; a shorter term would be found in ids by chance
MOST_SKIPPED = 10_000

_DOUBLE, _SINGLE = re.compile(r"[\u201c-\u201f«»]"), re.compile(r"[\u2018-\u201b]")
_TERM = re.compile(r""" "([^"]+)" | '([^']+)'(?!\S) | (\S+) """, re.VERBOSE)


@dataclass(frozen=True)
class Filters:
    since: float | None = None  # Unix seconds
    until: float | None = None  # not included
    task_type: str | None = None
    agent: str | None = None  # that took part
    search: str | None = None
    before: int | None = None  # a log position
    skipped: int = 0  # results that a reviewer has passed over, by which the queue is made longer
    whole: str | None = None  # the id of the result whose texts Review gives in full

    def __post_init__(self) -> None:
        for name in ("since", "until"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int | float) and abs(value) < 1e11):
                raise InputError(f"{name} must be a time in Unix seconds, not {value!r:.60}")
        if self.since is not None and self.until is not None and self.until < self.since:
            raise InputError("until is earlier than since")
        for name, most in (("task_type", LONGEST), ("agent", LONGEST), ("search", LONGEST_SEARCH)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, str) and len(value) <= most and value == encodable(value)):
                raise InputError(f"{name} must be text of at most {most:,} characters, not {value!r:.60}")
        if self.before is not None and not (isinstance(self.before, int) and 0 < self.before < 2**62):
            raise InputError(f"before must be the cursor that the last page gave, not {self.before!r:.60}")
        if not (isinstance(self.skipped, int) and 0 <= self.skipped <= MOST_SKIPPED):
            raise InputError(f"skipped must be a count of at most {MOST_SKIPPED:,}, not {self.skipped!r:.60}")

    @cached_property
    def terms(self) -> tuple[str, ...]:
        """The search's words and "quoted phrases", the longest first. A task must hold them all, in any order."""
        found = dict.fromkeys(map("".join, _TERM.findall(_plain(self.search or ""))))
        return tuple(sorted(found, key=len, reverse=True))

    @property
    def timed(self) -> bool:
        return self.since is not None or self.until is not None

    @property
    def narrow(self) -> bool:
        return bool(self.timed or self.task_type or self.agent)

    def covers(self, time: float) -> bool:
        return (
            (-math.inf if self.since is None else self.since) <= time < (math.inf if self.until is None else self.until)
        )

    def selection(self, config: Configuration, member: str | None) -> EpisodeQuery:
        """What the store can sieve out, before `matches` has the last word. Quotes are stored as they came."""
        typed = config.kind == "team" and self.task_type != UNTYPED
        unquoted = [max(re.split("['\"]", term), key=len) for term in self.terms]
        mentions = [*unquoted, *filter(None, (self.task_type if typed else None, self.agent))]
        since, until = (None if time is None else float(time) for time in (self.since, self.until))
        return EpisodeQuery(config.scope, member, since, until, tuple(mentions))

    def admits(self, episode: Episode) -> bool:
        if self.task_type and type_of(episode.context) != self.task_type:
            return False
        return not self.agent or any(step.agent == self.agent for step in episode.steps)

    def found_in(self, episode: Episode, *, text: bool) -> set[str]:
        """The terms that it holds. Hidden text is not searched, or a search would give it away."""
        if not self.terms:
            return set()
        places = [episode.context.task_type, *(step.agent for step in episode.steps)]
        places += [value for _, value in episode.context.state if isinstance(value, str)]
        places += [call.tool for call in episode.context.calls]
        if text:
            places += [episode.run.name] if episode.run else []
            places += [episode.text, *(each for step in episode.steps for each in (step.text, step.answer, step.error))]
            places += [step.reason for step in episode.steps]
        held = [_plain(place) for place in places if place]
        return {
            term
            for term in self.terms
            if any(term in place for place in held) or (len(term) >= PART_OF_AN_ID and term in episode.id.lower())
        }

    def leads_to(self, episode: Episode, *, text: bool) -> bool:
        """Whether its task may be found by this call, which `selection` then lets through."""
        return self.terms[0] in self.found_in(episode, text=text) if self.terms else self.admits(episode)

    def matches(self, calls: Sequence[Episode], *, text: bool) -> bool:
        """Of one task, or all of a run's. Each term may be in a call of its own."""
        found = {term for call in calls for term in self.found_in(call, text=text)}
        return len(found) == len(self.terms) and any(map(self.admits, calls))


def _plain(text: str) -> str:
    """In lower case, and with straight quotes for the curly ones that phones and models write."""
    return _SINGLE.sub("'", _DOUBLE.sub('"', unicodedata.normalize("NFC", text))).lower()
