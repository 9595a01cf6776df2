"""Which rollout a process follows, and how one begins when there is none for it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from msgspec.structs import asdict, replace

from whonext.core.records import Benchmarked, Plan, Release, RolloutRules
from whonext.core.settings import digest_of
from whonext.core.sites import shown_name
from whonext.providers.quirks import undated


@dataclass(frozen=True)
class Lineup:
    """All that a shadowing process's replies and their costs depend on."""

    agents: Mapping[str, str] = field(default_factory=dict)  # digests of the settings of those that may be in a plan
    team: str = ""  # and of the team's own
    prices: Mapping[str, float] = field(default_factory=dict)

    def changed_in(self, plan: Plan) -> list[str]:
        agents = [name for name, version in plan.versions.items() if self.agents.get(name) != version]
        return agents or ([] if plan.team == self.team else ["the team's settings"])


@dataclass(frozen=True)
class Setup:
    """Processes with different ones never change each other's rollouts, so a notebook or a rolling deploy is safe."""

    baseline: str
    rules: RolloutRules
    lineup: Lineup = field(default_factory=Lineup)
    site: str = ""

    @cached_property
    def digest(self) -> str:
        """A split rollout is of the policy, and goes on whatever its agents are."""
        return digest_of(asdict(self.rules), self.lineup) if self.rules.paired else ""

    @cached_property
    def key(self) -> str:
        return _key(self.site, self.baseline, self.rules, self.digest)

    def fields(self) -> dict[str, Any]:
        """Of a release that begins its rollout."""
        own = {"control": self.baseline, "rules": self.rules, "site": self.site}
        return own | {"setup": self.digest, "prices": dict(self.lineup.prices)}

    def fits(self, plan: Plan | None) -> bool:
        return plan is not None and not self.lineup.changed_in(plan)

    def trying_first(self, other: Release | None) -> dict[str, Any]:
        """Of a start at a site that takes another's place. Its plan is tested, and none of its proof carries over."""
        former = None if other is None else other.plan or other.testing
        if other is None or former is None or other.control != self.baseline or not self.fits(former):
            return {"why": f"the baseline is {self.baseline}"}
        why = f"The prompt seems to replace that of {shown_name(other.site)}, whose plan is tested first."
        return {"testing": former, "spread": other.spread, "why": why}

    def benchmarked_plan(self, found: Benchmarked | None) -> Plan | None:
        """The one that a replay of the app's log found promising, if it can be tested here."""
        if found is None or not found.promising or undated(found.baseline) != undated(self.baseline):
            return None
        agents = tuple(self.baseline if name == found.baseline else name for name in found.plan.agents)
        plan = replace(found.plan, agents=agents).pinned(self.baseline, self.lineup.agents, self.lineup.team)
        return plan if plan.members(self.baseline) <= self.lineup.agents.keys() else None

    def carrying_on(self, last: Release) -> dict[str, Any]:
        """Of a start that takes over from another setup's rollout. A plan that still fits keeps its proof."""
        plan, testing = (each if self.fits(each) else None for each in (last.plan, last.testing))
        fields = self.fields() | {"parent": last.trial, "spread": last.spread, "share": 0.0, "testing": testing}
        if plan is not None:
            last_stage = self.rules.last_stage
            stage = last_stage if last.stage == last.rules.last_stage else min(last.stage, last_stage)
            if plan == testing and stage == last_stage:
                testing = None
            fields |= {"plan": plan, "testing": testing, "stage": stage, "share": self.rules.stages[stage]}
            fields |= {"segments": last.segments, "left_out": last.left_out, "by_hand": last.by_hand}
        former = last.plan or last.testing
        if former is None or self.fits(former):
            return fields | {"why": "The team's settings changed, and the evidence carries over."}
        why = f"The plan is withdrawn, since {', '.join(self.lineup.changed_in(former))} changed or left the team."
        if not last.setup:
            why = "The plan goes back to shadow, since its proof was made under earlier rules."
        if former.members(self.baseline) <= self.lineup.agents.keys():
            fields["testing"] = former.pinned(self.baseline, self.lineup.agents, self.lineup.team)
            why += " It is tested first."
        return fields | {"why": why}


def key_of(release: Release) -> str:
    return _key(release.site, release.control, release.rules, release.setup)


def _key(site: str, baseline: str, rules: RolloutRules, digest: str) -> str:
    return "\n".join((site, baseline, "paired" if rules.paired else "split", digest))
