"""What to shadow: a panel of agents to choose a plan, a plan's agents to prove it, and a few tasks to watch it."""

from __future__ import annotations

import random
import threading
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from whonext.core.records import Plan, Release
from whonext.policies.cascade import Cascade
from whonext.rollouts.paired import effort, needs
from whonext.rollouts.paired.changes import proven_gain
from whonext.rollouts.paired.choosing import ENOUGH_ROWS, FREE_FORM_ROWS, PlanSearch, PlanTerms
from whonext.rollouts.paired.evidence import OVERDUE, OVERDUE_IN_BURSTS, Paired
from whonext.rollouts.paired.forecast import progress
from whonext.rollouts.paired.needs import Draw
from whonext.rollouts.paired.pairs import is_graded, is_judged, is_open, is_rated
from whonext.rollouts.paired.proof import Proof
from whonext.rollouts.paired.segments import segment_of
from whonext.rollouts.paired.table import MAX_ROWS, PanelRow
from whonext.rollouts.states import Cause
from whonext.sites.registry import Traffic

# While a plan is tested, the panel answers PANEL_DECAY × ENOUGH_ROWS / (its pairs + 2 × ENOUGH_ROWS) of the tasks.
PANEL_DECAY = 1.0
MAX_PANELS = 300  # rows, after which no plan is in sight
CHALLENGE_SHARE = 0.25  # of the tasks, while a new agent or plan is being weighed against a proven one
CLOSE_WATCH = 0.5  # of the tasks, for the drift check after an edit or on a suspicion
SEARCH_GROWTH = 1.12
SETTLED_IN = 0.5  # a plan that has this share of its proof is not swapped for a better one
# These are in calls to the baseline, at its mean cost.
UNPROVEN = 3000  # spent on one plan and its rivals
UNRATED, UNRATED_SHARE = 130, 0.07  # spent since the last rating, or if it is more, that share of all tasks


class Request(NamedTuple):
    """What is known of a task before any shadow call. Nothing about the served reply has a say in its draw."""

    task_type: str | None
    kind: str
    digest: str
    streamed: bool
    held_back: bool  # the plan could have served it, and the baseline did
    by_plan: bool  # the plan served it
    fresh: bool  # it may be learned from, and is no second run of an example
    in_bursts: bool = False  # the baseline gets its tasks so, for the sake of its prompt cache


class Outlook(NamedTuple):
    """What is read under the replica's lock, so that the rest needs none."""

    release: Release
    draws: Mapping[int, tuple[Plan, Draw]]  # by proof
    held_up: Cause | None  # why no task like this one is drawn for a proof now
    thinning: float  # the share of such tasks that may be drawn for one
    finished: bool  # its segment has all the traffic that it can get, so that nothing waits for it
    watch_rate: float
    wants_a_rating: bool  # of a free-form pair that only watches
    has_loops: bool
    rounds_owed: float  # if one more loop is drawn
    pairs: int  # of the plan under test
    replaceable: bool  # and whether a better one may take its place
    invested: bool  # a switch would throw away a proof, or much of one
    rejected: Sequence[Plan]
    saving: float  # dollars a month, if all goes well
    too_small: bool


class Order(NamedTuple):
    """The shadow calls for one task."""

    panel: Sequence[str] = ()
    cascades: Sequence[Cascade] = ()
    proofs: Mapping[int, bool] = {}  # as `Shadow.proofs`
    watch: bool = False

    @property
    def only_watches(self) -> bool:
        return not (self.proofs or self.panel)


def outlook_for(paired: Paired, release: Release, request: Request, traffic: Traffic, now: float) -> Outlook:
    segment, testing = segment_of(request.task_type, request.kind), paired.proof_of(release.testing)
    neglected = paired.ledger.unrated > max(UNRATED, UNRATED_SHARE * paired.ledger.tasks) * paired.ledger.baseline_cost
    draws, held_up = {}, None
    for proof in paired.proofs:
        if _cascade(proof.plan, release, request).agents == (release.control,):
            continue
        saves = proof is not testing or proof.stage <= release.stage or proven_gain(proof, paired.ledger.price)
        draw = needs.draw_for(proof, segment, pruned=paired.pruned, saves=bool(saves), neglected=neglected)
        if isinstance(draw, Draw):
            draws[proof.since] = proof.plan, draw
        else:
            held_up = draw or held_up
    if paired.loops.keep_diverging and release.testing is None:
        draws, held_up = {}, Cause.NEEDS_OUTCOMES
    elif paired.ledger.unproven > UNPROVEN * paired.ledger.baseline_cost > 0:
        draws, held_up = {}, Cause.UNPROVEN_SPEND
    elif request.digest in paired.seen or not request.fresh:
        draws, held_up = {}, held_up or Cause.REPEATS
    serving = paired.proof_of(release.plan)
    served = serving is not None and serving.serves(segment)
    return Outlook(
        release,
        draws,
        held_up,
        _thinning(paired, release, request),
        served and release.stage == release.rules.last_stage,
        _watch_rate(paired, serving, request) if serving is not None and served else 0.0,
        serving is not None and needs.wants_a_rating(serving, now, closely=paired.is_watched_closely(serving)),
        bool(paired.loops.answered),
        paired.loops.owed,
        0 if testing is None else len(testing.pairs),
        testing is None or not (paired.demoted or release.stage or _is_settled_in(testing)),
        testing is None or testing.is_past_its_trial_run,
        [*paired.rejected],
        effort.monthly_saving(release, paired, traffic, now),
        effort.is_too_small(release, paired, traffic, now),
    )


def order_for_round(paired: Paired, release: Release, request: Request, loop: str) -> Order | None:
    """A later round of a tool loop is shadowed as its first was."""
    if (found := paired.loops.open.get(loop)) is None or found.has_diverged:
        return None
    drawn = found.drawn
    plans = [each.plan for each in paired.proofs if each.since in drawn.proofs or (drawn.watch and each.served)]
    cascades = [_cascade(plan, release, request) for plan in plans]
    return Order(drawn.panel, cascades, drawn.proofs, drawn.watch) if plans or drawn.panel else None


class Sampler:
    """One process's. `terms` are those of a search, less what the rollout and the task supply."""

    def __init__(self, terms: PlanTerms, sample: float, rng: random.Random) -> None:
        self._terms, self._sample, self._random = terms, sample, rng
        self._searching = threading.Lock()
        self._search: tuple[object, int, PlanSearch] | None = None  # with what it was made for, and its rows

    def search(
        self,
        outlook: Outlook,
        rows: Sequence[PanelRow],
        since: float,
        price: float | None,
        *,
        free_form: bool,
        judged: bool,
    ) -> PlanSearch:
        """It is made again as the table grows. Rows from before `since` are stale."""
        rows, release = [row for row in rows if row.time >= since], outlook.release
        key = (
            since,
            len(outlook.rejected),
            release.plan,
            free_form,
            judged,
            len(rows) == MAX_ROWS and rows[-1].time // 3600,
        )
        size = len([row for row in rows if row.panel])
        with self._searching:
            known = self._search
            if known is None or known[0] != key or not known[1] <= size < _next_search(known[1]):
                terms = self._terms._replace(
                    margin=release.rules.last_margin,
                    per_dollar=price,
                    rejected=outlook.rejected,
                    free_form=free_form,
                    judged=judged,
                )
                known = self._search = key, size, PlanSearch(rows, terms)
            return known[2]

    def watch(self, outlook: Outlook, request: Request) -> Order | None:
        plan = outlook.release.plan
        if plan is None or not outlook.watch_rate or self._random.random() >= outlook.watch_rate:
            return None
        return Order(cascades=[_cascade(plan, outlook.release, request)], watch=True)

    def prove(self, outlook: Outlook, search: PlanSearch | None, request: Request) -> Order | Cause | None:
        """None where the task was not drawn, or nothing is wanted of it."""
        release = outlook.release
        if outlook.held_up and not outlook.draws:
            return outlook.held_up
        panel_share = 0.0 if search is None or outlook.held_up else _panel_share(outlook, search)
        names = search.panel(request.task_type) if search is not None and panel_share else []
        if release.testing is None and release.plan is None and not names:
            return Cause.NO_PLAN
        # One draw for all of a cohort's tasks alike, whoever served them.
        point, challenge = self._random.random(), CHALLENGE_SHARE if release.stage == release.rules.last_stage else 1.0
        sample = self._sample * outlook.thinning
        draws = {
            since: (plan, draw)
            for since, (plan, draw) in outlook.draws.items()
            if point < sample * (1.0 if plan == release.plan else challenge)
        }
        panel = names if point < sample * challenge * panel_share else []
        cascades = [_cascade(plan, release, request) for plan, _ in draws.values()]
        proofs = {since: draw is Draw.COHORT for since, (_, draw) in draws.items()}
        if panel or draws:
            return Order(panel, cascades, proofs)
        return None if outlook.draws or release.testing is None else Cause.NOT_COVERED


def better_plan(outlook: Outlook, search: PlanSearch | None, plan: Plan | None) -> Plan | None:
    """`plan` is the best in sight. It is given back if it is worth a test."""
    release = outlook.release
    rival = release.testing or release.plan
    if plan is None or plan in (rival, release.plan) or plan in outlook.rejected:
        return None
    return plan if search is None or rival is None or search.beats(plan, rival, clearly=outlook.invested) else None


def _watch_rate(paired: Paired, proof: Proof, request: Request) -> float:
    """The same share of the tasks at every stage, and more if a check is overdue, as where no user is held back."""
    release = proof.release
    if request.digest in proof.disputed or _cascade(proof.plan, release, request).agents == (release.control,):
        return 0.0
    share = 1 - release.rules.stages[-1]
    if paired.is_watched_closely(proof):
        return 1.0 if paired.is_held or request.held_back else CLOSE_WATCH
    if paired.unwatched < (OVERDUE_IN_BURSTS if request.in_bursts else OVERDUE):
        return share / (1 - release.share) if request.held_back else 0.0
    latest = proof.latest.rows[-needs.WEEKLY :]
    unchecked = is_open(latest) & ~latest["graded"]
    return share if len(latest) == needs.WEEKLY and unchecked.all() else 1.0  # more would only be more to rate


def _thinning(paired: Paired, release: Release, request: Request) -> float:
    """A loop is proven on the baseline's own history. So that all of a cohort's tasks have the same chance, those that
    the plan could not have served are thinned as the others are."""
    serving = paired.proof_of(release.plan)
    if serving is None or request.held_back or not paired.loops.answered:
        return 1.0
    if request.by_plan:
        return 0.0
    for proof in paired.proofs:
        cohort = proof.cohort_for(segment_of(request.task_type, request.kind))
        if cohort is not None and any(map(serving.serves, proof.names(cohort.members))):
            return 1 - release.share
    return 1.0


def _cascade(plan: Plan, release: Release, request: Request) -> Cascade:
    return Cascade.of(plan, request.task_type, release.control, streamed=request.streamed)


def _is_settled_in(proof: Proof) -> bool:
    if "settled in" not in proof.memo:
        rows = proof.pairs.rows
        rated = (is_judged(rows) & is_rated(rows)).any() or is_graded(rows)
        proof.memo["settled in"] = rated or progress(proof) > SETTLED_IN
    return bool(proof.memo["settled in"])


def _panel_share(outlook: Outlook, search: PlanSearch) -> float:
    release = outlook.release
    if search.undecided:
        return 1.0
    if release.plan is not None or not outlook.replaceable:
        return 0.0
    if release.testing is None:
        return 1.0 if search.rows < MAX_PANELS + 100 * len(outlook.rejected) else 0.0
    return PANEL_DECAY * ENOUGH_ROWS / (outlook.pairs + 2 * ENOUGH_ROWS)


def _next_search(rows: int) -> float:
    grown = max(rows + 4, min(rows * SEARCH_GROWTH, rows + 25))
    return min([grown, *(enough for enough in (FREE_FORM_ROWS, ENOUGH_ROWS) if rows < enough)])
