"""A stream is never silent for long, and can fail over or fail all the same."""

import asyncio
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.fakes.provider import Turn
from tests.fakes.raw_provider import HOLD, PAUSE, RawProvider
from tests.server.gateways import ASK, CHAT, PRICE, gpt
from tests.server.responding import QUESTION, RESPONSES, sol
from tests.server.sdks import CLIENTS, KINDS, responses
from whonext import Agent
from whonext.server.stream import EventStream
from whonext.wire import sse

COMMENT, EVENTS = b": keep-alive\n", "text/event-stream"
BODIES = {CHAT: ASK, "/v1/messages": ASK | {"max_tokens": 100}, RESPONSES: QUESTION}
PULSES = {CHAT: b'"delta":{},"finish_reason":null', "/v1/messages": b'"ping"', RESPONSES: b'"keepalive"'}


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(sse, "LONGEST_SILENCE", 0.02)


def heard(served, path, body, awaited, release):
    """The response and its text. The provider goes on only once the client has had `awaited` three times."""
    connection = served.begin(path, body | {"stream": True})
    response, text = connection.getresponse(), b""
    while awaited and text.count(awaited) < 3:
        text += (line := response.readline())
        assert line
    release()
    text += response.read()
    connection.close()
    return response, text


def events_in(text):
    return [json.loads(data) for data in re.findall(rb"data: (\{.*)\n\n", text)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_pause_in_a_reply_is_filled_with_the_protocols_own_events(serve, fake, impatient, kind):
    served = serve(KINDS[kind](fake))
    fake.respond = lambda _: Turn("word " * 9, cut_after=7, hold=True)
    for path, body in BODIES.items():
        fake.hold_again()
        events = events_in(heard(served, path, body, PULSES[path], fake.release)[1])
        assert any("whonext" in event for event in events)
        if path == RESPONSES:
            assert [event["sequence_number"] for event in events] == [*range(len(events))]


@pytest.mark.parametrize("cut_after", [0, 7])
@pytest.mark.parametrize("kind", KINDS)
def test_the_sdks_read_past_keep_alives(serve, fake, impatient, monkeypatch, kind, cut_after):
    served, sent, keep_alive = serve(KINDS[kind](fake)), threading.Semaphore(0), EventStream._keep_alive

    async def counted(stream):
        await keep_alive(stream)
        if not cut_after or stream._latest:
            sent.release()

    monkeypatch.setattr(EventStream, "_keep_alive", counted)
    fake.respond = lambda _: Turn("one two three four five six", cut_after=cut_after, hold=True)
    for client in CLIENTS:
        fake.hold_again()
        sent = threading.Semaphore(0)
        with ThreadPoolExecutor(1) as pool:
            told = pool.submit(client, served, True)
            assert sent.acquire(timeout=60)
            fake.release()
            assert told.result().text == "one two three four five six"


@pytest.mark.parametrize("path", BODIES)
def test_a_slow_start_can_still_fail_over_and_a_late_failure_is_an_event(serve, fake, impatient, path):
    served, slow = serve(gpt(fake), gpt(fake, "spare"), policy="fixed:gpt"), Turn(status=503, hold=True)
    fake.script(slow, Turn("Yes."), slow, Turn(status=503))
    response, text = heard(served, path, BODIES[path], COMMENT, fake.release)
    assert (response.status, b"Yes." in text, b'"agent":"spare"' in text) == (200, True, True)
    assert served.team.episode(response.headers["x-whonext-episode"]).agent == "spare"
    fake.hold_again()
    events = events_in(heard(served, path, BODIES[path], COMMENT, fake.release)[1])
    assert events[-1]["error"]["code"] == "upstream_failed"
    if path == RESPONSES:
        assert events[0]["type"] == "response.created"
        assert served.team.episode(events[-1]["response"]["id"]).returned is None


def test_a_reply_that_comes_whole_is_waited_for_aloud(serve, impatient):
    done = threading.Event()
    served = serve(Agent("slow", call=lambda _: str(done.wait(60))))
    assert b"True" in heard(served, CHAT, ASK, COMMENT, done.set)[1]


def test_a_providers_signs_of_life_open_a_stream_whose_thinking_is_hidden(serve, impatient):
    begun = {"id": "resp_1", "model": "m", "status": "in_progress", "output": []}
    created, alive = (
        b"data: %b\n\n" % json.dumps(event).encode()
        for event in ({"type": "response.created", "response": begun}, {"type": "keepalive"})
    )
    with RawProvider() as provider:
        provider.reply(created, PAUSE, alive, HOLD, kind=EVENTS)
        served = serve(Agent("sol", model="openai-responses:m", base_url=f"{provider.url}/v1", price=PRICE))
        text = heard(served, RESPONSES, QUESTION, PULSES[RESPONSES], provider.released.set)[1]
    assert events_in(text)[0]["type"] == "response.created"


@pytest.mark.parametrize("first", ["claude", "sol"])
@pytest.mark.parametrize("second", [gpt, sol])
def test_the_reasoning_of_an_agent_that_failed_is_closed(serve, fake, first, second):
    served = serve(KINDS[first](fake), second(fake, "spare"), policy=f"fixed:{first}")
    fake.script(Turn(thinking="Let me think it over.", cut_after=6))
    assert responses(served, True).text == "It is 42."


@pytest.mark.parametrize(
    ("kind", "first", "rest", "filled"),
    [
        (EVENTS, b"data: 1\n\n", b"data: 2\n\n", True),
        (EVENTS, b"data: 1\n", b"\n", False),
        ("audio/wav", b"\n\n", b"1", False),
    ],
)
def test_a_relayed_stream_gets_comments_only_between_its_events(
    serve, impatient, monkeypatch, kind, first, rest, filled
):
    with RawProvider() as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "sk-the-gateways-own-key")
        provider.reply(first, PAUSE, HOLD, rest, kind=kind)
        served, body = serve(upstream="openai"), {"model": "tts-1", "input": "Hi"}
        text = heard(served, "/v1/audio/speech", body, COMMENT if filled else b"", provider.released.set)[1]
    assert (text.replace(COMMENT + b"\n", b"") if filled else text) == first + rest


def test_nothing_follows_the_end_of_a_stream(impatient):
    sent = []

    async def send(message):
        sent.append(message)

    async def work():
        await stream.start(200, {})
        await stream.end()
        await asyncio.sleep(0.1)

    stream = EventStream(send, None)
    asyncio.run(stream.alive_during(work()))
    assert len(sent) == 2
