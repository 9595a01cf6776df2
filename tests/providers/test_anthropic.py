import json

import anthropic
import pytest
from anthropic.types.message_create_params import MessageCreateParamsBase

from tests.fakes.calls import ask, call
from tests.fakes.provider import Turn

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Today's.", "parameters": SCHEMA}}]
CACHE = {"cache_control": {"type": "ephemeral"}}


@pytest.fixture
def provider():
    return "anthropic"


@pytest.fixture
def sent(fake, opened):
    def sent(request, name="claude-sonnet-4-5"):
        assert call(opened(name), request).error is None
        return fake.requests[-1].body

    return sent


def text(words):
    return {"type": "text", "text": words}


def tool_call(id, arguments):
    return {"id": id, "type": "function", "function": {"name": "weather", "arguments": arguments}}


def test_a_whole_conversation_becomes_the_request_that_the_sdk_sends(fake, opened, url, monkeypatch):
    monkeypatch.setenv("MY_KEY", "secret")
    pictures = ["data:image/png;base64,AAAA", "https://pictures.invalid/a.png"]
    messages = [
        {"role": "system", "content": [text("Be brief.") | CACHE]},
        {"role": "developer", "content": "Use tools."},
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}} for url in pictures]},
        {"role": "assistant", "content": "", "tool_calls": [tool_call("a", '{"city": "Oslo"}'), tool_call("b", "")]},
        {"role": "tool", "tool_call_id": "a", "content": "Rain"},
        {"role": "tool", "tool_call_id": "b", "content": ""},
        {"role": "user", "content": "So?"},
    ]
    options = {"tool_choice": "required", "parallel_tool_calls": False, "stop": "END", "user": "u", "n": 1, "seed": 3}
    answer = {"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA}}
    request = {"messages": messages, "tools": TOOLS, "response_format": answer, "reasoning_effort": "high", **options}
    call(opened(api_key_env="MY_KEY"), request)
    sources = [{"type": "base64", "media_type": "image/png", "data": "AAAA"}, {"type": "url", "url": pictures[1]}]
    use = {"type": "tool_use", "name": "weather"}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [text("Rain")]}
    with anthropic.Anthropic(base_url=url, api_key="secret") as sdk:
        sdk.messages.create(
            model="small",
            max_tokens=8192,
            system=[text("Be brief.") | CACHE, text("Use tools.")],
            messages=[
                {"role": "user", "content": [{"type": "image", "source": source} for source in sources]},
                {
                    "role": "assistant",
                    "content": [use | {"id": "a", "input": {"city": "Oslo"}}, use | {"id": "b", "input": {}}],
                },
                {"role": "user", "content": [result, {"type": "tool_result", "tool_use_id": "b"}, text("So?")]},
            ],
            tools=[{"name": "weather", "description": "Today's.", "input_schema": SCHEMA}],
            tool_choice={"type": "any", "disable_parallel_tool_use": True},
            stop_sequences=["END"],
            metadata={"user_id": "u"},
            output_config={
                "effort": "high",
                "format": {"type": "json_schema", "schema": anthropic.transform_schema(SCHEMA)},
            },
        )
    ours, theirs = ((r.path, r.body, r.headers["authorization"]) for r in fake.requests)
    assert ours == theirs
    assert "anthropic-version" in fake.requests[0].headers
    assert ours[1].keys() <= MessageCreateParamsBase.__annotations__.keys()


def test_a_base_url_may_end_in_v1(fake, opened):
    assert call(opened(base_url=fake.openai_url)).error is None


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("client_keeps_thinking", [False, True])
@pytest.mark.field_case("switch in mid-conversation")
def test_signed_thinking_goes_back_through_a_tool_loop(fake, opened, stream, client_keeps_thinking):
    fake.script(Turn("", [("weather", {})], thinking="Look it up."))
    model, request = opened(), ask(tools=TOOLS)
    message = call(model, request, stream=stream).message
    assert (message["content"], message["reasoning_content"]) == (None, "Look it up.")
    if client_keeps_thinking:
        model = opened()  # as in another worker, which remembers nothing
    else:
        del message["thinking_blocks"]
    request["messages"] += [message, {"role": "tool", "tool_call_id": "toolu_1_0", "content": "Rain"}]
    call(model, request)
    thinking, use = fake.requests[1].body["messages"][1]["content"]
    assert thinking == {"type": "thinking", "thinking": "Look it up.", "signature": "signed-1"}
    assert use["id"] == "toolu_1_0"


@pytest.mark.field_case("switch in mid-conversation")
def test_another_providers_call_ids_stay_distinct_and_paired(sent):
    ids = ["functions.weather:0", "functions:weather.0"]
    request = ask()
    request["messages"].append({"role": "assistant", "tool_calls": [tool_call(id, "{}") for id in ids]})
    request["messages"] += [{"role": "tool", "tool_call_id": id, "content": "Rain"} for id in ids]
    _, uses, results = sent(request)["messages"]
    used = [block["id"] for block in uses["content"]]
    assert used == [block["tool_use_id"] for block in results["content"]]
    assert len({id for id in used if id.isidentifier()}) == 2


@pytest.mark.parametrize(
    ("wanted", "choice"),
    [
        ("auto", None),
        ("none", {"type": "none"}),
        ({"type": "function", "function": {"name": "weather"}}, {"type": "tool", "name": "weather"}),
    ],
)
def test_tool_choice_is_translated(sent, wanted, choice):
    assert sent(ask(tools=TOOLS, tool_choice=wanted)).get("tool_choice") == choice


@pytest.mark.parametrize(
    ("name", "asked", "kept"),
    [
        ("claude-haiku-4-5", {"temperature": 1}, {}),
        ("claude-opus-4-6", {"temperature": 0, "top_p": 0.5, "top_k": 5}, {}),
        ("another-makers", {"temperature": 1.7}, {"temperature": 1}),
        ("claude-opus-4-7", {"temperature": 0}, {}),
        ("claude-sonnet-5", {"top_p": 0.5}, {}),
        ("another-makers", {"temperature": 0}, {"temperature": 0}),
    ],
)
def test_sampling_is_sent_as_far_as_the_model_takes_it(sent, name, asked, kept):
    assert {key: value for key, value in sent(ask(**asked), name).items() if key in asked} == kept


def test_a_schemas_bounds_become_description_but_a_property_may_share_their_name(sent):
    schema = {"type": "object", "properties": {"minimum": {"type": "integer", "maximum": 5}}}
    body = sent(ask(response_format={"type": "json_schema", "json_schema": {"schema": schema}}))
    properties = body["output_config"]["format"]["schema"]["properties"]
    assert properties == {"minimum": {"type": "integer", "description": "(maximum: 5)"}}


@pytest.mark.parametrize(
    ("asked", "named"),
    [
        (ask(n=2), "n = 2"),
        (ask(max_tokens=2000, thinking={"type": "enabled", "budget_tokens": 2000}), "budget_tokens"),
        (ask(logprobs=True), "logprobs"),
        (ask(frequency_penalty=0.5), "frequency_penalty"),
        (ask(guided_regex="a+"), "guided_regex"),
        (ask(response_format={"type": "json_object"}), "json_schema"),
        (ask(tools=[{"type": "custom", "custom": {"name": "x"}}]), "custom"),
        (ask([{"type": "input_audio", "input_audio": {}}]), "input_audio"),
        (ask([{"type": "image_url", "image_url": {"url": "data:image/bmp;base64,AA"}}]), "image/png"),
        ({"messages": [{"role": "assistant", "tool_calls": [tool_call("a", "{oops")]}]}, "JSON object"),
    ],
)
def test_what_cannot_be_carried_is_unfit_and_never_sent(fake, opened, asked, named):
    assert named in opened().unfit(asked)
    assert (call(opened(), asked).error.failure, fake.requests) == ("unfit", [])


def test_the_default_limit_leaves_room_for_thinking_and_bounds_the_worst_case(sent, opened):
    request = ask(thinking={"type": "enabled", "budget_tokens": 10_000})
    assert sent(request)["max_tokens"] == 18_192
    assert opened().worst_case(request, None) == pytest.approx(181_920, abs=500)


def test_the_one_hour_cache_is_billed_and_bounded_at_twice_the_input_rate(fake, opened):
    usage = {"input_tokens": 0, "cache_creation_input_tokens": 1000, "output_tokens": 1}
    usage["cache_creation"] = {"ephemeral_1h_input_tokens": 1000, "ephemeral_5m_input_tokens": 0}
    fake.script(Turn(body={"id": "m", "model": "m", "content": [text("Hi")], "usage": usage}))
    request = ask([text("a" * 1000) | {"cache_control": {"type": "ephemeral", "ttl": "1h"}}], max_tokens=1)
    assert call(opened(), request).meter.cost == 2010 <= opened().worst_case(request, None)


def ending_with(stream, ending, **usage):
    """A reply of 100 tokens in and 1,000 out, which calls a tool."""
    use = {"type": "tool_use", "id": "toolu_1", "name": "weather", "input": {}}
    message = {"id": "m", "model": "m", "usage": {"input_tokens": 100, "output_tokens": 1000, **usage}}
    if not stream:
        return Turn(body=message | ending | {"content": [use]})
    events = [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": use},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": ending, "usage": {"output_tokens": 1000}},
        {"type": "message_stop"},
    ]
    return Turn(body="".join(f"data: {json.dumps(event)}\n\n" for event in events).encode())


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_that_broke_its_schema_is_discarded_and_paid_for(fake, opened, stream):
    fake.script(ending_with(stream, {"stop_reason": "schema_enforcement_failed"}))
    made = call(opened(), stream=stream)
    assert (made.error.failure, "schema" in str(made.error), made.meter.cost) == ("outage", True, 10_100)
    assert not any(chunk["choices"][0]["finish_reason"] for chunk in made.chunks)


@pytest.mark.parametrize("stream", [False, True])
def test_a_refusal_comes_with_its_reason(fake, opened, stream):
    fake.script(ending_with(stream, {"stop_reason": "refusal", "stop_details": {"explanation": "Not this."}}))
    choice = call(opened(), stream=stream).completion["choices"][0]
    assert (choice["finish_reason"], choice["message"]["refusal"]) == ("content_filter", "Not this.")


@pytest.mark.parametrize("stream", [False, True])
def test_the_speed_that_was_given_is_the_one_paid_for(fake, opened, stream):
    model = opened("claude-opus-5-6", price=None)
    fake.script(*(ending_with(stream, {"stop_reason": "tool_use"}, speed=speed) for speed in ("fast", "standard")))
    fast, standard = (call(model, ask(speed="fast"), stream=stream).meter.cost for _ in range(2))
    assert fast > standard


def test_a_strict_schema_keeps_the_keywords_that_the_sdk_keeps(sent):
    properties = {
        "either": {"oneOf": [{"type": "string", "format": "path"}, {"type": "string", "format": "date"}]},
        "code": {"type": "string", "pattern": "(?=a)", "default": "a"},
        "some": {"type": "array", "items": {"type": "integer", "not": {"const": 3}}, "minItems": 1},
        "more": {"type": "array", "prefixItems": [{"type": "integer"}], "minItems": 2},
    }
    schema = {"type": "object", "properties": properties, "required": ["code"], "maxProperties": 3}
    body = sent(ask(response_format={"type": "json_schema", "json_schema": {"schema": schema}}))

    def keywords(schema):
        return json.loads(json.dumps(schema), object_hook=lambda each: each | {"description": "description" in each})

    assert keywords(body["output_config"]["format"]["schema"]) == keywords(anthropic.transform_schema(schema))


def one_round(fake, model, **fields):
    """A request that brings a tool's result, after signed thinking."""
    fake.script(Turn("", [("weather", {})], thinking="Look it up."))
    request = {"messages": [{"role": "system", "content": "Be brief."}, *ask()["messages"]], "tools": TOOLS, **fields}
    message = call(model, request).message
    request["messages"] += [
        message,
        {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "Rain"},
    ]
    return request


@pytest.mark.parametrize(("name", "role"), [("claude-opus-5-5", "system"), ("claude-haiku-4-5", "user")])
def test_a_later_system_message_keeps_its_place(fake, opened, name, role):
    request = one_round(fake, model := opened(name))
    request["messages"].insert(3, {"role": "system", "content": "Before the result."})
    request["messages"].append({"role": "developer", "content": "Now in French."})
    assert call(model, request).error is None
    assert (len(fake.requests[-1].body["system"]), fake.messages.dropped) == (1, 0)
    assert fake.requests[-1].body["messages"][-1]["role"] == role
    assert all(words in json.dumps(fake.requests[-1].body) for words in ("Before the", "in French", "signed-1"))


@pytest.mark.parametrize("fields", [{}, {"thinking": {"type": "adaptive"}}, {"thinking": {"type": "disabled"}}])
def test_the_tools_may_grow_in_mid_loop(fake, opened, fields):
    request = one_round(fake, model := opened("claude-sonnet-5-5"), **fields)
    request["tools"] = [*TOOLS, {"type": "function", "function": {"name": "found"}}]
    assert (call(model, request).error, len(fake.requests)) == (None, 2)


def test_a_model_of_unknown_name_shows_by_its_refusal_that_it_binds_thinking(fake, opened):
    request = one_round(fake, model := opened("mine@claude-opus-5-5"))
    request["messages"][0]["content"] = "Be long."
    refused = call(model, request).error
    assert model.learn(request, refused, 0.0)
    assert (call(model, request).error, fake.messages.dropped) == (None, 1)


def test_a_write_to_the_cache_is_within_the_worst_case_and_its_tokens_are_metered(fake, opened):
    model = opened(price={"input": 1e6, "output": 0, "cached_input": 1e5})
    request = ask([text("b " * 2000) | CACHE], tools=TOOLS)
    first, second = call(model, request).meter, call(model, request).meter
    assert first.cost == 2000 * 1.25 <= model.worst_case(request, None)
    assert second.cost == pytest.approx(2000 * 0.1)
    assert (first.cache_write_tokens, first.cached_tokens, second.cached_tokens) == (2000, 0, 2000)
