"""Every interface's money, against a provider's own bill."""

import csv
import json
import random
import re
from contextlib import closing
from datetime import UTC, datetime
from itertools import product
from urllib.parse import urlencode

import msgspec
import pytest
from typer.testing import CliRunner

from tests.fakes.provider import Turn
from tests.server.gateways import OnThread
from tests.stage import Clock
from whonext import Agent, Judge, Log, Team
from whonext.cli import app
from whonext.reports.filters import Filters
from whonext.reports.views import DashboardService

START = 1_700_000_000
PRICES = {"large": 20, "small": 2, "judge": 1}  # dollars for a million tokens
TOKENS = {("triage", "short"): 100, ("triage", "long"): 900, ("summary", "long"): 5000}


def near(amount):
    return pytest.approx(amount, rel=1e-9, abs=1e-9)


class App:
    """Two sites are proven, rolled back and resumed, with a judge, failed calls, named agents and a benchmark."""

    def __init__(self, fake, store):
        def agent(name):
            price = {"input": PRICES[name], "output": PRICES[name]}
            return Agent(name, model=f"openai:{name}", base_url=fake.openai_url, price=price)

        self.fake, self.clock, self.rng, self.charges = fake, Clock(float(START)), random.Random(0), []
        fake.respond, self.tokens = self.respond, 100
        settings = {"baseline": "large", "shadow": True, "compare": "number", "seed": 0, "clock": self.clock}
        self.team = Team(
            [agent("large"), agent("small")], store=store, judge=Judge(agent("judge"), sample=0.2), **settings
        )
        self.team.benchmark([{"text": f"Add {n}", "expected": 4, "task_type": "long"} for n in range(10)])
        self.note(None, "long", set(), 0.0)
        self.play(420)
        self.team.releases.rollback()
        self.play(20)
        self.team.releases.resume()
        self.play(30)

    def respond(self, request):
        if request.model == "judge":
            return Turn('{"quality": 1}', input_tokens=300, output_tokens=5)
        is_empty = request.model == "small" and request.prompt.endswith("!")
        return Turn("" if is_empty else "It is 4.", input_tokens=self.tokens, output_tokens=10)

    def play(self, tasks):
        for _ in range(tasks):
            self.clock.now += self.rng.randint(1, 900)
            (site, task_type), self.tokens = self.rng.choice([*TOKENS.items()])
            named = "small" if self.rng.random() < 0.03 else None
            text = f"Task {self.clock.now}{'!' if not named and self.rng.random() < 0.02 else ''}"
            result = self.team.run(text, task_type, site=site, agent=named)
            self.team.flush()
            alone = PRICES[named or "large"] * (self.tokens + 10) / 1e6
            self.note(site, task_type, {step.agent for step in result.steps}, alone)

    def note(self, site, task_type, agents, alone):
        billed = sum(PRICES[call.model] * (read + written) / 1e6 for call, read, written in self.fake.ledger)
        self.fake.ledger.clear()
        self.charges.append((self.clock.now, site, task_type, agents, billed, alone))

    def bill(self, filters, only=None):
        """What was spent, and what was saved."""
        admitted = [
            (billed, alone - billed)
            for time, site, task_type, agents, billed, alone in self.charges
            if filters.covers(time) and filters.task_type in (None, task_type) and only in (None, site)
            if filters.agent is None or filters.agent in agents
        ]
        spent, saved = map(sum, zip(*admitted, strict=True))
        return near(spent), None if filters.agent else near(saved)


def money_in(summary):
    money = msgspec.to_builtins(summary)["money"]
    return money["spent"], money["saved"] and money["saved"]["mean"]


def saved_in(release):
    return release["evidence"]["saved"]["mean"]


@pytest.mark.parametrize("where", ["path", "postgres"])
def test_every_interface_has_the_providers_bill(where, request, fake, tmp_path):
    def command(*arguments):
        done = CliRunner().invoke(app, [*map(str, arguments), "--store", str(store)])
        assert done.exit_code == 0, done.output
        return done

    store = request.getfixturevalue(where)
    played = App(fake, store)
    whole, team = played.bill(Filters()), played.team
    assert {"promote", "rollback"} <= {change["reason"] for change in team.releases.history()}
    with closing(DashboardService(store)) as board, Log(store) as log:
        served = OnThread(team, board=board)
        request.addfinalizer(served.stop)
        for reader in (team, log):
            health = reader.health()
            assert (health["spent"], saved_in(health["release"])) == whole
            assert health["judge"]["spent"] > 0 < health["spent_on_shadow"]
            for row in reader.sites():
                assert (row["spent"], row["saved"]["mean"]) == played.bill(Filters(), row["name"])
                assert saved_in(reader.releases.current(row["name"])) == row["saved"]["mean"]
                assert served.metric("site_spent_dollars_total", site=row["name"]) == row["spent"]
        status = json.loads(command("status", "--json").stdout)
        assert money_in(status["summary"]) == whole
        assert (served.metric("spent_dollars_total"), served.metric("saved_dollars", estimate="mean")) == whole
        releases = (
            status["release"],
            json.loads(command("release", "--json").stdout),
            served.send("/v1/status").json["release"],
        )
        assert [*map(saved_in, releases)] == [whole[1]] * 3

        early, late = int(played.charges[77][0]), int(played.charges[401][0])
        periods = (early, None), (early + 1, late)
        cases = [((None, None), None, None), ((None, late), "long", None), *product(periods, ["long"], [None, "small"])]
        cases += [(periods[0], None, None), (periods[1], None, "small")]
        for number, ((since, until), task_type, agent) in enumerate(cases):
            filters = Filters(since, until, task_type, agent)
            bill, given = played.bill(filters), {"since": since, "until": until, "task_type": task_type, "agent": agent}
            assert money_in(team.summary(filters)) == money_in(log.summary(filters)) == bill
            for row in log.summary(filters).sites:
                assert (row.spent, row.saved) == played.bill(filters, row.name)
            query = urlencode({name: value for name, value in given.items() if value} | {"member": team.name})
            overview = served.send(f"/dashboard/api/views/overview?{query}").json
            assert (money_in(overview["summary"]), overview["totals"]["spent"]) == (bill, bill[0])

            flags = {"--since": since and typed(since), "--until": until and typed(until - 1)}
            flags = [
                part for pair in (flags | {"--type": task_type, "--agent": agent}).items() if pair[1] for part in pair
            ]
            command("report", *flags, "--out", page := tmp_path / f"{number}.html")
            held = json.loads(re.search(r'id="report">(.*?)</script>', page.read_text(encoding="utf-8"))[1])
            assert money_in(held["views"][team.name]["overview"]["summary"]) == bill
            told = command("export", *flags, "--out", sheet := tmp_path / f"{number}.csv").stderr
            rows = csv.DictReader(sheet.read_text(encoding="utf-8-sig").splitlines())
            in_rows = sum(float(row[name]) for row in rows for name in ("cost", "judge_cost", "shadow_cost"))
            benchmark = played.charges[0][4] if since is None and agent is None else 0.0
            assert (in_rows + benchmark, "the bill is" in told) == (bill[0], bool(benchmark))


def typed(time):
    return datetime.fromtimestamp(time, UTC).isoformat()
