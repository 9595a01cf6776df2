import math

import openai
import pytest

from tests.fakes.calls import ask, call
from tests.fakes.provider import Turn


@pytest.fixture
def provider():
    return "openai"


def test_our_request_is_the_one_that_the_sdk_sends(fake, opened, url, monkeypatch):
    monkeypatch.setenv("MY_KEY", "secret")
    request = ask(temperature=0.5, max_tokens=9, tools=[{"type": "function", "function": {"name": "now"}}])
    with openai.OpenAI(base_url=url, api_key="secret") as sdk:
        list(sdk.chat.completions.create(model="small", stream=True, stream_options={"include_usage": True}, **request))
    call(opened(api_key_env="MY_KEY"), {**request, "model": "whonext", "stream": False}, stream=True)
    theirs, ours = ((r.path, r.body, r.headers["authorization"], r.headers["content-type"]) for r in fake.requests)
    assert ours == theirs


@pytest.mark.parametrize("stream", [False, True])
def test_unknown_fields_pass_both_ways(fake, opened, stream):
    fake.script(Turn(extra={"timings": {"ms": 3}}))
    made = call(opened(), ask(min_p=0.1), stream=stream)
    assert (fake.requests[0].body["min_p"], made.completion["timings"]) == (0.1, {"ms": 3})


def test_a_streaming_request_can_be_sent_unstreamed_and_is_left_unchanged(fake, opened):
    request = ask(stream=True, stream_options={"include_usage": True})
    call(opened(), request)
    assert fake.requests[0].body == ask(model="small")
    assert request == ask(stream=True, stream_options={"include_usage": True})


@pytest.mark.parametrize(
    ("name", "base_url", "field"),
    [
        ("gpt-4o", "https://api.openai.com/v1", "max_completion_tokens"),
        ("o3", "http://relay.invalid/v1", "max_completion_tokens"),
        ("gpt-oss:20b", "http://ollama.invalid/v1", "max_tokens"),
    ],
)
def test_the_limit_goes_in_the_field_that_the_server_obeys(opened, name, base_url, field):
    body = opened(name, base_url=base_url).prepared(ask(max_tokens=5, max_completion_tokens=7)).body
    assert body == ask(model=name, **{field: 5})


def test_the_worst_case_grows_with_n_and_has_no_bound_without_a_limit(opened):
    model = opened()
    assert model.worst_case(ask(max_tokens=10, n=3), 60) - model.worst_case(ask(max_tokens=10), 60) == 200
    assert model.worst_case(ask(), 60) == model.worst_case(ask(max_tokens=-1), 60) == math.inf
    assert opened(price={"input": 0, "output": 0}).worst_case(ask(), None) == 0


@pytest.mark.field_case("usage is missed")
def test_reasoning_that_is_only_in_the_total_is_paid_for(fake, opened):
    usage = {"prompt_tokens": 5, "completion_tokens": 1, "total_tokens": 106}
    fake.script(Turn(body={"choices": [{"message": {"content": "42"}}], "usage": usage}))
    assert call(opened()).meter.output_tokens == 101


def test_a_stream_that_ends_cleanly_needs_a_finish_reason_or_done(fake, opened):
    start = b'data: {"choices": [{"delta": {"content": "42"}}]}\n\n'
    finish = b'data: {"choices": [{"delta": {}, "finish_reason": "stop"}]}\n\n'
    fake.script(Turn(body=start), Turn(body=start + finish), Turn(body=start + b"data: [DONE]\n\n"))
    assert [call(opened(), stream=True).error is None for _ in range(3)] == [False, True, True]


def test_an_error_inside_a_200_keeps_its_kind(fake, opened):
    fake.script(Turn(body={"error": {"message": "Slow down", "code": 429}}))
    assert call(opened()).error.failure == "rate_limit"


def test_anthropics_thinking_is_not_sent_on(fake, opened):
    said = {"role": "assistant", "content": "Hi"}
    call(opened(), {"messages": [{**said, "thinking_blocks": [{}], "reasoning_content": "Hm"}]})
    assert fake.requests[0].body["messages"] == [said]


def test_an_n_of_one_is_left_out(opened):
    assert [opened().prepared(ask(n=n)).body.get("n") for n in (1, 2)] == [None, 2]


@pytest.mark.parametrize(("name", "role"), [("gpt-5.4", "developer"), ("deepseek-chat", "system")])
def test_only_openai_gets_the_developer_role(opened, name, role):
    body = opened(name).prepared({"messages": [{"role": "developer", "content": "Be brief"}]}).body
    assert body["messages"] == [{"role": role, "content": "Be brief"}]


def test_a_stream_may_open_with_a_byte_order_mark(fake, opened):
    fake.script(Turn(body=b'\xef\xbb\xbfdata: {"choices": [{"delta": {"content": "Hi"}}]}\n\ndata: [DONE]\n\n'))
    assert call(opened(), stream=True).message["content"] == "Hi"
