"""Reading a log for one team: its sites as that team's gateway would find them, and each one's baseline."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from whonext.benchmark.estimate import likely_cost
from whonext.benchmark.survey import Survey, survey
from whonext.core.aliases import ROUTED, target_of
from whonext.core.errors import InputError
from whonext.core.task import Task
from whonext.datasets.logs import read_log
from whonext.datasets.logs.calls import LoggedCall
from whonext.datasets.tasks import TaskRow
from whonext.execution.resources import Resources
from whonext.wire.chat import message_of, text_of

MODELS_KEPT = 1000


class Models:
    """What the model that a logged request names comes to, in this team."""

    def __init__(self, team: Resources, aliases: Mapping[str, str]) -> None:
        self._team, self._aliases, self._settings = team, aliases, team.decisions.settings
        self.agent_for = lru_cache(MODELS_KEPT)(self._agent_for)

    def as_sent(self, task: Task) -> Task:
        """To the gateway. The model is part of a site, and an app names ROUTED unless its own model is routed."""
        model = (task.request or {}).get("model")
        if not isinstance(model, str) or self._settings.upstream or target_of(self._aliases, model) == ROUTED:
            return task
        return replace(task, request={**(task.request or {}), "model": ROUTED})

    def price(self, call: LoggedCall) -> float | None:
        name = self.agent_for(call.model)
        cost = None if name is None or call.tokens is None else likely_cost(self._team.clients[name], call.tokens)
        return cost or None

    def _agent_for(self, model: str | None) -> str | None:
        """That its replies stand for: the one with that model, or else the baseline."""
        clients, baseline = self._team.clients, self._settings.baseline
        if self._settings.upstream:
            try:
                return self._team.sites.baseline_for(model)
            except InputError:
                return None
        named = [name for name, each in clients.items() if model in (name, (each.agent.model or "").partition(":")[2])]
        name = named[0] if named and baseline not in named else baseline
        return name if name in clients else None


@dataclass(frozen=True, slots=True)
class SurveyedLog:
    survey: Survey
    models: Models
    baselines: dict[str, str]  # by site, for those that have one
    sample: int


def survey_of(
    path: Path, team: Resources, aliases: Mapping[str, str], sample: int, task_type: str | None
) -> SurveyedLog:
    """The sites that it finds are logged."""
    models, locate, records = Models(team, aliases), team.decisions.locator.locate, read_log(path)
    if task_type is not None:
        records = (replace(x, task_type=x.task_type or task_type) if isinstance(x, LoggedCall) else x for x in records)
    found = survey(records, lambda task: locate(models.as_sent(task)).site, models.price, sample)
    baselines = {site.name: name for site in found.sites if (name := models.agent_for(site.model))}
    if not baselines and team.decisions.settings.upstream:
        raise InputError("the log names no model that can be replayed; set baseline to the model that gave its replies")
    for site, baseline in baselines.items():
        team.sites.at(site, baseline)  # which brings in its candidates
    return SurveyedLog(found, models, baselines, sample)


def as_tasks(found: Survey) -> list[TaskRow]:
    return [task_row(call, call.task) for site in found.sites for unit in site.sample for call in unit]


def task_row(call: LoggedCall, task: Task) -> TaskRow:
    said = message_of(call.reply) if call.reply else {}
    reference = None if said.get("tool_calls") else text_of(said).strip() or None
    request = dict(task.request or {})
    return TaskRow(call.line, task.text, task.task_type, metadata=call.metadata, request=request, reference=reference)
