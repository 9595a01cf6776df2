"""Evidence from the same tasks: the proofs of the plan under test and of the one that serves, and their cost."""

from __future__ import annotations

from collections.abc import Collection, Container, Mapping
from typing import Any

from msgspec import Struct, field

from whonext.core.episode import EpisodeState
from whonext.core.policy import Comparison
from whonext.core.records import Episode, JudgeCall, Plan, Release, Shadow
from whonext.core.scores import ScoreKind
from whonext.rollouts.assignment import CYCLE
from whonext.rollouts.live.arms import Arms
from whonext.rollouts.live.watch import Signs
from whonext.rollouts.paired import changes, needs
from whonext.rollouts.paired.ledger import Ledger
from whonext.rollouts.paired.loops import Loops, Sample
from whonext.rollouts.paired.pairs import ERASED, Pair, Pairs, is_open, play, whole
from whonext.rollouts.paired.proof import FIRST_PLAN, Proof
from whonext.rollouts.paired.report import describe
from whonext.rollouts.paired.segments import segment_of
from whonext.rollouts.states import PASSING, RETESTS, Cause, Change
from whonext.rollouts.wording import summarise
from whonext.stats.betting import nth_share

MAX_REJECTED = 50
JUDGING_SECONDS, MAX_JUDGING = 120, 16
MAX_SEEN = 10_000  # requests that are remembered, so that a repeat counts once
OVERDUE, UNWATCHED = 40, 200  # tasks that a plan has served since its last check: then any is checked, then it stops
OVERDUE_IN_BURSTS = CYCLE + 10
# Checks after an edit: the baseline serves during the first so many, and the drift check is raised for them all.
HELD_AFTER_EDIT, WATCHED_AFTER_EDIT = 10, 60
UNSCORED = 2 * needs.WEEK  # of checks on free-form replies by the free signs alone, after which people are reminded


class Paired(Struct, tag="paired", dict=True):
    proofs: list[Proof] = []
    tries: int = 0  # plans tested since one last reached full traffic
    rejected: list[Plan] = []
    demoted: bool = False  # the plan under test has served, and was taken back
    contradicted: bool = False  # live scores have taken a plan back
    seen: dict[str, bool] = {}  # digests of requests, oldest first
    loops: Loops = field(default_factory=Loops)
    judging: dict[str, float] = {}  # episodes that the judge is about to score, which people are not yet asked to
    unwatched: int = 0
    checked_at: float = 0.0  # Unix seconds: the latest task on which a plan that served was compared with the baseline
    scored_at: float = 0.0  # and the latest on which a score, from anyone, told how two differing replies compare
    edited: int = 0  # checks that are still owed to the latest edit of its prompt, or to the end of a pin
    paused: Cause | None = None
    pruned: float = 0.0  # Unix seconds; nothing up to then can be rated
    ledger: Ledger = field(default_factory=Ledger)

    @classmethod
    def begun_by(cls, release: Release) -> Paired:
        paired = cls()
        paired.follow(release, release)
        return paired

    @property
    def is_held(self) -> bool:
        return self.edited > WATCHED_AFTER_EDIT - HELD_AFTER_EDIT

    def proof_of(self, plan: Plan | None) -> Proof | None:
        return next((proof for proof in self.proofs if proof.plan == plan), None)

    def is_watched_closely(self, proof: Proof) -> bool:
        return proof.suspect or self.edited > 0

    def serves(self, release: Release, task: EpisodeState) -> bool:
        """Whether the plan may have the task: the log says that it is proven, and nothing has since denied that."""
        proof = self.proof_of(release.plan)
        if proof is None or task.kind is None or self.unwatched >= UNWATCHED or self.is_held:
            return False
        if task.round and task.round.number and not (release.by_hand or proof.covers_round(task.round.own_kind)):
            return False
        segment, due = segment_of(task.context.task_type, task.kind), self.due(release)
        stays = due is None or due.segments is None or segment in due.segments
        return proof.serves(segment) and stays and task.request not in proof.disputed

    def follow(self, before: Release, release: Release) -> None:
        if release.reason == "alert":
            return
        retest = release.cause in RETESTS
        self._keep_count(before, release, retest=retest)
        if release.setup != before.setup:
            self._take_over(before, release)
        # Each plan that serves or is under test has one proof, which a retest begins again.
        kept = [proof for proof in self.proofs if proof.plan == release.plan or not retest]
        self.proofs = [proof for proof in kept if proof.plan in (release.plan, release.testing)]
        for plan in (release.plan, release.testing):
            if plan is not None and self.proof_of(plan) is None:
                self.proofs.append(Proof(plan, release, release.serial, release.spread))
        for proof in self.proofs:
            proof.follow(release)
        if not (release.share and before.share):
            self.unwatched = 0
        if release.testing != before.testing:
            self.loops.diverged = []
        self.paused = None
        self._forget()

    def add_task(self, release: Release, episode: Episode) -> None:
        self.ledger.add_task(release, episode)
        if self.judging:
            self.judging = {id: time for id, time in self.judging.items() if episode.time - time < JUDGING_SECONDS}
        if episode.round is not None:
            self.loops.add_task(episode.round, episode.time)
            if episode.round.number:
                return
        self._count_loops(release, episode.time)
        if any(each.candidate and each.trial == release.trial for each in episode.assignments):
            self.unwatched += 1
            if self.paused in PASSING and release.testing is None:
                self.paused = None
        for proof in self.proofs if self.paused is None else ():
            proof.tasks += 1

    def add_edit(self) -> None:
        """What could not be proven before may be now."""
        self.recheck()
        self.rejected, self.loops.diverged = [], []

    def recheck(self) -> None:
        self.edited, self.paused = WATCHED_AFTER_EDIT if self.proofs else 0, None

    def add_shadow(self, release: Release, shadow: Shadow, comparison: Comparison) -> None:
        episode = comparison.episode
        self.ledger.add_shadow(shadow, episode, release.control)
        if not shadow.only_watches:
            self.paused = None
        if shadow.to_judge:
            self.judging = dict([*self.judging.items()][1 - MAX_JUDGING :]) | {episode.id: shadow.time}
        sample, pairs = Sample.of(episode, shadow), dict[int, Pair | None]()
        for proof in self.proofs:
            drawn = proof.since in shadow.proofs
            if drawn or (shadow.watch and proof.serves(sample.segment) and shadow.serial >= proof.since):
                if (played := play(proof.plan, release.control, comparison, shadow.unlike)) is not None:
                    proof.costs.add(played, 1 - release.rules.stages[-1], self.ledger.verdict_cost)
                pairs[proof.since] = played and played.pair
                if not (drawn and pairs[proof.since]):  # otherwise its costs have moved by little
                    self._forget()
        if shadow.in_loop:
            self.loops.add_shadow(episode, shadow, pairs)
            self._count_loops(release, episode.time)
        else:
            self._count(release, sample, pairs, later=(), calls=bool(episode.round and episode.round.calls))

    def add_pair(
        self, proof: Proof, id: str, segment: str, pair: Pair | Pairs, time: float, *, uniform: bool, graded: bool
    ) -> None:
        """A plan is given its share of the level before the first pair that counts. No rating is spent on a trial."""
        if not proof.level and (not self.tries or graded or proof.is_past_its_trial_run):
            self.tries += 1
            proof.level = nth_share(self.tries, FIRST_PLAN)
        proof.add(id, segment, pair, time, uniform=uniform, graded=graded)

    def add_scores(self, release: Release, shadow: Shadow, comparison: Comparison) -> None:
        """More feedback on a task that was shadowed."""
        episode = comparison.episode
        sample = Sample.of(episode, shadow)
        if len([each for each in comparison.judged if each is not None]) > 1:
            self.judging.pop(episode.id, None)
        waiting = self.loops.open[sample.id].rounds if sample.id in self.loops.open else {}
        for proof in self.proofs:
            known = proof.since in waiting or proof.has(sample.id)
            played = play(proof.plan, release.control, comparison, shadow.unlike) if known else None
            if played is None or played.pair is None:
                continue
            if proof.since in waiting:
                waiting[proof.since].note_round(episode.id, played.pair)
                continue
            pair = proof.amend(sample.id, sample.segment, played.pair, episode.id)
            proof.note_request(shadow.request, pair)
            self._note_check(proof, sample, pair)
            if pair.low == pair.high and not pair.agreed:
                self.ledger.unrated = 0.0
            if proof.has_news:
                self._forget()

    def add_judging(self, call: JudgeCall) -> None:
        self.ledger.judging += call.cost
        if call.outcome != "scored":
            self.judging.pop(call.id, None)

    def drop(self, proof: Proof, segments: set[str]) -> None:
        for segment in segments.intersection(proof.segments):
            proof.drop(segment)
        self._forget()

    def prune(self, until: float) -> None:
        if until != self.pruned:
            self.pruned = until
            self._forget()

    def erase(self, ids: Container[str]) -> None:
        """Their pairs stay. Those that wait for a rating are as if pruned."""
        for proof in self.proofs:
            proof.erase(ids)
        for id, loop in self.loops.open.items():
            if id in ids and loop.sample is not None:
                loop.sample = loop.sample._replace(time=ERASED)
        self._forget()

    def worth(self, arms: Arms, episode: Episode, score: float, kind: ScoreKind, candidate: bool) -> float | None:
        """The judge has its say in the pairs, where people's ratings can answer it."""
        return None if kind == "judge" else score

    def weigh(self, release: Release, arms: Arms, signs: Signs) -> Change | None:
        """Replies may agree and still score differently, and then a second test on pairs would pass too."""
        if signs.gap > release.margin:
            why = f"On live tasks the plan scored at least {signs.gap:.3f} below the baseline, against its proof."
            return Change("rollback", 0.0, 0, why)
        if not signs.suspect:
            return None
        if self.contradicted:
            return Change("rollback", 0.0, 0, "For a second time, live scores go against the plan's proof.")
        why = "Live scores suggest a drop, so the plan goes back to shadow until that is settled."
        return Change("widen", 0.0, 0, why, (None, release.plan), cause=Cause.LIVE_SCORES)

    def due(self, release: Release) -> Change | None:
        if "due" not in self.__dict__.setdefault("known", {}):
            self.__dict__["known"]["due"] = self._due(release)
        due: Change | None = self.__dict__["known"]["due"]
        return due

    @property
    def is_quiet(self) -> bool:
        return self.__dict__.get("known") == {"due": None}

    def to_rate(self, release: Release, arms: Arms) -> dict[str, tuple[int, ...]]:
        return self.to_prove(release) | self.to_watch(release)

    def to_prove(self, release: Release) -> dict[str, tuple[int, ...]]:
        """No rating is asked for a plan that is about to be given up."""
        due, wanted = self.due(release), dict[str, tuple[int, ...]]()
        for proof in self.proofs:
            if due is None or due.plans is None or proof.plan in due.plans:
                wanted |= proof.pairs.steps_to_rate(needs.to_rate(proof, self.pruned))
        return {id: steps for id, steps in wanted.items() if id not in self.judging}

    def to_watch(self, release: Release) -> dict[str, tuple[int, ...]]:
        if (proof := self.proof_of(release.plan)) is None:
            return {}
        return proof.latest.steps_to_rate(
            needs.watch_to_rate(proof, self.pruned, closely=self.is_watched_closely(proof))
        )

    def cause(self, release: Release, arms: Arms) -> Cause:
        if release.share and self.unwatched >= UNWATCHED:
            return Cause.UNWATCHED
        if self.paused in (Cause.NEEDS_RATINGS, Cause.NEEDS_AUDIT) and not self.to_rate(release, arms):
            paused = None  # they have been given, though the next task is yet to come
        else:
            paused = self.paused
        if release.share and self.edited:
            return Cause.EDITED
        if (serving := self.proof_of(release.plan)) is not None and serving.is_graded:
            if serving.suspect and self.to_watch(release):
                return Cause.SUSPECT
            unscored = self.checked_at - max(self.scored_at, release.time)
            if unscored > UNSCORED and is_open(serving.latest.rows).any():
                return Cause.NEEDS_CHECK
        if release.stage == release.rules.last_stage:
            return paused or (Cause.BY_HAND if release.by_hand else Cause.SERVING)
        if (proof := self.proof_of(release.testing)) is None:
            if self.paused is Cause.NO_PLAN and release.cause in (Cause.SMALL_SAVING, Cause.NEEDS_OUTCOMES):
                return Cause(release.cause)
            return paused or Cause.CHOOSING
        if needs.stays_at_its_stage(proof, self.pruned):
            return Cause.UNRATABLE
        if any(each.finding.conflict for each in proof.cohorts):
            return Cause.JUDGE_CONFLICT
        if paused is not None:
            return paused
        blocked = any(each.finding.shown.stage > max(each.finding.stage, release.stage) for each in proof.cohorts)
        if blocked and needs.audit_to_rate(proof, self.pruned):
            return Cause.NEEDS_AUDIT
        if proof.stage > release.stage:
            return Cause.UNSURE_SAVING
        if proof.is_graded and not self.demoted and len(self.to_prove(release)) >= needs.FIRST_TO_GRADE:
            return Cause.READY_TO_RATE
        return Cause.DRIFT if self.demoted else Cause.NEEDS_TASKS

    def described(self, release: Release) -> dict[str, Any]:
        proof = self.proof_of(release.testing or release.plan)
        return describe(release, proof, self.proof_of(release.plan), self.pruned)

    def report(self, release: Release, arms: Arms, cause: Cause) -> dict[str, Any]:
        paired, ledger = self.described(release), self.ledger
        paired |= {"shadowed": ledger.shadowed, "spent": ledger.spent, "spent_watching": ledger.watching}
        paired |= {
            "covered": ledger.covered_share,
            "stand_ins": ledger.stand_ins,
            "waiting": len(self.to_rate(release, arms)),
            "checked_at": self.checked_at or None,
            "scored_at": self.scored_at or None,
        }
        return {"paired": paired, "summary": summarise(release, paired, cause)}

    def _due(self, release: Release) -> Change | None:
        serving, testing, price = self.proof_of(release.plan), self.proof_of(release.testing), self.ledger.price
        if serving is not None and (change := changes.retreat(release, serving, price, self.ledger.cold_cost)):
            return change
        if testing is not None and (change := changes.promotion(release, testing, price)):
            return change
        if serving is not None and (change := changes.cover(release, serving)):
            return change
        if testing is None:
            return None
        if self.loops.keep_diverging and testing is not serving:
            why = "In its tool loops the plan keeps leaving the baseline's path, so it is given up."
            return Change(
                "propose", release.share, release.stage, why, (release.plan, None), cause=Cause.NEEDS_OUTCOMES
            )
        return changes.giving_up(release, testing, price, self.pruned, demoted=self.demoted)

    def _count_loops(self, release: Release, now: float) -> None:
        for loop in self.loops.ended(now) if self.loops.open else ():
            if loop.has_diverged:
                self._forget()
            if loop.sample is not None:
                self._count(release, loop.sample, loop.pairs(), later=loop.kinds, calls=loop.calls)

    def _count(
        self,
        release: Release,
        sample: Sample,
        pairs: Mapping[int, Pair | Pairs | None],
        *,
        later: Collection[str],
        calls: bool,
    ) -> None:
        """`pairs` is by proof. `later` and `calls` are as for `Proof.count_rounds`."""
        repeat = sample.request in self.seen
        if sample.request and (sample.proofs or sample.panel):
            self.seen[sample.request] = True
            if len(self.seen) > MAX_SEEN:
                del self.seen[next(iter(self.seen))]
        for proof in self.proofs:
            if (pair := pairs.get(proof.since)) is None:
                continue
            drawn, serves = proof.since in sample.proofs, proof.serves(sample.segment)
            about = sample.id, sample.segment, pair, sample.time
            proof.note_request(sample.request, whole(pair))
            if drawn and not repeat:
                self.add_pair(proof, *about, uniform=sample.proofs[proof.since], graded=sample.graded)
                proof.count_rounds(later, ends_in_call=calls)
            if not repeat and (serves or release.plan is None):
                self.edited = max(self.edited - 1, 0)
            if serves:
                proof.watch(*about, graded=sample.graded, ratable=sample.ratable and not drawn)
            self._note_check(proof, sample, whole(pair))
            if proof.has_news:
                self._forget()

    def _note_check(self, proof: Proof, sample: Sample, pair: Pair) -> None:
        """A disagreement that nobody has scored is a check only where something else can show a drift."""
        if pair.by_person or not (pair.agreed or pair.unlike or pair.is_open):
            self.scored_at = max(self.scored_at, sample.time)
        if sample.id in proof.latest.ids[-UNWATCHED:] and (
            not pair.is_open or sample.graded or proof.sees_disagreement
        ):
            self.unwatched, self.checked_at = 0, max(self.checked_at, sample.time)

    def _keep_count(self, before: Release, release: Release, *, retest: bool) -> None:
        """Of what has become of the plans so far."""
        if retest:  # the requests that proved it may prove it again
            self.seen, self.ledger.unrated, self.demoted = {}, 0.0, release.reason == "widen"
            self.contradicted = self.contradicted or release.cause == Cause.LIVE_SCORES
        elif release.reason == "promote" or release.testing != before.testing:
            self.demoted = False
        if release.reason == "cover":
            self.ledger.unproven = 0.0
        if release.testing is not None:
            return
        if release.reason == "promote":  # to full traffic, which ends the search
            self.tries, self.ledger.unproven, self.rejected = 0, 0.0, []
        elif release.reason == "propose" and (
            given_up := before.testing if before.plan == release.plan else before.plan
        ):
            self.rejected = [*self.rejected[1 - MAX_REJECTED :], given_up]

    def _take_over(self, before: Release, release: Release) -> None:
        """The evidence is a copy of another setup's."""
        self.rejected, self.ledger.unproven, self.loops.diverged = [], 0.0, []
        ratios = {
            name: price / before.prices[name] for name, price in release.prices.items() if before.prices.get(name)
        }
        self.ledger.baseline_cost *= ratios.get(release.control, 1.0)
        for proof in self.proofs:
            proof.costs.reprice(ratios, release.control)
        if release.plan is None and release.testing != before.testing:
            self.seen, self.tries = {}, 0

    def _forget(self) -> None:
        self.__dict__.pop("known", None)
