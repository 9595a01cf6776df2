"""A replay in two stages: every candidate answers a site's first requests, and the hopeful ones the rest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from whonext.benchmark.caller import Caller
from whonext.benchmark.comparison import leading_plans
from whonext.benchmark.estimate import CostEstimate, estimate
from whonext.benchmark.replay.candidates import Candidate, Replies, leader
from whonext.benchmark.replay.playing import Player
from whonext.benchmark.replay.reading import SurveyedLog
from whonext.benchmark.replay.rows import FIRST, ReplayedSite, ReplayRow
from whonext.benchmark.replay.verdicts import Verdict
from whonext.benchmark.survey import SiteSurvey
from whonext.core.records import Benchmarked, Plan
from whonext.core.sites import is_recognised, shown_name
from whonext.stats.table import Outcome, measured

MOST = 0.99  # of a site's cost


class Replay:
    def __init__(self, caller: Caller, log: SurveyedLog, *, own_judge: bool) -> None:
        self.caller, self._log, self._player = caller, log, Player(caller, own_judge=own_judge)
        surveyed = (each for each in log.survey.sites if each.name in log.baselines)
        self._sites = {each.name: ReplayedSite(caller, log, each) for each in surveyed}
        # The sites take turns, so that a run which is cut short has a fair sample of each.
        rows = (row for site in self._sites.values() for unit in site.units for row in unit)
        self.rows = sorted({row.id: row for row in rows}.values(), key=lambda row: row.place)
        self.notes = [*caller.notes, *log.survey.notes, *self._notes()]
        self._replies: dict[str, list[Replies]] = {}  # by site
        self._cascades: dict[str, Plan | None] = {}

    def pending(self) -> list[ReplayRow]:
        self.caller.read_back([row for site in self._sites.values() for unit in site.units for row in unit])
        weights = {self.caller.decisions.member: self.caller.decisions.config.weights}
        for name, site in self._sites.items():
            self._replies[name] = [Replies(unit, weights) for unit in site.units]
            self._shortlist(site)
        return [row for row in self.rows if self._player.is_pending(row)]

    def estimate(self, pending: Sequence[ReplayRow]) -> CostEstimate:
        done = len({row.id for row in self.rows if row.record} - {row.id for row in pending})
        return estimate([*map(self._player.work, pending)], done, self.caller.team, self.notes)

    def play(self, pending: Sequence[ReplayRow], concurrency: int, advance: Callable[[], None]) -> None:
        self.caller.run([row for row in pending if row.place < FIRST], self._player.play, concurrency, advance)
        self.caller.run([row for row in self.pending() if row.place >= FIRST], self._player.play, concurrency, advance)

    def conclude(self) -> dict[str, Any]:
        """Each site's finding is logged too, for review and for the gateway."""
        survey, rules = self._log.survey, self.caller.decisions.settings.rules
        if passed := len([row for row in self.rows if row.judge_passed]):
            self.notes.append(f"The judge gave no verdict that could be read on {passed:,} of the requests.")
        report = {"baseline": next(iter(self._log.baselines.values())), "margin": rules.margin(0)}
        report |= {"chosen_on": 0, "held_out": 0, "agents": self._agents(), "plans": [], "by_type": {}}
        return report | {"months": survey.months, "sites": [*map(self._conclude, survey.sites)]}

    def _shortlist(self, site: ReplayedSite) -> None:
        """By its first requests alone, so that a run which is resumed goes on as it would have."""
        first, margin = self._replies[site.name][:FIRST], self._margin(site)
        alone = [self._candidate(site, Plan((name,)), first) for name in site.candidates]
        hopeful = [x for x in alone if x.may_save and not (x.difference and x.difference.high < -margin)]
        cascade = self._cascades[site.name] = self._cascade(site, first) if len(site.units) > FIRST else None
        if site.is_free_form and not self._player.scores_free_form and (best := leader(hopeful)):
            hopeful = [best]  # people can rate no more
        plans = [*(each.plan for each in hopeful), *filter(None, [cascade])]
        wanted = {name for plan in plans for name in plan.members(site.baseline)}
        for row in (row for unit in site.units[FIRST:] for row in unit):
            row.skipped = frozenset(row.agents.keys() - wanted)

    def _cascade(self, site: ReplayedSite, first: Sequence[Replies]) -> Plan | None:
        """The best plan of several agents, where answers can be compared."""
        table = [unit.comparisons[0] for unit in first if unit.agents >= {site.baseline, *site.candidates}]
        if site.is_free_form or len(table) < FIRST / 2:
            return None
        names, price = [site.baseline, *site.candidates], self.caller.terms.tradeoff.per_dollar
        plans = leading_plans(table, self.caller.team, names, site.baseline, self._margin(site), price)
        return next((plan for plan in plans if len(plan.agents) > 1), None)

    def _conclude(self, surveyed: SiteSurvey) -> dict[str, Any]:
        survey, site = self._log.survey, self._sites.get(surveyed.name)
        bill = sum(each.cost for each in survey.sites)
        monthly = surveyed.cost / survey.months if survey.months else None
        row: dict[str, Any] = {"name": shown_name(surveyed.name), "baseline": self._log.baselines.get(surveyed.name)}
        row |= {"calls": surveyed.calls, "cost": surveyed.cost, "monthly_cost": monthly}
        row |= {"bill_share": surveyed.cost / bill if bill else None}
        row |= dict.fromkeys(("plan", "basis", "agreement", "difference", "saving", "monthly_saving", "margin"))
        row |= {"agents": [], "verdict": Verdict.UNTESTED.value, "judge_alone": False, "rows": 0, "ratings": 0}
        row |= {"waiting": 0, "candidates": []}
        if site is None:
            return row
        replies = self._replies[site.name]
        candidates = [self._candidate(site, Plan((name,)), replies) for name in site.candidates]
        if (cascade := self._cascades[site.name]) is not None:  # it was chosen on the first
            candidates.append(self._candidate(site, cascade, replies[FIRST:]))
        row |= {"margin": self._margin(site), "candidates": [each.report() for each in candidates]}
        if (best := leader(candidates)) is None:
            return row
        row |= best.report()
        if not is_recognised(site.name):  # the gateway never moves it, so it saves nothing and is not worth rating
            return row | {"saving": None}
        share = self._log.shares[site.name]
        row["saving"] = row["saving"] and {end: share * value for end, value in row["saving"].items()}
        saving = None if monthly is None or best.saving is None else monthly * share * best.saving
        return row | {"monthly_saving": saving, "waiting": self._leave(site, best, saving)}

    def _leave(self, site: ReplayedSite, best: Candidate, monthly_saving: float | None) -> int:
        """Logs what was found, and gives the number of pairs that people can rate."""
        decisions, records = self.caller.decisions, {row.id: row.record for unit in site.units for row in unit}
        ratable = {id for id, record in records.items() if record and any(x.messages for x in record.shadows.values())}
        found = Benchmarked(
            member=decisions.member,
            time=decisions.clock(),
            site=site.name,
            baseline=site.baseline,
            plan=best.plan,
            promising=best.verdict is Verdict.PROMISING,
            spread=best.spread,
            margin=self._margin(site),
            monthly_saving=monthly_saving or 0.0,
            pairs={id: steps for id, steps in best.to_rate().items() if id in ratable},
            since=min(record.episode.time for record in records.values() if record),
        )
        decisions.releases.take_up(found, site.terms.setup)
        return len(found.pairs)

    def _agents(self) -> list[dict[str, Any]]:
        """Over every site's first requests, which all of them were asked."""
        ours, theirs = dict[str, dict[str, Outcome]](), dict[str, Outcome]()
        for site in self._sites.values():
            for name in site.candidates:
                candidate = self._candidate(site, Plan((name,)), self._replies[site.name][:FIRST])
                theirs |= candidate.theirs
                ours.setdefault(site.baseline, {}).update(candidate.theirs)
                ours.setdefault(name, {}).update(candidate.ours)
        return [{"name": name, **measured(x, x if x == theirs else theirs)} for name, x in ours.items() if x]

    def _candidate(self, site: ReplayedSite, plan: Plan, units: Sequence[Replies]) -> Candidate:
        return Candidate(plan, site.baseline, units, self.caller.team.clients, self._margin(site))

    def _margin(self, site: ReplayedSite) -> float:
        """The one that earns a plan its first traffic."""
        return (site.terms.setup or self.caller.decisions.settings).rules.margin(0)

    def _notes(self) -> Iterator[str]:
        clients = self.caller.team.clients
        asked = ((name, row) for row in self.rows for name in row.unasked)
        unfit = Counter((name, why) for name, row in asked if (why := clients[name].unfit(row.task)))
        for name in dict.fromkeys(name for name, _ in unfit):
            own = Counter({why: rows for (agent, why), rows in unfit.items() if agent == name})
            yield f"{name} can't be sent {own.total():,} of the requests. The usual cause: {own.most_common(1)[0][0]}."
        for each in self._log.survey.sites:
            site, name = self._sites.get(each.name), shown_name(each.name)
            if site is None:
                yield f"{name} is not replayed, since no agent stands for its model ({each.model or 'none'})."
            elif not site.candidates:
                yield f"{name} is not replayed, since no other agent can stand in for {site.baseline}."
            elif not is_recognised(each.name):
                yield f"{name} is all the prompts that are too rare to be a site. The gateway never moves those."
            elif (share := self._log.shares[each.name]) < MOST:
                yield f"{name} has several models. Only {site.baseline}'s calls are tested, {share:.0%} of its cost."
        models = dict.fromkeys(row.call.model for row in self.rows)
        yield from filter(None, map(self._log.models.doubt_about, models))
        if not any(site.terms.is_shadowed for site in self._sites.values()):
            yield "The gateway will test none of these plans until you set a baseline and shadow = true."
        if unanswered := len([row for row in self.rows if not row.logged]):
            yield f"The log has no reply to {unanswered:,} of the requests, so the baseline is asked those too."
