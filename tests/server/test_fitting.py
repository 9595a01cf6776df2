"""A request of any protocol suits the model that gets it, and its client can't tell."""

import json
from dataclasses import replace

import pytest

from tests.fakes.provider import Turn
from tests.server.gateways import CHAT, PRICE
from tests.server.responding import RESPONSES
from whonext import Agent

MESSAGES = "/v1/messages"
PATHS = (CHAT, MESSAGES, RESPONSES)
LONG = "mcp__plugin_garden-planner_greenhouse-sensors__read_soil_moisture_by_bed"
SCHEMA = {"type": "object", "properties": {}}
EPHEMERAL, HOUR = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}
EXPLICIT = {"mode": "explicit"}
BILLING = "x-anthropic-billing-header: cc_version=2.1.0; cch=1a2b3;"


def agent(fake, model, **settings):
    url = fake.anthropic_url if model.startswith("anthropic") else fake.openai_url
    return Agent("a", model=model, base_url=url, price=PRICE, **settings)


def unlisted(model):
    """A name that only the server can tell the model from."""
    return model.replace(":", ":relayed@", 1)


def say(role, text, **marker):
    return {"role": role, "text": text, "marker": marker}


def used(id, name="look"):
    return [{"call": id, "name": name}, {"result": id}]


def request(path, *turns, tools=(), limit=100, **fields):
    """The same conversation in any of the protocols."""
    written = [_turn(path, turn) for turn in turns or [say("user", "Well?")]]
    if path == RESPONSES:
        body = {"input": written, "max_output_tokens": limit}
        offered = [{"type": "function", "name": name, "parameters": SCHEMA} for name in tools]
    elif path == MESSAGES:
        system = {"system": written.pop(0)["content"]} if written[0]["role"] == "system" else {}
        body = {"messages": written, "max_tokens": limit, **system}
        offered = [{"name": name, "input_schema": SCHEMA} for name in tools]
    else:
        body = {"messages": written, "max_tokens": limit}
        offered = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in tools]
    return {"model": "whonext", **body, **({"tools": offered} if tools else {}), **fields}


def _turn(path, turn):
    if "text" in turn:
        part = {"type": "input_text" if path == RESPONSES else "text", "text": turn["text"], **turn["marker"]}
        return {"role": turn["role"], "content": [part] if turn["marker"] else turn["text"]}
    if "result" in turn:
        id = turn["result"]
        return {
            CHAT: {"role": "tool", "tool_call_id": id, "content": "42"},
            MESSAGES: {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": "42"}]},
            RESPONSES: {"type": "function_call_output", "call_id": id, "output": "42"},
        }[path]
    id, function = turn["call"], {"name": turn["name"], "arguments": "{}"}
    return {
        CHAT: {"role": "assistant", "tool_calls": [{"id": id, "type": "function", "function": function}]},
        MESSAGES: {"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": turn["name"], "input": {}}]},
        RESPONSES: {"type": "function_call", "call_id": id, **function},
    }[path]


def sent(served, fake, path, body):
    answer = served.send(path, body)
    assert answer.status == 200, answer.body
    return fake.requests[-1].body


def marked(body, field):
    """The text and the marker of each part that has one."""
    objects = []
    json.loads(json.dumps(body), object_hook=lambda each: objects.append(each) or each)
    return [(each.get("text"), each[field]) for each in objects if field in each]


@pytest.mark.field_case("a second system message")
@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    "model",
    ["openai:qwen3.5", unlisted("openai:qwen3.5"), unlisted("openai-responses:qwen3.5"), "anthropic:claude-sonnet-5"],
)
def test_a_later_system_message_keeps_its_place_at_a_server_that_takes_one(serve, fake, path, model):
    served = serve(agent(fake, model, instructions="Be kind."))
    turns = [say("system", "Be brief."), say("user", "One?"), say("assistant", "1"), say("user", "Two?")]
    body = request(path, *turns, say("system", "Now in French."))
    text = json.dumps(sent(served, fake, path, body), sort_keys=True)
    assert all(words in text for words in ("Be kind.", "Be brief."))
    assert text.index("Two?") < text.index("Now in French.")
    before = len(fake.requests)
    sent(served, fake, path, body)
    assert len(fake.requests) == before + 1 <= 3


@pytest.mark.parametrize("path", [CHAT, RESPONSES])
@pytest.mark.parametrize("model", ["openai:m", "anthropic:m", "openai:mistral-large", unlisted("openai:m@mistral")])
def test_a_result_comes_right_after_its_call(serve, fake, path, model):
    call, result = used("Abc123456")
    body = request(path, say("user", "Look."), call, say("user", "And be quick."), result, tools=["look"])
    assert "And be quick." in json.dumps(sent(serve(agent(fake, model)), fake, path, body)["messages"][-1])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    ("model", "name"),
    [("openai:m", LONG), ("anthropic:kimi", LONG), ("openai:m", "notes.read"), (unlisted("openai:gemini"), "3d_view")],
)
def test_a_tool_is_called_by_the_clients_name(serve, fake, path, stream, model, name):
    def call_the_first(seen):
        tool = seen.body["tools"][0]
        return Turn("", [(tool.get("function", tool)["name"], {})])

    fake.respond = call_the_first
    body = request(path, say("user", "Look."), *used("c1", name), tools=[name, f"{name}2"], stream=stream)
    answer = serve(agent(fake, model)).send(path, body)
    alias = call_the_first(fake.requests[-1]).tool_calls[0][0]
    assert (answer.status, f'"{name}"' in answer.body.decode(), alias in answer.body.decode()) == (200, True, False)
    assert json.dumps(fake.requests[-1].body).count(f'"{alias}"') == 2


def test_a_tool_in_a_namespace_is_told_from_one_with_the_same_flat_name(serve, fake):
    fake.respond = lambda seen: Turn("", [(tool["function"]["name"], {}) for tool in seen.body["tools"]])
    served, body = serve(agent(fake, "openai:m")), request(RESPONSES, tools=["crm__find"])
    body["tools"].append({"type": "namespace", "name": "crm", "tools": request(RESPONSES, tools=["find"])["tools"]})
    calls = served.send(RESPONSES, body).json["output"]
    assert [(call.get("namespace"), call["name"]) for call in calls] == [(None, "crm__find"), ("crm", "find")]
    results = [{"type": "function_call_output", "call_id": call["call_id"], "output": "42"} for call in calls]
    body = sent(served, fake, RESPONSES, body | {"input": [*body["input"], *calls, *results]})
    offered, called = (
        [each["function"]["name"] for each in given] for given in (body["tools"], body["messages"][1]["tool_calls"])
    )
    assert offered == called


@pytest.mark.parametrize("model", ["openai:m", "openai-responses:m"])
def test_a_forced_tool_is_named_by_its_alias(serve, fake, model):
    body = request(MESSAGES, tools=[LONG], tool_choice={"type": "tool", "name": LONG})
    assert LONG not in json.dumps(sent(serve(agent(fake, model)), fake, MESSAGES, body))


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    "model",
    ["anthropic:m", "openai-responses:m", "openai:gpt-4.1", unlisted("openai:gpt-4.1"), "openai:mistral-large"],
)
def test_other_agents_call_ids_suit_the_next(serve, fake, path, model):
    turns = [say("user", "Look."), *used("look:0"), *used("call_0"), *used("call_0"), *used("signed_" + "x" * 80)]
    sent(serve(agent(fake, model)), fake, path, request(path, *turns, tools=["look"]))


def test_a_server_that_takes_any_id_gets_its_own_back(serve, fake):
    body = request(CHAT, say("user", "Look."), *used("look:0"), *used("look:0"), tools=["look"])
    assert sent(serve(agent(fake, "openai:kimi-k2")), fake, CHAT, body)["messages"] == body["messages"]


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("model", ["openai:deepseek-chat", "openai-responses:gpt-4-turbo", "anthropic:claude-small"])
def test_an_output_limit_above_the_models_is_lowered_and_remembered(serve, fake, path, model):
    served = serve(agent(fake, model))
    for limit in (32000, 32000, 100):
        sent(served, fake, path, request(path, limit=limit))
    limits = [each.body.get("max_tokens") or each.body["max_output_tokens"] for each in fake.requests]
    assert limits == [32000, 8192, 8192, 100]


@pytest.mark.parametrize("path", PATHS)
def test_the_output_limit_shrinks_to_the_room_that_the_prompt_leaves(serve, fake, path):
    served = serve(agent(fake, "openai:small-window"))
    assert 4000 < sent(served, fake, path, request(path, limit=32000))["max_tokens"] < 4096
    assert served.send(path, request(path, say("user", "word " * 3500), limit=32000)).status == 400
    assert len(fake.requests) == 3


@pytest.mark.parametrize("settings", [{"max_tokens": 4096}, {}])
def test_a_limit_that_the_request_did_not_set_shrinks_too(serve, fake, settings):
    words = "`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 96 `inputs` tokens and 4096 `max_new_tokens`"
    fake.script(Turn(status=422, error=words))
    assert (
        sent(serve(agent(fake, "anthropic:m", **settings)), fake, CHAT, request(CHAT, limit=None))["max_tokens"] == 4000
    )


@pytest.mark.parametrize(("path", "model"), [(MESSAGES, "anthropic:m"), (RESPONSES, "openai-responses:m")])
def test_an_agents_temperature_applies_on_pass_through_unless_the_request_has_one(serve, fake, path, model):
    served = serve(agent(fake, model, temperature=0.2))
    bodies = [request(path, **fields) for fields in ({}, {"temperature": None}, {"temperature": 0})]
    assert [sent(served, fake, path, body)["temperature"] for body in bodies] == [0.2, 0.2, 0]


@pytest.mark.parametrize(
    ("path", "model", "fields"),
    [
        (MESSAGES, "anthropic:claude-sonnet-5-6", {}),
        (MESSAGES, unlisted("anthropic:claude-sonnet-5-6"), {}),
        (MESSAGES, "anthropic:m", {"thinking": {"type": "adaptive"}}),
        (RESPONSES, "openai-responses:gpt-6-sol", {}),
    ],
)
def test_an_agents_temperature_is_left_out_where_it_is_refused(serve, fake, path, model, fields):
    assert "temperature" not in sent(serve(agent(fake, model, temperature=0.2)), fake, path, request(path, **fields))


MARKERS = {
    CHAT: {"prompt_cache_breakpoint": EXPLICIT},
    MESSAGES: {"cache_control": EPHEMERAL},
    RESPONSES: {"prompt_cache_breakpoint": EXPLICIT},
}


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    ("model", "field", "marker"),
    [
        ("anthropic:claude-sonnet-5-6", "cache_control", EPHEMERAL),
        ("openai:anthropic/claude-sonnet-5.6", "cache_control", EPHEMERAL),
        ("openai:gpt-6-luna", "prompt_cache_breakpoint", EXPLICIT),
        ("openai-responses:gpt-6-luna", "prompt_cache_breakpoint", EXPLICIT),
    ],
)
def test_an_apps_markers_reach_either_vendor(serve, fake, path, model, field, marker):
    turns = [say("system", "The manual.", **MARKERS[path]), say("user", "One?", **MARKERS[path]), say("user", "Two?")]
    body = sent(serve(agent(fake, model)), fake, path, request(path, *turns))
    assert sorted(marked(body, field)) == [("One?", marker), ("The manual.", marker)]


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("model", ["openai:m", "openai:gpt-5.4", "openai-responses:gpt-5.4"])
def test_a_model_that_takes_no_markers_gets_the_same_request_wherever_they_are(serve, fake, path, model):
    served, bodies = serve(agent(fake, model)), []
    for first, second in (({}, MARKERS[path]), (MARKERS[path], {})):
        body = request(path, say("user", "One?", **first), say("assistant", "1"), say("user", "Two?", **second))
        bodies.append(json.dumps(sent(served, fake, path, body)))
    assert (len(fake.requests), "cache" in "".join(bodies)) == (2, False)
    assert bodies[0] == bodies[1] or "responses" in model


@pytest.mark.parametrize(
    ("path", "model"),
    [
        *((path, "openai:gpt-6-luna@no-extras") for path in PATHS),
        (MESSAGES, "anthropic:no-extras"),
        (RESPONSES, "openai-responses:no-extras"),
    ],
)
def test_a_refusal_of_markers_is_learned(serve, fake, path, model):
    served = serve(agent(fake, model))
    for _ in range(2):
        sent(served, fake, path, request(path, say("user", "One?", **MARKERS[path])))
    assert ["cache" in json.dumps(each.body) for each in fake.requests] == [True, False, False]


def test_a_marker_inside_a_message_splits_its_text_and_changes_none_of_it(serve, fake):
    blocks = [{"type": "text", "text": "The manual.", "cache_control": HOUR}, {"type": "text", "text": "It is noon."}]
    body = sent(serve(agent(fake, "openai:gpt-6-luna")), fake, MESSAGES, request(MESSAGES, system=blocks))
    assert body["messages"][0]["content"] == [
        {"type": "text", "text": "The manual.", "prompt_cache_breakpoint": EXPLICIT},
        {"type": "text", "text": "\n\nIt is noon."},
    ]


def test_a_marker_that_openai_has_no_place_for_moves_to_the_nearest(serve, fake):
    turns = [say("system", "Rules."), say("user", "One?"), say("assistant", "1", cache_control=EPHEMERAL)]
    body = request(MESSAGES, *turns, say("user", "Look."), *used("c1"), tools=["look"])
    body["tools"][0]["cache_control"] = body["messages"][-1]["content"][0]["cache_control"] = EPHEMERAL
    found = marked(
        sent(serve(agent(fake, "openai-responses:gpt-6-luna")), fake, MESSAGES, body), "prompt_cache_breakpoint"
    )
    assert [text for text, _ in found] == ["Rules.", "One?", "42"]


@pytest.mark.parametrize("path", [CHAT, RESPONSES])
def test_anthropic_gets_four_markers_with_the_longer_lives_first(serve, fake, path):
    lives = [{}, {}, {}, {"ttl": "12h"}, {"ttl": "30m"}, {}]
    turns = [say("user", str(n), prompt_cache_breakpoint=EXPLICIT | life) for n, life in enumerate(lives)]
    body = sent(serve(agent(fake, "anthropic:m"), max_task_cost=1), fake, path, request(path, *turns))
    assert marked(body, "cache_control") == [("0", HOUR), ("3", HOUR), ("4", EPHEMERAL), ("5", EPHEMERAL)]


@pytest.mark.parametrize(
    ("model", "field", "marker"),
    [
        ("anthropic:m", "cache_control", HOUR),
        ("openai:gpt-6-luna", "prompt_cache_breakpoint", EXPLICIT | {"ttl": "12h"}),
    ],
)
def test_a_breakpoint_has_its_requests_lifetime(serve, fake, model, field, marker):
    body = request(RESPONSES, say("user", "One?", **MARKERS[RESPONSES]), prompt_cache_options={"ttl": "12h"})
    body = sent(serve(agent(fake, model)), fake, RESPONSES, body)
    assert (marked(body, field), body.get("prompt_cache_options") or {}) == ([("One?", marker)], {})


def test_a_function_gets_a_messages_request_without_markers_or_the_billing_line(serve):
    seen = []
    served = serve(Agent("f", call=lambda task: seen.append(task.request["messages"]) or "ok"))
    system = [{"type": "text", "text": BILLING}, {"type": "text", "text": "Rules.", "cache_control": EPHEMERAL}]
    served.send(MESSAGES, request(MESSAGES, system=system))
    assert seen == [[{"role": "system", "content": "Rules."}, {"role": "user", "content": "Well?"}]]


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    "model", ["openai:m", "openai-responses:m", "anthropic:deepseek-v4", "anthropic:claude-opus-5"]
)
def test_the_billing_line_reaches_only_claude_and_only_as_claude_code_sent_it(serve, fake, path, model):
    body = request(path, say("system", f"{BILLING}\nRules."), say("user", "Well?"))
    text = json.dumps(sent(serve(agent(fake, model)), fake, path, body))
    assert ("Rules." in text, BILLING in text) == (True, path == MESSAGES and "claude" in model)


@pytest.mark.parametrize(
    ("path", "fields", "warmed"),
    [
        (MESSAGES, {"max_tokens": 0}, "claude-sonnet-5-6"),
        (RESPONSES, {"prompt_cache_options": {"prewarm": True}}, "gpt-6-luna"),
        (RESPONSES, {"prompt_cache_options": {"prewarm": True}, "stream": True}, "gpt-6-luna"),
    ],
)
def test_warming_reaches_an_agent_of_its_protocol_under_a_cap(serve, fake, path, fields, warmed):
    models = ("openai:m", "openai-responses:gpt-5.4", "anthropic:claude-sonnet-5-6", "openai-responses:gpt-6-luna")
    agents = [replace(agent(fake, model), name=f"a{n}") for n, model in enumerate(models)]
    answer = serve(Agent("f", call=lambda _: "ok", max_cost=0), *agents, max_task_cost=0.001).send(
        path, body := request(path, **fields)
    )
    assert (answer.status, [each.body for each in fake.requests]) == (200, [body | {"model": warmed}])
    assert all(
        words in answer.body
        for words in (b'"output_tokens":0', b'"content":[]' if path == MESSAGES else b'"output":[]')
    )
