"""Shadow calls: other agents answer a sample of the tasks that were served, off the request path.

At first a panel of agents answers, to choose a plan. Then only that plan's agents do, to prove it. Where the plan
served, it is the baseline that answers in shadow. docs/shadow.md has the rules.
"""

from __future__ import annotations

import asyncio
import math
import random
import threading
from collections.abc import Sequence
from functools import partial
from time import monotonic
from typing import NamedTuple

from whonext.core.episode import BASELINE, LEARNED, PendingSpend
from whonext.core.errors import CallFailed
from whonext.core.goals import SpendLimits
from whonext.core.policy import Situation
from whonext.core.records import Context, Episode, Plan, Release
from whonext.core.shadow import ShadowSettings
from whonext.core.task import Task
from whonext.execution import spans
from whonext.execution.budget import Budget
from whonext.execution.grading import Grading, Matcher
from whonext.execution.panel import Panel, is_harmless
from whonext.execution.recorder import Recorder
from whonext.execution.resources import Resources
from whonext.learning.feedback import effective_feedback
from whonext.policies.cascades.policy import Cascade
from whonext.policies.cascades.table import MAX_ROWS, PanelRow
from whonext.rollouts.paired.choosing import ENOUGH_ROWS, PlanSearch, PlanTerms
from whonext.rollouts.paired.pauses import budget_is_spent, why_paused
from whonext.runtime.background import BackgroundQueue
from whonext.runtime.caller_loop import awaiting_on
from whonext.runtime.redaction import describe
from whonext.wire.chat import runs_provider_tools

WORKERS, ROOM = 8, 256  # tasks past these are not shadowed
SHARE_OF_CAP = 0.5  # once so much of daily_cap is spent, the rest is left to live traffic
PANEL_DECAY = (
    1.5  # while a plan is tested, the panel answers this × ENOUGH_ROWS / (its pairs + 2 × ENOUGH_ROWS) of tasks
)
MAX_PANELS = 300  # rows, after which no plan is in sight
CHALLENGE_SHARE = 0.25  # of a proven plan's tasks, while a new agent or plan is being weighed
SEARCH_GROWTH = 1.12
SETTLED_IN = 0.5  # a plan that has this share of its proof is not swapped for a better one
MAX_TYPES = 10_000
CLOSING_SECONDS = 2.0  # after which the tasks that still wait are not shadowed


class Served(NamedTuple):
    task: Task
    episode: Episode
    recorder: Recorder
    expected: Matcher | None
    streamed: bool
    score: float | None
    loop: asyncio.AbstractEventLoop | None  # the caller's, under `arun`


class Outlook(NamedTuple):
    """What is read from the replica, so that the rest needs no lock."""

    release: Release
    paused: bool
    spent: float
    pairs: int  # of the plan under test
    replaceable: bool  # and whether a better one may take its place
    rejected: Sequence[Plan]
    rows: Sequence[PanelRow] | None
    waiting: int  # disagreements
    refused: bool  # the task is of a type on which the plan that serves has failed
    since: float  # the time of the last rollback or drift, before which rows are stale


class Shadowing:
    def __init__(self, team: Resources, grading: Grading, settings: ShadowSettings, baseline: str) -> None:
        self._team, self._grading, self._settings, self._baseline = team, grading, settings, baseline
        self._decisions, self._journal = team.decisions, team.decisions.journal
        self._problems, seed = self._journal.problems, team.decisions.settings.seed
        self._random = (
            random.SystemRandom() if seed is None else random.Random(f"{seed}/{self._journal.replica.peek().entries}")
        )
        self.queue = BackgroundQueue(self._failed, WORKERS if seed is None else 1, ROOM)
        self._comparable: set[str | None] = set()  # task types on which some reply has had an answer or a score
        self._until = math.inf
        self._searching = threading.Lock()
        self._search: tuple[object, int, PlanSearch] | None = None  # with what it was made for, and its rows
        self._counting, self._in_flight = threading.Lock(), 0.0  # dollars
        self._agents = {
            name: client
            for name, client in team.clients.items()
            if is_harmless(client) and (name == baseline or not client.agent.sees_history)
        }
        self._versions = {name: client.profile.version for name, client in self._agents.items()}
        self._usable = baseline in self._agents and len(self._agents) > 1
        if not self._usable:
            cause = "the baseline and at least one other agent must have no side effects and no tools"
            self._problems.report("shadow", f"nothing is shadowed, since {cause}")

    def covers(self, task: Task) -> bool:
        """Whether other agents may answer such a task in shadow. The baseline serves all others."""
        return self._usable and not (task.request and runs_provider_tools(task.request))

    def add(self, served: Served) -> None:
        episode, reply = served.episode, served.episode.steps[served.episode.returned or 0]
        if (reply.answer_id is not None or served.score is not None) and len(self._comparable) < MAX_TYPES:
            self._comparable.add(served.task.task_type)
        if self.covers(served.task) and (self._grading.judge or served.task.task_type in self._comparable):
            self._problems.clear("unprovable")
            # One that had to stay with its agent, as in a tool loop, is not what a plan would choose for.
            chosen = episode.after is None or len(episode.steps[0].offered) > 1
            routed = episode.release == LEARNED or (episode.release, reply.action) == (BASELINE, self._baseline)
            if routed and chosen and episode.learn and not episode.rerun:
                self.queue.add(partial(self._shadow, served))
        elif self._usable and not self._comparable:
            remedy = "set compare, a scorer or a judge, or give expected answers"
            self._problems.report(
                "unprovable", f"nothing is shadowed, since replies can be neither compared nor scored; {remedy}"
            )

    def wind_down(self) -> None:
        self._until = monotonic() + CLOSING_SECONDS

    def _shadow(self, served: Served) -> None:
        outlook = self._outlook(served.task.task_type)
        if outlook is None or outlook.refused or monotonic() > self._until or not self._has_room(outlook):
            return
        unreadable = outlook.waiting and not self._decisions.settings.store_text
        if unreadable and served.score is None and self._grading.judge is None:
            self._problems.report(
                "review", "with store_text off nobody can rate a disagreement; set a scorer or a judge"
            )
        search = self._searched(outlook, served.episode)
        outlook = self._proposed(outlook, search, served.episode)
        release, kind = outlook.release, served.task.task_type
        panel = self._panel_for(outlook, search, kind)
        proving = not outlook.paused and self._random.random() < self._share(served, release, bool(panel))
        plans = [release.testing] * proving + [release.plan] * (proving or served.episode.release == BASELINE)
        cascades = [Cascade.of(plan, kind, self._baseline, streamed=served.streamed) for plan in plans if plan]
        names = [self._baseline, *panel * proving]
        unasked = {*names, *(name for each in cascades for name in each.agents)} - {
            s.action for s in served.episode.steps
        }
        if (cascades or len(names) > 1) and (cost := self._reserve(outlook, served.task, unasked)) is not None:
            try:
                with awaiting_on(served.loop), spans.part("shadow", self._decisions, served.episode.id):
                    self._compare(served, names, cascades, release.serial)
            finally:
                with self._counting:
                    self._in_flight -= cost
            self._decisions.releases.reconcile()
            self._problems.clear("shadowing")

    def _compare(self, served: Served, names: Sequence[str], cascades: Sequence[Cascade], serial: int) -> None:
        cap = self._decisions.limits.daily_cap
        limits = SpendLimits(None if cap is None else SHARE_OF_CAP * cap)
        budget = Budget.of(self._decisions, limits, PendingSpend())
        panel = Panel(self._team, served.episode.id, served.task, served.recorder.copy(), budget)
        try:
            for name in names:
                if all(step.action != name for step in panel.steps):
                    self._ask(panel, name)
            for cascade in cascades:
                while (name := cascade.route(panel.steps).wants or "") in self._team.clients:
                    self._ask(panel, name)
        finally:
            panel.log(serial=serial, panel=len(names) > 1, streamed=served.streamed)
        routes = (each.route(panel.steps).returned for each in (Cascade((self._baseline,)), *cascades))
        wanted = range(len(panel.steps)) if len(names) > 1 else [at for at in routes if at is not None]
        self._score(served, panel, panel.distinct(wanted))

    def _ask(self, panel: Panel, name: str) -> None:
        sits_out = not self._team.clients[name].is_available()
        panel.ask(name, CallFailed("unfit", "it is sitting out") if sits_out else None)

    def _score(self, served: Served, panel: Panel, distinct: Sequence[int]) -> None:
        """An expected answer or a scorer scores every reply. The judge is paid only where they differ."""
        grading, returned = self._grading, served.episode.returned
        fresh = [at for at in distinct if at not in panel.equal_to(returned or 0)]
        scores_all = served.expected is not None or grading.scorer is not None
        if scores_all and None not in panel.score(grading, fresh, served.expected).values():
            return
        if grading.judge is not None and len(distinct) > 1:
            judged = grading.judge.judge is None and effective_feedback(self._journal.load(served.episode.id), {})
            with awaiting_on(None):  # where the judge always runs
                panel.judge(grading, fresh if judged else distinct, self._random)

    def _outlook(self, task_type: str | None) -> Outlook | None:
        with self._journal.replica.read() as learned:
            totals = learned.totals(self._decisions.member)
            trial = totals.running("rollout")
            if trial is None or trial.proof is None or trial.stopped or trial.release.control != self._baseline:
                return None
            proof, release = trial.proof, trial.release
            paused = why_paused(proof, release, totals.episodes) is not None
            idle = release.testing is None
            replaceable = idle or not (proof.demoted or release.stage or proof.progress(release) > SETTLED_IN)
            rows, pairs = learned.serving.panel_rows(), 0 if idle else proof.testing.size
            state = release, paused, proof.spent, pairs, replaceable, [*proof.rejected], rows
            return Outlook(*state, len(proof.testing.open), (task_type or "") in proof.refused, totals.drifted_at)

    def _has_room(self, outlook: Outlook) -> bool:
        """Live traffic comes first. This is settled before any call, so it can't favour some outcomes."""
        plan, clients = outlook.release.plan, self._team.clients
        crowded = plan and not all(clients[name].limiter.has_room_to_spare for name in plan.versions if name in clients)
        if (
            crowded
            or clients[self._baseline].breaker.is_open
            or any(client.limiter.cooldown for client in clients.values())
            or self._journal.unsaved
        ):
            return False
        cap = self._decisions.limits.daily_cap
        return (
            cap is None
            or sum(self._journal.store.balance(self._decisions.member, self._decisions.clock())) < SHARE_OF_CAP * cap
        )

    def _reserve(self, outlook: Outlook, task: Task, names: set[str]) -> float | None:
        """What the calls may cost, or None if the `budget` has no room for that."""
        clients = [self._team.clients[name] for name in names if name in self._team.clients]
        if (budget := self._settings.budget) is None:
            return 0.0
        cost = sum(
            most if (most := each.worst_case(task)) < float("inf") else each.profile.typical_cost or 0.0
            for each in clients
        )
        with self._counting:
            if outlook.spent + self._in_flight + cost > budget or outlook.spent >= budget:
                if not self._in_flight:
                    self._problems.report("shadow budget", budget_is_spent(budget, outlook.release))
                return None
            self._in_flight += cost
        return cost

    def _share(self, served: Served, release: Release, panel: bool) -> float:
        if release.testing is None and not panel:
            return 0.0
        proven = release.plan is not None and release.plan != release.testing
        return self._settings.sample * (CHALLENGE_SHARE if proven and served.episode.release == LEARNED else 1.0)

    def _panel_for(self, outlook: Outlook, search: PlanSearch | None, task_type: str | None) -> list[str]:
        if search is None:
            return []
        release = outlook.release
        if search.undecided:
            share = 1.0
        elif release.plan is not None or not outlook.replaceable:
            share = 0.0
        elif release.testing is None:
            share = float(search.rows < MAX_PANELS + 100 * len(outlook.rejected))
        else:
            share = PANEL_DECAY * ENOUGH_ROWS / (outlook.pairs + 2 * ENOUGH_ROWS)
        return search.panel(task_type) if self._random.random() < share else []

    def _searched(self, outlook: Outlook, episode: Episode) -> PlanSearch | None:
        """It is made again as the table grows."""
        if outlook.rows is None:
            return None
        rows, rules = [row for row in outlook.rows if row.time >= outlook.since], outlook.release.rules
        key, size = (
            (
                outlook.since,
                len(outlook.rejected),
                outlook.release.plan,
                len(rows) == MAX_ROWS and rows[-1].time // 3600,
            ),
            sum(row.panel for row in rows),
        )
        with self._searching:
            known = self._search
            if known is None or known[0] != key or not known[1] <= size < _next_search(known[1]):
                costs = {name: client.profile.typical_cost for name, client in self._agents.items()}
                steps = 1 if self._agents[self._baseline].agent.sees_history else self._team.max_steps
                margin, price = rules.margin(len(rules.stages) - 2), episode.tradeoff.per_dollar
                terms = PlanTerms(self._baseline, self._versions, costs, steps, margin, price, outlook.rejected)
                known = self._search = key, size, PlanSearch(rows, terms)
            return known[2]

    def _proposed(self, outlook: Outlook, search: PlanSearch | None, episode: Episode) -> Outlook:
        release = outlook.release
        if not outlook.replaceable:
            return outlook
        plan = self._first_choice(episode) if search is None else search.best
        rival = release.testing or release.plan
        if plan is None or plan == rival or plan in outlook.rejected:
            return outlook
        if search is not None and rival is not None and not search.beats(plan, rival, clearly=release.testing is None):
            return outlook
        self._decisions.releases.propose(release.serial, plan, 0.1 if search is None else search.spread(plan))
        return self._outlook(episode.context.task_type) or outlook

    def _first_choice(self, episode: Episode) -> Plan | None:
        """The plan of a policy that makes none of its own."""
        with self._journal.replica.read() as learned:
            if isinstance(policy := learned.serving, Cascade) and policy.agents:
                return Plan(policy.agents, pass_mark=policy.pass_mark).pinned(self._baseline, self._versions)
            odds = policy.distribution(
                Situation(Context(), tuple(self._agents), tradeoff=episode.tradeoff, explore=False)
            )
        first = max(odds, key=odds.__getitem__)
        return None if first == self._baseline else Plan((first,)).pinned(self._baseline, self._versions)

    def _failed(self, error: BaseException) -> None:
        self._problems.report("shadowing", f"a task could not be shadowed: {describe(error)}")


def _next_search(rows: int) -> float:
    grown = max(rows + 4, min(rows * SEARCH_GROWTH, rows + 25))
    return min(grown, ENOUGH_ROWS) if rows < ENOUGH_ROWS else grown
