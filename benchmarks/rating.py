"""What stands in for a person and for a judge: scores that are looked up by a reply's text, and a pace of rating."""

from typing import NamedTuple

WAYS = {"people and the judge": True, "people alone": False}  # whether a judge is set


class ScoredReply(NamedTuple):
    text: str
    people: float
    judge: float | None  # None is no verdict


def with_text(text, replies):
    """Blind to whose reply it is, so equal texts get the first one's scores."""
    for reply in replies:
        if reply.text == text:
            return reply
    raise LookupError(f"no agent gave this reply: {text[:200]!r}")


class Pace(NamedTuple):
    ratings: int  # at one sitting
    every: int  # tasks
    most: int  # in a pass

    def room(self, tasks, used):
        """The ratings that may be given now, after so many tasks."""
        return 0 if tasks % self.every else min(self.ratings, self.most - used)
