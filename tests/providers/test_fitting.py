"""What holds of every request once it is fitted to a model."""

import asyncio
import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fakes import conversation_rules
from tests.fakes.calls import ask, call
from tests.fakes.messages_rules import MessagesRules
from tests.fakes.provider import Turn
from whonext import Agent, Team
from whonext.core.errors import CallFailed
from whonext.core.task import Native
from whonext.providers import adapter, open_model
from whonext.providers.output_limits import stated_limit, stated_room
from whonext.wire.native import NATIVE

PRICE = {"input": 1e6, "output": 1e7}
PATHS = {"openai": "/v1/chat/completions", "anthropic": "/v1/messages", "openai-responses": "/v1/responses"}
MARKER = {"cache_control": {"type": "ephemeral"}}
WARMING = {
    "anthropic:claude-sonnet-5-6": Native("messages", ask(max_tokens=0)),
    "openai-responses:gpt-6-luna": Native("responses", {"input": "Hi", "prompt_cache_options": {"prewarm": True}}),
}


def opened(fake, model, **more):
    url = fake.anthropic_url if model.startswith("anthropic") else fake.openai_url
    return open_model(model, base_url=url, price=PRICE, **more)


markers = st.sampled_from(
    [{}, MARKER, {"cache_control": {"ttl": "1h"}}, {"prompt_cache_breakpoint": {"mode": "explicit"}}]
)
asides = st.lists(st.sampled_from(["user", "system", "developer"]), max_size=2)
calls = st.lists(
    st.tuples(st.sampled_from(["a:0", "b", "c" * 70]), st.sampled_from(["f", "a.b", "3" * 70])), max_size=3
)


@st.composite
def conversations(draw):
    """Its rounds, each of which ends where a client would send it."""

    def said(role):
        text, marker = draw(st.sampled_from(["Yes.", "No."])), draw(markers)
        return {"role": role, "content": [{"type": "text", "text": text, **marker}] if marker else text}

    rounds = [[*map(said, draw(asides)), said("user")]]
    for made in draw(st.lists(calls, min_size=1, max_size=3)):
        asked = [{"id": id, "type": "function", "function": {"name": name, "arguments": "{}"}} for id, name in made]
        results = [said("tool") | {"tool_call_id": id} for id, _ in made] or [said("user")]
        reply = said("assistant") | ({"tool_calls": asked} if asked else {})
        rounds.append([reply, *draw(st.permutations([*results, *map(said, draw(asides))]))])
    return rounds


def as_cached(body):
    """What a prompt cache compares: neither the markers, nor whether text is a string or parts."""

    def plain(each):
        each = {key: value for key, value in each.items() if "cache" not in key}
        for key in each.keys() & {"content", "output"}:
            if isinstance(each[key], list) and all("text" in part for part in each[key]):
                each[key] = "".join(part["text"] for part in each[key])
        return each

    body = json.loads(json.dumps(body), object_hook=plain)
    return [body.get("system"), *body.get("messages", body.get("input"))]


@pytest.mark.parametrize(
    "spec",
    [
        *("openai:gpt-4.1", "openai:mistral-large", "openai:qwen3.5", "openai:gemini-2.5", "openai:gpt-6-luna"),
        *("openai-responses:gpt-6-luna", "anthropic:claude-haiku-4-5", "anthropic:claude-opus-5-5"),
    ],
)
def test_every_turn_is_taken_and_begins_with_the_one_before(fake, spec):
    model, path = opened(fake, spec), PATHS[spec.partition(":")[0]]

    @settings(derandomize=True, database=None, deadline=None, max_examples=40)
    @given(conversations())
    def check(rounds):
        messages, earlier = [], []
        for added in rounds:
            messages = [*messages, *added]
            before = copy.deepcopy(messages)
            body = model.prepared({"messages": messages}).body
            assert conversation_rules.refusal(path, body) is None
            assert path != "/v1/messages" or MessagesRules().refusal({}, body) is None
            assert (as_cached(body)[: len(earlier)], messages) == (earlier, before)
            earlier = as_cached(body)

    check()


def test_a_reply_that_was_sent_in_pieces_stays_before_its_results(fake):
    made = {"id": "c", "type": "function", "function": {"name": "find", "arguments": "{}"}}
    pieces = [{"role": "assistant", "tool_calls": [made]}, {"role": "assistant", "content": "Looking."}]
    call(opened(fake, "openai:m"), {"messages": [*pieces, {"role": "tool", "tool_call_id": "c", "content": "42"}]})
    assert fake.requests[0].body["messages"][:-1] == [pieces[0] | pieces[1]]


def test_calls_and_results_without_ids_are_sent_as_they_are(fake):
    made = {"type": "function", "function": {"name": "find", "arguments": "{}"}}
    messages = [{"role": "assistant", "tool_calls": [made]}, {"role": "tool", "content": "42"}] * 2
    assert opened(fake, "openai:gpt-oss:20b").prepared({"messages": messages}).body["messages"] == messages


@pytest.mark.parametrize("spec", ["openai:m", "anthropic:m", "openai-responses:m"])
def test_a_request_is_prepared_once(fake, monkeypatch, spec):
    url = fake.anthropic_url if spec.startswith("anthropic") else fake.openai_url
    team = Team([Agent("a", model=spec, base_url=url, price=PRICE)], store=":memory:", daily_cap=1e9)
    times, fitted = [], adapter.Adapter.fitted
    monkeypatch.setattr(adapter.Adapter, "fitted", lambda *given: times.append(1) or fitted(*given))
    asyncio.run(team.achat(ask(max_tokens=5)))
    assert len(times) == 1


@pytest.mark.parametrize("spec", ["openai:m", "anthropic:m"])
def test_a_request_that_was_changed_in_place_is_prepared_again(fake, spec):
    model, request = opened(fake, spec), ask("One?")
    model.worst_case(request, None)
    request["messages"][0]["content"] = "Two?"
    assert model.unfit(request) is None
    call(model, request)
    assert fake.requests[0].prompt == "Two?"


def test_reasoning_comes_back_wherever_the_markers_have_moved(fake):
    model = opened(fake, "openai:gemini-3-pro")
    fake.script(Turn("", tool_calls=[("find", {})]))
    said = call(model, ask([{"type": "text", "text": "Well?", **MARKER}])).message
    made = {key: said["tool_calls"][0][key] for key in ("id", "type", "function")}
    later = [{"role": "assistant", "tool_calls": [made]}, {"role": "tool", "tool_call_id": made["id"], "content": "42"}]
    call(model, {"messages": [*ask("Well?")["messages"], *later]})
    assert fake.requests[-1].body["messages"][1]["tool_calls"] == said["tool_calls"]


@pytest.mark.parametrize(
    ("words", "limit"),
    [
        ("Range of max_tokens should be [1, 8192]", 8192),
        (
            "max_tokens: 128001 > 64000, which is the maximum allowed number of output tokens for claude-4-20251101",
            64000,
        ),
        ("max_tokens is too large: 20000. This model supports at most 16384 completion tokens", 16384),
        ("`max_tokens` must be less than or equal to `8192`, the maximum value for `max_tokens` is less", 8192),
        ("`max_completion_tokens` are not valid: integer above maximum value, expected a value <= 12288", 12288),
        ("a maxOutputTokens value of 128000 but the supported range is from 1 (inclusive) to 65537 (exclusive)", 65536),
        ("max_completion_tokens is limited to 16,384 for this model", 16384),
        ("max_tokens (32000) exceeds model's maximum output tokens (8192)", 8192),
        ("`max_tokens` must be greater than `thinking.budget_tokens`", None),
        ("Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16", None),
        ("input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000", None),
        ("extra_forbidden, input: 'max_tokens is at most 300'", None),
    ],
)
def test_a_models_limit_is_read_from_its_refusal(words, limit):
    assert stated_limit(words, "Say that max_tokens is at most 300.") == limit


@pytest.mark.parametrize(
    ("words", "room"),
    [
        ("input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000", 10000),
        ("This model's maximum context length is 32768 tokens and your request has 5000 input tokens", 27768),
        ("maximum context length is 9000 tokens. You requested (1000 in the messages, 500 in the functions", 7500),
        ("maximum context length of 8192 tokens. You requested 9200: 4000 tokens from the input messages and", 4192),
        ("`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 96 `inputs` tokens and 9000 `max_new", 4000),
        ("prompt is too long: 210000 tokens > 200000 maximum", None),
    ],
)
def test_the_room_for_a_reply_is_read_from_a_refusal(words, room):
    assert (stated_room(words), stated_limit(words, "")) == (room, None)


def test_a_limit_that_was_learned_lapses_and_never_lowers_a_reservation(fake, monkeypatch):
    model, request = opened(fake, "openai:deepseek-chat"), ask(max_tokens=32000)
    worst, refused = model.worst_case(request, None), call(model, request).error
    assert [model.learn(request, refused, adapter.time.monotonic()) for _ in range(2)] == [True, False]
    assert (model.worst_case(request, None), call(model, request).error) == (worst, None)
    later = adapter.time.monotonic() + adapter.REMEMBERED_SECONDS
    monkeypatch.setattr(adapter, "time", type("Clock", (), {"monotonic": lambda: later}))
    assert call(model, request).error.status == 400


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("http://relay.invalid", "system.1.cache_control.ephemeral.scope: Extra inputs are not permitted"),
        ("https://api.anthropic.com", "messages.1.content.0.thinking.cache_control: Extra inputs are not permitted"),
    ],
)
def test_one_callers_bad_marker_turns_off_nobodys_cache(url, words):
    model = open_model("anthropic:claude-sonnet-5-6", base_url=url, price=PRICE)
    assert not model.learn(ask(**MARKER), CallFailed("rejected", f"x: HTTP 400: {words}", status=400), 0.0)


@pytest.mark.parametrize("spec", WARMING)
def test_warming_passes_unchanged_and_costs_only_its_input(fake, spec):
    model, native = opened(fake, spec, max_tokens=500), WARMING[spec]
    request = ask(max_tokens=4096) | {NATIVE: native}
    made = call(model, request)
    assert fake.requests[0].body == native.body | {"model": spec.partition(":")[2]}
    assert (made.meter.cost, made.meter.output_tokens, made.meter.estimated) == (fake.input_tokens, 0, False)
    assert model.worst_case(request, None) < 500


def test_a_model_that_cannot_warm_its_cache_is_unfit(fake):
    passed = ask() | {NATIVE: WARMING["openai-responses:gpt-6-luna"]}
    assert "can't warm" in opened(fake, "openai-responses:gpt-5.4").unfit(passed)
    for spec in ("openai:gpt-6-luna", "anthropic:m"):
        assert "can't warm" in opened(fake, spec).unfit(ask(prompt_cache_options={"prewarm": True}))
