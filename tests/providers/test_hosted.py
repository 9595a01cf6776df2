"""What every hosted model does, whichever wire format it speaks."""

import asyncio
import json
import math
import socket
import time
from dataclasses import replace
from email.utils import formatdate

import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from tests.fakes.calls import ask, call
from tests.fakes.provider import Turn
from whonext.providers import exchange
from whonext.providers.model import Meter

both_ways = pytest.mark.parametrize("stream", [False, True])
RICH = Turn("Let me look, ø.", [("weather", {"city": "Tromsø"}), ("now", {})], thinking="Use a tool.")
BUSY = {"type": "rate_limit_error", "message": "No"}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 1_000_000}}


@both_ways
@pytest.mark.field_case("usage is missed")
def test_a_reply_is_a_valid_completion_and_costs_what_the_server_counted(fake, opened, stream):
    fake.script(RICH)
    made = call(opened(), stream=stream)
    choice = ChatCompletion.model_validate(made.completion).choices[0]
    assert (choice.message.content, choice.finish_reason) == (RICH.text, "tool_calls")
    assert [(c.function.name, json.loads(c.function.arguments)) for c in choice.message.tool_calls] == RICH.tool_calls
    counted = Meter(fake.input_tokens + 10 * fake.output_tokens, fake.input_tokens, fake.output_tokens)
    assert replace(made.meter, price=None, reasoning_tokens=0) == counted


def test_the_openai_sdk_assembles_our_chunks_into_the_same_message(fake, opened):
    fake.script(RICH)
    made, state = call(opened(), stream=True), ChatCompletionStreamState()
    for chunk in made.chunks:
        assert chunk["choices"]
        assert "usage" not in chunk
        state.handle_chunk(ChatCompletionChunk.model_validate(chunk))
    message = state.get_final_completion().choices[0].message
    assert message.content == made.message["content"]
    ours = [(c["id"], c["function"]["arguments"]) for c in made.message["tool_calls"]]
    assert [(c.id, c.function.arguments) for c in message.tool_calls] == ours


@both_ways
@pytest.mark.field_case("usage is missed")
def test_cached_and_written_tokens_have_their_own_rates(fake, opened, stream):
    fake.script(Turn(input_tokens=100, cached_tokens=60, cache_write_tokens=30, output_tokens=2))
    model = opened(price={"input": 1e6, "output": 1e7, "cached_input": 1e5, "cache_write": 2e6})
    counted = Meter(10 + 6 + 60 + 20, 100, 2, cached_tokens=60, cache_write_tokens=30, price=model.price)
    assert call(model, stream=stream).meter == counted


@both_ways
@pytest.mark.field_case("usage is missed")
def test_missing_usage_is_estimated_and_marked(fake, opened, stream):
    fake.script(Turn("abc " * 100, usage=False))
    made = call(opened(), ask("abc " * 1000), stream=stream)
    assert made.meter.estimated
    assert made.meter.cost == pytest.approx(2000, rel=0.05)
    assert made.completion["usage"]["completion_tokens"] == 100


@both_ways
@pytest.mark.parametrize(
    "fault",
    [Turn(cut_after=3), Turn(body=b"<html>Welcome</html>"), Turn(body={"choices": []}), Turn(body=b"data: [1]\n\n")],
)
def test_a_cut_or_senseless_reply_is_an_outage_that_costs(fake, opened, stream, fault):
    fake.script(fault)
    made = call(opened(), stream=stream)
    assert made.error.failure == "outage"
    assert made.meter.estimated
    assert made.meter.cost > 0


def test_content_whose_parts_are_not_objects_is_an_outage(fake, opened):
    fake.script(Turn(body={"choices": [{"message": {"content": [None]}}]}))
    assert call(opened()).error.failure == "outage"


def test_an_error_in_mid_stream_is_an_outage_and_the_words_so_far_cost(fake, opened):
    fake.script(Turn("abc " * 100, cut_after=53, error="Overloaded"))
    made = call(opened(), stream=True)
    assert (made.error.failure, "Overloaded" in str(made.error)) == ("outage", True)
    assert made.meter.output_tokens == pytest.approx(50, abs=3)


@both_ways
def test_an_endless_reply_is_cut_off(fake, opened, stream, monkeypatch):
    monkeypatch.setattr(exchange, "MAX_REPLY_BYTES", 1000)
    fake.script("word " * 1000)
    assert "larger than" in str(call(opened(), stream=stream).error)


@pytest.mark.parametrize(
    ("turn", "failure"),
    [
        (Turn(status=400), "rejected"),
        (Turn(status=422, body={"detail": [{"msg": "field required"}]}), "rejected"),
        (Turn(status=401), "denied"),
        (Turn(status=402), "denied"),
        (Turn(status=404), "denied"),
        (Turn(status=429, body={"error": {"message": "Quota", "code": "insufficient_quota"}}), "denied"),
        (Turn(status=400, error="Your credit balance is too low to access the Anthropic API."), "denied"),
        (Turn(status=400, error="You have reached your specified workspace API usage limits."), "denied"),
        (
            Turn(status=429, body={"error": {"details": {"error_code": "enforced_spend_limit_reached"}, **BUSY}}),
            "denied",
        ),
        (Turn(status=429, body={"error": {"code": "project_spend_limit_exceeded", **BUSY}}), "denied"),
        (Turn(status=429, body={"error": {"code": "credit_balance_exhausted", **BUSY}}), "denied"),
        (Turn(status=429, body={"error": {"code": "slow_down", **BUSY}}), "rate_limit"),
        (Turn(status=429), "rate_limit"),
        (Turn(status=413), "unfit"),
        (Turn(status=400, body={"error": {"message": "Too long", "code": "context_length_exceeded"}}), "unfit"),
        (Turn(status=400, error="prompt is too long: 210000 tokens > 200000 maximum"), "unfit"),
        (Turn(status=400, body={"object": "error", "message": "This model's maximum context length is 8"}), "unfit"),
        (Turn(status=400, error="request (4476 tokens) exceeds the available context size (4096 tokens)"), "unfit"),
        (Turn(status=400, body={"error": "gemma:2b does not support tools"}), "unfit"),
        (Turn(status=504), "timeout"),
        (Turn(status=502, body=b"<html>\xff Bad gateway</html>"), "outage"),
        (Turn(status=500, cut_after=0), "outage"),
        (Turn(status=529), "outage"),
    ],
)
def test_a_refusal_is_sorted_by_its_cause_and_costs_nothing(fake, opened, turn, failure):
    fake.script(turn)
    made = call(opened())
    assert (made.error.failure, made.error.status, made.meter) == (failure, turn.status, Meter())


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "7"}, 7),
        ({"Retry-After": "2", "retry-after-ms": "1500"}, 1.5),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"Retry-After": "nan"}, None),
        ({"Retry-After": "soon"}, None),
        ({}, None),
    ],
)
def test_retry_after_is_read_in_each_of_its_forms(fake, opened, headers, seconds):
    fake.script(Turn(status=429, headers=headers))
    assert call(opened()).error.retry_after == seconds


def test_retry_after_as_a_date_counts_from_now(fake, opened):
    fake.script(Turn(status=503, headers={"Retry-After": formatdate(time.time() + 86_400, usegmt=True)}))
    assert call(opened()).error.retry_after == pytest.approx(86_400, abs=600)


def test_a_refused_connection_costs_nothing(opened):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        made = call(opened(base_url=f"http://127.0.0.1:{silent.getsockname()[1]}"))
    assert (made.error.failure, made.meter) == ("outage", Meter())


@both_ways
@pytest.mark.field_case("usage is missed")
def test_cancelling_hangs_up_and_charges_an_estimate(fake, opened, stream):
    fake.script(Turn(hold=True, cut_after=4))
    meter = Meter()

    async def cancel():
        task = asyncio.create_task(opened().chat(ask(), meter, (lambda _: asyncio.sleep(0)) if stream else None))
        await asyncio.to_thread(fake.wait_for, lambda: fake.requests)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()
        await asyncio.to_thread(fake.wait_for, lambda: fake.hang_ups == 1)

    asyncio.run(cancel())
    assert meter.estimated
    assert meter.cost > 0


def test_the_receivers_own_error_is_not_blamed_on_the_provider(fake, opened):
    fake.script(Turn(hold=True, cut_after=4))
    meter = Meter()

    async def gone(_chunk):
        raise ConnectionResetError

    with pytest.raises(ConnectionResetError):
        asyncio.run(opened().chat(ask(), meter, gone))
    fake.wait_for(lambda: fake.hang_ups == 1)
    assert meter.cost > 0


@pytest.mark.parametrize(("asked", "sent"), [({}, 3), ({"max_tokens": 2}, 2), ({"max_completion_tokens": 9}, 3)])
def test_the_smaller_output_limit_is_sent(fake, opened, asked, sent):
    fake.script("a b c d e")
    made = call(opened(max_tokens=3), ask(**asked))
    assert (made.meter.output_tokens, made.completion["choices"][0]["finish_reason"]) == (sent, "length")


def test_the_worst_case_covers_a_token_a_byte_written_to_the_cache(fake, opened):
    model, request = opened(price={"input": 1, "output": 5, "cache_write": 1.25}), ask("語" * 1000, max_tokens=100)
    fake.script(Turn(input_tokens=3020, cache_write_tokens=3020, output_tokens=100))
    cost = call(model, request).meter.cost
    assert cost <= model.worst_case(request, 60) < 1.1 * cost


def test_an_image_is_bounded_as_an_image_and_not_by_its_bytes(opened):
    assert 1600 < opened().worst_case(ask([IMAGE], max_tokens=1), 60) < 60_000
    assert opened(context_window=4000).unfit(ask([IMAGE])) is None


def test_a_document_is_bounded_by_the_context_window_alone(provider, opened):
    request = ask([{"type": "file", "file": {"file_id": "f"}}], max_tokens=1)
    most = 900 * (1.25 if provider == "anthropic" else 1) + 10  # which may write all of it to its cache
    assert (opened().worst_case(request, 60), opened(context_window=900).worst_case(request, 60)) == (math.inf, most)


def test_a_model_priced_by_time_is_bounded_by_the_time_limit(fake, opened):
    model = opened(price={"hour": 3600})
    assert (model.worst_case(ask(), 30), model.worst_case(ask(), None)) == (30, math.inf)
    fake.script(Turn(delay=0.02))
    assert call(model).meter.cost > 0.01


def test_unfit_follows_the_settings(opened):
    tools = ask(tools=[{"type": "function", "function": {"name": "now"}}])
    assert [opened().unfit(request) for request in (tools, ask([IMAGE]), ask("word " * 999))] == [None] * 3
    assert "tools" in opened(supports_tools=False).unfit(tools)
    assert "images" in opened(supports_images=False).unfit(ask([IMAGE]))
    assert "context window of 100" in opened(context_window=100).unfit(ask("word " * 999))


@pytest.mark.parametrize("broken", [{"messages": ["hello"]}, ask("half a pair \ud83d")])
def test_a_request_that_cannot_be_sent_is_rejected_for_free(fake, opened, broken):
    made = call(opened(), broken)
    assert (made.error.failure, made.meter, fake.requests) == ("rejected", Meter(), [])
    assert opened().worst_case(broken, 60) == 0
    assert opened(context_window=100).unfit(broken)
