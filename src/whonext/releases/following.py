"""Which rollout stands for each site in this process's reports and controls."""

from __future__ import annotations

from whonext.core.aliases import REQUESTED
from whonext.core.records import Configuration
from whonext.learning.aggregates.totals import Aggregates
from whonext.rollouts.rollout import Rollout
from whonext.rollouts.setup import Setup

FEW_TASKS = 30
LEFT_BEHIND = 100  # tasks in a row from processes with no baseline, after which no rollout is reported


class Following:
    """Call it while reading the replica."""

    def __init__(self, config: Configuration, setup: Setup | None) -> None:
        self._config = config
        self.setups = {} if setup is None else {setup.site: setup}  # with which this process last served each site

    def pins(self, totals: Aggregates) -> dict[str, str]:
        """The agents that sites are pinned to. The settings have the last word."""
        return {site: pin.candidate for site, pin in totals.rollouts.pins.items()} | self._config.pins

    def baseline(self, totals: Aggregates, site: str) -> str | None:
        """With an upstream provider, it is the model that the site's requests name."""
        traffic, baseline = totals.sites.traffic.get(site), self._config.baseline
        if traffic is None or traffic.baseline is None or baseline is None:
            return None if baseline == REQUESTED else baseline
        return traffic.baseline

    def agents(self, totals: Aggregates, site: str) -> list[str]:
        """That the site can be pinned to, with its baseline first."""
        names = [each.name for each in self._config.profiles if not each.validator]
        if self._config.baseline == REQUESTED:  # a gateway that has just started lists no model until one is named
            names += [name for name, made in totals.calls.items() if made.output_tokens]
        return [*dict.fromkeys(filter(None, (self.baseline(totals, site), *names)))]

    def at(self, totals: Aggregates, site: str) -> Rollout | None:
        """This process's, or with none, the one that served last. It may be the team-wide one.

        The log has a say too, since the process that opened the team last may not be the one that serves.
        """
        rollouts, traffic = totals.rollouts, totals.sites.traffic.get(site)
        if site in self._config.pins or site in rollouts.pins:
            return None
        site = "" if traffic is not None and traffic.team_wide else site
        served = rollouts.outside < LEFT_BEHIND or self._config.baseline is not None
        return rollouts.own(self.setups.get(site)) or (rollouts.latest(site) if served else None)

    def all(self, totals: Aggregates) -> list[Rollout]:
        """Each once, the costliest first. Those that are running come before those that were rolled back."""
        traffic, in_use = totals.sites.traffic, {*self._in_use(totals)}
        names = [name for name in traffic if name or name in in_use]
        names.sort(key=lambda name: (name not in in_use, -traffic[name].spent))
        found = {each.release.trial: each for name in names if (each := self.at(totals, name))}
        return sorted(found.values(), key=lambda each: each.stopped) or [*filter(None, [self.at(totals, "")])]

    def first(self, totals: Aggregates) -> Rollout | None:
        return next(iter(self.all(totals)), None)

    def share(self, totals: Aggregates) -> float | None:
        """Of recent tasks, that plans have. None where all sites have the same."""
        rollouts = {name: self.at(totals, name) for name in self._in_use(totals)}
        shares = {name: 0.0 if each is None else each.release.share for name, each in rollouts.items()}
        weights = {name: totals.sites.weight(name) for name in shares}
        if len({*shares.values()}) < 2 or not any(weights.values()):
            return None
        return sum(weights[name] * share for name, share in shares.items()) / sum(weights.values())

    def _in_use(self, totals: Aggregates) -> list[str]:
        """A site's first tasks come before it is recognised. They count under another name, and are left out."""
        traffic = totals.sites.traffic
        return [name for name, each in traffic.items() if each.tasks > FEW_TASKS] or [*traffic]
