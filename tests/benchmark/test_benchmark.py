import json
import random
from collections import Counter

import pytest

from whonext import Agent, ConfigError, InputError, Judge, Reply, Team, Verdict
from whonext.core.errors import CallFailed
from whonext.core.store import EpisodeQuery
from whonext.datasets.tasks import example_of, given_tasks

WRONG_EVERY = {"large": 50, "small": 7, "tiny": 5}
COSTS = {"large": 0.01, "small": 0.001, "tiny": 0.0005}


def sums(count, start=1):
    numbers = range(start, start + count)
    return [{"text": f"7 * {n}", "task_type": "math", "expected": 7 * n, "metadata": {"n": n}} for n in numbers]


def solver(name, calls, **settings):
    def call(task):
        calls[name, task.text] += 1
        n = task.metadata["n"]
        return Reply(str(7 * n + (n % WRONG_EVERY[name] == 0) * len(name * WRONG_EVERY[name])), cost=COSTS[name])

    return Agent(name, call=call, **{"typical_cost": COSTS[name], "max_cost": 2 * COSTS[name]} | settings)


@pytest.fixture
def calls():
    return Counter()


@pytest.fixture
def make(calls, tmp_path):
    def make(names=tuple(COSTS), more=(), **settings):
        defaults = {"store": tmp_path / "log.db", "compare": "number", "seed": 0}
        return Team([*(solver(name, calls) for name in names), *more], **defaults | settings)

    return make


def named(report):
    return {each["name"]: each for each in report["agents"]}


def saying(name, text):
    return Agent(name, call=lambda task: text, typical_cost=0.001, max_cost=0.001)


def test_agents_are_measured_on_all_rows_and_plans_on_half(make):
    with make(baseline="large") as team:
        report = team.benchmark(sums(350))
    agents, plan = named(report), report["plans"][0]
    assert {name: each["score"] for name, each in agents.items()} == pytest.approx(
        {name: 1 - 1 / every for name, every in WRONG_EVERY.items()}
    )
    gap = agents["small"]["difference"]
    assert gap["low"] < gap["mean"] == pytest.approx(1 / 50 - 1 / 7)
    assert gap["mean"] < gap["high"] < 0
    assert agents["small"]["saving"]["mean"] == pytest.approx(0.9)
    assert (plan["agents"], plan["rows"], report["chosen_on"]) == (["tiny", "small", "large"], 175, 175)
    assert plan["difference"]["mean"] == 0 > plan["difference"]["low"]
    assert plan["saving"]["low"] > 0.4
    assert json.loads(json.dumps(report)) == report


def test_the_chosen_plans_interval_covers_the_truth_though_it_won_by_luck():
    def covered(seed):
        rng = random.Random(seed)
        agents = [
            Agent(f"a{n}", call=lambda task: str(rng.random() < 0.7), typical_cost=0.001 if n else 0.01, timeout=None)
            for n in range(6)
        ]
        with Team(agents, store=":memory:", baseline="a0", seed=0, learn=False) as team:
            plans = team.benchmark([{"text": str(n), "task_type": "t", "expected": True} for n in range(40)])["plans"]
        return [each["difference"]["low"] <= 0 <= each["difference"]["high"] for each in plans[:1]]

    found = [each for seed in range(15) for each in covered(seed)]
    assert sum(found) >= len(found) - 2 >= 8


def test_nothing_is_paid_for_or_learned_twice(make, calls):
    with make() as team:
        first, learned = team.benchmark(sums(30) + sums(5)), team.policy.save()
    with make() as team:
        again = team.benchmark(sums(30)[::-1], confirm=pytest.fail)
        assert team.policy.save() == learned
    assert set(calls.values()) == {1}
    assert (again["spent"], again["cost"], again["agents"]) == (0, pytest.approx(30 * 0.0115), first["agents"])


def test_only_new_rows_and_new_agents_are_asked(make, calls):
    with make(["large", "small"]) as team:
        team.benchmark(sums(30))
    seen = []
    with make() as team:
        report = team.benchmark(sums(35), confirm=lambda estimate: not seen.append(estimate))
    assert set(calls.values()) == {1}
    assert (seen[0].calls, seen[0].cost) == (45, pytest.approx(report["spent"]))
    assert (named(report)["tiny"]["score"], named(report)["tiny"]["agreement"]) == (0.8, 0.8)


def test_an_estimate_that_is_declined_spends_nothing(make, calls):
    with make() as team:
        report = team.benchmark(sums(3), confirm=lambda estimate: False)
    assert (report["left"], report["spent"], calls) == (3, 0, {})


@pytest.mark.parametrize("concurrency", [1, 8])
def test_a_limit_holds_with_the_judge_and_resuming_finishes(make, calls, concurrency):
    def judge(task, reply):
        return Verdict(reply.text == task.metadata["reference"], 0.004)

    judge.max_cost = 0.004
    tasks = [{"text": f"7 * {n}", "reference": str(7 * n), "metadata": {"n": n}} for n in range(1, 21)]
    rng, left = random.Random(concurrency), 1
    with make(judge=judge) as team:
        while left:
            before, limit = team.health()["spent"], rng.uniform(0.02, 0.08)
            report = team.benchmark(tasks, limit=limit, concurrency=concurrency)
            assert 0 < team.health()["spent"] - before <= limit + 1e-9
            left = report["left"]
            assert not left or "limit" in report["stopped"]
    assert set(calls.values()) == {1}
    assert (named(report)["tiny"]["score"], named(report)["tiny"]["unscored"]) == (0.8, 0)


def test_daily_cap_holds(make):
    with make(daily_cap=0.1) as team:
        report = team.benchmark(sums(30), concurrency=4)
        assert 0.05 < team.health()["budget"]["spent_today"] <= 0.1
    assert "daily_cap" in report["stopped"]


def test_a_limit_needs_worst_cases(make, calls):
    with make(more=[Agent("open", call=str)]) as team, pytest.raises(ConfigError, match=r"'open'.*max_cost"):
        team.benchmark(sums(3), limit=1)
    assert not calls


def test_a_limit_bounds_a_models_reply_and_a_rate_limit_is_waited_out(fake, monkeypatch):
    monkeypatch.setenv("KEY", "not-a-real-key")
    price, refusals = {"input": 1, "output": 4}, [CallFailed("rate_limit", "slow down", retry_after=0.01)]

    def busy(task):
        if refusals:
            raise refusals.pop()
        return "7"

    fake.respond = lambda request: "7"
    model = Agent("model", model="openai:gpt-4o-mini", base_url=fake.openai_url, api_key_env="KEY", price=price)
    with Team([model, Agent("busy", call=busy, max_cost=0)], store=":memory:") as team:
        assert team.benchmark(sums(1), limit=0.01)["left"] == 1  # 4,096 tokens could cost more
        report = team.benchmark(sums(1), limit=0.02)
    assert [each["score"] for each in report["agents"]] == [1, 1]


def test_side_effects_and_tools_are_never_run(make):
    def send():
        """Sends."""

    tooled = Agent("tooled", model="openai:x", base_url="http://127.0.0.1:9", price={"hour": 0}, tools=[send])
    with make(more=[Agent("acts", call=pytest.fail, side_effects=True), tooled], baseline="acts") as team:
        report = team.benchmark(sums(5))
        assert {each["agent"] for each in team.usage() if each["calls"]} == named(report).keys() == COSTS.keys()
    assert "acts, tooled" in report["notes"][0]


def test_a_failure_is_tried_again_and_only_the_agents_own_scores_zero(make):
    trouble = {"7 * 1": CallFailed("outage", "down"), "7 * 2": ValueError("a bug")}

    def flaky(task):
        if task.text in trouble:
            raise trouble.pop(task.text)
        return str(7 * task.metadata["n"])

    with make(["large"], [Agent("flaky", call=flaky)]) as team:
        first, second = team.benchmark(sums(5)), team.benchmark(sums(5))
    assert (first["left"], named(first)["flaky"]["rows"], named(first)["flaky"]["score"]) == (2, 4, 0.75)
    assert (second["left"], named(second)["flaky"]["score"], second["failures"]) == (0, 1, {})


def judging(asked):
    def call(task):
        material = json.loads(task.text.split("\n\n")[1])
        asked.append(material)
        right = material["reference"].split()[-1]
        return json.dumps({key: {"quality": int(right in text)} for key, text in material["replies"].items()})

    return Judge(Agent("judge", call=call), rubric="It agrees with the reference.", sample=0)


@pytest.mark.parametrize("judge_comes_late", [False, True])
def test_a_paraphrase_can_be_right(make, judge_comes_late):
    agents = [saying("same", "It is in Paris"), saying("other", "Paris has it"), saying("wrong", "Lyon has it")]
    tasks, asked = [{"text": "Where is the Louvre?", "expected": "It is in Paris"}], []
    if judge_comes_late:
        with make([], agents, compare=None) as team:
            assert named(team.benchmark(tasks))["other"]["score"] == 0
    with make([], agents, compare=None, judge=judging(asked)) as team:
        team.benchmark(tasks)
        report = team.benchmark(tasks)
    assert {name: each["score"] for name, each in named(report).items()} == {"same": 1, "other": 1, "wrong": 0}
    assert [sorted(each["replies"].values()) for each in asked] == [["Lyon has it", "Paris has it"]]


def test_an_old_log_gives_the_conversation_and_hides_the_reference(make):
    seen = []
    said = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "6 × 7?"}]
    line = {"messages": [*said, {"role": "assistant", "content": "The answer is 42."}]}
    with make([], [Agent("right", call=lambda task: seen.append(task) or "42"), saying("wrong", "41")]) as team:
        report = team.benchmark([line])
    assert [(task.request, task.metadata) for task in seen] == [({"messages": said}, {})]
    assert [each["score"] for each in report["agents"]] == [1, 0]


def test_a_scorer_that_passes_is_not_paid_again(make):
    with make(scorer=lambda task, reply: Verdict(None, 0.01)) as team:
        reports = [team.benchmark([{"text": "7 * 1", "metadata": {"n": 1}}]) for _ in range(2)]
    assert [(each["left"], each["spent"] > 0) for each in reports] == [(0, True), (0, False)]


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ([], "one or more"),
        ({"text": "Hi"}, "one or more"),
        ([*sums(1), {"expected": 1}], "task 2: there is no"),
        ([{"text": "Hi", "metadata": 3}], "task 1: .* metadata"),
        ([{"text": "Hi", "expected": "x", "match": "numeric"}], "task 1: a numeric match"),
        (["Hi"], "neither scored nor compared"),
    ],
)
def test_bad_tasks_are_refused_before_any_call(make, calls, tasks, message):
    with make(compare=None) as team, pytest.raises(InputError, match=message):
        team.benchmark(tasks)
    assert not calls


def test_it_warm_starts_the_team(make):
    with make(["tiny", "large"], compare=None, answer_value=10, explore=False) as team:
        assert team.run("7 * 1", "math", metadata={"n": 1}).agent == "tiny"
        team.benchmark(sums(100))
        assert team.run("7 * 1", "math", metadata={"n": 1}).agent == "large"


def test_rows_choose_a_plan_and_are_neither_evidence_nor_traffic(make):
    tasks = sums(300)
    with make(baseline="large", shadow=True) as team:
        before = team.releases.current()
        report = team.benchmark(tasks)
        health = team.health()
        after = team.releases.current()
        assert after["evidence"].pop("saved")["mean"] == pytest.approx(-team.health()["spent"])
        del before["evidence"]["saved"]
        assert after == before
        assert (health["episodes"], health["rated"], health["spent"]) == (0, 0, pytest.approx(report["spent"]))
        assert team.store.episodes(EpisodeQuery(team.name), 0, 10**9, 10) == team.review() == []
        rerun = team.run("7 * 1", "math", metadata={"n": 1}, expected=7, example=example_of(given_tasks(tasks)[0]))
        assert (team.episode(rerun.id).assignments, team.episode(rerun.id).repeat) == ((), True)
        team.run("7 * 1001", "math", metadata={"n": 1001})
        team.flush()
        assert "propose" in [change["reason"] for change in team.releases.history()]
        assert team.releases.current()["share"] == 0


def test_no_text_is_stored_if_so_asked(make, tmp_path):
    with make(store_text=False) as team:
        assert named(team.benchmark(sums(10)))["tiny"]["score"] == 0.8
        assert team.benchmark(sums(10), confirm=pytest.fail)["left"] == 0
        assert "7 * " not in repr(team.store.read(team.name, 0, 1000))


def test_the_page_escapes_names_and_replaces_only_a_report(make, tmp_path):
    page, mine = tmp_path / "report.html", tmp_path / "mine.html"
    mine.write_text("mine")
    tasks = [task | {"task_type": f"<i>{n % 2}"} for n, task in enumerate(sums(30))]
    with make(more=[saying("<script>", "7")], name="<b>team") as team:
        with pytest.raises(InputError, match="left as it is"):
            team.benchmark(tasks, html=mine, confirm=pytest.fail)
        for _ in range(2):
            team.benchmark(tasks, html=page)
    text = page.read_text()
    assert [part for part in ("<script", "<i>", "<b>team", "7 * ", "http:") if part in text] == []
    assert all(part in text for part in ("&lt;script&gt;", "&lt;i&gt;1", "proves nothing about live traffic"))
