"""The books, on logs whose true sums are known."""

import math
import random
import zlib
from contextlib import closing
from datetime import timedelta
from itertools import pairwise
from typing import NamedTuple
from unittest.mock import ANY

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.stage import Clock
from whonext import Agent, Log, Reply, Team, prune
from whonext.core.records import (
    Assignment,
    BenchmarkRow,
    Configuration,
    Context,
    Dropped,
    Episode,
    JudgeCall,
    Profile,
    Relayed,
    Release,
    RolloutRules,
    RunCall,
    Shadow,
    Step,
)
from whonext.core.sites import Site, Template
from whonext.core.store import DAY
from whonext.core.task import UNTYPED
from whonext.learning.aggregates.books import pages, rules
from whonext.learning.aggregates.books.sums import sums_of
from whonext.learning.aggregates.totals import Aggregates
from whonext.learning.learned import learner_key
from whonext.reports.books import NO_SITE, books_of
from whonext.reports.filters import Filters
from whonext.store import open_store

START = 1_700_000_000.0
SITES, TYPES = {"triage": 1, "summary": 30}, {"short": 1, "long": 7, None: 2}
PRICES = {"large": 0.001, "other": 0.004, "small": 0.0001}


class Charge(NamedTuple):
    time: float
    site: str
    task_type: str
    agents: set
    spent: float
    baseline: float


class Diary:
    """Writes a log, and keeps its true sums. Each agent has a constant cost for each site and type."""

    def __init__(self, seed=0, gap=600):
        self.rng, self.gap, self.now, self.trial = random.Random(seed), gap, START, 0
        self.entries, self.charges, self.prices = [], [], dict(PRICES)
        self.configure()

    def configure(self):
        profiles = tuple(Profile(name, typical_cost=price) for name, price in self.prices.items())
        self.log(Configuration, profiles=profiles, policy={"name": "random"}, baseline="large")

    def log(self, record, **fields):
        self.entries.append(record(member="team", time=self.now, **fields))
        return self.entries[-1]

    def start(self, baseline="large"):
        self.trial, self.baseline = self.trial + 1, baseline
        named = {"kind": "rollout", "reason": "start", "control": baseline, "candidate": "learned", "share": 0.5}
        self.log(Release, serial=self.trial, trial=self.trial, **named)
        for site in SITES:
            for task_type in TYPES:
                self.task(site, task_type, share=0.0)
        return self

    def task(self, site, task_type, share, noise=1.0, named=None, **fields):
        self.now += self.rng.expovariate(1 / self.gap)
        moved, size = self.rng.random() < share, SITES[site] * TYPES[task_type] * noise
        agents = [named or self.baseline]
        if moved and not named:
            agents = self.rng.choice((["small"], ["small"], ["small", self.baseline]))
        episode = self.log(
            Episode,
            id=f"task-{len(self.entries)}",
            context=Context(task_type),
            steps=tuple(Step(name, 1.0, (name,), cost=self.prices[name] * size) for name in agents),
            returned=len(agents) - 1,
            release="caller" if named else "learned" if moved else "baseline",
            assignments=() if named else (Assignment(self.trial, moved, share),),
            rollout=self.trial,
            site=site,
            learn=False,
            **fields,
        )
        self.charge(episode, episode.cost, self.prices[named or self.baseline] * size)
        return episode

    def charge(self, episode, spent, baseline=0.0):
        about = episode.site, episode.context.task_type or UNTYPED, {step.action for step in episode.steps}
        self.charges.append(Charge(episode.time, *about, spent, baseline))

    def play(self, tasks, share=0.8):
        """With every kind of cost. Shadow calls and verdicts are logged a few tasks late."""
        rng, waiting = self.rng, []
        for _ in range(tasks):
            named = "small" if rng.random() < 0.05 else None
            waiting.append(self.task(rng.choice([*SITES]), rng.choice([*TYPES]), share, named=named))
            if len(waiting) > 6:
                self.follow_up(waiting.pop(rng.randrange(len(waiting))))
            if (draw := rng.random()) < 0.03:
                self.log(Relayed, id=f"relayed-{len(self.entries)}", endpoint="embeddings", cost=0.02)
                self.charges.append(Charge(self.now, "/v1/embeddings", UNTYPED, set(), 0.02, 0.02))
            elif draw < 0.05:
                self.log(Dropped, count=1, cost=0.03)
                self.charges.append(Charge(self.now, NO_SITE, UNTYPED, set(), 0.03, 0.03))
            elif draw < 0.08:
                id = f"row-{len(self.entries)}"
                self.log(BenchmarkRow, id=id, context=Context("long"), steps=(), returned=None, learn=False)
                self.log(Shadow, id=id, steps=(Step("small", 1.0, (), cost=0.04),))
                self.log(JudgeCall, id=id, cost=0.01, benchmark=True)
                self.charges.append(Charge(self.now, NO_SITE, "long", set(), 0.05, 0.0))
        return self

    def follow_up(self, episode):
        if self.rng.random() < 0.3:
            self.log(Shadow, id=episode.id, steps=(Step("third", 1.0, (), cost=0.003),), serial=self.trial)
            self.charge(episode, 0.003)
        if self.rng.random() < 0.3:
            self.log(JudgeCall, id=episode.id, cost=0.0007, site=episode.site)
            self.charge(episode, 0.0007)

    def save(self, location):
        with closing(open_store(location)) as store, store.transaction():
            store.append_many(self.entries)
        return location

    def true(self, filters, site=None):
        admitted = [
            each
            for each in self.charges
            if filters.covers(each.time) and filters.task_type in (None, each.task_type) and site in (None, each.site)
            if filters.agent is None or filters.agent in each.agents
        ]
        return sum(each.spent for each in admitted), sum(each.baseline for each in admitted)

    def totals(self):
        totals = Aggregates()
        for position, entry in enumerate(self.entries, 1):
            totals.book(entry, position, None, 0)
        return totals


def books(log, **filters):
    return books_of(log._journal, log.config, log.releases, Filters(**filters))


def near(amount):
    return pytest.approx(amount, rel=1e-9, abs=1e-9)


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    """Two baselines in turn, and a change of price."""
    diary = Diary().start().play(500).start("other").play(300, share=0.95)
    diary.prices["other"] *= 3
    diary.configure()
    diary.start("other").play(400)
    with Log(diary.save(tmp_path_factory.mktemp("books") / "whonext.db")) as log:
        yield diary, log


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    diary = Diary(1).start()
    for _ in range(900):
        diary.task(diary.rng.choice([*SITES]), diary.rng.choice([*TYPES]), 0.9, diary.rng.lognormvariate(0, 1))
    with Log(diary.play(200).save(tmp_path_factory.mktemp("books") / "whonext.db")) as log:
        yield log


times = st.floats(START - DAY, START + 9 * DAY)


@settings(max_examples=60)
@given(
    st.lists(st.none() | times, min_size=2, max_size=2),
    st.sampled_from([None, "short", "long", UNTYPED]),
    st.sampled_from([None, None, *PRICES]),
)
def test_spend_and_saving_are_the_true_ones_under_any_filter(varied, ends, task_type, agent):
    (diary, log), (since, until) = varied, ends if None in ends else sorted(ends)
    filters = {"since": since, "until": until, "task_type": task_type, "agent": agent}
    found = books(log, **filters)
    for site, money in {None: found.total, **found.sites}.items():
        spent, baseline = diary.true(Filters(**filters), site)
        assert money.spent == near(spent)
        if agent:
            assert (money.baseline, money.saved) == (None, None)
        else:
            assert (money.baseline, money.saved.mean) == (near(baseline), near(baseline - spent))
    assert sum(each.spent for each in found.sites.values()) == near(found.total.spent)


def test_a_filter_takes_in_its_first_instant_and_not_its_last(varied):
    diary, log = varied
    for charge in diary.charges[100:140]:
        within = {"since": charge.time, "until": math.nextafter(charge.time, math.inf)}
        assert books(log, **within).total.spent == near(diary.true(Filters(**within))[0]) != 0
        assert books(log, since=charge.time, until=charge.time).total.spent == 0


@settings(max_examples=25)
@given(st.lists(times, max_size=4))
def test_periods_types_and_sites_add_up(noisy, cuts):
    whole = books(noisy)
    periods = [books(noisy, since=since, until=until) for since, until in pairwise([None, *sorted(cuts), None])]
    since = cuts[0] if cuts else None
    types = [books(noisy, since=since, task_type=each or UNTYPED).total for each in TYPES]
    for total, parts in (
        (whole.total, [each.total for each in periods]),
        (whole.total, [money for each in periods for money in each.sites.values()]),
        (books(noisy, since=since).total, types),
    ):
        for name in ("tasks", "spent", "shadowing", "judging", "benchmarks", "baseline"):
            assert sum(getattr(each, name) for each in parts) == near(getattr(total, name))
        assert sum(each.saved.mean for each in parts) == near(total.saved.mean)


def test_the_chart_runs_from_nothing_to_the_total(varied):
    diary, log = varied
    for filters in ({}, {"since": START + DAY + 1, "until": START + 5 * DAY + 1, "task_type": "long"}):
        found = books(log, **filters)
        first, *_, last = found.bill
        assert (first.spent, last.spent, last.baseline) == (0, near(found.total.spent), near(found.total.baseline))
        assert 30 < len(found.bill) <= pages.PAGES + 1
        assert all(one.time <= other.time and one.spent <= other.spent for one, other in pairwise(found.bill))
        assert filters.get("since", START) <= first.time < last.time <= filters.get("until", diary.now)


def test_the_proof_is_paid_off_when_the_bill_last_fell_below_the_baselines(path):
    diary = Diary(gap=0.1).start()
    for stage in range(2):
        diary.log(Shadow, id=(task := diary.task("summary", "long", 0.0)).id, steps=(Step("third", 1, (), cost=20),))
        diary.charge(task, 20)
        for _ in range(250 + 100 * stage):
            diary.task("summary", "long", 0.9)
    lead, behind_until = 0.0, None
    for charge in diary.charges:
        lead += charge.baseline - charge.spent
        behind_until = charge.time if lead < 0 else behind_until
    with Log(diary.save(path)) as log:
        assert books(log).paid_off == pytest.approx(behind_until, abs=1)
        assert books(log, until=behind_until - 2).paid_off is None
        assert books(log, since=behind_until).paid_off is None  # it was never behind


@pytest.mark.parametrize("where", ["path", "postgres"])
def test_a_pruned_store_keeps_its_totals_and_its_chart(where, request):
    diary = Diary(gap=7200).start().play(900)
    store, horizon = diary.save(request.getfixturevalue(where)), START + 40 * DAY
    with Log(store) as log:
        before = books(log), books(log, task_type="long"), books(log, agent="small")
    assert prune(store, timedelta(seconds=diary.now - horizon), clock=lambda: diary.now).removed > 400
    with Log(store) as log:
        assert (books(log), books(log, task_type="long"), books(log, agent="small")) == before
        for cut in (START + 20.3 * DAY, horizon - 3600, horizon + 3600, horizon + 9.3 * DAY):
            earlier, later = books(log, until=cut).total, books(log, since=cut).total
            assert earlier.spent + later.spent == near(before[0].total.spent)
            least, most = (diary.true(Filters(since=each))[0] for each in (cut + 2 * DAY, cut))
            assert later.spent == near(most) if cut > horizon else least <= later.spent <= most + 1e-9


def test_types_past_the_limit_are_read_from_the_log(path, monkeypatch):
    monkeypatch.setattr(rules, "MAX_TYPES", 2)
    diary = Diary().start().play(150, share=0.0)
    with Log(diary.save(path)) as log:
        for filters in ({"task_type": each or UNTYPED, "since": at} for each in TYPES for at in (None, START + 30_000)):
            assert books(log, **filters).total.spent == near(diary.true(Filters(**filters))[0])


def test_a_site_that_made_room_for_another_stays_in_the_total(path):
    diary = Diary().start().play(100)
    diary.log(Site, name="new", template=Template("shape"), evicts="summary")
    with Log(diary.save(path)) as log:
        found, (spent, baseline) = books(log), diary.true(Filters())
    assert (found.total.saved.mean, "summary" in found.sites) == (near(baseline - spent), False)
    assert found.sites[NO_SITE].spent == near(sum(diary.true(Filters(), site)[0] for site in ("summary", NO_SITE)))


def test_the_books_stay_small(monkeypatch):
    monkeypatch.setattr(pages, "MAX_ROWS", 600)
    sizes, diary = [], Diary(gap=3 * 3600).start()
    for _ in range(2):
        for _ in range(4000):
            diary.task(diary.rng.choice([*SITES]), diary.rng.choice([*TYPES]), 0.8)
        kept = diary.totals().books
        sizes.append(len(msgspec.json.encode(kept)))
        assert sum(len(page.rows) for page in kept.pages) < 650
        assert sums_of(kept).total.row.spent == near(diary.true(Filters())[0])
    assert sizes[1] < 1.2 * sizes[0]


def skewed(diary, number):
    return {"noise": diary.rng.lognormvariate(0, 0.8), "share": 0.9}


def drifting(diary, number):
    return {"noise": (1 + number / 300) * diary.rng.uniform(0.5, 1.5), "share": 0.95 if number > 200 else 0.0}


def by_user(diary, number):
    user = random.Random(f"{diary.charges[0].time} {diary.rng.randrange(100)}")
    return {"noise": user.uniform(0.2, 2), "share": float(user.random() < 0.8), "unit": str(user.random())}


@pytest.mark.parametrize("traffic", [skewed, drifting, by_user])
def test_the_interval_holds_the_true_saving(traffic):
    held, widths = 0, []
    for seed in range(60):
        diary = Diary(seed).start()
        for number in range(700):
            diary.task("triage", "short", **traffic(diary, number))
        saved, (spent, baseline) = sums_of(diary.totals().books).at("triage").saved(), diary.true(Filters(), "triage")
        held += saved["low"] <= baseline - spent <= saved["high"]
        widths.append((saved["high"] - saved["low"]) / baseline)
    assert held >= 54
    assert sorted(widths)[30] < 0.7


def test_a_type_that_the_baseline_never_had_is_priced_by_the_others_and_is_unsure():
    diary = Diary()
    diary.start()
    diary.entries, diary.charges = diary.entries[:2], []
    for _ in range(10):
        diary.task("triage", "long", 1.0)
    unknown = sums_of(diary.totals().books).total.saved()
    assert (unknown["mean"], unknown["low"]) == (0, None)
    for _ in range(10):
        diary.task("triage", "short", 0.0)
    total = sums_of(diary.totals().books).total
    assert total.row.baseline == near(20 * PRICES["large"])
    assert total.saved()["high"] - total.saved()["mean"] > 9 * PRICES["large"]


def test_a_run_is_priced_whole_so_more_calls_save_less():
    diary = Diary().start()
    before = sums_of(diary.totals().books).total.row
    for number in range(200):
        run, moved = RunCall(str(number), str(number), ""), number % 4 > 0
        for call in range(5 if moved else 2):
            task_type = "long" if call else "short"
            diary.task("triage", task_type, float(moved), run=run, after="earlier" if call else None)
    diary.entries[2:8] = []
    total = sums_of(diary.totals().books).total.row
    assert (before.tasks, total.tasks, total.baseline) == (6, 200, near(200 * 8 * PRICES["large"]))


def test_a_task_with_no_reply_saves_nothing_and_a_failure_is_no_sample():
    diary = Diary().start()
    for share in (0.0, 1.0):
        episode = diary.task("triage", "short", share)
        failed = replace(episode.steps[0], cost=0.0, failure="outage")
        diary.entries[-1], diary.charges = replace(episode, steps=(failed,), returned=None), diary.charges[:-1]
    diary.task("triage", "short", 1.0)
    assert sums_of(diary.totals().books).total.row.baseline == near(diary.true(Filters())[1])


def test_requests_that_a_plan_may_not_have_do_not_price_those_that_it_has(path):
    diary = Diary().start()
    diary.entries[1] = replace(diary.entries[1], rules=RolloutRules(stages=(0.0, 0.5, 0.95)), stage=1)
    for _ in range(50):
        diary.task("triage", "short", 0.9)
        left_out = diary.task("triage", "short", 0.0, noise=40)
        diary.entries[-1] = replace(left_out, assignments=())
    with Log(diary.save(path)) as log:
        assert books(log).total.baseline == near(diary.true(Filters())[1])


def test_a_shadow_call_to_the_baseline_prices_its_tasks(path):
    diary = Diary().start()
    diary.entries, diary.charges = diary.entries[:2], []
    tasks = [diary.task("summary", "long", 1.0) for _ in range(10)]
    diary.log(Shadow, id=tasks[3].id, steps=(Step("large", 1.0, (), cost=diary.charges[3].baseline),), serial=1)
    with Log(diary.save(path)) as log:
        assert books(log).total.baseline == near(diary.true(Filters())[1])


def test_a_cached_snapshot_of_format_2_gives_way_to_the_log(path):
    diary = Diary().start().play(100)
    with Log(diary.save(path)) as log:
        learned, whole = log._journal.replica.peek(), books(log)
        saved = msgspec.json.decode(zlib.decompress(learned.save().result()))
        old = saved | {"shape": 2, "tallies": {"team": {"episodes": 106, "spent": whole.total.spent}}}
        body = zlib.compress(msgspec.json.encode(old))
        log.store.save_snapshot("team", learner_key(log.policy), 1, learned.position, body)
    with Log(path) as log:
        assert books(log) == replace(whole, monthly_saving=ANY)


def test_the_forecast_is_what_the_next_days_save(path):
    def agent(name, cost):
        return Agent(name, call=lambda task: Reply("It is 4.", cost=cost), typical_cost=cost)

    def play(tasks):
        for _ in range(tasks):
            clock.now += DAY / 200
            team.run(f"Task {clock.now}")
            team.flush()
        return team.summary()

    clock, agents = Clock(), [agent("large", 0.01), agent("small", 0.003)]
    with Team(agents, store=path, baseline="large", shadow=True, compare="number", seed=0, clock=clock) as team:
        assert play(20).monthly_saving == 0  # a plan under test counts for nothing
        proven = play(780)
        assert proven.monthly_saving == pytest.approx(10 * (play(600).money.saved.mean - proven.money.saved.mean), 0.03)
        team.releases.rollback()
        stopped = play(1)
        assert (stopped.monthly_saving, stopped.money.saved.mean > proven.money.saved.mean) == (0, True)
