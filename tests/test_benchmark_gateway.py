"""The gateway benchmark's own checks can fail. test_benchmarks.py runs the part itself, without LiteLLM."""

import pytest

from benchmarks.proxies import servers
from benchmarks.proxies.load import Client, get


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
