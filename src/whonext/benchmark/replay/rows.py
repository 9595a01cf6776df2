"""The requests that are replayed for one call site, each with the reply that the log has."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from msgspec.structs import replace as amended

from whonext.agents.attempt import Attempt
from whonext.benchmark.caller import Caller
from whonext.benchmark.replay.reading import SurveyedLog, task_row
from whonext.benchmark.rows import Row, identity_of
from whonext.benchmark.survey import SiteSurvey, Unit
from whonext.core.episode import EpisodeState, SampledAction
from whonext.core.records import Context, Round
from whonext.core.task import Reply, Task
from whonext.datasets.logs.calls import LoggedCall
from whonext.execution.recorder import Recorder
from whonext.providers.model import Meter
from whonext.providers.prices import Tokens
from whonext.scoring.forms import FREE_FORM
from whonext.sites.registry import Traffic
from whonext.wire.chat import brings_results, calls_in, is_empty, message_of, text_of

FIRST = 50  # of a site's requests or loops, which every candidate answers. Only the hopeful ones get the rest
ROUNDS = 4  # calls for each of the sample, on average, past which a site's long loops end its sample early


@dataclass(slots=True, kw_only=True)
class ReplayRow(Row):
    call: LoggedCall
    sent: Task
    state: EpisodeState  # its site and its baseline, and how their replies compare
    round: Round | None  # its place in a tool loop
    place: int  # of its request or loop in the site's sample

    @property
    def task(self) -> Task:
        return self.sent

    @property
    def baseline(self) -> str:
        return self.state.baseline or ""

    @property
    def tokens(self) -> Tokens:
        return self.call.tokens or Tokens()


class ReplayedSite:
    def __init__(self, caller: Caller, log: SurveyedLog, surveyed: SiteSurvey) -> None:
        self._caller, self._models = caller, log.models
        self.name, self.baseline = surveyed.name, log.baselines[surveyed.name]
        self.terms = caller.team.sites.at(self.name, self.baseline)
        clients = caller.team.clients
        able = [name for name in self.terms.roster or clients if name in clients and not clients[name].agent.validator]
        self.candidates = [name for name in able if name != self.baseline] if self.baseline in able else []
        sample = [*self._sample(surveyed.sample, log.sample)] if self.candidates else []
        self._forms = Traffic(0.0, 0.0, 0)
        for call in (call for unit in sample for call in unit if self._forms.wants_forms(call.task_type)):
            recorder = self._recorder(call, self._state(""))
            if recorder.steps and (form := recorder.form_of(0)):
                self._forms.add_form(call.task_type, form)
        self.units = [self._rows(unit, place) for place, unit in enumerate(sample)]

    @property
    def is_free_form(self) -> bool:
        """So that no two replies are equal. A tool loop ends in such a one."""
        rows = [unit[0] for unit in self.units]
        return 2 * len([row for row in rows if row.round or row.state.form in FREE_FORM]) > len(rows)

    def _sample(self, units: Sequence[Unit], size: int) -> Iterator[Unit]:
        calls = 0
        for unit in units:
            if calls < ROUNDS * size and self._models.agent_for(unit[0].model) == self.baseline:
                calls += len(unit)
                yield unit

    def _rows(self, unit: Unit, place: int) -> list[ReplayRow]:
        rows: list[ReplayRow] = []
        in_loop = len(unit) > 1 or brings_results(unit[0].request["messages"])
        agents = {name: self._caller.versions[name] for name in (self.baseline, *self.candidates)}
        for number, call in enumerate(unit):
            task, state = replace(self._models.as_sent(call.task), site=self.name), self._state(self._form(call))
            given, calls = task_row(call, task), call.reply and calls_in(message_of(call.reply))
            digest, id = identity_of(given, self._caller.decisions.member, self.baseline, calls)
            round = Round(f"{rows[0].id if rows else id}-loop", "", "", number) if in_loop else None
            logged = tuple(self._recorder(call, state).steps)
            own = {"call": call, "sent": task, "state": amended(state, id=id), "round": round, "place": place}
            rows.append(ReplayRow(given, digest, id, agents, logged, **own))  # type: ignore[arg-type]
        return rows

    def _form(self, call: LoggedCall) -> str:
        return self._forms.form(call.task_type) or ""

    def _state(self, form: str) -> EpisodeState:
        state = amended(self._caller.terms, context=Context(), site=self.name, baseline=self.baseline)
        return amended(state, form=form, is_shadowed=True)

    def _recorder(self, call: LoggedCall, state: EpisodeState) -> Recorder:
        """With the logged reply as its one step, if there is one. That is priced as the others are, by the team."""
        recorder = Recorder(self._caller.team, call.task, [], state)
        if (reply := logged_reply(call)) is not None:
            tokens = call.tokens or Tokens()
            meter = Meter(self._models.price(call) or call.cost or 0.0, tokens.input, tokens.output, call.estimated)
            meter.cached_tokens, meter.cache_write_tokens = tokens.cached, tokens.cache_write + tokens.cache_write_1h
            recorder.add(SampledAction.only(self.baseline), Attempt(reply=reply, meter=meter))
        return recorder


def logged_reply(call: LoggedCall) -> Reply | None:
    reply = None if call.reply is None else Reply(text_of(message_of(call.reply)), raw=call.reply)
    return None if reply is None or is_empty(reply) else reply
