import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from openai.types.chat import ChatCompletion

from tests.fakes.provider import Turn
from whonext import Agent, ConfigError, Team, load_team
from whonext.policies import Cascade
from whonext.scoring.checks_schema import fits

PRICE = {"input": 1, "output": 2}
ORDER = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"], "additionalProperties": False}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": ORDER}} for name in ("order", "cancel")]
ASK = {"messages": [{"role": "user", "content": "Two lamps"}]}


def team_of(fake, check, small="openai:small", own=None, **settings):
    url = fake.anthropic_url if small.startswith("anthropic") else fake.openai_url
    agents = [
        Agent("small", model=small, base_url=url, price=PRICE, **(own or {})),
        Agent("large", call=lambda task: "From large.", max_cost=0.0, supports_tools=True, supports_images=True),
    ]
    return Team(agents, store=":memory:", check=check, **{"policy": Cascade(["small", "large"]), **settings})


def in_format(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "it", "schema": schema}}}


def calling(name, arguments):
    return {"content": None, "tool_calls": [{"type": "function", "function": {"name": name, "arguments": arguments}}]}


@pytest.mark.parametrize(
    ("rating", "value", "agent"),
    [
        (Turn("Yes", chances=[{"Yes": 0.6, " yes": 0.12, "No": 0.08, "Not": 0.2}]), 0.9, "small"),
        (Turn("No", chances=[{"No": 0.8}]), 0.2, "large"),
        (Turn("** no", chances=[{"**": 1.0}, {"no": 0.3, "yes": 0.1}]), 0.25, "large"),
    ],
)
def test_a_self_check_is_the_chance_of_yes_and_is_paid_for_in_the_step(fake, rating, value, agent):
    fake.script("It is 42.", rating)
    with team_of(fake, "self", own={"instructions": "Be brief."}, daily_cap=1) as team:
        result = team.run("What is 6 × 7?")
    assert (result.steps[0].check, result.agent) == (pytest.approx(value), agent)
    assert result.steps[0].cost == pytest.approx((fake.input_tokens + 2 * fake.output_tokens) / 1e6)
    first, second = fake.requests
    assert "logprobs" not in first.body
    assert len(second.body["messages"]) == 1
    assert all(part in second.prompt for part in ("Be brief.", "6 × 7", "It is 42."))


@pytest.mark.parametrize("model", ["anthropic:claude-haiku-4-5", "openai:gpt-5-mini", "openai:openai/o4-mini"])
@pytest.mark.parametrize(
    ("said", "value"),
    [("85", 0.85), ("**70%**", 0.7), ("0.9", 0.9), ("8/10", 0.8), ("<think>1?</think>20", 0.2), ("850", None)],
)
def test_a_model_without_log_probabilities_gives_a_grade(fake, model, said, value):
    fake.script("It is 42.", said)
    with team_of(fake, "self", model) as team:
        assert team.run("What is 6 × 7?").steps[0].check == value
        assert any("could not be read" in each for each in team.health()["problems"]) == (value is None)
    assert not any("logprobs" in request.body for request in fake.requests)


@pytest.mark.parametrize("first", [["Yes"] * 3, [Turn("<think> " + "hmm " * 50, chances=[{"<think>": 1.0}])]])
def test_a_server_that_ignores_the_field_or_thinks_first_is_asked_for_a_grade_next(fake, first):
    with team_of(fake, "self") as team:
        for rating in first:
            fake.script("It is 42.", rating)
            team.run("One")
        fake.script("It is 42.", "65")
        assert team.run("Two").steps[0].check == 0.65


def test_a_self_check_that_the_cap_has_no_room_for_is_not_made(fake):
    fake.script(Turn("It is 42.", input_tokens=700))
    with team_of(fake, "self", own={"max_tokens": 20}, max_task_cost=0.001) as team:
        assert team.run("What is 6 × 7?").steps[0].check is None
        assert any("max_task_cost" in each for each in team.health()["problems"])
    assert len(fake.requests) == 1


def test_a_self_check_sees_pictures_and_calls_but_runs_no_tool(fake):
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    fake.script(Turn("", [("order", {"n": 2})]), Turn("Yes", chances=[{"Yes": 0.7}]))
    with team_of(fake, ["schema", "self"]) as team:
        result = asyncio.run(team.achat({"messages": [{"role": "user", "content": [picture]}], "tools": TOOLS}))
    rating = fake.requests[1]
    assert result.steps[0].check == pytest.approx(0.7)
    assert picture in rating.body["messages"][0]["content"]
    assert '"tool_calls": [{"name": "order"' in rating.prompt
    assert "tools" not in rating.body


@pytest.mark.parametrize("asked", [{}, {"logprobs": False}, {"logprobs": True}])
def test_log_probabilities_reach_only_a_client_that_asked(fake, asked):
    fake.script(Turn("Two lamps", chances=[{"Two": 0.9}, {"lamps": 0.5}]))
    with team_of(fake, "logprobs") as team:
        result = asyncio.run(team.achat(ASK | asked))
    assert result.steps[0].check == pytest.approx(0.7)
    assert bool(ChatCompletion.model_validate(result.raw).choices[0].logprobs) == bool(asked.get("logprobs"))


def test_a_stream_is_not_asked_for_log_probabilities(fake):
    async def on_chunk(agent, chunk):
        pass

    with team_of(fake, ["logprobs", "self"]) as team:
        asyncio.run(team.achat(ASK, on_chunk=on_chunk))
    assert ["logprobs" in request.body for request in fake.requests] == [False]


@pytest.mark.parametrize(("status", "error"), [(400, "Unknown field"), (403, "Not allowed"), (500, "logprobs: no")])
def test_no_request_fails_for_log_probabilities(fake, status, error):
    fake.respond = lambda request: Turn(status=status, error=error) if "logprobs" in request.body else Turn()
    with team_of(fake, "logprobs", daily_cap=1) as team:
        steps = [team.run(text).steps[0] for text in ("One", "Two")]
        assert any("applies to no agent" in each for each in team.health()["problems"])
    assert [(step.failure, step.check) for step in steps] == [(None, None)] * 2
    assert ["logprobs" in request.body for request in fake.requests] == [True, False, False]


def test_a_request_that_is_bad_anyway_does_not_turn_log_probabilities_off(fake):
    fake.script(Turn(status=400), Turn(status=400), Turn("Fine", chances=[{"Fine": 0.8}]))
    with team_of(fake, "logprobs") as team:
        assert team.run("One").steps[0].failure == "rejected"
        assert team.run("Two").steps[0].check == pytest.approx(0.8)


def test_a_list_is_zero_for_a_failed_schema_and_otherwise_the_mean_of_the_rest(fake):
    good = Turn('{"n":2}', chances=[{'{"n":2}': 0.9}])
    fake.script('{"n":"two"}', good, Turn("Yes", chances=[{"Yes": 0.7}]))
    with team_of(fake, ["self", "logprobs", "schema", lambda task, reply: 0.5]) as team:
        assert asyncio.run(team.achat(ASK | in_format(ORDER))).steps[0].check == 0
        assert len(fake.requests) == 1
        assert asyncio.run(team.achat(ASK | in_format(ORDER))).steps[0].check == pytest.approx(0.7)


def test_a_failed_rating_is_not_taken_for_a_sure_one(fake):
    fake.script('{"n":2}', Turn(status=503))
    with team_of(fake, ["schema", "self"]) as team:
        assert asyncio.run(team.achat(ASK | in_format(ORDER))).steps[0].check is None


def test_a_check_that_cannot_apply_is_reported(fake):
    with team_of(fake, "logprobs", "anthropic:claude-haiku-4-5") as team:
        assert any('"logprobs" applies to no agent' in each for each in team.health()["problems"])
    with Team([Agent("a", call=lambda task: "x")], store=":memory:", check="self") as team:
        assert any('"self" applies to no agent' in each for each in team.health()["problems"])
    with team_of(fake, "schema") as team:
        for _ in range(20):
            team.run("Plain text")
        assert any('"schema" has given no value' in each for each in team.health()["problems"])


@pytest.mark.parametrize("check", ["selff", [], ["self", "json"], [len, len]])
def test_a_wrong_check_is_refused(fake, check):
    with pytest.raises(ConfigError, match="check"):
        team_of(fake, check)


def test_a_config_lists_checks_and_benchmarks_and_shadow_calls_get_them(fake, tmp_path):
    agent = '[[agents]]\nname = "{0}"\nmodel = "openai:{0}"\nbase_url = "{1}"\nprice = {{input = {2}, output = {2}}}\n'
    agents = agent.format("small", fake.openai_url, 1) + agent.format("large", fake.openai_url, 9)
    settings = 'check = ["self", "logprobs"]\nbaseline = "large"\nshadow = true\ncompare = "number"\n'
    (tmp_path / "whonext.toml").write_text(settings + agents)
    fake.respond = lambda r: (
        Turn("Yes", chances=[{"Yes": 0.9}]) if "to rate" in r.prompt else Turn("42", chances=[{"42": 0.5}])
    )
    with load_team(tmp_path / "whonext.toml") as team:
        team.run("What is 6 × 7?")
        team.flush()
        assert [(r.model, "logprobs" in r.body) for r in fake.requests] == [("large", False), *[("small", True)] * 2]
        team.benchmark([{"task": "What is 7 × 6?", "expected": 42}], limit=1)
        assert sum("to rate" in request.prompt for request in fake.requests) == 3


@pytest.mark.parametrize(
    ("asked", "message", "verdict"),
    [
        ({}, {"content": "Hello"}, None),
        ({"response_format": {"type": "json_object"}}, {"content": "{}"}, True),
        ({"response_format": {"type": "json_object"}}, {"content": "[1]"}, False),
        ({"response_format": {"type": "json_object"}}, {"content": '{"a": NaN}'}, False),
        (in_format(ORDER), {"content": '```json\n{"n": 1}\n```'}, False),
        (in_format(ORDER), {"content": '{"n": 1.0}'}, True),
        (in_format({"type": "nonsense"}), {"content": "1"}, None),
        (in_format({"$ref": "#"}), {"content": "1"}, None),
        (in_format({"$defs": {"o": ORDER}, "items": {"$ref": "#/$defs/o"}}), {"content": "[{}]"}, False),
        ({"tools": TOOLS}, {"content": "Which lamp?"}, None),
        ({"tools": TOOLS, "tool_choice": "required"}, {"content": "Which lamp?"}, False),
        ({"tools": TOOLS}, calling("order", '{"n": 2}'), True),
        ({"tools": TOOLS}, calling("order", '{"n": 2'), False),
        ({"tools": TOOLS}, calling("order", ""), False),
        ({"tools": TOOLS}, calling("buy", '{"n": 2}'), False),
        ({"tools": TOOLS, "tool_choice": "none"}, calling("order", '{"n": 2}'), False),
        ({"tools": TOOLS, "tool_choice": TOOLS[1]}, calling("order", '{"n": 2}'), False),
        ({"tools": "all"}, calling("order", "{}"), None),
    ],
)
def test_what_fits(asked, message, verdict):
    assert fits(asked, message) is verdict


def test_a_remote_reference_is_never_fetched(fake, monkeypatch):
    opened = []
    monkeypatch.setattr("urllib.request.urlopen", opened.append)
    assert fits(in_format({"$ref": f"{fake.openai_url}/schema.json"}), {"content": "1"}) is None
    assert not opened


def test_schemas_that_would_take_years_end():
    dialect, text = {"$schema": "https://json-schema.org/draft/2020-12/schema"}, "a" * 60 + "!"
    assert fits(in_format({"items": dialect | {"pattern": "^(a+)+$"}}), {"content": json.dumps([text])}) is False
    keys = {"patternProperties": {"^(a+)+$": True}, "additionalProperties": False}
    assert fits(in_format(keys), {"content": json.dumps({text: 1})}) is False
    doubling = {str(n): dialect | {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(50)}
    assert fits(in_format({"$defs": doubling | {"50": True}, "$ref": "#/$defs/0"}), {"content": "1"}) is None


VALUES = st.recursive(
    st.sampled_from([0, 1, 1.0, 1.5, None, "a", "ab", "b"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "ab", "b"]), inner),
    max_leaves=6,
)
SCHEMAS = st.recursive(
    st.sampled_from([True, False, {"pattern": "^a"}, {"pattern": "b"}, {"uniqueItems": True}, {"type": "integer"}]),
    lambda inner: st.fixed_dictionaries(
        {},
        optional={
            "items": inner,
            "additionalProperties": inner,
            "properties": st.fixed_dictionaries({"a": inner}),
            "patternProperties": st.fixed_dictionaries({"b$": inner}),
        },
    ),
    max_leaves=5,
)


@given(SCHEMAS, st.lists(VALUES, min_size=5, max_size=5))
def test_the_bounded_keywords_agree_with_jsonschemas_own(schema, values):
    for value in values:
        assert fits(in_format(schema), {"content": json.dumps(value)}) == Draft202012Validator(schema).is_valid(value)
