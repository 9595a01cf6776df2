"""What a team's settings come to at one call site: its baseline, the agents that it may use, and its rollout."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from whonext.agents.client import AgentClient
from whonext.core.aliases import REQUESTED
from whonext.core.errors import ConfigError, InputError
from whonext.core.sites import MAX_SITES, UNRECOGNISED, SiteSettings, is_recognised, shown_name
from whonext.decisions.settings import MemberSettings, in_shadow
from whonext.execution.lineup import lineup_of
from whonext.execution.requested import RequestedModels
from whonext.rollouts.setup import Lineup, Setup
from whonext.scoring.answers import Answers

MAX_KNOWN = 10 * MAX_SITES


@dataclass(frozen=True, slots=True)
class SiteTerms:
    setup: Setup | None
    answers: Answers
    pinned: str | None = None
    roster: tuple[str, ...] | None = None  # with an upstream provider: the baseline, and its candidates

    @property
    def is_shadowed(self) -> bool:
        return self.setup is not None and self.setup.rules.paired


class SiteTermsBook:
    """`shared` are the team's settings that can change a reply, beside `compare`."""

    def __init__(
        self,
        settings: MemberSettings,
        sites: Mapping[str, SiteSettings],
        clients: Mapping[str, AgentClient],
        models: RequestedModels | None,
        answers: Answers,
        shared: tuple[object, ...],
    ) -> None:
        self._settings, self._sites, self._clients, self._models, self._shared = (
            settings,
            sites,
            clients,
            models,
            shared,
        )
        self._answers = {name: Answers(each.compare) for name, each in sites.items() if each.compare is not None}
        self._team_answers = answers
        self._known: dict[tuple[str, str | None], SiteTerms] = {}
        for name, each in sites.items():
            if (each.shadow is not None or each.margins) and settings.baseline is None:
                raise ConfigError(f"sites.{shown_name(name)}: a rollout needs a baseline; set it to what serves today")

    def baseline_for(self, model: object) -> str | None:
        """The agent for the model that a request names, with an upstream provider."""
        if self._models is None:
            return None
        if (baseline := self._models.agent_for(model) or self._settings.baseline) == REQUESTED:
            raise InputError(f"name one of {self._models.provider}'s models, or set a baseline", param="model")
        return baseline

    def agent_named(self, name: str) -> str | None:
        """None if this process has no such agent."""
        if self._models is not None:
            return self._models.known(name)
        return name if name in self._clients else None

    def at(self, site: str, baseline: str | None = None) -> SiteTerms:
        key = site if is_recognised(site) else UNRECOGNISED, baseline
        if (terms := self._known.get(key)) is None:
            if len(self._known) >= MAX_KNOWN:
                self._known.clear()
            terms = self._known[key] = self._terms(*key)
        return terms

    def _terms(self, site: str, baseline: str | None) -> SiteTerms:
        settings, own = self._settings, self._sites.get(site, SiteSettings())
        answers, roster = self._answers.get(site, self._team_answers), None
        pinned = own.agent if self._models is None or own.agent is None else self._models.agent_for(own.agent)
        if self._models is not None and baseline is not None:
            roster = self._models.roster(baseline)
        elif (baseline := settings.baseline) is None:
            return SiteTerms(None, answers, pinned)
        rules = replace(settings.split_rules, margins=own.margins or settings.rules.margins)
        if own.shadow or (own.shadow is None and settings.shadow is not None):
            clients = {name: self._clients[name] for name in roster or self._clients}
            lineup = lineup_of(clients, answers.spec, *self._shared)
            return SiteTerms(Setup(baseline, in_shadow(rules), lineup, site), answers, pinned, roster)
        team_wide = own.shadow is None and own.margins is None and self._models is None
        return SiteTerms(Setup(baseline, rules, Lineup(), "" if team_wide else site), answers, pinned, roster)
