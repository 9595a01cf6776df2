import asyncio

import pytest

from tests.fakes.provider import Turn
from tests.stage import Clock, Everyone, agent, model, play
from whonext import Agent, InputError, TaskFailed, Team

TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
PICTURE = [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]


def user(content):
    return {"role": "user", "content": content}


def ask(team, *messages, options=None, **fields):
    return asyncio.run(team.achat({"messages": list(messages), **fields}, "work", **(options or {})))


def said(result):
    return result.raw["choices"][0]["message"]


def stream(team, **options):
    chunks = []

    async def on_chunk(name, chunk):
        chunks.append((name, chunk, team.result(chunk["id"]) is not None))

    return ask(team, user("hello"), options={"on_chunk": on_chunk, **options}), chunks


def text_of(chunks):
    return "".join(chunk["choices"][0]["delta"].get("content") or "" for _, chunk, _ in chunks)


def relay(*agents, **settings):
    return Team(agents, **{"store": ":memory:", "policy": Everyone(), **settings})


def test_the_completion_is_the_chosen_reply_with_the_usage_of_all_steps(fake):
    fake.respond = lambda request: f"from {request.model}"
    result = ask(relay(model("a", fake), model("b", fake, "anthropic")), user("hello there"))
    assert (result.raw["id"], said(result)["content"]) == (result.id, "from b")
    assert (result.raw["usage"]["prompt_tokens"], result.raw["usage"]["completion_tokens"]) == (4, 4)


def test_a_stream_waits_for_no_second_opinion_unless_asked(fake):
    fake.respond = lambda request: f"words from {request.model}"
    team = relay(model("a", fake), model("b", fake))
    result, chunks = stream(team)
    assert (len(result.steps), text_of(chunks)) == (1, "words from a")
    assert [logged for _, _, logged in chunks] == [False] * (len(chunks) - 1) + [True]
    result, chunks = stream(team, deliberate=True)
    assert (len(result.steps), text_of(chunks), chunks[-1][1]["choices"][0]["finish_reason"]) == (
        2,
        "words from b",
        "stop",
    )


def test_a_function_can_be_streamed():
    assert text_of(stream(relay(agent("mine")))[1]) == "mine"


def test_a_stream_fails_over_only_before_its_first_word(fake):
    team = relay(model("a", fake), model("b", fake))
    fake.script(Turn("never seen", cut_after=1), "second try")
    assert {name for name, _, _ in stream(team)[1]} == {"b"}
    fake.script(Turn("seen in part", cut_after=3))
    with pytest.raises(TaskFailed) as raised:
        stream(team)
    assert (list(raised.value.failures), len(fake.requests)) == (["a"], 3)
    assert raised.value.cost > 0


@pytest.mark.field_case("limits are ignored")
def test_agents_that_cannot_take_the_request_are_left_out(fake):
    team = relay(
        agent("function"), model("blind", fake, supports_images=False), model("bare", fake, supports_tools=False)
    )
    assert ask(team, user(PICTURE)).steps[0].offered == ("bare",)
    assert ask(team, user("x"), tools=TOOLS).steps[0].offered == ("blind",)
    with pytest.raises(TaskFailed) as raised:
        ask(team, user(PICTURE), tools=TOOLS)
    assert {failed.failure for failed in raised.value.failures.values()} == {"unfit"}


@pytest.mark.field_case("switch in mid-conversation")
def test_a_tool_loop_stays_with_its_agent_in_any_process(fake, path):
    teams = [Team([model(name, fake) for name in "abc"], store=path, policy="random", seed=seed) for seed in (0, 1)]
    fake.respond = lambda request: Turn("", tool_calls=[("look", {})])
    openers = set()
    for number in range(8):
        messages, served = [user(f"question {number}")], []
        for turn in range(4):
            result = ask(teams[turn % 2], *messages, tools=TOOLS)
            served.append(result.agent)
            messages += [
                said(result),
                {"role": "tool", "tool_call_id": said(result)["tool_calls"][0]["id"], "content": str(turn)},
            ]
        assert len(set(served)) == 1
        openers.add(served[0])
    assert len(openers) > 1
    assert "tool loop" in teams[0].explain(result.id)["steps"][0]["why"]


@pytest.mark.parametrize(
    ("qualities", "tokens", "idle", "serves"),
    [
        ((0.8, 0.8), 10, 0, "first"),  # nothing to gain
        ((0.5, 0.9), 10, 0, "second"),  # nothing to lose
        ((0.5, 0.9), 100_000, 0, "first"),  # the cache is worth more than the gain
        ((0.5, 0.9), 100_000, 7200, "second"),  # the cache has gone cold
    ],
)
@pytest.mark.field_case("switch in mid-conversation")
def test_a_conversation_switches_only_when_the_gain_exceeds_the_lost_cache(fake, qualities, tokens, idle, serves):
    clock, price = Clock(), {"input": 3, "output": 3, "cached_input": 0.3}
    agents = [model(name, fake, price=price, typical_cost=2e-5) for name in ("first", "second")]
    team = Team(agents, store=":memory:", answer_value=0.1, seed=0, clock=clock, max_steps=1)
    for _ in range(25):
        for name, quality in zip(("first", "second"), qualities, strict=True):
            team.feedback(team.run("x", "work", agent=name).id, quality)
    fake.script(Turn("An opening.", input_tokens=tokens))
    opening = ask(team, user("Begin."), options={"agent": "first", "learn": False})
    clock.now += idle
    assert {ask(team, user("Begin."), said(opening), user("Go on.")).agent for _ in range(5)} == {serves}


@pytest.mark.parametrize(("theirs", "serves"), [(0.003, "second"), (3, "first")])
def test_a_switch_is_priced_by_the_cache_of_the_agent_that_would_take_over(fake, theirs, serves):
    rates = {"first": 3.003 - theirs, "second": theirs}
    prices = {name: {"input": rate, "output": 3, "cached_input": rate / 10} for name, rate in rates.items()}
    agents = [model(name, fake, price=price, typical_cost=2e-5) for name, price in prices.items()]
    team = Team(agents, store=":memory:", answer_value=0.1, seed=0, max_steps=1)
    for _ in range(25):
        for name, quality in (("first", 0.5), ("second", 0.9)):
            team.feedback(team.run("x", "work", agent=name).id, quality)
    fake.script(Turn("An opening.", input_tokens=100_000))
    opening = ask(team, user("Begin."), options={"agent": "first", "learn": False})
    assert ask(team, user("Begin."), said(opening), user("Go on.")).agent == serves


def test_a_tool_loop_outlasts_an_edited_prompt(fake):
    call = {"id": "call_Zk3f9Qw81LmN", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    fake.script(Turn(body={"choices": [{"message": {"role": "assistant", "content": None, "tool_calls": [call]}}]}))
    team = relay(model("a", fake), model("b", fake))
    opening = ask(team, user("At 10:00"), tools=TOOLS, options={"agent": "b"})
    result = ask(team, user("At 10:01"), said(opening), {"role": "tool", "content": "ok"}, tools=TOOLS)
    assert [step.agent for step in result.steps] == ["b"]


def test_two_apps_that_open_alike_are_told_apart(fake):
    team = relay(model("a", fake), model("b", fake))
    prompts = {name: [{"role": "system", "content": f"App {name}"}, user("hi")] for name in "ab"}
    openings = {name: ask(team, *prompts[name], options={"agent": name}) for name in "ab"}
    result = ask(team, *prompts["a"], said(openings["a"]), user("more"))
    assert team.explain(result.id)["after"] == openings["a"].id


def test_a_rejection_keeps_the_providers_code_and_a_chat_is_not_retried(fake):
    error = {"message": "context_size is no valid property", "code": "invalid_schema", "param": "tools[0]"}
    fake.script(Turn(status=400, body={"error": error}), Turn(status=500))
    with pytest.raises(TaskFailed) as raised:
        ask(relay(model("a", fake), model("b", fake)), user("x"))
    failed = raised.value.failures["a"]
    assert (failed.failure, failed.code, failed.param, len(fake.requests)) == (
        "rejected",
        "invalid_schema",
        "tools[0]",
        2,
    )


@pytest.mark.parametrize("fields", [{"n": -1}, {"n": 1000}, {"max_tokens": 0}, {"max_completion_tokens": True}])
def test_an_absurd_count_is_refused(fields):
    with pytest.raises(InputError, match="whole number"):
        ask(relay(agent("a")), user("x"), **fields)


def test_a_conversation_fails_over_at_a_user_turn(fake):
    team = Team([model("first", fake), model("second", fake)], store=":memory:", seed=0, max_steps=1)
    play(team, {"first": 1, "second": 0}, 30)
    opening = ask(team, user("Begin."), options={"agent": "first"})
    fake.script(Turn(status=500))
    result = ask(team, user("Begin."), said(opening), user("Go on."))
    assert [(step.offered, step.failure) for step in result.steps] == [(("first",), "outage"), (("second",), None)]


def test_the_judge_sees_the_conversation_and_passes_over_tool_calls(fake):
    asked = []
    judge = Agent("judge", call=lambda task: asked.append(task.text) or "?")
    team = relay(model("a", fake), judge=judge)
    fake.script(Turn("", tool_calls=[("look", {})]))
    ask(team, user("x"), tools=TOOLS)
    ask(team, user("Capital of Peru?"), {"role": "assistant", "content": "Lima"}, user("And of Chile?"))
    team.flush()
    assert len(asked) == 1
    assert "Capital of Peru?" in asked[0]


@pytest.mark.parametrize("messages", [None, [], ["hi"], [{"content": "x"}], [user(3)], [user(["x"])]])
def test_a_malformed_request_is_refused(messages):
    with pytest.raises(InputError, match="messages"):
        asyncio.run(relay(agent("a")).achat({"messages": messages}))
