"""Shadow calls: other agents answer tasks that were served, off the request path.

`rollouts/paired/sampling.py` says which calls are wanted, and `shadow_calls.py` makes them. This sees to their turn.
"""

from __future__ import annotations

import math
import random
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from time import monotonic

from msgspec.structs import replace

from whonext.core.episode import BASELINE, LEARNED, EpisodeState
from whonext.core.errors import StoreError
from whonext.core.policy import Situation
from whonext.core.records import Context, Drawn, Episode, Pause, Plan, Round
from whonext.core.shadow import ShadowSettings
from whonext.core.sites import is_recognised
from whonext.core.task import Task
from whonext.execution import spans
from whonext.execution.allowance import Allowance
from whonext.execution.grading import Grading
from whonext.execution.resources import Resources
from whonext.execution.sessions import Earlier
from whonext.execution.shadow_calls import Job, Served, ShadowCalls
from whonext.execution.sites import MAX_KNOWN, SiteTerms
from whonext.policies.cascade import Cascade
from whonext.rollouts.paired.choosing import PlanSearch, PlanTerms
from whonext.rollouts.paired.loops import MAX_PAUSE
from whonext.rollouts.paired.sampling import Order, Outlook, Request, Sampler, better_plan, order_for_round, outlook_for
from whonext.rollouts.paired.segments import digest_of_request, kind_of_request
from whonext.rollouts.setup import Setup
from whonext.rollouts.states import PASSING, Cause
from whonext.runtime.background import BackgroundQueue
from whonext.runtime.caller_loop import awaiting_on
from whonext.runtime.redaction import describe
from whonext.scoring.forms import FREE_FORM
from whonext.wire.chat import brings_results

WORKERS, ROOM = 8, 256  # tasks past these are not shadowed
CLOSING_SECONDS = 2.0  # after which the tasks that still wait are not shadowed
DRAW_SECONDS = 30.0  # for which a loop's later round waits to hear whether the first was drawn
UNKNOWN_SPREAD = 0.04  # of a plan that no panel has tried
IN_A_ROW, IN_A_ROW_AT_FIRST = 20, 3  # tasks that are skipped for a passing cause, before a pause is logged
FIRST_REPLIES = 5  # of a site's, before it is taken to be free-form


class Shadowing:
    """The queue and the money, which all sites share."""

    def __init__(self, team: Resources, grading: Grading, settings: ShadowSettings, *, own_judge: bool) -> None:
        self._team, self._grading, self._settings, self.own_judge = team, grading, settings, own_judge
        self._journal, seed = team.decisions.journal, team.decisions.settings.seed
        self._random = (
            random.SystemRandom() if seed is None else random.Random(f"{seed}/{self._journal.replica.peek().entries}")
        )
        self.queue = BackgroundQueue(self._failed, WORKERS if seed is None else 1, ROOM)
        self._allowance, self._until = Allowance(team.decisions, settings), math.inf
        self._sites: dict[str, _SiteShadowing] = {}  # by the key of its setup
        self._undrawn: dict[str, threading.Event] = {}  # by loop, until its first round has been drawn or passed over

    def describe(
        self,
        task: Task,
        state: EpisodeState,
        terms: SiteTerms,
        variant: str,
        earlier: Earlier | None,
        *,
        streamed: bool,
    ) -> None:
        """Note what decides whether a plan may serve the task."""
        assert terms.setup is not None
        state.is_shadowed = True
        if not is_recognised(state.site):
            return
        traffic = self._journal.replica.peek().totals(self._team.decisions.member).sites.traffic.get(state.site)
        task_type = state.context.task_type
        with self._journal.replica.as_is:
            state.form = (traffic and traffic.form(task_type)) or ""
            state.notes_form = traffic is None or traffic.wants_forms(task_type)
        if (kind := kind_of_request(task, variant, streamed=streamed)) is None:
            return
        if task.request is not None and brings_results(task.request["messages"]):
            if earlier is not None and (round := self._round_after(earlier.episode, state, kind)) is not None:
                state.round, state.kind, state.request = round, round.kind, round.request
            return
        state.kind = kind
        is_function = self._team.clients[terms.setup.baseline].agent.model is None
        state.request = digest_of_request(task, state.kind, with_metadata=is_function)
        if task.request is not None and task.request.get("tools"):
            state.round = Round(state.id, state.kind, state.request)

    def add(self, served: Served) -> None:
        episode = served.episode
        if episode.release in (BASELINE, LEARNED) and episode.ended not in ("cancelled", "budget"):
            if episode.round is not None and not episode.round.number:
                self._undrawn[episode.id] = threading.Event()
            if not self.queue.add(partial(self._shadow, served)):
                self._settle_draw(episode.id)

    def _round_after(self, last: Episode, state: EpisodeState, kind: str) -> Round | None:
        """None where no proof could have followed the loop this far."""
        same = (last.site, last.context.task_type) == (state.site, state.context.task_type)
        if last.round is None or not same or self._team.decisions.clock() - last.time > MAX_PAUSE:
            return None
        return replace(last.round, number=last.round.number + 1, own_kind=kind, results=last.round.calls, calls=())

    def wind_down(self) -> None:
        self._until = monotonic() + CLOSING_SECONDS

    def _shadow(self, served: Served) -> None:
        episode = served.episode
        try:
            if (site := self._site_of(served.state)) is None:
                return
            if episode.round is None or not episode.round.number:
                return site.shadow(served, partial(self._settle_draw, episode.id))
            if (drawing := self._undrawn.get(episode.round.loop)) is not None:
                drawing.wait(DRAW_SECONDS)
            site.shadow_round(served, episode.round.loop)
        finally:
            self._settle_draw(episode.id)

    def _settle_draw(self, loop: str) -> None:
        if (drawing := self._undrawn.pop(loop, None)) is not None:
            drawing.set()

    def _site_of(self, state: EpisodeState) -> _SiteShadowing | None:
        team, setup = self._team, self._team.sites.at(state.site, state.baseline).setup
        if monotonic() > self._until or setup is None or not setup.rules.paired:
            return None
        if (site := self._sites.get(setup.key)) is None:
            if len(self._sites) >= MAX_KNOWN:
                self._sites.clear()
            calls = ShadowCalls(team, self._grading, setup, self._allowance, self._random, own_judge=self.own_judge)
            site = _SiteShadowing(team, calls, setup, self._allowance, self._settings.sample, self._random)
            site = self._sites.setdefault(setup.key, site)
        return site

    def _failed(self, error: BaseException) -> None:
        self._journal.problems.report("shadowing", f"a task could not be shadowed: {describe(error)}")


class _SiteShadowing:
    def __init__(
        self, team: Resources, calls: ShadowCalls, setup: Setup, allowance: Allowance, sample: float, rng: random.Random
    ) -> None:
        self._team, self._calls, self._setup, self._allowance = team, calls, setup, allowance
        self._decisions, self._journal, self._baseline = team.decisions, team.decisions.journal, setup.baseline
        self._counting = threading.Lock()
        self._skipped = Counter[Cause]()  # tasks since one was last drawn for a proof
        profiles = {name: team.clients[name].profile for name in setup.lineup.agents}
        profiles = {name: each for name, each in profiles.items() if name == self._baseline or not each.sees_history}
        self._agents = tuple(profiles)
        self._usable = self._baseline in profiles and len(profiles) > 1
        terms = PlanTerms(
            self._baseline,
            {name: profile.version for name, profile in profiles.items()},
            {name: profile.typical_cost for name, profile in profiles.items()},
            1 if team.clients[self._baseline].agent.sees_history else team.max_steps,
            lineup=setup.lineup,
        )
        self._sampler = Sampler(terms, sample, rng)

    def shadow(self, served: Served, on_drawn: Callable[[], None]) -> None:
        """A task, or the first round of a tool loop."""
        self._calls.note(served)
        if not self._usable:
            return self._skip(Cause.NO_RIVAL if served.state.baseline is None else Cause.NO_CANDIDATE)
        if served.state.kind is None:
            return self._skip(Cause.NOT_PROVABLE)
        if (outlook := self._outlook(request := _request_of(served))) is None:
            return
        if outlook.too_small:
            return self._skip(Cause.TOO_SMALL)
        graded, rules = self._is_graded(served, outlook), outlook.release.rules
        provable = self._decisions.settings.store_text or (rules.trust_judge and self._calls.is_judged)
        if graded and not provable and outlook.release.plan is None:
            return self._skip(Cause.NO_TEXT)
        if (free_form := self._is_free_form(outlook)) is None:
            return
        search = self._search(outlook, served.episode, free_form=free_form)
        if outlook.replaceable and (plan := better_plan(outlook, search, self._best(search, served.episode))):
            spread = UNKNOWN_SPREAD if search is None else search.spread(plan)
            self._decisions.releases.propose(outlook.release, plan, spread)
            outlook = self._outlook(request) or outlook
        watch, order = self._sampler.watch(outlook, request), self._sampler.prove(outlook, search, request)
        if isinstance(order, Order) and graded and not self._calls.is_judged:  # nothing could score a panel
            order = order._replace(panel=()) if order.proofs else None
        if isinstance(order, Order):
            if watch is not None:
                order = order._replace(cascades=[*order.cascades, *watch.cascades], watch=True)
            job = Job(served, request, outlook, order, graded)
            if (order := self._hindrance(job) or self._compare(job, on_drawn)) is None:
                return
        if outlook.finished:
            with self._counting:
                self._skipped.clear()
        elif order is not None:
            unratable = order in (Cause.NEEDS_RATINGS, Cause.NEEDS_AUDIT) and not self._decisions.settings.store_text
            self._skip(Cause.NO_TEXT if unratable else order)
        if watch is not None and self._calls.can_answer(job := Job(served, request, outlook, watch, graded)):
            self._compare(job, on_drawn)

    def shadow_round(self, served: Served, loop: str) -> None:
        """A later one, on the history that the app sent. No tool is run."""
        self._calls.note(served)
        request = _request_of(served)
        with self._journal.replica.read(fresh=True) as learned:
            rollout = learned.totals(self._decisions.member).rollouts.own(self._setup)
            order = rollout and rollout.paired and order_for_round(rollout.paired, rollout.release, request, loop)
        if order and (outlook := self._outlook(request)):
            job = Job(served, request, outlook, order, self._is_graded(served, outlook))
            if self._calls.can_answer(job._replace(order=order._replace(panel=()))):
                self._compare(job, None)

    def _outlook(self, request: Request) -> Outlook | None:
        with self._journal.replica.read() as learned:
            totals = learned.totals(self._decisions.member)
            rollout, traffic = totals.rollouts.own(self._setup), totals.sites.traffic.get(self._setup.site)
            if rollout is None or rollout.paired is None or rollout.stopped or traffic is None:
                return None
            return outlook_for(rollout.paired, rollout.release, request, traffic, self._decisions.clock())

    def _is_graded(self, served: Served, outlook: Outlook) -> bool:
        """By the site's earlier replies, since the stakes of a test depend on it."""
        in_loop = served.episode.round is not None and outlook.has_loops
        return (in_loop or served.state.form in FREE_FORM) and not self._calls.is_scored

    def _is_free_form(self, outlook: Outlook) -> bool | None:
        """Of the whole site. None while it seems to be, on too few replies."""
        if self._calls.is_scored:
            return False
        with self._journal.replica.as_is as learned:
            traffic = learned.totals(self._decisions.member).sites.traffic[self._setup.site]
            forms, replies = {traffic.form(each) for each in traffic.forms}, traffic.baseline_tasks
        if not (outlook.has_loops or (forms and forms <= FREE_FORM)):
            return False
        return True if replies >= FIRST_REPLIES else None

    def _search(self, outlook: Outlook, episode: Episode, *, free_form: bool) -> PlanSearch | None:
        if not self._journal.blank.plans_in_shadow:
            return None
        with self._journal.replica.as_is as learned:
            site = learned.totals(self._decisions.member).rollouts.at(self._setup.site)
            rows, since = [*site.table.rows.values()], site.drifted_at
        price, judged = episode.tradeoff.per_dollar, free_form and self._calls.is_judged
        return self._sampler.search(outlook, rows, since, price, free_form=free_form, judged=judged)

    def _best(self, search: PlanSearch | None, episode: Episode) -> Plan | None:
        """With no search, it is the policy's own cascade, or its first choice."""
        if search is not None:
            return search.best
        lineup = self._setup.lineup
        with self._journal.replica.as_is as learned:
            if isinstance(policy := learned.serving, Cascade) and policy.agents:
                plan = Plan(policy.agents, pass_mark=policy.pass_mark)
            else:
                odds = policy.distribution(Situation(Context(), self._agents, tradeoff=episode.tradeoff, explore=False))
                plan = Plan((max(odds, key=odds.__getitem__),))
        members = plan.members(self._baseline)
        usable = members <= set(self._agents) and len(members) > 1
        return plan.pinned(self._baseline, lineup.agents, lineup.team) if usable else None

    def _hindrance(self, job: Job) -> Cause | None:
        """Live traffic comes first. This is settled before any call, so it can't favour some outcomes."""
        plan, clients = job.outlook.release.plan, self._team.clients
        crowded = plan is not None and not all(clients[name].limiter.has_room_to_spare for name in plan.versions)
        resting = any(clients[name].limiter.cooldown for name in self._setup.lineup.agents)
        hindered = crowded or resting or not self._calls.can_answer(job._replace(order=job.order._replace(panel=())))
        return Cause.UNAVAILABLE if hindered else None

    def _compare(self, job: Job, on_drawn: Callable[[], None] | None) -> Cause | None:
        """Makes the calls, unless the limits on shadowing leave no room for them. A later round has no `on_drawn`."""
        served, order, claim = job.served, job.order, self._calls.claim_for(job, begun=on_drawn is None)
        with ExitStack() as stack:
            with nullcontext() if order.only_watches else self._allowance.claim(claim) as refusal:
                if refusal is not None:
                    return refusal
                if not order.only_watches:
                    with self._counting:
                        self._skipped.clear()
                if on_drawn is not None and job.in_loop:
                    self._log_draw(job)
                    on_drawn()
                stack.enter_context(awaiting_on(served.loop))
                stack.enter_context(spans.part("shadow", self._decisions, served.episode.id))
                panel = self._calls.ask(job)
            self._calls.score(job, panel)
        self._decisions.releases.reconcile(job.outlook.release.trial)
        self._journal.problems.clear("shadowing")
        return None

    def _log_draw(self, job: Job) -> None:
        order, release = job.order, job.outlook.release
        drawn = Drawn(
            member=release.member,
            time=self._decisions.clock(),
            id=job.served.episode.id,
            rollout=release.trial,
            panel=tuple(order.panel),
            proofs=dict(order.proofs),
            watch=order.watch,
        )
        self._journal.write_now(drawn)

    def _skip(self, cause: Cause) -> None:
        """Log why a proof gets no tasks, so that every process's reports can say it."""
        with self._counting:
            self._skipped[cause] += 1
            skipped, cause = self._skipped.total(), self._skipped.most_common(1)[0][0] if cause in PASSING else cause
        with self._journal.replica.read() as learned:
            rollout = learned.totals(self._decisions.member).rollouts.own(self._setup)
            if rollout is None or rollout.stopped or (paired := rollout.paired) is None or paired.paused is cause:
                return
            release, least = rollout.release, IN_A_ROW if paired.ledger.shadowed else IN_A_ROW_AT_FIRST
        if cause not in PASSING or skipped >= least:
            pause = Pause(member=release.member, time=self._decisions.clock(), rollout=release.trial, cause=cause.value)
            with suppress(StoreError):  # the next task tries again
                self._journal.write_now(pause)


def _request_of(served: Served) -> Request:
    episode, state = served.episode, served.state
    held_back, fresh = episode.release == BASELINE and bool(episode.assignments), episode.learn and not episode.rerun
    asked = episode.context.task_type, state.kind or "", state.request, served.streamed
    return Request(*asked, held_back, episode.release == LEARNED, fresh, state.in_bursts)
