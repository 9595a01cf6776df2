"""Shadow calls, and the paired proof that they feed, through the public API."""

import asyncio
import json
import random
import threading
import time
from collections import Counter
from datetime import timedelta

import pytest

from tests.fakes.provider import Turn
from tests.stage import Clock, model
from whonext import Agent, CallFailed, ConfigError, InputError, Judge, Log, Reply, Team, prune

COSTS = {"large": 0.01, "small": 0.001, "medium": 0.002, "tiny": 0.0005}


class World:
    """Agents that give the right answer with some chance, and otherwise a wrong one of their own."""

    def __init__(self, **skill):
        self.skill, self.calls, self.tasks = skill or {"large": 0.97, "small": 0.97}, Counter(), 0

    def answer(self, name, number):
        return "right" if random.Random(f"{name}/{number}").random() < self.skill[name] else f"wrong by {name}"

    def agent(self, name, *, comparable=True, **settings):
        def call(task):
            self.calls[name] += 1
            answer = self.answer(name, task.metadata["number"])
            if comparable:
                return Reply(answer, answer, cost=COSTS[name])
            return Reply(f"{answer}, as {name} would put it in a whole sentence", cost=COSTS[name])

        return Agent(name, call=call, **{"typical_cost": COSTS[name], "timeout": None, **settings})

    def team(self, agents=None, **settings):
        settings = {"store": ":memory:", "seed": 0, "baseline": "large", "shadow": True, **settings}
        return Team(agents or [self.agent(name) for name in self.skill], **settings)

    def play(self, team, tasks, *, rate=True, until=None, **options):
        results = []
        for _ in range(tasks):
            self.tasks += 1
            results.append(team.run(f"task {self.tasks}", "work", metadata={"number": self.tasks}, **options))
            team.flush()
            if rate:
                settle(team)
            if until and self.tasks % 10 == 0 and until(team.releases.current()):
                break
        return results


def settle(team):
    for item in team.review():
        for reply in item.replies:
            team.feedback(item.id, reply.text == "right", step=reply.step)


def is_full(release):
    return release["share"] == 0.95


def paired(team):
    return team.releases.current()["evidence"]["paired"]


def test_the_baseline_serves_until_a_plan_is_proven_and_then_only_that_plan_does(path):
    world = World(large=0.97, small=0.9, medium=0.9, tiny=0.3)
    team = world.team(store=path)
    early = world.play(team, 150)
    assert {(each.agent, each.release, each.cost) for each in early} == {("large", "baseline", 0.01)}
    assert team.health()["release"]["share"] == 0
    assert team.health()["release"]["evidence"]["saved"]["mean"] == pytest.approx(-team.health()["spent_on_shadow"])
    world.play(team, 1500, until=is_full)
    assert team.releases.current()["plan"]["agents"] == ["small", "medium", "large"]
    later = [each for each in world.play(team, 600) if each.release == "learned"]
    assert len(later) > 540
    assert {tuple(step.agent for step in each.steps) for each in later} == {
        ("small", "medium"),
        ("small", "medium", "large"),
    }
    assert world.calls["tiny"] < 100
    health = team.health()
    assert health["ok"], health["problems"]
    assert health["spent"] == pytest.approx(sum(COSTS[name] * calls for name, calls in world.calls.items()))
    assert health["release"]["evidence"]["saved"]["mean"] == pytest.approx(0.01 * world.tasks - health["spent"])
    assert (health["rated"], team.review()) == (0, [])
    assert Log(path).health()["release"] == health["release"]


def test_review_has_only_the_disagreements_and_a_rating_can_be_corrected():
    world = World(large=0.9, small=0.9)
    team = world.team(policy="fixed:small")
    world.play(team, 60, rate=False)
    items = team.review()
    expected = [n for n in range(1, 61) if world.answer("large", n) != world.answer("small", n)]
    assert [item.text for item in items] == [f"task {n}" for n in expected]
    assert {reply.agent for item in items for reply in item.replies[:1]} == {"large", "small"}
    assert len(team.review(limit=2)) == 2
    steps = {reply.agent: reply.step for reply in items[0].replies}
    team.feedback(items[0].id, 0, step=steps["large"])
    assert len(team.review()) == len(items)
    team.feedback(items[0].id, 1, step=steps["small"])
    assert (len(team.review()), paired(team)["settled"]) == (len(items) - 1, 1)
    assert paired(team)["score"]["mean"] > 0
    team.feedback(items[0].id, 1, step=steps["large"])
    team.feedback(items[0].id, 0, step=steps["small"])
    assert (paired(team)["settled"], paired(team)["score"]["mean"] < 0) == (1, True)
    with pytest.raises(InputError, match="those that did are: 0, 1"):
        team.feedback(items[0].id, 1, step=2)


def test_shadowing_pauses_while_nobody_rates_and_goes_on_once_someone_does():
    world = World(large=0.9, small=0.9)
    team = world.team(policy="fixed:small")
    world.play(team, 600, rate=False)
    calls = world.calls["small"]
    assert calls < 300
    assert team.releases.current()["share"] == 0
    assert any("whonext review" in problem for problem in team.health()["problems"])
    assert team.releases.current()["evidence"]["status"]["cause"] == "needs_ratings"
    world.play(team, 20)
    assert world.calls["small"] > calls


@pytest.mark.parametrize("source", ["expected", "scorer", "judge"])
def test_free_form_replies_are_settled_with_no_person(source):
    world = World(large=0.99, small=1.0)
    settings = {} if source == "expected" else {source: lambda task, reply: reply.text.startswith("right")}
    agents = [world.agent(name, comparable=False) for name in world.skill]
    team = world.team(agents, rollout={"trust_judge": True}, **settings)
    expected = {"expected": "right", "match": "contains"}
    world.play(team, 600, rate=False, until=is_full, **(expected if source == "expected" else {}))
    assert is_full(team.releases.current())
    if source == "judge":  # each reply of a pair is paid for once, and no other
        assert team.health()["judge"]["scored"] == 2 * paired(team)["shadowed"] < world.calls.total()


def test_a_judge_sees_both_replies_blind_and_in_either_order():
    world, asked = World(large=1.0, small=0.0), []

    def judge(task):
        asked.append(task.text)
        material = json.loads(task.text.split("\n\n")[1])
        if "replies" not in material:
            return json.dumps({"quality": 1})
        return json.dumps({key: {"quality": float(text == "good")} for key, text in material["replies"].items()})

    agents = [Agent(name, call=lambda task, text=text: text) for name, text in (("large", "good"), ("small", "bad"))]
    team = world.team(agents, policy="fixed:small", judge=Judge(Agent("judge", call=judge), "It is good."))
    world.play(team, 30, rate=False)
    orders = {tuple(json.loads(text.split("\n\n")[1]).get("replies", {}).values()) for text in asked}
    assert orders == {("good", "bad"), ("bad", "good")}
    assert not any(name in text for text in asked for name in ("large", "small"))
    assert (paired(team)["settled"], paired(team)["score"]["mean"], team.health()["mean_score"]) == (30, -1, None)


def test_nothing_is_spent_on_free_form_replies_that_nobody_could_read():
    world = World()
    team = world.team([world.agent(name, comparable=False) for name in world.skill], store_text=False)
    world.play(team, 20)
    assert world.calls == {"large": 20}
    assert any("store_text off" in problem for problem in team.health()["problems"])


def test_a_task_that_the_proof_does_not_cover_stays_with_the_baseline():
    agents = [Agent(name, call=lambda task: "42", typical_cost=COSTS[name]) for name in ("large", "small")]
    world = World()
    team = world.team(agents, compare={"work": "number"})
    world.play(team, 400, until=is_full)
    assert is_full(team.releases.current())
    assert {team.run("a poem", "poetry").agent for _ in range(40)} == {"large"}


def test_agents_with_side_effects_or_tools_are_never_shadowed(fake):
    def send() -> str:
        raise AssertionError

    world = World(large=1, small=1, tiny=1)
    tooled = model("tooled", fake, tools=[send], side_effects=False, price={"input": 0, "output": 0})
    agents = [world.agent("large"), world.agent("small"), world.agent("tiny", side_effects=True), tooled]
    world.play(world.team(agents), 30)
    assert (world.calls, fake.requests) == ({"large": 30, "small": 30}, [])
    acting = world.team([world.agent("large", side_effects=True), world.agent("small")])
    world.play(acting, 5)
    assert world.calls["small"] == 30
    assert any("no side effects" in problem for problem in acting.health()["problems"])


def test_a_request_does_not_wait_for_shadow_calls_and_closing_does(path):
    release, world = threading.Event(), World()
    slow = Agent("small", call=lambda task: release.wait(30) and Reply("right", "right", cost=0.5))
    team = world.team([world.agent("large"), slow], store=path, seed=None)
    assert team.run("x", "work", metadata={"number": 1}).cost == 0.01
    assert not team.flush(0.1)
    threading.Timer(0.1, release.set).start()
    team.close()
    assert Log(path).health()["spent"] == 0.51


@pytest.mark.parametrize("settings", [{"shadow": {"budget": 0.0205}}, {"daily_cap": 0.46}])
def test_shadow_calls_keep_to_their_budget_and_leave_the_cap_to_live_traffic(settings):
    world = World()
    team = world.team([world.agent(name, max_cost=COSTS[name]) for name in world.skill], **settings)
    world.play(team, 43)
    assert (world.calls["large"], world.calls["small"]) == (43, 20)


def test_a_share_of_the_tasks_can_be_sampled():
    world = World()
    world.play(world.team(shadow={"sample": 0.2}), 200)
    assert 20 < world.calls["small"] < 60


def test_shadow_calls_give_way_while_a_provider_is_rate_limiting():
    world, clock, calls = World(), Clock(), []

    def limited(task):
        calls.append(1)
        raise CallFailed("rate_limit", "slow down", retry_after=60)

    team = world.team([world.agent("large"), Agent("small", call=limited)], policy="fixed:small", clock=clock)
    world.play(team, 10)
    assert (len(calls), paired(team)["tasks"]) == (1, 0)
    clock.now += 61
    world.play(team, 1)
    assert len(calls) == 2


@pytest.mark.parametrize("rated", [True, False])
def test_a_drift_is_caught_on_the_hold_back(rated):
    world = World(large=0.99, small=0.99)
    team = world.team()
    world.play(team, 1000, until=is_full)
    world.skill["small"], start = 0.6, world.tasks
    world.play(team, 2000, rate=rated, until=lambda release: not release["share"])
    assert (team.releases.current()["share"], world.tasks - start < 800) == (0, True)
    assert {each.agent for each in world.play(team, 150, rate=rated)} == {"large"}
    assert team.releases.current()["reason"] == ("rollback" if rated else "widen")


def test_a_new_model_serves_only_once_it_is_proven_too(path):
    world = World(large=0.99, medium=0.99)
    with world.team(store=path) as team:
        world.play(team, 1000, until=is_full)
    world.skill["tiny"] = 1.0
    with world.team(store=path, answer_value=0.02) as team:
        before = world.play(team, 3000, until=lambda release: release["plan"]["agents"] == ["tiny"])
        assert len(before) > 170
        assert "tiny" not in {each.agent for each in before[:-10]}
        assert Counter(each.agent for each in world.play(team, 100))["tiny"] > 85


def test_an_equal_agent_that_makes_other_mistakes_is_tested_and_proven():
    world = World(large=0.9, small=0.9)
    team = world.team(rollout={"margins": [0.06]})
    world.play(team, 2500, until=is_full)
    assert team.releases.current()["plan"]["agents"] == ["small"]


def test_a_plan_that_is_worse_is_given_up():
    world = World(large=0.95, small=0.7)
    team = world.team(policy="fixed:small")
    world.play(team, 400)
    assert (world.calls["small"] < 200, team.releases.current()["testing"]) == (True, None)
    assert "given up" in team.releases.current()["why"]


def test_the_controls_work_in_shadow():
    world = World()
    team = world.team()
    with pytest.raises(InputError, match="no plan is being tested"):
        team.releases.promote()
    with pytest.raises(InputError, match="nothing to resume"):
        team.releases.resume()
    world.play(team, 90)
    assert team.releases.promote()["plan"]["agents"] == ["small"]
    team.releases.rollback()
    calls = world.calls["small"]
    world.play(team, 20)
    assert world.calls["small"] == calls
    assert team.releases.resume()["share"] == 0
    world.play(team, 2000, until=is_full)
    assert is_full(team.releases.current())


def table_of(team):
    return team._journal.replica.peek().totals(team.name).rollouts.at("").table


def test_the_proof_survives_a_restart_and_a_prune_with_no_text_kept(path):
    world, clock = World(), Clock()
    with world.team(store=path, clock=clock, store_text=False) as team:
        world.play(team, 120, expected="right")
        before, rows = paired(team), table_of(team)
    assert b"wrong by" not in path.read_bytes()
    clock.now += 100
    assert prune(path, timedelta(seconds=10), clock=clock).removed > 200
    with world.team(store=path, clock=clock) as team:
        assert (paired(team), table_of(team)) == (before, rows)


def test_a_streamed_chat_is_shadowed_and_then_served_by_a_single_agent(fake):
    fake.respond = lambda request: Turn("It is 42.")
    agents = [model("large", fake), model("small", fake, price={"input": 1, "output": 1})]
    team = World().team(agents, compare="number", rollout={"min_samples": 10, "margins": [0.3]})
    heard = []

    async def on_chunk(agent, chunk):
        heard.append(agent)

    async def main():
        for number in range(130):
            heard.clear()
            request = {"messages": [{"role": "user", "content": f"task {number}"}], "stream": True}
            result = await team.achat(request, "work", on_chunk=on_chunk)
            assert set(heard) == {result.agent}
            await asyncio.to_thread(team.flush)

    asyncio.run(main())
    assert team.releases.current()["plan"]["agents"] == ["small"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"baseline": None}, "set baseline"),
        ({"baseline": lambda task: "large"}, "set baseline"),
        ({"shadow": {"shares": 1}}, "sample, budget"),
        ({"shadow": {"sample": 2}}, "sample"),
        ({"shadow": "yes"}, "sample, budget"),
    ],
)
def test_a_wrong_setting_is_refused(settings, cause):
    with pytest.raises(ConfigError, match=cause):
        World().team(**settings)


def test_health_says_when_a_rollout_without_shadowing_would_take_months():
    world, clock = World(), Clock(time.time())
    team = world.team(shadow=False, clock=clock)
    for number in range(300):
        clock.now += 288
        result = team.run("x", "work", metadata={"number": number})
        if number % 20 == 0:
            team.feedback(result.id, 1)
    assert any("set shadow = true" in problem for problem in team.health()["problems"])


def proven(world, **settings):
    team = world.team(policy="fixed:small", **settings)
    world.play(team, 1000, until=is_full)
    assert is_full(team.releases.current())
    return team


def test_an_outage_is_no_agreement():
    world = World(large=1.0, small=0.92)
    working = world.agent("small")

    def small(task):
        if world.tasks > 30:
            raise RuntimeError("503")
        return working.call(task)

    team = world.team([world.agent("large"), Agent("small", call=small, typical_cost=0.001)], policy="fixed:small")
    world.play(team, 400)
    assert (team.releases.current()["share"], paired(team)["tasks"]) == (0, 30)


def test_nothing_is_shadowed_while_the_baseline_is_down():
    world = World(small=0.9, medium=0.9)
    team = world.team([Agent("large", call=lambda task: 1 / 0), world.agent("small"), world.agent("medium")])
    world.play(team, 50)
    assert team.health()["spent_on_shadow"] == 0


def test_where_a_scorer_never_scores_people_are_asked():
    world = World()
    team = world.team([world.agent(name, comparable=False) for name in world.skill], scorer=lambda task, reply: None)
    world.play(team, 30, rate=False)
    assert {item.graded for item in team.review()} == {True}


def test_corrected_ratings_undo_a_promotion():
    world, items = World(large=1.0, small=0.88), []
    team = world.team(policy="fixed:small")
    while not is_full(team.releases.current()):
        world.play(team, 10, rate=False)
        items += (new := team.review())
        for item in new:
            for reply in item.replies:
                team.feedback(item.id, 1, step=reply.step)
    for item in items:
        team.feedback(item.id, 0, step=next(reply.step for reply in item.replies if reply.text != "right"))
    team.health()
    world.play(team, 1, rate=False)
    assert team.releases.current()["share"] == 0
    assert any("as they now stand" in each["why"] for each in team.releases.history())


@pytest.mark.parametrize("small", [{"version": "2"}, {"side_effects": True}, None])
def test_a_proof_holds_only_for_the_agents_that_it_was_of(path, small):
    world = World(large=1.0, small=1.0)
    proven(world, store=path).close()
    world.skill["medium"] = 1.0
    others = [world.agent("medium")] + ([world.agent("small", **small)] if small else [])
    with world.team([world.agent("large"), *others], store=path) as team:
        assert {each.agent for each in world.play(team, 20)} == {"large"}
        assert (team.releases.current()["share"], team.releases.current()["plan"]) == (0, None)


@pytest.mark.parametrize(("answer", "served"), [("right", "small"), ("wrong", "large")])
def test_a_new_task_type_needs_its_own_evidence(path, answer, served):
    world = World(large=1.0, small=1.0)
    proven(world, store=path).close()
    with world.team(store=path, policy="fixed:small") as team:
        assert Counter(each.agent for each in world.play(team, 1) + world.play(team, 20))["small"] > 15
        world.skill["small"], agents = float(answer == "right"), []
        for number in range(300):
            agents.append(team.run("a new task", "law", metadata={"number": number}).agent)
            team.flush()
        assert (set(agents[:50]), Counter(agents[-50:]).most_common(1)[0][0]) == ({"large"}, served)
        assert is_full(team.releases.current())


def test_async_agents_are_shadowed_on_the_callers_loop():
    loops = []

    async def call(task):
        loops.append(asyncio.get_running_loop())
        return Reply("1", 1)

    team = Team(
        [Agent(name, call=call) for name in ("large", "small")], store=":memory:", baseline="large", shadow=True
    )

    async def main():
        await team.arun("a task", "work")
        await asyncio.to_thread(team.flush)
        assert loops == [asyncio.get_running_loop()] * 2
        await team.arun("a task", "work")
        assert team.flush(30)  # which blocks that loop

    asyncio.run(main())
    asyncio.run(team.arun("a task", "work"))
    assert team.flush(30)
    assert len(loops) >= 4


def test_closing_drops_the_tasks_that_wait(monkeypatch):
    monkeypatch.setattr("whonext.execution.shadow.CLOSING_SECONDS", 0)
    world, go = World(), threading.Event()
    small = world.agent("small")
    team = world.team([world.agent("large"), Agent("small", call=lambda task: go.wait() and small.call(task))])
    for number in range(20):
        team.run("a task", "work", metadata={"number": number})
    threading.Timer(0.3, go.set).start()
    team.close()
    assert world.calls["small"] <= 1


@pytest.mark.parametrize("name", ["run", "session"])
def test_the_calls_of_a_named_run_are_proven_and_served_as_any_other(name):
    world = World(large=1, small=1)
    with world.team() as team:
        results = world.play(team, 260, **{name: "ticket-17"})
        assert {each.agent for each in results[:170]} == {"large"}
        assert {each.agent for each in results[-20:]} == {"small"}
