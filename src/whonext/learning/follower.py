"""Keeping knowledge up to date with the log: start from a snapshot, read the tail, and rebuild to unlearn."""

from __future__ import annotations

import sys
import threading
from concurrent.futures import Future

from whonext.core.errors import StoreError
from whonext.core.policy import Policy
from whonext.core.records import Feedback
from whonext.core.store import Logged, Store
from whonext.learning.asides import hindsight_of
from whonext.learning.feedback import Story, stories_of
from whonext.learning.knowledge import Knowledge, learner_key
from whonext.learning.problems import Problems

SNAPSHOT_EVERY = 2000  # entries
PAGE = 500
REREADS_PER_ENTRY = 4
MOST_CREDIT = 20_000
LONG_REBUILD = 20_000  # log positions; a longer one runs on a thread, while the old knowledge goes on serving


class Follower:
    """Not safe from threads: the loop holds a lock around it."""

    def __init__(self, store: Store, scope: str, blank: Policy, problems: Problems, *, saves: bool = True) -> None:
        self._store, self._scope, self._blank, self._problems = store, scope, blank, problems
        self._learner = learner_key(blank)
        self._saves = saves
        self._rebuilding: Future[Knowledge] | None = None
        self._saved_up, self._saved_at = MOST_CREDIT, 0
        self.long_rebuild = LONG_REBUILD
        self.knowledge = self._read_on(self._restore())

    @property
    def rebuilding(self) -> bool:
        return self._rebuilding is not None

    def settle(self) -> None:
        """Catch up, however long a rebuild takes."""
        self.catch_up(eager=True)
        while self._rebuilding is not None:
            self._rebuilding.exception()
            self.catch_up(eager=True)

    def catch_up(self, *, eager: bool) -> None:
        """`eager` unlearns replaced scores now, even if that has been taking more than its share of the time."""
        if self._rebuilding is not None and self._rebuilding.done():
            finished, self._rebuilding = self._rebuilding, None
            self.knowledge = finished.result()
        self._read_on(self.knowledge)
        due = eager or self.knowledge.overruled or self._credit() > 0
        if self.knowledge.outdated and self._rebuilding is None and due:
            self._rebuild()

    def take(self, logged: Logged, story: Story | None = None) -> bool:
        """Apply what this process has just logged without reading it back, if nothing came in between."""
        if logged.position != self.knowledge.position + 1:
            return False
        self._apply(self.knowledge, logged, story)
        return not self.knowledge.outdated

    def _credit(self) -> int:
        """How many entries rebuilds may read again. So a stream of replacements is unlearned in batches."""
        return min(MOST_CREDIT, self._saved_up + REREADS_PER_ENTRY * (self.knowledge.entries - self._saved_at))

    def _rebuild(self) -> None:
        start = self._restore()
        self._saved_up = max(0, self._credit()) - (self.knowledge.entries - start.entries)
        self._saved_at = self.knowledge.entries
        if self.knowledge.position - start.position <= self.long_rebuild:
            self.knowledge = self._read_on(start)
            return
        rebuilding = self._rebuilding = Future()

        def work() -> None:
            try:
                rebuilding.set_result(self._read_on(start))
            except StoreError as error:
                rebuilding.set_exception(error)

        threading.Thread(target=work, name="whonext-rebuild", daemon=True).start()

    def _restore(self) -> Knowledge:
        """The newest snapshot that loads and has learned no score that no longer counts, or else a blank."""
        hindsight = hindsight_of(self._store, self._scope)
        for serial, position in self._store.snapshots(self._scope, self._learner):
            body = self._store.snapshot(self._scope, self._learner, serial)
            if body is None:
                continue
            try:
                knowledge = Knowledge(self._blank, hindsight, body)
            except Exception as error:
                self._problems.report(
                    "snapshot", f"a damaged snapshot was passed over, and its state rebuilt from the log ({error})"
                )
                continue
            revisions = self._store.read(self._scope, position, sys.maxsize, "revision")
            if not knowledge.outdated and not any(_spoils(revision, knowledge) for revision in revisions):
                return knowledge
        return Knowledge(self._blank, hindsight)

    def _read_on(self, knowledge: Knowledge) -> Knowledge:
        head = self._store.head()
        while knowledge.position < head:
            page = self._store.read(self._scope, knowledge.position, PAGE)
            stories = stories_of(self._store, [entry.id for _, entry in page if isinstance(entry, Feedback)])
            for logged in page:
                self._apply(knowledge, logged, stories.get(getattr(logged.entry, "id", "")))
            if len(page) < PAGE:
                knowledge.position = max(knowledge.position, head)  # other scopes' entries need no second look
        return knowledge

    def _apply(self, knowledge: Knowledge, logged: Logged, story: Story | None) -> None:
        try:
            knowledge.apply(logged, story)
        except Exception as error:
            self._problems.report("learning", f"nothing was learned from entry {logged.position} of the log: {error!r}")
        if knowledge.entries % SNAPSHOT_EVERY == 0 and self._saves and not knowledge.outdated:
            try:
                self._save(knowledge)
                self._problems.clear("saving")
            except Exception as error:
                self._problems.report("saving", f"a snapshot could not be saved, so start-up will be slower: {error}")

    def _save(self, knowledge: Knowledge) -> None:
        serial, body = knowledge.entries // SNAPSHOT_EVERY, knowledge.save()
        with self._store.transaction():
            self._store.save_snapshot(self._scope, self._learner, serial, knowledge.position, body)
            saved = [kept for kept, _ in self._store.snapshots(self._scope, self._learner)]
            # Gaps double with age. So there are few snapshots, and unlearning a score takes time in step with its age.
            thinned = [old for old in saved if saved[0] - old > 2 * (old & -old)]
            self._store.drop_snapshots(self._scope, self._learner, thinned)


def _spoils(revision: Logged, knowledge: Knowledge) -> bool:
    follows = revision.entry.follows if isinstance(revision.entry, Feedback) else None
    return follows is not None and follows <= knowledge.position and revision.position not in knowledge.foreseen
