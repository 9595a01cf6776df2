"""Requests fit each model's rules, whether those are listed or only its refusals show them."""

import asyncio
import json

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fakes.calls import ask, call
from tests.fakes.provider import Turn
from whonext import Agent, TaskFailed, Team
from whonext.core.errors import CallFailed, Unanswered
from whonext.core.task import Native
from whonext.providers import adapter, open_model
from whonext.wire.native import NATIVE
from whonext.wire.tool_schemas import without_union

PRICE = {"input": 1e6, "output": 1e7}


def tool(parameters=None, **more):
    return {"type": "function", "function": {"name": "find", "parameters": parameters or {"type": "object"}, **more}}


def branch(name):
    return {"type": "object", "properties": {name: {"type": "string"}}, "required": [name]}


UNION = {"anyOf": [branch("city"), {"$ref": "#/$defs/Zip"}], "$defs": {"Zip": branch("zip")}}
FORCED = {"tools": [tool()], "tool_choice": "required"}


def url_of(fake, model):
    return fake.anthropic_url if model.startswith("anthropic") else fake.openai_url


def team_of(fake, *models, **settings):
    agents = [Agent(f"a{n}", model=model, base_url=url_of(fake, model), price=PRICE) for n, model in enumerate(models)]
    return Team(agents, store=":memory:", policy={"name": "fixed", "agent": "a0"}, **settings)


def opened(fake, model):
    return open_model(model, base_url=url_of(fake, model), price=PRICE)


def chat(team, request):
    return asyncio.run(team.achat(request))


def unlisted(model):
    return model.replace(":", ":relayed@", 1)


ADAPTED = [
    ("openai:o3", {"temperature": 0, "top_p": 0.5}),
    ("openai:gpt-6-luna", {"temperature": 0}),
    ("openai:gpt-6-luna", {"max_tokens": 50}),
    ("openai:gpt-6.2-sol", {"reasoning_effort": "none"}),
    ("openai:gpt-4.1", {"reasoning_effort": "high"}),
    ("openai:gpt-4.1", {"tools": [tool(UNION)]}),
    ("anthropic:claude-haiku-5-5", {"tools": [tool(UNION)]}),
    ("anthropic:claude-haiku-4-5", {"reasoning_effort": "high"}),
    ("anthropic:claude-sonnet-4-6", {"reasoning_effort": "xhigh"}),
]
UNFIT = [
    ("openai:gpt-6-luna", {"stop": ["END"]}),
    ("openai:deepseek-reasoner", FORCED),
    ("anthropic:claude-sonnet-5-6", FORCED),
    ("openai:gpt-4.1", {"tools": [tool(UNION, strict=True)]}),
]


@pytest.mark.parametrize(("model", "fields"), ADAPTED)
def test_a_listed_rule_is_kept_at_the_first_try(fake, model, fields):
    assert chat(team_of(fake, model), ask(**fields)).text == "It is 42."
    assert len(fake.requests) == 1


@pytest.mark.parametrize(("model", "fields"), ADAPTED)
def test_a_refusal_that_names_its_field_is_tried_again_paid_once_and_remembered(fake, model, fields):
    team = team_of(fake, unlisted(model))
    result = chat(team, ask(**fields))
    assert (result.text, len(fake.requests)) == ("It is 42.", 2)
    assert result.cost == pytest.approx(fake.input_tokens + 10 * fake.output_tokens)
    chat(team, ask(**fields))
    assert len(fake.requests) == 3


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize(("model", "fields"), UNFIT)
def test_what_would_change_the_reply_sends_the_task_to_another_agent(fake, model, fields, listed):
    team = team_of(fake, model if listed else unlisted(model), "openai:other")
    assert [chat(team, ask(**fields)).agent for _ in range(2)] == ["a1", "a1"]
    assert len(fake.requests) == (2 if listed else 3)
    assert fields.items() <= fake.requests[-1].body.items()
    assert chat(team, ask()).agent == "a0"


@pytest.mark.parametrize(
    ("model", "fields", "sent"),
    [
        ("gpt-6-luna", {"reasoning_effort": "none", "temperature": 0}, {"temperature": 0}),
        ("gpt-5.4-mini", {"temperature": 0}, {"temperature": 0}),
        ("gpt-6.2-sol", {"reasoning_effort": "none", "temperature": 0}, {"reasoning_effort": "low"}),
        ("o3", {"reasoning_effort": "max"}, {"reasoning_effort": "high"}),
    ],
)
def test_a_model_gets_the_nearest_that_it_takes(fake, model, fields, sent):
    assert call(opened(fake, f"openai:{model}"), ask(**fields)).error is None
    assert sent.items() <= fake.requests[0].body.items()


@pytest.mark.parametrize(
    "words",
    [
        "Invalid 'temperature': decimal above maximum value. Expected a value <= 2, but got 5 instead.",
        "More than 4 stop sequences are not supported.",
        "Unsupported parameter: 'top_k_of_ours'.",
        "Unsupported value: 'reasoning_effort'.",  # which the request lacks
    ],
)
def test_a_callers_mistake_teaches_nothing(fake, words):
    team, request = team_of(fake, "openai:m"), ask(temperature=5, stop=["END"])
    fake.script(Turn(status=400, error=words))
    with pytest.raises(TaskFailed):
        chat(team, request)
    chat(team, request)
    assert [(each.body["temperature"], each.body["stop"]) for each in fake.requests] == [(5, ["END"])] * 2


def test_a_server_that_goes_on_refusing_is_asked_only_once_more(fake):
    fake.respond = lambda _: Turn(status=400, error="'temperature' is not supported with this reasoning_effort")
    with pytest.raises(TaskFailed, match="temperature"):
        chat(team_of(fake, "openai:m"), ask(temperature=0, reasoning_effort="high"))
    assert [each.body["reasoning_effort"] for each in fake.requests] == ["high", "high"]


def test_what_was_learned_lapses(fake, monkeypatch):
    model, request = opened(fake, "openai:relayed@o3"), ask(temperature=0)
    assert model.learn(request, call(model, request).error, 0.0)
    assert call(model, request).error is None
    later = adapter.time.monotonic() + adapter.REMEMBERED_SECONDS
    monkeypatch.setattr(adapter, "time", type("Clock", (), {"monotonic": lambda: later}))
    assert call(model, request).error.param == "temperature"


def test_a_second_try_that_would_pass_the_cap_is_not_sent(fake):
    model, request = "openai:relayed@gpt-4.1", ask(tools=[tool(UNION)], max_tokens=1)
    team = team_of(fake, model, max_task_cost=opened(fake, model).worst_case(request, None) + 1)
    with pytest.raises(Unanswered):
        chat(team, request)
    assert len(fake.requests) == 1


def test_a_clients_own_options_are_neither_adapted_nor_learned_from_on_pass_through(fake):
    model, refusal = (
        opened(fake, "openai-responses:o3"),
        CallFailed("rejected", "x: HTTP 400: tool_choice unsupported", status=400),
    )
    request = ask(temperature=0, stop="END", **FORCED)
    native = request | {NATIVE: Native("responses", {})}
    assert (model.prepared(native).fitted.request, model.unfit(native)) == (native, None)
    assert [model.learn(each, refusal, 0.0) for each in (native, request)] == [False, True]


def tool_turn(message, *, whole):
    calls = [{key: each[key] for key in ("id", "type", "function")} for each in message["tool_calls"]]
    said = message if whole else {"role": "assistant", "content": None, "tool_calls": calls}
    return [said, *({"role": "tool", "tool_call_id": each["id"], "content": "found"} for each in calls)]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("whole", [False, True])
def test_gemini_gets_its_own_signature_back_or_else_the_placeholder(fake, stream, whole):
    model = opened(fake, "openai:gemini-3-pro")
    fake.script(Turn("", tool_calls=[("find", {}), ("find", {"city": "Oslo"})]))
    said = call(model, ask(), stream=stream).message
    request = {"messages": [*ask()["messages"], *tool_turn(said, whole=whole)]}
    before = json.dumps(request)
    for worker in (model, opened(fake, "openai:gemini-3-pro")):
        assert call(worker, request).error is None
    same, other = (each.body["messages"][1]["tool_calls"] for each in fake.requests[1:])
    assert same == said["tool_calls"]
    assert ("skip_thought" in str(other)) is not whole
    assert json.dumps(request) == before


@pytest.mark.parametrize("model", ["gemini-3-pro", "relayed@gemini-3-pro", "deepseek-reasoner"])
def test_a_tool_loop_goes_on_after_another_providers_turn(fake, model):
    fake.script(Turn("", tool_calls=[("find", {})], thinking="Look it up."))
    said = call(opened(fake, "anthropic:m")).message
    request = {"messages": [*ask()["messages"], *tool_turn(said, whole=True)]}
    assert chat(team_of(fake, f"openai:{model}"), request).text == "It is 42."
    assert "Look it up" not in json.dumps(fake.requests[-1].body)


def test_reasoning_comes_back_only_in_its_own_conversation(fake):
    team = team_of(fake, "openai:deepseek-reasoner")
    made = {"id": "functions.find:0", "type": "function", "function": {"name": "find", "arguments": "{}"}}
    said = {"role": "assistant", "content": None, "reasoning_content": "Look it up.", "tool_calls": [made]}
    fake.script(Turn(body={"choices": [{"message": said, "finish_reason": "tool_calls"}]}))
    chat(team, ask("Mine"))
    got = []
    for question in ("Mine", "Someone else's"):
        chat(team, {"messages": [*ask(question)["messages"], *tool_turn(said, whole=False)]})
        got.append(fake.requests[-1].body["messages"][1]["reasoning_content"])
    assert got == ["Look it up.", " "]


def test_thinking_among_a_whole_replys_parts_is_set_apart(fake):
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}, {"type": "text", "text": "72"}]
    fake.script(Turn(body={"choices": [{"message": {"content": parts}}]}))
    assert call(opened(fake, "openai:m")).message == {"content": "72", "reasoning_content": "Hm."}


def test_a_strict_server_streams_after_turns_that_carry_other_providers_fields(fake):
    made = {"id": "c", "type": "function", "function": {"name": "find", "arguments": "{}"}, "extra_content": {"a": 1}}
    said = {"role": "assistant", "tool_calls": [made], "reasoning_details": [{}], "reasoning": "Hm."}
    said["reasoning_content"] = "It is between 41 and 43."
    request = {"messages": [*ask()["messages"], *tool_turn(said, whole=True)]}
    team, chunks = team_of(fake, "openai:no-extras"), []

    async def collect(*given):
        chunks.append(given[-1])

    assert asyncio.run(team.achat(request, on_chunk=collect)).text == "It is 42."
    assert "".join(c["delta"].get("content", "") for chunk in chunks for c in chunk["choices"]) == "It is 42."
    assert len(fake.ledger) == 1


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "cost"),
    [
        ({"cost": 0.25, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.2}}, 0.25),
        ({"cost": 0, "is_byok": False}, 0),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}}, 5.25),
        ({"cost": 0.25, "is_byok": True}, 23),
        ({"cost": -1, "is_byok": False}, 23),
        ({"cost": "free", "is_byok": False}, 23),
        ({"cost": 0.25}, 23),  # some other server's, in a unit of its own
    ],
)
def test_openrouters_billed_cost_counts(fake, fields, cost, stream):
    usage = {"prompt_tokens": 3, "completion_tokens": 2, **fields}
    reply = {
        "choices": [{"delta" if stream else "message": {"content": "42"}, "finish_reason": "stop"}],
        "usage": usage,
    }
    fake.script(Turn(body=f"data: {json.dumps(reply)}\n\n".encode() if stream else reply))
    meter = call(opened(fake, "openai:m"), stream=stream).meter
    assert (meter.cost, meter.estimated) == (pytest.approx(cost), False)


names, types = st.sampled_from("abc"), st.sampled_from([{"type": "string"}, {"type": "integer"}])
objects = st.fixed_dictionaries({"properties": st.dictionaries(names, types), "required": st.lists(names, unique=True)})


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.sampled_from(["anyOf", "oneOf", "allOf"]), st.lists(objects, min_size=1, max_size=3), st.data())
def test_a_flattened_schema_takes_what_any_branch_asks_for(union, branches, data):
    schema = {union: branches}
    flat = without_union(tool(schema))["function"]
    fields = data.draw(st.sampled_from(branches))["properties"]
    arguments = {name: "x" if kind["type"] == "string" else 1 for name, kind in fields.items()}
    valid = [jsonschema.Draft202012Validator(each).is_valid(arguments) for each in (schema, flat["parameters"])]
    assert valid != [True, False]
    assert union not in flat["parameters"]
    assert json.loads(flat["description"].partition(": ")[2]) == schema


def test_deepseeks_messages_api_gets_the_thinking_that_a_client_sends_back():
    model = open_model("anthropic:deepseek", base_url="https://api.deepseek.com/anthropic", price={"hour": 1})
    thinking = [{"type": "thinking", "thinking": "Hm.", "signature": "signed"}]
    turns = [
        {"role": "user", "content": "Well?"},
        {"role": "assistant", "content": "Yes.", "thinking_blocks": thinking},
    ]
    body = model.prepared({"messages": turns}).body
    assert body["messages"][1]["content"][:1] == thinking
