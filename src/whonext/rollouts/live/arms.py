"""The tasks that the control and the candidate have served. Each share starts a new phase, and a late score goes to
its own task's."""

from __future__ import annotations

from msgspec import Struct, field

from whonext.core.records import Assignment, Episode
from whonext.core.scores import ScoreKind
from whonext.rollouts.assignment import CYCLE, group_of
from whonext.rollouts.live.criteria import PromotionCriteria
from whonext.rollouts.live.estimates import PhaseEstimates
from whonext.rollouts.live.phase import Phase, has_failed
from whonext.rollouts.live.sources import FeedbackSources

CLOCK_SKEW = 300  # seconds by which a task may be dated before what was logged ahead of it


class ArmCounts(Struct):
    tasks: int = 0
    rated: int = 0
    failed: int = 0


class Arms(Struct):
    phase: Phase
    previous: Phase | None = None  # reported until the new one has enough to say
    counts: tuple[ArmCounts, ArmCounts] = field(default_factory=lambda: (ArmCounts(), ArmCounts()))  # control first
    aim: PromotionCriteria = PromotionCriteria()
    recent_scores: float = 0.0  # in about the last CYCLE tasks
    exploring: bool = False  # the candidate's latest task was
    sources: FeedbackSources = field(default_factory=FeedbackSources)  # the member's

    @property
    def seen(self) -> PhaseEstimates:
        return PhaseEstimates(self.phase, self.sources)

    def begin(self, share: float) -> None:
        self.previous, self.phase = self.phase, Phase(share, self.phase.latest)

    def add_episode(self, episode: Episode, assignment: Assignment) -> None:
        counts = self.counts[assignment.candidate]
        counts.tasks += 1
        self.recent_scores *= 1 - 1 / CYCLE
        if has_failed(episode):
            counts.failed += 1
        if assignment.candidate:
            self.exploring = episode.explored
            if episode.tradeoff != self.aim.tradeoff or episode.target != self.aim.target:
                self.aim = PromotionCriteria(episode.tradeoff, episode.target)
        if episode.time < self.phase.latest - CLOCK_SKEW and assignment.share == self.phase.share:
            self.phase.set_clock_back(episode.time)
        if phase := self._phase_of(episode, assignment):
            phase.first = episode.time if phase.first is None else phase.first
            phase.latest = max(phase.latest, episode.time)
            phase.arm(assignment.candidate).add_episode(episode, group_of(episode.unit, assignment.burst))

    def add_score(self, episode: Episode, assignment: Assignment, score: float, time: float, kind: ScoreKind) -> None:
        self.counts[assignment.candidate].rated += 1
        self.recent_scores += 1
        if phase := self._phase_of(episode, assignment):
            phase.latest = max(phase.latest, time)
            group, waited = group_of(episode.unit, assignment.burst), max(time - episode.time, 0.0)
            phase.arm(assignment.candidate).add_score(score, group, waited, kind, episode.agent or "")

    def _phase_of(self, episode: Episode, assignment: Assignment) -> Phase | None:
        for phase in (self.phase, self.previous):
            if phase and assignment.share == phase.share and episode.time >= phase.since:
                return phase
        return None
