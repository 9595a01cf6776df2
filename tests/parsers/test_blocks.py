"""However many agents fail while thinking, and wherever keep-alives fall, each block opens and closes once."""

import json
import re

from hypothesis import given
from hypothesis import strategies as st

from tests.fakes.replies import AnthropicReply, Turn
from tests.fakes.responses import ResponsesReply
from whonext.wire import messages_outbound, messages_replies, responses_events, responses_replies
from whonext.wire.chat import speaks
from whonext.wire.chat_stream import PULSE, StreamAccumulator
from whonext.wire.responses_input import Translation, items_of

TURN = Turn("It is 42.", [("look", {"a": 1}), ("look", {})], thinking="Six sevens make it.")
BODY = {"model": "m", "input": "Well?"}
AGENTS = st.lists(st.tuples(st.booleans(), st.integers(0, 14)), min_size=1, max_size=4)
PAUSES = st.sets(st.integers(1, 40), max_size=5)


def chunks_of(protocol, native, number):
    """Of an agent that speaks the client's protocol, or the other one."""
    if (protocol == "messages") == native:
        wire, translator = (
            AnthropicReply,
            (messages_replies.EventRelay if native else messages_replies.EventTranslator)(),
        )
    else:
        wire, translator = ResponsesReply, responses_replies.EventTranslator(lambda _: None, passes=native)
    events = (event.partition(b"data: ")[2] for event in wire(TURN, BODY, 5, number).events())
    return [chunk | {"id": "e1"} for event in events for chunk in translator.chunks(event)]


def played(protocol, agents, pauses):
    """What the client's writer is given, and the completion. All agents but the last fail before they speak."""
    sent, accumulator = [], StreamAccumulator()
    for number, (native, cut) in enumerate(agents[:-1], 1):
        chunks = chunks_of(protocol, native, number)
        sent += chunks[: min(cut, [*map(speaks, chunks)].index(True))]
    for chunk in chunks_of(protocol, agents[-1][0], 0):
        accumulator.add(chunk)
        sent.append(chunk)
    for at in pauses:
        sent.insert(at, {"id": "e1", "choices": PULSE})
    return sent, accumulator.completion()


def assert_well_formed(events, opening, closing, index):
    opened, closed = 0, set()
    for event in events:
        if event["type"] == opening:
            assert event[index] == opened
            opened += 1
        elif index in event:
            assert event[index] in set(range(opened)) - closed
            closed |= {event[index]} if event["type"] == closing else set()
    assert len(closed) == opened


@given(AGENTS, PAUSES)
def test_a_messages_stream_is_well_formed(agents, pauses):
    writer, (chunks, completion) = messages_outbound.EventWriter(thinking=True), played("messages", agents, pauses)
    events = [*(event for chunk in chunks for event in writer.events(chunk)), *writer.ending(completion, [])]
    assert_well_formed(events, "content_block_start", "content_block_stop", "index")
    assert [event["type"] for event in events].count("message_start") == 1


@given(AGENTS, PAUSES)
def test_a_responses_stream_is_well_formed_and_adds_up(agents, pauses):
    writer = responses_events.EventWriter(BODY, Translation(BODY, items_of(BODY), 0).tools)
    chunks, completion = played("responses", agents, pauses)
    for chunk in chunks:
        writer.add(chunk)
    writer.finish(completion, {})
    events = [json.loads(data) for data in re.findall(rb"data: (.*)", writer.take())]
    assert_well_formed(events, "response.output_item.added", "response.output_item.done", "output_index")
    done = {event["output_index"]: event["item"] for event in events if event["type"] == "response.output_item.done"}
    assert events[-1]["response"]["output"] == [done[index] for index in sorted(done)]
    kinds = [event["type"] for event in events]
    assert "response.in_progress" not in kinds[kinds.index("response.output_item.added") :]
