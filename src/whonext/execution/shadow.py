"""Shadow calls: other agents answer tasks that were served, off the request path.

`rollouts/paired/sampling.py` says which calls are wanted. This makes them within the limits on spending, and logs them.
"""

from __future__ import annotations

import asyncio
import math
import random
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import NamedTuple

from whonext.core.episode import BASELINE, LEARNED, EpisodeState, PendingSpend
from whonext.core.errors import CallFailed, StoreError
from whonext.core.goals import SpendLimits
from whonext.core.policy import Situation
from whonext.core.records import Context, Episode, Pause, Plan
from whonext.core.shadow import ShadowSettings
from whonext.core.sites import is_recognised
from whonext.core.task import Task
from whonext.execution import spans
from whonext.execution.allowance import Allowance, Claim
from whonext.execution.budget import Budget
from whonext.execution.grading import Grading, Matcher
from whonext.execution.panel import Panel
from whonext.execution.recorder import Recorder
from whonext.execution.resources import Resources
from whonext.execution.sites import MAX_KNOWN, SiteTerms
from whonext.policies.cascade import Cascade
from whonext.rollouts.paired.choosing import PlanSearch, PlanTerms
from whonext.rollouts.paired.sampling import Order, Outlook, Request, Sampler, better_plan, outlook_for
from whonext.rollouts.paired.segments import digest_of_request, kind_of_request
from whonext.rollouts.setup import Setup
from whonext.rollouts.states import PASSING, Cause
from whonext.runtime.background import BackgroundQueue
from whonext.runtime.caller_loop import awaiting_on
from whonext.runtime.redaction import describe
from whonext.scoring.forms import Form
from whonext.wire.chat import calls_tools, has_tool_results

WORKERS, ROOM = 8, 256  # tasks past these are not shadowed
MAX_TYPES = 10_000
CLOSING_SECONDS = 2.0  # after which the tasks that still wait are not shadowed
UNKNOWN_SPREAD = 0.04  # of a plan that no panel has tried
IN_A_ROW, IN_A_ROW_AT_FIRST = 20, 3  # tasks that are skipped for a passing cause, before a pause is logged


class Served(NamedTuple):
    task: Task
    episode: Episode
    recorder: Recorder
    state: EpisodeState
    streamed: bool
    expected: Matcher | None
    score: float | None
    loop: asyncio.AbstractEventLoop | None  # the caller's, under `arun`


class Shadowing:
    """The queue and the money, which all sites share."""

    def __init__(self, team: Resources, grading: Grading, settings: ShadowSettings) -> None:
        self._team, self._grading, self._settings = team, grading, settings
        self._journal, seed = team.decisions.journal, team.decisions.settings.seed
        self._random = (
            random.SystemRandom() if seed is None else random.Random(f"{seed}/{self._journal.replica.peek().entries}")
        )
        self.queue = BackgroundQueue(self._failed, WORKERS if seed is None else 1, ROOM)
        self._allowance, self._until = Allowance(team.decisions, settings), math.inf
        self._sites: dict[str, _SiteShadowing] = {}  # by the key of its setup

    def describe(
        self, task: Task, state: EpisodeState, terms: SiteTerms, variant: str, *, named: bool, streamed: bool
    ) -> None:
        """Note what decides whether a plan may serve the task. No call of a `named` run can be proven."""
        assert terms.setup is not None
        state.is_shadowed = True
        state.in_tool_loop = task.request is not None and has_tool_results(task.request["messages"])
        if not is_recognised(state.site):
            return
        traffic = self._journal.replica.peek().totals(self._team.decisions.member).sites.traffic.get(state.site)
        task_type = state.context.task_type
        with self._journal.replica.as_is:
            state.form = (traffic and traffic.form(task_type)) or ""
            state.notes_form = traffic is None or traffic.wants_forms(task_type)
        state.kind = None if named else kind_of_request(task, variant, streamed=streamed)
        if state.kind is not None:
            is_function = self._team.clients[terms.setup.baseline].agent.model is None
            state.request = digest_of_request(task, state.kind, with_metadata=is_function)

    def add(self, served: Served) -> None:
        episode = served.episode
        if episode.release in (BASELINE, LEARNED) and episode.ended not in ("cancelled", "budget"):
            self.queue.add(partial(self._shadow, served))

    def wind_down(self) -> None:
        self._until = monotonic() + CLOSING_SECONDS

    def _shadow(self, served: Served) -> None:
        setup = self._team.sites.at(served.state.site, served.state.baseline).setup
        if monotonic() > self._until or setup is None or not setup.rules.paired:
            return
        if (site := self._sites.get(setup.key)) is None:
            if len(self._sites) >= MAX_KNOWN:
                self._sites.clear()
            site = _SiteShadowing(
                self._team, self._grading, setup, self._allowance, self._settings.sample, self._random
            )
            site = self._sites.setdefault(setup.key, site)
        site.shadow(served)

    def _failed(self, error: BaseException) -> None:
        self._journal.problems.report("shadowing", f"a task could not be shadowed: {describe(error)}")


class _SiteShadowing:
    def __init__(
        self, team: Resources, grading: Grading, setup: Setup, allowance: Allowance, sample: float, rng: random.Random
    ) -> None:
        self._team, self._grading, self._setup, self._allowance, self._random = team, grading, setup, allowance, rng
        self._decisions, self._journal, self._baseline = team.decisions, team.decisions.journal, setup.baseline
        self._comparable: set[tuple[str | None, str]] = set()  # segments in which a reply has had an answer or a score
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

    def shadow(self, served: Served) -> None:
        if not self._usable:
            return self._skip(Cause.NO_RIVAL if served.state.baseline is None else Cause.NO_CANDIDATE)
        if (kind := served.state.kind) is None:
            return self._skip(Cause.NOT_PROVABLE)
        episode = served.episode
        held_back, fresh = (
            episode.release == BASELINE and bool(episode.assignments),
            episode.learn and not episode.rerun,
        )
        request = Request(episode.context.task_type, kind, served.state.request, served.streamed, held_back, fresh)
        if (outlook := self._outlook(request)) is None:
            return
        if outlook.too_small:
            return self._skip(Cause.TOO_SMALL)
        if not (outlook.known or self._is_comparable(served, request)):
            return self._skip(Cause.NOT_COMPARABLE)
        search = self._search(outlook, served.episode)
        if outlook.replaceable and (plan := better_plan(outlook, search, self._best(search, served.episode))):
            spread = UNKNOWN_SPREAD if search is None else search.spread(plan)
            self._decisions.releases.propose(outlook.release, plan, spread)
            outlook = self._outlook(request) or outlook
        watch, order = self._sampler.watch(outlook, request), self._sampler.prove(outlook, search, request)
        if isinstance(order, Order):
            if watch is not None:
                order = order._replace(cascades=[*order.cascades, *watch.cascades], watch=True)
            order = self._hindrance(served, outlook, order) or self._prove(served, request, outlook, order)
            if order is None:
                return
        if outlook.finished:
            with self._counting:
                self._skipped.clear()
        elif order is not None:
            unratable = order in (Cause.NEEDS_RATINGS, Cause.NEEDS_AUDIT) and not self._decisions.settings.store_text
            self._skip(Cause.NO_TEXT if unratable else order)
        if watch is not None and self._can_answer(served, watch):
            self._compare(served, request, outlook, watch, self._decisions.limits.daily_cap)

    def _outlook(self, request: Request) -> Outlook | None:
        with self._journal.replica.read() as learned:
            totals = learned.totals(self._decisions.member)
            rollout, traffic = totals.rollouts.own(self._setup), totals.sites.traffic.get(self._setup.site)
            if rollout is None or rollout.paired is None or rollout.stopped or traffic is None:
                return None
            return outlook_for(rollout.paired, rollout.release, request, traffic, self._decisions.clock())

    def _is_comparable(self, served: Served, request: Request) -> bool:
        returned, segment = served.episode.returned, (request.task_type, request.kind)
        if returned is None:
            return segment in self._comparable
        judged = self._grading.judge is not None and not calls_tools(served.recorder.reply(returned))
        if judged or served.score is not None or served.episode.steps[returned].answer_id is not None:
            self._comparable |= {segment} if len(self._comparable) < MAX_TYPES else set()
        elif served.state.form == Form.FREE_TEXT and not self._grading.scorer and served.expected is None:
            self._comparable.discard(segment)  # its first reply happened to be short
        return segment in self._comparable

    def _search(self, outlook: Outlook, episode: Episode) -> PlanSearch | None:
        if not self._journal.blank.plans_in_shadow:
            return None
        with self._journal.replica.as_is as learned:
            site = learned.totals(self._decisions.member).rollouts.at(self._setup.site)
            rows, since = [*site.table.rows.values()], site.drifted_at
        return self._sampler.search(outlook, rows, since, episode.tradeoff.per_dollar)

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

    def _hindrance(self, served: Served, outlook: Outlook, order: Order) -> Cause | None:
        """Live traffic comes first. This is settled before any call, so it can't favour some outcomes."""
        plan, clients = outlook.release.plan, self._team.clients
        crowded = plan is not None and not all(clients[name].limiter.has_room_to_spare for name in plan.versions)
        resting = any(clients[name].limiter.cooldown for name in self._setup.lineup.agents)
        hindered = crowded or resting or not self._can_answer(served, order._replace(panel=()))
        return Cause.UNAVAILABLE if hindered else None

    def _can_answer(self, served: Served, order: Order) -> bool:
        clients = self._team.clients
        failed = any(step.failure and step.action == self._baseline for step in served.episode.steps)
        down = failed or clients[self._baseline].breaker.is_open or self._journal.unsaved
        return not down and all(clients[name].is_available() for name in self._unasked(served, order))

    def _unasked(self, served: Served, order: Order) -> set[str]:
        names = {self._baseline, *order.panel, *(name for each in order.cascades for name in each.agents)}
        return names - {step.action for step in served.episode.steps}

    def _prove(self, served: Served, request: Request, outlook: Outlook, order: Order) -> Cause | None:
        """Makes the calls, unless the limits on shadowing leave no room for them."""
        clients, first = self._team.clients, served.episode.steps[0]
        listed, worst, likely = clients[first.action].list_price, 0.0, 0.0
        for client in map(clients.__getitem__, self._unasked(served, order)):
            usual = (client.list_price or 0.0) * (first.cost / listed if listed else 1.0)
            most = client.worst_case(served.task) if self._allowance.has_budget_left else usual
            worst, likely = worst + (most if most < math.inf else usual), likely + usual
        claim = Claim(self._setup.site, outlook.saving, worst, likely)
        with self._allowance.claim(claim) as refusal:
            if refusal is None:
                with self._counting:
                    self._skipped.clear()
                self._compare(served, request, outlook, order, self._allowance.daily_cap)
            return refusal

    def _compare(self, served: Served, request: Request, outlook: Outlook, order: Order, cap: float | None) -> None:
        budget = Budget.of(self._decisions, SpendLimits(cap), PendingSpend())
        panel = Panel(self._team, served.episode.id, served.task, served.recorder, budget)
        panel.streamed, panel.scored_apart = served.streamed, self._scores_all(served)
        with awaiting_on(served.loop), spans.part("shadow", self._decisions, served.episode.id):
            try:
                for name in (self._baseline, *order.panel):
                    if all(step.action != name for step in panel.steps):
                        self._ask(panel, name)
                for cascade in order.cascades:
                    while (needed := cascade.route(panel.steps).wants) is not None:
                        self._ask(panel, needed)
            finally:
                panel.log(
                    serial=outlook.release.serial,
                    panel=bool(order.panel),
                    kind=request.kind,
                    request=request.digest,
                    proofs=dict(order.proofs),
                    watch=order.watch,
                    faults=panel.find_faults(self._baseline),
                    graded=served.state.form in (Form.FREE_TEXT, Form.JSON_WITH_TEXT),
                    **(panel.for_people(self._baseline) if self._decisions.settings.store_text else {}),
                )
            routes = (each.route(panel.steps).returned for each in (Cascade((self._baseline,)), *order.cascades))
            wanted = range(len(panel.steps)) if order.panel else sorted({at for at in routes if at is not None})
            replies = [at for at in wanted if panel.steps[at].failure is None and not panel.steps[at].is_unusable]
            self._score(served, panel, replies)
        self._decisions.releases.reconcile(outlook.release.trial)
        self._journal.problems.clear("shadowing")

    def _ask(self, panel: Panel, name: str) -> None:
        sits_out = not self._team.clients[name].is_available()
        panel.ask(name, CallFailed("unfit", "it is sitting out") if sits_out else None)

    def _scores_all(self, served: Served) -> bool:
        return served.expected is not None or self._grading.scorer is not None

    def _score(self, served: Served, panel: Panel, replies: Sequence[int]) -> None:
        """An expected answer or a scorer scores every reply. The judge is paid only where they differ."""
        grading, returned = self._grading, served.episode.returned
        replies = [at for at in replies if not calls_tools(panel.reply(at))]  # graders are shown only a reply's text
        if self._scores_all(served):
            scores = panel.score(grading, [at for at in replies if at != returned], served.expected)
            if None not in scores.values() and (served.score is not None or returned not in replies):
                return
        if grading.judge is not None and len(distinct := panel.distinct(replies)) > 1:
            with awaiting_on(None):  # where the judge always runs
                panel.judge(grading, distinct, self._random)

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
