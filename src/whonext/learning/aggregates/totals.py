"""Running totals over a member's log, of bounded size. Reports read these, never the whole log."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct, field

from whonext.caching.history import CacheHistory
from whonext.core.episode import BASELINE, CALLER
from whonext.core.records import (
    Configuration,
    Context,
    Dropped,
    Entry,
    Episode,
    Erasure,
    Feedback,
    JudgeCall,
    Relayed,
    Release,
    Shadow,
    Started,
    Step,
)
from whonext.core.scores import JUDGE, ScoreKind, kind_of
from whonext.core.sites import Site
from whonext.core.task import MAX_TYPES, OTHER_TYPES, UNTYPED
from whonext.learning.aggregates.books.keeping import Accounts
from whonext.learning.aggregates.chains import Chains
from whonext.learning.aggregates.coverage import Coverage
from whonext.learning.aggregates.pacer import Pacer
from whonext.learning.aggregates.runs import Run, Runs, Thread, Trace
from whonext.learning.aggregates.trend import Trend
from whonext.rollouts.live.sources import FeedbackSources
from whonext.rollouts.registry import Rollouts
from whonext.sites.registry import Sites
from whonext.stats.calibration import Agreement

MAX_PLANS = 16  # for each type
MAX_STARTED = 1000
VERDICTS_KEPT = 20
MAX_TARGETS = 4  # processes that run at once may have different goals

# Exploring is paid for by ratings, in tasks. One rating in ten keeps it going, and with none it soon stops.
FIRST_ALLOWANCE = 100
ALLOWANCE_PER_RATING = 25
MAX_ALLOWANCE = 250


class Served(Struct, array_like=True):
    """Totals over some of the tasks that returned a reply, and of the threads of each attempt at a run."""

    tasks: int = 0
    cost: float = 0.0  # of the whole tasks
    rated: int = 0
    score: float = 0.0
    latency: float = 0.0
    ups: int = 0  # thumbs
    downs: int = 0

    def add_score(self, score: float, thumb: bool, sign: int = 1) -> None:
        self.rated += sign
        self.score += sign * score
        if thumb and score == 1:
            self.ups += sign
        elif thumb and score == 0:
            self.downs += sign


class Calls(Struct):
    calls: int = 0
    cost: float = 0.0
    latency: float = 0.0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    failures: dict[str, int] = {}
    failing: int = 0  # its latest calls that failed, with no reply between


class Aggregates(Struct):
    agreement: Agreement = field(default_factory=Agreement)
    sources: FeedbackSources = field(default_factory=FeedbackSources)
    runs: Runs = field(default_factory=Runs)
    trend: Trend = field(default_factory=Trend.blank)
    chains: Chains = field(default_factory=Chains)
    rollouts: Rollouts = field(default_factory=Rollouts)
    sites: Sites = field(default_factory=Sites)
    caching: CacheHistory = field(default_factory=CacheHistory)
    books: Accounts = field(default_factory=Accounts)
    episodes: int = 0
    unanswered: int = 0
    silent: int = 0  # the latest episodes that went unanswered, with no reply between
    rated: int = 0
    rated_pairs: int = 0  # tasks on which a person has compared replies. They are no sample of the traffic
    score: float = 0.0
    spent: float = 0.0  # the judge's calls included
    estimated: float = 0.0  # the part of `spent` that came from estimates
    judge_spent: float = 0.0
    shadow_spent: float = 0.0  # on shadow calls and benchmarks
    verdicts: dict[str, int] = {}
    unreadable: list[bool] = []  # for each of the judge's latest verdicts
    unscored: dict[str, int] = {}  # by source: replies that were ambiguous, or on which the scorer raised
    started: dict[str, Started] = {}  # by id: tasks with side effects that are not in the log yet
    interrupted: int = 0  # such tasks that `started` had no more room for
    dropped: int = 0
    dropped_at: float = 0.0
    coverage: dict[str, Coverage] = {}  # by task type
    rewards: int = 0  # the part of `rated` that is a chooser's rewards, of any size
    unweighted: list[str] = []  # the names in the latest named scores that have no weight
    reversals: int = 0  # rollbacks, and ranges of scores set aside
    allowance: int = FIRST_ALLOWANCE
    calls: dict[str, Calls] = {}
    served: dict[str, dict[str, Served]] = {}  # by task type, then agent
    plans: dict[str, dict[str, Served]] = {}  # by task type, then the agents that replied, a line each
    hand_offs: dict[str, dict[str, Served]] = {}  # by the agent that replied, then the one that replied next
    states: dict[str, Context] = {}  # for a chooser, one of the states that each row stands for
    pacers: dict[str, Pacer] = {}  # by target

    def __post_init__(self) -> None:
        for rollout in self.rollouts:
            rollout.arms.sources = self.sources

    @property
    def tasks(self) -> int:
        """With a run as one."""
        return self.episodes - self.runs.totals.calls + self.runs.count

    @property
    def counted_in(self) -> str:
        """What the rows of `served` count, where that may be more than `tasks`."""
        return "attempt" if self.runs.totals.retried or self.runs.totals.further_threads else "task"

    def is_starved(self, release: Release) -> bool:
        """With no ratings coming, what is unproven gets no traffic."""
        return not (self.allowance or release.stage)

    def busiest(self) -> list[str]:
        return sorted(self.served, key=lambda kind: -sum(served.tasks for served in self.served[kind].values()))

    def context(self, kind: str) -> Context | None:
        """What asks a policy about one row's tasks."""
        return None if kind == OTHER_TYPES else self.states.get(kind) or Context(None if kind == UNTYPED else kind)

    def unrated(self, context: Context) -> tuple[str, ...]:
        coverage = self.coverage.get(context.task_type or UNTYPED)
        return () if coverage is None else coverage.unrated

    def book(self, entry: Entry, position: int, task: Episode | None, task_position: int) -> None:
        """Before the entry is added to anything else. `task` is the episode that it is about."""
        if type(entry) is Episode:
            rollout = None if entry.assignments else self.rollouts.of_trial(entry.rollout)
            is_left_out = rollout is not None and rollout.paired is not None and rollout.release.share > 0
            self.books.add_task(entry, position, self.sites.row_of(entry.site), typical=not is_left_out)
        elif type(entry) is not Feedback:
            self.books.add_other(entry, position, task, task_position)

    def add_site(self, site: Site) -> None:
        if site.name in self.sites.found:
            self.rollouts.add_edit(site.name)
        if site.evicts is not None:
            self.rollouts.remove(site.evicts)
            self.caching.remove(site.evicts)
        self.sites.add_site(site)

    def add_shadow(self, shadow: Shadow) -> None:
        self.shadow_spent += shadow.cost
        for step in shadow.steps:
            self._add_call(step)

    def add_erasure(self, erasure: Erasure) -> None:
        ids = set(erasure.ids)
        self.sources.asked = {id: step for id, step in self.sources.asked.items() if id not in ids}
        for site in self.rollouts.by_site.values():
            site.unrated = {id: steps for id, steps in site.unrated.items() if id not in ids}
        for rollout in self.rollouts:
            if rollout.paired is not None:
                rollout.paired.erase(ids)

    def add_relayed(self, relayed: Relayed) -> None:
        self.sites.add_relayed(relayed)
        self._spend(relayed.cost, relayed.estimated)

    def add_started(self, started: Started) -> None:
        self.started[started.id] = started
        if len(self.started) > MAX_STARTED:
            del self.started[next(iter(self.started))]
            self.interrupted += 1

    def add_dropped(self, dropped: Dropped) -> None:
        self.dropped, self.dropped_at = self.dropped + dropped.count, dropped.time
        self.spent += dropped.cost

    def add_config(self, config: Configuration, target: str) -> None:
        if target:
            fresh = Pacer(config.goal.get("mean_cost"), config.goal.get("min_quality"))
            pacer = self.pacers[target] = self.pacers.pop(target, fresh)
            pacer.dearest = max([pacer.dearest, *(profile.typical_cost or 0.0 for profile in config.profiles)])
            if len(self.pacers) > MAX_TARGETS:
                del self.pacers[next(iter(self.pacers))]

    def add_episode(self, episode: Episode, traced: tuple[Thread, Trace] | None = None) -> None:
        """`traced` is its thread in a run, and that thread's trace before this call."""
        self.episodes += 1
        new = traced is None or traced[0].first.id == episode.id
        if self.started:
            self.started.pop(episode.id, None)
        followed = self.rollouts.add_episode(episode)
        self.sites.add_episode(episode, None if followed is None else followed.release.site)
        if (trial := self.caching.cooled_by(episode)) and (cause := self.rollouts.of_trial(trial)) is not None:
            cause.add_cooled(episode)
        self.caching.add_episode(episode, self.sites.row_of(episode.site))
        if new and episode.explored and episode.before is None and not episode.repeat:
            self.allowance = max(0, self.allowance - 1)
        if new and episode.release not in (BASELINE, CALLER):
            self.trend.add_episode(episode)
        pacer = self.pacers.get(episode.target)
        for step in episode.steps:
            calls = self._add_call(step)
            if pacer is not None:
                pacer.dearest = max(pacer.dearest, calls.cost / calls.calls)
        cost = episode.cost
        self.spent += episode.overhead
        if pacer is not None:
            pacer.add_cost(cost, tasks=int(episode.run is None or episode.after is None))
        if episode.returned is None:
            self.unanswered += 1
            self.silent += episode.ended != "cancelled"
            return
        self.silent = self.silent + 1 if episode.steps[episode.returned].failure else 0
        if new and episode.before is None:
            self.sources.add_task()
        if new and (coverage := self._coverage(episode)):
            coverage.add_task(episode.steps[episode.returned].action, episode.time)
        if traced is not None:  # it may have changed hands, and so rows
            thread, before = traced
            if before.agent:
                self._add_trace(thread, before, -1)
            self._add_trace(thread, thread.trace, 1)
            return
        latency = episode.latency
        for served in self._served(episode):
            served.tasks += 1
            served.cost += cost
            served.latency += latency

    def add_score(self, episode: Episode, score: float, time: float, kind: ScoreKind, *, final_score: bool) -> None:
        """Trends and trials take only a score from 0 to 1 for a whole episode."""
        if final_score and episode.release not in (BASELINE, CALLER) and not episode.repeat:
            self.trend.add_score(score)
        if episode.assignments and final_score and not episode.run:
            self.rollouts.add_score(episode, score, time, kind)
        self.rated += 1
        self.score += score
        if episode.run is not None:
            self.runs.totals.rated += 1
            self.runs.totals.score += score
        if coverage := self._coverage(episode):
            coverage.add_score(episode.agent or "", score, episode.time)
        if episode.learn and not episode.repeat:
            self.allowance = min(MAX_ALLOWANCE, self.allowance + ALLOWANCE_PER_RATING)
        if episode.target in self.pacers and not (kind == "thumb" and self.sources.thumbs.one_sided):
            self.pacers[episode.target].add_score(score)
        thread = None if episode.run is None else self.runs.scored_thread(episode.run)
        if thread is not None and thread.trace.agent:
            thread.rating = score, kind == "thumb"
            rows = self._rows(thread.first.context, thread.trace.agent, thread.trace.replied)
        else:
            rows = self._served(episode)
        for served in rows:
            served.add_score(score, kind == "thumb")

    def add_run_score(self, run: Run, time: float) -> None:
        """To a trial, a run and its retries are one task."""
        if run.score is not None and not run.counted:
            run.counted = True
            self.rollouts.add_score(run.first, run.score.value, time, kind_of(run.score.source, run.score.value))

    def add_judging(self, judging: JudgeCall) -> None:
        if judging.source == JUDGE:
            self.verdicts[judging.outcome] = self.verdicts.get(judging.outcome, 0) + 1
            if judging.outcome != "failed":
                self.unreadable = [*self.unreadable[1 - VERDICTS_KEPT :], judging.outcome == "unreadable"]
        elif judging.outcome != "scored":
            self.unscored[judging.source] = self.unscored.get(judging.source, 0) + 1
        self.judge_spent += judging.cost
        self._spend(judging.cost, judging.estimated)
        if judging.benchmark:
            return
        self.sites.add_cost(judging.site, judging.cost)
        traffic = self.sites.traffic.get(self.sites.row_of(judging.site))
        self.rollouts.add_judging("" if traffic and traffic.team_wide else judging.site, judging)
        if judging.target in self.pacers:
            self.pacers[judging.target].add_cost(judging.cost, tasks=0)

    def _coverage(self, episode: Episode) -> Coverage | None:
        """Kept for a team's tasks, but for those whose agent the caller named, and those that are not learned from."""
        if (
            episode.release == CALLER
            or not episode.learn
            or episode.repeat
            or episode.context.member is not None
            or episode.steps[0].ranking
        ):
            return None
        kind = episode.context.task_type or UNTYPED
        if kind not in self.coverage and len(self.coverage) < MAX_TYPES:
            self.coverage[kind] = Coverage()
        return self.coverage.get(kind)

    def _add_call(self, step: Step) -> Calls:
        calls = self.calls.get(step.action) or self.calls.setdefault(step.action, Calls())
        calls.calls += 1
        calls.cost += step.cost
        calls.latency += step.latency
        calls.input_tokens += step.input_tokens
        calls.output_tokens += step.output_tokens
        calls.cached_tokens += step.cached_tokens
        calls.cache_write_tokens += step.cache_write_tokens
        calls.reasoning_tokens += step.reasoning_tokens
        if step.failure:
            calls.failures[step.failure] = calls.failures.get(step.failure, 0) + 1
            calls.failing += step.failure not in ("budget", "cancelled")
        else:
            calls.failing = 0
        self._spend(step.cost, step.estimated)
        return calls

    def _spend(self, cost: float, estimated: bool) -> None:
        self.spent += cost
        if estimated:
            self.estimated += cost

    def _add_trace(self, thread: Thread, trace: Trace, sign: int) -> None:
        for served in self._rows(thread.first.context, trace.agent, trace.replied):
            if served.tasks + sign >= 0:  # a rare plan's row may have been dropped since
                served.tasks += sign
                served.cost += sign * trace.cost
                served.latency += sign * trace.latency
                if thread.rating is not None:
                    served.add_score(*thread.rating, sign)

    def _served(self, episode: Episode) -> list[Served]:
        replied = [step.action for step in episode.steps if step.failure is None]
        return self._rows(episode.context, episode.agent or "", replied)

    def _rows(self, context: Context, agent: str, replied: Sequence[str]) -> list[Served]:
        """Those that a task counts in: its agent's, its plan's, and those of its hand-offs."""
        kind = type_of(context)
        if kind not in self.served:
            if len(self.served) >= MAX_TYPES:
                kind = OTHER_TYPES
            elif context.member is not None:
                self.states[kind] = context
        plans, plan = self.plans.setdefault(kind, {}), "\n".join(replied)
        if plan not in plans and len(plans) >= MAX_PLANS:
            del plans[min(plans, key=lambda known: plans[known].tasks)]
        rows = [_row(self.served.setdefault(kind, {}), agent), _row(plans, plan)]
        for giver, taker in pairwise(replied):
            rows.append(_row(self.hand_offs.setdefault(giver, {}), taker))
        return rows


def _row(table: dict[str, Served], key: str) -> Served:
    return table.get(key) or table.setdefault(key, Served())


def type_of(context: Context) -> str:
    return context.task_type or _labels(context) or UNTYPED


def _labels(context: Context) -> str:
    """A chooser's state as a row's name. Numbers are left out, or each choice might have a row of its own."""
    return ", ".join(f"{name}={value}" for name, value in context.state if isinstance(value, str))
