"""The gateway benchmark's own checks can fail. test_benchmarks.py runs the part itself, without LiteLLM."""

import json

import pytest

from benchmarks.proxies import load, servers, shapes
from benchmarks.proxies.load import Client, get
from benchmarks.proxies.wire import CHAT, MESSAGES


def test_a_refused_request_or_a_gap_in_the_log_ends_the_run(tmp_path):
    (folder := tmp_path / "gateway").mkdir()
    with servers.upstream(tmp_path) as upstream, servers.whonext(folder, upstream.port) as gateway:
        client = Client(gateway.port, servers.MODEL, rate_every=2)
        latencies, _ = client.slice(concurrency=4, count=10, seconds=300)
        assert (len(latencies), client.sent, client.rated) == (10, 10, 5)
        assert get(upstream.port, "/") >= 10
        with pytest.raises(RuntimeError, match="404"):
            get(gateway.port, "/missing")
    servers.check_log(folder, requests=10, ratings=5)
    for requests, ratings in ((11, 5), (10, 6)):
        with pytest.raises(RuntimeError, match="the log holds 10 and 5"):
            servers.check_log(folder, requests, ratings)


@pytest.mark.parametrize("path", [CHAT, MESSAGES])
def test_the_conversation_has_the_size_that_the_page_gives(path):
    assert len(json.dumps(shapes.conversation(path, "a result"))) == pytest.approx(400_000, rel=0.02)


def test_a_stream_that_lacks_a_word_ends_the_run(tmp_path, monkeypatch):
    (folder := tmp_path / "relay").mkdir()
    with servers.upstream(tmp_path) as upstream, servers.relay(folder, upstream.port) as relay:
        client = Client(relay.port, servers.MODEL, shape=shapes.stream)
        client.slice(concurrency=1, count=1, seconds=300)
        monkeypatch.setattr(load, "CHUNKS", load.CHUNKS + 1)
        with pytest.raises(RuntimeError, match="a stream lacked"):
            client.slice(concurrency=1, count=1, seconds=300)
