"""`whonext review`: rate, blind, the pairs that a proof is waiting for, or a sample to check the judge."""

from __future__ import annotations

import sys
import time
from collections.abc import Collection
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Annotated

import typer

from whonext.cli.blocks import show as show_blocks
from whonext.cli.options import CONFIGURED, Json, LogLocation, Site
from whonext.cli.terminal import say, say_json, say_wrapped
from whonext.core.errors import InputError
from whonext.core.scores import PERSON
from whonext.core.text import counted

if TYPE_CHECKING:
    from whonext.reports.reader import Log
    from whonext.reports.reviewing.cards import Card
    from whonext.reports.reviewing.scale import Verdict

SKIP, UNDO, FULL_TEXT, QUIT = "s", "u", "t", "q"
OTHER_KEYS = {SKIP: "skip", UNDO: "undo", FULL_TEXT: "full text", QUIT: "quit"}
LISTED = 50  # by --json, unless --limit says
UNSEEN = 0.75  # seconds; a key that follows a new item or another key so soon is held down, or was struck twice


def review(
    site: Site = None,
    rated: Annotated[bool, typer.Option("--rated", help="Go through those already rated, to correct them.")] = False,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help=f"The most to show.  [default: all, or {LISTED} as JSON]")
    ] = None,
    where: LogLocation = CONFIGURED,
    as_json: Json = False,
) -> None:
    """Rate what a proof is waiting for, or a sample to check the judge."""
    from whonext.reports.review import blind
    from whonext.reports.reviewing.stakes import progress
    from whonext.reports.standing import is_shadowed, needed

    with where.open(notify=True) as log:
        shadowed = is_shadowed(log.releases.current())
        if not (shadowed or log.review(1, rated=rated) or log.review(1, rated=True) or log.health()["judge"]["scored"]):
            raise InputError(
                "this team shadows nothing, and no judge has scored its tasks; "
                "set shadow = true or a judge, or rate results with `whonext feedback`"
            )
        if site is not None and site not in (
            *(x["name"] for x in log.sites()),
            *(x["site"] for x in log.review_sites()),
        ):
            raise InputError(f"no site is named {site!r:.60}; `whonext sites` lists them")
        if as_json:
            items = log.review(limit or LISTED, rated=rated, site=site)
            return say_json([blind(item) for item in items if site in (None, item.site)])
        sitting = _Sitting(log, site, rated=rated, limit=limit)
        sitting.go_through()
        say(sitting.summary())
        if asking := log.review_sites():
            for each in asking:
                say_wrapped(f"{each['site']}: {progress(each)}")
        elif shadowed and len(log.sites()) > 1:
            say()
            show_blocks(log.summary().site_blocks())
        elif shadowed and (lines := needed(log.health())):
            say_wrapped("\n".join(lines))
        return None


@dataclass(eq=False)
class _Open:
    card: Card
    seen: int | None  # the head of the log when it was read, or last rated here


class _Sitting:
    """One person at one terminal."""

    def __init__(self, log: Log, site: str | None, *, rated: bool, limit: int | None) -> None:
        from whonext.reports.reviewing.queue import rated_cards

        self._log, self._only, self._limit = log, site, limit
        self._began = log.store.head()
        self._to_correct = rated_cards(log, only=site) if rated else None
        self._own: list[_Open] = []  # rated here, oldest first
        self._shown: set[str] = set()
        self._skipped: set[str] = set()
        self._explained: set[tuple[str, str | None]] = set()  # sites, each with the terms that were stated

    def go_through(self) -> None:
        current = self._next(None)
        while current is not None:
            current = self._settle(current)

    def summary(self) -> str:
        if not self._shown:
            return "Nothing has been rated lately." if self._to_correct else "Nothing is waiting for a rating."
        noun = "pair" if all(len(each.card.replies) > 1 for each in self._own) else "task"
        return f"\nRated {counted(len(self._own), noun)}. To correct one: whonext review --rated"

    def _next(self, staying: str | None) -> _Open | None:
        from whonext.reports.reviewing.queue import next_card

        if self._to_correct is not None:
            seen, card = self._began, next(self._to_correct, None)
        else:
            seen = self._log.store.head()
            card = next_card(self._log, self._skipped, only=self._only, staying=staying)
        if card is None or (card.id not in self._shown and len(self._shown) == self._limit):
            return None
        self._shown.add(card.id)
        return _Open(card, seen)

    def _settle(self, current: _Open) -> _Open | None:
        """Takes keys until one leads away from this card, and returns the card that it leads to."""
        from whonext.cli.review_screen import prompt, show

        card, full = current.card, False
        verdicts = {verdict.key: verdict for verdict in card.verdicts}
        show(card, terms=(card.site, card.terms) not in self._explained)
        self._explained.add((card.site, card.terms))
        while (key := _key([*verdicts, *OTHER_KEYS], prompt(card, OTHER_KEYS))) != QUIT:
            if key == FULL_TEXT:
                full = not full
                show(card, full=full)
            elif key == UNDO:
                if earlier := self._back_from(current):
                    return earlier
                say("You have no earlier rating here to undo.")
            elif key == SKIP:
                if card.given is None:
                    self._skipped.add(card.id)
                return self._next(card.site)
            elif self._rate(current, verdicts[key]):
                return self._next(card.site)
        return None

    def _back_from(self, current: _Open) -> _Open | None:
        """The rating that was given here before it."""
        if current in self._own:
            place = self._own.index(current)
            return self._own[place - 1] if place else None
        if self._own and self._to_correct is not None:  # it is still to be seen to
            self._to_correct = chain([current.card], self._to_correct)
        return self._own[-1] if self._own else None

    def _rate(self, current: _Open, verdict: Verdict) -> bool:
        from whonext.learning.feedback import FeedbackInput
        from whonext.reports.reviewing.ratings import Overtaken, save

        card = current.card
        scored = zip(card.replies, verdict.scores, strict=True)
        ratings = [FeedbackInput(card.id, score, PERSON, step=reply.step) for reply, score in scored]
        try:
            current.seen = save(self._log.store, ratings, current.seen).head
        except Overtaken:
            current.seen = None
            say_wrapped("Someone else has just rated this. Rate it again to replace theirs, or skip it to keep theirs.")
            return False
        card.given = verdict.label
        self._own = [*(each for each in self._own if each.card.id != card.id), current]
        return True


def _key(keys: Collection[str], prompt: str) -> str:
    """One key from a terminal, or one line from a pipe."""
    say(prompt)
    told = False
    while True:
        since = time.monotonic()
        try:
            key = (typer.getchar() if sys.stdin.isatty() else input()).strip().lower()
        except EOFError:
            return QUIT
        if key == QUIT or not sys.stdin.isatty() or time.monotonic() - since >= UNSEEN:
            if key in keys:
                return key
            say(prompt)
        elif not told:
            told = True
            say("That key came too soon, and was ignored. Wait a second, and press it again.")
