"""Reading a log for one team: its sites as that team's gateway would find them, and each one's baseline."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from whonext.benchmark.estimate import likely_cost
from whonext.benchmark.survey import Survey, survey
from whonext.core.aliases import ROUTED, target_of
from whonext.core.errors import InputError
from whonext.core.task import Task
from whonext.datasets.logs import read_log
from whonext.datasets.logs.calls import LoggedCall, Skipped
from whonext.datasets.tasks import TaskRow
from whonext.execution.resources import Resources
from whonext.providers.quirks import undated
from whonext.wire.chat import message_of, text_of

MODELS_KEPT = 1000
REMOTE_TOOLS = "the provider would call the tools of its MCP servers again, and they may have side effects"


class Models:
    """What the model that a logged request names comes to, in this team."""

    def __init__(self, team: Resources, aliases: Mapping[str, str]) -> None:
        self._team, self._aliases, self._settings = team, aliases, team.decisions.settings
        self.agent_for = lru_cache(MODELS_KEPT)(self._agent_for)

    def as_asked(self, call: LoggedCall) -> LoggedCall:
        """Of the upstream provider. A proxy's log has its prefix."""
        if not self._settings.upstream or call.model is None or self._agents_of(call.model, exactly=True):
            return call
        model = call.model.removeprefix("openai/").removeprefix("anthropic/")
        return replace(call, request=call.request | {"model": model})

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

    def doubt_about(self, model: str | None) -> str | None:
        """Where the log's name for a model may mislead."""
        if model in (None, ROUTED) or (agent := self.agent_for(model)) is None:
            return None
        assert model is not None
        if self._settings.upstream or self._agents_of(model):
            return None
        return (
            f"No agent is the log's model {model}, so its replies stand for {agent}'s, and savings are from that price."
        )

    def _agents_of(self, model: str, *, exactly: bool = False) -> list[str]:
        """Those with that very model, or else with it under another prefix or date."""
        own = {name: (each.agent.model or "").partition(":")[2] for name, each in self._team.clients.items()}
        exact = [name for name in own if model in (name, own[name])]
        return exact if exact or exactly else [name for name in own if _family(own[name]) == _family(model)]

    def _agent_for(self, model: str | None) -> str | None:
        """That its replies stand for: the one with that model, or else the baseline."""
        clients, baseline = self._team.clients, self._settings.baseline
        if self._settings.upstream:
            try:
                return self._team.sites.baseline_for(model)
            except InputError:
                return None
        named = self._agents_of(model) if model else []
        name = named[0] if named and baseline not in named else baseline
        return name if name in clients else None


@dataclass(frozen=True, slots=True)
class SurveyedLog:
    survey: Survey
    models: Models
    baselines: dict[str, str]  # by site, for those that have one
    shares: dict[str, float]  # of each such site's cost, that the baseline's calls have
    sample: int


def survey_of(
    path: Path, team: Resources, aliases: Mapping[str, str], sample: int, task_type: str | None
) -> SurveyedLog:
    """The sites that it finds are logged."""
    models, locate = Models(team, aliases), team.decisions.locator.locate
    costs, calls = defaultdict[str, defaultdict[str, float]](lambda: defaultdict(float)), Counter[tuple[str, str]]()

    def watch(site: str, call: LoggedCall) -> None:
        if (agent := models.agent_for(call.model)) is not None:
            costs[site][agent] += call.cost or 0.0
            calls[site, agent] += 1

    records = _records(path, models, task_type)
    found = survey(records, lambda task: locate(models.as_sent(task)).site, models.price, sample, watch)
    baselines, shares = {}, {}
    for each in (each for each in found.sites if each.name in costs):  # of several models, the costliest is tested
        cost, _, baselines[each.name] = max((x, calls[each.name, name], name) for name, x in costs[each.name].items())
        shares[each.name] = cost / each.cost if each.cost else 1.0
    if not baselines and team.decisions.settings.upstream:
        raise InputError("the log names no model that can be replayed; set baseline to the model that gave its replies")
    for site, baseline in baselines.items():
        team.sites.at(site, baseline)  # which brings in its candidates
    return SurveyedLog(found, models, baselines, shares, sample)


def _records(path: Path, models: Models, task_type: str | None) -> Iterator[LoggedCall | Skipped]:
    for record in read_log(path):
        if isinstance(record, Skipped):
            yield record
        elif _has_remote_tools(record):
            yield Skipped(record.line, REMOTE_TOOLS)
        else:
            yield models.as_asked(replace(record, task_type=record.task_type or task_type))


def _has_remote_tools(call: LoggedCall) -> bool:
    body = call.request if call.native is None else call.native.body
    tools = (each for each in body.get("tools") or () if isinstance(each, dict))
    return bool(body.get("mcp_servers")) or any(each.get("type") == "mcp" for each in tools)


def _family(model: str) -> str:
    return undated(model.rpartition("/")[2])


def as_tasks(found: Survey) -> list[TaskRow]:
    return [task_row(call, call.task) for site in found.sites for unit in site.sample for call in unit]


def task_row(call: LoggedCall, task: Task) -> TaskRow:
    said = message_of(call.reply) if call.reply else {}
    reference = None if said.get("tool_calls") else text_of(said).strip() or None
    request = dict(task.request or {})
    return TaskRow(call.line, task.text, task.task_type, metadata=call.metadata, request=request, reference=reference)
