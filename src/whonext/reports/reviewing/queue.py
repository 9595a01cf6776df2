"""Which card comes next. What a proof asks for changes with each rating, so no list is kept."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from whonext.reports.reader import Reader
from whonext.reports.review import ReviewItem
from whonext.reports.reviewing.cards import Card, card_of

PEERS = 6  # items of a site by which to tell what they all share
RATED = 100  # the latest ratings can be corrected


def next_card(
    reader: Reader, passed: Collection[str] = (), *, only: str | None = None, staying: str | None = None
) -> Card | None:
    """Of the site `only`; or else of `staying` while that has items, and then of the site that could save most."""
    for name in [only] if only else _in_order(reader, staying):
        waiting = reader.review(len(passed) + PEERS + 1, site=name)
        if item := next((each for each in waiting if each.id not in passed and name in (None, each.site)), None):
            rated = [] if len(waiting) > PEERS else reader.review(2 * PEERS, rated=True)
            return _card(reader, item, [*waiting, *rated])
    return None


def rated_cards(reader: Reader, *, only: str | None = None, id: str | None = None) -> Iterator[Card]:
    """The latest first."""
    rated = reader.review(RATED, rated=True)
    return (_card(reader, item, rated) for item in rated if only in (None, item.site) and id in (None, item.id))


def _in_order(reader: Reader, staying: str | None) -> list[str | None]:
    """The last, None, reaches the items of sites that are not shadowed."""
    names = [site["site"] for site in reader.review_sites()]
    return [*sorted(names, key=lambda name: name != staying), None]


def _card(reader: Reader, item: ReviewItem, around: Sequence[ReviewItem]) -> Card:
    peers = islice((each for each in around if each.site == item.site and each.id != item.id), PEERS)
    return card_of(item, peers, next((site for site in reader.review_sites() if site["site"] == item.site), None))
