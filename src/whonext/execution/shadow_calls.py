"""The shadow calls for one task, and the scoring of their replies."""

from __future__ import annotations

import asyncio
import math
import random
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

from whonext.core.episode import EpisodeState, PendingSpend
from whonext.core.errors import CallFailed
from whonext.core.goals import SpendLimits
from whonext.core.records import Episode
from whonext.core.scores import EXPECTED, SCORER
from whonext.core.task import Task
from whonext.execution.allowance import Allowance, Claim
from whonext.execution.budget import Budget
from whonext.execution.grading import Grading, Matcher
from whonext.execution.panel import Panel
from whonext.execution.recorder import Recorder
from whonext.execution.resources import Resources
from whonext.learning.feedback import FeedbackInput
from whonext.policies.cascade import Cascade
from whonext.rollouts.paired.sampling import Order, Outlook, Request
from whonext.rollouts.setup import Setup
from whonext.runtime.caller_loop import awaiting_on
from whonext.scoring.grader import Grader
from whonext.wire.chat import calls_tools

SILENT = 10  # times in a row with no score, after which a judge or a scorer is taken not to cover the site
STILL_ASKED = 20  # such a judge is asked one time in so many


class Served(NamedTuple):
    task: Task
    episode: Episode
    recorder: Recorder
    state: EpisodeState
    streamed: bool
    expected: Matcher | None
    score: float | None
    loop: asyncio.AbstractEventLoop | None  # the caller's, under `arun`


class Job(NamedTuple):
    served: Served
    request: Request
    outlook: Outlook
    order: Order
    graded: bool  # its replies are free-form

    @property
    def in_loop(self) -> bool:
        return self.served.episode.round is not None and self.outlook.has_loops

    @property
    def unasked(self) -> set[str]:
        order = self.order
        names = {self.outlook.release.control, *order.panel, *(x for each in order.cascades for x in each.agents)}
        return names - {step.action for step in self.served.episode.steps}


class ShadowCalls:
    """One site's. `own_judge` makes its baseline the judge of free-form replies, where the team has none."""

    def __init__(
        self,
        team: Resources,
        grading: Grading,
        setup: Setup,
        allowance: Allowance,
        rng: random.Random,
        *,
        own_judge: bool,
    ) -> None:
        self._team, self._grading, self._setup, self._allowance, self._random = team, grading, setup, allowance, rng
        self._decisions, self._baseline, client = team.decisions, setup.baseline, team.clients[setup.baseline]
        self._own_judge = Grader.by_model_of(client) if own_judge and client.agent.model is not None else None
        self._unjudged, self._unscored = 0, SILENT if grading.scorer is None else 0  # the latest, in a row

    @property
    def is_scored(self) -> bool:
        """By expected answers or a scorer."""
        return self._unscored < SILENT

    @property
    def is_judged(self) -> bool:
        """Of free-form replies."""
        return self._judge(graded=True) is not None and self._unjudged < SILENT

    def note(self, served: Served) -> None:
        returned = served.episode.returned
        if served.score is not None:
            self._unscored = 0
        elif returned is not None and not calls_tools(served.recorder.reply(returned)):
            self._unscored += 1

    def can_answer(self, job: Job) -> bool:
        clients = self._team.clients
        failed = any(step.failure and step.action == self._baseline for step in job.served.episode.steps)
        down = failed or clients[self._baseline].breaker.is_open or self._decisions.journal.unsaved
        return not down and all(clients[name].is_available() for name in job.unasked)

    def claim_for(self, job: Job, *, begun: bool) -> Claim:
        clients, first, worst = self._team.clients, job.served.episode.steps[0], 0.0
        size = first.cost / listed if (listed := clients[first.action].list_price) else 1.0
        judge = self._judge(graded=job.graded) if job.graded and self.is_judged else None
        likely = 0.0 if judge is None else (judge.client.list_price or 0.0) * size
        rounds = job.outlook.rounds_owed if job.in_loop and not begun else 1.0
        for client in map(clients.__getitem__, job.unasked):
            usual = (client.list_price or 0.0) * size
            most = client.worst_case(job.served.task) if self._allowance.has_budget_left else usual
            worst, likely = worst + (most if most < math.inf else usual), likely + usual * rounds
        return Claim(self._setup.site, job.outlook.saving, worst, likely, begun)

    def ask(self, job: Job) -> Panel:
        served, request, outlook, order, graded = job
        cap = self._decisions.limits.daily_cap if order.only_watches else self._allowance.daily_cap
        budget = Budget.of(self._decisions, SpendLimits(cap), PendingSpend())
        panel = Panel(self._team, served.episode.id, served.task, served.recorder, budget)
        panel.streamed, panel.scored_apart = served.streamed, self._scores_all(served)
        try:
            for name in (self._baseline, *order.panel):
                if all(step.action != name for step in panel.steps):
                    self._ask(panel, name)
            for cascade in order.cascades:
                while (needed := cascade.route(panel.steps).wants) is not None:
                    self._ask(panel, needed)
        finally:
            faults = panel.find_faults(self._baseline, in_loop=job.in_loop)
            paired, judge = panel.distinct(self._usable(panel, self._paired(job, panel))), self._judge(graded=graded)
            judged = len(paired) > 1 and judge is not None and self._unjudged < SILENT and served.score is None
            judged = judged and not (judge and judge.blind_to([*map(panel.graded, paired)]))
            for_people = len(paired) > 1 and self._may_be_rated(job, judged=judged)
            panel.log(
                serial=outlook.release.serial,
                panel=bool(order.panel),
                example=served.episode.example,
                kind=request.kind,
                request=request.digest,
                proofs=dict(order.proofs),
                watch=order.watch,
                faults=faults,
                to_judge=judged,
                unlike=panel.unlike(self._baseline) if graded else (),
                in_loop=job.in_loop,
                graded=graded,
                **(panel.for_people(self._baseline, served.episode) if for_people else {}),
            )
        return panel

    def score(self, job: Job, panel: Panel) -> None:
        """An expected answer or a scorer scores every reply. The judge is paid only where its verdict can be used."""
        served, returned = job.served, job.served.episode.returned
        replies = self._usable(panel, range(len(panel.steps)) if job.order.panel else self._paired(job, panel))
        judge = self._judge(graded=job.graded)
        grading = self._grading.in_shadow("watch" if job.order.only_watches else "proof", judge)
        if self._scores_all(served):
            final = [at for at in replies if not calls_tools(panel.reply(at))]
            scores = panel.score(grading, [at for at in final if at != returned], served.expected)
            if served.score is not None and served.episode.run is not None:  # that score was logged as the run's
                source = SCORER if served.expected is None else EXPECTED
                self._decisions.journal.write(FeedbackInput(served.episode.id, served.score, source, step=returned))
            if final == replies and None not in scores.values() and (served.score is not None or returned not in final):
                return
        distinct, has_baseline = (
            panel.distinct(replies),
            any(panel.steps[at].action == self._baseline for at in replies),
        )
        if judge is not None and len(distinct) > 1 and has_baseline:
            self._ask_judge(job, panel, grading, distinct)

    def _ask_judge(self, job: Job, panel: Panel, grading: Grading, replies: Sequence[int]) -> None:
        assert grading.judge is not None
        if self._unjudged >= SILENT and self._unjudged % STILL_ASKED:
            self._unjudged += 1
            return
        tasks = grading.judge.tasks_for([*map(panel.graded, replies)]) if self._allowance.has_budget_left else ()
        worst = sum(map(grading.judge.client.worst_case, tasks))
        likely = self.claim_for(job._replace(order=Order()), begun=True).likely
        claim = Claim(self._setup.site, job.outlook.saving, worst if worst < math.inf else likely, likely, begun=True)
        with nullcontext() if job.order.only_watches else self._allowance.claim(claim) as refusal:
            if refusal is None:
                with awaiting_on(None):  # where the judge always runs
                    self._unjudged = 0 if panel.judge(grading, replies, self._random) else self._unjudged + 1

    def _judge(self, *, graded: bool) -> Grader | None:
        """A model would side with its own answer, so it is of use only on replies that have none."""
        return self._grading.judge or (self._own_judge if graded else None)

    def _may_be_rated(self, job: Job, *, judged: bool) -> bool:
        order, served = job.order, job.served
        trusted = job.outlook.release.rules.trust_judge and judged
        if not self._decisions.settings.store_text or served.score is not None or trusted:
            return False
        watched = order.watch and (not job.graded or (job.outlook.wants_a_rating and not judged))
        return bool(order.proofs) or watched

    def _paired(self, job: Job, panel: Panel) -> list[int]:
        """The steps whose replies the baseline and the plans return."""
        routes = (each.route(panel.steps).returned for each in (Cascade((self._baseline,)), *job.order.cascades))
        return sorted({at for at in routes if at is not None})

    def _usable(self, panel: Panel, steps: Sequence[int]) -> list[int]:
        return [at for at in steps if panel.steps[at].failure is None and not panel.steps[at].is_unusable]

    def _ask(self, panel: Panel, name: str) -> None:
        sits_out = not self._team.clients[name].is_available()
        panel.ask(name, CallFailed("unfit", "it is sitting out") if sits_out else None)

    def _scores_all(self, served: Served) -> bool:
        return served.expected is not None or (self._grading.scorer is not None and served.state.graded)
