"""Properties of what is parsed and assembled."""

import json
from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.lib.streaming._deltas import accumulate_delta

from tests.fakes.calls import ask, call
from tests.fakes.provider import FakeProvider
from tests.fakes.replies import AnthropicReply, OpenAIReply, Turn
from whonext.providers import open_model
from whonext.wire.chat_repair import StreamRepair
from whonext.wire.chat_stream import StreamAccumulator
from whonext.wire.errors import MISSHAPEN
from whonext.wire.sse import SseParser

seeded = settings(derandomize=True, database=None, deadline=None)
WIRES = {"openai": OpenAIReply, "anthropic": AnthropicReply}
calls = st.lists(
    st.tuples(st.sampled_from("ab"), st.dictionaries(st.text(max_size=3), st.text(max_size=9))), max_size=3
)
turns = st.builds(Turn, text=st.text(), tool_calls=calls, thinking=st.text())
KEYS = "choices delta message content tool_calls function index id usage prompt_tokens type error finish_reason"
junk = st.recursive(
    st.none() | st.integers(-1, 2) | st.sampled_from(["", "text", "message_start", "message_stop"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4),
)


def model_at(provider, url):
    return open_model(f"{provider}:small", base_url=url, price={"input": 1, "output": 1})


@seeded
@given(st.sampled_from(list(WIRES)), turns, st.sampled_from([b"\n", b"\r\n", b"\r"]), st.integers(1, 3), st.data())
def test_any_split_of_a_stream_gives_the_unstreamed_completion(provider, turn, newline, n, data):
    model = model_at(provider, "http://gpu.invalid")
    reply = WIRES[provider](turn, {"model": "small", "n": n, "stream_options": {"include_usage": True}}, 5, 1)
    wire = b": keep-alive\n\n".join(reply.events()).replace(b"\n", newline)
    step = data.draw(st.integers(1, 200))
    cuts = sorted({0, len(wire), *range(0, len(wire), step), *data.draw(st.lists(st.integers(0, len(wire))))})
    reader, stream, assembly = SseParser(), model.stream({}), StreamAccumulator()
    for start, end in pairwise(cuts):
        for event in reader.feed(wire[start:end]):
            for chunk in stream.chunks(event):
                assembly.add(chunk)
    streamed, whole = assembly.completion(), model.completion(reply.whole(), {})
    assert stream.ended
    assert streamed | {"created": 0} == whole | {"created": 0}


def test_junk_from_a_server_is_a_reply_or_a_failed_call_and_is_paid_for():
    with FakeProvider() as fake:

        @seeded
        @given(st.sampled_from(list(WIRES)), st.booleans(), junk, junk)
        def check(provider, stream, message, usage):
            body = json.dumps({"choices": [{"message": message, "delta": message}], "content": message, "usage": usage})
            fake.script(Turn(body=(f"data: {body}\n\ndata: [DONE]\n\n" if stream else body).encode()))
            made = call(model_at(provider, fake.openai_url), ask(), stream=stream)
            assert made.error or "content" in made.message
            assert made.meter.cost > 0

        check()


@seeded
@given(st.lists(junk, max_size=4))
def test_what_came_before_a_bad_chunk_can_still_be_read_for_its_cost(deltas):
    assembly = StreamAccumulator()
    with suppress(*MISSHAPEN):
        for delta in deltas:
            assembly.add({"choices": [{"delta": delta}]})
    assert all("content" in choice["message"] for choice in assembly.completion()["choices"])


def repaired(deltas):
    repair, assembly = StreamRepair(), StreamAccumulator()
    for delta in deltas:
        repair.repair(chunk := {"choices": [{"delta": delta}]})
        assembly.add(chunk)
    return assembly.completion()["choices"][0]["message"]


INDEXES = {"right": lambda n, _: n, "zero": lambda *_: 0, "none": lambda *_: None, "from_one": lambda n, _: n + 1}
INDEXES["of_the_piece"] = lambda n, piece: 100 * n + piece


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("labels", ["once", "repeated", "no_id", "one_id"])
@settings(seeded, max_examples=8)
@given(calls=calls.filter(bool), size=st.integers(1, 40))
def test_tool_calls_reach_the_log_and_the_client_whole_however_they_are_numbered(index, labels, calls, size):
    deltas = []
    for n, (name, arguments) in enumerate(calls):
        text, id = json.dumps(arguments), {"no_id": "", "one_id": "call"}.get(labels, f"call_{n}")
        for piece, start in enumerate(range(0, len(text), size)):
            made = {"index": INDEXES[index](n, piece), "function": {"arguments": text[start : start + size]}}
            if not piece or labels == "repeated":
                made["id"], made["function"]["name"] = id, name
            deltas.append({"tool_calls": [made]})
    logged, seen = repaired(deltas), {}
    for delta in deltas:
        accumulate_delta(seen, delta)
    for made in (logged["tool_calls"], seen["tool_calls"]):
        assert [(each["function"]["name"], json.loads(each["function"]["arguments"])) for each in made] == calls
        assert len({each["id"] for each in made}) == len(calls)


def test_interleaved_calls_without_an_index_are_told_apart_by_id():
    pieces = [
        ("a", {"name": "f", "arguments": "{"}),
        ("b", {"name": "g", "arguments": "{}"}),
        ("a", {"arguments": "}"}),
    ]
    message = repaired([{"tool_calls": [{"id": id, "function": function}]} for id, function in pieces])
    assert [made["function"] for made in message["tool_calls"]] == [{"name": n, "arguments": "{}"} for n in "fg"]


def test_content_that_streams_as_parts_becomes_text_and_reasoning():
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Eight nines."}]}
    source = {"type": "reference", "reference_ids": [1]}
    message = repaired([{"content": part} for part in ("", [thought], [{"type": "text", "text": "7"}, source], "2")])
    assert message == {
        "role": "assistant",
        "content": "72",
        "reasoning_content": "Eight nines.",
        "annotations": [source],
    }
