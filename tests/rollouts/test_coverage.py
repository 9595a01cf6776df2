"""A plan serves what was proven and no more, and only while it is watched. All through the public API."""

import asyncio
import json
import os
import shutil
import threading
import time
from datetime import timedelta

import pytest

from tests.fakes.provider import Turn
from tests.stage import Clock, model
from whonext import Agent, Log, Reply, TaskFailed, Team, prune
from whonext.reports.standing import plans
from whonext.rollouts.states import Cause
from whonext.rollouts.wording import WORDS

QUICK = {"min_samples": 30, "margins": [0.12, 0.1]}  # some 40 ties then prove a plan


def right(task):
    return str(2 * int(task.text.split()[-1]))


def completion(text, finish="stop", **message):
    return {
        "choices": [{"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": text, **message}}]
    }


def team_of(small=right, large=right, small_cost=0.001, **settings):
    def agent(name, reply, cost):
        def call(task):
            said = reply(task)
            if isinstance(said, str):
                return Reply(said, cost=cost)
            return Reply(said["choices"][0]["message"]["content"] or "", cost=cost, raw=said)

        costs = {"typical_cost": cost, "max_cost": cost}
        return Agent(name, call=call, **costs, timeout=None, supports_tools=True, supports_images=True)

    defaults = {"store": ":memory:", "baseline": "large", "shadow": True, "compare": "number", "seed": 0}
    defaults |= {"policy": "fixed:small", "rollout": QUICK}
    return Team([agent("large", large, 0.01), agent("small", small, small_cost)], **defaults | settings)


def play(team, tasks, task_type="math", **options):
    first, results = team.health()["episodes"], []
    for number in range(first, first + tasks):
        results.append(team.run(f"Double {number}", task_type, **options))
        team.flush()
    return results


def chat(team, tasks, request=lambda text: {}, **options):
    async def main():
        first, results = team.health()["episodes"], []
        for number in range(first, first + tasks):
            text = f"Double {number}"
            sent = {"messages": [{"role": "user", "content": text}], **request(text)}
            results.append(await team.achat(sent, "math", **options))
            await asyncio.to_thread(team.flush)
        return results

    return asyncio.run(main())


def agents_of(results):
    return {result.agent for result in results}


def share(team):
    return team.releases.current()["share"]


def evidence(team):
    return team.releases.current()["evidence"]


def cause(team):
    return evidence(team)["status"]["cause"]


def rate(team, is_right=lambda item, reply: reply.text == right(item), source="person"):
    items = team.review(100)
    for item in items:
        for reply in item.replies:
            team.feedback(item.id, is_right(item, reply), step=reply.step, source=source)
    return items


def proven(**settings):
    team = team_of(**settings)
    play(team, 60)
    assert share(team) == 0.95
    return team


def total(task):
    return json.dumps({"total": int(right(task))})


SCHEMA = {"type": "object", "properties": {"total": {"type": "integer"}}, "required": ["total"]}
STRUCTURED = {"response_format": {"type": "json_schema", "json_schema": {"name": "sum", "schema": SCHEMA}}}


@pytest.mark.parametrize(
    ("small", "asked"),
    [
        (lambda task: f"```json\n{total(task)}\n```", {}),
        (lambda task: f"Here it is: {total(task)}", {}),
        (lambda task: f"<think>Hm.</think>{total(task)}", {}),
        (lambda task: f"[{total(task)}]", {}),
        (lambda task: json.dumps({"sum": int(right(task))}), STRUCTURED),
        (lambda task: completion(total(task), "length"), {}),
        (lambda task: completion(total(task), "content_filter"), {}),
        (lambda task: completion(total(task), refusal="I would rather not."), {}),
    ],
)
def test_a_reply_that_the_app_cannot_use_is_a_loss_whatever_its_answer_or_its_score(small, asked):
    team = team_of(small, total, scorer=lambda task, reply: 1.0)
    assert agents_of(chat(team, 30, lambda text: asked)) == {"large"}
    assert (evidence(team)["paired"]["score"]["mean"], team.review()) == (-1, [])


@pytest.mark.parametrize(
    "reply", [lambda task: f"```json\n{total(task)}\n```", lambda task: completion(right(task), "length")]
)
def test_what_the_baseline_does_too_is_no_fault(reply):
    assert "small" in agents_of(chat(team_of(reply, reply), 60))


def test_words_around_an_answer_that_the_baseline_gives_bare_are_for_a_person_to_rate():
    team = team_of(lambda task: f"It is {right(task)}.")
    play(team, 10)
    assert len(rate(team)) == 10
    assert evidence(team)["paired"]["score"]["mean"] == -1


@pytest.mark.parametrize("rated_live", [False, True])
def test_a_scorer_scores_both_replies_though_they_agree(rated_live):
    rude, polite = (lambda task, word=word: f"{word}. It is {right(task)}" for word in ("Idiot", "Sure"))
    team = team_of(rude, polite, scorer=lambda task, reply: "Idiot" not in reply.text)
    for result in play(team, 30):
        if rated_live:
            team.feedback(result.id, 1.0)
    assert (evidence(team)["paired"]["score"]["mean"], share(team)) == (-1, 0)


def test_a_stream_that_breaks_off_is_a_loss_in_shadow_and_live(fake):
    breaking = set()

    def respond(request):
        broken = request.model in breaking and request.body.get("stream")
        return Turn("It is 42, as you see.", **({"cut_after": 2} if broken else {}))

    async def ignore(agent, chunk):
        pass

    def stream(team, user):
        return chat(team, 1, lambda text: {"stream": True}, on_chunk=ignore, user=user)[0].agent

    def streaming_team():
        agents = [model("large", fake), model("small", fake, price={"input": 1, "output": 1})]
        settings = {"compare": "number", "policy": "fixed:small", "rollout": {"min_samples": 9, "margins": [0.3, 0.01]}}
        return Team(agents, store=":memory:", baseline="large", shadow=True, seed=0, **settings)

    fake.respond = respond
    with streaming_team() as team:
        users = {stream(team, f"user {number}"): f"user {number}" for number in range(45)}
        assert (share(team), stream(team, users["large"])) == (0.5, "large")
        breaking.add("small")
        assert (stream(team, users["large"]), evidence(team)["paired"]["disagreements"]) == ("large", 1)
        with pytest.raises(TaskFailed):
            stream(team, users["small"])
        team.flush()
        assert evidence(team)["paired"]["disagreements"] == 2


def test_a_failover_is_no_agreement_and_its_cost_is_the_plans():
    def flaky(task):
        return right(task) if int(task.text.split()[-1]) % 2 else ""

    team = team_of(flaky)
    play(team, 20)
    paired = evidence(team)["paired"]
    assert (paired["tasks"], paired["cost_share"]) == (10, pytest.approx(0.6, abs=0.01))


def test_a_repeated_request_counts_once_and_is_not_paid_for_again(path):
    with team_of(store=path) as team:
        for number in range(60):
            team.run(f"Double {number % 3}", "math", user=f"user {number}")
            team.flush()
        assert (evidence(team)["paired"]["tasks"], team.health()["spent_on_shadow"]) == (3, 0.003)
    assert cause(Log(path)) == "repeats"


def test_shadow_calls_and_the_judge_get_the_request_as_it_was_sent():
    seen = []

    def note(task, *_):
        time.sleep(0.02)
        seen.append(json.dumps([task.request["messages"], task.metadata]))
        return 1.0 if _ else "7"

    async def main():
        messages, metadata = [{"role": "user", "content": "Double 1"}], {"turn": 1}
        sent = json.dumps([messages, metadata])
        result = await team.achat({"messages": messages}, "math", metadata=metadata)
        messages[0]["content"], metadata["turn"] = "edited", 2
        messages.append({"role": "assistant", "content": result.text})
        await asyncio.to_thread(team.flush)
        return sent

    team = team_of(note, judge=note)
    assert [asyncio.run(main())] * 3 == seen


def wordy(task):
    return f"I make it {right(task)}, if I have not slipped."


def user(content):
    return {"role": "user", "content": content}


TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}


@pytest.mark.parametrize(
    "asked",
    [
        lambda text: {"response_format": {"type": "json_object"}},
        lambda text: {"tools": TOOLS},
        lambda text: {"n": 2},
        lambda text: {"reasoning_effort": "high"},
        lambda text: {"messages": [user([IMAGE, {"type": "text", "text": text}])]},
        lambda text: {"messages": [user("Hello"), {"role": "assistant", "content": "Hi"}, user(text)]},
        lambda text: {"messages": [{"role": "system", "content": "Be exact. " * 4000}, user(text)]},
    ],
)
def test_a_kind_of_request_is_the_baselines_until_it_is_itself_proven(asked):
    team = proven()
    assert agents_of(chat(team, 28, asked, site="default")) == {"large"}
    assert sorted(each["state"] for each in evidence(team)["paired"]["segments"]) == ["not proven", "served"]
    assert "small" in agents_of(chat(team, 30, asked, site="default"))


def calling(task):
    if task.request["messages"][-1]["role"] == "tool":
        return right(task)
    function = {"name": "look", "arguments": json.dumps({"for": task.text})}
    call = {"id": os.urandom(8).hex(), "type": "function", "function": function}
    return completion(None, "tool_calls", tool_calls=[call])


def next_round(team, first):
    asked = first.raw["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": asked["tool_calls"][0]["id"], "content": "ok"}
    messages = [user(team.explain(first.id)["text"]), asked, result]
    return chat(team, 1, lambda text: {"tools": TOOLS, "messages": messages})[0]


def test_a_plan_proven_on_single_calls_of_a_tool_serves_no_loop():
    team = team_of(calling, calling, compare="tool_calls")
    first = [each for each in chat(team, 70, lambda text: {"tools": TOOLS}) if each.agent == "small"][-1]
    second = next_round(team, first)
    assert (second.agent, second.release) == ("large", "baseline")


def test_a_type_that_keeps_losing_is_taken_out_while_the_others_go_on():
    team = team_of(lambda task: "7" if task.task_type == "dose" else right(task))
    for _ in range(25):
        play(team, 5)
        assert agents_of(play(team, 1, "dose")) == {"large"}
        rate(team)
    states = {each["name"]: each["state"] for each in evidence(team)["paired"]["segments"]}
    assert (share(team), states, team.review()) == (0.95, {"dose": "taken out", "math": "served"}, [])
    assert evidence(team)["paired"]["covered"] == pytest.approx(5 / 6, abs=0.03)
    assert plans(team.releases.current())[-1] == "Taken out of the plan: dose."


def test_one_type_that_drifts_goes_back_alone():
    broken = set()
    team = team_of(lambda task: "7" if task.task_type in broken else right(task))
    for _ in range(70):
        play(team, 1, "math"), play(team, 1, "dose")
    assert team.releases.current()["segments"] == ["dose", "math"]
    broken.add("dose")
    play(team, 250, "dose")
    assert (share(team), team.releases.current()["segments"]) == (0.95, ["math"])
    assert (agents_of(play(team, 20, "dose")), "small" in agents_of(play(team, 20))) == ({"large"}, True)


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({"daily_cap": 3.2, "clock": lambda: 1.8e9}, {}),
        ({"shadow": {"budget": 0.07}}, {}),
        ({"shadow": {"sample": 0.5}}, {}),
        ({}, {"user": "a user on the plan's side"}),
        ({}, {"learn": False}),
    ],
)
def test_nothing_stops_the_drift_check(settings, options):
    broken = []
    team = team_of(lambda task: "7" if broken else right(task), **settings)
    play(team, 130)
    while "daily_cap" in settings and team.health()["spent"] < 1.6:
        play(team, 10, agent="large")
    assert share(team) == 0.95
    broken.append(True)
    wrong = 0
    while share(team) and wrong < 300:
        wrong += [each.text for each in play(team, 10, **options)].count("7")
    assert (share(team), 0 < wrong < 250) == (0, True)


def test_a_plan_that_cannot_be_checked_stops_serving_until_it_is(monkeypatch):
    team = proven()
    with monkeypatch.context() as patched:
        patched.setattr("whonext.runtime.background.BackgroundQueue.add", lambda *_: False)  # as when it is full
        assert [each.agent for each in play(team, 260)].count("small") <= 200
        assert (cause(team), team.health()["ok"], agents_of(play(team, 10))) == ("unwatched", False, {"large"})
    assert ("small" in agents_of(play(team, 10)), team.health()["ok"]) == (True, True)


def test_live_scores_take_back_a_plan_whose_answers_agree():
    team = team_of(rollout={"min_samples": 30, "stages": [0.1, 0.6]})
    play(team, 150)
    assert share(team) == 0.6
    for _ in range(400):
        (result,) = play(team, 1)
        team.feedback(result.id, 0.92 if result.agent == "small" else 0.99)
    assert (team.releases.current()["reason"], "against its proof" in team.releases.current()["why"]) == (
        "rollback",
        True,
    )


def hosted(fake, path, settings=(), **small):
    fake.respond = lambda request: Turn("42")
    agents = [model("large", fake), model("small", fake, **{"price": {"input": 1, "output": 1}, **small})]
    defaults = {"compare": "number", "policy": "fixed:small", "rollout": QUICK}
    return Team(agents, store=path, baseline="large", shadow=True, seed=0, **defaults | dict(settings))


def test_a_setting_that_can_change_a_reply_withdraws_the_plan_and_no_other_does(fake, path, tmp_path):
    with hosted(fake, path) as team:
        play(team, 60)
        stated = evidence(team)["paired"]["cost_share"]

    def after(settings=(), **small):
        with hosted(fake, shutil.copy(path, tmp_path / f"{os.urandom(4).hex()}.db"), settings, **small) as team:
            play(team, 1)
            return team.releases.current()

    for change in (
        {"max_tokens": 50},
        {"temperature": 2},
        {"instructions": "Be brief."},
        {"extra_headers": {"x-beta": "on"}},
        {"timeout": 1},
        {"settings": {"compare": "text"}},
        {"settings": {"check": "schema"}},
        {"settings": {"max_steps": 1}},
    ):
        release = after(**change)
        assert (release["share"], release["testing"]["agents"]) == (0, ["small"]), change
    for change in (
        {"max_concurrency": 9},
        {"extra_headers": {"x-api-key": "rotated"}},
        {"settings": {"rollout": QUICK | {"rollback_drop": 0.2}}},
    ):
        assert after(**change)["share"] == 0.95, change
    assert after(price={"input": 2, "output": 2})["evidence"]["paired"]["cost_share"] == pytest.approx(
        2 * stated, rel=0.05
    )
    assert after(price={"input": 1e5, "output": 1e5})["share"] == 0
    tighter = after({"rollout": QUICK | {"margins": [0.12, 0.01]}})
    assert (tighter["share"], tighter["evidence"]["paired"]["tasks"] > 30) == (0.5, True)


@pytest.mark.parametrize(
    "notebook", [{"baseline": "small"}, {"shadow": False, "policy": "default"}, {"compare": "text"}, {"rollout": {}}]
)
def test_another_process_neither_erases_a_proof_nor_makes_a_server_explore(path, notebook):
    with proven(store=path) as server, team_of(store=path, **notebook) as other:
        play(other, 2)
        results = play(server, 40)
        assert (share(server), share(Log(path)), server.health()["ok"]) == (0.95, 0.95, True)
        assert not any(server.episode(each.id).explored for each in results)
        play(other, 1)
    with team_of(store=path) as restarted:
        assert "small" in agents_of(play(restarted, 5))


def test_a_persons_rollback_reaches_every_process_whichever_served_last(path):
    with proven(store=path) as server, team_of(store=path, baseline="small") as notebook:
        play(notebook, 1)
        Log(path).releases.rollback()
        assert agents_of(play(server, 20)) == {"large"}
        Log(path).releases.resume()
        assert "small" in agents_of(play(server, 70))


def test_a_drift_in_one_setup_is_not_undone_by_going_back_to_another(path):
    proven(store=path).close()
    with team_of(lambda task: "7", store=path, rollout=QUICK | {"rollback_drop": 0.2}) as team:
        play(team, 200)
        assert share(team) == 0
    with team_of(store=path) as team:
        assert agents_of(play(team, 10)) == {"large"}


def test_a_corrected_rating_takes_the_plan_to_the_stage_that_the_evidence_supports():
    team = team_of(lambda task: "7" if task.text == "Double 5" else right(task), rollout={"margins": [0.1, 0.03]})
    play(team, 10)
    (item,) = rate(team, lambda item, reply: True)
    while share(team) < 0.95:
        play(team, 1)
    pairs = evidence(team)["paired"]["tasks"]
    team.feedback(item.id, 0, step=next(each.step for each in item.replies if each.text == "7"), source="person")
    assert cause(team) == "retreating"
    team.health()
    assert (share(team), evidence(team)["paired"]["tasks"]) == (0.5, pairs)
    play(team, 120)
    assert share(team) == 0.95


def essay(word):
    return lambda task: f"{word}, {task.text}"


@pytest.mark.parametrize("trusted", [False, True])
def test_a_judge_alone_promotes_nothing_unless_it_is_trusted(trusted, path):
    settings = {"judge": lambda task, reply: 1.0, "rollout": QUICK | {"trust_judge": trusted}, "compare": None}
    with team_of(essay("Well"), essay("Now"), store=path, **settings) as team:
        play(team, 200)
        if not trusted:
            assert (share(team), cause(Log(path)), team.health()["ok"]) == (0, "needs_audit", False)
            assert evidence(team)["paired"]["shadowed"] < 120
            assert 30 <= len(rate(team, lambda item, reply: True)) <= 40
            assert cause(team) == "proven"
            play(team, 1)
        said = evidence(team)["summary"], team.releases.current()["why"]
        assert (share(team), *("by the judge alone" in each for each in said)) == (0.95, trusted, trusted)


def test_setting_a_judges_scores_aside_takes_back_what_they_proved():
    settings = {"judge": lambda task, reply: 1.0, "rollout": QUICK | {"trust_judge": True}, "compare": None}
    team = proven(small=essay("Well"), large=essay("Now"), **settings)
    team.releases.set_aside(0)
    assert (agents_of(play(team, 10)), share(team)) == ({"large"}, 0)


def sometimes_wrong(task):
    return "7" if int(task.text.split()[-1]) % 4 == 0 else right(task)


@pytest.mark.parametrize(
    ("why", "settings", "options"),
    [
        (
            "no_plan",
            {"small": lambda task: "7", "policy": "default", "scorer": lambda task, reply: reply.text != "7"},
            {},
        ),
        ("no_plan", {"policy": "fixed:large"}, {}),
        ("small_saving", {"small_cost": 0.0099}, {}),
        ("budget_spent", {"shadow": {"budget": 0.01}}, {}),
        (
            "daily_cap",
            {
                "daily_cap": 2.5,
                "small": sometimes_wrong,
                "rollout": {"margins": [0.4]},
                "small_cost": 0.0099,
                "clock": lambda: 1.8e9,
            },
            {},
        ),
        ("needs_ratings", {"small": sometimes_wrong}, {}),
        ("no_text", {"small": sometimes_wrong, "store_text": False}, {}),
        ("needs_ratings", {"compare": None, "large": wordy}, {}),
        ("no_text", {"compare": None, "large": wordy, "store_text": False}, {}),
    ],
)
def test_a_rollout_that_has_stopped_tells_every_process_why_and_what_to_do(why, settings, options, path):
    with team_of(store=path, **settings) as team:
        play(team, 130 if why == "daily_cap" else 200, **options)
    log = Log(path)
    status = evidence(log)["status"]
    assert (share(log), status["cause"]) == (0, why)
    assert f"{status['why']}; {status['action']}" in log.health()["problems"]
    assert bool(log.review()) == (why in ("needs_ratings", "daily_cap"))


def test_every_cause_has_its_words():
    assert WORDS.keys() == set(Cause)


def test_a_scorers_scores_are_not_forecast_as_ratings():
    team = team_of(right, wordy, compare=None, scorer=lambda task, reply: 1.0, rollout={})
    play(team, 40)
    needs = evidence(team)["paired"]["needs"]
    assert (needs["ratings_range"], needs["tasks_range"][0] > 50) == ([0, 0], True)


def test_a_test_whose_unrated_pairs_were_pruned_begins_again(path):
    clock = Clock()
    with team_of(sometimes_wrong, store=path, clock=clock) as team:
        play(team, 200)
    clock.now += 100
    prune(path, timedelta(seconds=10), clock=clock)
    with team_of(sometimes_wrong, store=path, clock=clock) as team:
        play(team, 20)
        assert (evidence(team)["paired"]["tasks"] < 21, len(team.review()) > 3) == (True, True)


def test_health_says_when_an_unproven_agent_stood_in_for_the_baseline():
    team = team_of(large=lambda task: "" if task.text == "Double 2" else right(task))
    assert [each.agent for each in play(team, 4)] == ["large", "large", "small", "large"]
    assert "an agent with no proof stood in" in team.health()["problems"][0]


def test_one_failure_of_the_baseline_gives_no_other_agent_the_rest_of_a_loop():
    team = team_of(
        calling, lambda task: calling(task) if len(task.request["messages"]) > 1 else "", compare="tool_calls"
    )
    (first,) = chat(team, 1, lambda text: {"tools": TOOLS})
    assert (first.agent, next_round(team, first).agent) == ("small", "large")


def test_health_says_when_a_doubtful_reply_was_served_because_the_baseline_failed():
    down = []
    settings = {"policy": {"name": "cascade", "agents": ["small", "large"]}, "check": lambda task, reply: not down}
    team = proven(large=lambda task: "" if down else right(task), **settings)
    down.append(True)
    assert agents_of(play(team, 3)) == {"small"}
    assert evidence(team)["paired"]["stand_ins"] == 3


@pytest.mark.parametrize("from_the_start", [True, False])
def test_a_popular_request_that_the_plan_gets_wrong_stays_with_the_baseline(from_the_start):
    team, wrong = team_of(lambda task: "7" if task.text == "Double 9999" else right(task)), 0
    for turn in range(200):
        play(team, 2)
        if from_the_start or turn > 50:
            wrong += team.run("Double 9999", "math").text == "7"
            team.flush()
    assert (share(team), wrong <= (0 if from_the_start else 70)) == (0.95, True)
    assert ({team.run("Double 9999", "math").agent for _ in range(20)}, cause(team)) == ({"large"}, "serving")


@pytest.mark.parametrize(
    ("small", "large", "to_rate"),
    [
        (lambda task: f"```\n{right(task)}\n```", right, 0),
        (lambda task: f"**{right(task)}**", right, 10),
        (lambda task: json.dumps({"sum": int(right(task))}), total, 10),
        (
            right,
            lambda task: completion(right(task), tool_calls=calling(task)["choices"][0]["message"]["tool_calls"]),
            0,
        ),
    ],
)
def test_an_equal_answer_in_another_form_is_no_tie(small, large, to_rate):
    team = team_of(small, large)
    chat(team, 10, lambda text: {"tools": TOOLS}, site="default")
    assert (evidence(team)["paired"]["disagreements"], len(team.review())) == (10, to_rate)


def test_a_schema_is_another_kind_by_its_structure_and_not_by_its_words():
    def asking(**field):
        schema = {"type": "object", "properties": {"total": field}}
        return lambda text: {
            "response_format": {"type": "json_schema", "json_schema": {"name": "sum", "schema": schema}}
        }

    team = team_of(total, total)
    chat(team, 72, asking(type="integer", description="The sum."))
    assert "small" in agents_of(chat(team, 10, asking(description="Today's sum.", type="integer")))
    assert agents_of(chat(team, 10, asking(type="array"))) == {"large"}


def test_corrected_ratings_bring_back_a_type_that_they_had_taken_out():
    def state():
        return next(each["state"] for each in evidence(team)["paired"]["segments"] if each["name"] == "dose")

    def both(rounds):
        for _ in range(rounds):
            play(team, 1), play(team, 1, "dose")

    team = team_of(large=lambda task: "7" if task.task_type == "dose" and len(task.text) == 8 else right(task))
    both(5)
    items = rate(team, lambda item, reply: reply.text == "7")
    both(110)
    assert (state(), share(team)) == ("taken out", 0.95)
    for item in items:
        for reply in item.replies:
            team.feedback(item.id, reply.text != "7", step=reply.step, source="person")
    both(80)
    assert state() == "served"


def test_at_full_traffic_health_says_when_other_tasks_cannot_be_proven():
    team = proven(shadow={"budget": 0.08})
    assert agents_of(play(team, 60, "law")) == {"large"}
    assert (cause(team), team.health()["ok"]) == ("budget_spent", False)


def test_a_check_that_nobody_scores_is_not_paid_for_on_every_task():
    scoring = [True]
    team = proven(
        small=essay("Well"), large=essay("Now"), compare=None, scorer=lambda task, reply: 1 if scoring else None
    )
    scoring.clear()
    play(team, 300)
    spent = team.health()["spent_on_shadow"]
    play(team, 200)
    assert (cause(team), team.health()["spent_on_shadow"] - spent < 0.03) == ("unwatched", True)
    rate(team, lambda item, reply: True)
    assert "small" in agents_of(play(team, 10))


def test_pruning_does_not_restart_a_proof_that_waits_for_no_rating(path):
    clock, settings = Clock(), {"judge": lambda task, reply: 1.0, "rollout": {"trust_judge": True}, "compare": None}
    for _ in range(3):
        with team_of(essay("Well"), essay("Now"), store=path, clock=clock, **settings) as team:
            play(team, 70)
        clock.now += 100
        prune(path, timedelta(seconds=10), clock=clock)
    assert share(Log(path)) == 0.95


@pytest.mark.parametrize("trouble", ["live scores", "one type drifts"])
def test_what_went_wrong_under_one_setup_holds_under_another(trouble, path):
    rollout = QUICK | {"stages": [0.1, 0.6]}
    with team_of(store=path, rollout=rollout) as team:
        for _ in range(70):
            play(team, 1), play(team, 1, "dose")
    small = right if trouble == "live scores" else lambda task: "7" if task.task_type == "dose" else right(task)
    with team_of(small, store=path, rollout=rollout | {"rollback_drop": 0.2}) as team:
        for _ in range(150):
            (result,) = play(team, 1, "dose")
            if trouble == "live scores":
                team.feedback(result.id, result.agent == "large")
    with team_of(store=path, rollout=rollout) as team:
        assert agents_of(play(team, 100, "dose")) == {"large"}


def test_pairs_that_wait_for_a_slow_scorer_are_no_drift(path):
    go, served, rollout = threading.Event(), set(), QUICK | {"margins": [0.12, 0.01]}

    def scorer(task, reply):
        is_first = task.text not in served
        served.add(task.text)
        return float(is_first or go.wait(20))

    go.set()
    with team_of(store=path, scorer=scorer, rollout=rollout, seed=None) as team:
        play(team, 60)
        go.clear()
        for number in range(1000, 1008):
            team.run(f"Double {number}", "math")
        while evidence(team)["paired"]["shadowed"] < 68:
            time.sleep(0.01)
        go.set()
        team.flush()
        assert (share(team), team.releases.current()["reason"]) == (0.5, "promote")


def test_a_promotion_by_hand_covers_the_types_that_were_met_and_claims_no_proof():
    team = team_of(rollout={})
    play(team, 5)
    assert plans(team.releases.promote()) == ["The baseline (large) serves the rest."]
    team.releases.promote()
    assert ("small" in agents_of(play(team, 10)), agents_of(play(team, 10, "law"))) == (True, {"large"})
    assert (cause(team), evidence(team)["paired"]["proven"], share(team)) == ("by_hand", False, 0.95)
