"""An experiment: four steps in one folder, each of which runs alone and resumes."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

from msgspec.structs import replace

from whonext import training
from whonext.agents.agent import Agent
from whonext.core.errors import ConfigError, InputError
from whonext.core.goals import DEFAULT_COST_SHARE
from whonext.core.settings import check_flag, check_number
from whonext.core.text import money
from whonext.datasets.outcomes import Outcomes
from whonext.execution.batch import Progress, no_progress
from whonext.experiments import comparison, holdout, improving, page, serving
from whonext.experiments.collecting import Collection, Supervisor, as_supervisor
from whonext.experiments.environment import Environment, Tasks
from whonext.experiments.folder import MANIFEST, RunDirectory
from whonext.experiments.graph import GraphSupervisor
from whonext.experiments.improving import IMITATED, IMPROVED, TrainingRun
from whonext.experiments.records import Case, digest
from whonext.experiments.runner import Runner
from whonext.policies import Neural
from whonext.team import Team
from whonext.training.settings import ImitationSettings, checked

IMITATION, REPORT, PAGE = "imitate.json", "report.json", "report.html"


class Experiment:
    """`settings` are those of a `Team` that say how a task is run and scored. docs/supervisor.md describes the rest."""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        supervisor: Supervisor | None = None,
        agents: Iterable[Agent] | None = None,
        tasks: Tasks | None = None,
        outcomes: Outcomes | str | os.PathLike[str] | None = None,
        answer_value: float | None = None,
        test_share: float = 0.25,
        seed: int = 0,
        concurrency: int = 8,
        repeat_side_effects: bool = False,
        on_note: Callable[[str], object] = lambda note: None,
        bar: Progress = no_progress,
        **settings: Any,
    ) -> None:
        check_number("answer_value", answer_value)
        check_number("test_share", test_share or 0, most=0.95)
        check_number("concurrency", concurrency or 0, whole=True, most=1000)
        check_number("seed", seed, zero=True, whole=True)
        check_flag("repeat_side_effects", repeat_side_effects)
        supervisor = as_supervisor(supervisor)
        if isinstance(supervisor, GraphSupervisor) and agents is None and outcomes is None:
            agents = supervisor.agents()
        self._folder, self._environment = RunDirectory(folder), Environment(agents, tasks, outcomes, settings)
        concurrency = concurrency if self._environment.live else 1
        self._runner = Runner(self._environment, self._folder, concurrency, bar, on_note, repeat_side_effects)
        self._collection = Collection(self._runner, supervisor, test_share)
        self._answer_value, self._seed, self._note = answer_value, seed, on_note
        self._fixed: dict[str, Any] = {"test_share": test_share}
        self.folder = self._folder.path

    def run(
        self,
        *,
        imitate: Mapping[str, Any] | None = None,
        improve: Mapping[str, Any] | None = None,
        compare: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """All four steps, each with its own settings. What any of them would refuse is refused before the first."""
        imitate, improve, compare = imitate or {}, improve or {}, compare or {}
        compare = {"allow_side_effects": improve.get("allow_side_effects", False), **compare}
        self.check(imitate=imitate, improve=improve, compare=compare)
        least = checked(ImitationSettings, "imitate", imitate).min_traces
        if (most := self._collection.most_traces()) < least:
            raise InputError(f"too few traces to imitate: there would be {most}, and it takes {least}; give more tasks")
        self._scorable(held_out=False)
        self._scorable(held_out=True)
        with self.held():
            if self._collection.supervisor is not None:
                self.collect()
            self.imitate(again=improve.get("again", False), **imitate)
            self.improve(**improve)
            return self.compare(**compare)

    def check(self, **steps: Mapping[str, Any]) -> None:
        """Raise what these steps would raise for their settings, at no cost."""
        if "imitate" in steps:
            training.require_extra()
            checked(ImitationSettings, "imitate", steps["imitate"])
        if "improve" in steps:
            TrainingRun.checked(self._environment, **steps["improve"])
        if "compare" in steps:
            check_number("margin", steps["compare"].get("margin"), zero=True, most=1)
            self._environment.require_permission("compare", steps["compare"].get("allow_side_effects", False))

    def collect(self) -> dict[str, Any]:
        """Run the supervisor on the tasks that are not held out."""
        with self.held():
            self._collection.collect()
            return self._collected()

    def import_traces(self, path: str | os.PathLike[str]) -> dict[str, Any]:
        """Take in a JSONL file of traces, all or none. Those that are here already are passed over."""
        with self.held():
            for doubt in self._collection.take_in(Path(path)):
                self._note(doubt)
            return self._collected()

    def imitate(self, *, again: bool = False, **settings: Any) -> dict[str, Any]:
        """Train a new neural policy on the traces, unless these traces and settings have been trained on.

        An imitation that has been improved on is kept, unless `again` is set.
        """
        training.require_extra()
        with self.held():
            traces, state = self._collection.traces(), self._folder.read(IMITATION)
            settings = {"seed": self._seed, **settings}
            basis = digest([episode.id for _, episode in traces], settings)
            stale = state.get("basis") != basis
            if stale and state and not again and self._improvement():
                self._note(
                    "The traces or settings have changed, but the imitation is kept, since it has been improved on. "
                    "To start afresh, pass --again (again=True)."
                )
            elif stale or not (self.folder / IMITATED).exists():
                trained = training.imitate([episode for _, episode in traces], self._environment.profiles(), **settings)
                state = {"basis": basis, "traces": len(traces), "curve": trained.curve}
                self._folder.put(IMITATED, trained.policy.weights.encoded)
                self._folder.write(IMITATION, state)
            kept = next((row for row in state["curve"] if row.get("kept")), state["curve"][-1])
            self._note(f"Imitated: {kept['validation_accuracy']:.1%} of the choices in validation are matched.")
            return state

    def improve(self, **settings: Any) -> dict[str, Any]:
        """Takes `algorithm`, `episodes`, `limit`, `allow_side_effects`, `again`, and the trainer's settings."""
        plan = TrainingRun.checked(self._environment, **settings)
        with self.held():
            self._imitated()
            cases, value = self._scorable(held_out=False), self._value_afresh() if plan.again else self.answer_value
            state = improving.improve(self._runner, cases, plan, answer_value=value, seed=self._seed)
        paid = f", for {money(state['spent'])} of the limit of {money(plan.limit)}" if plan.limit else ""
        ended = " The limit ended it; a higher one carries on." * state["out_of_money"]
        self._note(f"Improved: {plan.algorithm} on {state['episodes']:,} episodes{paid}.{ended}")
        return state

    def compare(
        self,
        *,
        margin: float = 0.02,
        also: Mapping[str, Any] | None = None,
        allow_side_effects: bool = False,
        config: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """`margin` is the loss of score that you would accept. `also` names other policies to show beside ours.

        `config` holds the settings of the file that the advice on serving is to be pasted into.
        """
        self.check(compare={"margin": margin, "allow_side_effects": allow_side_effects})
        with self.held():
            imitated, policy, environment, value = self._imitated(), self.policy, self._environment, self.answer_value
            theirs = self._collection.tested(self._scorable(held_out=True))
            free = (
                {} if environment.live else {"imitation": imitated, "best fixed agent": f"fixed:{self._best_fixed()}"}
            )
            report = holdout.evaluate(self._runner, theirs, policy, {**free, **(also or {})}, value, margin)
            match = comparison.match(imitated, self._collection.episodes(theirs), environment.max_steps)
            earlier = self._folder.read(REPORT).get("policies_tested", [])
            tested = f"policy-{policy.weights.digest[:12]}.safetensors"  # later training must not change what serves
            self._folder.put(tested, policy.weights.encoded)
            report |= {
                "name": self.folder.name,
                "policies_tested": list(dict.fromkeys([*earlier, policy.weights.digest])),
                "collection": self._collection.summary(),
                "imitation": self._folder.read(IMITATION) | {"match": match},
                "improvement": self._improvement() or None,
                "serve": serving.advice(
                    self.folder / tested, self._usual_agent(), value, environment.max_steps, config
                ),
            }
            self._folder.write(REPORT, report)
            self._folder.put(PAGE, page.render(report).encode())
            return report

    def teach(self, team: Team) -> int:
        """Add the traces and their scores to a team's log, for its own policy. Returns how many were new."""
        if not (traces := self._collection.traces()):
            raise InputError(f"{self.folder} has no traces yet; collect or import some first")
        names = [agent.name for agent in team.agents]
        if unknown := {step.agent for _, episode in traces for step in episode.steps}.difference(names):
            raise InputError(f"the traces use the agent {min(unknown)!r}, but the team's are {', '.join(names)}")
        added, scores = 0, []
        for run, episode in traces:
            id = f"trace-{digest(team.name, run.key, run.tag, run.calls)}"
            added += team.add_episode(replace(episode, id=id, learn=True))
            if run.score is not None:
                scores.append((id, run.score, "trace"))
        team.feedback_many(scores)
        return added

    @property
    def policy_file(self) -> Path:
        """The last good policy: the improved one, unless a later imitation has yet to be improved."""
        self._imitated()
        return self.folder / (IMPROVED if self._improvement() else IMITATED)

    @property
    def policy(self) -> Neural:
        return Neural(self.policy_file)

    @property
    def answer_value(self) -> float:
        """Where none was set, what the supervisor spends on a task is worth three points of score.

        It stays as it is once it has been trained for, since a new value starts the training again.
        """
        if self._answer_value is None and (state := self._improvement()):
            return float(state["answer_value"])
        return self._value_afresh()

    def _value_afresh(self) -> float:
        if self._answer_value is not None:
            return self._answer_value
        costs = [run.cost for run, _ in self._collection.traces()]
        return (costs and fmean(costs) / DEFAULT_COST_SHARE) or 1.0

    @property
    def train_rows(self) -> list[int]:
        return [case.metadata["row"] for case in self._collection.cases(held_out=False)]

    @contextmanager
    def held(self, also: Mapping[str, Any] | None = None) -> Iterator[None]:
        """Have the folder to ourselves, once it is known to be of these agents and this supervisor.

        `also` names anything else that must not change once there are traces.
        """
        self._fixed |= also or {}
        identity = self._environment.identity | self._fixed | self._collection.identity
        with self._folder.held():
            known = self._folder.read(MANIFEST) if self._collection.begun else {}
            for what, value in identity.items():
                if known.get(what, value) != value:
                    was = f" from {known[what]}" if isinstance(value, int | float) else ""
                    raise ConfigError(
                        f"since {self.folder.name} began, there has been a change of {what}{was}, so its traces no "
                        "longer apply. Put that back, or start an experiment under another name"
                    )
            if columns := self._collection.changed_columns():
                raise ConfigError(
                    f"since {self.folder.name} began, its tasks have gained or lost columns ({', '.join(columns)}), so "
                    "they would be paid for again. Put that back, or start an experiment under another name"
                )
            self._folder.write(MANIFEST, known | identity)
            yield

    def _collected(self) -> dict[str, Any]:
        summary = self._collection.summary()
        for note in self._collection.notes(summary):
            self._note(note)
        return summary

    def _imitated(self) -> Neural:
        if not (self.folder / IMITATED).exists():
            raise InputError(f"{self.folder.name} has no policy yet; run its imitate step first")
        return Neural(self.folder / IMITATED)

    def _improvement(self) -> dict[str, Any]:
        """The state of improve, if it has made progress from the present imitation. Otherwise empty."""
        state = self._folder.read(improving.STATE)
        begun = state.get("curve") and (self.folder / IMITATED).exists()
        return state if begun and state.get("start") == self._imitated().weights.digest else {}

    def _scorable(self, *, held_out: bool) -> list[Case]:
        if not (cases := self._collection.cases(held_out=held_out)):
            side = "held out for the comparison" if held_out else "left to train on"
            raise InputError(f"no tasks are {side}; give more tasks or traces")
        if not (scorable := self._environment.scorable(cases)):
            raise InputError("the tasks can't be scored; give them an expected answer, or set a scorer or a judge")
        return scorable

    def _best_fixed(self) -> str:
        """Chosen on the training tasks, as everything else is."""
        outcomes, rows = self._environment.outcomes, self.train_rows
        assert outcomes is not None
        utility = outcomes.score[rows] - outcomes.cost[rows] / self.answer_value
        return outcomes.agents[int(utility.mean(axis=0).argmax())]

    def _usual_agent(self) -> str:
        returned = Counter(episode.agent for _, episode in self._collection.traces())
        return max(self._environment.names, key=returned.__getitem__)
