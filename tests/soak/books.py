"""What must be true of the store after the run, by the clients' record and the provider's ledger."""

import csv
import itertools
import json
import sqlite3
import sys
import time
from collections import Counter, defaultdict
from contextlib import closing

import pytest
from typer.testing import CliRunner

from tests.soak.providers import name_in
from whonext import Log, copy_store, load_team
from whonext.cli import app
from whonext.core.records import CorruptEntry, Episode, Feedback, JudgeCall, Shadow
from whonext.core.sites import shown_name
from whonext.learning.journal import Journal
from whonext.policies import make_policy
from whonext.policies.rule import Random
from whonext.reports.filters import Filters

DUST = 1e-9  # dollars
EXPIRED = 160  # seconds, by when every reservation has expired
STANDING = ("tasks", "spent", "saved", "baseline", "plan", "testing", "share", "compare", "state", "cause")  # of a site


def entries(location, kind=None):
    with Log(location) as log:
        return [entry for _, entry in log.store.read("default", 0, sys.maxsize, kind)]


def _standings(sites):
    return {row["name"]: {field: row[field] for field in STANDING} for row in sites}


class Listener(Random):
    """A policy that only notes the scores that it is taught of replies that were served."""

    def __init__(self):
        self.taught = []

    def learn_labels(self, episode, labels):
        self.taught += [(episode.id, label.value) for label in labels if label.step == episode.returned]


class Books:
    def __init__(self, location, folder):
        """`folder` has the config, and gets a copy of the store with no snapshots, from which to rebuild."""
        self._location, self._config, self._bare = location, folder / "whonext.toml", folder / "bare.db"
        copy_store(location, self._bare)
        with closing(sqlite3.connect(self._bare)) as bare, bare:
            self.snapshots = bare.execute("DELETE FROM snapshots").rowcount
        self._entries = entries(location)
        with load_team(self._config, clock=lambda: time.time() + EXPIRED) as later:
            self.health = later.health()
        assert not any(isinstance(entry, CorruptEntry) for entry in self._entries)
        episodes = [entry for entry in self._entries if isinstance(entry, Episode)]
        self.episodes = {episode.id: episode for episode in episodes}
        assert len(self.episodes) == len(episodes) == self.health["episodes"], "a request was logged twice"
        self.shadows = [entry for entry in self._entries if isinstance(entry, Shadow)]
        assert len({shadow.id for shadow in self.shadows}) == len(self.shadows), "a task was shadowed twice"
        self.verdicts = [entry for entry in self._entries if isinstance(entry, JudgeCall) and entry.id in self.episodes]
        first = {each.run.asked: each.text for each in episodes if each.run and each.text}  # a run stores it once
        self._texts = {each.id: each.text or first[each.run.asked] for each in episodes}
        self.names = {id: name_in(text) for id, text in self._texts.items()}  # of tasks, by episode

    def check_requests(self, clients, may_be_lost):
        """A reply that a client got is in the log and can be scored, unless it died in a worker's memory."""
        assert Counter(self.names.values()) <= clients.asked
        unlogged = clients.answered.keys() - self.episodes.keys()
        assert {clients.answered[id] for id in unlogged} <= may_be_lost
        replied = {self.names[id] for id, episode in self.episodes.items() if episode.returned is not None}
        for owed in clients.owed:
            assert owed.about["id"] in unlogged if "id" in owed.about else owed.name not in replied, owed
        return unlogged

    def check_runs(self, completed, may_be_lost):
        """Whichever workers took its calls, a run is one run, and nothing else is one."""
        keys = defaultdict(list)
        for id, episode in self.episodes.items():
            keys[self.names[id]].append(episode.run and episode.run.key)
        for task in completed:
            if task.name not in may_be_lost:
                assert len(set(keys[task.name])) == 1, task
                assert bool(keys[task.name][0]) == (task.named or bool(task.results)), task
        calls, runs = [each for each in self.episodes.values() if each.run], self.health["runs"]
        assert runs["count"] == len({each.run.key for each in calls})
        assert runs["count"] * runs["mean_cost"] == pytest.approx(sum(each.cost for each in calls), abs=DUST)

    def check_scores(self, acknowledged):
        """A run's score, like any other task's, is logged once and learned once."""
        logged = defaultdict(list)
        for entry in self._entries:
            if isinstance(entry, Feedback):
                logged[self.names[entry.id]].append(entry.score)
        assert logged == acknowledged
        final = {name: scores[-1] for name, scores in acknowledged.items()}
        assert self.health["rated"] == len(final)
        assert self.health["mean_score"] * len(final) == pytest.approx(sum(final.values()), abs=1e-6)
        with Log(self._bare) as log:
            journal = Journal(log.store, "default", make_policy(Listener(), None), time.time, saves=False)
            listener = journal.replica.catch_up(whole=True).policy.as_given()
        assert sorted((self.names[id], score) for id, score in listener.taught) == sorted(final.items())

    def check_ratings(self, acknowledged):
        """People's, of runs and of replies in review. The two of a pair may be logged in either order."""
        logged = Counter(
            (self.names[entry.id], entry.score)
            for entry in self._entries
            if isinstance(entry, Feedback) and entry.source != "judge"
        )
        assert logged == Counter((name, score) for name, scores in acknowledged.items() for score in scores)

    def check_sites(self, listed):
        """`listed` has each living worker's sites. Returns those of a reader that began at the log's start."""
        with load_team(self._config, store=self._bare) as rebuilt:
            expected = json.loads(json.dumps(rebuilt.sites()))
        for sites in listed:
            assert _standings(sites) == _standings(expected)
        return {row["name"]: row for row in expected}

    def check_reports(self):
        """Each has the dollars of the log, in all, by site and by period."""
        charges = [(each.time, each.id, each.cost) for each in (*self.episodes.values(), *self.shadows, *self.verdicts)]
        total, times = sum(cost for *_, cost in charges), sorted(time for time, *_ in charges)
        by_site = defaultdict(float)
        for _, id, cost in charges:
            by_site[shown_name(self.episodes[id].site)] += cost
        for store in (self._location, self._bare):
            with Log(store) as log:
                summary = log.summary()
                assert (summary.money.spent, summary.bill[-1].spent) == pytest.approx((total, total), abs=DUST)
                assert summary.money.judging == pytest.approx(sum(each.cost for each in self.verdicts), abs=DUST)
                assert {row.name: row.spent for row in summary.sites} == pytest.approx(by_site, abs=DUST)
                assert {row["name"]: row["spent"] for row in log.sites()} == pytest.approx(by_site, abs=DUST)
                cuts = (None, *(times[len(times) * quarter // 4] for quarter in (1, 2, 3)), None)
                periods = [log.summary(Filters(*period)) for period in itertools.pairwise(cuts)]
            assert all(period.money.spent > 0 for period in periods)
            assert sum(period.money.spent for period in periods) == pytest.approx(total, abs=DUST)
            for name, spent in by_site.items():
                parts = (row.spent for period in periods for row in period.sites if row.name == name)
                assert sum(parts) == pytest.approx(spent, abs=DUST), name

        exported = CliRunner().invoke(app, ["export", "--format", "csv", "--no-text", "--store", self._location])
        assert exported.exit_code == 0, exported.output
        rows = csv.DictReader(exported.stdout.splitlines())
        in_rows = sum(float(row[column]) for row in rows for column in ("cost", "judge_cost", "shadow_cost"))
        assert in_rows == pytest.approx(total, abs=DUST)

    def check_learning(self, statuses):
        """`statuses` has what each living worker believed."""
        with load_team(self._config, store=self._bare) as rebuilt, load_team(self._config) as restored:
            assert restored.policy.save() == rebuilt.policy.save()
            expected = json.loads(json.dumps(rebuilt.status()))
        for status in statuses:
            assert status == expected

    def check_spending(self, bills, cap, may_be_lost):
        """Each step, served or in shadow, and each verdict pays one call's bill. Returns the bills that are left."""
        unpaid = defaultdict(list, {call: sorted(costs) for call, costs in bills.items()})
        steps = [(entry.id, step) for entry in (*self.episodes.values(), *self.shadows) for step in entry.steps]
        for verdict in self.verdicts:
            if verdict.cost:
                costs = unpaid[self.names[verdict.id], "judge"]
                assert pytest.approx(verdict.cost, abs=DUST) in costs, verdict
                costs.remove(pytest.approx(verdict.cost, abs=DUST))
        for id, step in sorted(steps, key=lambda each: each[1].estimated):
            costs = unpaid[self.names[id], step.agent]
            if step.estimated:
                assert step.failure or "no-usage" in self._texts[id], (self._texts[id], step)
                del costs[-1:]
            elif step.cost:
                assert pytest.approx(step.cost, abs=DUST) in costs, (self._texts[id], step)
                costs.remove(pytest.approx(step.cost, abs=DUST))
        for figure, costs in {
            "spent": [step.cost for _, step in steps] + [verdict.cost for verdict in self.verdicts],
            "spent_estimated": [step.cost for _, step in steps if step.estimated],
            "spent_on_shadow": [shadow.cost for shadow in self.shadows],
        }.items():
            assert self.health[figure] == pytest.approx(sum(costs), abs=DUST), figure

        missing = {call: sum(costs) for call, costs in unpaid.items() if costs}
        assert {name for name, _ in missing} <= may_be_lost, missing
        lost, budget = sum(missing.values()), self.health["budget"]
        assert lost <= budget["unlogged"] + DUST
        assert budget["reserved"] == 0
        billed = sum(map(sum, bills.values()))
        assert billed <= budget["spent_today"] + DUST
        assert billed <= cap
        return missing
