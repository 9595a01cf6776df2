"""The agents and tasks of an experiment, live or recorded, and how a task is run and scored on them."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import to_builtins
from msgspec.structs import replace as amended

from whonext.agents.agent import Agent
from whonext.agents.client import AgentClient
from whonext.core.errors import BudgetExceeded, ConfigError, Unanswered
from whonext.core.goals import DEFAULT_MAX_STEPS
from whonext.core.records import Profile
from whonext.core.task import Reply, Result, Task
from whonext.core.text import encodable
from whonext.datasets.outcomes import NOT_RECORDED, Outcomes, load_outcomes
from whonext.datasets.tasks import TaskRow, left_to_scorer, read_tasks
from whonext.embeddings.wordllama import described
from whonext.evaluation.replay import recorded_agents
from whonext.experiments.fingerprints import mark
from whonext.experiments.records import Case, Run, digest
from whonext.scoring.expected import scorer_for
from whonext.scoring.judge import Judge
from whonext.team import Team

Tasks = str | os.PathLike[str] | Iterable[TaskRow | Mapping[str, Any] | str]

SETTINGS = ("max_steps", "max_task_cost", "compare", "check", "scorer", "judge", "weights")
"""Those of a team's that matter here."""


class Environment:
    def __init__(
        self,
        agents: Iterable[Agent] | None,
        tasks: Tasks | None,
        outcomes: Outcomes | str | os.PathLike[str] | None,
        settings: Mapping[str, Any],
    ) -> None:
        if unknown := settings.keys() - SETTINGS:
            raise ConfigError(
                f"an experiment has no setting {min(unknown)!r}; of a team's, {', '.join(SETTINGS)} apply"
            )
        self.settings = {name: value for name, value in settings.items() if value is not None}
        self.max_steps: int = self.settings.get("max_steps", DEFAULT_MAX_STEPS)
        self.outcomes = load_outcomes(outcomes) if isinstance(outcomes, str | os.PathLike) else outcomes
        if self.outcomes is None:
            if agents is None:
                raise ConfigError("an experiment needs agents to call, or a file of recorded outcomes")
            self.cases = list({case.key: case for case in _listed(tasks, "scorer" in self.settings)}.values())
        elif agents is not None or tasks is not None:
            raise ConfigError("recorded outcomes hold their own agents and tasks; give either those or the outcomes")
        else:
            agents, self.cases = recorded_agents(self.outcomes), _recorded(self.outcomes)
            self.settings = {name: self.settings[name] for name in ("max_steps", "compare") if name in self.settings}
        if isinstance(judge := self.settings.get("judge"), Judge):
            self.settings["judge"] = replace(judge, sample=1.0)  # a task with no score is paid for in vain
        if self.cases and all(case.expected is not None for case in self.cases):
            self.settings.pop("judge", None)
        self.agents = tuple(agents)
        self.names = tuple(agent.name for agent in self.agents)

    @property
    def live(self) -> bool:
        return self.outcomes is None

    @property
    def identity(self) -> dict[str, Any]:
        """What an experiment's traces depend on."""
        recorded = None if self.outcomes is None else digest(self.outcomes.score.tolist())
        agents = {agent.name: agent.fingerprint for agent in self.agents}
        return {"agents": agents, "recorded outcomes": recorded, "max_steps": self.max_steps}

    @property
    def terms(self) -> str:
        """What a run's cost and score depend on. Only runs on the same terms can be compared."""
        return digest(mark(sorted(self.agents, key=lambda agent: agent.name)), mark(self.settings))

    def team(self, policy: Any = "random", **settings: Any) -> Team:
        """A team that learns nothing, so that every task meets the same policy."""
        return Team(self.agents, policy=policy, learn=False, **{"store": ":memory:", **self.settings, **settings})

    def stand_ins(self) -> Team:
        """A team to report steps to that were taken elsewhere. It needs no keys, and calls nothing."""
        agents = [
            Agent(each.name, call=str, sees_history=each.sees_history, side_effects=each.has_side_effects)
            for each in self.agents
        ]
        compare = self.settings.get("compare")
        return Team(agents, store=":memory:", policy="random", learn=False, max_steps=self.max_steps, compare=compare)

    def profiles(self) -> list[Profile]:
        return [
            amended(AgentClient(agent, time.time).profile, embedding=described(agent.name, agent.instructions))
            for agent in self.agents
        ]

    def play(self, team: Team, case: Case, *, explore: bool = False, tag: str = "") -> Run:
        options = case.options | {"explore": explore}
        try:
            outcome: Result | Unanswered = team.run(case.text, case.task_type, **options)
        except Unanswered as error:
            outcome = error
        return self.run_of(team, case, outcome, tag)

    def run_of(self, team: Team, case: Case, outcome: Result | Unanswered, tag: str = "") -> Run:
        episode = None if outcome.id is None else team.episode(outcome.id)
        score, unscored = None, None
        if isinstance(outcome, Result) and (score := self.score(team, case, outcome)) is None:
            unscored = (encodable(outcome.text), to_builtins(outcome.answer, enc_hook=str))
        return Run(
            case,
            cost=outcome.cost,
            seconds=episode.latency if episode and self.live else None,
            score=score,
            calls=tuple(step.agent for step in episode.steps) if episode else (),
            overhead=episode.overhead if episode else 0.0,
            episode=episode,
            error=None if isinstance(outcome, Result) else encodable(str(outcome)),
            over_budget=isinstance(outcome, BudgetExceeded) or (episode is not None and episode.ended == "budget"),
            tag=tag,
            unscored=unscored,
        )

    def score(self, team: Team, case: Case, result: Result) -> float | None:
        if self.outcomes is not None:
            return float(self.outcomes.score[case.metadata["row"], self.names.index(result.agent)])
        if result.score is None and "judge" in self.settings:
            team.flush()
            return (team.result(result.id) or result).score
        return result.score

    def score_text(self, case: Case, text: str, answer: Any = None) -> float | None:
        """For a reply that came from outside a team."""
        graders = {name: self.settings[name] for name in ("scorer", "judge", "weights") if name in self.settings}
        agent = Agent("reply", call=lambda _: Reply(text, answer))
        with Team([agent], store=":memory:", policy="random", **graders) as team:
            return self.score(team, case, team.run(case.text, case.task_type, **case.options))

    def rescored(self, run: Run) -> Run:
        """Another try at the score of a stored reply. No agent is called."""
        score = None if run.unscored is None else self.score_text(run.case, *run.unscored)
        return run if score is None else amended(run, score=score, unscored=None)

    def scorable(self, cases: Sequence[Case]) -> list[Case]:
        graded = not self.live or bool(self.settings.keys() & {"scorer", "judge"})
        return [case for case in cases if graded or case.expected is not None]

    def require_permission(self, step: str, allowed: bool) -> None:
        acting = [agent.name for agent in self.agents if agent.has_side_effects]
        if acting and not allowed:
            raise ConfigError(
                f"{step} would let an unproven policy call agents with side effects: {', '.join(acting)}. If their "
                "tools only read, give them side_effects = false. If they are in a sandbox, pass "
                "--allow-side-effects (allow_side_effects=True). Or use recorded outcomes"
            )


def _listed(tasks: Tasks | None, has_scorer: bool) -> list[Case]:
    given = read_tasks(Path(tasks)) if isinstance(tasks, str | os.PathLike) else tasks or ()
    cases = []
    for number, each in enumerate(given, 1):
        fields: Any = {"text": each} if isinstance(each, str) else each
        try:
            row = each if isinstance(each, TaskRow) else TaskRow(number, **fields)
        except TypeError:
            raise ConfigError(f"task {number} must be text, or a dict of text, task_type, expected and match") from None
        if has_scorer:
            (row,) = left_to_scorer([row])
        if row.request is not None:
            raise ConfigError(f"task {number} is a conversation, and an experiment takes only a task's text")
        task = Task(row.text, row.task_type)
        if row.expected is not None:
            scorer_for(row.expected, row.match)
        cases.append(Case.of(encodable(task.text), task.task_type, row.expected, row.match, row.metadata))
    return cases


def _recorded(outcomes: Outcomes) -> list[Case]:
    # With no prompts, every row has one placeholder for its text, and they are not duplicates.
    return [
        Case.of(encodable(text), kind, None, None, {"row": row}, digest(row) if text == NOT_RECORDED else "")
        for row, (text, kind) in enumerate(zip(outcomes.prompts, outcomes.task_types, strict=True))
    ]
