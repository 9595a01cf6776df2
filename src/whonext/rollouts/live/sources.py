"""How a member's scores come about: which replies people choose to rate, and how its judge errs."""

from __future__ import annotations

import math
from itertools import permutations

from msgspec import Struct, field
from msgspec.structs import astuple

from whonext.core.records import Episode
from whonext.core.scores import ScoreKind
from whonext.rollouts import audit
from whonext.stats.calibration import Agreement, JudgeError, judge_errors
from whonext.stats.thumbs import Thumbs

MAX_THUMBS = 2000  # past these, the counts are halved, so that a change of habit shows
MAX_AGENTS = 500
MAX_ASKED = 40  # judged tasks that wait for a trusted rating
PATIENCE = 150  # tasks, over which a trusted rating's claim that more will follow is halved
CLEAR_GAP = 3.0, 0.05  # standard errors and score, past which the judge favours an agent


class Judged(Struct):
    """One agent's tasks that the judge has scored."""

    version: str = ""
    count: int = 0  # with no other score
    total: float = 0.0
    seen: int = 0  # with or without
    pairs: Agreement = field(default_factory=Agreement)
    sampled: Agreement = field(default_factory=Agreement)  # those of the pairs that are no thumbs


class FeedbackSources(Struct):
    thumbs: Thumbs = field(default_factory=Thumbs)
    judged: dict[str, Judged] = {}  # by agent
    asked: dict[str, int] = {}  # the ids of a random sample of judged tasks, with the step that was returned
    trusted_lately: float = 0.0

    @property
    def ratings_flow(self) -> bool:
        """Trusted ratings are coming in, so it is worth waiting for more."""
        return self.trusted_lately > 0.5

    def to_rate(self) -> dict[str, tuple[int, ...]]:
        return {id: (step,) for id, step in self.asked.items()}

    def add_task(self) -> None:
        self.thumbs.tasks += 1
        self.trusted_lately *= 0.5 ** (1 / PATIENCE)

    def add_score(self, episode: Episode, score: float, kind: ScoreKind, *, judged: bool, audited: float) -> None:
        """`judged` says that the judge was first to score it, whichever score counts.

        `audited` is the share of such tasks that people are asked to rate.
        """
        thumbs = self.thumbs
        if kind == "thumb":
            thumbs.ups, thumbs.downs = thumbs.ups + score, thumbs.downs + 1 - score
        thumbs.graded += kind == "graded"
        if thumbs.ups + thumbs.downs + thumbs.graded > MAX_THUMBS:
            self.thumbs = Thumbs(*(count / 2 for count in astuple(thumbs)))
        if not judged or (own := self._of(episode)) is None:
            return
        own.seen += 1
        if kind == "judge":
            own.count, own.total = own.count + 1, own.total + score
            if audit.is_drawn(episode.agent or "", own.seen - 1, audited):
                self.asked[episode.id] = episode.returned or 0
                if len(self.asked) > MAX_ASKED:
                    del self.asked[next(iter(self.asked))]

    def add_pair(self, episode: Episode, pair: tuple[float, float, ScoreKind] | None, sign: int) -> None:
        if pair is None or (own := self._of(episode)) is None:
            return
        self.asked.pop(episode.id, None)
        self.trusted_lately = max(self.trusted_lately + sign, 0.0)
        for sums in (own.pairs,) if pair[2] == "thumb" else (own.pairs, own.sampled):
            sums.add(pair[:2], sign)

    def errors(self) -> dict[str, JudgeError]:
        """One-sided thumbs say nothing of the judge's error."""
        one_sided = self.thumbs.one_sided
        pairs = {name: own.sampled if one_sided else own.pairs for name, own in self.judged.items()}
        return judge_errors(pairs, {name: own.total / own.count for name, own in self.judged.items() if own.count})

    def favouritism(self) -> tuple[str, str, float] | None:
        """The agent that the judge most clearly favours, the one that it wrongs, and by how much."""
        errors = {name: error for name, error in self.errors().items() if error.pairs}
        found = [
            (gap / math.sqrt(one.variance + other.variance), favoured, wronged, gap)
            for (favoured, one), (wronged, other) in permutations(errors.items(), 2)
            if (gap := other.measured - one.measured) > CLEAR_GAP[1]
        ]
        return max(found)[1:] if found and max(found)[0] > CLEAR_GAP[0] + math.log10(len(errors) / 2) else None

    def _of(self, episode: Episode) -> Judged | None:
        if episode.returned is None:
            return None
        step = episode.steps[episode.returned]
        own = self.judged.get(step.action)
        if (own is None and len(self.judged) < MAX_AGENTS) or (own is not None and own.version != step.version):
            own = self.judged[step.action] = Judged(step.version)
        return own
