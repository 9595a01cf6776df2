"""Making a benchmark's calls, a few rows at once and within its limit."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from whonext.benchmark.limit import Limit
from whonext.benchmark.rows import Row, read_back
from whonext.core.episode import BENCHMARK, example_handle
from whonext.core.errors import CallFailed, ConfigError, StoreError
from whonext.core.records import BenchmarkRow, Context
from whonext.core.sites import is_recognised
from whonext.core.task import Task
from whonext.core.text import encodable
from whonext.core.users import users_of
from whonext.embeddings.wordllama import embed
from whonext.execution import spans
from whonext.execution.batch import STORE_PATIENCE, Batch
from whonext.execution.executor import TaskExecutor
from whonext.execution.grading import Grading
from whonext.execution.panel import Panel
from whonext.execution.resources import Resources
from whonext.scoring.grader import Grader

TRIES = 3  # at a call that is rate-limited

R = TypeVar("R", bound=Row)


class Caller:
    """`team` has only the agents that a benchmark may run."""

    def __init__(self, executor: TaskExecutor, limit: float | None) -> None:
        team, grading = executor.resources, executor.grading
        self.decisions, self.journal = team.decisions, team.decisions.journal
        self.terms = team.decisions.begin(Context())
        agents = {name: client for name, client in team.clients.items() if client.agent.is_harmless}
        if not agents:
            raise ConfigError("a benchmark never runs an agent with side effects or tools, and the team has no other")
        self._unlimited = agents
        given = {"check": team.check.grader if team.check else None, "scorer": grading.scorer, "judge": grading.judge}
        self.graders = graders = {use: grader for use, grader in given.items() if grader is not None}
        if limit is not None:
            agents = {name: client.under_a_limit() for name, client in agents.items()}
            graders.update({use: _under_a_limit(grader) for use, grader in graders.items() if grader.judge})
        if (checks := copy.copy(team.check)) is not None:
            checks.grader = graders.get("check")
        self.team = replace(team, clients=agents, check=checks)
        self.versions = {name: client.profile.version for name, client in agents.items()}
        left_out = ", ".join(name for name in team.clients if name not in agents)
        self.notes = [f"Not run, for having side effects or tools: {left_out}."] if left_out else []
        self.limit, self.stopped = Limit(team.decisions, limit, self.stop), ""
        self._stop_batch: Callable[[], None] = lambda: None

    def grading(self, judge: Grader | None) -> Grading:
        return Grading(self.decisions, self.graders.get("scorer"), judge, self.limit.budget)

    def stop(self, why: str) -> None:
        self.stopped = self.stopped or why
        self._stop_batch()

    def read_back(self, rows: Sequence[Row]) -> None:
        if not self.journal.drain(STORE_PATIENCE):
            raise StoreError("the benchmark stopped, since its results can't be stored")
        read_back(self.journal, rows)

    def run(self, rows: Sequence[R], play: Callable[[R], None], concurrency: int, advance: Callable[[], None]) -> None:
        def work(row: R) -> None:
            if self.journal.unsaved and not self.journal.drain(STORE_PATIENCE):
                return self.stop("its results can't be stored")
            with spans.part("benchmark", self.decisions, row.id):
                play(row)
            return advance()

        if not self.stopped:
            batch = Batch(rows, concurrency, _tell)
            self._stop_batch = batch.stop
            batch.run(work)

    def team_for(self, written: int) -> Resources:
        """For a request whose reply had so many tokens. The length that `limit` needs must not cut off its like."""
        clients = dict(self.team.clients)
        for name, client in self.team.clients.items():
            if client.default_limit and not self._unlimited[name].default_limit:
                clients[name] = copy.copy(client)
                clients[name].default_limit = client.default_limit + 2 * written
        return replace(self.team, clients=clients)

    def ask(self, panel: Panel, name: str, task: Task) -> None:
        client = self.team.clients[name]
        if self.stopped or (client.breaker.is_open and not client.breaker.probe_is_due()):
            return
        if (why := client.unfit(task)) and not self._unlimited[name].unfit(task):  # a run with no limit can send it
            panel.ask(name, CallFailed("budget", why))
            return
        for _ in range(TRIES):  # the agent's limiter waits for as long as the provider asked
            panel.ask(name)
            if panel.steps[-1].failure != "rate_limit":
                break

    def entry(self, row: Row, site: str, user: str | None = None) -> BenchmarkRow:
        decisions, task, example = self.decisions, row.given, row.example
        task_type = task.task_type or (site if site and is_recognised(site) else None)
        embedded = task_type is None or self.journal.blank.reads_text
        return BenchmarkRow(
            member=decisions.member,
            time=decisions.clock(),
            id=row.id,
            context=Context(task_type, embed(task.text) if embedded else None),
            site=site,
            steps=decisions.stored(row.logged),
            returned=None,
            text=encodable(task.text) if decisions.settings.store_text else None,
            policy=decisions.config.policy["name"],
            release=BENCHMARK,
            example=example,
            users=users_of(user, row.task),
            handle=example_handle(example),
            tradeoff=self.terms.tradeoff,
            learn=self.terms.learn,
        )


def _under_a_limit(grader: Grader) -> Grader:
    limited = copy.copy(grader)
    limited.client = grader.client.under_a_limit()
    return limited


def _tell(note: str) -> None:
    print(note, file=sys.stderr, flush=True)
